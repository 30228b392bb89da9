"""From a header to a ladder: the command's rungs, narrowed by the flags and by how the matrix is stored."""

import numpy as np

from cusolve_cli.backends.layout import double_type, single_type
from cusolve_cli.commands.declaration import DEFINITE, Case, Facts, Method, Needs, Options, Rung, Structure
from cusolve_cli.errors import InvalidInputError, UnavailableError, UsageError
from cusolve_cli.sources import Header, stored_type

# A sparse matrix with this share of its entries, or of its values wanted, is faster dense.
_FULL_SHARE = 1 / 5
# A dense method backs a sparse one up to this order: beyond it, it would run for hours.
_DENSE_BACKUP_ON_CPU, _DENSE_BACKUP_ON_GPU = 8_000, 50_000
NEEDS = {
    "square": "a square matrix",
    "triangular": "a triangular matrix",
    "symmetric": "a symmetric or Hermitian matrix",
    "hermitian": "a Hermitian (real: symmetric) matrix",
}


class StructureError(InvalidInputError):
    """The matrix is not of the kind that the method needs."""

    def __init__(self, message: str, needs: Needs) -> None:
        super().__init__(message)
        self.needs = needs


def facts_of_header(header: Header, options: Options, count: int, mass: Header | None = None) -> Facts:
    if len(header.shape) < 2:
        what = f"a vector of {header.shape[0]} entries" if header.shape else "a single number"
        raise InvalidInputError(f"It holds {what}, and {options.command.name} needs a matrix.")
    m, n = header.shape[-2:]
    if options.transpose != options.adjoint:
        m, n = n, m
    for name in ("fill", "symmetrize"):
        if options.given(name) and m != n:
            raise InvalidInputError(f"--{name} needs a square matrix, and this one is {m}×{n}.")
    size = min(m, n)
    for name in ("largest", "smallest", "count"):
        if (
            options.given(name)
            and (count_asked := getattr(options, name)) > size
            and options.command.spectrum
        ):
            noun = options.command.spectrum.noun
            raise InvalidInputError(f"--{name} is {count_asked}, but a {m}×{n} matrix has {size} {noun}s.")
    stored = stored_type(header.dtype)
    dtype = stored if mass is None else np.result_type(stored, stored_type(mass.dtype))
    if options.precision:
        dtype = single_type(dtype) if options.precision == "single" else double_type(dtype)
    return Facts((header.members, m, n), dtype, stored, header.entries, count=count)


def ladder(facts: Facts, options: Options, on_gpu: bool) -> list[Rung]:
    """A rung may still be for the other kind of device only."""
    if stays_sparse(facts, options):
        return _sparse_ladder(facts, options, on_gpu)
    is_made_dense = facts.entries is not None and not options.dense
    return _dense_ladder(facts, options, on_gpu, _why_dense(facts, options) if is_made_dense else "")


def stays_sparse(facts: Facts, options: Options) -> bool:
    """It depends on the header alone, so it is known before A is read."""
    if facts.entries is not None and facts.saved and options.dense:
        raise UsageError("--dense does not go with sparse factors. Leave it out, or factor with --dense.")
    return facts.entries is not None and not options.dense and not _why_dense(facts, options)


def _why_dense(facts: Facts, options: Options) -> str:
    (_, m, n), sparse = facts.shape, options.command.sparse
    if facts.saved:
        return ""
    if options.command.spectrum and options.selected_count is None:
        return "made dense for the whole spectrum"
    shapes = sparse and sparse.takes(options, {method.name for method in options.candidates})
    if not (sparse and shapes):
        return "made dense, since no sparse method takes these flags"
    if 0 in (m, n) or (m != n and shapes == "square"):
        return "made dense, since the sparse methods need a square matrix"
    if options.method != "auto" or options.unit_diagonal or options.tol:
        return ""
    is_full = (facts.entries or 0) >= _FULL_SHARE * m * n
    if is_full or facts.work <= sparse.small**3 or (options.selected_count or 0) >= _FULL_SHARE * min(m, n):
        return "made dense, which is faster at this size"
    return ""


def _dense_ladder(facts: Facts, options: Options, on_gpu: bool, note: str) -> list[Rung]:
    command, methods = options.command, [method for method in options.candidates if not method.sparse]
    if not methods:
        raise InvalidInputError(
            f"{options.limited_by} is for sparse matrices, and this one is dense. Use --method lu."
        )
    methods = _fitting(methods, facts, options)
    # Until A is read, plan for the commonest case.
    structure = facts.structure or (DEFINITE if command.orders_by_symmetry else Structure())
    case = Case(facts, options, structure, on_gpu, {method.name for method in methods})
    rungs = [rung for rung in command.ladder(case) if rung.method.name in case.allowed]
    rungs = rungs or [Rung(method, "the method that takes these flags") for method in methods]
    if options.method != "auto":
        rungs = [Rung(method, "asked for") for method, _ in rungs]
    if options.precision == "mixed":
        rungs = [Rung(method.but(variant="mixed", mixed=True), reason) for method, reason in rungs] + rungs
    if facts.saved and command.from_factors:
        rungs = [
            Rung(command.from_factors.but(name=facts.saved), "saved factors"),
            *rungs * (options.method == "auto"),
        ]
    return [Rung(method, f"{reason}; {note}") for method, reason in rungs] if note else rungs


def _sparse_ladder(facts: Facts, options: Options, on_gpu: bool) -> list[Rung]:
    sparse = options.command.sparse
    assert sparse is not None
    if facts.saved and sparse.from_factors:
        return [Rung(sparse.from_factors, "saved factors")]
    allowed = {method.name for method in _fitting(list(options.candidates), facts, options)}
    # Until A is read, plan for the case with the most ways open.
    case = Case(facts, options, facts.structure or DEFINITE, on_gpu, allowed)
    rungs = sparse.ladder(case)
    if options.method != "auto":
        rungs = [Rung(method, f"asked for; {reason}") for method, reason in rungs]
    if options.device_kind == "gpu":
        return _only_on_gpu(case, rungs)
    if options.method != "auto" or options.tol or options.unit_diagonal or sparse.backup is None:
        return rungs
    is_feasible = facts.work <= (_DENSE_BACKUP_ON_GPU if on_gpu else _DENSE_BACKUP_ON_CPU) ** 3
    return rungs + sparse.backup(
        case, _dense_ladder(facts, options, on_gpu, "made dense") if is_feasible else []
    )


def _only_on_gpu(case: Case, rungs: list[Rung]) -> list[Rung]:
    """--device gpu never falls back to the CPU, so a dense method takes the place of SuperLU."""
    options, own = case.options, [rung for rung in rungs if "gpu" in rung.method.devices]
    if "lu" in case.allowed or (options.method == "auto" and not (options.tol or options.unit_diagonal)):
        return own + _dense_ladder(case.facts, options, True, "made dense for the GPU")
    if not own:
        what = "cusolverRf is for real matrices" if rungs[-1].method.in_order else "It needs SuperLU"
        raise UnavailableError(f"{what}, so this sparse job has no GPU method. Use --device auto or cpu.")
    return own


def _fitting(methods: list[Method], facts: Facts, options: Options) -> list[Method]:
    """Those that take the matrix, as far as it is known. Raises if none does."""
    structure, command = facts.structure, options.command
    usable = [
        method
        for method in methods
        if method.needs is None or (facts.is_square and (structure is None or structure.fits(method.needs)))
    ]
    if usable:
        return usable
    if not facts.is_square:
        asker = command.name if all(method.needs for method in command.methods) else options.limited_by
        size = f"{facts.shape[1]}×{facts.shape[2]}"
        raise InvalidInputError(f"{asker} needs a square matrix, and this one is {size}. {command.any_shape}")
    needs = methods[-1].needs or "square"
    raise StructureError(f"{options.limited_by} needs {NEEDS[needs]}", needs)
