"""What each result must satisfy, computed with NumPy in double and with none of cusolve's own checks."""

import numpy as np
from dense.matrices import adjoint, eps, wide


def tolerance(a):
    return 10 * max(*a.shape[-2:], 10) * eps(a.dtype)


def assert_close(found, expected, limit, size=None):
    """In the Frobenius norm, relative to `size` or to what is expected."""
    assert found.shape == expected.shape
    peak = np.abs(wide(expected if size is None else size)).max(initial=0) or 1
    error = np.linalg.norm((wide(found) / peak - wide(expected) / peak).ravel())
    assert error <= limit * np.linalg.norm((wide(expected if size is None else size) / peak).ravel())


def assert_orthonormal(q, limit):
    assert_close(adjoint(wide(q)) @ wide(q), np.eye(q.shape[1]), limit)


def assert_phases(v):
    sizes = np.abs(v)
    # An entry within rounding of the threshold may fall on either side of it.
    leaders = [(sizes >= share * sizes.max(axis=0)).argmax(axis=0) for share in (0.8999, 0.9001)]
    entries = [v[rows, np.arange(v.shape[1])] for rows in leaders]
    assert np.logical_or(*[(entry.imag == 0) & (entry.real > 0) for entry in entries]).all()


def band(d, e, offsets, shape):
    out = np.zeros(shape)
    out[: len(d), : len(d)] = np.diag(d) + sum(np.diag(e, offset) for offset in offsets)
    return out


def judge_factors(a, method, arrays):
    limit, f = tolerance(a), {name: wide(array) for name, array in arrays.items()}
    assert all(array.dtype == a.dtype for array in arrays.values() if array.ndim == 2)
    for name in {"L", "U", "R"} & set(f):
        assert not (np.triu(f[name], 1) if name == "L" else np.tril(f[name], -1)).any()
    if "Q" in f:
        assert_orthonormal(f["Q"], limit)
    if method == "cholesky":
        lower = f["L"] if "L" in f else adjoint(f["U"])
        assert_close(lower @ adjoint(lower), a, limit)
    elif method == "lu":
        assert_close(f["L"] @ f["U"], a[arrays["perm"]], limit)
    elif method == "qr":
        assert_close(f["Q"] @ f["R"], a, limit)
    elif method == "ldl":
        last = f["L"].T if np.array_equal(a, a.T) else adjoint(f["L"])
        assert (np.diag(f["L"]) == 1).all()
        assert not np.tril(f["D"], -2).any() and not np.triu(f["D"], 2).any()
        assert_close(f["L"] @ f["D"] @ last, a[arrays["perm"]][:, arrays["perm"]], limit)
    elif method == "tridiagonal":
        assert arrays["d"].dtype == arrays["e"].dtype == a.real.dtype
        assert_close(f["Q"] @ band(f["d"], f["e"], (-1, 1), a.shape) @ adjoint(f["Q"]), a, limit)
    else:
        middle = band(f["d"], f["e"], [-1 if a.shape[0] < a.shape[1] else 1], (f["Q"].shape[1], len(f["Ph"])))
        assert_orthonormal(adjoint(f["Ph"]), limit)
        assert_close(f["Q"] @ middle @ f["Ph"], a, limit)


def judge_solution(a, b, x):
    """The normwise backward error of a consistent system, with no factor n."""
    peak = np.abs(a).max()
    r = wide(b) / peak - wide(a) / peak @ wide(x)
    size = np.abs(wide(a) / peak).sum(axis=1).max() * np.abs(x).max(axis=0) + np.abs(wide(b) / peak).max(
        axis=0
    )
    assert (np.abs(r).max(axis=0) <= 30 * eps(a.dtype) * size).all()


def judge_svd(a, arrays):
    limit, s = tolerance(a), arrays["S"]
    assert s.dtype == a.real.dtype and (s >= 0).all() and (s[:-1] >= s[1:]).all()
    assert_close(s, np.linalg.svd(wide(a), compute_uv=False), limit)
    if "U" in arrays:
        u, vh = wide(arrays["U"]), wide(arrays["Vh"])
        assert arrays["U"].dtype == arrays["Vh"].dtype == a.dtype
        assert_orthonormal(u, limit)
        assert_orthonormal(adjoint(vh), limit)
        assert_close(u[:, : len(s)] * s @ vh[: len(s)], a, limit)
        assert_phases(adjoint(vh))


def judge_hermitian(a, arrays):
    limit, w = tolerance(a), arrays["W"]
    assert w.dtype == a.real.dtype and (w[:-1] <= w[1:]).all()
    assert_close(w, np.linalg.eigvalsh(wide(a)), limit)
    if "V" in arrays:
        v = wide(arrays["V"])
        assert_orthonormal(v, limit)
        assert_close(v * w @ adjoint(v), a, limit)
        assert_phases(v)


def judge_general(a, arrays):
    limit, w, v = tolerance(a), arrays["W"], wide(arrays["V"])
    assert w.dtype == np.result_type(a.dtype, np.complex64)
    assert np.array_equal(w, np.sort_complex(w))
    assert_close(np.linalg.norm(v, axis=0), np.ones(len(w)), limit)
    assert_close(wide(a) @ v, v * w, limit, size=a)
    assert_close(wide(w).sum(keepdims=True), np.trace(wide(a)).reshape(1), limit, size=a)
    assert_phases(v)
