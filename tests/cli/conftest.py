import numpy as np
import pytest


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working directory, with a general A.npy, a positive definite P.npy and a vector b.npy."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    a = rng.standard_normal((8, 8))
    np.save("A.npy", a)
    np.save("P.npy", a @ a.T + np.eye(8))
    np.save("b.npy", rng.standard_normal(8))
    return tmp_path
