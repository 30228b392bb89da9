"""Every declared method × dtype × device × kind of matrix, judged independently.

The rows come from the declarations, so a new method is tested as soon as it is declared.
"""

import numpy as np
import pytest
from combinations import marks_for
from dense import judges
from dense.matrices import DEFICIENT, DTYPES, FULL_RANK, gaussian, matrix, run_ok, wide
from scipy import sparse

from cusolve_cli.backends.gpu.loading import has
from cusolve_cli.commands import COMMANDS

# On both sides of the edges of the kernels' tiles and the libraries' blocks.
ORDERS = [1, 2, 31, 33, 70]
SQUARE = [(n, n) for n in ORDERS]
RECTANGULAR = [(1, 5), (5, 1), (65, 32), (33, 70)]
FORMS = {"symmetric": ["symmetric", "hermitian"], "hermitian": ["hermitian"], "triangular": ["definite"]}
# What a declaration does not say: these methods find out for themselves whether a matrix suits them.
NEED_DEFINITE = {"cholesky", "cg", "bicgstab"}
NEED_FULL_RANK = {"lu", "ldl", *NEED_DEFINITE}
WELL_CONDITIONED = ["gaussian", "identity", "huge", "tiny"]
NEED_CONDITIONING = {"triangular", "cg", "minres", "bicgstab"}
HETRF = "cusolverDnXhetrf"
# The edges are the GPU's. On the CPU the kinds share out the shapes and the dtypes, to keep the suite short.
PAIRS_OF_DTYPES = [("float64", "complex64"), ("float32", "complex128")]


def skip_if_the_library_is_too_old(method, form, device, dtype):
    if (method, form, device, np.dtype(dtype).kind) == ("ldl", "hermitian", "gpu", "c") and not has(HETRF):
        pytest.skip(f"this cuSOLVER has no {HETRF}")


def shares(shapes, device, turn):
    """Each dtype with its shapes, for the kind of matrix whose turn it is."""
    if device == "gpu":
        return [(dtype, shapes) for dtype in DTYPES]
    own, dtypes = shapes[turn % 2 :: 2], PAIRS_OF_DTYPES[turn // 2 % 2]
    return [(dtype, own[(place + turn // 4) % 2 :: 2]) for place, dtype in enumerate(dtypes)]


def cases(command, chosen=lambda method: not method.partial):
    rows = []
    for method in filter(chosen, COMMANDS[command].methods):
        name, shapes = method.name, SQUARE + RECTANGULAR * (method.needs is None)
        forms = ["definite"] if name in NEED_DEFINITE else FORMS.get(method.needs, ["general"])
        kinds = FULL_RANK + DEFICIENT * (command != "solve" and name not in NEED_FULL_RANK)
        rows += [
            pytest.param(
                *(name, form, kind, share, device, dtype),
                marks=marks_for(device),
                id=f"{name}-{form}-{kind}-{device}-{dtype}",
            )
            for form in forms
            for turn, kind in enumerate(
                WELL_CONDITIONED if name in NEED_CONDITIONING or method.partial else kinds
            )
            for device in method.devices
            for dtype, share in shares(shapes, device, turn)
        ]
    return pytest.mark.parametrize(("method", "form", "kind", "shapes", "device", "dtype"), rows)


@cases("factor")
def test_factors_multiply_back_to_the_matrix(method, form, kind, shapes, device, dtype):
    skip_if_the_library_is_too_old(method, form, device, dtype)
    for shape in shapes:
        a = matrix(kind, *shape, dtype, form)
        result = run_ok("factor", a, method=method, device=device)
        assert (result.report["method"], result.report["device"][:3]) == (method, device)
        judges.judge_factors(a, method, result.arrays)


@cases("solve", lambda method: not method.sparse)
def test_solutions_have_a_small_backward_error(method, form, kind, shapes, device, dtype):
    skip_if_the_library_is_too_old(method, form, device, dtype)
    for m, n in shapes:
        a = matrix(kind, m, n, dtype, form)
        a = (np.tril if ORDERS.index(n) % 2 else np.triu)(a) if method == "triangular" else a
        b = (wide(a) @ gaussian((n, 3), dtype)).astype(dtype)
        result = run_ok("solve", a, b, method=method, device=device)
        assert (result.report["method"], result.arrays["X"].dtype) == (method, dtype)
        judges.judge_solution(a, b, result.arrays["X"])


@cases("solve", lambda method: method.sparse)
def test_sparse_solutions_have_a_small_backward_error(method, form, kind, shapes, device, dtype):
    if (device, np.dtype(dtype).kind) == ("gpu", "c"):
        pytest.skip("cusolverRf is for real matrices")
    for m, n in shapes:
        a = matrix(kind, m, n, dtype, form)
        b = (wide(a) @ gaussian((n, 3), dtype)).astype(dtype)
        result = run_ok("solve", sparse.csr_array(a), b, method=method, device=device)
        judges.judge_solution(a, b, result.arrays["X"])


@cases("svd")
def test_singular_triplets_rebuild_the_matrix(method, form, kind, shapes, device, dtype):
    for m, n in shapes:
        a = matrix(kind, m, n, dtype)
        for options in [{}, {"values_only": True}] + [{"full": True}] * (m != n):
            arrays = run_ok("svd", a, method=method, device=device, **options).arrays
            judges.judge_svd(a, arrays)
            if "U" in arrays:
                inner = (m, n) if options else (min(m, n),) * 2
                assert (arrays["U"].shape, arrays["Vh"].shape) == ((m, inner[0]), (inner[1], n))


@cases("eig", lambda method: method.needs == "hermitian" and not method.partial)
def test_hermitian_eigenpairs_rebuild_the_matrix(method, form, kind, shapes, device, dtype):
    # The NumPy twins of its kernels are slow, and test_two_stage.py has their edges.
    if (method, device) == ("two-stage", "cpu"):
        shapes = [(min(n, 9),) * 2 for _, n in shapes]
    for shape in shapes:
        a = matrix(kind, *shape, dtype, form)
        for options in ({}, {"values_only": True}, {"fill": "upper"}):
            judges.judge_hermitian(a, run_ok("eig", a, method=method, device=device, **options).arrays)


@cases("eig", lambda method: method.needs != "hermitian" and not method.partial)
def test_general_eigenpairs_have_small_residuals(method, form, kind, shapes, device, dtype):
    for shape in shapes:
        a = matrix(kind, *shape, dtype)
        judges.judge_general(a, run_ok("eig", a, method=method, device=device).arrays)
        assert set(run_ok("eig", a, method=method, device=device, values_only=True).arrays) == {"W"}


@cases("svd", lambda method: method.partial)
def test_the_largest_singular_value_alone(method, form, kind, shapes, device, dtype):
    for shape in shapes:
        a = matrix(kind, *shape, dtype)
        found = run_ok("svd", a, method=method, largest=1, device=device).arrays["S"]
        np.testing.assert_allclose(found, np.linalg.svd(wide(a))[1][:1], rtol=1e3 * np.finfo(dtype).eps)


@cases("eig", lambda method: method.partial)
def test_the_largest_eigenvalue_alone(method, form, kind, shapes, device, dtype):
    for shape in shapes:
        a = matrix(kind, *shape, dtype, "hermitian")
        found = run_ok("eig", a, method=method, largest=1, device=device).arrays["W"]
        np.testing.assert_allclose(found, np.linalg.eigvalsh(wide(a))[-1:], rtol=1e3 * np.finfo(dtype).eps)
