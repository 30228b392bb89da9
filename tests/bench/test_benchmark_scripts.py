"""The scripts in benchmarks/ run, on tiny matrices, and their judge can fail. No time is asserted."""

import json
import runpy
import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg
from command_line import ROOT, environment

ROWS = runpy.run_path(str(ROOT / "benchmarks" / "peer_rows.py"))


def script(name, *arguments):
    command = [sys.executable, ROOT / "benchmarks" / name, *arguments]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_peers_measures_every_row_and_its_figures_can_be_drawn(tmp_path, monkeypatch):
    path = tmp_path / "peers.json"
    printed = script("peers.py", "--small", "--repeat", "1", "--peers", "cupy,scipy,full-svd", "--json", path)
    assert "cupy is skipped" in printed
    rows = json.loads(path.read_text())["rows"]
    assert [row["row"] for row in rows] == [row.name for row in ROWS["ROWS"]]
    for row in rows:
        times, limit = row["times"], 1e-5 if row["row"] == "svd-single" else 1e-12
        assert all(entry["residual"] < limit for entry in times.values())
        if row["group"] == "main":
            assert row["ratio"] == times[row["fastest_peer"]]["seconds"] / times["cusolve"]["seconds"]
    pytest.importorskip("matplotlib")
    monkeypatch.setattr(sys, "argv", ["plot_peers.py", str(path), str(tmp_path / "peers.svg")])
    runpy.run_path(str(ROOT / "benchmarks" / "plot_peers.py"), run_name="__main__")
    assert "SciPy" in (tmp_path / "peers.svg").read_text()


def four_largest(a):
    u, s, vh = np.linalg.svd(a)
    return u[:, :4], s[:4], vh[:4]


@pytest.mark.parametrize("fault", [1e-6, np.nan])
@pytest.mark.parametrize(
    ("name", "solver"),
    [
        ("svd-stack-64", np.linalg.svd),
        ("hard-tiny", np.linalg.svd),
        ("svd-largest", four_largest),
        ("cholesky-upper", lambda a: [scipy.linalg.cholesky(a)]),
        ("lu", scipy.linalg.lu_factor),
        ("qr", np.linalg.qr),
        ("eig-stack-64", np.linalg.eigh),
        ("func-inv", lambda a: [np.linalg.inv(a)]),
        ("func-sqrt", lambda a: [scipy.linalg.sqrtm(a)]),
        ("func-invsqrt", lambda a: [np.linalg.inv(scipy.linalg.sqrtm(a))]),
        ("func-polar", scipy.linalg.polar),
        ("func-null", lambda a: [scipy.linalg.null_space(a)]),
        ("solve-stack-64", lambda a, b: [np.linalg.solve(a, b)]),
    ],
)
def test_the_common_residual_sees_one_wrong_entry(name, solver, fault):
    row = next(row for row in ROWS["ROWS"] if row.name == name)
    operands = ROWS["make_operands"](np, row, (*[3] * (len(row.shape) - 2), 10, 10))
    answer = tuple(solver(*operands))
    assert ROWS["errors"](np, row.operation, operands, answer)[0] < 1e-14
    answer[0].flat[0] += fault
    assert not ROWS["errors"](np, row.operation, operands, answer)[0] < 1e-10


def test_whole_process_runs_cusolve_with_its_phases_and_its_memory(tmp_path):
    path = tmp_path / "runs.json"
    options = "--small --parts tiny,auto --operations solve --repeat 1 --json"
    printed = script("whole_process.py", *options.split(), path)
    assert "times its time" in printed and "auto took cpu" in printed
    for run in json.loads(path.read_text())["auto"]:
        assert run["record"]["status"] == "ok" and run["peak_bytes"] > 1e7
        assert run["record"]["seconds"]["total"] < run["seconds"]


@pytest.mark.parametrize(("job", "limit"), [("checkpoint", 1e-5), ("datasets", 1e-12)])
def test_whole_file_gets_the_values_that_its_rival_gets(job, limit):
    printed = script("whole_file.py", job, "--small", "--repeat", "1")
    assert float(printed.rpartition("Largest gap ")[2]) < limit
