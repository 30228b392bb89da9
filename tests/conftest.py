"""Fixtures for every test: the devices, and the public data that is kept outside the project."""

import functools
import gc
import os
import signal
from pathlib import Path

import pytest
from combinations import DEVICES, ENGINES, marks_for
from hypothesis import settings

# Tests run side by side on small matrices, where BLAS threads only get in each other's way.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.pop("CUSOLVE_DEVICE", None)
# Hundreds of tests start the program, and each would otherwise compile it again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# A run that was started in the background ignores Ctrl-C, and so would the programs that it tests.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

ROOT = Path(__file__).resolve().parent.parent


@functools.cache
def has_gpu():
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceCount() > 0
    except (ImportError, RuntimeError):
        return False


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The modules and the tests last to the end, so the garbage collector need not go through them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_make_parametrize_id(val, argname):
    """File contents make poor names, and compressed ones hold the time, which differs between workers."""
    return argname if isinstance(val, bytes) else None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs CuPy and a CUDA GPU")


@pytest.fixture(params=[pytest.param(name, marks=marks_for(name)) for name in DEVICES])
def device(request):
    return request.param


@pytest.fixture(params=[pytest.param(name, marks=marks_for(name)) for name in ENGINES])
def engine(request):
    from cusolve_cli.backends.direct import catalog

    if not catalog.is_installed(request.param):
        pytest.skip(f"needs the engine: {catalog.install_command(request.param)}")
    return request.param


@pytest.fixture
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def without_engines(monkeypatch):
    """As if neither cuDSS nor the sparse extra were installed."""
    from cusolve_cli.backends.direct import catalog

    monkeypatch.setattr(catalog, "is_installed", lambda name: name == "superlu")


@pytest.fixture(scope="session")
def session():
    from cusolve_cli.core import Session  # NumPy must not load before the threads are set.

    return Session()


@pytest.fixture
def backend(session, device):
    started = session.backend("cpu" if device == "cpu" else "gpu:0")
    with started.active():
        yield started


@pytest.fixture(scope="session")
def public_data():
    """The folder that holds `real/` and `forms/`."""
    folder = Path(os.environ.get("CUSOLVE_TEST_DATA") or ROOT.parent / "shared" / "data").resolve()
    if not (folder / "real" / "manifest.json").exists():
        pytest.skip("the public matrices are absent: set CUSOLVE_TEST_DATA to their folder")
    return folder
