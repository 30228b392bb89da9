import json

import pytest
from command_line import cusolve, process, records_of

import cusolve_cli.api
from cusolve_cli.doctor import gpu_problems


def test_with_no_gpu_the_cpu_works_and_the_lack_is_explained():
    done = process("doctor --json")
    findings = json.loads(done.stdout)
    assert (done.returncode, done.stderr, findings["gpus"]) == (0, "", [])
    (trial,) = findings["solves"]
    assert (trial["device"], trial["status"]) == ("cpu", "ok") and trial["residual"] < 1e-14
    assert findings["problems"] and findings["packages"]["scipy"]


@pytest.mark.gpu
def test_each_gpu_is_listed_and_solves():
    import cupy

    (findings,) = records_of("doctor")
    count = cupy.cuda.runtime.getDeviceCount()
    assert len(findings["gpus"]) == count and findings["gpus"][0]["total_bytes"] > 2**30
    assert findings["cupy"] == cupy.__version__ and findings["cusolver"] and findings["driver"]
    assert [trial["status"] for trial in findings["solves"]] == ["ok"] * (count + 1)
    assert findings["problems"] == []


def test_the_table_ends_with_what_is_ready():
    result = cusolve("doctor")
    assert result.exit_code == 0 and result.stdout.splitlines()[-1].startswith("Ready on: cpu")


def test_a_wrong_answer_fails_the_examination(monkeypatch):
    solve = cusolve_cli.api.solve
    monkeypatch.setattr(cusolve_cli.api, "solve", lambda a, b, **options: solve(a, b + 1e-3, **options))
    result = cusolve("doctor")
    assert result.exit_code == 1 and "No device works" in result.stdout


@pytest.mark.parametrize(
    ("driver", "cupy", "error", "wheels", "fact", "fix"),
    [
        ("13.0", None, None, [], "not installed", "pip install --upgrade 'cupy-cuda13x[ctk]>=14'"),
        ("12.4", None, None, [], "not installed", "pip install --upgrade 'cupy-cuda12x[ctk]>=14'"),
        ("12.4", "14.2", None, ["cupy-cuda13x"], "too new", "pip uninstall -y cupy-cuda13x && "),
        ("13.0", "14.2", None, ["cupy-cuda12x", "cupy-cuda13x"], "both", "-y cupy-cuda12x cupy-cuda13x"),
        ("13.0", "14.2", "libcusolver.so.12", ["cupy-cuda13x"], "libcusolver", "cupy-cuda13x[ctk]"),
        ("13.0", "13.6", None, ["cupy-cuda13x"], "13.6", ">=14"),
    ],
)
def test_each_problem_comes_with_its_command(driver, cupy, error, wheels, fact, fix):
    (found,) = gpu_problems(driver, 1, cupy, error, wheels)
    assert fact in found["problem"] and fix in found["fix"]


def test_an_older_cupy_wheel_suits_a_newer_driver_but_an_old_driver_suits_none():
    assert gpu_problems("13.0", 1, "14.2", None, ["cupy-cuda12x"]) == []
    (found,) = gpu_problems("11.8", 1, "14.2", None, ["cupy-cuda12x"])
    assert "11.8" in found["problem"]
