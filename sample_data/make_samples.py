"""Make the files in this folder: python sample_data/make_samples.py [FOLDER]"""

import gzip
import io
import itertools
import json
import sys
from pathlib import Path

import h5py
import numpy as np
import scipy.io
import scipy.sparse
import scipy.sparse.linalg


def cantilever(folder: Path) -> None:
    """A steel beam of 1 m and 20 x 20 mm, clamped at one end, in 20 Euler-Bernoulli elements."""
    elements, h = 20, 1 / 20
    rigidity, mass_per_metre = 210e9 * 0.02**4 / 12, 7850 * 0.02**2
    scale = np.outer([1, h, 1, h], [1, h, 1, h])
    patterns = {
        "stiffness": [[12, 6, -12, 6], [6, 4, -6, 2], [-12, -6, 12, -6], [6, 2, -6, 4]],
        "mass": [[156, 22, 54, -13], [22, 4, 13, -3], [54, 13, 156, -22], [-13, -3, -22, 4]],
    }
    factors = {"stiffness": rigidity / h**3, "mass": mass_per_metre * h / 420}
    for name, pattern in patterns.items():
        matrix = np.zeros((2 * elements + 2, 2 * elements + 2))
        for start in range(0, 2 * elements, 2):
            matrix[start : start + 4, start : start + 4] += factors[name] * scale * pattern
        free = scipy.sparse.coo_array(matrix[2:, 2:])
        comment = (
            f" The {name} matrix of a steel cantilever in SI units: a deflection and a slope at each node"
        )
        scipy.io.mmwrite(folder / f"{name}.mtx", free, comment=comment, symmetry="symmetric")
    load = np.zeros(2 * elements)
    load[-2] = 100.0
    np.save(folder / "tip_load.npy", load)


def regression(folder: Path) -> None:
    """A noisy fall from 100 m: height = 100 + 5 t - 4.905 t²."""
    t = np.linspace(0, 4, 41)
    height = 100 + 5 * t - 4.905 * t**2 + np.random.default_rng(1).normal(0, 0.05, t.size)
    np.savetxt(folder / "design.csv", np.vander(t, 3, increasing=True), fmt="%.6g", delimiter=",")
    np.savetxt(folder / "heights.csv", height, fmt="%.3f")


def snapshots(folder: Path) -> None:
    """A pulse that travels and spreads, with sensor noise. Each row is one instant at 256 points."""
    x, t = np.meshgrid(np.linspace(0, 1, 256), np.linspace(0, 1, 120))
    variance = 0.002 + 0.004 * t
    field = np.exp(-((x - 0.15 - 0.7 * t) ** 2) / (2 * variance)) * np.sqrt(0.002 / variance)
    with h5py.File(folder / "snapshots.h5", "w") as file:
        file["concentration"] = field + np.random.default_rng(2).normal(0, 1e-3, field.shape)


def ring_molecule(folder: Path) -> None:
    """Six orbitals on a ring in a magnetic field, which makes F and S complex. Lower triangles only."""
    hop = np.roll(np.eye(6), 1, axis=1) * np.exp(0.1j)
    neighbours = hop + hop.conj().T
    with h5py.File(folder / "ring.h5", "w") as file:
        file["scf/F"] = np.tril(-6.0 * np.eye(6) - 3.0 * neighbours)
        file["scf/S"] = np.tril(np.eye(6) + 0.25 * neighbours)


def newton_steps(folder: Path) -> None:
    """Newton's method for -Δu = 6 exp(u) on a 12 x 12 grid: each step's Jacobian and right-hand side."""
    side = 12
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    laplacian = scipy.sparse.kronsum(line, line) * (side + 1) ** 2
    u = np.zeros(side * side)
    for name in ("steps", "rhs"):
        (folder / name).mkdir(exist_ok=True)
    for step in range(1, 6):
        jacobian = laplacian - scipy.sparse.diags_array(6 * np.exp(u))
        rhs = 6 * np.exp(u) - laplacian @ u
        scipy.io.mmwrite(folder / "steps" / f"step{step}.mtx", jacobian, symmetry="symmetric")
        np.save(folder / "rhs" / f"step{step}.npy", rhs)
        u += np.linalg.solve(jacobian.toarray(), rhs)


def checkpoint(folder: Path) -> None:
    """Three layers in bfloat16. A matrix's ith singular value is 1 / i^p, with its own power p."""
    rng = np.random.default_rng(3)
    width = 48
    tensors = {}
    for layer, powers in enumerate([(0.5, 0.3), (0.6, 0.9), (0.4, 0.35)]):
        for kind, rows, power in zip(("attention", "mlp"), (width, 2 * width), powers, strict=True):
            left, right = (np.linalg.qr(rng.normal(size=(size, width))).Q for size in (rows, width))
            tensors[f"layers.{layer}.{kind}.weight"] = left / np.arange(1, width + 1) ** power @ right.T
        tensors[f"layers.{layer}.norm.weight"] = np.ones(width)
    # NumPy has no bfloat16, which is the upper half of a single, so the file is laid out here.
    header, data = {}, b""
    for name, tensor in tensors.items():
        halves = ((tensor.astype(np.float32).view(np.uint32) + 0x8000) >> 16).astype("<u2")
        offsets = [len(data), len(data) + halves.nbytes]
        header[name] = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": offsets}
        data += halves.tobytes()
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)


def boron_nitride(folder: Path) -> None:
    """The π orbitals of a sheet of boron nitride, in eV, at 51 k-points along Γ-M-K-Γ."""
    onsite, hopping, overlap = 2.3, -2.5, 0.06
    corners = {0: (0, 0), 18: (1 / 2, 0), 29: (2 / 3, 1 / 3), 50: (0, 0)}
    with h5py.File(folder / "boron_nitride.h5", "w") as file:
        for point in range(51):
            k = np.array(
                [np.interp(point, list(corners), axis) for axis in np.transpose([*corners.values()])]
            )
            phases = 1 + np.exp(2j * np.pi * k).sum()
            neighbours = np.array([[0, phases], [phases.conjugate(), 0]])
            file[f"k{point}/H"] = np.diag([onsite, -onsite]) + hopping * neighbours
            file[f"k{point}/S"] = np.eye(2) + overlap * neighbours


def brick(sides: np.ndarray, poisson: float) -> tuple[np.ndarray, np.ndarray]:
    """The stiffness and mass of a steel element of eight nodes, by Gauss's rule."""
    shear = 210e9 / (2 + 2 * poisson)
    lame = 2 * shear * poisson / (1 - 2 * poisson)
    corners = np.array(list(itertools.product((-1, 1), repeat=3)))
    stiffness, mass = np.zeros((24, 24)), np.zeros((24, 24))
    for point in corners / np.sqrt(3):
        factors = (1 + corners * point) / 2
        shapes = factors.prod(axis=1)
        slopes = shapes[:, None] / factors * corners / sides
        stiffness += lame * np.outer(slopes, slopes) + shear * np.kron(slopes @ slopes.T, np.eye(3))
        stiffness += shear * np.einsum("aj,bi->aibj", slopes, slopes).reshape(24, 24)
        mass += 7850 * np.kron(np.outer(shapes, shapes), np.eye(3))
    return stiffness * sides.prod() / 8, mass * sides.prod() / 8


def clamped_bar(element: np.ndarray) -> scipy.sparse.csc_array:
    """Assemble 16 x 2 x 2 such elements, and leave out the nine nodes at x = 0."""
    nodes = np.arange(17 * 3 * 3).reshape(17, 3, 3)
    matrix = np.zeros((3 * nodes.size, 3 * nodes.size))
    for x, y, z in np.ndindex(16, 2, 2):
        unknowns = (3 * nodes[x : x + 2, y : y + 2, z : z + 2].reshape(8, 1) + np.arange(3)).ravel()
        matrix[np.ix_(unknowns, unknowns)] += element
    matrix[abs(matrix) < 1e-12 * matrix.max()] = 0
    return scipy.sparse.csc_array(matrix[27:, 27:])


def steel_bar(folder: Path) -> None:
    """A bar of 320 x 50 x 40 mm, and how 900 N on its end bends it, by a right and a wrong model."""
    folder = folder / "bar"
    folder.mkdir(exist_ok=True)
    sides = np.array([0.02, 0.025, 0.02])
    stiffness, mass = (clamped_bar(element) for element in brick(sides, poisson=0.3))
    for name, matrix in (("K", stiffness), ("M", mass)):
        text = io.BytesIO()
        scipy.io.mmwrite(text, matrix, symmetry="symmetric")
        (folder / f"{name}.mtx.gz").write_bytes(gzip.compress(text.getvalue(), mtime=0))
    load = np.zeros(stiffness.shape[0])
    load[-25::3] = 100.0
    np.savetxt(folder / "load.txt", load, fmt="%g")
    mistaken = clamped_bar(brick(sides, poisson=0.33)[0])
    for name, matrix in (("right", stiffness), ("wrong", mistaken)):
        np.savetxt(folder / f"{name}.txt", scipy.sparse.linalg.spsolve(matrix, load))


def thermometers(folder: Path) -> None:
    """4,000 readings of 12 thermometers along a rod at 20 °C: three modes of random strength, and noise."""
    rng = np.random.default_rng(4)
    modes = np.sin(np.pi * np.outer([1, 2, 3], np.arange(1, 13) / 13))
    readings = 20 + rng.normal(0, [3, 2, 1], (4000, 3)) @ modes + rng.normal(0, 0.1, (4000, 12))
    np.save(folder / "temperatures.npy", readings.astype(np.float32))


if __name__ == "__main__":
    target = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    target.mkdir(parents=True, exist_ok=True)
    for make in (
        cantilever,
        regression,
        snapshots,
        ring_molecule,
        newton_steps,
        checkpoint,
        boron_nitride,
        steel_bar,
        thermometers,
    ):
        make(target)
