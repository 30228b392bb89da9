"""Frequencies on the command line, and messages that must name the flag or command that helps."""

import numpy as np
import pytest
from command_line import cusolve, records_of
from numpy.testing import assert_allclose

from cusolve_cli import load

VALUES = np.array([-1e-4, *(2 * np.pi * np.array([500, 2e3, 7e3, 3e6])) ** 2])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("K.npy", np.diag(VALUES))


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        ("--between 1kHz 8kHz", [2, 3]),
        ("--between -1Hz '600 Hz'", [0, 1]),
        ("--between 2.5MHz inf", [4]),
        ("--between 1e6 1e7", [1]),
        ("--near 1.9e3Hz --count 1", [2]),
    ],
)
def test_an_end_or_a_target_may_be_a_frequency(flags, kept):
    assert_allclose(records_of(f"eig K.npy {flags}")[0]["details"]["leading"], VALUES[kept])
    assert cusolve(f"check K.npy K.eig {flags.removesuffix('--count 1')}").exit_code == 0


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("eig K.npy --between 1 8kHz", "1 has no unit"),
        ("eig K.npy --between 1mHz 8kHz", "Hz, kHz or MHz"),
        ("eig K.npy --near 1+2jHz", "not a real number"),
        ("svd K.npy --only approximation", "only with --approximate"),
        ("svd K.npy --only U --values-only", "only without --values-only"),
        ("factor K.npy --only QhC", "only with --apply"),
        ("check K.npy ''", "shell variable"),
    ],
)
def test_a_refusal_says_what_to_change(line, words):
    result = cusolve(line)
    assert result.exit_code == 2 and words in result.stderr


def test_a_dry_run_tells_a_limit_from_what_is_free():
    assert "40 MB that --memory allows" in cusolve("svd K.npy --dry-run --memory 40MB").stdout.replace(
        ".0", ""
    )
    assert "that are free" in cusolve("svd K.npy --dry-run").stdout


@pytest.mark.parametrize("file", ["low.safetensors", "low.npz", "low.mat"])
def test_the_advice_on_naming_one_array_works(file):
    advice = cusolve(f"svd K.npy -o {file}:layer").stderr.split("`")[1]
    flags, convert = advice.replace("ARRAY", "U").split(" | cusolve ")
    assert cusolve(convert, input=cusolve(f"svd K.npy {flags}").stdout_bytes).exit_code == 0
    assert load(f"{file}:layer").shape == (5, 5)
