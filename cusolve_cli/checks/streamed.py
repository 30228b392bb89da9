"""The checks of a matrix that streams. They read it again, and the long arrays from where they were written.

All are exact and in double. An answer may hold hints, such as a scale, and none can make a wrong one pass.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from cusolve_cli.backends.layout import Array, Host, double_type, relative, transposed, unit_scale
from cusolve_cli.backends.operand import DenseOperand, long_product, product, residual
from cusolve_cli.checks.measure import DIGITS_LEFT, lost_digits
from cusolve_cli.problem import Answer, Check, Findings
from cusolve_cli.streams import Block, Stream
from cusolve_cli.streams.row_file import RowFile

Sums = dict[str, Any]


def _totals(stream: Stream, step: Any) -> Sums:
    """What a pass finds, added over the blocks. What is called a length is added as lengths are."""
    totals: Sums = {}
    for found in stream.each(step):
        for name, value in found.items():
            totals[name] = (np.hypot if name.startswith("length") else np.add)(totals.get(name, 0), value)
    return totals


def _limit(stream: Stream) -> float:
    """Sums over the rows go in runs and by a tree, so the limit has only the root of their number."""
    limit = min(30 * max(stream.width, math.sqrt(stream.length), 10) * stream.epsilon, 1e-3)
    return max(limit, 10 * (stream.options.tol or 0))


def _orthogonality(stream: Stream, name: str, gram: Host) -> Check:
    size = gram.shape[1]
    error = np.linalg.norm(gram - np.eye(size), axis=(1, 2)) / math.sqrt(max(size, 1))
    return Check(f"orthogonality of {name}", error, _limit(stream))


def _gram(block: Block, a: Array) -> Host:
    return block.backend.download(long_product(block.backend, a, a))


def _small_gram(stream: Stream, a: Host) -> Host:
    on_device = stream.backend.upload(a.astype(double_type(a.dtype)))
    return stream.backend.download(stream.backend.matmul(on_device, on_device, adjoint_a=True))


def check_factors(stream: Stream, answer: Answer) -> Findings:
    q, r = answer.arrays["Q"], answer.arrays["R"]
    long, small = (r, transposed(q)) if stream.is_wide else (q, r)
    found = _totals(stream, partial(_measure_factors, long, small, not stream.is_wide))
    error, size = (np.hypot.reduce(found[name], axis=1) for name in ("length of error", "length of A"))
    gram = _small_gram(stream, q) if stream.is_wide else found["gram"]
    checks = [Check("reconstruction", relative(error, size), _limit(stream))]
    return Findings([*checks, _orthogonality(stream, "Q", gram)])


def _measure_factors(long: RowFile, small: Host, with_gram: bool, block: Block) -> Sums:
    backend, rows = block.backend, block.read(long)
    gap = product(backend, rows, backend.upload(small), in_runs=False)
    backend.copy(block.a, into=gap, row_scale=-1, add=True)
    found = {"length of error": backend.lengths(gap), "length of A": backend.lengths(block.a)}
    return found | ({"gram": _gram(block, rows)} if with_gram else {})


def check_svd(stream: Stream, answer: Answer) -> Findings:
    """With T = L·S·W and a square W, the columns of T·Wᴴ must be orthogonal, with the lengths S.

    That holds each value to ε·σ₁, kept or not, and so none was missed. Those that are kept must be L·S.
    """
    arrays, names = answer.arrays, ("Vh", "U") if stream.is_wide else ("U", "Vh")
    long, w = arrays.get(names[0]), arrays["other vectors"]
    if long:
        w = np.concatenate([transposed(arrays["U"]) if stream.is_wide else arrays["Vh"], w], axis=1)
    values = np.concatenate([arrays["S"], arrays["other values"]], axis=1).astype(float)
    largest, count = values.max(axis=1), arrays["S"].shape[1]
    scale, is_whole = unit_scale(largest), long is not None and count == stream.width
    scaled = values * scale
    v = transposed(w).conj().astype(double_type(w.dtype))
    found = _totals(stream, partial(_measure_triplets, v * scale, long, scaled[:, :count], is_whole))
    size, limit, checks = np.sqrt(found["squares"]), _limit(stream), []
    if long:
        error = relative(np.sqrt(found["error"]), size)
        checks.append(Check("reconstruction" if is_whole else "triplet residual", error, limit))
        checks.append(_orthogonality(stream, names[0], found["gram"]))
    if not is_whole:
        # An error E in T changes entry [i, j] by about E·(σᵢ + σⱼ).
        means = (scaled[0] + np.sqrt(found["images"][0].diagonal().real)) / 2
        gaps = relative(np.abs(found["images"][0] - np.diag(scaled[0] ** 2)), means + means[:, None])
        is_unordered = scaled[0, count:].max(initial=0) > scaled[0, :count].min(initial=np.inf)
        checks.append(
            Check(
                "singular values",
                relative(np.linalg.norm(gaps[None], axis=(1, 2)), size) + is_unordered,
                limit,
            )
        )
    checks.append(_orthogonality(stream, names[1], _small_gram(stream, v)))
    bound = 2 * (sum(check.values for check in checks) * size / scale + stream.epsilon * largest)
    return Findings(checks, {"error_bound": bound}, _lost_to_scaling(stream, values, count, w))


def _measure_triplets(v: Host, long: RowFile | None, values: Host, is_whole: bool, block: Block) -> Sums:
    backend, images = block.backend, block.times(v)
    if is_whole:
        found = {"squares": backend.magnitudes(images, "squares", "matrix")}
    else:
        found = {"images": _gram(block, images)}
        found["squares"] = found["images"].trace(axis1=1, axis2=2).real
    if long is None:
        return found
    rows, gap = block.read(long), images[:, :, : long.columns]
    backend.copy(rows, into=gap, column_scale=-values, add=True)
    return found | {"error": backend.magnitudes(gap, "squares", "matrix"), "gram": _gram(block, rows)}


def _lost_to_scaling(stream: Stream, values: Host, count: int, w: Host) -> list[tuple[int, str]]:
    """As in memory: a warning if uneven columns leave a kept value few digits."""
    share, error = stream.epsilon**DIGITS_LEFT, stream.epsilon * values.max()
    lengths = np.hypot.reduce(np.abs(values[0, :, None] * w[0]), axis=0)
    is_uneven = lengths.min(where=lengths > 0, initial=np.inf) < share * lengths.max()
    is_lost = (
        is_uneven and not stream.options.energy and error > share * values[0, :count].min(initial=np.inf)
    )
    return [(0, lost_digits(error))] if is_lost else []


def check_solution(stream: Stream, answer: Answer) -> Findings:
    """The figures of `checks/solve.py`, for a ridge too."""
    measure = _errors_of_least_norm if stream.is_wide else _errors_of_least_squares
    name, errors, norms = measure(stream, answer)
    limit = 30 * stream.epsilon + (0 if answer.cutoff is None else answer.cutoff)
    return Findings([Check(name, errors.max(axis=1), limit)], {"residual_norm": norms})


def _errors_of_least_squares(stream: Stream, answer: Answer) -> tuple[str, Host, Host]:
    """‖Aᴴr‖ / (‖A‖(‖A‖‖x‖ + ‖b‖)) on unit columns. Any direction gives a lower bound on ‖A‖."""
    x, scale, direction = (answer.arrays[name] for name in ("X", "scale", "longest direction"))
    ridge = stream.options.ridge or 0
    found, root = _totals(stream, partial(_measure_fit, x, scale, direction)), math.sqrt(ridge)
    lengths = np.hypot(found["length of A"], root)
    lengths = np.where(lengths > 0, lengths, 1)[:, :, None]
    image = np.hypot(found["length of image"], root * _lengths(direction))
    norm = np.fmax(relative(image, _lengths(direction * lengths)), 1)
    slope = _lengths((found["gradient"] - ridge * scale[:, None] * x) / lengths) / scale
    of_b = found["length of B"] * (found["length of A"] / lengths[:, :, 0]).max()
    errors = relative(slope, norm * (norm * _lengths(x * lengths) + of_b))
    return "least-squares optimality", errors, found["length of residual"]


def _measure_fit(x: Host, scale: Host, direction: Host, block: Block) -> Sums:
    backend, a = block.backend, DenseOperand(block.backend, block.a)
    r = residual(a, backend.upload(x), block.b)
    parts = {"A": block.a, "B": block.b, "residual": r, "image": block.times(direction)}
    found = {f"length of {name}": backend.lengths(part) for name, part in parts.items()}
    return found | {"gradient": backend.download(a.times(backend.copy(r, column_scale=scale), adjoint=True))}


def _errors_of_least_norm(stream: Stream, answer: Answer) -> tuple[str, Host, Host]:
    """Each equation must hold. If a ridge or the rank forbids that, a second pass finds the gradient."""
    x, b, ridge = answer.arrays["X"], stream.b, stream.options.ridge or 0
    assert b is not None
    found = _totals(stream, partial(_measure_product, x))
    r, rows, of_x = b - found["product"], found["length of A"], found["length of X"]
    if not (ridge or np.any(answer.cutoff)):
        errors = relative(np.abs(r), rows[:, :, None] * of_x[:, None] + np.abs(b)).max(axis=1)
        return "backward error", errors, _lengths(r)
    of_a = np.hypot.reduce(rows[0])
    norm = np.hypot(of_a, math.sqrt(ridge)) or 1.0
    slope = _totals(stream, partial(_measure_gradient, x, r / norm, ridge / norm))["length"]
    return "least-squares optimality", relative(slope, norm * of_x + _lengths(b) * (of_a / norm)), _lengths(r)


def _measure_product(x: RowFile, block: Block) -> Sums:
    backend, rows = block.backend, block.read(x)
    image = product(backend, block.a, backend.copy(rows, conjugate=True), adjoint=True)
    lengths = {"length of A": backend.lengths(block.a), "length of X": backend.lengths(rows)}
    return lengths | {"product": backend.download(image).conj()}


def _measure_gradient(x: RowFile, r: Host, ridge: float, block: Block) -> Sums:
    """The conjugate of Aᴴr − ridge·x."""
    gradient = block.times(r.conj())
    block.backend.copy(block.read(x), into=gradient, conjugate=True, row_scale=-ridge, add=True)
    return {"length": block.backend.lengths(gradient)}


def _lengths(a: Host) -> Host:
    return np.asarray(np.hypot.reduce(np.abs(a).astype(float), axis=1))
