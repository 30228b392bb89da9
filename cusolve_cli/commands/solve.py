"""`cusolve solve`."""

from typing import Literal

from cusolve_cli.commands import flags
from cusolve_cli.commands.declaration import (
    BOTH,
    CPU,
    GPU,
    Benchmark,
    Case,
    Command,
    Flag,
    Method,
    Options,
    Rung,
    Second,
    Sparse,
    flag_name,
)
from cusolve_cli.commands.factor import sparse_lu_rungs, square_rungs, with_pivoting
from cusolve_cli.commands.flags import METHOD

TRIANGULAR = Method(
    "triangular", "substitution:with_triangle", 2.2, 0.1, flags=("unit_diagonal",), needs="triangular"
)
CHOLESKY = Method("cholesky", "dense.cholesky:solve", 2.2, 0.6, flags=("mixed",), needs="hermitian")
LU = Method("lu", "dense.lu:solve", 2.2, 2, flags=("mixed",), needs="square")
LDL = Method("ldl", "dense.ldl:solve", 3, 3, flags=("mixed",), needs="symmetric")
QR = Method("qr", "dense.least_squares:by_qr", 3, 4, flags=("rcond",))
SVD = Method("svd", "dense.least_squares:by_svd", 8, 60, flags=("rcond",))
CG = Method("cg", "iterative.cg:solve", 2, 1, flags=("tol",), needs="hermitian", stacks=False, products=400)
REFACTOR = Method(
    "refactor",
    "sparse.refactor:afresh",
    flags=("unit_diagonal",),
    needs="square",
    stacks=False,
    in_order=True,
    sparse=True,
    holds="sparse factors",
)
METHODS = (TRIANGULAR, CHOLESKY, LU, LDL, QR, SVD, CG, REFACTOR)

SPARSE_TRIANGULAR = Method("triangular", "substitution:with_sparse_triangles", sparse=True)
SPARSE_LU = Method("lu", "sparse.lu:solve", devices=CPU, sparse=True, holds="sparse factors")
SPARSE_CG = CG.but(sparse=True)
AUGMENTED = SPARSE_LU.but(run="sparse.least_squares:by_factors", variant="augmented")
LSMR = SPARSE_CG.but(run="sparse.least_squares:by_lsmr", variant="lsmr", devices=CPU)
REUSING = REFACTOR.but(run="sparse.refactor:reusing", variant="reusing")
SAVED = Method("saved", "substitution:with_saved", 4.2, variant="saved", holds="saved factors")
SPARSE_SAVED = SPARSE_TRIANGULAR.but(name="lu", variant="saved", holds="saved factors")

_CG_FROM = 20_000
# Up to this order the GPU's dense LU can take over from conjugate gradients.
_DENSE_ON_GPU = 50_000
# cusolverRf ties with SuperLU at an order of 10,000, and its set-up costs about two factorizations.
_REFACTOR_FROM, _REFACTOR_INPUTS = 20_000, 4
# Beyond this, the CPU's SVD takes minutes where LSMR may take a second.
_SVD_BEFORE_LSMR = 2_000**3


def _is_least_squares(case: Case) -> bool:
    return not case.facts.is_square or case.options.rcond is not None


def _ladder(case: Case) -> list[Rung]:
    (_, m, n), structure = case.facts.shape, case.structure
    svd = Rung(SVD, "the SVD decides the rank")
    if m < n and case.options.rcond is not None:
        return [svd]
    if _is_least_squares(case):
        return [Rung(QR, "least squares by QR" if m >= n else "minimum norm by QR of Aᴴ"), svd]
    if (structure.lower or structure.upper) and case.options.precision != "mixed":
        return [Rung(TRIANGULAR, "the matrix is triangular")]
    return [*square_rungs(case, CHOLESKY, LU), Rung(QR, "QR is stable where elimination grows")]


def _sparse_shapes(options: Options, names: set[str]) -> Literal["any", "square"] | None:
    if options.method == "auto" and "qr" in names:
        return "any"
    return "square" if names & {"lu", "cg", "refactor", "triangular"} else None


def _sparse_ladder(case: Case) -> list[Rung]:
    facts, options, structure, _, allowed = case
    n, is_named = facts.shape[1], len(allowed) == 1
    if _is_least_squares(case):
        return [Rung(AUGMENTED, "least squares by SuperLU on the augmented system")]
    if "triangular" in allowed and (is_named or structure.lower or structure.upper):
        return [Rung(SPARSE_TRIANGULAR, "the matrix is triangular")]
    ladder = []
    if "cg" in allowed and is_named:
        ladder = [Rung(SPARSE_CG, "Jacobi-preconditioned")]
    elif "cg" in allowed and structure.hermitian and structure.positive_diagonal and n >= _CG_FROM:
        has_backup = options.device_kind != "gpu" or n <= _DENSE_ON_GPU
        method = SPARSE_CG.but(variant="bounded", arguments={"bounded": True}) if has_backup else SPARSE_CG
        ladder = [Rung(method, "large, sparse and Hermitian with a positive diagonal")]
    pays = n >= _REFACTOR_FROM and facts.count >= _REFACTOR_INPUTS and options.device_kind != "cpu"
    if "refactor" in allowed and ("lu" not in allowed or (pays and facts.dtype.kind != "c")):
        return _sequence(case, ladder)
    if "lu" in allowed and options.precision == "mixed":
        ladder.append(Rung(SPARSE_LU.but(variant="mixed", mixed=True), "SuperLU in single precision"))
    return ladder + (sparse_lu_rungs(SPARSE_LU) if "lu" in allowed else [])


def _sequence(case: Case, before: list[Rung]) -> list[Rung]:
    """The ladder of `refactor`. Once a sequence has begun it skips `before`, which failed on this pattern."""
    is_optional = "lu" in case.allowed
    devices = CPU if case.facts.dtype.kind == "c" else GPU if is_optional else BOTH
    if case.facts.continues_sequence:
        before = [Rung(REUSING.but(devices=devices), "it has the pattern of the last one factored")]
    afresh = REFACTOR.but(devices=devices)
    return [
        *before,
        Rung(afresh, "factored afresh, for the matrices of its pattern to reuse"),
        Rung(with_pivoting(afresh), "factored afresh with partial pivoting"),
        *(sparse_lu_rungs(SPARSE_LU) if is_optional else []),
    ]


def _backup(case: Case, dense: list[Rung]) -> list[Rung]:
    if not _is_least_squares(case):
        return []
    lsmr = [Rung(LSMR, "LSMR takes any rank")] if case.options.rcond is None else []
    svd = [rung for rung in dense if rung.method.name == SVD.name]
    return lsmr + svd if not case.on_gpu and case.facts.work > _SVD_BEFORE_LSMR else svd + lsmr


def _conflict(options: Options) -> str | None:
    if options.method == "triangular" or (options.unit_diagonal and options.method == "auto"):
        for name in filter(options.given, ("no_conjugate", "symmetrize")):
            return f"{flag_name(name)} does not go with a triangular solve, which has no mirror."
    if options.dense and options.method == "refactor":
        return "--dense does not go with --method refactor, which is for sparse matrices."
    return None


COMMAND = Command(
    "solve",
    summary="Solve A X = B, exactly or in the least-squares sense.",
    description="""Solve A X = B, check X, and write it to NAME.solve/.

    X is the least-squares answer for a tall A, and has the least norm for a wide or rank-deficient A.
    A may be a saved result of `cusolve factor`. With no B, the file's own right-hand side is used.
    """,
    examples=(
        ("One system, to ./A.b.solve/", "cusolve solve A.npy b.npy"),
        ("Print the solution", "cusolve solve K.mtx --rhs ones -o -"),
        (
            "The minimum-norm answer, at a chosen rank cutoff",
            "cusolve solve A.npy b.npy --method svd --rcond 1e-10",
        ),
        ("Each matrix with its own right-hand side", "cusolve solve steps/ --rhs 'rhs/{stem}.npy' -o out"),
    ),
    flags=(
        flags.method_flag(METHODS, "auto picks by shape and structure."),
        flags.switch("adjoint", METHOD, "Solve A^H X = B."),
        flags.unit_diagonal_flag("With --method triangular, an assumed- mode takes A's diagonal as ones."),
        flags.tol_flag("The residual at which cg stops.", METHOD),
        Flag(
            "rcond",
            METHOD,
            "The rank cutoff, on scaled columns. The default is max(m, n) * eps.",
            "X",
            flags.CUTOFF,
            stacks=True,
        ),
        *flags.common_flags("mixed factors in single and refines to double."),
    ),
    conflict=_conflict,
    second=Second("rhs", "b", "The right-hand side", shapes="X", required=True),
    methods=METHODS,
    ladder=_ladder,
    from_factors=SAVED,
    sparse=Sparse(_sparse_ladder, _sparse_shapes, small=200, backup=_backup, from_factors=SPARSE_SAVED),
    arrays=lambda options, method: {"X": (-1, 1)},
    benchmark=Benchmark({"auto": "well-conditioned", "ldl": "indefinite"}),
    check="solve:check_solution",
    empty="dense.empty:solve",
)
