"""Seeded sparse problems of about n unknowns, for sparse_jobs.py. Each returns A, and a mass or None."""

import functools

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree


def band(size, below, diagonal, above, ends=None):
    """A tridiagonal matrix. `ends` replaces the first and the last entry of its diagonal."""
    middle = np.full(size, diagonal, np.result_type(diagonal, *(ends or ())))
    if ends:
        middle[[0, -1]] = ends
    sides = np.full(size - 1, below), np.full(size - 1, above)
    return sparse.csr_array(sparse.diags_array([sides[0], middle, sides[1]], offsets=[-1, 0, 1]))


def product(*factors):
    return functools.reduce(lambda left, right: sparse.kron(left, right, "csr"), factors)


def on_axis(operator, axis, sides):
    return product(*(operator if k == axis else sparse.eye_array(side) for k, side in enumerate(sides)))


def laplacian(side, dimensions):
    return sum(on_axis(band(side, -1.0, 2.0, -1.0), axis, [side] * dimensions) for axis in range(dimensions))


def convection_diffusion(n):
    """Upwind differences in a wind that circles, with a cell Péclet number of 4."""
    side = round(n ** (1 / 3))
    x, y, z = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j, -1 : 1 : side * 1j].reshape(3, -1)
    a = laplacian(side, 3)
    for axis, speed in enumerate([4 * y * (1 - x**2), -4 * x * (1 - y**2), 1.2 * (1 - z**2)]):
        for sign, difference in ((1, band(side, -1.0, 1.0, 0.0)), (-1, band(side, 0.0, 1.0, -1.0))):
            a += sparse.diags_array(np.maximum(sign * speed, 0)) @ on_axis(difference, axis, [side] * 3)
    return a, None


def helmholtz(n):
    """Ten points a wavelength in a cube with absorbing walls. It is complex symmetric."""
    side, k = round(n ** (1 / 3)), np.pi / 5
    line = band(side, -1.0, 2.0, -1.0, ends=(1 - 1j * k,) * 2)
    return sum(on_axis(line, axis, [side] * 3) for axis in range(3)) - k**2 * sparse.eye_array(side**3), None


def stokes(n):
    """A saddle point on a staggered grid. One pressure is left out, which makes it regular."""
    side, viscous, divergence = round((n / 4) ** (1 / 3)), [], []
    across, along = band(side, -1.0, 2.0, -1.0, ends=(3.0, 3.0)), band(side - 1, -1.0, 2.0, -1.0)
    for component in range(3):
        sides = [side - (axis == component) for axis in range(3)]
        viscous.append(sum(on_axis(along if k == component else across, k, sides) for k in range(3)))
        divergence.append(on_axis(band(side, -1.0, 1.0, 0.0)[:, :-1], component, [side] * 3))
    b = sparse.hstack(divergence, "csr")[:-1]
    return sparse.block_array([[sparse.block_diag(viscous), b.T], [b, None]]), None


def elasticity(n):
    """A steel beam of 4 × 1 × 1 m in trilinear bricks, clamped at one end, with its consistent mass."""
    cells = max(round((n / 12) ** (1 / 3)) - 1, 2)
    h, lame, shear, density = 1 / cells, 121.15e9, 80.77e9, 7800.0

    def integrals(nodes, first):
        """Of the products of two hat functions, by which of the two is differentiated."""
        mixed = band(nodes, 0.5, 0.0, -0.5, ends=(-0.5, 0.5)).toarray()
        plain = band(nodes, h / 6, 2 * h / 3, h / 6, ends=(h / 3,) * 2).toarray()
        both = band(nodes, -1 / h, 2 / h, -1 / h, ends=(1 / h,) * 2).toarray()
        return np.array([[plain, mixed.T], [mixed, both]])[:, :, first:, first:]

    lines = [integrals(4 * cells + 1, 1), integrals(cells + 1, 0), integrals(cells + 1, 0)]
    nodal = product(*(sparse.csr_array(line[0, 0]) for line in lines))
    nodal.sort_indices()
    sides = [line.shape[-1] for line in lines]
    rows, columns = (np.unravel_index(index, sides) for index in nodal.tocoo().coords)
    places = [row * side + column for row, column, side in zip(rows, columns, sides, strict=True)]
    blocks = np.zeros((nodal.nnz, 3, 3))
    for i, j in np.ndindex(3, 3):
        term = np.prod([lines[k][int(k == i), int(k == j)].take(places[k]) for k in range(3)], axis=0)
        blocks[:, i, j] += lame * term
        blocks[:, j, i] += shear * term
        if i == j:
            blocks[:, range(3), range(3)] += shear * term[:, None]
    stiffness = sparse.bsr_array((blocks, nodal.indices, nodal.indptr)).tocsr()
    return stiffness, product(density * nodal, sparse.eye_array(3))


def graph_laplacian(first, second, n):
    links = sparse.csr_array((np.ones(len(first)), (first, second)), shape=(n, n))
    links = ((links + links.T) > 0).astype(float)
    return sparse.diags_array(links.sum(axis=1)) - links, None


def neighbours(n):
    """The graph that joins random points in a box to their eight nearest."""
    points = np.random.default_rng(0).random((n, 3)) * [2, 1, 1]
    return graph_laplacian(np.arange(n).repeat(8), KDTree(points).query(points, 9)[1][:, 1:].ravel(), n)


def hubs(n):
    """A graph with no small separators: each node joins three earlier ones, and prefers the first."""
    later = np.arange(1, n).repeat(3)
    return graph_laplacian(later, (later * np.random.default_rng(0).random(len(later)) ** 2).astype(int), n)


def tidy(matrix):
    """As a simulation would save it: CSR with sorted 32-bit indices."""
    matrix = sparse.csr_array(matrix)
    matrix.sort_indices()
    indices, starts = (part.astype(np.int32, copy=False) for part in (matrix.indices, matrix.indptr))
    return sparse.csr_array((matrix.data, indices, starts), shape=matrix.shape)
