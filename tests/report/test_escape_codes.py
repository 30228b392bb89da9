"""No argument, and no name of a file or an array, can send a control code to the terminal."""

import os
import re

import h5py
import numpy as np
import pytest
from command_line import cusolve
from job_support import save

CODES = "\x1b[31m\x1b]0;title\x07\x9b2J\r\x08"
CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
VALUED = "--method --device --dataset --pattern --shard --near --largest --mass --report --plot --format -o"


@pytest.fixture(autouse=True)
def files_with_codes_in_their_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("A.npy"), save(f"in{CODES}/{CODES}.npy")
    np.save(f"in{CODES}/nan{CODES}.npy", np.full((2, 2), np.nan))
    with h5py.File("two.h5", "w") as file:
        file[f"a{CODES}"] = file[f"b{CODES}"] = np.eye(2)


@pytest.mark.parametrize(
    "line",
    [
        *("'@'", "'--@'", "'-@'", "svd A.npy '--@'", "svd A.npy '-q@'", "svd A.npy '--full=@'", "doctor '@'"),
        *("convert A.npy B.npy '@'", "convert A.npy B.npy '@' '@'", "convert 'in@/@.npy' '@.csv'"),
        *(f"eig A.npy {flag} '@'" for flag in VALUED.split()),
        *("svd 'in@'", "svd 'in@' --json", "svd 'in@' --dry-run", "svd 'in@/@.npy'", "svd '@*'"),
        *("svd two.h5", "svd 'two.h5:a@'", "info two.h5", "info 'in@'", "solve A.npy '@'"),
        *("bench '@'", "bench --sizes '@'", "bench lu --repeat 1 --input 'in@/@.npy'"),
    ],
)
def test_control_codes_are_spelled_out(line):
    # With colour on, Click passes the codes through, as it does to a terminal.
    result = cusolve(line.replace("@", CODES), color=True, env={"CUSOLVE_DEBUG": "1"})
    assert result.output and not CONTROL.search(result.output), ascii(result.output)


def test_the_program_s_own_name_and_its_environment_are_spelled_out_too():
    for line in ("--help", "svd A.npy", "doctor"):
        variables = dict.fromkeys(("CUSOLVE_DEVICE", "CUDA_VISIBLE_DEVICES"), CODES)
        result = cusolve(line, color=True, prog_name=CODES, env=variables)
        assert result.output and not CONTROL.search(result.output), ascii(result.output)
    assert not os.path.exists("A.svd")


def test_the_help_that_no_argument_brings_keeps_its_lines():
    assert "\nCommands:\n" in cusolve("").output
