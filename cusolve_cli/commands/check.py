"""`cusolve check`: its flags, and the forms of result that it knows."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from cusolve_cli.commands import eig, factor, flags, solve, svd
from cusolve_cli.commands.declaration import Case, Command, Flag, Options, Sparse
from cusolve_cli.commands.func import FUNCTIONS
from cusolve_cli.commands.method import Method, Rung
from cusolve_cli.commands.ridge import RIDGE

_PROBLEM, _JUDGING = "The problem that was solved", "Judging"


class Form(NamedTuple):
    """A kind of result: its arrays, and the command whose check judges them.

    Each array has a letter for each axis. A is m×n, B has c columns, j is k − 1, and the others are free.
    """

    name: str
    command: Command
    axes: Mapping[str, str]
    optional: Mapping[str, str] = {}
    aliases: Mapping[str, str] = {}
    """What SciPy, Octave and R call the arrays, in lower case."""
    bands: Mapping[str, tuple[int | None, int | None]] = {}
    """How many diagonals below the main one and above it a factor may fill. None is all of them."""


_LOWER, _UPPER = (None, 0), (0, None)
_VALUES = {"values": "W", "lambda": "W", "d": "W", "vectors": "V"}
SOLUTION = Form("solution", solve.COMMAND, {"X": "nc"})
SVD = Form(
    "svd", svd.COMMAND, {"U": "mp", "S": "k", "Vh": "qn"}, {"mean": "n"}, {"vt": "Vh", "v": "Vh", "d": "S"}
)
EIGENPAIRS = Form("eigenpairs", eig.COMMAND, {"W": "k", "V": "nk"}, aliases=_VALUES)
SINGULAR_VALUES = Form("singular values", svd.COMMAND, {"S": "k"}, {"mean": "n"})
EIGENVALUES = Form("eigenvalues", eig.COMMAND, {"W": "k"}, aliases={"values": "W", "lambda": "W"})
POLAR = Form("polar", FUNCTIONS["polar"], {"U": "mn", "P": "nn"})
OF_FUNCTIONS = {
    name: POLAR if name == "polar" else Form(name, function, {"X": "nk" if name == "null" else "nm"})
    for name, function in FUNCTIONS.items()
}
_ORDERS = {"perm": "m", "col_perm": "n"}
# A result is of the first form whose arrays it holds.
FORMS = (
    SVD,
    EIGENPAIRS,
    Form(
        "lu",
        factor.COMMAND,
        {"L": "mk", "U": "kn"},
        _ORDERS,
        {"p": "perm", "q": "col_perm"},
        {"L": _LOWER, "U": _UPPER},
    ),
    Form("packed lu", factor.COMMAND, {"LU": "mn", "piv": "k"}, aliases={"ipiv": "piv"}),
    Form(
        "ldl",
        factor.COMMAND,
        {"L": "mn", "D": "nm"},
        {"perm": "n"},
        {"p": "perm"},
        {"L": _LOWER, "D": (1, 1)},
    ),
    Form(
        "qr",
        factor.COMMAND,
        {"Q": "mk", "R": "kn"},
        {"col_perm": "n"},
        {"p": "col_perm", "perm": "col_perm"},
        {"R": _UPPER},
    ),
    Form("bidiagonal", factor.COMMAND, {"Q": "mp", "d": "k", "e": "j", "Ph": "qn"}),
    Form("tridiagonal", factor.COMMAND, {"Q": "mk", "d": "k", "e": "j"}),
    POLAR,
    SOLUTION,
    SINGULAR_VALUES,
    EIGENVALUES,
    Form("cholesky", factor.COMMAND, {"L": "mk"}, {"perm": "n"}, {"p": "perm"}, {"L": _LOWER}),
    Form("cholesky", factor.COMMAND, {"U": "kn"}, {"perm": "n"}, {"r": "U", "p": "perm"}, {"U": _UPPER}),
)

_GIVEN = Method("given", "", copies=6, cpu_work=0.1)


def _sparse_ladder(case: Case) -> list[Rung]:
    return [Rung(_GIVEN.but(sparse=True, devices=svd.arpack_devices(case.options)), "")]


def judging(form: Form, is_triangular: bool) -> Command:
    """The form's command with nothing to compute, for the core to plan and read as that command would."""
    command, is_square = form.command, all(method.needs for method in form.command.methods)
    is_square |= form.name in ("cholesky", "ldl", "tridiagonal")
    return dataclasses.replace(
        command,
        name=COMMAND.name,
        flags=command.flags + (_TOL,) * (not command.takes("tol")),
        methods=(_GIVEN.but(needs="triangular" if is_triangular else "square" if is_square else None),),
        ladder=lambda case: [],
        sparse=command.sparse and Sparse(_sparse_ladder, lambda options, names: "any", command.sparse.small),
        more_entries=lambda options, m, n: 0,
        any_shape=f"It cannot have a result of the form {form.name}.",
    )


def with_method(given: dict[str, Any], method: str | None, cutoff: float) -> dict[str, Any]:
    """The flags of a solution. With svd or --min-norm A may be singular. triangular makes no mirror."""
    if method == solve.SVD.name or given.get("min_norm"):
        return {"rcond": cutoff} | given
    if method == solve.TRIANGULAR.name:
        return {"unit_diagonal": "stored-l"} | given
    return given | {"unit_diagonal": None} if method == solve.REFACTOR.name else given


def _like(command: Command, name: str, help: str, heading: str = _PROBLEM) -> Flag:
    flag = next(flag for flag in command.flags if flag.name == name)
    return dataclasses.replace(flag, heading=heading, help=help)


def _conflict(options: Options) -> str | None:
    return "--check none would leave nothing to do." if options.check == "none" else None


_TOL = flags.tol_flag("The limit of every check. The default follows from the result's precision.", _JUDGING)
_PRECISION = Flag(
    "precision",
    _JUDGING,
    "single or double: what the result was computed in. The default is what its values show.",
    "NAME",
    flags.PRECISION,
)
_SELECTION = "With none of these, any end of the spectrum, or any run of it, passes."
COMMAND = Command(
    "check",
    summary="Judge a result from any program.",
    description="""Judge RESULT against the matrix A, by the checks that cusolve's own results get.

    RESULT is a folder or container of arrays with a result's names, such as U S Vh, W V, L U perm or Q R.
    A file of one array is X, or W under a flag of eig. Nothing is written. The exit code is 0 if every check
    passes, and 1 if not.
    """,
    examples=(
        ("A simulation's solution, and its digits", "cusolve check K.mtx u.csv --rhs f.csv"),
        ("An SVD that Octave saved", "cusolve check A.npy result.mat"),
        ("The six lowest modes, with none missed", "cusolve check K.mtx modes/ --mass M.mtx --smallest 6"),
        ("Each matrix with its own result", "cusolve check runs/ 'out/{stem}.npz'"),
    ),
    flags=(
        flags.method_flag((), ""),  # Every command has one, and the command line leaves it out.
        Flag(
            "rhs",
            _PROBLEM,
            "The B of A X = B: a file, or the word ones.",
            "B",
            flags.FILE,
            excludes=("mass", "func"),
        ),
        _like(solve.COMMAND, "adjoint", "X solves A^H X = B."),
        _like(solve.COMMAND, "min_norm", "A may be singular, and X is its least-squares answer."),
        dataclasses.replace(RIDGE, heading=_PROBLEM, help="X minimizes |Ax - b|^2 + L |x|^2."),
        Flag("func", _PROBLEM, "X is this function of A, such as inv.", "NAME", flags.one_of(*FUNCTIONS)),
        _like(solve.COMMAND, "rcond", "The rank cutoff that was used."),
        _like(eig.COMMAND, "mass", "The B of A v = w B v."),
        _like(eig.COMMAND, "type", "With --mass, as for eig."),
        _like(eig.COMMAND, "largest", "The values must be the K largest."),
        _like(eig.COMMAND, "smallest", "They must be the K smallest."),
        _like(eig.COMMAND, "by", "What those two order by."),
        _like(eig.COMMAND, "between", "They must be all that lie in this interval."),
        _like(eig.COMMAND, "near", f"They must be the nearest to this number. {_SELECTION}"),
        _TOL,
        _PRECISION,
        _like(eig.COMMAND, "device", "auto (the default, or $CUSOLVE_DEVICE), cpu, gpu or gpu:N.", _JUDGING),
        _like(
            eig.COMMAND,
            "check",
            "auto (the default) uses probes on a large matrix, and full never.",
            _JUDGING,
        ),
        *(flag for flag in flags.common_flags() if flag.heading == flags.READING),
    ),
    conflict=_conflict,
    methods=(_GIVEN,),
    ladder=lambda case: [],
    arrays=lambda options, method: {},
    check="",
    empty="",
)
"""Its own flags. What runs is `judging` of the result's form."""
