"""Each back end's array operations give what plain NumPy gives, in every layout and across tile edges."""

import numpy as np
import pytest
from combinations import DEVICES, alternating
from dense.matrices import DTYPES, adjoint, eps, gaussian, wide

from cusolve_cli.backends.layout import unit_scale

SHAPES = [
    (1, 1, 1),
    (3, 1, 40),
    (2, 45, 1),
    (5, 33, 31),
    (1, 400, 1100),
    (1, 5000, 3),
    (1, 3, 5000),
    (300, 4, 4),
]


def layouts(backend, a):
    """The same values in C order, in column order, and as part of a larger stack."""
    yield backend.upload(a)
    yield backend.upload(np.ascontiguousarray(a.swapaxes(1, 2))).swapaxes(1, 2)
    yield backend.upload(np.pad(a, ((0, 0), (1, 2), (3, 1)), constant_values=np.nan))[:, 1:-2, 3:-1]


@alternating(device=DEVICES, shape=SHAPES, dtype=DTYPES)
def test_copy_gathers_scales_and_converts(backend, shape, dtype):
    a, rng, (batch, m, n) = gaussian(shape, dtype), np.random.default_rng(0), shape
    members, rows, columns = (
        rng.integers(0, batch, batch),
        rng.integers(0, m, (batch, m)),
        rng.integers(0, n, (1, n)),
    )
    down, across = gaussian((batch, m), "complex128"), gaussian((1, n))
    expected = a[members[:, None, None], rows[:, :, None], columns[:, None, :]].conj()
    expected = expected * down[:, :, None] * across[:, None, :]
    for stack in layouts(backend, a):
        assert np.array_equal(backend.download(backend.copy(stack)), a)
        recipe = {
            "members": members,
            "rows": rows,
            "columns": columns,
            "row_scale": down,
            "column_scale": across,
        }
        out = backend.copy(stack, np.dtype("complex128"), conjugate=True, **recipe)
        np.testing.assert_allclose(backend.download(out), expected, rtol=1e-14)
        backend.copy(stack, into=out, row_scale=-2, add=True)
        np.testing.assert_allclose(backend.download(out), expected - 2 * a, atol=1e-13)
        assert np.array_equal(
            backend.download(backend.copy(stack, np.dtype("float32"))), a.real.astype("float32")
        )


@pytest.mark.parametrize("n", [1, 33, 400])
@pytest.mark.parametrize("part", ["lower", "upper"])
def test_copy_mirrors_one_triangle_and_never_reads_the_other(backend, n, part):
    a = gaussian((2, n, n), "complex128")
    kept = np.tril(a) if part == "lower" else np.triu(a)
    strict = (kept * (1 - np.eye(n))).swapaxes(1, 2)
    for stack in layouts(backend, np.where(kept == 0, np.nan, kept)):
        for mirror, other in ((None, 0), ("plain", strict), ("conjugate", strict.conj()), ("skew", -strict)):
            assert np.array_equal(
                backend.download(backend.copy(stack, part=part, mirror=mirror)), kept + other
            )


def test_unit_scale_is_the_power_of_two_that_brings_a_size_near_one():
    sizes = np.array([0.5, 0.99, 1, 3, 1e-300, 1e300, 0, np.inf, np.nan, -np.nan, 5e-324, 1.7e308])
    assert np.log2(unit_scale(sizes)).tolist() == [0, 0, -1, -2, 996, -997, 0, 0, 0, 0, 1020, -1020]


def test_a_zero_scale_removes_nan(backend):
    stack = backend.upload(np.array([[[np.nan, 1.0], [np.inf, 2.0]]]))
    assert backend.download(backend.copy(stack, column_scale=np.array([[0, 3]]))).tolist() == [
        [[0, 3], [0, 6]]
    ]


@alternating(device=DEVICES, shape=SHAPES, dtype=DTYPES)
def test_magnitudes_reduce_each_axis(backend, shape, dtype):
    a = gaussian(shape, dtype)
    down, across = np.abs(gaussian(shape[:2])), np.abs(gaussian((shape[0], shape[2]), seed=1))
    sizes = np.abs(wide(a)) * down[:, :, None] * across[:, None, :]
    for stack in layouts(backend, a):
        for per, axis in (("row", 2), ("column", 1), ("matrix", (1, 2))):
            for kind, expected in (
                ("max", sizes.max(axis)),
                ("sum", sizes.sum(axis)),
                ("squares", (sizes**2).sum(axis)),
            ):
                np.testing.assert_allclose(
                    backend.magnitudes(stack, kind, per, down, across), expected, rtol=1e-12
                )
    a[-1, -1, -1] = np.nan
    assert np.isfinite(backend.magnitudes(backend.upload(a), "max", "matrix")).tolist() == [True] * (
        shape[0] - 1
    ) + [False]


@pytest.mark.parametrize("n", [2, 33, 400])
def test_triangles_finds_one_stray_entry_anywhere(backend, n):
    g = gaussian((n, n), "complex128")
    stack = np.stack([np.tril(g), np.triu(g), g + adjoint(g), g + g.T])
    assert (backend.triangles(backend.upload(stack), np.ones((4, n)), 1e-14) == np.eye(4)).all()
    for i, j in ((n - 1, 0), (1, 0), (n - 1, n - 2)):
        broken = stack.copy()
        broken[0, j, i] = broken[1, i, j] = 1e-300
        broken[2:, i, j] += 1e-12
        for layout in layouts(backend, broken):
            assert not backend.triangles(layout, np.ones((4, n)), 1e-14).any()


@alternating(
    device=DEVICES,
    sizes=[(1, 1, 1, 1), (3, 5, 1, 4), (2, 1, 7, 1), (1, 90, 80, 70), (9, 70, 80, 90)],
    dtype=DTYPES,
)
def test_matmul_takes_any_layout_and_adjoint(backend, sizes, dtype):
    batch, m, inner, n = sizes
    a, b = gaussian((batch, m, inner), dtype), gaussian((batch, inner, n), dtype, seed=1)
    for flip_a, flip_b in ((False, False), (True, False), (False, True)):
        for left in layouts(backend, np.ascontiguousarray(adjoint(a)) if flip_a else a):
            for right in layouts(backend, np.ascontiguousarray(adjoint(b)) if flip_b else b):
                out = backend.matmul(left, right, adjoint_a=flip_a, adjoint_b=flip_b)
                backend.matmul(left, right, adjoint_a=flip_a, adjoint_b=flip_b, factor=-3, add_to=out)
                np.testing.assert_allclose(
                    backend.download(out), -2 * wide(a) @ b, atol=100 * inner * eps(dtype)
                )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 9, 9), (2, 40, 300)], ids=str)
def test_swap_rows_makes_each_swap_in_turn_up_to_its_width(backend, shape, dtype):
    a, rng, (batch, m, n) = gaussian(shape, dtype), np.random.default_rng(0), shape
    partners, widths, expected = rng.integers(0, m, (batch, m)), rng.integers(0, n + 1, (batch, m)), a.copy()
    for member, row in np.ndindex(batch, m):
        pair, width = [row, partners[member, row]], widths[member, row]
        expected[member, pair, :width] = expected[member, pair[::-1], :width]
    for index in range(3):
        stack = list(layouts(backend, a.copy()))[index]
        backend.swap_rows(stack, partners, widths)
        assert np.array_equal(backend.download(stack), expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_normalize_phases_turns_the_first_large_entry(backend, dtype):
    a = gaussian((3, 100, 9), dtype) / 100
    a[:, 40], a[:, 70] = -1.9 * np.sign(a[:, 40]), 2
    v, partner = backend.copy(backend.upload(a)), backend.copy(backend.upload(a[:, :7, :5]))
    backend.normalize_phases(v, partner)
    turned = a * np.sign(a[:, 40:41]).conj()
    np.testing.assert_allclose(backend.download(v), turned, atol=10 * eps(dtype))
    np.testing.assert_allclose(backend.download(partner), turned[:, :7, :5], atol=10 * eps(dtype))
    np.testing.assert_allclose(backend.download(v)[:, 40], 1.9, rtol=10 * eps(dtype))
