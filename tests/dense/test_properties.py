"""Seeded properties on small matrices of awkward entries: ties, zeros, and wildly mixed scales."""

import numpy as np
from dense import judges
from dense.matrices import DTYPES, adjoint, run, run_ok, wide
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from cusolve_cli.errors import FailedError

ENTRIES = st.sampled_from([0, 0, 1, -1, 2, 0.1, 3e-7, -5e6]) | st.floats(-4, 4).map(lambda x: round(x, 3))


@st.composite
def matrices(draw, square=False):
    m = draw(st.integers(1, 9))
    shape, dtype = (m, m if square else draw(st.integers(1, 9))), np.dtype(draw(st.sampled_from(DTYPES)))
    real, imaginary = (draw(hnp.arrays(float, shape, elements=ENTRIES)) for _ in range(2))
    return (real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)


@given(matrices(), st.booleans())
def test_gram_decomposes_any_matrix(a, full):
    judges.judge_svd(a, run_ok("svd", a, method="gram", device="cpu", full=full).arrays)


@given(matrices(), st.sampled_from(["qr", "bidiagonal"]), st.booleans())
def test_orthogonal_factorizations_take_any_matrix(a, method, full):
    judges.judge_factors(a, method, run_ok("factor", a, method=method, device="cpu", full=full).arrays)


@given(matrices(square=True))
def test_any_square_matrix_has_eigenpairs(a):
    judges.judge_hermitian(a + adjoint(a), run_ok("eig", a + adjoint(a), device="cpu").arrays)
    arrays = run_ok("eig", a, device="cpu").arrays
    judges.assert_close(wide(a) @ arrays["V"], arrays["V"] * arrays["W"], 10 * judges.tolerance(a), size=a)


@given(matrices(square=True))
def test_a_solve_is_right_or_says_that_it_is_not(a):
    b = np.ones((len(a), 1), a.dtype)
    try:
        result = run("solve", a, b, device="cpu")
    except FailedError:
        assert np.linalg.matrix_rank(a) < len(a)
        return
    if result.report["status"] == "ok":
        judges.judge_solution(a, b, result.arrays["X"])
    else:
        assert "singular to working precision" in result.report["error"]


@given(matrices())
def test_the_svd_solve_takes_any_matrix_and_never_makes_the_residual_grow(a):
    b = np.ones(len(a), a.dtype)
    x = run_ok("solve", a, b, method="svd", device="cpu").arrays["X"]
    rounding = judges.tolerance(a) * np.linalg.norm(np.abs(wide(a)) @ np.abs(x))
    assert np.linalg.norm(b - wide(a) @ x) <= 1.001 * np.linalg.norm(b) + rounding
