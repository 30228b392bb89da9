"""Whether a sparse matrix stays sparse, and which methods to try on it. A later rung may be a dense one."""

import dataclasses

from cusolve_cli.catalog import BOTH, CPU, GPU
from cusolve_cli.errors import UnavailableError, UsageError
from cusolve_cli.options import Options
from cusolve_cli.plan import ladders
from cusolve_cli.plan.facts import Facts, Step
from cusolve_cli.problem import Structure

_SPARSE_METHODS = {
    "factor": {"lu"},
    "solve": {"lu", "cg", "refactor", "triangular"},
    "svd": {"subspace"},
    "eig": {"lanczos"},
}
# Up to these orders LAPACK is faster than a sparse method, and so it is with this share of entries or values.
_SMALL = {"factor": 200, "solve": 200, "svd": 400, "eig": 400}
_FULL_SHARE = 1 / 5
_CG_FROM = 20_000
# cusolverRf ties with SuperLU at an order of 10,000, and its set-up costs about two factorizations.
_REFACTOR_FROM, _REFACTOR_INPUTS = 20_000, 4
_PRODUCTS_FROM = 50_000
# A dense method backs a sparse one up to this order of m·n·min(m, n): beyond it, it would run for hours.
_DENSE_BACKUP = {"cpu": 8_000**3, "gpu": 50_000**3}
# Beyond this, the CPU's SVD takes minutes where LSMR may take a second.
_SVD_BEFORE_LSMR = 2_000**3
_DENSE_SPECTRUM_ON_GPU = 16_000
# Until A is read, plan for the case with the most ways open.
_GUESS = Structure(hermitian=True, symmetric=True, positive_diagonal=True)


def steps(facts: Facts, options: Options, kind: str) -> list[Step]:
    """The ladder of any input, sparse or dense, for a `kind` of device."""
    if stays_sparse(facts, options):
        return _sparse_steps(facts, options, kind)
    if facts.entries is None or options.dense:
        return ladders.steps(facts, options, kind)
    return _dense_steps(facts, options, kind, _why_dense(facts, options))


def stays_sparse(facts: Facts, options: Options) -> bool:
    """It depends on the header alone, so it is known before A is read."""
    if facts.entries is not None and facts.saved and options.dense:
        raise UsageError("--dense does not go with sparse factors. Leave it out, or factor with --dense.")
    return facts.entries is not None and not options.dense and not _why_dense(facts, options)


def sparse_ways(facts: Facts, options: Options) -> list[str]:
    """What would keep a matrix sparse whose dense form does not fit."""
    if options.dense:
        return ["leaving out --dense"]
    if options.command in ("eig", "svd") and options.selected_count:
        if options.method != "auto":
            return ["--method auto"]
        if options.selected_count >= _FULL_SHARE * min(facts.shape[1:]):
            return ["fewer values"]
        return ["leaving out --type"] * bool(options.type) + ["leaving out --rcond"] * options.given("rcond")
    if options.command == "eig":
        return ["--largest K", "--smallest K", "--near X"]
    if options.packed and facts.shape[1] == facts.shape[2]:
        return ["leaving out --packed"]
    if options.command == "factor":
        return ["--method lu"] * (facts.shape[1] == facts.shape[2] and options.method != "lu")
    return ["--method auto"] * (options.command == "solve" and options.method != "auto")


def _why_dense(facts: Facts, options: Options) -> str:
    _, m, n = facts.shape
    command, names = options.command, {method.name for method in options.candidates()}
    if facts.saved:
        return ""
    if command in ("svd", "eig") and options.selected_count is None:
        return "made dense for the whole spectrum"
    least_squares = command == "solve" and options.method == "auto" and "qr" in names
    if not (names & _SPARSE_METHODS[command] or least_squares) or options.packed:
        return "made dense, since no sparse method takes these flags"
    if 0 in (m, n) or (m != n and command != "svd" and not least_squares):
        return "made dense, since the sparse methods need a square matrix"
    if options.method != "auto" or options.unit_diagonal or options.tol:
        return ""
    is_full = (facts.entries or 0) >= _FULL_SHARE * m * n
    is_small = m * n * min(m, n) <= _SMALL[command] ** 3
    if is_small or is_full or (options.selected_count or 0) >= _FULL_SHARE * min(m, n):
        return "made dense, which is faster at this size"
    return ""


def _dense_steps(facts: Facts, options: Options, kind: str, why: str) -> list[Step]:
    ladder = ladders.steps(facts, options, kind)
    return [dataclasses.replace(step, reason=f"{step.reason}; {why}") for step in ladder]


def _sparse_steps(facts: Facts, options: Options, kind: str) -> list[Step]:
    if facts.saved:
        return [Step("lu", "saved factors", "saved", sparse=True)]
    allowed = {method.name for method in ladders.usable_methods(facts, options, sparse=True)}
    ladder = _LADDERS[options.command](facts, options, facts.structure or _GUESS, allowed)
    ladder = [dataclasses.replace(step, sparse=True) for step in ladder]
    if options.method != "auto":
        ladder = [dataclasses.replace(step, reason=f"asked for; {step.reason}") for step in ladder]
    if options.device_kind == "gpu":
        return _only_on_gpu(facts, options, ladder)
    if options.method != "auto" or options.tol or not _dense_can_help(facts, options):
        return ladder
    _, m, n = facts.shape
    dense = (
        _dense_steps(facts, options, kind, "made dense") if m * n * min(m, n) <= _DENSE_BACKUP[kind] else []
    )
    if options.command != "solve":
        return ladder + dense
    lsmr = [Step("cg", "LSMR takes any rank", "lsmr", CPU, sparse=True)] if options.rcond is None else []
    svd = [step for step in dense if step.method == "svd"]
    return ladder + (lsmr + svd if kind == "cpu" and m * n * min(m, n) > _SVD_BEFORE_LSMR else svd + lsmr)


def _dense_can_help(facts: Facts, options: Options) -> bool:
    return options.command in ("svd", "eig") or (
        options.command == "solve" and _is_least_squares(facts, options)
    )


def _only_on_gpu(facts: Facts, options: Options, ladder: list[Step]) -> list[Step]:
    """--device gpu never falls back to the CPU, so a dense method takes the place of SuperLU."""
    own = [step for step in ladder if "gpu" in step.devices]
    is_limited = options.tol or (options.command == "solve" and options.unit_diagonal)
    if options.method not in ("auto", "lu") or is_limited:
        if not own:
            what = "cusolverRf is for real matrices" if options.command == "solve" else "It needs SuperLU"
            raise UnavailableError(f"{what}, so this sparse job has no GPU method. Use --device auto or cpu.")
        return own
    if options.command == "eig" and facts.shape[1] <= _DENSE_SPECTRUM_ON_GPU:
        own = []
    return own + _dense_steps(facts, options, "gpu", "made dense for the GPU")


def _is_least_squares(facts: Facts, options: Options) -> bool:
    return facts.shape[1] != facts.shape[2] or options.rcond is not None


def _has_superlu(options: Options) -> bool:
    return options.device_kind != "gpu" and options.tol is None


def _factor(facts: Facts, options: Options, structure: Structure, allowed: set[str]) -> list[Step]:
    return _superlu()


def _superlu() -> list[Step]:
    return [
        Step("lu", "SuperLU keeps the factors sparse", devices=CPU),
        Step("lu", "SuperLU with partial pivoting", "pivoting", CPU),
    ]


def _solve(facts: Facts, options: Options, structure: Structure, allowed: set[str]) -> list[Step]:
    n, is_named = facts.shape[1], len(allowed) == 1
    if _is_least_squares(facts, options):
        return [Step("lu", "least squares by SuperLU on the augmented system", "augmented", CPU)]
    if "triangular" in allowed and (is_named or structure.lower or structure.upper):
        return [Step("triangular", "the matrix is triangular")]
    ladder = []
    looks_definite = structure.hermitian and structure.positive_diagonal
    if "cg" in allowed and (is_named or (looks_definite and n >= _CG_FROM)):
        has_backup = not is_named and (_has_superlu(options) or n**3 <= _DENSE_BACKUP["gpu"])
        reason = (
            "Jacobi-preconditioned" if is_named else "large, sparse and Hermitian with a positive diagonal"
        )
        ladder.append(Step("cg", reason, "bounded" if has_backup else None))
    pays = n >= _REFACTOR_FROM and facts.count >= _REFACTOR_INPUTS and options.device_kind != "cpu"
    if "refactor" in allowed and ("lu" not in allowed or (pays and facts.dtype.kind != "c")):
        return _sequence(facts, ladder, "lu" in allowed)
    if "lu" in allowed:
        mixed = (
            [Step("lu", "SuperLU in single precision", "mixed", CPU)] if options.precision == "mixed" else []
        )
        ladder += mixed + _superlu()
    return ladder


def _sequence(facts: Facts, before: list[Step], is_optional: bool) -> list[Step]:
    """Once a sequence has begun, whatever comes `before` it has already given way on this pattern."""
    devices = CPU if facts.dtype.kind == "c" else GPU if is_optional else BOTH
    ladder = [
        Step("refactor", "factored afresh, for the matrices of its pattern to reuse", devices=devices),
        Step("refactor", "factored afresh with partial pivoting", "pivoting", devices),
    ]
    if facts.continues_sequence:
        ladder = [
            Step("refactor", "it has the pattern of the last one factored", "reusing", devices),
            *ladder,
        ]
    else:
        ladder = before + ladder
    return ladder + (_superlu() if is_optional else [])


def _svd(facts: Facts, options: Options, structure: Structure, allowed: set[str]) -> list[Step]:
    if options.method == "subspace":
        return [Step("subspace", "block iteration on a sparse matrix")]
    return [
        Step("subspace", "few triplets of a sparse matrix, by Lanczos on AᴴA", "lanczos", _arpack(options)),
        Step("subspace", "block iteration resolves small singular values", "bounded"),
    ]


def _eig(facts: Facts, options: Options, structure: Structure, allowed: set[str]) -> list[Step]:
    name = "Lanczos" if structure.hermitian else "Arnoldi"
    inverted = Step("lanczos", f"few pairs of a sparse matrix, by shift-invert {name}", "shift-invert", CPU)
    plain = Step("lanczos", f"few pairs of a sparse matrix, by {name}", None, _arpack(options))
    algebraic = options.by == "real" or (options.by is None and structure.nearly_hermitian)
    if options.mass or options.near is not None or (options.smallest and not algebraic):
        return [inverted]
    if options.device_kind == "gpu" or not (algebraic and structure.nearly_hermitian):
        return [plain]
    if options.smallest and facts.shape[1] < _PRODUCTS_FROM:
        return [inverted]
    return [dataclasses.replace(plain, variant="bounded"), inverted]


def _arpack(options: Options) -> tuple[str, ...]:
    """ARPACK's own work on the host outweighs a sparse product, so a GPU is used only if it is asked for."""
    return BOTH if options.device_kind == "gpu" else CPU


_LADDERS = {"factor": _factor, "solve": _solve, "svd": _svd, "eig": _eig}
