"""The rows of peers.py: each one's matrix, its call and its target, and the residual that judges everyone.

`xp` is CuPy or NumPy, so a matrix is made, and an answer is judged, on the device that is being timed.
"""

from dataclasses import dataclass, field

import numpy as np

SMALL_ORDERS = {
    10**6: 8000,
    500_000: 2000,
    32_768: 600,
    16_384: 512,
    8192: 192,
    4096: 128,
    512: 32,
    256: 40,
    128: 20,
    64: 16,
}
SMALL_STACK = 12
LOW_RANK = 100
FUNCTIONS = ("inv", "pinv", "sqrt", "invsqrt", "polar", "null")


@dataclass(frozen=True)
class Row:
    name: str
    operation: str
    kind: str
    shape: tuple[int, ...]
    target: float | None = None
    """The speed that cusolve should have, as a multiple of the fastest peer's default."""
    options: dict = field(default_factory=dict)
    group: str = "main"
    """The peers run on `main` only. `hard` runs once, and `ranks` is set against another row."""
    against: str | None = None
    scipy_is_quick: bool = False
    dtype: str = "float64"
    whole_call: bool = False
    """The target is for the whole call, with its checks."""


N4, N8, STACK_64, STACK_256 = (4096, 4096), (8192, 8192), (2000, 64, 64), (256, 256, 256)
N16, N32 = (16_384, 16_384), (32_768, 32_768)
TALL = (10**6, 256)
LEVEL = 0.95
ROWS = (
    Row("svd-4096", "svd", "gaussian", N4, 15, whole_call=True),
    Row("svd-8192", "svd", "gaussian", N8, 24, whole_call=True),
    Row("svd-single", "svd", "spectrum 1/i", N4, 9, dtype="float32", whole_call=True),
    Row("svd-uniform", "svd", "uniform", N4, 6),
    Row("svd-graded", "svd", "condition 1e16", N4, 2.3),
    Row("svd-tall", "svd", "gaussian", (500_000, 512), 1),
    Row("svd-stack-64", "svd", "gaussian", STACK_64, 150, scipy_is_quick=True),
    Row("svd-stack-256", "svd", "gaussian", STACK_256, 20),
    Row("svd-largest", "svd_largest", "spectrum 1/i", (16_384, 16_384), 20, {"largest": 32}),
    Row("cholesky-lower", "cholesky", "definite", N8, LEVEL, {"fill": "lower"}, scipy_is_quick=True),
    Row("cholesky-upper", "cholesky_upper", "definite", N8, LEVEL, {"fill": "upper"}),
    Row("lu-packed", "lu", "gaussian", N8, LEVEL, {"packed": True}, scipy_is_quick=True),
    # Here cusolve also splits L from U. The peers keep their faster packed call.
    Row("lu", "lu", "gaussian", N8, LEVEL),
    Row("qr", "qr", "gaussian", N8, LEVEL),
    Row("tall-qr", "qr", "gaussian", TALL, 3, whole_call=True),
    Row("tall-lstsq", "lstsq", "gaussian", TALL, 3, whole_call=True),
    Row("tall-qr-graded", "qr", "condition 1e12", TALL, group="hard"),
    Row("eig-4096", "eig", "symmetric", N4, 1.2, whole_call=True),
    Row("eig", "eig", "symmetric", N8, 1.9, whole_call=True),
    Row("eig-16384", "eig", "symmetric", N16, 2.6, whole_call=True),
    Row("eig-32768", "eig", "symmetric", N32, 2.9, whole_call=True),
    Row("eig-values", "eig_values", "symmetric", N16, 5.5, {"values_only": True}, whole_call=True),
    Row("eig-tenth", "eig_tenth", "symmetric", N16, 4.5, whole_call=True),
    Row("eig-complex", "eig", "hermitian", N8, 1.5, dtype="complex128", whole_call=True),
    Row("eig-stack-64", "eig", "symmetric", STACK_64, LEVEL, scipy_is_quick=True),
    Row("eig-stack-256", "eig", "symmetric", STACK_256, LEVEL),
    Row("solve-stack-64", "solve", "gaussian", STACK_64, 0.3, scipy_is_quick=True, whole_call=True),
    Row("solve-stack-128", "solve", "gaussian", (2000, 128, 128), 0.3, whole_call=True),
    Row("solve-stack-256", "solve", "gaussian", STACK_256, LEVEL, scipy_is_quick=True),
    Row("tiny-solve-4", "solve", "gaussian", (10**6, 4, 4), 1, whole_call=True),
    Row("tiny-solve-4-more", "solve", "gaussian", (8 * 10**6, 4, 4), 3, whole_call=True),
    Row("tiny-solve-16", "solve", "gaussian", (10**5, 16, 16), 0.5, whole_call=True),
    Row("tiny-solve-16-more", "solve", "gaussian", (10**6, 16, 16), 1.5, whole_call=True),
    Row("tiny-eig-3", "eig", "symmetric", (10**6, 3, 3), 3, whole_call=True),
    Row("func-inv", "inv", "gaussian", N8, 0.8, whole_call=True),
    Row("func-sqrt", "sqrt", "definite", N8, 1.6, whole_call=True),
    Row("func-invsqrt", "invsqrt", "definite", N8, 1.6, whole_call=True),
    Row("func-pinv", "pinv", "gaussian", N8, 10, whole_call=True),
    Row("func-polar", "polar", "gaussian", N8, 10, whole_call=True),
    Row("func-null", "null", "an eighth dependent", N8, 10, whole_call=True),
    Row("ranks-stack-64", "svd", "mixed ranks", STACK_64, group="ranks", against="svd-stack-64"),
    Row("ranks-stack-256", "svd", "mixed ranks", STACK_256, group="ranks", against="svd-stack-256"),
    Row("hard-graded", "svd", "condition 1e16", N8, group="hard"),
    Row("hard-rank", "svd", f"rank {LOW_RANK}", N8, group="hard"),
    Row("hard-ones", "svd", "ones", N8, group="hard"),
    Row("hard-zeros", "svd", "zeros", N8, group="hard"),
    Row("hard-huge", "svd", "times 1e200", N8, group="hard"),
    Row("hard-tiny", "svd", "times 1e-200", N8, group="hard"),
)


def small_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*[SMALL_STACK] * (len(shape) - 2), *(SMALL_ORDERS.get(order, order) for order in shape[-2:]))


def make_operands(xp, row: Row, shape: tuple[int, ...]) -> tuple:
    """A, and B for a solve: contiguous, and the same in every run."""
    random = xp.random.RandomState(0)
    a = xp.ascontiguousarray(_matrix(xp, random, row.kind, shape), row.dtype)
    if row.operation == "lstsq":  # A fit that explains nearly all of b.
        return a, a @ random.standard_normal((shape[1], 1)) + random.standard_normal((shape[0], 1))
    return (a, random.standard_normal((*shape[:-1], 1))) if row.operation == "solve" else (a,)


def _matrix(xp, random, kind: str, shape: tuple[int, ...]):
    n = shape[-1]
    if kind in ("ones", "zeros"):
        return getattr(xp, kind)(shape)
    if kind == "uniform":
        return random.random_sample(shape)
    g = random.standard_normal(shape)
    if kind == "gaussian":
        return g
    if kind.startswith("times"):
        return g * float(kind.split()[1])
    if kind == "symmetric":
        return g + g.swapaxes(-1, -2)
    if kind == "hermitian":
        return (g + g.T) + 1j * (g - g.T)
    if kind == "definite":
        # The eigenvalues of G + Gᵀ lie within about 2.83·√n of zero.
        return g + g.T + xp.eye(n) * (4 * n**0.5)
    if kind == f"rank {LOW_RANK}":
        return g[:, :LOW_RANK] @ g[-LOW_RANK:]
    if kind == "an eighth dependent":
        count = n // 8
        g[:, n - count :] = (g[:, :count] + g[:, count : 2 * count]) / 2
        return g
    if kind == "mixed ranks":
        ranks = np.linspace(0, n, shape[0]).round()
        kept = (np.arange(n) < ranks[:, None, None]).astype(float)
        return (g * xp.asarray(kept)) @ random.standard_normal(shape)
    if kind == "condition 1e12":
        return g @ (xp.asarray(np.logspace(0, -12, n))[:, None] * xp.linalg.qr(g[:n])[0])
    spectrum = {"condition 1e16": np.logspace(0, -16, n), "spectrum 1/i": 1 / np.arange(1.0, n + 1)}[kind]
    q = xp.linalg.qr(g)[0]
    return (q * xp.asarray(spectrum)) @ q


def errors(xp, operation: str, operands: tuple, answer: tuple) -> tuple[float, float | None]:
    """The relative Frobenius residual, and the loss of orthogonality where there are orthogonal factors."""
    a = operands[0]
    if operation in FUNCTIONS:
        return _function_errors(xp, operation, a, answer)
    if operation == "svd":
        u, s, vh = answer
        scale = float(s.reshape(-1)[0]) or 1.0
        residual = _relative(xp, (u * (s / scale)[..., None, :]) @ vh, a / scale)
        return residual, _orthogonality(xp, u, vh.swapaxes(-1, -2))
    if operation == "svd_largest":
        # Any triplets have a small residual. The known spectrum shows that these are the largest.
        u, s, vh = answer
        known = xp.asarray(1 / np.arange(1.0, len(s) + 1))
        gaps = _relative(xp, a @ vh.T, u * s), _relative(xp, a.T @ u, vh.T * s), _relative(xp, s, known)
        return float(np.max(gaps)), _orthogonality(xp, u, vh.T)
    if operation.startswith("cholesky"):
        lower = xp.tril(answer[0].T if operation == "cholesky_upper" else answer[0])
        return _relative(xp, lower @ lower.T, a), None
    if operation == "lu":
        lower, upper, order = answer if len(answer) == 3 else _unpacked(xp, *answer)
        return _relative(xp, lower @ upper, a[order]), None
    if operation == "qr":
        q, r = answer
        return _relative(xp, q @ xp.triu(r), a), _orthogonality(xp, q)
    if operation == "eig_values":
        norm = _norm(xp, a)
        gaps = float(answer[0].sum() - a.trace()), _norm(xp, answer[0]) - norm
        return float(np.abs(gaps).max() / norm), None
    if operation.startswith("eig"):
        w, v = answer
        gap = a @ v
        gap -= v * w[..., None, :]
        return _norm(xp, gap) / (_norm(xp, a) or 1.0), _orthogonality(xp, v)
    x, b = answer[0], operands[1]
    if operation == "lstsq":
        return _norm(xp, a.T @ (a @ x - b)) / (_norm(xp, a) * _norm(xp, b)), None
    typical_norm = _norm(xp, a) / len(a) ** 0.5
    return _norm(xp, a @ x - b) / (typical_norm * _norm(xp, x) + _norm(xp, b)), None


def _function_errors(xp, function: str, a, answer: tuple) -> tuple[float, float | None]:
    x, n = answer[0], len(a)
    if function == "sqrt":
        return _relative(xp, x @ x, a), None
    if function == "invsqrt":
        return _relative(xp, x @ a @ x, xp.eye(n)), None
    if function == "polar":
        return max(_relative(xp, x @ answer[1], a), _relative(xp, answer[1].T, answer[1])), _orthogonality(
            xp, x
        )
    if function == "null":
        is_whole = x.shape[1] == n // 8
        return (_norm(xp, a @ x) / _norm(xp, a), _orthogonality(xp, x)) if is_whole else (1.0, None)
    return _norm(xp, a @ x - xp.eye(n)) * n**0.5 / (_norm(xp, a) * _norm(xp, x)), None


def _unpacked(xp, packed, swaps) -> tuple:
    order = np.arange(len(packed))
    for row, other in enumerate(swaps.tolist()):
        order[[row, other]] = order[[other, row]]
    return xp.tril(packed, -1) + xp.eye(len(packed)), xp.triu(packed), xp.asarray(order)


def _orthogonality(xp, *factors) -> float:
    losses = []
    for q in factors:
        gap, steps = (q.conj() if q.dtype.kind == "c" else q).swapaxes(-1, -2) @ q, xp.arange(q.shape[-1])
        gap[..., steps, steps] -= 1
        losses.append(_norm(xp, gap) / (gap.size / q.shape[-1]) ** 0.5)
    return float(np.max(losses))


def _relative(xp, found, wanted) -> float:
    return _norm(xp, found - wanted) / (_norm(xp, wanted) or 1.0)


def _norm(xp, a) -> float:
    if xp is np:
        return float(np.linalg.norm(a))
    # CuPy's own reductions take seconds to compile.
    from cupy import cublas

    return float(cublas.nrm2(xp.ascontiguousarray(a).reshape(-1)))
