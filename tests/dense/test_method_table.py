"""Every dense method × dtype × device × kind of matrix, judged independently."""

import numpy as np
import pytest
from dense import judges
from dense.matrices import DEFICIENT, DTYPES, FULL_RANK, gaussian, matrix, run_ok, wide

from cusolve_cli.backends.gpu.loading import has

# On both sides of the edges of the kernels' tiles and the libraries' blocks.
ORDERS = [1, 2, 31, 33, 70]
SQUARE = [(n, n) for n in ORDERS]
RECTANGULAR = [(1, 5), (5, 1), (65, 32), (33, 70)]
EVERY_KIND = FULL_RANK + DEFICIENT
GPU_ONLY = {"gesvdj", "syevj"}
HETRF = "cusolverDnXhetrf"

pytestmark = pytest.mark.parametrize("dtype", DTYPES)


def skip_if_the_library_is_too_old(method, form, device, dtype):
    if (method, form, device, np.dtype(dtype).kind) == ("ldl", "hermitian", "gpu", "c") and not has(HETRF):
        pytest.skip(f"this cuSOLVER has no {HETRF}")


def cases(*rows):
    """Each row is a method, a form of matrix, its kinds and its shapes."""
    return pytest.mark.parametrize(
        ("method", "form", "kind", "shapes", "device"),
        [
            pytest.param(
                *(method, form, kind, shapes, device),
                marks=[pytest.mark.gpu] if device == "gpu" else [],
                id=f"{method}-{form}-{kind}-{device}",
            )
            for method, form, kinds, shapes in rows
            for kind in kinds
            for device in ("cpu", "gpu")
            if not (method in GPU_ONLY and device == "cpu") and not (method == "gesdd" and device == "gpu")
        ],
    )


@cases(
    ("cholesky", "definite", FULL_RANK, SQUARE),
    ("lu", "general", FULL_RANK, SQUARE + RECTANGULAR),
    ("qr", "general", EVERY_KIND, SQUARE + RECTANGULAR),
    ("ldl", "symmetric", FULL_RANK, SQUARE),
    ("ldl", "hermitian", FULL_RANK, SQUARE),
    ("tridiagonal", "hermitian", EVERY_KIND, SQUARE),
    ("bidiagonal", "general", EVERY_KIND, SQUARE + RECTANGULAR),
)
def test_factors_multiply_back_to_the_matrix(method, form, kind, shapes, device, dtype):
    skip_if_the_library_is_too_old(method, form, device, dtype)
    for shape in shapes:
        a = matrix(kind, *shape, dtype, form)
        result = run_ok("factor", a, method=method, device=device)
        assert (result.report["method"], result.report["device"][:3]) == (method, device)
        judges.judge_factors(a, method, result.arrays)


@cases(
    ("cholesky", "definite", FULL_RANK, SQUARE),
    ("lu", "general", FULL_RANK, SQUARE),
    ("ldl", "symmetric", FULL_RANK, SQUARE),
    ("ldl", "hermitian", FULL_RANK, SQUARE),
    ("triangular", "definite", ["gaussian", "identity", "huge", "tiny"], SQUARE),
    ("qr", "general", FULL_RANK, SQUARE + RECTANGULAR),
    ("svd", "general", FULL_RANK, SQUARE + RECTANGULAR),
)
def test_solutions_have_a_small_backward_error(method, form, kind, shapes, device, dtype):
    skip_if_the_library_is_too_old(method, form, device, dtype)
    for index, (m, n) in enumerate(shapes):
        a = matrix(kind, m, n, dtype, form)
        a = (np.tril if index % 2 else np.triu)(a) if method == "triangular" else a
        b = (wide(a) @ gaussian((n, 3), dtype)).astype(dtype)
        result = run_ok("solve", a, b, method=method, device=device)
        assert (result.report["method"], result.arrays["X"].dtype) == (method, dtype)
        judges.judge_solution(a, b, result.arrays["X"])


@cases(
    *[
        (method, "general", EVERY_KIND, SQUARE + RECTANGULAR)
        for method in ("gram", "gesvd", "gesdd", "gesvdj")
    ]
)
def test_singular_triplets_rebuild_the_matrix(method, form, kind, shapes, device, dtype):
    for m, n in shapes:
        a = matrix(kind, m, n, dtype)
        for options in [{}, {"values_only": True}] + [{"full": True}] * (m != n):
            arrays = run_ok("svd", a, method=method, device=device, **options).arrays
            judges.judge_svd(a, arrays)
            if "U" in arrays:
                inner = (m, n) if options else (min(m, n),) * 2
                assert (arrays["U"].shape, arrays["Vh"].shape) == ((m, inner[0]), (inner[1], n))


@cases(("syevd", "hermitian", EVERY_KIND, SQUARE), ("syevj", "hermitian", EVERY_KIND, SQUARE))
def test_hermitian_eigenpairs_rebuild_the_matrix(method, form, kind, shapes, device, dtype):
    for shape in shapes:
        a = matrix(kind, *shape, dtype, form)
        for options in ({}, {"values_only": True}, {"fill": "upper"}):
            judges.judge_hermitian(a, run_ok("eig", a, method=method, device=device, **options).arrays)


@cases(("geev", "general", EVERY_KIND, SQUARE))
def test_general_eigenpairs_have_small_residuals(method, form, kind, shapes, device, dtype):
    for shape in shapes:
        a = matrix(kind, *shape, dtype)
        judges.judge_general(a, run_ok("eig", a, method=method, device=device).arrays)
        assert set(run_ok("eig", a, method=method, device=device, values_only=True).arrays) == {"W"}
