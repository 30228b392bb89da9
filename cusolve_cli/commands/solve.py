"""`cusolve solve`."""

from typing import Literal

from cusolve_cli.commands import flags
from cusolve_cli.commands.declaration import (
    Benchmark,
    Case,
    Command,
    Flag,
    Options,
    Second,
    Sparse,
    Streaming,
    Sweep,
    flag_name,
)
from cusolve_cli.commands.factor import sparse_lu_rungs, square_rungs, suits_cholesky_qr, with_pivoting
from cusolve_cli.commands.flags import METHOD
from cusolve_cli.commands.method import BOTH, CPU, GPU, Method, Rung
from cusolve_cli.commands.ridge import RIDGE, damped, iterating_first
from cusolve_cli.errors import UsageError

TRIANGULAR = Method(
    "triangular", "substitution:with_triangle", 2.2, 0.1, flags=("unit_diagonal",), needs="triangular"
)
CHOLESKY = Method("cholesky", "dense.cholesky:solve", 2.2, 0.6, flags=("mixed",), needs="hermitian")
LU = Method("lu", "dense.lu:solve", 2.2, 2, flags=("mixed",), needs="square")
LDL = Method("ldl", "dense.ldl:solve", 3, 3, flags=("mixed",), needs="symmetric")
QR = Method("qr", "dense.least_squares:by_qr", 3, 4, flags=("rcond", "min_norm", "ridge"))
SVD = Method("svd", "dense.least_squares:by_svd", 8, 60, flags=("rcond", "min_norm", "ridge"))
_ITERATION = Method(
    "", "iterative.general:solve", 2, 1, flags=("tol", "precondition"), stacks=False, products=400
)
CG = _ITERATION.but(name="cg", run="iterative.cg:solve", needs="hermitian")
# A saddle point's rows are matched before they are ordered, which about doubles the work of its factors.
MINRES = _ITERATION.but(name="minres", needs="hermitian", products_a_level=40, factorizations=2)
BICGSTAB = _ITERATION.but(name="bicgstab", needs="square", products_a_level=5, vector_passes=20)
REFACTOR = Method(
    "refactor",
    "sparse.refactor:afresh",
    flags=("unit_diagonal",),
    needs="square",
    stacks=False,
    in_order=True,
    sparse=True,
    holds="sparse factors",
    engine="superlu",
)
METHODS = (TRIANGULAR, CHOLESKY, LU, LDL, QR, SVD, CG, MINRES, BICGSTAB, REFACTOR)

CHOLESKY_QR = QR.but(run="dense.least_squares:by_cholesky_qr", variant="cholesky")
SPARSE_TRIANGULAR = Method("triangular", "substitution:with_sparse_triangles", sparse=True)
SPARSE_LU = Method(
    "lu", "sparse.direct:solve", devices=CPU, sparse=True, holds="sparse factors", engine="superlu"
)
SPARSE_CHOLESKY = SPARSE_LU.but(name="cholesky", arguments={"form": "cholesky"})
SPARSE_LDL = SPARSE_LU.but(name="ldl", arguments={"form": "ldl"})
SPARSE_CG = CG.but(sparse=True)
AUGMENTED = SPARSE_LU.but(run="sparse.least_squares:by_factors", variant="augmented")
GROUNDED = SPARSE_LU.but(run="sparse.min_norm:by_factors", variant="grounded", factorizations=2)
GROUNDED_CG = SPARSE_CG.but(run="sparse.min_norm:by_cg", variant="grounded")
LSMR = SPARSE_CG.but(run="sparse.least_squares:by_lsmr", variant="lsmr", devices=CPU)
REUSING = REFACTOR.but(run="sparse.refactor:reusing", variant="reusing")
SAVED = Method("saved", "substitution:with_saved", 4.2, variant="saved", holds="saved factors")
SPARSE_SAVED = SPARSE_TRIANGULAR.but(name="lu", variant="saved", holds="saved factors")

_ITERATING_FROM = 20_000
# Up to this order the GPU's dense LU can take over from conjugate gradients.
_DENSE_ON_GPU = 50_000
# cusolverRf ties with SuperLU at an order of 10,000, and its set-up costs about two factorizations.
_REFACTOR_FROM, _REFACTOR_INPUTS = 20_000, 4
# Beyond this, the CPU's SVD takes minutes where LSMR may take a second.
_SVD_BEFORE_LSMR = 2_000**3


def _is_least_squares(case: Case) -> bool:
    return not case.facts.is_square or any(map(case.options.given, ("rcond", "min_norm", "ridge")))


def _ladder(case: Case) -> list[Rung]:
    (_, m, n), structure = case.facts.shape, case.structure
    svd = Rung(SVD, "the SVD decides the rank")
    first = [Rung(CHOLESKY_QR, "least squares by Cholesky QR")] * suits_cholesky_qr(case)
    if case.options.given("ridge"):
        return damped(case, [*first, Rung(QR, "least squares by QR"), svd])
    if m < n and case.options.rcond is not None:
        return [svd]
    if _is_least_squares(case):
        return [*first, Rung(QR, "least squares by QR" if m >= n else "minimum norm by QR of Aᴴ"), svd]
    if (structure.lower or structure.upper) and case.options.precision != "mixed":
        return [Rung(TRIANGULAR, "the matrix is triangular")]
    return [*square_rungs(case, CHOLESKY, LU), Rung(QR, "QR is stable where elimination grows")]


def _sparse_shapes(options: Options, names: set[str]) -> Literal["any", "square"] | None:
    if options.method == "auto" and "qr" in names:
        return "any"
    return "square" if names & {method.name for method in METHODS} - {"qr", "svd"} else None


def _sparse_ladder(case: Case) -> list[Rung]:
    facts, options, structure, allowed = case.facts, case.options, case.structure, case.allowed
    if options.min_norm and facts.is_square:
        return _min_norm_rungs(case)
    if _is_least_squares(case):
        if not case.may_use_superlu:
            raise UsageError(
                f"Least squares needs SuperLU's free pivots. Leave out --engine {options.engine}."
            )
        factored = [Rung(AUGMENTED, "least squares by SuperLU on the augmented system")]
        return iterating_first(case, LSMR) + damped(case, factored)
    if "triangular" in allowed and (len(allowed) == 1 or structure.lower or structure.upper):
        return [Rung(SPARSE_TRIANGULAR, "the matrix is triangular")]
    if allowed <= {"cg", "minres", "bicgstab"}:
        return _iterations(case, "an iteration needs no factors")
    first = _quick_iteration(case)
    has_inputs = facts.shape[1] >= _REFACTOR_FROM and facts.count >= _REFACTOR_INPUTS
    # The other engines keep their analysis along a sequence, and are then faster than cusolverRf.
    pays = has_inputs and options.device_kind != "cpu" and case.engine == "superlu" and not options.engine
    if "refactor" in allowed and ("lu" not in allowed or (pays and facts.dtype.kind != "c")):
        return _sequence(case, first)
    spare = [] if options.engine else _iterations(case, "its factors do not fit")
    return first + _factorizations(case) + [Rung(one.but(last_resort=True), why) for one, why in spare]


def _iterations(case: Case, reason: str) -> list[Rung]:
    """Those that suit the matrix, the cheapest first."""
    suitable = [CG] * (case.structure.positive_diagonal or case.allowed == {"cg"}) + [MINRES, BICGSTAB]
    methods = [method for method in suitable if method.name in case.allowed]
    methods = methods[:-1] if MINRES in methods and BICGSTAB in methods else methods
    return [Rung(method.but(sparse=True), reason) for method in methods]


def _quick_iteration(case: Case) -> list[Rung]:
    """One that should beat a factorization. It gives way once it has taken as long."""
    facts, options, structure = case.facts, case.options, case.structure
    if facts.shape[1] < _ITERATING_FROM or options.engine or facts.repeats_pattern:
        return []
    if "cg" in case.allowed and structure.hermitian and structure.positive_diagonal:
        if facts.earlier_products and case.engine == "cudss" and not case.iterating_wins(CG):
            return []
        return [Rung(_bounded(case, SPARSE_CG), "large, sparse and Hermitian with a positive diagonal")]
    is_indefinite = "minres" in case.allowed and structure.hermitian and not case.on_gpu
    if is_indefinite and facts.graph and facts.graph.is_flow_like and case.iterating_wins(MINRES):
        return [Rung(_bounded(case, MINRES.but(sparse=True)), "a large saddle point with a dominant block")]
    is_general = "bicgstab" in case.allowed and not (structure.hermitian or structure.symmetric)
    if is_general and facts.graph and facts.graph.is_dominant and case.iterating_wins(BICGSTAB):
        return [Rung(_bounded(case, BICGSTAB.but(sparse=True)), "large, sparse and diagonally dominant")]
    return []


def _bounded(case: Case, method: Method) -> Method:
    has_backup = (
        case.options.device_kind != "gpu" or case.engine == "cudss" or case.facts.shape[1] <= _DENSE_ON_GPU
    )
    return (
        method.but(variant=method.variant or "bounded", arguments={"bounded": True}) if has_backup else method
    )


def _factorizations(case: Case) -> list[Rung]:
    """SuperLU has only LU, so `auto` asks it for nothing else."""
    structure, is_named = case.structure, case.options.method != "auto"
    offered = case.allowed & (
        {"lu"} if case.engine == "superlu" and not is_named else {"cholesky", "ldl", "lu"}
    )
    rungs = []
    if "cholesky" in offered and (is_named or structure.positive_diagonal):
        rungs.append(Rung(case.by_engine(SPARSE_CHOLESKY), "sparse and Hermitian with a positive diagonal"))
    if "ldl" in offered:
        rungs.append(Rung(case.by_engine(SPARSE_LDL), "sparse and symmetric"))
    elif "lu" in offered:
        rungs.append(Rung(case.by_engine(SPARSE_LU), "the factors stay sparse"))
    if case.options.precision == "mixed":
        rungs.insert(
            0, Rung(rungs[0].method.but(variant="mixed", mixed=True), "factored in single precision")
        )
    if case.may_use_superlu and offered != {"cholesky"}:
        pivoting = with_pivoting(SPARSE_LU if "lu" in offered else SPARSE_LDL)
        rungs.append(Rung(pivoting, "SuperLU with partial pivoting"))
    return rungs


def _min_norm_rungs(case: Case) -> list[Rung]:
    rungs = [Rung(case.by_engine(GROUNDED), "its null space is found and grounded")]
    if case.engine != "superlu" and case.may_use_superlu:
        rungs.append(Rung(GROUNDED.but(variant="SuperLU's grounded"), "SuperLU's pivots are free"))
    is_large = case.facts.shape[1] >= _ITERATING_FROM and not case.options.engine
    if is_large and case.structure.hermitian and case.options.rcond is None:
        rungs.insert(
            0, Rung(_bounded(case, GROUNDED_CG), "large and Hermitian, with the constants taken out")
        )
    return rungs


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
    lsmr = damped(case, [Rung(LSMR, "LSMR takes any rank")]) if case.options.rcond is None else []
    svd = [rung for rung in dense if rung.method.name == SVD.name]
    return lsmr + svd if not case.on_gpu and case.facts.work > _SVD_BEFORE_LSMR else svd + lsmr


def _conflict(options: Options) -> str | None:
    if options.method == "triangular" or (options.unit_diagonal and options.method == "auto"):
        for name in filter(options.given, ("no_conjugate", "symmetrize")):
            return f"{flag_name(name)} does not go with a triangular solve, which has no mirror."
    if options.dense and options.method == "refactor":
        return "--dense does not go with --method refactor, which is for sparse matrices."
    if options.engine not in (None, "superlu") and (options.method == "refactor" or options.unit_diagonal):
        return f"--engine {options.engine} keeps its ordering by itself. Leave out refactor's flags."
    if options.engine and options.tol:
        return "--engine does not go with --tol, which belongs to the iterations."
    return flags.engine_conflict(options, {"cholesky", "ldl", "lu", "refactor"})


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
        flags.switch(
            "min_norm", METHOD, "Accept a singular A, and give the least-squares answer of least norm."
        ),
        flags.engine_flag("auto (the default), cudss, pardiso or superlu."),
        flags.tol_flag("The residual at which cg, minres or bicgstab stops.", METHOD),
        flags.precondition_flag("For those three. The default is jacobi. amg needs pyamg.", METHOD),
        Flag(
            "rcond",
            METHOD,
            "The rank cutoff, on scaled columns. The default is max(m, n) * eps.",
            "X",
            flags.CUTOFF,
            stacks=True,
        ),
        RIDGE,
        *flags.common_flags("mixed factors in single and refines to double."),
    ),
    conflict=_conflict,
    second=Second("rhs", "b", "The right-hand side", shapes="X", required=True),
    methods=METHODS,
    ladder=_ladder,
    from_factors=SAVED,
    sweeps=(Sweep.of(LU, "solve", "Solution"),),
    sparse=Sparse(
        _sparse_ladder,
        _sparse_shapes,
        small=200,
        backup=_backup,
        from_factors=SPARSE_SAVED,
        without_factors="--method cg, minres and bicgstab need no factors.",
    ),
    streaming=Streaming(
        "streamed.least_squares:solve",
        "streamed:check_solution",
        takes=lambda options: QR in options.candidates or SVD in options.candidates,
    ),
    arrays=lambda options, method: {"X": (-1, 1)},
    benchmark=Benchmark({"auto": "well-conditioned", "ldl": "indefinite"}),
    check="solve:check_solution",
    empty="dense.empty:solve",
)
