"""Make the files in this folder: python sample_data/make_samples.py [FOLDER]"""

import sys
from pathlib import Path

import h5py
import numpy as np
import scipy.io
import scipy.sparse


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


if __name__ == "__main__":
    target = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    target.mkdir(parents=True, exist_ok=True)
    for make in (cantilever, regression, snapshots, ring_molecule, newton_steps):
        make(target)
