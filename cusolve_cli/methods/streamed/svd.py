"""The SVD of T from that of its triangle: T = Q·R and R = U·S·W, so T = L·S·W, and only L is long."""

from functools import partial
from typing import Any

import numpy as np

from cusolve_cli.backends.arrays import NEARLY_LARGEST
from cusolve_cli.backends.layout import Host, relative, transposed, unit_scale
from cusolve_cli.backends.operand import product
from cusolve_cli.methods.streamed.reduction import (
    Basis,
    default_cutoff,
    is_mild,
    kept_basis,
    reduce,
    signs,
    top_of,
)
from cusolve_cli.problem import Outcome
from cusolve_cli.selection import kept_triplets
from cusolve_cli.streams import Block, Stream, add_to_rows, column_means
from cusolve_cli.streams.row_file import RowFile

_WHOLE: dict[str, Any] = dict.fromkeys(
    ("largest", "energy", "center", "values_only", "scores", "approximate")
)


def svd(stream: Stream) -> Outcome:
    """The check also gets the values that are not kept, and every row of W that the result lacks."""
    options, dtype = stream.options, stream.dtype
    mean = _center(stream) if options.center else None
    r = reduce(stream, partial(_top_and_means, mean) if isinstance(mean, RowFile) else top_of)
    outcome = stream.in_memory(r, **_WHOLE)
    if not outcome.arrays:
        return outcome
    values, w = outcome.arrays["S"], outcome.arrays["Vh"]
    scaled, count = values * unit_scale(values.max()), stream.width
    outcome.warnings = []  # They are of R's rows.
    cutoff = default_cutoff(stream) * values.max()
    outcome.details["rank"] = (values > cutoff).sum(axis=1)
    given = values.astype(np.finfo(dtype).dtype)
    if options.largest or options.energy:
        outcome.details |= kept_triplets(options, scaled) | ({"spectrum": given} if options.energy else {})
        count = int(outcome.details["kept"][0])
    arrays: dict[str, Any] = {"S": given[:, :count]}
    if not options.values_only:
        arrays = _with_vectors(stream, values[:, :count], w[:, :count], mean, arrays["S"])
    if options.scores:
        arrays["explained"] = relative(scaled[:, :count] ** 2, (scaled**2).sum()).astype(given.dtype)
    if mean is not None:
        arrays["mean"] = mean if isinstance(mean, RowFile) else mean.astype(dtype)
    others = {"other values": given[:, count:], "other vectors": w[:, 0 if options.values_only else count :]}
    outcome.arrays = arrays | others
    return outcome


def _center(stream: Stream) -> Host | RowFile:
    """The first block's mean goes first, so that a mean which dwarfs the spread leaves no rounding."""
    if stream.is_wide:  # Each block has whole columns of A, and is centered as it is read.
        return stream.new_file((stream.length,), stream.dtype)
    rough = stream.first(partial(_sums_over, len(stream.rows_of(0))))
    stream.offsets = (rough,)
    rest = np.asarray(sum(stream.each(partial(_sums_over, stream.length))))
    stream.offsets = (rough, rest)
    return np.asarray(rough + rest)


def _sums_over(count: int, block: Block) -> Host:
    return column_means(block.backend, block.a, count)


def _top_and_means(file: RowFile, block: Block) -> Host:
    assert block.means is not None
    file.write(block.rows.start, block.means.T)
    return top_of(block)


def _with_vectors(
    stream: Stream, values: Host, w: Host, mean: Host | RowFile | None, given: Host
) -> dict[str, Any]:
    options, is_wide, count = stream.options, stream.is_wide, values.shape[1]
    widths = {"long": count} | ({"scores": count} if options.scores and not is_wide else {})
    widths |= {"approximation": stream.width} if options.approximate else {}
    files = {name: stream.new_file((stream.length, n), stream.dtype, is_wide) for name, n in widths.items()}
    basis, peaks = _left_vectors(stream, values, transposed(w).conj()), np.zeros((1, count))
    for found in stream.each(partial(_write, basis, values, w, mean, files, is_wide), basis.reads):
        peaks = np.maximum(peaks, found)
    long = files.pop("long")
    if not is_wide:
        return {"U": long, "S": given, "Vh": w.astype(stream.dtype), **files}
    u = transposed(w) * _normalize_phases(stream, long, peaks[0]).conj()
    scores = {"scores": (u * values[:, None]).astype(stream.dtype)} if options.scores else {}
    return {"U": u.astype(stream.dtype), "S": given, "Vh": long, **scores, **files}


def _left_vectors(stream: Stream, values: Host, v: Host) -> Basis:
    """T·V/S is orthonormal only to ε·σ₁/σ. The Q of T·V is so always, and its R is S to within ε·σ₁."""
    if not values.size or is_mild(stream, values.max() / values.min()):
        return Basis(v / values[:, None])
    basis, r = kept_basis(stream, v * unit_scale(values.max()))
    return basis.times(stream.backend, np.diag(signs(r[0].diagonal()))[None])


def _write(
    basis: Basis,
    values: Host,
    w: Host,
    mean: Host | RowFile | None,
    files: dict[str, RowFile],
    with_peaks: bool,
    block: Block,
) -> Host | float:
    backend, rows = block.backend, basis.rows(block)
    block.write(files["long"], rows)
    peaks = backend.magnitudes(rows, "max", "column") if with_peaks else 0.0
    if len(files) > 1:
        backend.copy(rows, into=rows, column_scale=values)
    if "scores" in files:
        block.write(files["scores"], rows)
    if "approximation" in files:
        rows = product(backend, rows, backend.upload(w), in_runs=False)
        if isinstance(mean, RowFile):
            add_to_rows(backend, transposed(rows), mean.read(block.rows).T)
        elif mean is not None:
            add_to_rows(backend, rows, mean)
        block.write(files["approximation"], rows)
    return peaks


def _normalize_phases(stream: Stream, file: RowFile, peaks: Host) -> Host:
    """Give a wide matrix's vectors the phases that they get in memory. Returns what each was turned by."""
    entries, places = np.zeros(file.columns, file.dtype), np.full(file.columns, -1)
    for span in map(stream.rows_of, range(stream.count)):
        rows = file.read(span)
        is_large = np.abs(rows) >= NEARLY_LARGEST * peaks
        new = np.flatnonzero(is_large.any(axis=0) & (places < 0))
        places[new] = span.start + is_large.argmax(axis=0)[new]
        entries[new] = rows[places[new] - span.start, new]
        if (places >= 0).all():
            break
    turns = signs(entries).conj()
    for span in map(stream.rows_of, range(stream.count)):
        rows, own = file.read(span) * turns, np.flatnonzero((span.start <= places) & (places < span.stop))
        rows[places[own] - span.start, own] = np.abs(entries[own])
        file.write(span.start, rows)
    return np.asarray(turns)
