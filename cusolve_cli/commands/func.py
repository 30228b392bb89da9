"""`cusolve func`. Each function is a command of its own, which names its results and its records."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from cusolve_cli.commands import eig, flags, svd
from cusolve_cli.commands.declaration import Benchmark, Case, Command, Degrees, Flag, Method, Options, Rung
from cusolve_cli.commands.factor import square_rungs

CHOLESKY = Method("cholesky", "dense.inverse:by_cholesky", 5, 3, needs="hermitian")
LU = Method("lu", "dense.inverse:by_lu", 5, 5, needs="square")
QR = Method("qr", "dense.inverse:by_qr", 6, 9, needs="square")
RCOND = Flag(
    "rcond",
    flags.METHOD,
    "Singular values or eigenvalues below X times the largest count as zero. The default is rounding.",
    "X",
    flags.CUTOFF,
    stacks=True,
)


class Function(Command):
    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)


def _named(name: str) -> Function:
    return FUNCTIONS[name]


def _flags(methods: tuple[Method, ...]) -> tuple[Flag, ...]:
    auto = "inv takes the first three, sqrt and invsqrt those of eig, and the others those of svd."
    return flags.method_flag(methods, auto), RCOND, *flags.common_flags()


def _function(name: str, arrays: Mapping[str, Degrees], methods: tuple[Method, ...], **more: Any) -> Function:
    return Function(
        name,
        summary="Find an inverse, a square root, polar factors or a null space.",
        description="""Find a function of each matrix, check it, and write it to NAME.inv/ and so on.

        \b
        inv      X    A X = I
        pinv     X    the pseudoinverse, for any shape and rank
        sqrt     X    X X = A, for a Hermitian semidefinite A
        invsqrt  X    the pseudoinverse of that root
        polar    U P  A = U P, with U orthonormal and P semidefinite
        null     X    orthonormal columns that span the null space
        """,
        examples=(
            ("The inverse, to ./A.inv/", "cusolve func inv A.npy"),
            ("S^-1/2 of a nearly dependent basis", "cusolve func invsqrt S.npy --rcond 1e-8 -o X.npy"),
            ("Print a null space", "cusolve func null A.csv -o -"),
        ),
        flags=_flags(methods),
        methods=methods,
        arrays=lambda options, method: arrays,
        check=f"functions:check_{name}",
        empty="dense.empty:" + more.pop("empty", "adjoint_shape"),
        **more,
    )


def _over(
    run: str, methods: tuple[Method, ...], ladder: Callable[[Case], list[Rung]]
) -> dict[str, tuple[Method, ...] | Callable[[Case], list[Rung]]]:
    """The methods and the ladder of a function that starts with another command's decomposition."""
    own = {one.name: one.but(run=run, flags=(), copies=one.copies + 1) for one in methods}
    return {
        "methods": tuple(own.values()),
        "ladder": lambda case: [Rung(own[method.name], reason) for method, reason in ladder(case)],
    }


def _by_svd(name: str, arrays: Mapping[str, Degrees], **more: Any) -> Function:
    more |= _over(f"dense.functions:{name}", (svd.GRAM, svd.GESVD, svd.GESVDJ, svd.GESDD), svd.ladder)
    return _function(name, arrays, **more)


def _root(name: str, power: float) -> Function:
    more: dict[str, Any] = _over(f"dense.functions:{name}", (eig.SYEVD, eig.TWO_STAGE), _hermitian_ladder)
    advice = "func polar takes any matrix, and its P is the square root of AᴴA."
    return _function(name, {"X": (power, 0)}, any_shape=advice, benchmark=_DEFINITE, **more)


def _hermitian_ladder(case: Case) -> list[Rung]:
    facts, n = case.facts, case.facts.shape[1]
    wins = case.on_gpu and eig.two_stage_wins(n, n, facts.dtype, facts.fast_doubles)
    fastest = [Rung(eig.TWO_STAGE, "fastest for a Hermitian matrix of this size")] * wins
    return [*fastest, Rung(eig.SYEVD, "the matrix is Hermitian")]


def _inverse_ladder(case: Case) -> list[Rung]:
    return [*square_rungs(case, CHOLESKY, LU), Rung(QR, "QR is stable where elimination grows")]


def _inverse_conflict(options: Options) -> str | None:
    return None if options.rcond is None else "--rcond does not go with inv, which drops nothing. Use pinv."


_DEFINITE = Benchmark({"auto": "definite"})
FUNCTIONS = {
    function.name: function
    for function in (
        _function(
            "inv",
            {"X": (-1, 0)},
            (CHOLESKY, LU, QR),
            ladder=_inverse_ladder,
            conflict=_inverse_conflict,
            benchmark=Benchmark({"auto": "well-conditioned"}),
            any_shape="func pinv takes any shape.",
            if_singular="Use func pinv for its pseudoinverse",
        ),
        _by_svd("pinv", {"X": (-1, 0)}),
        _root("sqrt", 0.5),
        _root("invsqrt", -0.5),
        _by_svd("polar", {"U": (0, 0), "P": (1, 0)}, empty="polar", more_entries=lambda _, m, n: 3 * n * n),
        _by_svd("null", {"X": (0, 0)}, empty="null", more_entries=lambda _, m, n: 4 * n * n),
    )
}
_METHODS = {method.name: method for function in FUNCTIONS.values() for method in function.methods}
ANY_FUNCTION = dataclasses.replace(FUNCTIONS["inv"], name="func", flags=_flags(tuple(_METHODS.values())))
"""What the command line parses, before it knows the function."""
