"""Every C routine that the GPU back end calls, grouped by what needs it. `doctor` looks for each one."""

from dataclasses import dataclass

import numpy as np

from cusolve_cli.backends.layout import LETTERS, DType, typed_name

# Without the suffix, these names belong to cuBLAS's old interface, which takes no handle.
_SECOND_VERSIONS = ("gemm", "syrk", "trsm")


@dataclass(frozen=True)
class Group:
    purpose: str
    symbols: tuple[str, ...]
    optional: bool = False
    """Older libraries are expected to lack these, and `auto` has another way to the same result."""
    advice: str = "Use --device cpu, or run cusolve doctor."


def name_of(prefix: str, routine: str, dtype: DType) -> str:
    """The name in NVIDIA's manuals. A routine that starts with X takes every type."""
    name = routine if routine.startswith("X") else typed_name(routine, dtype)
    return prefix + name[0].upper() + name[1:]


def symbol_of(prefix: str, routine: str, dtype: DType, suffix: str = "") -> str:
    """The name that the library exports."""
    return name_of(prefix, routine, dtype) + ("_v2" if routine in _SECOND_VERSIONS else suffix)


def _in_every_type(prefix: str, routines: str, suffixes: tuple[str, ...] = ("",)) -> tuple[str, ...]:
    symbols = (
        symbol_of(prefix, routine, np.dtype(code), suffix)
        for routine in routines.split()
        for suffix in suffixes
        for code in LETTERS
    )
    return tuple(dict.fromkeys(symbols))


def _blas(routines: str) -> tuple[str, ...]:
    return _in_every_type("cublas", routines)


def _solver(routines: str) -> tuple[str, ...]:
    return _in_every_type("cusolverDn", routines)


def _with_workspace(routines: str) -> tuple[str, ...]:
    return _in_every_type("cusolverDn", routines, ("", "_bufferSize"))


def _named(prefix: str, names: str) -> tuple[str, ...]:
    return tuple(prefix + name for name in names.split())


def _jacobi_controls(family: str) -> tuple[str, ...]:
    controls = _named(f"cusolverDnX{family}", "SetSortEig SetTolerance SetMaxSweeps GetSweeps GetResidual")
    return *controls, *_named("cusolverDn", f"Create{family.title()}Info Destroy{family.title()}Info")


HANDLES = Group(
    "every job",
    _named("cusolver", "GetProperty DnCreate DnSetStream DnCreateParams")
    + _named("cublas", "Create_v2 SetStream_v2"),
)
JACOBI = {
    "gesvdj": Group("gesvdj", _with_workspace("gesvdj gesvdjBatched") + _jacobi_controls("gesvdj")),
    "syevj": Group("syevj", _with_workspace("syevj syevjBatched sygvj") + _jacobi_controls("syevj")),
}
SPARSE_TRIANGLES = Group(
    "sparse triangular solves",
    _named("cusparse", "Create SetStream CreateCsr DestroySpMat SpMatSetAttribute CreateDnMat DestroyDnMat")
    + _named("cusparseSpSM_", "createDescr destroyDescr bufferSize analysis solve"),
)
REFACTORING = Group(
    "refactor",
    _named("cusolverRf", "Create Destroy SetMatrixFormat SetResetValuesFastMode SetupHost Analyze")
    + _named("cusolverRf", "ResetValues Refactor Solve"),
    advice="Use --method lu.",
)
HERMITIAN_LDL = Group(
    "ldl of a complex Hermitian matrix",
    _with_workspace("Xhetrf Xhetrs"),
    optional=True,
    advice="cuSOLVER 12.4.2 has it. Use --device cpu, or --method lu.",
)
GROUPS = (
    HANDLES,
    Group("products and triangular solves", _blas("gemm gemmStridedBatched syrk trsm trsmBatched")),
    Group("cholesky", _with_workspace("potrf") + _solver("potrs potrfBatched potrsBatched")),
    Group("lu", _with_workspace("getrf") + _solver("getrs laswp") + _blas("getrfBatched getrsBatched")),
    Group("qr", _with_workspace("geqrf orgqr ormqr") + _blas("geqrfBatched")),
    Group("ldl", _with_workspace("sytrf Xsytrs")),
    HERMITIAN_LDL,
    Group("tridiagonal", _with_workspace("sytrd orgtr ormtr")),
    Group("bidiagonal", _with_workspace("gebrd orgbr")),
    Group("gesvd", _with_workspace("gesvd")),
    Group("syevd and gram", _with_workspace("Xsyevd sygvd")),
    Group("faster syevd and gram on stacks", _with_workspace("XsyevBatched"), optional=True),
    Group("geev", _with_workspace("Xgeev")),
    *JACOBI.values(),
    SPARSE_TRIANGLES,
    REFACTORING,
)
GROUP_OF = {symbol: group for group in GROUPS for symbol in group.symbols}


# The C signatures of the routines that CuPy has no binding for. A test holds them against CUDA's headers.
# One letter an argument: p is a pointer or a handle, i an int or an enum, l an int64_t and z a size_t.
# A typed routine is listed once, under its real name and without its type letter.
TYPED_SIGNATURES = {
    "cusolverDn": {
        "laswp": "pipiiipi",
        "orgbr_bufferSize": "piiiipipp",
        "orgbr": "piiiipippip",
        "sytrd_bufferSize": "piipipppp",
        "sytrd": "piipippppip",
        "orgtr_bufferSize": "piipipp",
        "orgtr": "piipippip",
        "ormtr_bufferSize": "piiiiipippip",
        "ormtr": "piiiiipippipip",
        "sygvd_bufferSize": "piiiipipipp",
        "sygvd": "piiiipipippip",
        "sygvj_bufferSize": "piiiipipippp",
        "sygvj": "piiiipipippipp",
    },
    "cublas": {"geqrfBatched": "piipippi", "syrk": "piiiippippi"},
}

SIGNATURES = {
    "cusolverDnXsytrs_bufferSize": "pilliplpiplpp",
    "cusolverDnXsytrs": "pilliplpiplpzpzp",
    "cusolverDnXhetrf_bufferSize": "ppiliplpipp",
    "cusolverDnXhetrf": "ppiliplpipzpzp",
    "cusolverDnXhetrs_bufferSize": "ppilliplpiplpp",
    "cusolverDnXhetrs": "ppilliplpiplpzpzp",
    "cusolverDnXsyevBatched_bufferSize": "ppiiliplipippl",
    "cusolverDnXsyevBatched": "ppiiliplipipzpzpl",
    "cusolverRfCreate": "p",
    "cusolverRfDestroy": "p",
    "cusolverRfSetMatrixFormat": "pii",
    "cusolverRfSetResetValuesFastMode": "pi",
    "cusolverRfSetupHost": "iipppipppipppppp",
    "cusolverRfAnalyze": "p",
    "cusolverRfResetValues": "iipppppp",
    "cusolverRfRefactor": "p",
    "cusolverRfSolve": "pppipipi",
}
