"""Least squares and least norm. The rank, the ridge and `rcond` are those of a small problem in memory."""

from functools import partial

import numpy as np

from cusolve_cli.backends.layout import DOUBLE_EPSILON, Host, transposed, unit_scale
from cusolve_cli.backends.operand import DenseOperand, digits_within
from cusolve_cli.methods.fitting import RCOND_MARGIN, PreciseOperand, precise_difference
from cusolve_cli.methods.streamed.reduction import (
    Basis,
    basis_and_triangle,
    default_cutoff,
    reduce,
    reduce_block,
)
from cusolve_cli.problem import Findings, Outcome, Solver
from cusolve_cli.streams import MOST_PASSES, Block, Stream
from cusolve_cli.streams.row_file import RowFile

# With fewer digits than this, of those that the precision holds, a pass is worth its time.
_SHARE_OF_DIGITS = 0.8
_POWER_STEPS = 3
# The answer's residual grows with the condition, where that of a Q that is kept does not.
_MILD_FOR_LEAST_NORM = 4


def solve(stream: Stream) -> Outcome:
    given = stream.options.rcond
    cutoff = default_cutoff(stream) if given is None else given
    return (_least_norm if stream.is_wide else _least_squares)(stream, cutoff)


def _least_squares(stream: Stream, cutoff: float) -> Outcome:
    top = reduce(stream)
    a, b = top[:, :, : stream.width], top[:, :, stream.width :]
    outcome = stream.in_memory(a, b, rcond=cutoff)
    if not outcome.arrays:
        return outcome
    outcome.solver = fit = _Fit(stream, outcome, a, b)
    if outcome.details.get("digits", np.inf) < _SHARE_OF_DIGITS * digits_within(np.array(stream.epsilon)):
        while fit.can_step(passes_after=1) and fit.step() > outcome.details["rcond"]:
            pass
    return outcome


def _least_norm(stream: Stream, cutoff: float) -> Outcome:
    """A = Rᵀ·Qᵀ, so X = Q̄·z, where z is the answer of least norm for Rᵀ."""
    backend, options, size = stream.backend, stream.options, stream.width
    basis, r = basis_and_triangle(stream, _MILD_FOR_LEAST_NORM)
    # The rank is decided on unit columns, and R's last rows may be only rounding. A rotation evens them out.
    gaussian = np.random.default_rng(0).standard_normal((1, size + 1, size)).astype(r.dtype)
    rotation = reduce_block(backend, backend.upload(gaussian), with_q=True).q
    a = transposed(backend.download(backend.matmul(rotation, backend.upload(r))))
    # As in memory, a cutoff that the user did not give leaves QR the first word.
    tries_qr = options.method == "auto" and options.rcond is None
    outcome = stream.in_memory(a, stream.b, method="qr", rcond=RCOND_MARGIN * cutoff) if tries_qr else None
    if outcome is None or outcome.faults:
        outcome = stream.in_memory(a, stream.b, rcond=cutoff)
    if not outcome.arrays:
        return outcome
    z = outcome.arrays["X"]
    x = stream.new_file((stream.length, z.shape[2]), stream.dtype)
    scale = unit_scale(np.abs(z).max(axis=1))  # R⁻¹·z could leave the range.
    basis = basis.times(backend, (transposed(backend.download(rotation)) @ (z * scale)).conj())
    stream.run(partial(_write_x, basis, 1 / scale, x), basis.reads)
    outcome.arrays, outcome.solver = {"X": x}, _Unrefined(stream, outcome)
    return outcome


def _write_x(basis: Basis, scale: Host, file: RowFile, block: Block) -> None:
    rows = basis.rows(block)
    block.write(file, block.backend.copy(rows, into=rows, conjugate=True, column_scale=scale))


class _Unrefined(Solver):
    def __init__(self, stream: Stream, outcome: Outcome) -> None:
        self._stream, self._outcome = stream, outcome

    def refine(self, errors: Host) -> bool:
        return False

    def conclude(self, errors: Host, residual_norms: Host) -> Findings:
        """The small problem's digits take its triangle as exact. The check says how far that is from so."""
        outcome = self._outcome
        excess = (errors - (0 if outcome.cutoff is None else outcome.cutoff)) / (
            RCOND_MARGIN * DOUBLE_EPSILON
        )
        digits = outcome.details["digits"] - np.ceil(np.log10(np.fmax(excess, 1)))
        most = digits_within(np.array(self._stream.epsilon))
        return Findings(details={"digits": digits.clip(0, most).astype(int)})


class _Fit(_Unrefined):
    """X, and steps by the seminormal equations. Each takes a pass, and forms Aᴴr in more than double."""

    def __init__(self, stream: Stream, outcome: Outcome, a: Host, b: Host) -> None:
        super().__init__(stream, outcome)
        backend, self._ridge = stream.backend, stream.options.ridge or 0
        damped = np.concatenate([np.sqrt(self._ridge) * np.eye(stream.width)[None], a], axis=1)
        self._r = backend.copy(backend.upload(reduce_block(backend, backend.upload(damped)).top))
        self._x, self._lengths = outcome.arrays["X"], backend.lengths(self._r)[:, :, None]
        self._scale = unit_scale(backend.lengths(backend.upload(b)))
        outcome.details["refinements"] = 0
        # The check takes these as hints, which can make it neither pass a wrong X nor overflow.
        hints = {"scale": self._scale, "longest direction": _longest_direction(damped, self._lengths)}
        outcome.arrays = {"X": self._x.astype(stream.dtype), **hints}

    def can_step(self, passes_after: int) -> bool:
        outcome = self._outcome
        has_exact = not np.any(outcome.cutoff) and np.all(
            outcome.details["rcond"] > RCOND_MARGIN * DOUBLE_EPSILON
        )
        return bool(has_exact) and self._stream.passes + passes_after < MOST_PASSES

    def refine(self, errors: Host) -> bool:
        is_worthwhile = errors.max() > 20 * self._stream.epsilon and self.can_step(passes_after=1)
        return bool(is_worthwhile and self.step())

    def step(self) -> float:
        """Returns its size, relative to X."""
        stream, backend = self._stream, self._stream.backend
        total = -self._ridge * self._scale[:, None] * self._x
        lost = np.zeros_like(total)
        for terms in stream.each(partial(_gradient_terms, self._x, self._scale)):
            for term in terms:  # They cancel only over all the blocks, so their sum is compensated.
                before, total = total, total + term
                taken = total - before
                lost += (before - (total - taken)) + (term - taken)
        solved = backend.copy(backend.upload(total + lost))
        for adjoint in (True, False):
            backend.trsm(self._r, solved, lower=False, adjoint=adjoint)
        change = backend.download(solved) / self._scale[:, None]
        self._x = self._x + change
        self._outcome.arrays["X"] = self._x.astype(stream.dtype)
        self._outcome.details["refinements"] += 1
        sizes = [np.abs(one * self._lengths).max(axis=1) for one in (change, self._x)]
        return float(np.nan_to_num(sizes[0] / sizes[1]).max())


def _gradient_terms(x: Host, scale: Host, block: Block) -> list[Host]:
    """Arrays that add up to Aᴴ(B − A·X)·scale."""
    backend, a = block.backend, DenseOperand(block.backend, block.a)
    precise = PreciseOperand(a)
    fit = precise.terms(backend.upload(x))
    r = precise_difference(backend, block.b, fit)
    rest = backend.copy(precise_difference(backend, block.b, [r, *fit]), column_scale=scale)
    terms = [*precise.terms(backend.copy(r, column_scale=scale), adjoint=True), a.times(rest, adjoint=True)]
    return [backend.download(term) for term in terms]


def _longest_direction(a: Host, lengths: Host) -> Host:
    """About the x that A stretches most, once its columns have unit length."""
    lengths = np.where(lengths > 0, lengths, 1)
    unit, x = a / transposed(lengths), np.random.default_rng(0).standard_normal(lengths.shape)
    for _ in range(_POWER_STEPS):
        x = transposed(unit).conj() @ (unit @ x)
    return np.asarray(x / (np.linalg.norm(x) or 1) / lengths)
