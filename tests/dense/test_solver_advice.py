"""The advice in the messages of the solvers works when it is followed."""

import dataclasses
import re

import numpy as np
import pytest
from dense.matrices import gaussian, matrix, run, run_ok
from scipy import sparse

from cusolve_cli.errors import FailedError, InvalidInputError

INDEFINITE = np.array([[1.0, 2], [2, 1]])


def complaint(command, *arrays, **options):
    try:
        report = run(command, *arrays, **options).report
    except (FailedError, InvalidInputError) as error:
        return str(error)
    assert report["status"] == "inaccurate"
    return report["error"]


def advised_options(message, options):
    """One set for each flag that the message offers."""
    offered, _, unfit = message.partition("without ")
    kept = {name: value for name, value in options.items() if f"--{name}" not in unfit}
    offers = re.findall(r"--(method|rcond|precision) ([\w-]+)", offered)
    offers += [("min_norm", True)] * ("--min-norm" in offered)
    assert offers
    return [kept | {name: float(value) if name == "rcond" else value} for name, value in offers]


def chain(decades):
    """Springs in a row, whose stiffness jumps about."""
    edges = sparse.eye_array(401, 400) - sparse.eye_array(401, 400, k=-1)
    return edges.T @ sparse.diags_array(10 ** np.random.default_rng(0).uniform(0, decades, 401)) @ edges


CASES = {
    "cholesky, indefinite": (INDEFINITE, {"method": "cholesky"}),
    "cholesky, mixed": (INDEFINITE, {"method": "cholesky", "precision": "mixed"}),
    "cg, indefinite": (INDEFINITE, {"method": "cg"}),
    "cg, negative diagonal": (-INDEFINITE, {"method": "cg", "tol": 1e-6}),
    "cg, too slow": (chain(7), {"method": "cg"}),
    "cg, too slow for a tolerance": (chain(7), {"method": "cg", "tol": 1e-9}),
    "cg, nearly singular": (np.array([[1, 1 - 1e-14], [1 - 1e-14, 1]]), {"method": "cg", "tol": 1e-9}),
    "cg, indefinite where b does not look": (
        sparse.csr_array([[1, 0, 0], [0, 2, 3], [0, 3, 2]]),
        {"method": "cg", "tol": 1e-9},
    ),
    "qr, cut by rcond": (matrix("graded", 20, 10, "float64"), {"method": "qr", "rcond": 1e-4}),
    "qr, wide": (matrix("graded", 10, 20, "float32"), {"method": "qr", "rcond": 1e-1}),
    "qr, twin columns": (np.ones((5, 2)), {"method": "qr"}),
    "lu, singular": (np.ones((3, 3)), {"method": "lu"}),
    "lu, singular, mixed": (np.ones((3, 3)), {"precision": "mixed"}),
    "lu, singular in single": (np.array([[1, 1], [1, 1 + 2.0**-23]], "float32"), {}),
    "triangular, singular": (np.triu(np.ones((3, 3)), 1), {"method": "triangular"}),
    "sparse lu, singular": (sparse.csr_array(np.ones((3, 3))), {"method": "lu"}),
}


@pytest.mark.parametrize("case", CASES)
def test_each_flag_that_solve_offers_ends_ok(device, case):
    a, options = CASES[case]
    b, options = np.eye(a.shape[0], dtype=a.dtype)[0], options | {"device": device}
    for advised in advised_options(complaint("solve", a, b, **options), options):
        run_ok("solve", a, b, **advised)


@pytest.mark.parametrize(
    ("a", "method"), [(INDEFINITE, "cholesky"), (np.ones((3, 3)), "lu"), (np.zeros((3, 3)), "ldl")]
)
def test_each_method_that_factor_offers_ends_ok(device, a, method):
    for advised in advised_options(complaint("factor", a, method=method, device=device), {"device": device}):
        run_ok("factor", a, **advised)


def test_saved_factors_that_cannot_serve_send_the_user_to_the_matrix(device):
    twins, b = np.ones((6, 2)), gaussian((6,))
    message = complaint("solve", run_ok("factor", twins, device=device), b, method="qr", device=device)
    assert "Solve with the matrix itself and --method svd" in message
    run_ok("solve", twins, b, method="svd", device=device)

    graded = gaussian((6, 6)) * np.geomspace(1e-20, 1e20, 6)[:, None]
    saved = run_ok("factor", graded, method="qr", device=device)
    alone = dataclasses.replace(saved, factors=dataclasses.replace(saved.factors, original=None))
    assert "matrix itself" in complaint("solve", alone, b, device=device)
    for method in ("auto", "qr"):
        run_ok("solve", graded, b, method=method, device=device)


def test_a_tolerance_below_rounding_is_met_as_far_as_it_can_be(device):
    run_ok("solve", chain(1), np.ones(400), tol=1e-300, device=device)


def test_lsmr_converges_once_the_columns_are_scaled():
    """The matrix has a zero column, and is too large for the dense SVD."""
    core = sparse.diags_array(np.arange(8100) < 40, dtype=float, shape=(8200, 8100))
    core = sparse.csr_array(core + 0.5 * sparse.eye_array(8200, k=-1) @ core)
    a, b = core @ sparse.diags_array(np.resize(np.geomspace(1, 1e30, 40), 8100)), gaussian((8200,))
    assert "Scale the columns" in complaint("solve", a, b, device="cpu")
    run_ok("solve", core, b, device="cpu")


STORAGES = pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])


@STORAGES
def test_cg_on_a_general_matrix_is_not_sent_to_another_system(device, storage):
    a, b = gaussian((6, 6)) + 6 * np.eye(6), gaussian((6,))
    message = complaint("solve", storage(a), b, method="cg", device=device)
    assert message.endswith("Leave out --method cg.")
    assert "--fill" not in message
    np.testing.assert_allclose(
        run_ok("solve", storage(a), b, device=device).arrays["X"], np.linalg.solve(a, b)
    )


@STORAGES
def test_the_advice_for_a_matrix_that_is_all_but_symmetric_keeps_its_system(device, storage):
    whole, b = matrix("gaussian", 6, 6, "float64", "definite"), gaussian((6,))
    for a, advice, options in (
        (np.tril(whole), "give --fill lower.", {"fill": "lower"}),
        (whole + 1e-9 * np.tril(whole, -1), "give --symmetrize.", {"symmetrize": True}),
    ):
        assert complaint("solve", storage(a), b, method="cg", device=device).endswith(advice)
        x = run_ok("solve", storage(a), b, method="cg", device=device, **options).arrays["X"]
        np.testing.assert_allclose(x, np.linalg.solve(whole, b), rtol=1e-6)


@STORAGES
def test_a_complex_diagonal_under_fill_is_sent_to_the_mirror_that_the_matrix_has(device, storage):
    b = gaussian((6,))
    symmetric = matrix("gaussian", 6, 6, "complex128", "symmetric")
    assert "add --no-conjugate" in complaint("solve", storage(symmetric), b, fill="lower", device=device)
    x = run_ok("solve", storage(symmetric), b, fill="lower", no_conjugate=True, device=device).arrays["X"]
    np.testing.assert_allclose(x, np.linalg.solve(symmetric, b))

    hermitian = matrix("gaussian", 6, 6, "complex128", "definite")
    noisy = storage(hermitian + 1e-3j * np.eye(6))
    message = complaint("solve", noisy, b, fill="lower", device=device)
    assert "give --symmetrize in place of --fill" in message
    x = run_ok("solve", noisy, b, symmetrize=True, device=device).arrays["X"]
    np.testing.assert_allclose(x, np.linalg.solve(hermitian, b))
