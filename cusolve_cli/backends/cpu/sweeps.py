"""Stacks of small matrices by NumPy's own loops over LAPACK, in pieces that fit the cache.

The figures are found with the members along the last axis, since NumPy is slow to reduce a short one.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cusolve_cli.backends.arrays import Arrays
from cusolve_cli.backends.cpu.library import share
from cusolve_cli.backends.layout import Array, Host, double_type, real_type, relative, unit_scale
from cusolve_cli.backends.sweeps import Bounds, Figures, Sweeps

_ENTRIES_A_PIECE = 2**16
# A piece that NumPy refuses is halved this often, so that one bad member takes few others with it.
_HALVINGS = 6
# Up to this order, a product is faster by rows across the members than by a call of BLAS for each.
_SHORT = 9
# Up to this one, so is an inverse.
_TINY = 5


def _in_pieces(work: Callable[..., Sequence[Host]], *stacks: Array, axis: int = 0) -> list[Host]:
    """The results are joined along this axis."""
    step = max(_ENTRIES_A_PIECE // stacks[0][0].size, 1)
    pieces = [[stack[start : start + step] for stack in stacks] for start in range(0, len(stacks[0]), step)]
    return [
        np.concatenate(parts, axis)
        for parts in zip(*share(lambda own: work(*own), pieces, calls_blas=True), strict=True)
    ]


def _or_nan(function: Callable[[Host], Any], a: Host, halvings: int = _HALVINGS) -> list[Host]:
    """The arrays of one of NumPy's functions, which raises for a whole stack if one member fails."""
    try:
        found = function(a)
        return list(found) if isinstance(found, tuple) else [found]
    except np.linalg.LinAlgError:
        if not halvings or len(a) == 1:
            return [one * np.nan for one in _or_nan(function, np.broadcast_to(np.eye(*a.shape[1:]), a.shape))]
    halves = (_or_nan(function, half, halvings - 1) for half in np.array_split(a, 2))
    return [np.concatenate(parts) for parts in zip(*halves, strict=True)]


def _across(a: Array) -> Host:
    """In double, as (m, n, members)."""
    moved = a.transpose(1, 2, 0)
    return np.asarray(moved.astype(double_type(a.dtype), order="C" if max(a.shape[1:]) <= _SHORT else "K"))


def _along(a: Host) -> Host:
    return a.transpose(2, 0, 1)


def _times(a: Host, b: Host) -> Host:
    if max(a.shape[:2]) <= _SHORT:
        return np.asarray(np.einsum("ikb,kjb->ijb", a, b))
    return np.asarray((_along(a) @ _along(b)).transpose(1, 2, 0))


def _adjoint(a: Host) -> Host:
    return a.swapaxes(0, 1).conj()


def _norm(a: Host) -> Host:
    return np.asarray(np.sqrt(np.einsum("ijb,ijb->b", a.conj(), a).real))


def _one_norm(sizes: Host) -> Host:
    return np.asarray(sizes.sum(axis=0).max(axis=0))


def _gap_to_identity(a: Host) -> Host:
    return _norm(a - np.eye(len(a))[:, :, None])


class _Equilibrated(NamedTuple):
    peaks: Host
    rows: Host
    columns: Host
    sizes: Host
    """The moduli of the scaled matrix."""


def _equilibrated(a: Host) -> _Equilibrated:
    sizes = np.abs(a)
    peaks = sizes.max(axis=1, keepdims=True)
    sizes *= (rows := unit_scale(peaks))
    sizes *= (columns := unit_scale(sizes.max(axis=0, keepdims=True)))
    return _Equilibrated(peaks, rows, columns, sizes)


def _is_extreme(bounds: Bounds, sizes: Host) -> Host:
    found = ~(sizes <= bounds.extreme) | ((sizes > 0) & (sizes * bounds.extreme < 1))
    return np.asarray(found.reshape(-1, found.shape[-1]).any(axis=0))


def _is_one_triangle(a: Host) -> Host:
    found = np.zeros(a.shape[2], bool)
    if a.shape[0] == a.shape[1] > 1 and len(own := np.flatnonzero((a[0, 1] == 0) | (a[1, 0] == 0))):
        below = np.tri(len(a), k=-1, dtype=bool)
        found[own] = a[:, :, own][below].any(axis=0) != a[:, :, own][below.T].any(axis=0)
    return found


def _is_odd_to_invert(bounds: Bounds, a: Host, scales: _Equilibrated) -> Host:
    return np.asarray(
        _is_extreme(bounds, scales.peaks) | _is_extreme(bounds, scales.columns) | _is_one_triangle(a)
    )


def _scan(bounds: Bounds, a: Host, hermitian: bool) -> tuple[Host, Host, Host]:
    """Whether it is odd, its peak and its spread, as `Operand` has them."""
    sizes = np.abs(a)
    of_rows = sizes.max(axis=1)
    peak = of_rows.max(axis=0)
    is_odd = _is_extreme(bounds, peak) | _is_one_triangle(a)
    if hermitian:
        allowed = bounds.asymmetry * np.sqrt(of_rows[:, None] * of_rows)
        is_odd |= ~(np.abs(a - _adjoint(a)) <= allowed).all(axis=(0, 1))
        lines = np.fmax(np.einsum("iib->ib", sizes), of_rows * (of_rows / peak))
    else:
        lines = np.concatenate([of_rows, sizes.max(axis=0)])
    return is_odd, peak, peak / lines.min(axis=0, where=lines > 0, initial=np.inf)


def _is_swamped(bounds: Bounds, spread: Host, sizes: Host) -> Host:
    return np.asarray(
        (spread > bounds.spread) & (bounds.epsilon * sizes.max(0) * bounds.spread > sizes.min(0))
    )


def _judging(formulas: Callable[..., Sequence[Host]]) -> Callable[..., Figures]:
    """Makes a judge of a function that takes the bounds and stacks across, and gives the rows of figures."""

    def judge(self: Sweeps, bounds: Bounds, *stacks: Array) -> Figures:
        def of_piece(*own: Array) -> list[Host]:
            return [
                np.array(formulas(bounds, *(_across(one) if one.ndim == 3 else one for one in own)), float)
            ]

        return _in_pieces(of_piece, *stacks, axis=1)[0]

    return judge


def _solution(bounds: Bounds, a: Host, b: Host, x: Host, conditions: Host) -> list[Host]:
    scales, residuals, of_b = _equilibrated(a), np.abs(b - _times(a, x)), np.abs(b)
    size = scales.sizes.sum(axis=1).max(axis=0) * (np.abs(x) / scales.columns.swapaxes(0, 1)).max(axis=0)
    errors = relative((residuals * scales.rows).max(axis=0), size + (of_b * scales.rows).max(axis=0)).max(
        axis=0
    )
    is_odd = _is_odd_to_invert(bounds, a, scales) | _is_extreme(bounds, of_b.max(axis=0))
    forward = (4 * errors + bounds.epsilon) * conditions
    return [is_odd, errors, conditions, forward, *np.sqrt((residuals**2).sum(axis=0))]


def _inverse(bounds: Bounds, a: Host, x: Host) -> list[Host]:
    scales = _equilibrated(a)
    gap = _gap_to_identity(_times(a, x) * scales.rows / scales.rows.swapaxes(0, 1))
    of_y = np.abs(x) / scales.columns.swapaxes(0, 1) / scales.rows.swapaxes(0, 1)
    error = relative(gap, _norm(scales.sizes) * _norm(of_y) / len(a) ** 0.5)
    condition, plain = _one_norm(scales.sizes) * _one_norm(of_y), _one_norm(np.abs(a)) * _one_norm(np.abs(x))
    return [_is_odd_to_invert(bounds, a, scales), error, condition, 4 * gap + bounds.epsilon, plain]


def _cholesky(bounds: Bounds, a: Host, lower: Host) -> list[Host]:
    (is_odd, peak, _), roots = _scan(bounds, a, hermitian=True), np.einsum("iib->ib", lower).real
    error = relative(_norm(a - _times(lower, _adjoint(lower))), _norm(a))
    return [is_odd, error, peak / roots.min(axis=0) ** 2, 2 * np.log(roots).sum(axis=0)]


def _eigenpairs(bounds: Bounds, a: Host, w: Host, v: Host) -> list[Host]:
    (is_odd, _, spread), sizes = _scan(bounds, a, hermitian=True), np.abs(w[:, 0])
    error, of_v = _norm(_times(a, v) - v * w[:, 0]), _gap_to_identity(_times(_adjoint(v), v)) / len(a) ** 0.5
    bound = 2 * (error + bounds.epsilon * sizes.max(axis=0))
    return [is_odd | _is_swamped(bounds, spread, sizes), relative(error, _norm(a)), of_v, bound]


def _triplets(bounds: Bounds, a: Host, u: Host, s: Host, vh: Host) -> list[Host]:
    (is_odd, _, spread), values, root = _scan(bounds, a, hermitian=False), s[:, 0], len(s) ** 0.5
    error, norm, largest = _norm(a - _times(u * values, vh)), _norm(a), values[0]
    of_u, of_v = (_gap_to_identity(_times(one, _adjoint(one))) / root for one in (_adjoint(u), vh))
    bound = largest * (of_u + of_v) * root + 2 * (error + bounds.epsilon * largest)
    rank = (values > max(a.shape[:2]) * bounds.epsilon * largest).sum(axis=0)
    is_odd |= _is_swamped(bounds, spread, values)
    return [is_odd, relative(error, norm), of_u, of_v, bound, largest / values[-1], rank, largest, norm]


class CpuSweeps(Sweeps):
    judge_solution = _judging(_solution)
    judge_inverse = _judging(_inverse)
    judge_cholesky = _judging(_cholesky)
    judge_eigenpairs = _judging(_eigenpairs)
    judge_triplets = _judging(_triplets)

    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays

    def largest_order(self, kernel: str | None) -> int:
        return 64

    def solve(self, a: Array, b: Array) -> tuple[Array, Figures]:
        def of_piece(own: Array, rhs: Array) -> tuple[Host, Host]:
            matrix, columns = _across(own), _across(rhs)
            scales, y = _scaled_inverse(matrix)
            first, last = scales.rows, scales.columns.swapaxes(0, 1)
            x = last * _times(y, first * columns)
            for _ in range(2):  # An inverse is not backward stable, and these steps make it so.
                x += last * _times(y, first * (columns - _times(matrix, x)))
            return _along(x).astype(a.dtype), _one_norm(scales.sizes) * _one_norm(np.abs(y))

        self._note_inverse(a)
        x, conditions = _in_pieces(of_piece, a, b)
        return x, conditions

    def inverse(self, a: Array) -> Array:
        def of_piece(own: Array) -> list[Host]:
            scales, y = _scaled_inverse(_across(own))
            return [_along(y * scales.columns.swapaxes(0, 1) * scales.rows.swapaxes(0, 1)).astype(a.dtype)]

        self._note_inverse(a)
        return _in_pieces(of_piece, a)[0]

    def cholesky(self, a: Array) -> Array:
        self._note("cholesky")
        return _in_pieces(functools.partial(_or_nan, np.linalg.cholesky), a)[0].astype(a.dtype, copy=False)

    def eigh(self, a: Array) -> tuple[Array, Array]:
        def of_piece(own: Array) -> tuple[Host, Host]:
            w, v = _or_nan(np.linalg.eigh, own)
            self._arrays.normalize_phases(v)
            return w[:, :, None].astype(real_type(a.dtype)), v.astype(a.dtype, copy=False)

        self._note("eigh")
        w, v = _in_pieces(of_piece, a)
        return w, v

    def svd(self, a: Array) -> tuple[Array, Array, Array]:
        def of_piece(own: Array) -> tuple[Host, ...]:
            # LAPACK can loop for ever on Inf.
            u, s, vh = _or_nan(
                functools.partial(np.linalg.svd, full_matrices=False), np.nan_to_num(own, posinf=0, neginf=0)
            )
            v = vh.swapaxes(1, 2).conj()
            self._arrays.normalize_phases(v, u)
            return (
                u.astype(a.dtype),
                s[:, :, None].astype(real_type(a.dtype)),
                v.swapaxes(1, 2).conj().astype(a.dtype),
            )

        self._note("svd")
        u, s, vh = _in_pieces(of_piece, a)
        return u, s, vh

    def verdict(self, figures: Figures, limits: Sequence[float]) -> tuple[Host, Host]:
        judged = figures[: len(limits)]
        passes = (judged <= np.array(limits)[:, None]).all(axis=0)
        return np.flatnonzero(~passes), judged.max(axis=1, where=passes, initial=0)

    def _note_inverse(self, a: Array) -> None:
        self._arrays.routines["numpy.linalg.inv" if a.shape[1] > _TINY else "elimination"] = None

    def _note(self, function: str) -> None:
        self._arrays.routines[f"numpy.linalg.{function}"] = None


def _scaled_inverse(a: Host) -> tuple[_Equilibrated, Host]:
    scales = _equilibrated(a)
    scaled = a * scales.rows * scales.columns
    if len(a) <= _TINY:
        return scales, _by_elimination(scaled)
    return scales, _across(_or_nan(np.linalg.inv, _along(scaled))[0])


def _by_elimination(a: Host) -> Host:
    """The inverse, by LU with partial pivoting on all members at once. A zero pivot gives NaN or Inf."""
    n = len(a)
    rows = list(np.concatenate([a, np.broadcast_to(np.eye(n)[:, :, None], a.shape)], axis=1))
    for k in range(n):  # Each row loses its first entry in each step.
        for other in range(k + 1, n):
            is_larger = np.abs(rows[other][0]) > np.abs(rows[k][0])
            pair = rows[k], rows[other]
            rows[k], rows[other] = np.where(is_larger, *pair[::-1]), np.where(is_larger, *pair)
        rows[k] = rows[k][1:] / rows[k][0]
        for other in range(k + 1, n):
            rows[other] = rows[other][1:] - rows[other][0] * rows[k]
    inverse = np.array([row[-n:] for row in rows])
    for k in reversed(range(n)):
        for later in range(k + 1, n):
            inverse[k] -= rows[k][later - k - 1] * inverse[later]
    return inverse
