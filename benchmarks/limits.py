"""Problems at the size limits of cuSOLVER's routines. Needs a GPU with 80 GB.

python benchmarks/limits.py [NAME...]

Each answer is also judged here, by CuPy, on a few of its columns. Exits 1 unless all end ok.
"""

import sys
from pathlib import Path

import cupy

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import cusolve_cli


def symmetric(shape, shift=0.0):
    a = cupy.random.RandomState(shape[-1] + int(shift)).standard_normal(shape)
    a = a + a.swapaxes(-1, -2)
    a.reshape(-1, shape[-1] ** 2)[:, :: shape[-1] + 1] += shift
    return a


def eigenpairs(a, mass=None):
    result = cusolve_cli.eig(a, mass=mass, method="syevd", device="gpu")
    w, v = result.arrays["W"][..., None, ::1000], result.arrays["V"][..., ::1000]
    image = a @ v
    return result, image - (v if mass is None else mass @ v) * w, image


def triplets(a):
    result = cusolve_cli.svd(a, device="gpu")
    return result, result.arrays["U"] * result.arrays["S"][:, None] @ result.arrays["Vh"] - a, a


def solution(a, method):
    b = cupy.ones(len(a))
    result = cusolve_cli.solve(a, b, method=method, device="gpu")
    x = result.arrays["X"]
    return result, a @ x - b, cupy.linalg.norm(a[0]) * cupy.linalg.norm(x)


CASES = {
    "eig-32768": lambda: eigenpairs(symmetric((32768, 32768))),
    "eig-mass-26000": lambda: eigenpairs(symmetric((26000, 26000)), symmetric((26000, 26000), 1000)),
    "eig-stack-100000": lambda: eigenpairs(symmetric((100_000, 48, 48))),
    "svd-stack-100000": lambda: triplets(symmetric((100_000, 48, 48))),
    "lu-50000": lambda: solution(symmetric((50000, 50000)), "lu"),
    "cholesky-50000": lambda: solution(symmetric((50000, 50000), 1000), "cholesky"),
}


def main():
    all_ok = True
    for name in sys.argv[1:] or CASES:
        try:
            result, gap, size = CASES[name]()
            report, error = result.report, float(abs(gap).max() / abs(size).max())
            print(
                f"{name}: {report['status']} in {report['seconds']['compute']:.2f} s, residual "
                f"{report['residual']:.1e}, by CuPy {error:.1e}, {' '.join(report['routines'])}",
                flush=True,
            )
            all_ok &= error < 1e-10
            del result, gap, size
        except cusolve_cli.CusolveError as failure:
            print(f"{name}: {failure.status}: {failure}", flush=True)
            all_ok = False
        cupy.get_default_memory_pool().free_all_blocks()
    return 0 if all_ok else 1


if __name__ == "__main__":
    sys.exit(main())
