"""The usual slips. Each is a changed claim, with the words that complete "It would pass if"."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from cusolve_cli.commands.check import EIGENPAIRS, SVD
from cusolve_cli.judge.answers import within
from cusolve_cli.judge.claims import ORDERS, Claim
from cusolve_cli.judge.errors import CLOSE, number_text
from cusolve_cli.judge.reference import Own
from cusolve_cli.judge.rounding import rounding_of
from cusolve_cli.products import permutation_of
from cusolve_cli.sources import ArraySource, is_sparse, transposed

Slips = Iterator[tuple[str, Claim]]
_WHEN_TRANSPOSED = {
    "Vh": "{} were taken as V, with the vectors in its columns",
    "V": "the rows of {} were taken as the vectors",
}


_FREQUENCIES = {"Hz": 2 * np.pi, "rad/s": 1, "kHz": 2000 * np.pi}
# One factor explains an answer if it leaves no more than this share of its error.
_UNEXPLAINED = 0.1


def slips(claim: Claim, own: Own | None, is_close: bool) -> Slips:
    """Looser limits are offered only to an answer that `is_close`."""
    yield from _of_units(claim)
    yield from _of_scale(claim, own) if own else ()
    orders = {name: order for name, order in claim.arrays.items() if name in ORDERS}
    first = ""
    # Whoever counts from 1 may have made another slip too.
    if orders and all(order.min(initial=1) >= 1 for order in orders.values()):
        first = f"{' and '.join(claim.names[name] for name in orders)} were counted from 1"
        claim = claim.with_arrays(**{name: order - 1 for name, order in orders.items()})
        yield first, claim
    for kind in (_of_orders, _of_layout, _of_form, _of_the_matrix, *[_of_precision] * is_close):
        for words, changed in kind(claim):
            yield f"{first}, and {words}" if first else words, changed


def with_inverse_orders(claim: Claim) -> Claim:
    names = filter(claim.arrays.__contains__, ("perm", "col_perm"))
    return claim.with_arrays(**{name: np.argsort(claim.arrays[name], axis=1) for name in names})


def _of_units(claim: Claim) -> Slips:
    if "W" not in claim.arrays:
        return
    w, name, rounding = claim.arrays["W"], claim.names["W"], claim.rounding
    yield f"{name} were negated", claim.with_arrays(W=-w)
    if w.dtype.kind == "c":
        return
    for unit, factor in _FREQUENCIES.items():
        words = f"{name} were taken as frequencies in {unit}: an eigenvalue is "
        words += "ω²" if factor == 1 else "(2πf)², with f in Hz" if unit == "kHz" else "(2πf)²"
        # A square has twice the relative error. A zero mode that rounding made negative keeps its sign.
        last_place = 2 * factor**2 * float(np.abs(w).max(initial=0)) * rounding.last_place
        squared = rounding._replace(coarsest=2 * rounding.coarsest, last_place=last_place)
        changed = claim.with_arrays(W=factor**2 * w * np.abs(w))
        yield words, dataclasses.replace(changed, rounding=squared)


def _of_scale(claim: Claim, own: Own) -> Slips:
    """A sign, or a unit such as millimetres for metres."""
    name = next(filter(claim.arrays.__contains__, ("X", "W", "S")))
    values, best = claim.arrays[name], own.arrays[name]
    if values.size != best.size:
        return
    given, best = (
        one.ravel() if name == "X" else one.ravel()[np.abs(one).ravel().argsort()] for one in (values, best)
    )
    with np.errstate(all="ignore"):
        peak = np.abs(best).max(initial=0)
        given, best = given / peak, best / peak
        factor = np.vdot(best, given) / np.vdot(best, best)
        left = np.abs(given / factor - best).max(initial=0)
    if not (abs(factor - 1) > CLOSE and left <= _UNEXPLAINED * min(abs(factor - 1), 1)):
        return
    if values.dtype.kind != "c" or abs(factor.imag) <= CLOSE * abs(factor):
        factor = factor.real
    elif abs(factor.real) <= CLOSE * abs(factor):
        factor -= factor.real
    # A slip's factor is most likely round, and then that one is exact where the fitted one is not.
    for one in dict.fromkeys([*(type(factor.item())(f"{factor:.{digits}g}") for digits in (3, 6)), factor]):
        how = "negated" if one == -1 else f"divided by {number_text(one)}"
        how = f"multiplied by {number_text(1 / one)}" if abs(one) < 0.5 else how
        rounding = claim.rounding._replace(last_place=claim.rounding.last_place / abs(one))
        changed = dataclasses.replace(claim, rounding=rounding).with_arrays(**{name: values / one})
        yield f"{claim.names[name]} were {how}", changed


def _of_orders(claim: Claim) -> Slips:
    if names := [claim.names[name] for name in ("perm", "col_perm") if name in claim.arrays]:
        yield f"{' and '.join(names)} were inverted, as in A = (L·U)[perm]", with_inverse_orders(claim)
    order, rows = claim.arrays.get("perm"), claim.shape[0]
    if order is None or order.ndim != 2 or order.shape[1] > rows or not np.isin(order, np.arange(rows)).all():
        return
    order, name, lower = order.real.astype(np.int64), claim.names["perm"], claim.arrays.get("L")
    yield f"{name} were taken as LAPACK's list of swaps", claim.with_arrays(perm=permutation_of(order, rows))
    if lower is not None and not is_sparse(lower) and lower.shape[1] == rows:
        ordered = np.take_along_axis(lower, order[:, :, None], 1)
        yield f"the rows of {claim.names['L']} were put in the order of {name}", claim.with_arrays(L=ordered)


def _of_layout(claim: Claim) -> Slips:
    matrices = {name: a for name, a in claim.arrays.items() if is_sparse(a) or a.ndim == 3}
    for name, matrix in matrices.items():
        own = claim.names[name]
        words = _WHEN_TRANSPOSED.get(own, "{} were transposed").format(own)
        swapped = transposed(matrix)
        if matrix.dtype.kind != "c":
            changes = {words: swapped}
        elif own == "Vh":
            changes = {f"{words}, with no conjugate": swapped, words: swapped.conj()}
        else:
            changes = {words: swapped, f"{words}, conjugated": swapped.conj()}
        if matrix.dtype.kind == "c":
            changes[f"{own} were conjugated"] = matrix.conj()
        yield from ((words, claim.with_arrays(**{name: changed})) for words, changed in changes.items())
    turned = claim.with_arrays(**{name: transposed(matrix) for name, matrix in matrices.items()})
    if len(matrices) > 1:
        yield "each matrix of the result were transposed, as from a file in column order", turned
    if matrices:
        both = turned.with_flags(transpose=not claim.flags.get("transpose"))
        yield "the inputs and the result were all transposed, as from files in column order", both
    if claim.form in (SVD, EIGENPAIRS):
        name = "S" if claim.form is SVD else "W"
        yield f"{claim.names[name]} were reversed", claim.with_arrays(**{name: claim.arrays[name][:, ::-1]})


def _of_form(claim: Claim) -> Slips:
    if bands := claim.form.bands:
        parts = {name: within(claim.arrays[name], *band) for name, band in bands.items()}
        names = " and ".join(claim.names[name] for name in bands)
        yield f"what lies in the other triangle of {names} were taken as zeros", claim.with_arrays(**parts)
    if claim.form is EIGENPAIRS and (values := claim.arrays["W"]).dtype.kind != "c":
        words = (
            f"the vectors of {claim.names['V']} did not have to be orthogonal, as those of a general solver "
            f"need not be. To say that they are such, store {claim.names['W']} as complex numbers"
        )
        yield words, claim.with_arrays(W=values + 0j)


def _of_the_matrix(claim: Claim) -> Slips:
    a, (m, n) = claim.a, claim.shape
    values = transposed(a.read())
    if m == n and values.dtype.kind != "c" and not (values != a.read()).sum():
        return  # A symmetric matrix is the same however it is read.
    header = dataclasses.replace(a.header, shape=values.shape, raw=None)
    turned = dataclasses.replace(claim, a=ArraySource(values, header))
    yield "A were transposed", turned
    if values.dtype.kind == "c":
        yield "A were its adjoint", dataclasses.replace(claim, a=ArraySource(values.conj(), header))
    if claim.form is EIGENPAIRS:
        yield "the vectors were taken as left ones", turned.with_arrays(V=claim.arrays["V"].conj())
    if m == n and not (claim.flags.get("fill") or claim.flags.get("symmetrize")):
        for part in ("lower", "upper"):
            yield f"only A's {part} triangle were read, as by --fill {part}", claim.with_flags(fill=part)


def _of_precision(claim: Claim) -> Slips:
    inputs = [(one.header, one.read()) for one in (claim.a, claim.second) if one and one.header.path]
    rounding = rounding_of(inputs)
    if rounding.tol > (claim.flags["tol"] or 0):
        words = f"the inputs had more than the {rounding.digits} digits of their files. --tol allows for that"
        yield words, dataclasses.replace(claim, tolerance=rounding.tol).with_flags(tol=rounding.tol)
    if claim.flags["precision"] != "single":
        words = "its limits were those of --precision single. For an iteration that stopped early, give --tol"
        yield words, claim.with_flags(precision="single")
