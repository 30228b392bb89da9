"""Every engine gives the same answers, and the same verdicts on a matrix that has none."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from combinations import ENGINES, alternating
from dense.matrices import DTYPES, run, run_ok
from job_support import cusolve, finish, start, wait_until
from scipy import linalg, sparse
from sparse_matrices.models import (
    backward_error,
    definite,
    gaussian,
    laplacian,
    perturbed,
    saddle_point,
    solved,
)

from cusolve_cli import FailedError, UnavailableError, UsageError
from cusolve_cli.backends.base import FactorsTooLargeError
from cusolve_cli.backends.direct import catalog, engines, superlu, waiting
from cusolve_cli.backends.pencil import Pencil
from cusolve_cli.backends.sparse import sparse_operand
from cusolve_cli.core import Session, summary

SIDES = (7, 6, 5)
N = 210
SHIFT = sparse.eye_array(N)


def in_a_new_session(function, *arguments, **options):
    """A thread has a session of its own, and so engines that have seen no matrix."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *arguments, **options).result()


def skip_unless_static(engine):
    if engine == "superlu":
        pytest.skip("SuperLU has no analysis of its own")


@alternating(engine=ENGINES, method=["cholesky", "ldl", "lu"], dtype=DTYPES)
def test_each_form_solves_in_each_type_from_either_triangle(engine, method, dtype):
    a = definite(dtype, *SIDES) - (2.3 * (method != "cholesky") * SHIFT).astype(dtype)
    a, b = perturbed(a, 1, dtype) if method == "lu" else a, gaussian((N, 5), dtype)
    report = solved(a, b, method=method, engine=engine)
    assert (report["method"], report["details"]["engine"], report["dtype"]) == (method, engine, dtype)
    assert (
        report["device"].startswith("gpu" if engine == "cudss" else "cpu") and "dense" not in report["reason"]
    )
    rows = abs(a).max(axis=1).toarray().reshape(-1, 1)
    assert 0.2 < report["details"]["rcond"] * np.linalg.cond(a.toarray() / rows, 1) < 10
    solved(a, b, a.conj().T, method=method, engine=engine, adjoint=True)
    if method != "lu":
        solved(sparse.triu(a), b, a, method=method, engine=engine, fill="upper")
        solved(sparse.tril(a), b, a, method=method, engine=engine, fill="lower")


def test_a_complex_symmetric_matrix_gets_the_rcond_of_its_dense_form(engine):
    a, b = laplacian(*SIDES) - sparse.diags_array(2 + 0.1j * np.arange(N) / N), gaussian(N, "D")
    found, dense = (
        solved(one, b, method="ldl", **more) for one, more in ((a, {"engine": engine}), (a.toarray(), {}))
    )
    assert found["details"]["rcond"] == pytest.approx(dense["details"]["rcond"], rel=1e-6)


def test_mixed_precision_and_a_complex_b_for_a_real_matrix(engine):
    report = solved(perturbed(laplacian(*SIDES), 2), gaussian((N, 2), "D"), engine=engine, precision="mixed")
    assert report["details"]["factor_dtype"] == "float32" and report["details"]["refinements"] > 0


@pytest.mark.parametrize("symmetric", [True, False])
def test_a_badly_scaled_saddle_point(engine, symmetric):
    a = saddle_point(12)
    units = sparse.diags_array(np.where(a.diagonal() == 0, 1e-9, 1e6))
    a = sparse.csr_array(units @ (a if symmetric else perturbed(a, 3)) @ units)
    x = gaussian(a.shape[0]) / units.diagonal()
    found = run_ok("solve", a, a @ x, engine=engine).arrays["X"]
    np.testing.assert_allclose(found * units.diagonal(), x * units.diagonal(), atol=1e-11)


def test_superlu_perturbs_a_large_saddle_point_and_so_needs_less_fill(without_engines):
    a = saddle_point(35)
    details = solved(a, gaussian(a.shape[0]), device="cpu")["details"]
    assert details["perturbed_pivots"] == 35**2 and details["refinements"] > 0
    free = run_ok("factor", a, device="cpu").report["details"]
    assert details["factor_entries"] < 0.7 * free["factor_entries"]


def test_superlu_takes_the_order_of_metis_for_a_wide_front():
    pytest.importorskip("pymetis")
    a = laplacian(22, 22, 22)
    assert solved(a, gaussian(a.shape[0]), engine="superlu")["details"]["ordering"] == "METIS"
    assert (
        solved(laplacian(70, 70), gaussian(4900), engine="superlu")["details"]["ordering"] == "MMD_AT_PLUS_A"
    )


def with_a_repeated_constraint(a):
    last = a[[-1]]
    return sparse.csr_array(sparse.block_array([[a, last.T], [last, None]]))


@pytest.mark.parametrize("check", ["auto", "none"])
@pytest.mark.parametrize(
    "a",
    [
        laplacian(*SIDES, free=True),
        sparse.diags_array(1 + np.arange(N) / 7) @ laplacian(*SIDES, free=True),
        with_a_repeated_constraint(saddle_point(35)),
    ],
    ids=["floating", "unsymmetric", "constraints"],
)
def test_a_perturbed_pivot_does_not_make_a_singular_matrix_pass(engine, a, check):
    """b is in its range, so refinement would reach a small residual."""
    try:
        report = run("solve", a, a @ gaussian(a.shape[0]), engine=engine, check=check).report
    except FailedError as error:
        report = error.report
    if check == "auto" or report["details"].get("perturbed_pivots"):
        assert report["status"] in ("inaccurate", "failed")
        assert "singular" in report["error"] and "--min-norm" in report["error"]


def test_an_indefinite_matrix_fails_cholesky_and_auto_goes_on(engine):
    a, b = laplacian(*SIDES) - 2.3 * SHIFT, gaussian(N)
    with pytest.raises(FailedError, match=r"not positive definite.*ldl"):
        run("solve", a, b, method="cholesky", engine=engine)
    assert solved(a, b, engine=engine)["method"] == ("lu" if engine == "superlu" else "ldl")
    solved(laplacian(*SIDES), b, method="cholesky", engine=engine)


@pytest.mark.parametrize("entries", [[[2.0]], [[0, 1.0], [1, 0]], [[0, 0, 3.0], [1, 0, 0], [0, 2, 0]]])
def test_the_smallest_matrices(engine, entries):
    solved(sparse.csr_array(entries), np.ones(len(entries)), engine=engine, method="lu")
    with pytest.raises(FailedError, match="row 0 is zero"):
        run("solve", sparse.csr_array(np.shape(entries)), np.ones(len(entries)), engine=engine, method="lu")


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_an_inertia_is_true_or_not_given(engine, session, dtype):
    """At 6 the diagonal of the shifted matrix vanishes, and the eigenvalues lie on both sides."""
    backend = session.backend("gpu:0" if engine == "cudss" else "cpu")
    matrix = definite(dtype, 6, 6, 6)
    values = linalg.eigvalsh(matrix.toarray())
    with backend.active():
        a = sparse_operand(backend, matrix)
        a.engine = engines.started(engine, backend)
        pencil = Pencil(a, None)
        for shift in (-1, 0.7, 3.1, 6 - 1e-13, 6, 6 + 1e-7, 8.8, 13):
            count = pencil.negatives(shift / pencil.unit)
            assert count == (values < shift).sum() or (count is None and abs(shift - 6) < 1e-6), shift


@pytest.fixture
def orderings(monkeypatch, engine):
    """For each analysis, whether it had to find its own order."""
    skip_unless_static(engine)
    cls, found = type(engines.started(engine, None)), []
    analyse = cls.analyse
    monkeypatch.setattr(cls, "analyse", lambda *given: found.append(given[-1] is None) or analyse(*given))
    return found


def test_one_analysis_serves_every_shift_and_the_check(engine, orderings):
    in_a_new_session(run_ok, "eig", laplacian(*SIDES), between=(1, 3), engine=engine)
    assert orderings == [True]


def test_one_analysis_serves_a_sequence_and_one_order_serves_calls(engine, orderings, in_own_folder):
    steps = [perturbed(laplacian(*SIDES), seed) for seed in range(3)]
    for index, a in enumerate(steps):
        sparse.save_npz(f"s{index}.npz", a)
    assert (
        cusolve(f"solve s0.npz s1.npz s2.npz --rhs ones --engine {engine} --device auto --jobs 1 -o x").code
        == 0
    )
    assert all(
        backward_error(a, np.ones(N), np.load(f"x/s{k}.solve/X.npy")) <= 30 for k, a in enumerate(steps)
    )
    assert orderings == [True]
    in_a_new_session(lambda: [solved(a, np.ones(N), engine=engine) for a in steps])
    assert orderings == [True, True, False, False]


def test_rows_are_matched_again_when_an_earlier_matching_does_not_suit(engine, in_own_folder):
    for index, weights in enumerate(([1.0, 0.0], [0.0, 1.0])):
        rows = np.arange(N).repeat(2)
        places = rows, (rows + np.tile([1, 100], N)) % N
        sparse.save_npz(f"s{index}.npz", sparse.csr_array((np.tile(weights, N), places)))
    assert cusolve(f"solve s0.npz s1.npz --rhs ones --engine {engine} --device auto --jobs 1 -o x").code == 0
    np.testing.assert_allclose(np.load("x/s1.solve/X.npy"), 1)


def test_factors_that_do_not_fit_are_refused_before_they_are_made(engine, monkeypatch):
    skip_unless_static(engine)
    monkeypatch.setattr(f"cusolve_cli.backends.direct.{engine}.host_free_bytes", lambda: 1000)
    if engine == "cudss":
        monkeypatch.setattr("cusolve_cli.backends.direct.cudss._USABLE_SHARE", 1e-9)
    with pytest.raises(
        UnavailableError, match=r"factors of this 210×210 matrix need [\d.]+ [kM]B.*minres"
    ) as raised:
        in_a_new_session(run, "solve", laplacian(*SIDES), np.ones(N), engine=engine)
    assert len(raised.value.report["details"]["attempts"]) == 1


def test_under_auto_an_iteration_follows_factors_that_do_not_fit(monkeypatch):
    def refuse(*_):
        raise FactorsTooLargeError(N, "1 TB")

    monkeypatch.setattr(superlu.SuperLU, "factor", refuse)
    report = solved(laplacian(*SIDES) - 2.3 * SHIFT, gaussian(N), device="cpu")
    assert "1 TB" in report["warnings"][-1] and report["method"] == "minres"
    monkeypatch.setattr("cusolve_cli.methods.iterative.general._MOST_RESTARTS", 0)
    with pytest.raises(UnavailableError, match="1 TB"):
        run("solve", laplacian(*SIDES) - 2.3 * SHIFT, gaussian(N), device="cpu")


@pytest.mark.gpu
def test_factors_that_outgrow_the_card_stay_in_host_memory(monkeypatch):
    if not catalog.is_installed("cudss"):
        pytest.skip("needs cuDSS")
    from cusolve_cli.backends.direct import cudss

    a, needs, analyse = laplacian(40, 40, 40), [], cudss.Cudss.analyse

    def noting(*given):
        needs.append((found := analyse(*given)).memory)
        return found

    monkeypatch.setattr(cudss.Cudss, "analyse", noting)
    assert "factors_in" not in solved(a, gaussian(64_000), engine="cudss")["details"]
    room = (needs[0][1] + needs[0][4]) / 2
    monkeypatch.setattr("cusolve_cli.backends.gpu.backend.GpuBackend.free_bytes", lambda _: room / 0.85)
    monkeypatch.setattr(Session, "free_bytes", lambda *_: 10**11)
    assert solved(a, gaussian(64_000), engine="cudss")["details"]["factors_in"] == "host memory"


@pytest.mark.gpu
def test_an_untested_cudss_is_refused_by_name_and_auto_does_without(monkeypatch):
    if not catalog.is_installed("cudss"):
        pytest.skip("needs cuDSS")
    from cusolve_cli.backends.direct import cudss

    monkeypatch.setattr(cudss, "TESTED", (0, 8))
    monkeypatch.setattr(cudss, "library", cudss.library.__wrapped__)
    a = perturbed(laplacian(*SIDES), 1)
    with pytest.raises(UnavailableError, match=r"cuDSS 1\.0\.\d+ is installed.*only with 0\.8.*pip install"):
        in_a_new_session(run, "solve", a, np.ones(N), engine="cudss")
    monkeypatch.setattr("cusolve_cli.core.estimates.fastest_engines", lambda *_: ("superlu", "cudss"))
    report = in_a_new_session(solved, a, np.ones(N))
    assert report["device"] == "cpu" and "cuDSS 1.0" in report["warnings"][0]


def test_ctrl_c_ends_a_long_factorization(engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sparse.save_npz("A.npz", laplacian(60, 60, 60), compressed=False)
    prelude = (
        "import pathlib\nfrom cusolve_cli.backends.direct import catalog, waiting\n"
        "catalog.is_installed = lambda name: name != 'pymetis'\n"
        "hand_over = waiting.hand_over\n"
        "waiting.hand_over = lambda work: hand_over(lambda: (pathlib.Path('begun').touch(), work())[1])"
    )
    process = start(f"solve A.npz --rhs ones --engine {engine} --device auto", prelude)
    wait_until((tmp_path / "begun").exists)
    process.send_signal(signal.SIGINT)
    assert finish(process).code == 130 and not (tmp_path / "A.solve").exists()


def test_the_main_thread_does_not_wait_for_a_call_that_was_interrupted():
    ended = threading.Event()

    def work():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        ended.wait(60)

    with pytest.raises(KeyboardInterrupt):
        waiting.interruptibly(work, 10**6)
    later = waiting.hand_over(lambda: None)
    assert not later.done()
    ended.set()
    later.result()


def test_long_phases_are_announced(engine, session):
    from cusolve_cli.commands import COMMANDS
    from cusolve_cli.commands.declaration import Options
    from cusolve_cli.core import Inputs, compute
    from cusolve_cli.sources import ArraySource

    heard, options = [], Options(COMMANDS["eig"], engine=engine, between=(1, 2))
    compute(Inputs(ArraySource(laplacian(*SIDES))), options, session, heard.append)
    assert any(step.startswith(f"factoring by {catalog.ENGINES[engine].title}") for step in heard)
    assert "found 0 of 8 eigenvalues" in heard


def test_a_slow_job_names_the_missing_engine_once(without_engines, monkeypatch):
    monkeypatch.setattr(summary, "_SLOW_SECONDS", 0)
    monkeypatch.setattr(catalog, "can_install", lambda name: True)
    a = laplacian(*SIDES)
    first, second = in_a_new_session(
        lambda: [solved(a, np.ones(N), device="cpu")["warnings"] for _ in range(2)]
    )
    assert first[0].endswith("pip install mkl") and second == []


def test_a_large_sparse_matrix_is_not_made_dense_without_a_warning():
    (warning,) = run_ok("factor", sparse.eye_array(2000), method="cholesky", device="cpu").report["warnings"]
    assert "made dense, which takes 32 MB" in warning and "--method cholesky" in warning
    assert run_ok("factor", SHIFT, method="cholesky", device="cpu").report["warnings"] == []


@pytest.mark.parametrize(
    ("command", "flags", "cause"),
    [
        ("solve", {"engine": "cudss", "device": "cpu"}, "only on the GPU"),
        ("solve", {"engine": "pardiso", "device": "gpu"}, "only on the CPU"),
        ("solve", {"engine": "superlu", "method": "cg"}, "no sparse factors"),
        ("solve", {"engine": "superlu", "dense": True}, "exclude each other"),
        ("solve", {"engine": "umfpack"}, "Choose from"),
        ("solve", {"precondition": "amg", "device": "gpu"}, "only on the CPU"),
        ("factor", {"engine": "pardiso"}, "cannot write out its factors"),
    ],
)
def test_flags_that_cannot_work_together(command, flags, cause):
    with pytest.raises(UsageError, match=cause):
        run(command, *(SHIFT, np.ones(N))[: 1 + (command == "solve")], **flags)


def test_an_engine_for_a_dense_matrix_is_said_to_be_unused():
    assert "--engine is not used" in solved(np.eye(3) + 1, np.ones(3), engine="superlu")["warnings"][0]
    assert solved(np.eye(3) + 1, np.ones(3), engine="auto")["warnings"] == []
