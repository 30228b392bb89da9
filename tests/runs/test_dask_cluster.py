import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from command_line import environment
from job_support import (
    assert_are_svds,
    cusolve,
    finish,
    names_in,
    save_many,
    start,
    wait_until,
)

from cusolve_cli import load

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
from cusolve_cli.results import saved
write_bytes, reports = saved._write_bytes, []
def planted(path, content):
    if path.endswith("report.json"):
        reports.append(path)
        if len(reports) == 3:
            os.kill(os.getpid(), signal.SIGKILL)
    return write_bytes(path, content)
if sys.argv[2] == "doomed":
    saved._write_bytes = planted
async def serve():
    async with distributed.Worker(
        sys.argv[1], host="127.0.0.1", nthreads=1, dashboard=False, dashboard_address="127.0.0.1:0",
        local_directory=".",
    ) as worker:
        open(sys.argv[2], "w").close()
        await worker.finished()
asyncio.run(serve())
"""


class Cluster:
    """Processes on loopback, in a working directory of their own."""

    def __init__(self, home):
        self.home, self.processes = home, []

    def start_scheduler(self):
        self._launch(SCHEDULER)
        description = self.home / "dask.json"
        wait_until(lambda: description.exists() and description.read_text().endswith("}"))
        self.address = json.loads(description.read_text())["address"]

    def start_workers(self, *names):
        workers = [self._launch(WORKER, self.address, name) for name in names]
        wait_until(lambda: all((self.home / name).exists() for name in names))
        return workers

    def _launch(self, *arguments):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        command = [sys.executable, "-c", *arguments]
        self.processes.append(subprocess.Popen(command, cwd=self.home, env=environment(), **quiet))
        return self.processes[-1]


@pytest.fixture
def cluster(tmp_path):
    """A scheduler with no worker yet."""
    cluster = Cluster(tmp_path / "cluster")
    cluster.home.mkdir()
    try:
        cluster.start_scheduler()
        yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.wait()


def test_a_cluster_finishes_the_run_although_a_worker_is_killed(cluster):
    address, (doomed, _) = cluster.address, cluster.start_workers("doomed", "survivor")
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
    assert_are_svds("out", matrices)
    os.remove("runs/m5_bad.npy")
    for flags in (f"--scheduler {address}", ""):
        records = cusolve(f"svd runs -o out --resume {flags}").records
        assert [record["resumed"] for record in records] == [True] * 48

    np.savez("all.npz", **matrices)  # The same cluster takes datasets too, and brings their values back.
    outcome = cusolve(f"svd all.npz:m* -o all.h5 --table t.csv --scheduler {address}")
    assert {record["output"] for record in outcome.records} == {f"all.h5:/{name}" for name in matrices}
    exact = np.linalg.svd(list(matrices.values()), compute_uv=False)
    np.testing.assert_allclose(list(load("all.h5:*/S").values()), exact)
    np.testing.assert_allclose(np.loadtxt("t.csv", delimiter=",", skiprows=1, usecols=4), exact.ravel())


def test_a_run_says_that_it_waits_for_a_worker_and_goes_on_when_one_comes(cluster):
    matrices = save_many("runs", 2)
    with open("log", "w") as log:
        running = start(f"svd runs -o out --scheduler {cluster.address}", stderr=log)
    try:
        wait_until(lambda: "waiting for a Dask worker" in Path("log").read_text())
        cluster.start_workers("late")
    finally:
        outcome = finish(running)
    assert outcome.code == 0
    assert_are_svds("out", matrices)


def test_a_scheduler_that_does_not_answer_is_a_clear_error(monkeypatch):
    save_many("runs", 2)
    monkeypatch.setattr("cusolve_cli.runs.cluster._CONNECT_SECONDS", 0.3)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        outcome = cusolve(f"svd runs --scheduler tcp://127.0.0.1:{reserved.getsockname()[1]}")
    assert outcome.code == 5
    assert "No Dask scheduler answers" in outcome.stderr
    assert (outcome.record["status"], outcome.record["input"]["path"]) == ("unavailable", "runs")
    assert names_in() == ["runs"]
