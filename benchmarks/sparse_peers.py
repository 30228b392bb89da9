"""What a user would script in place of cusolve, with no checks. sparse_rows.py runs it in a folder of inputs.

python sparse_peers.py LIBRARY                       solves A.npz and b.npy
python sparse_peers.py LIBRARY COUNT SHIFT [M.npz]   finds the eigenvalues nearest the shift
"""

import ctypes
import sys
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse import linalg


def found(pattern):
    return str(next(path for folder in (sys.prefix, *sys.path) for path in Path(folder).glob(pattern)))


def is_symmetric(a):
    return (a != a.T).nnz == 0


def superlu(a):
    return linalg.splu(a.tocsc()).solve


def pardiso(a):
    library, n, symmetric = ctypes.CDLL(found("lib/libmkl_rt.so*")), a.shape[0], is_symmetric(a)
    kind = np.int32(((11, 13), (-2, 6))[symmetric][a.dtype.kind == "c"])
    if symmetric:  # It wants the upper half, with the whole diagonal stored.
        upper, index = sparse.triu(a, format="coo"), np.arange(n)
        places = np.append(upper.row, index), np.append(upper.col, index)
        a = sparse.csr_array((np.append(upper.data, np.zeros(n)), places))
    handle, settings = np.zeros(64, np.int64), np.zeros(64, np.int32)
    library.pardisoinit(handle.ctypes, np.array(kind).ctypes, settings.ctypes)
    settings[34] = 1
    settings[[10, 12]] |= not a.diagonal().all()
    matrix = a.data, a.indptr.astype(np.int32), a.indices.astype(np.int32), np.zeros(n, np.int32)

    def run(phase, b):
        x, error = np.zeros_like(b), np.zeros(1, np.int32)
        one, zero, *sizes = (np.array(value, np.int32) for value in (1, 0, kind, phase, n))
        arguments = handle, one, one, *sizes, *matrix, one, settings, zero, np.ascontiguousarray(b), x, error
        library.pardiso(*(array.ctypes for array in arguments))
        assert not error[0], error
        return x

    run(12, np.zeros(n, a.dtype))
    return lambda b: run(33, b)


def cudss(a):
    import cupy
    from cuda.pathfinder import load_nvidia_dynamic_lib

    for name in ("cublas", "nvrtc"):
        load_nvidia_dynamic_lib(name)
    path, n, value = found("nvidia/cu*/lib/libcudss.so.1"), a.shape[0], 5 if a.dtype.kind == "c" else 1
    library, pointer, long = ctypes.CDLL(path), ctypes.c_void_p, ctypes.c_int64
    arrays = [cupy.asarray(part) for part in (a.indptr, a.indices, a.data, *np.zeros((2, n), a.dtype))]
    starts, columns, values, x, b = (pointer(array.data.ptr) for array in arrays)
    handle, config, data, matrix, solution, rhs = (pointer() for _ in range(6))

    def call(name, *arguments):
        assert not library[f"cudss{name}"](*arguments), name

    call("Create", ctypes.byref(handle))
    call("SetThreadingLayer", handle, path.replace("libcudss.so", "libcudss_mtlayer_gomp.so").encode())
    call("ConfigCreate", ctypes.byref(config))
    call("DataCreate", handle, ctypes.byref(data))
    sizes, types = map(long, (n, n, a.nnz)), (10, 10, value, int(is_symmetric(a)), 0, 0)
    call("MatrixCreateCsr", ctypes.byref(matrix), *sizes, starts, None, columns, values, *types)
    for block, address in ((solution, x), (rhs, b)):
        call("MatrixCreateDn", ctypes.byref(block), long(n), long(1), long(n), address, value, 0)
    for phase in (3, 4):
        call("Execute", handle, phase, config, data, matrix, solution, rhs)

    def solve(vector):
        arrays[4].set(np.ascontiguousarray(vector))
        call("Execute", handle, 1008, config, data, matrix, solution, rhs)
        return arrays[3].get()

    return solve


def jacobi(a):
    return sparse.diags_array(1 / np.where(a.diagonal() == 0, 1, a.diagonal()))


def multigrid(a):
    import pyamg

    return pyamg.smoothed_aggregation_solver(a + 1e-8 * sparse.eye_array(a.shape[0])).aspreconditioner()


def solution(library, a, b):
    if library in ("minres", "bicgstab"):
        return getattr(linalg, library)(a, b, rtol=1e-14, M=jacobi(a))[0]
    solve = globals()[library](a)
    x = solve(b)
    return x + solve(b - a @ x)


def eigenvalues(library, a, count, shift, mass):
    n = a.shape[0]
    if library.startswith("lobpcg"):  # Of a Laplacian, with its zero mode known.
        cycle = multigrid(a) if library == "lobpcg-amg" else jacobi(a)
        start, ones = np.random.default_rng(0).standard_normal((n, count - 1)), np.ones((n, 1))
        values, vectors = linalg.lobpcg(a, start, mass, cycle, ones, tol=1e-8, maxiter=1000, largest=False)
        values = np.append(0, values)
    else:
        shift = shift or -1e-8 * a.diagonal().mean() * (mass is None)  # A Laplacian is singular.
        shifted = (
            sparse.csr_array(a - shift * (sparse.eye_array(n) if mass is None else mass)) if shift else a
        )
        inverse = linalg.LinearOperator(a.shape, globals()[library](shifted), dtype=a.dtype)
        values, vectors = linalg.eigsh(a, count, mass, shift, OPinv=inverse)
    np.save("vectors.npy", vectors)
    return np.sort(values)


def main(library, count=None, shift=None, mass=None):
    a = sparse.load_npz("A.npz")
    if count is None:
        np.save("theirs.npy", solution(library, a, np.load("b.npy")))
    else:
        np.save(
            "theirs.npy", eigenvalues(library, a, int(count), float(shift), mass and sparse.load_npz(mass))
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
