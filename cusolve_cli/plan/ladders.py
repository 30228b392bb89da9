"""Which methods to try on a dense matrix, in which order, and why."""

import dataclasses

from cusolve_cli.backends.base import BATCHED_JACOBI_UP_TO
from cusolve_cli.catalog import CPU, GPU, Method, method_named
from cusolve_cli.errors import InvalidInputError
from cusolve_cli.options import Options
from cusolve_cli.plan.facts import Facts, Step
from cusolve_cli.problem import Structure

# Until A is read, plan for the commonest case. The plan is made again once the structure is measured.
_GUESSES = {"eig": Structure(hermitian=True, symmetric=True, positive_diagonal=True)}
_SUBSPACE_FROM = 512
_SUBSPACE_SHARE = 16
NEEDS = {
    "square": "a square matrix",
    "triangular": "a triangular matrix",
    "symmetric": "a symmetric or Hermitian matrix",
    "hermitian": "a Hermitian (real: symmetric) matrix",
}


class StructureError(InvalidInputError):
    """The matrix is not of the kind that the method needs."""

    def __init__(self, message: str, needs: str) -> None:
        super().__init__(message)
        self.needs = needs


def fits(needs: str | None, square: bool, structure: Structure | None) -> bool:
    if needs is None or not square:
        return needs is None
    if structure is None or needs == "square":
        return True
    if needs == "triangular":
        return structure.lower or structure.upper
    return structure.hermitian or (needs == "symmetric" and structure.symmetric)


def steps(facts: Facts, options: Options, kind: str) -> list[Step]:
    """The ladder for a `kind` of device, cpu or gpu. A rung may still be for the other kind only."""
    allowed = {method.name: method for method in usable_methods(facts, options)}
    structure = facts.structure or _GUESSES.get(options.command, Structure())
    ladder = _LADDERS[options.command](facts, options, structure, kind)
    ladder = [step for step in ladder if step.method in allowed]
    if options.method != "auto":
        # A pencil's geev is QZ on the CPU, where it needs no inverse of the mass.
        named = ladder if options.mass and (options.method == "geev" or options.rcond is not None) else []
        ladder = [
            dataclasses.replace(step, reason="asked for") for step in named or [Step(options.method, "")]
        ]
    elif not ladder:
        ladder = [Step(name, "the method that takes these flags") for name in allowed]
    if options.precision == "mixed":
        ladder = [dataclasses.replace(step, variant="mixed") for step in ladder] + ladder
    ladder = [_on_its_devices(step, allowed[step.method]) for step in ladder]
    if facts.saved:
        first = Step(facts.saved, "saved factors", "saved")
        return [first, *ladder] if options.method == "auto" else [first]
    return ladder


def usable_methods(facts: Facts, options: Options, sparse: bool = False) -> list[Method]:
    _, m, n = facts.shape
    # Refactoring is for sparse matrices alone.
    candidates = [method for method in options.candidates() if sparse or method.name != "refactor"]
    if not candidates:
        raise InvalidInputError(
            "--method refactor is for sparse matrices, and this one is dense. Use --method lu."
        )
    usable = [method for method in candidates if fits(method.needs, m == n, facts.structure)]
    if usable:
        return usable
    needs = method_named(options.command, candidates[-1].name).needs or "square"
    asker = options.limited_by
    if m != n:
        advice = "svd takes any shape." if options.command == "eig" else "--method qr takes any shape."
        asker = "eig" if options.command == "eig" else asker
        raise InvalidInputError(f"{asker} needs a square matrix, and this one is {m}×{n}. {advice}")
    raise StructureError(f"{asker} needs {NEEDS[needs]}", needs)


def _on_its_devices(step: Step, method: Method) -> Step:
    devices = tuple(device for device in step.devices if device in method.devices)
    return dataclasses.replace(step, devices=devices)


def _factor(facts: Facts, options: Options, structure: Structure, kind: str) -> list[Step]:
    if facts.shape[1] != facts.shape[2]:
        return [Step("qr", "the matrix is rectangular")]
    return [*_square(structure), Step("qr", "the stable factorization of any matrix")]


def _solve(facts: Facts, options: Options, structure: Structure, kind: str) -> list[Step]:
    _, m, n = facts.shape
    svd = Step("svd", "the SVD decides the rank")
    if m < n and options.rcond is not None:
        return [svd]
    if m != n or options.rcond is not None:
        return [Step("qr", "least squares by QR" if m >= n else "minimum norm by QR of Aᴴ"), svd]
    triangular = (
        [Step("triangular", "the matrix is triangular")] if structure.lower or structure.upper else []
    )
    if triangular and options.precision != "mixed":
        return triangular
    return [*_square(structure), Step("qr", "QR is stable where elimination grows")]


def _square(structure: Structure) -> list[Step]:
    if structure.hermitian and structure.positive_diagonal:
        return [Step("cholesky", "Hermitian with a positive diagonal"), Step("lu", "a square matrix")]
    return [Step("lu", "a general square matrix")]


def _svd(facts: Facts, options: Options, structure: Structure, kind: str) -> list[Step]:
    batch, m, n = facts.shape
    ladder = []
    if options.largest and min(m, n) >= max(_SUBSPACE_FROM, _SUBSPACE_SHARE * options.largest):
        variant = None if options.tol else "bounded"
        ladder.append(Step("subspace", "few triplets of a large matrix", variant))
    if kind == "cpu":
        ladder.append(Step("gesdd", "LAPACK's fastest SVD"))
    else:
        if batch > 1 and max(m, n) <= BATCHED_JACOBI_UP_TO:
            ladder.append(Step("gesvdj", "batched Jacobi is fastest for small matrices", devices=GPU))
        ladder.append(Step("gram", "fastest stable SVD at this size"))
    return [*ladder, Step("gesvd", "the QR iteration is the most robust")]


def _eig(facts: Facts, options: Options, structure: Structure, kind: str) -> list[Step]:
    batch, _, n = facts.shape
    pencil = options.mass and options.type in (None, 1)
    general = [Step("geev", "QZ takes any pencil", "qz", CPU)]
    if pencil and kind == "gpu":
        general.insert(0, Step("geev", "a general pencil, as B⁻¹A"))
    if not pencil:
        general = [Step("geev", "a general matrix"), Step("geev", "QZ does not balance", "qz", CPU)]
    # For a badly scaled matrix, whose wanted values the rounding of the others can swamp.
    is_selective = options.selected_count and options.type in (None, 1) and not options.tol
    shift_invert = [Step("lanczos", "shift-invert is blind to the scaling")] if is_selective else []
    inverted = [Step("syevd", "inverted about several shifts", "inverted")] if is_selective else []
    if not structure.hermitian or options.method == "geev":
        return general + (shift_invert if not options.largest else [])
    condensed = [Step("syevd", "the mass is condensed to its range", "condensed")] if pencil else []
    if options.rcond is not None:
        return condensed
    inverted += shift_invert if options.near is not None or options.by == "modulus" else []
    if not options.mass:
        divide = Step("syevd", "the matrix is Hermitian")
        if kind == "cpu":
            return [divide, *inverted]
        if batch > 1 and n <= BATCHED_JACOBI_UP_TO:
            return [Step("syevj", "batched Jacobi is fastest for small matrices"), divide, *inverted]
        return [divide, *inverted, Step("syevj", "Jacobi is the most robust")]
    definite = [Step("syevd", "a Hermitian pair with a definite mass")] if structure.positive_diagonal else []
    return definite + condensed + inverted[:1] + general + inverted[1:]


_LADDERS = {"factor": _factor, "solve": _solve, "svd": _svd, "eig": _eig}
