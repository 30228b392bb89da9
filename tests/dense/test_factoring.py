"""The forms that `factor` writes, and solving with them afterwards."""

import dataclasses

import numpy as np
import pytest
import scipy.linalg
from dense import judges
from dense.matrices import DTYPES, FORMS, adjoint, eps, gaussian, matrix, run, run_ok, wide
from scipy import sparse

from cusolve_cli.backends.gpu.loading import has
from cusolve_cli.errors import FailedError, InvalidInputError, UnavailableError, UsageError


def without_matrix(result):
    return dataclasses.replace(result, factors=dataclasses.replace(result.factors, original=None))


@pytest.mark.parametrize(
    ("a", "method"),
    [
        (matrix("gaussian", 6, 6, "float64", "definite"), "cholesky"),
        (np.array([[1.0, 2], [2, 1]]), "lu"),
        (gaussian((6, 6)), "lu"),
        (gaussian((6, 4)), "qr"),
    ],
)
def test_auto_picks_from_the_data(device, a, method):
    result = run_ok("factor", a, device=device)
    assert result.report["method"] == method
    if len(set(a.shape)) == 1:
        assert result.report["details"]["log_abs_det"] == pytest.approx(np.linalg.slogdet(a)[1])


@pytest.mark.parametrize("method", ["cholesky", "tridiagonal", "ldl"])
@pytest.mark.parametrize("fill", ["lower", "upper"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_fill_reads_one_triangle_only(device, method, fill, dtype):
    a = matrix("gaussian", 37, 37, dtype, FORMS[method])
    stored = np.tri(37, dtype=bool) if fill == "lower" else np.tri(37, dtype=bool).T
    options = {"method": method, "fill": fill, "no_conjugate": method == "ldl"}
    result = run_ok("factor", np.where(stored, a, np.nan), device=device, **options)
    judges.judge_factors(a, method, result.arrays)
    assert method != "cholesky" or set(result.arrays) == {fill[0].upper()}


def test_one_stored_triangle_is_pointed_out_and_a_complex_diagonal_refused(device):
    a = np.tril(matrix("gaussian", 5, 5, "complex128", "symmetric"))
    for command in ("factor", "svd", "eig"):
        assert "--fill lower" in run_ok(command, a, device=device).report["warnings"][0]
    with pytest.raises(InvalidInputError, match=r"at \[0, 0\].*--no-conjugate"):
        run("factor", a, device=device, fill="lower")
    a[3, 1] = np.nan
    with pytest.raises(InvalidInputError, match=r"NaN at \[3, 1\]"):
        run("factor", a, device=device, fill="lower", no_conjugate=True)


@pytest.mark.parametrize("mode", ["stored-l", "stored-u", "assumed-l", "assumed-u"])
@pytest.mark.parametrize("shape", [(7, 7), (9, 5), (5, 9)])
def test_the_four_unit_diagonal_modes(device, mode, shape):
    a = gaussian(shape, "complex128")
    arrays = run_ok("factor", a, device=device, method="lu", unit_diagonal=mode).arrays
    unit = arrays[mode[-1].upper()]
    assert (np.diag(unit) == mode.startswith("stored")).all()
    np.fill_diagonal(unit, 1)
    judges.judge_factors(a, "lu", arrays)


def test_packed_lu_is_what_scipy_takes(device):
    a, b = gaussian((9, 9)), gaussian((9,))
    arrays = run_ok("factor", a, device=device, packed=True).arrays
    np.testing.assert_allclose(scipy.linalg.lu_solve((arrays["LU"], arrays["piv"]), b), np.linalg.solve(a, b))


@pytest.mark.parametrize("method", ["qr", "bidiagonal"])
@pytest.mark.parametrize("shape", [(9, 5), (5, 9)])
def test_full_gives_square_bases(device, method, shape):
    a = gaussian(shape, "complex128")
    arrays = run_ok("factor", a, device=device, method=method, full=True).arrays
    assert arrays["Q"].shape == (shape[0],) * 2
    judges.judge_factors(a, method, arrays)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((9, 5), {"method": "qr"}),
        ((9, 5), {"method": "qr", "full": True}),
        ((5, 9), {"method": "qr"}),
        ((9, 9), {"method": "tridiagonal", "fill": "lower"}),
        ((9, 9), {"method": "tridiagonal", "fill": "upper"}),
    ],
)
@pytest.mark.parametrize("dtype", DTYPES)
def test_apply_gives_q_adjoint_times_c_in_place_of_q(device, shape, options, dtype):
    a = matrix("gaussian", *shape, dtype, FORMS.get(options["method"], "general"))
    q = wide(run_ok("factor", a, device=device, **options).arrays["Q"])
    for c, check in ((gaussian((shape[0], 3), "complex64"), "auto"), (gaussian(shape[:1], dtype), "full")):
        arrays = run_ok("factor", a, device=device, apply=c, check=check, **options).arrays
        assert "Q" not in arrays
        judges.assert_close(arrays["QhC"], adjoint(q) @ c, 100 * eps(dtype))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_ldl_gives_the_inertia_and_the_determinant(dtype, device):
    a = matrix("gaussian", 30, 30, dtype, "hermitian") * (1 - np.eye(30))
    if device == "gpu" and dtype == "complex128" and not has("cusolverDnXhetrf"):
        with pytest.raises(UnavailableError, match=r"lack cusolverDnXhetrf.*--device cpu"):
            run("factor", a, device=device, method="ldl")
        return
    result, values = run_ok("factor", a, device=device, method="ldl"), np.linalg.eigvalsh(a)
    assert np.diag(result.arrays["D"], 1).any()
    assert result.report["details"]["inertia"] == [(values > 0).sum(), (values < 0).sum(), 0]
    assert result.report["details"]["log_abs_det"] == pytest.approx(np.log(np.abs(values)).sum())


@pytest.mark.parametrize("method", ["lu", "ldl"])
def test_an_exactly_singular_matrix_fails_and_names_the_pivot(device, method):
    with pytest.raises(FailedError, match="singular: pivot 2 is exactly zero"):
        run("factor", np.diag([1.0, 0, 3]), device=device, method=method)


@pytest.mark.parametrize(
    "options",
    [
        *({"method": method} for method in ("cholesky", "qr", "ldl", "tridiagonal", "bidiagonal")),
        {"method": "cholesky", "fill": "upper"},
        {"method": "lu", "packed": True},
        {"method": "lu", "transpose": True},
        *(
            {"method": "lu", "unit_diagonal": mode}
            for mode in ("stored-l", "stored-u", "assumed-l", "assumed-u")
        ),
    ],
    ids=lambda options: " ".join(map(str, options.values())),
)
@pytest.mark.parametrize("dtype", DTYPES)
def test_factors_made_on_the_cpu_solve_on_each_device_with_or_without_their_matrix(device, options, dtype):
    a = np.stack(
        [matrix("gaussian", 12, 12, dtype, FORMS.get(options["method"], "general"), seed) for seed in (0, 1)]
    )
    b = gaussian((2, 12, 3), dtype)
    factors = run_ok("factor", a, device="cpu", **options)
    orphan = without_matrix(factors)
    a = a.swapaxes(1, 2) if options.get("transpose") else a
    for given, against in ((factors, "matrix"), (orphan, "factors")):
        for use_adjoint in (False, True):
            result = run_ok("solve", given, b, device=device, adjoint=use_adjoint)
            assert (result.report["reason"], result.report["details"]["checked_against"]) == (
                "saved factors",
                against,
            )
            assert len(result.report["warnings"]) == (against == "factors")
            judges.assert_close(
                result.arrays["X"],
                np.linalg.solve(wide(adjoint(a) if use_adjoint else a), b),
                3000 * eps(dtype),
            )


def test_hermitian_ldl_factors_solve_on_each_device(device):
    a, b = matrix("gaussian", 12, 12, "complex128", "hermitian"), gaussian((12,))
    result = run_ok("solve", run_ok("factor", a, device="cpu", method="ldl"), b, device=device)
    assert result.report["reason"] == "saved factors"
    np.testing.assert_allclose(result.arrays["X"], np.linalg.solve(a, b))


@pytest.mark.parametrize(
    ("shape", "method"), [((12, 5), "qr"), ((5, 12), "qr"), ((12, 5), "lu"), ((5, 12), "bidiagonal")]
)
def test_rectangular_factors_give_the_least_squares_answer(device, shape, method):
    a, b = gaussian(shape), gaussian(shape[:1])
    result = run_ok("solve", run_ok("factor", a, device=device, method=method), b, device="cpu")
    np.testing.assert_allclose(result.arrays["X"], np.linalg.pinv(a) @ b)
    assert (result.report["reason"] == "saved factors") == ((shape, method) == ((12, 5), "qr"))


def test_single_factors_are_refined_to_double_against_their_matrix(device):
    a, b = gaussian((20, 20)), gaussian((20, 1))
    result = run_ok("solve", run_ok("factor", a, precision="single"), b, device=device, precision="double")
    assert result.report["reason"] == "saved factors"
    judges.judge_solution(a, b, result.arrays["X"])


def test_factors_that_cannot_solve_say_why():
    a = gaussian((4, 4))
    with pytest.raises(InvalidInputError, match="--apply"):
        run("solve", run_ok("factor", a, apply=a), a)
    with pytest.raises(UsageError, match="holds lu factors"):
        run("solve", run_ok("factor", a), a, method="qr")
    damaged = run_ok("factor", a)
    damaged.arrays["perm"][0] = 7
    with pytest.raises(InvalidInputError, match="perm is not an order"):
        run("solve", damaged, a)


def badly_scaled(kind, shape, form):
    a = matrix("gaussian", *shape, "float64", form)
    if kind == "penalty":
        a[2, 2] = 1e20
        return a
    rows, columns = (np.where(np.arange(size) % 2, 1e6, 1) for size in shape)
    return a * {"rows": rows[:, None] ** 2.5, "columns": columns, "both": np.outer(rows, columns)}[kind]


@pytest.mark.parametrize("use_adjoint", [False, True])
@pytest.mark.parametrize("precision", ["single", "double"])
@pytest.mark.parametrize(
    ("method", "kind", "shape"),
    [
        *((method, kind, (6, 6)) for method in FORMS for kind in ("penalty", "both")),
        *(
            (method, kind, shape)
            for method in ("lu", "qr", "bidiagonal")
            for kind in ("penalty", "rows", "columns", "both")
            for shape in [(6, 6)] + [(9, 6)] * (kind == "columns")
        ),
    ],
)
def test_factors_alone_claim_no_more_digits_than_they_hold(
    device, method, kind, shape, precision, use_adjoint
):
    a = badly_scaled(kind, shape, FORMS.get(method, "general"))
    factors = without_matrix(run_ok("factor", a, method=method, precision=precision, device=device))
    a = a.T if use_adjoint else a
    b = a @ (1 / np.abs(a).max(axis=0))
    try:
        result = run("solve", factors, b, adjoint=use_adjoint, precision="double", device=device)
    except FailedError:  # Rounding made the product exactly singular.
        return
    if result.report["status"] == "ok":
        scale = np.abs(a / np.abs(a).max(axis=1, keepdims=True)).max(axis=0)
        x, exact = result.arrays["X"] * scale, run_ok("solve", a, b, device="cpu").arrays["X"] * scale
        assert (
            np.abs(x - exact).max() <= 10.0 ** (1 - result.report["details"]["digits"]) * np.abs(exact).max()
        )


@pytest.mark.parametrize("method", ["cholesky", "lu", "qr", "ldl", "tridiagonal", "bidiagonal"])
def test_factors_alone_lose_no_digits_of_a_well_scaled_matrix(device, method):
    a = matrix("gaussian", 200, 200, "float64", "definite")
    factors = without_matrix(run_ok("factor", a, method=method, device=device))
    alone, whole = (run_ok("solve", one, a[0], device=device).report["details"] for one in (factors, a))
    assert alone["digits"] >= whole["digits"] - 1 >= 11


SMALL_ROWS = {
    "lu": [[1e2, 1e20, 1e20], [1, 1, 2], [1, 3, 1]],
    "qr": [[4, 1, 2], [1, 5, 1], [2e16, 1e16, 6e16]],
}


@pytest.mark.parametrize(
    ("method", "storage"), [("qr", np.array), ("lu", np.array), ("lu", sparse.csr_array)]
)
def test_factors_that_have_lost_a_small_row_need_their_matrix(method, storage):
    a = storage(SMALL_ROWS[method])
    factors = without_matrix(run_ok("factor", a, method=method, device="cpu"))
    try:
        report = run("solve", factors, a @ np.ones(3), device="cpu").report
    except FailedError as error:
        report = error.report
    assert report["status"] != "ok" and "the matrix itself" in report["error"]
