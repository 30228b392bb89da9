"""`cusolve eig`."""

import cmath
import numbers
import operator
import sys
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from cusolve_cli.commands import flags
from cusolve_cli.commands.declaration import (
    DEFAULT_NEAR_COUNT,
    Benchmark,
    Case,
    Command,
    Degrees,
    Flag,
    Options,
    Second,
    Sparse,
    Spectrum,
    Sweep,
    Values,
)
from cusolve_cli.commands.flags import COUNT, KEEP, METHOD
from cusolve_cli.commands.method import CPU, GPU, Method, Rung
from cusolve_cli.commands.svd import arpack_devices

if TYPE_CHECKING:
    import numpy as np

SYEVD = Method(
    "syevd", "dense.hermitian:syevd", 6.2, 17, flags=("type", "rcond", "between"), needs="hermitian"
)
SYEVJ = Method(
    "syevj",
    "dense.hermitian:syevj",
    6,
    200,
    GPU,
    ("type", "between", *flags.JACOBI),
    "hermitian",
    stacks=False,
)
GEEV = Method("geev", "dense.general:geev", 9, 150, flags=("type",), needs="square")
LANCZOS = Method(
    "lanczos", "iterative.lanczos:eig", 3, 3, flags=("tol", "between"), needs="square", partial=True
)
LOBPCG = Method(
    "lobpcg",
    "iterative.lobpcg:eig",
    3,
    3,
    flags=("tol", "precondition"),
    needs="hermitian",
    partial=True,
    products=2000,
    products_a_level=50,
    vector_passes=100,
    factorizations=3,
)
TWO_STAGE = Method(
    "two-stage",
    "dense.hermitian:two_stage",
    6,
    17,
    flags=("type", "between"),
    needs="hermitian",
    stacks=False,
)
METHODS = (SYEVD, TWO_STAGE, SYEVJ, GEEV, LANCZOS, LOBPCG)

CONDENSED = SYEVD.but(run="dense.condensed:eig", variant="condensed", copies=8.2)
INVERTED = SYEVD.but(run="dense.inverted:eig", variant="inverted", copies=8.2)
QZ = GEEV.but(run="dense.general:qz", variant="qz", copies=11, devices=CPU)
SHIFT_INVERT = LANCZOS.but(
    variant="shift-invert",
    arguments={"invert": True},
    devices=CPU,
    sparse=True,
    holds="sparse factors",
    factorizations=3,
    engine="superlu",
)
BLOCK = SHIFT_INVERT.but(run="sparse.modes:nearest", variant="block", arguments={})
SLICING = BLOCK.but(run="sparse.modes:band", variant="slicing", factorizations=8)

# Measured against cuSOLVER 12.0.4 and 12.4.2 by benchmarks/two_stage.py.
_TWO_STAGE_FROM, _TWO_STAGE_VALUES_FROM = 3000, 2400
_PRODUCTS_FROM = 50_000
_DENSE_ON_GPU = 16_000
_LOBPCG_FROM, _MOST_BY_LOBPCG = 20_000, 32
_BOUNDED: dict[str, Any] = {"variant": "bounded", "arguments": {"bounded": True}}
_NUMBER = Values(
    complex,
    "Give a finite number, such as 2.5 or 1+2j",
    lambda value: isinstance(value, numbers.Complex) and cmath.isfinite(value),
)


def _is_band(ends: Any) -> bool:
    is_pair = isinstance(ends, Collection) and len(ends) == 2
    return is_pair and all(isinstance(end, numbers.Real) for end in ends) and operator.le(*ends)


def _finite(ends: Any) -> tuple[float, ...]:
    """JSON has no infinity."""
    return tuple(max(min(float(end), sys.float_info.max), -sys.float_info.max) for end in ends)


_BAND = Values(tuple, "Give two real numbers, the lower first", _is_band, convert=_finite)


def two_stage_wins(n: int, vectors: int, dtype: "np.dtype[Any]", fast_doubles: bool) -> bool:
    """On a GPU. Its vectors take twice the arithmetic of syevd's, which a card with slow doubles lacks."""
    is_large = n >= (_TWO_STAGE_FROM if vectors else _TWO_STAGE_VALUES_FROM)
    return is_large and (fast_doubles or dtype.char in "fF" or 3 * vectors <= n)


def _ladder(case: Case) -> list[Rung]:
    (batch, _, n), options, structure = case.facts.shape, case.options, case.structure
    is_standard = options.type in (None, 1)
    is_pencil = options.mass and is_standard
    condensed = [Rung(CONDENSED, "the mass is condensed to its range")] if is_pencil else []
    general = [Rung(GEEV, "a general matrix"), Rung(QZ, "QZ does not balance")]
    if is_pencil:  # The CPU needs no inverse of the mass.
        general = [Rung(GEEV, "a general pencil, as B⁻¹A")] * case.on_gpu + [Rung(QZ, "QZ takes any pencil")]
    if options.rcond is not None:
        return condensed
    if options.method != "auto":
        return general if options.mass else []

    # These two are for a badly scaled matrix, whose wanted values the rounding of the others can swamp.
    is_selective = bool(options.selected_count and is_standard and not options.tol)
    shifted = [Rung(LANCZOS, "shift-invert is blind to the scaling")] * is_selective
    is_selective |= bool(options.between and is_standard)
    inverted = [Rung(INVERTED, "inverted about several shifts")] * (is_selective or is_pencil)
    if not structure.hermitian:
        return general + shifted * (not options.largest)
    shifted *= options.near is not None or options.by == "modulus"
    vectors = 0 if options.values_only and not options.mass else options.selected_count or n
    wins = case.on_gpu and two_stage_wins(n, vectors, case.facts.dtype, case.facts.fast_doubles)
    fastest = [Rung(TWO_STAGE, "fastest for a Hermitian problem of this size")] * wins
    if options.mass:
        definite = [
            *fastest,
            Rung(SYEVD, "a Hermitian pair with a definite mass"),
        ] * structure.positive_diagonal
        return definite + condensed + inverted + general + shifted
    ladder = [*fastest, Rung(SYEVD, "the matrix is Hermitian"), *inverted, *shifted]
    if case.on_gpu and batch > 1 and n <= flags.BATCHED_JACOBI_UP_TO:
        return [Rung(SYEVJ, "batched Jacobi is fastest for small matrices"), *ladder]
    return ladder + [Rung(SYEVJ, "Jacobi is the most robust")] * case.on_gpu


def _sparse_ladder(case: Case) -> list[Rung]:
    facts, options, structure = case.facts, case.options, case.structure
    lobpcg = LOBPCG.but(sparse=True)
    if "lanczos" not in case.allowed:
        return [Rung(lobpcg, "few pairs of a sparse matrix, with no factors")]
    has_no_factors = options.device_kind == "gpu" and case.engine != "cudss"
    if has_no_factors and options.method == "auto" and not options.tol and facts.shape[1] <= _DENSE_ON_GPU:
        return []
    if options.between:
        return _by_each_engine(case, SLICING, "inertia counts the band, and block Lanczos finds it in slices")
    name = "Lanczos" if structure.hermitian else "Arnoldi"
    inverted = _by_each_engine(case, SHIFT_INVERT, f"few pairs of a sparse matrix, by shift-invert {name}")
    if structure.hermitian and not options.largest:
        inverted.insert(
            0, Rung(case.by_engine(BLOCK), "few pairs of a sparse matrix, by shift-invert Lanczos")
        )
    algebraic = options.by == "real" or (options.by is None and structure.nearly_hermitian)
    if (
        options.near is not None
        or (options.smallest and not algebraic)
        or (options.smallest and options.engine)
    ):
        return inverted
    if (
        "lobpcg" in case.allowed
        and options.smallest
        and options.smallest <= _MOST_BY_LOBPCG
        and not has_no_factors
    ):
        # With a mass it is most likely a structure, which is too stiff for Jacobi's preconditioner.
        is_large = (
            facts.shape[1] >= _LOBPCG_FROM and facts.graph and (not options.mass or facts.graph.is_dominant)
        )
        first = (
            [Rung(lobpcg.but(**_BOUNDED), "its factors would fill in")]
            if is_large and case.iterating_wins(lobpcg)
            else []
        )
        return [*first, *inverted, Rung(lobpcg.but(last_resort=True), "its factors do not fit")]
    if options.mass:
        return inverted
    plain = LANCZOS.but(sparse=True, devices=GPU if case.engine == "cudss" else arpack_devices(options))
    reason = f"few pairs of a sparse matrix, by {name}"
    if has_no_factors or not (algebraic and structure.nearly_hermitian):
        return [Rung(plain.but(devices=arpack_devices(options)), reason)]
    if options.smallest and facts.shape[1] < _PRODUCTS_FROM:
        return inverted
    return [Rung(plain.but(**_BOUNDED), reason), *inverted]


def _by_each_engine(case: Case, method: Method, reason: str) -> list[Rung]:
    rungs = [Rung(case.by_engine(method), reason)]
    if case.engine != "superlu" and case.may_use_superlu:
        rungs.append(Rung(method.but(variant=f"SuperLU's {method.variant}"), reason))
    return rungs


def _arrays(options: Options, method: str) -> Mapping[str, Degrees]:
    values: dict[str, Degrees] = {"W": (1, -1 if options.type in (None, 1) else 1)}
    return values if options.values_only else values | {"V": (0, 0.5 if options.type == 3 else -0.5)}


def _conflict(options: Options) -> str | None:
    if options.rcond is not None and options.type in (2, 3):
        return "--rcond needs a problem of type 1."
    if (options.method == "lobpcg" or options.precondition) and (
        options.near is not None or options.by == "modulus"
    ):
        return "lobpcg finds only an end of the spectrum. Use --method lanczos, with no --precondition."
    return flags.engine_conflict(options, {"lanczos"})


COMMAND = Command(
    "eig",
    summary="Find eigenvalues and eigenvectors.",
    description="""Find the eigenvalues W and the eigenvectors V, check them, and write them to NAME.eig/.

    Vectors are columns. A Hermitian problem's W ascends; any other is sorted by real, then imaginary part.
    """,
    examples=(
        ("W and V, to ./A.eig/", "cusolve eig A.npy"),
        ("The lowest vibration modes", "cusolve eig K.mtx --mass M.mtx --smallest 4"),
        (
            "Print the three eigenvalues nearest 1+2j",
            "cusolve eig A.npy --near 1+2j --count 3 --values-only -o -",
        ),
        ("Every mode from 20 to 200 Hz", "cusolve eig K.mtx --mass M.mtx --between 20Hz 200Hz"),
        ("Only the lower triangle is stored", "cusolve eig K.mtx --fill lower --plot w.png"),
    ),
    flags=(
        flags.method_flag(METHODS, "auto measures the symmetry, and picks by it."),
        Flag(
            "mass",
            METHOD,
            "Solve A v = w B v. Expands {stem}, {dir}, {match}, {file}, {dataset} and {group}.",
            "B",
            flags.FILE,
            stacks=True,
        ),
        Flag(
            "type",
            METHOD,
            "With --mass: A v = w B v (1, the default), A B v = w v, or B A v = w v.",
            "1|2|3",
            flags.one_of(1, 2, 3),
            needs=("mass",),
            stacks=True,
        ),
        Flag(
            "rcond",
            METHOD,
            "With --mass: drop its directions below X times its largest eigenvalue.",
            "X",
            flags.CUTOFF,
            needs=("mass",),
        ),
        flags.engine_flag("auto (the default), cudss, pardiso or superlu."),
        flags.switch("values_only", KEEP, "Write W alone."),
        Flag(
            "largest",
            KEEP,
            "The K largest: algebraically if Hermitian, else by modulus.",
            "K",
            COUNT,
            excludes=("smallest", "near"),
            stacks=True,
        ),
        Flag("smallest", KEEP, "The K smallest, likewise.", "K", COUNT, excludes=("near",), stacks=True),
        Flag(
            "by",
            KEEP,
            "What --largest and --smallest order by.",
            "real|modulus",
            flags.one_of("real", "modulus"),
            needs=("smallest", "largest"),
        ),
        Flag(
            "near",
            KEEP,
            "Those nearest a real or complex number, or a frequency such as 440Hz.",
            "X",
            _NUMBER,
        ),
        Flag(
            "count",
            KEEP,
            f"How many --near keeps. The default is {DEFAULT_NEAR_COUNT}.",
            "K",
            COUNT,
            needs=("near",),
        ),
        Flag(
            "between",
            KEEP,
            "Every eigenvalue of a Hermitian problem from LO to HI, which may be -inf or inf. "
            "A frequency f, as 20Hz or 8kHz, stands for (2 pi f)^2.",
            "LO HI",
            _BAND,
            excludes=("largest", "smallest", "near"),
            matrix="hermitian",
        ),
        *flags.iteration_flags("Lanczos or LOBPCG"),
        flags.precondition_flag("For lobpcg. The default suits the matrix. amg needs pyamg."),
        *flags.common_flags(),
    ),
    conflict=_conflict,
    second=Second("mass", "mass", "The mass", shapes=None),
    methods=METHODS,
    ladder=_ladder,
    sparse=Sparse(
        _sparse_ladder,
        takes=lambda options, names: "square" if names & {"lanczos", "lobpcg"} else None,
        small=400,
        backup=lambda case, dense: dense,
        without_factors="--method lobpcg finds the ends of a Hermitian spectrum with no factors.",
    ),
    sweeps=(
        Sweep.of(SYEVJ, "eigh", "Eigenpairs"),
        Sweep.of(SYEVD, "eigh", "Eigenpairs", devices=CPU),
        Sweep.of(SYEVD, "eigh_by_library", "Eigenpairs"),
    ),
    arrays=_arrays,
    spectrum=Spectrum("W", "eigenvalue", has_bands=True),
    benchmark=Benchmark(
        dict.fromkeys(("auto", "syevd", "two-stage", "syevj"), "symmetric") | {"geev": "gaussian"},
        against_cpu_auto=True,
    ),
    check="eig:check_eig",
    select="select_eigenpairs",
    empty="dense.empty:eig",
    orders_by_symmetry=True,
    any_shape="svd takes any shape.",
)
