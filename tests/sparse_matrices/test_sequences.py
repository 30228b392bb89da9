"""Matrices of one pattern, solved in order with the pivots of the first."""

import numpy as np
import pytest
from dense.matrices import run
from job_support import cusolve
from scipy import sparse
from sparse_matrices.models import MODES, backward_error, gaussian, laplacian, perturbed, scattered

from cusolve_cli.backends.direct import catalog
from cusolve_cli.backends.direct.superlu import full_pattern
from cusolve_cli.backends.sparse import sparse_operand
from cusolve_cli.core import Session


@pytest.fixture
def sequence(tmp_path, monkeypatch):
    """Solves the matrices as one run, judges each X that ended ok, and gives the records."""
    monkeypatch.chdir(tmp_path)

    def solve(matrices, flags, code=0):
        for folder in ("steps", "rhs"):
            (tmp_path / folder).mkdir()
        for index, a in enumerate(matrices):
            sparse.save_npz(f"steps/{index:02}.npz", a, compressed=False)
            np.save(f"rhs/{index:02}.npy", gaussian((a.shape[0], 2), a.dtype, index))
        outcome = cusolve(f"solve steps --rhs rhs/{{stem}}.npy -o out {flags}")
        assert outcome.code == code, outcome
        for index, (a, record) in enumerate(zip(matrices, outcome.records, strict=True)):
            if record["status"] == "ok":
                b, x = np.load(f"rhs/{index:02}.npy"), np.load(f"{record['output']}/X.npy")
                assert backward_error(a.T if "--adjoint" in flags else a, b, x) <= 30, record
        return outcome.records

    return solve


def assert_refactored(records, expected):
    story = [(record["reason"], record["warnings"], record["details"].get("attempts")) for record in records]
    assert [record["details"].get("refactored") for record in records] == [bool(x) for x in expected], story


def steps(count, dtype="float64"):
    a = sparse.csr_array(laplacian(14, 15) + sparse.eye_array(210))
    return [perturbed(a, seed, dtype) for seed in range(count)]


@pytest.mark.parametrize("mode", MODES)
def test_later_matrices_reuse_the_first_ones_pivots(sequence, device, mode):
    records = sequence(steps(4), f"--method refactor --unit-diagonal {mode} --device {device}")
    assert_refactored(records, [0, 1, 1, 1])
    assert [record["details"]["phases"]["factor"][:3] for record in records] == [
        "cpu",
        device,
        device,
        device,
    ]
    assert ("cusolverRfRefactor" in records[1]["routines"]) == (device == "gpu")
    assert bool(records[1]["warnings"]) == (device == "cpu")
    assert records[3]["details"]["rcond"] == records[0]["details"]["rcond"]


@pytest.mark.parametrize("flags", ["", "--adjoint", "--check none"])
def test_pivots_off_the_diagonal_are_reused_too(sequence, device, flags):
    a = scattered(150, 150)[np.random.default_rng(0).permutation(150)]
    a.sort_indices()
    records = sequence(
        [perturbed(a, seed) for seed in range(3)], f"--method refactor --device {device} {flags}"
    )
    assert_refactored(records, [0, 1, 1])


def test_single_precision_is_refactored_in_double(sequence, device):
    records = sequence(steps(3, "float32"), f"--method refactor --device {device}")
    assert_refactored(records, [0, 1, 1])
    assert records[2]["dtype"] == "float32"


def test_a_complex_sequence_stays_on_the_cpu(sequence):
    records = sequence(steps(2, "complex128"), "--method refactor --device auto")
    assert_refactored(records, [0, 1])
    assert records[1]["device"] == "cpu"


def test_a_new_pattern_starts_a_new_sequence(sequence, device):
    others = [perturbed(scattered(210, 210), seed) for seed in range(2)]
    assert_refactored(sequence(steps(2) + others, f"--method refactor --device {device}"), [0, 1, 0, 1])


@pytest.mark.parametrize("tiny", [0, 1e-19])
def test_a_matrix_that_needs_other_pivots_is_factored_afresh(sequence, device, tiny):
    matrices = steps(4)
    for a in matrices[2:]:
        a.setdiag(np.where(np.arange(210) % 3, a.diagonal(), tiny))
    records = sequence(matrices, f"--method refactor --device {device}")
    assert_refactored(records[:3], [0, 1, 0])
    assert "gave way" in records[2]["reason"]


def test_zeros_that_the_first_matrix_stores_may_be_filled_later(sequence, device):
    matrices = steps(3)
    matrices[0].data[matrices[0].data < 0] = 0
    assert_refactored(sequence(matrices, f"--method refactor --device {device}"), [0, 1, 1])


def test_a_matrix_that_has_become_singular_is_noticed_and_the_rest_go_on(sequence, device):
    matrices = steps(4)
    matrices[2] = laplacian(14, 15, free=True) * 0.1
    records = sequence(matrices, f"--method refactor --device {device}", code=1)
    assert [record["status"] for record in records] == ["ok", "ok", "inaccurate", "ok"]
    assert "singular" in records[2]["error"]


def test_a_dense_row_does_not_make_every_step_look_worse(sequence, device):
    a = sparse.lil_array(laplacian(45, 45) + 4 * sparse.eye_array(2025))
    a[-1, :-1] = 4
    matrices = [perturbed(a.tocsr(), seed) for seed in range(2)]
    assert_refactored(sequence(matrices, f"--method refactor --device {device}"), [0, 1])


def test_a_singular_step_is_noticed_even_if_it_has_solutions(device):
    first, free = steps(1)[0], laplacian(14, 15, free=True) * 0.1
    assert run("solve", first, np.ones(210), method="refactor", device=device).report["status"] == "ok"
    report = run("solve", free, free @ gaussian(210), method="refactor", device=device).report
    assert report["status"] == "inaccurate" and "singular" in report["error"]


@pytest.mark.gpu
def test_without_another_engine_auto_refactors_a_sequence_that_repays_it(without_engines, sequence):
    a = sparse.csr_array(laplacian(150, 150) + sparse.eye_array(22_500))
    assert_refactored(sequence([perturbed(a, seed) for seed in range(4)], "--device gpu"), [0, 1, 1, 1])


@pytest.mark.gpu
@pytest.mark.skipif(not catalog.is_installed("cudss"), reason="needs cuDSS")
@pytest.mark.parametrize(("shift", "later"), [(0, "cholesky"), (100, "cg")])
def test_auto_leaves_a_slow_iteration_for_cudss_and_keeps_a_quick_one(sequence, shift, later):
    a = sparse.csr_array(laplacian(300, 75) + shift * sparse.eye_array(22_500))
    records = sequence([a * (1 + step) for step in range(30)], "--device gpu")
    assert [record["method"] for record in records] == ["cg", *[later] * 29]


@pytest.mark.parametrize("mode", MODES)
def test_the_pattern_given_to_cusolverrf_has_room_for_all_fill(mode):
    a = scattered(60, 60, per_row=2)
    a.data[::3] = 0
    perm = col_perm = np.random.default_rng(0).permutation(60)
    factors = full_pattern(sparse_operand(Session().backend("cpu"), a), perm, col_perm, mode)

    def places(matrix):
        return (
            sparse.csr_array((np.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape).toarray() > 0
        )

    expected = places(a)[factors.perm][:, factors.col_perm]
    for pivot in range(60):
        expected[pivot:, pivot:] |= np.outer(expected[pivot:, pivot], expected[pivot, pivot:])
    assert np.array_equal(places(factors.lower), np.tril(expected, -(mode == "assumed-l")))
    assert np.array_equal(places(factors.upper), np.triu(expected, int(mode == "assumed-u")))
    assert np.array_equal(factors.perm, perm) and np.array_equal(factors.col_perm, col_perm)
    assert factors.lower.has_sorted_indices and factors.upper.has_sorted_indices


def test_the_stand_in_does_not_lose_distant_fill_to_underflow():
    ring = sparse.csr_array(
        laplacian(5000) + sparse.eye_array(5000, k=4999) + sparse.eye_array(5000, k=-4999)
    )
    order = np.arange(5000)
    factors = full_pattern(sparse_operand(Session().backend("cpu"), ring), order, order, "stored-l")
    assert factors.lower[[-1]].nnz == 5000
