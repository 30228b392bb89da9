"""`cusolve factor`."""

from collections.abc import Mapping

from cusolve_cli.commands import flags
from cusolve_cli.commands.declaration import (
    Benchmark,
    Case,
    Command,
    Degrees,
    Flag,
    Options,
    Second,
    Sparse,
    Streaming,
    Sweep,
)
from cusolve_cli.commands.flags import METHOD, switch
from cusolve_cli.commands.method import CPU, Method, Rung

CHOLESKY = Method("cholesky", "dense.cholesky:factor", 3, 0.6, needs="hermitian")
LU = Method("lu", "dense.lu:factor", 4, 2, flags=("packed", "unit_diagonal"))
QR = Method("qr", "dense.householder:qr", 4, 8, flags=("full", "apply"))
CHOLESKY_QR = QR.but(run="dense.cholesky_qr:factor", variant="cholesky")
METHODS = (
    CHOLESKY,
    LU,
    QR,
    Method("ldl", "dense.ldl:factor", 5, 3, needs="symmetric"),
    Method("tridiagonal", "dense.householder:tridiagonal", 4, 14, flags=("apply",), needs="hermitian"),
    Method("bidiagonal", "dense.householder:bidiagonal", 5, 45, flags=("full",)),
)
SPARSE_LU = Method(
    "lu", "sparse.direct:factor", devices=CPU, sparse=True, holds="sparse factors", engine="superlu"
)

# A smaller matrix may run in a stack with others, and must get the same result there.
_CHOLESKY_QR_ABOVE = 512**2
_TALL = 4
# A GPU wins against Householder's QR only on so many times more entries.
_GPU_TIMES = 16


def suits_cholesky_qr(case: Case, gpu_times: float = _GPU_TIMES, or_wide: bool = False) -> bool:
    """Whether A is one large, tall matrix. A routine that is asked for by LAPACK's name still runs."""
    batch, m, n = case.facts.shape
    is_tall = m >= _TALL * n or (or_wide and n >= _TALL * m)
    is_large = m * n > (gpu_times if case.on_gpu else 1) * _CHOLESKY_QR_ABOVE
    return batch == 1 and is_tall and is_large and case.options.typed_method != "geqrf"


def square_rungs(case: Case, cholesky: Method, lu: Method) -> list[Rung]:
    if case.structure.hermitian and case.structure.positive_diagonal:
        return [Rung(cholesky, "Hermitian with a positive diagonal"), Rung(lu, "a square matrix")]
    return [Rung(lu, "a general square matrix")]


def with_pivoting(method: Method) -> Method:
    return method.but(variant="pivoting", arguments={"pivoting": "partial"}, engine="superlu")


def sparse_lu_rungs(lu: Method) -> list[Rung]:
    return [
        Rung(lu, "SuperLU keeps the factors sparse"),
        Rung(with_pivoting(lu), "SuperLU with partial pivoting"),
    ]


def _ladder(case: Case) -> list[Rung]:
    if not case.facts.is_square:
        is_quick = suits_cholesky_qr(case) and not (case.options.full or case.options.apply)
        first = [Rung(CHOLESKY_QR, "Cholesky QR is fastest for a tall matrix")] * is_quick
        return [*first, Rung(QR, "the matrix is rectangular")]
    return [*square_rungs(case, CHOLESKY, LU), Rung(QR, "the stable factorization of any matrix")]


def _arrays(options: Options, method: str) -> Mapping[str, Degrees]:
    if method == "cholesky":
        return {"U" if options.fill == "upper" else "L": (0.5, 0)}
    unit, carrier = "UL" if (options.unit_diagonal or "").endswith("u") else "LU"
    arrays: dict[str, Degrees] = dict.fromkeys((unit, "Ph", "perm", "col_perm", "piv"), (0, 0))
    arrays |= dict.fromkeys((carrier, "LU", "R", "D", "d", "e"), (1, 0))
    return arrays | ({"QhC": (0, 1)} if options.apply else {"Q": (0, 0)})


def _conflict(options: Options) -> str | None:
    if options.packed and options.unit_diagonal not in (None, "assumed-l"):
        return f"--packed always holds the assumed-l form, not --unit-diagonal {options.unit_diagonal}."
    if options.engine not in (None, "superlu"):
        return (
            f"--engine {options.engine} cannot write out its factors. solve takes it, with the matrix itself."
        )
    return flags.engine_conflict(options, {"lu"})


COMMAND = Command(
    "factor",
    summary="Factor a matrix: Cholesky, LU, QR, LDL and more.",
    description="""Factor each matrix, check the factors, and write them to NAME.factor/.

    \b
    cholesky     L          A = L L^H, or U with --fill upper
    lu           L U perm   A[perm] = L U; a sparse A adds col_perm
    qr           Q R        A = Q R
    ldl          L D perm   A[perm][:, perm] = L D L^T, or L^H if Hermitian
    tridiagonal  Q d e      A = Q T Q^H
    bidiagonal   Q d e Ph   A = Q B Ph
    """,
    examples=(
        ("Factor once, to ./K.factor/", "cusolve factor K.mtx"),
        ("Then solve with the saved factors", "cusolve solve K.factor b.npy"),
        ("A full QR in one HDF5 file", "cusolve factor A.npy --method qr --full -o qr.h5"),
        ("What scipy.linalg.lu_solve takes", "cusolve factor A.npy --method lu --packed"),
    ),
    flags=(
        flags.method_flag(METHODS, "auto picks cholesky, lu or qr from the data."),
        switch("full", METHOD, "Write the square Q, not the thin one."),
        switch("packed", METHOD, "Write LU and piv, as scipy.linalg.lu_solve takes them."),
        flags.unit_diagonal_flag(),
        flags.engine_flag("auto or superlu, since no other gives out its factors."),
        Flag(
            "apply",
            METHOD,
            "With qr or tridiagonal, write QhC = Q^H C without forming Q.",
            "C",
            flags.FILE,
            stacks=True,
        ),
        *flags.common_flags(),
    ),
    conflict=_conflict,
    second=Second("apply", "apply", "The matrix of --apply", shapes="QhC"),
    methods=METHODS,
    ladder=_ladder,
    sparse=Sparse(
        lambda case: sparse_lu_rungs(SPARSE_LU),
        takes=lambda options, names: "square" if "lu" in names and not options.packed else None,
        small=200,
        without_factors="solve needs less memory, and its iterations need no factors.",
    ),
    streaming=Streaming(
        "streamed.qr:factor",
        "streamed:check_factors",
        takes=lambda options: QR in options.candidates and not (options.full or options.apply),
    ),
    sweeps=(Sweep.of(CHOLESKY, "cholesky", "Cholesky"),),
    arrays=_arrays,
    benchmark=Benchmark(operations=("cholesky", "lu", "qr", "ldl")),
    check="factor:check_factors",
    empty="dense.empty:factor",
    makes_factors=True,
    if_singular="--method qr factors any matrix",
)
