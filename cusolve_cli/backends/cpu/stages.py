"""The two-stage eigensolver's kernels in plain NumPy. They are slow, and the GPU's are held to them."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cusolve_cli.backends.layout import Array, DType, Host, transposed
from cusolve_cli.backends.stages import SECULAR, Level, Stages, Wall

_FLOOR, _TOLERANCE = SECULAR["FLOOR"], SECULAR["TOLERANCE"]


class CpuStages(Stages):
    def factor_panel(self, panel: Array, copies: tuple[Array, Array, Array]) -> Array:
        a, y = panel[0], np.zeros_like(panel[0])
        for j in range(self.width):
            y[j:, j] = v = _reflect_columns(a[j:, j:])
            a[j + 1 :, j] = v[1:]
        for copy in copies:
            copy[0] = y
        products = y.conj().T @ y
        return np.asfortranarray(np.triu(products, 1) + np.diag(products.diagonal().real / 2))[None]

    def chase(self, band: Array, order: int, wall: Wall, reflectors: Array) -> None:
        width, size = self.width, band.shape[2] - 1
        # With this leading dimension, the band is addressed as the whole matrix would be.
        a = np.lib.stride_tricks.as_strided(
            band, (size, size), (band.itemsize, band.strides[2] - band.itemsize)
        )
        for sweep in range(order - 1):
            v = np.zeros(1, band.dtype)
            for step, top in enumerate(range(sweep + 1, order, width)):
                rows = slice(top, top + width)
                bulge, lower = a[rows, top - len(v) : top], np.tril(a[rows, rows], -1)
                if step:
                    bulge -= np.outer(bulge @ v, _tau(v) * v.conj())
                v = _reflect_columns(bulge)
                tile = lower + lower.conj().T + np.diag(a[rows, rows].diagonal().real)
                q = _tau(v) * (tile @ v)
                q -= _tau(v) / 2 * np.vdot(v, q).real * v
                tile -= np.outer(v, q.conj()) + np.outer(q, v.conj())
                np.copyto(a[rows, rows], tile, where=np.tri(width, dtype=bool))
                if reflectors is not None:
                    reflectors[wall.quarter(sweep // width, step), :, sweep % width] = v

    def merge(self, level: Level, couplings: Array, spectra: Array) -> tuple[Array, Any]:
        merged, vectors = np.zeros_like(spectra), []
        for start, middle, stop in _blocks(level):
            (values, firsts, lasts), is_left = spectra[0, start:stop].T, np.arange(start, stop) < middle
            order = np.argsort(values, kind="stable")
            z = np.where(is_left, lasts, firsts)[order]
            rho = max(couplings[0, middle - 1, 0] if middle < stop else 0, _FLOOR)
            equation = _Secular(values[order], np.copysign(np.maximum(np.abs(z), _FLOOR), z), rho)
            new_values, sorted_rows = equation.eigenpairs()
            vectors.append(sorted_rows[np.argsort(order)])
            ends = np.stack([firsts * is_left, lasts * (~is_left | (middle == stop))]) @ vectors[-1]
            merged[0, start:stop] = np.column_stack([new_values, *ends])
        return merged, vectors

    def merged_vectors(self, level: Level, roots: Any, chosen: Host | None, dtype: DType) -> Array:
        columns = level.size if chosen is None else len(chosen)
        out = transposed(np.zeros((level.count, columns, 2 * level.half), dtype))
        for index, vectors in zip(np.flatnonzero(np.diff(level.bounds[::2])), roots, strict=True):
            vectors = vectors if chosen is None else vectors[:, chosen]
            out[index, : vectors.shape[0], : vectors.shape[1]] = vectors
        return out


def _tau(v: Host) -> Any:
    return 2 / np.vdot(v, v).real


def _reflect_columns(a: Host) -> Host:
    """Applies the reflector that clears the first column below its first entry, and returns its v."""
    negligible = 1e-30 if a.dtype.char in "fF" else 1e-200
    head, v = a[0, 0], a[:, 0].copy()
    tail = np.vdot(v[1:], v[1:]).real
    scale, beta = 0, -head
    if tail >= negligible:
        size = abs(head) if abs(head) ** 2 >= negligible else 0
        phase, length = head / size if size else 1, math.sqrt(size**2 + tail)
        scale, beta = np.conj(phase) / (size + length), -length * phase
    v *= scale
    v[0] = 1
    a -= np.outer(_tau(v) * v, v.conj() @ a)
    a[0, 0], a[1:, 0] = beta, 0
    return v


def _blocks(level: Level) -> Iterator[tuple[int, int, int]]:
    """The start, middle and stop of each block that is not empty."""
    bounds = level.bounds.tolist()
    return (
        block for block in zip(bounds[:-1:2], bounds[1::2], bounds[2::2], strict=True) if block[0] < block[2]
    )


class _Secular(NamedTuple):
    """diag(poles) + rho·z·zᵀ. Its eigenvalues are the roots of 1/rho + Σ zᵢ²/(poleᵢ − λ)."""

    poles: Host
    z: Host
    rho: float

    def eigenpairs(self) -> tuple[Host, Host]:
        poles, places = self.poles, np.arange(len(self.poles))
        apart = (poles[:, None] - poles) + (places[:, None] - places) * SECULAR["SPACING"]
        gaps = np.append(apart.diagonal(-1), SECULAR["BEYOND"] * self.rho)
        origins, offsets = self._roots(apart, gaps)
        from_roots = apart[:, origins] - offsets
        # The z for which the computed roots are exact, so that the vectors are orthogonal (Gu and Eisenstat).
        beside = np.column_stack([apart, np.full(len(poles), -self.rho)])
        divisors = np.where(places < places[:, None], beside[:, :-1], beside[:, 1:])
        vectors = np.copysign(np.sqrt((from_roots / divisors).prod(axis=1)), self.z)[:, None] / from_roots
        is_noise = np.where(offsets > 0, offsets, gaps + offsets) < SECULAR["NOISE"]
        values = np.where(is_noise, poles, poles[origins] + offsets).clip(poles, np.append(poles[1:], np.inf))
        return values, vectors / np.linalg.norm(vectors, axis=0)

    def _roots(self, apart: Host, gaps: Host) -> tuple[Host, Host]:
        """Each as the nearer of its two poles, and its offset from that."""
        places = np.arange(len(gaps))
        is_below, is_open = places[:, None] <= places, np.ones(len(gaps), bool)
        origins, sides, t = places, np.ones(len(gaps)), gaps / 2
        low, high = np.full(len(gaps), SECULAR["NEAREST"]), t
        for turn in range(int(SECULAR["MOST_TURNS"])):
            ratios = self.z[:, None] / (apart[:, origins] - sides * t)
            below, above = (np.abs(self.z @ (ratios * half)) for half in (is_below, ~is_below))
            slopes = [(ratios**2 * half).sum(axis=0) for half in (is_below, ~is_below)]
            secular = 1 / self.rho - below + above
            if turn == 0:
                sides = np.where((secular < 0) & (places < places[-1]), -1.0, 1.0)
                origins = places + (sides < 0)
            excess = sides * secular
            is_open &= np.abs(excess) > _TOLERANCE * (1 / self.rho + below + above)
            low, high = np.where(excess > 0, low, t), np.where(excess > 0, t, high)
            # The two sums are each matched by one pole, which leaves a quadratic.
            near, far = np.where(sides > 0, slopes, slopes[::-1]) * [t, gaps - t]
            rest, own, other = excess + near - far, near * t, far * (gaps - t)
            total, root = (
                rest * gaps + own + other,
                np.sqrt((rest * gaps - own + other) ** 2 + 4 * own * other),
            )
            step = np.where(total > 0, 2 * own * gaps / (total + root), (total - root) / (2 * rest))
            is_open &= ~(np.abs(step - t) <= _TOLERANCE * t)
            is_quick = (low < step) & (step < high) & (turn < SECULAR["QUICK_TURNS"] or turn % 2 == 0)
            step = np.where(is_quick, step, np.sqrt(low * high))
            is_open &= (low < step) & (step < high)
            if not is_open.any():
                break
            t = np.where(is_open, step, t)
        return origins, sides * t
