import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from job_support import assert_is_svd, cusolve, environment, names_in, save_many, wait_until

distributed = pytest.importorskip("distributed", reason="needs the cluster extra")

SCHEDULER = """
import asyncio, distributed
async def serve():
    async with distributed.Scheduler(
        host="127.0.0.1", port=0, dashboard=False, dashboard_address="127.0.0.1:0", scheduler_file="dask.json"
    ) as scheduler:
        await scheduler.finished()
asyncio.run(serve())
"""
# The doomed worker is killed halfway through writing its third result.
WORKER = """
import asyncio, os, signal, sys, distributed
from cusolve_cli.results import writer
write_bytes, reports = writer._write_bytes, []
def planted(path, content):
    if path.endswith("report.json"):
        reports.append(path)
        if len(reports) == 3:
            os.kill(os.getpid(), signal.SIGKILL)
    write_bytes(path, content)
if sys.argv[2] == "doomed":
    writer._write_bytes = planted
async def serve():
    async with distributed.Worker(
        sys.argv[1], host="127.0.0.1", nthreads=1, dashboard=False, dashboard_address="127.0.0.1:0",
        local_directory=".",
    ) as worker:
        open(sys.argv[2], "w").close()
        await worker.finished()
asyncio.run(serve())
"""


@pytest.fixture
def cluster(tmp_path):
    """A scheduler and two worker processes on loopback, in a working directory of their own."""
    home = tmp_path / "cluster"
    home.mkdir()
    processes = []

    def launch(*arguments):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        processes.append(
            subprocess.Popen([sys.executable, "-c", *arguments], cwd=home, env=environment(), **quiet)
        )

    try:
        launch(SCHEDULER)
        description = home / "dask.json"
        wait_until(lambda: description.exists() and description.read_text().endswith("}"))
        address = json.loads(description.read_text())["address"]
        for name in ("doomed", "survivor"):
            launch(WORKER, address, name)
        wait_until(lambda: (home / "doomed").exists() and (home / "survivor").exists())
        yield address, processes[1]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_finishes_the_run_although_a_worker_is_killed(cluster):
    address, doomed = cluster
    matrices = save_many("runs", 48)
    Path("runs/m5_bad.npy").write_text("broken")
    outcome = cusolve(f"svd runs -o out --scheduler {address}")
    assert outcome.code == 4, outcome
    assert doomed.wait(10) == -9
    assert sorted(record["input"]["path"] for record in outcome.records) == [
        f"runs/{n}" for n in names_in("runs")
    ]
    assert {record["output"] for record in outcome.records} == {
        None,
        *(f"out/{name}.svd" for name in matrices),
    }
    assert names_in("out") == sorted(f"{name}.svd" for name in matrices)
    for name, matrix in matrices.items():
        assert_is_svd(f"out/{name}.svd", matrix)
    os.remove("runs/m5_bad.npy")
    for flags in (f"--scheduler {address}", ""):
        assert [record["resumed"] for record in cusolve(f"svd runs -o out --resume {flags}").records] == [
            True
        ] * 48


def test_a_scheduler_that_does_not_answer_is_a_clear_error(monkeypatch):
    save_many("runs", 2)
    monkeypatch.setattr("cusolve_cli.jobs.cluster._CONNECT_SECONDS", 0.3)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        outcome = cusolve(f"svd runs --scheduler tcp://127.0.0.1:{reserved.getsockname()[1]}")
    assert outcome.code == 5
    assert "No Dask scheduler answers" in outcome.stderr
    assert (outcome.record["status"], outcome.record["input"]["path"]) == ("unavailable", "runs")
    assert names_in() == ["runs"]
