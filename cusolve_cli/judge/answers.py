"""Put a claim's arrays in the form that the checks take.

The checks trust a method for shapes and triangles, so those are tested here: with L = A and U = I, any
matrix would pass for factored.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cusolve_cli.backends.layout import Host, relative
from cusolve_cli.backends.sparse import canonical
from cusolve_cli.judge.claims import ORDERS, Claim
from cusolve_cli.sources import is_sparse, transposed


class MisfitError(Exception):
    """The arrays cannot be a result for this matrix, whatever their values."""


class ShapeError(MisfitError):
    """An array has the wrong shape, which makes the input invalid."""


class Prepared(NamedTuple):
    arrays: dict[str, Any]
    departures: dict[str, Host]
    """How far each member is from a form that it must have, under the name of that check."""
    defects: dict[int, str]
    """Where a member holds NaN or Inf."""


def require_fit(claim: Claim, columns: int) -> None:
    """Raise `MisfitError` unless the arrays have the shapes of a result. B has `columns` columns."""
    sizes = _sizes_of_axes(claim, columns)
    (m, n), spectrum, count = claim.shape, claim.form.command.spectrum, sizes.get("k", 0)
    if spectrum or "d" in claim.arrays or "piv" in claim.arrays:
        most = min(m, n, *(sizes[axis] for axis in "pq" if axis in sizes))
        may_be_part = spectrum and (count or "between" in claim.flags)
        if count > most or (count < min(m, n) and not may_be_part):
            raise ShapeError(f"It has {count} values, and this {m}×{n} matrix and its vectors have {most}.")
    for name in filter(claim.arrays.__contains__, ORDERS):
        order, size = claim.arrays[name], n if name == "col_perm" else m
        fits = np.isin(order, np.arange(size)) if name == "piv" else np.sort(order) == np.arange(size)
        if not fits.all():
            raise MisfitError(f"{claim.names[name]} is not an order of the numbers 0 to {size - 1}.")


def _sizes_of_axes(claim: Claim, columns: int) -> dict[str, int]:
    """Find the size of each lettered axis of the form, on which all the arrays must agree."""
    (m, n), form = claim.shape, claim.form
    sizes = {"m": m, "n": n, "c": columns}
    for name, values in claim.arrays.items():
        axes, shape = {**form.axes, **form.optional}[name], values.shape[0 if is_sparse(values) else 1 :]
        found = f"{claim.names[name]} has shape {shape}"
        if len(axes) != len(shape):
            raise ShapeError(f"{found}, and must be a vector or a diagonal matrix.")
        nouns = ("rows", "columns") if axes[1:] else ("entries",)
        for axis, size, noun in zip(axes, shape, nouns, strict=True):
            needed = sizes.setdefault(axis, max(sizes["k"] - 1, 0) if axis == "j" else size)
            if size != needed:
                raise ShapeError(f"{found}, and needs {needed} {noun} in a result for a {m}×{n} matrix.")
    return sizes


def prepared(claim: Claim) -> Prepared:
    arrays = {name: a.real.astype(np.int64) if name in ORDERS else a for name, a in claim.arrays.items()}
    departures = {}
    for name, band in claim.form.bands.items():
        kind = "triangularity" if 0 in band else "bandwidth"
        departures[f"{kind} of {claim.names[name]}"] = _outside(arrays[name], *band)
    if "S" in arrays:
        values = arrays["S"]
        sizes, gaps = np.abs(values), np.abs(values - np.abs(values))
        departures[f"sign of {claim.names['S']}"] = relative(*(a.max(1, initial=0) for a in (gaps, sizes)))
        arrays |= _in_order(arrays, values.real, min(claim.shape))
    elif "W" in arrays:
        order = np.lexsort((arrays["W"].imag, arrays["W"].real))
        arrays |= {"W": np.take_along_axis(arrays["W"], order, 1), "V": _columns(arrays["V"], order)}
    elif claim.form.bands:
        arrays = _as_product(arrays, claim.shape)
    return Prepared(arrays, departures, _not_finite(claim))


def _not_finite(claim: Claim) -> dict[int, str]:
    found: dict[int, str] = {}
    for name, array in claim.arrays.items():
        values = array.data[None] if is_sparse(array) else array
        is_bad = np.isnan(values) if name == "W" else ~np.isfinite(values)  # A singular mass gives W = Inf.
        for member in np.flatnonzero(is_bad.any(axis=tuple(range(1, values.ndim)))).tolist():
            first = np.argwhere(is_bad[member])[0]
            words = f"{claim.names[name]} holds {'NaN' if np.isnan(values[member][tuple(first)]) else 'Inf'}"
            index = first[:1] if values.shape[2:] == (1,) else first
            place = "" if is_sparse(array) else f", first at {index.tolist()}, counted from 0"
            found.setdefault(member, f"{words}{place}.")
    return found


def within(matrices: Any, below: int | None, above: int | None) -> Any:
    """The part of a stack or of a sparse matrix that lies in this band."""
    library = sparse if is_sparse(matrices) else np
    matrices = matrices if below is None else library.triu(matrices, -below)
    matrices = matrices if above is None else library.tril(matrices, above)
    return canonical(matrices) if is_sparse(matrices) else matrices


def _outside(matrices: Any, below: int | None, above: int | None) -> Host:
    """The largest entry outside the band, relative to the largest of all."""
    parts = abs(matrices - within(matrices, below, above)), abs(matrices)
    stacks = (part.data[None, None] if is_sparse(part) else part for part in parts)
    return relative(*(stack.max(axis=(1, 2), initial=0) for stack in stacks))


def _columns(matrices: Host, order: Host) -> Host:
    """The leading columns in this order, and then the others."""
    batch, count = order.shape
    if (order == np.arange(count)).all():
        return matrices
    others = np.tile(np.arange(count, matrices.shape[2]), (batch, 1))
    return np.take_along_axis(matrices, np.hstack([order, others])[:, None], 2)


def _in_order(arrays: dict[str, Any], values: Host, most: int) -> dict[str, Host]:
    """Sort an SVD downwards, since ARPACK's ascends. Keep spare vectors only beside a whole spectrum."""
    order, count = np.argsort(-values, axis=1, kind="stable"), values.shape[1]
    u, v = (_columns(side, order) for side in (arrays["U"], transposed(arrays["Vh"])))
    if count < most:
        u, v = u[:, :, :count], v[:, :, :count]
    return {"U": u, "S": np.take_along_axis(values, order, 1), "Vh": transposed(v)}


def _as_product(arrays: dict[str, Any], shape: tuple[int, int]) -> dict[str, Any]:
    """Triangular factors under the names that `products.factors_of` reads, with every order that it needs."""
    has_sparse = any(map(is_sparse, arrays.values()))
    batch = 1 if has_sparse else len(next(iter(arrays.values())))
    rows, columns = (np.tile(np.arange(size), (batch, 1)) for size in shape)
    perm, col_perm = arrays.pop("perm", rows), arrays.pop("col_perm", columns)
    if "D" in arrays:
        return arrays | {"perm": perm}
    if len(arrays) == 1:  # Cholesky's factors are L and U, with one order on both sides.
        ((name, half),), col_perm = arrays.items(), perm
        arrays["U" if name == "L" else "L"] = transposed(half).conj()
    if has_sparse:
        triangles = {name: canonical(a if is_sparse(a) else a[0]) for name, a in arrays.items()}
        return triangles | {"perm": perm, "col_perm": col_perm}
    last = "R" if "R" in arrays else "U"
    return arrays | {last: _columns(arrays[last], np.argsort(col_perm, axis=1)), "perm": perm}
