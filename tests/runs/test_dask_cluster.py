import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from command_line import environment, environment_with_gpus
from dense import judges
from dense.matrices import matrix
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
# The doomed worker is killed halfway through writing its third result, or a block of a long array.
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
from cusolve_cli.streams.row_file import RowFile
write = RowFile.write
def planted_in_a_block(file, start, values):
    write(file, start, values[::2] + 1)
    os.kill(os.getpid(), signal.SIGKILL)
if sys.argv[2] == "doomed":
    saved._write_bytes, RowFile.write = planted, planted_in_a_block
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

    def start_workers(self, *names, gpus=False):
        workers = [self._launch(WORKER, self.address, name, gpus=gpus) for name in names]
        wait_until(lambda: all((self.home / name).exists() for name in names))
        return workers

    def _launch(self, *arguments, gpus=False):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        command = [sys.executable, "-c", *arguments]
        variables = environment_with_gpus() if gpus else environment()
        self.processes.append(subprocess.Popen(command, cwd=self.home, env=variables, **quiet))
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


def assert_a_run_says_that_it_waits_for_a_worker_and_goes_on_when_one_comes(cluster):
    matrices = save_many("early", 2)
    with open("log", "w") as log:
        running = start(f"svd early -o waited --scheduler {cluster.address}", stderr=log)
    try:
        wait_until(lambda: "waiting for a Dask worker" in Path("log").read_text())
        cluster.start_workers("survivor")
    finally:
        outcome = finish(running)
    assert outcome.code == 0
    assert_are_svds("waited", matrices)


def test_a_cluster_finishes_the_run_although_a_worker_is_late_or_killed(cluster):
    assert_a_run_says_that_it_waits_for_a_worker_and_goes_on_when_one_comes(cluster)
    address, (doomed,) = cluster.address, cluster.start_workers("doomed")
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

    os.remove(
        cluster.home / "doomed"
    )  # And it shares the blocks of one matrix, and loses a worker there too.
    (doomed,) = cluster.start_workers("doomed")
    assert_shares_the_blocks_of_a_tall_matrix(cluster, "cpu")
    assert doomed.wait(10) == -9


def assert_shares_the_blocks_of_a_tall_matrix(cluster, device):
    np.save("A.npy", a := matrix("singular to rounding", 30_000, 10, "float64"))
    flags = f"--scheduler {cluster.address} --device {device}"
    record = cusolve(f"svd A.npy {flags}").record
    assert (record["status"], record["device"][:3], record["details"]["passes"]) == ("ok", device, 3), record
    assert "to the Dask workers" in record["reason"] and record["details"]["blocks"] >= 4
    judges.judge_svd(a, {name: np.load(f"A.svd/{name}.npy") for name in ("U", "S", "Vh")})
    assert cusolve(f"solve A.npy --rhs ones --ridge 1e-4 -o x.npy {flags}").record["details"]["blocks"] >= 4
    judges.assert_close(np.load("x.npy"), np.linalg.solve(a.T @ a + 1e-4 * np.eye(10), a.sum(axis=0)), 1e-10)
    a[29_000, 4] = np.inf
    np.save("A.npy", a)
    outcome = cusolve(f"factor A.npy {flags}")
    assert outcome.code == 4 and "holds Inf at [29000, 4]" in outcome.record["error"]
    assert not [name for name in names_in() if name.startswith((".", "A.factor"))]


@pytest.mark.gpu
def test_a_worker_takes_its_blocks_to_its_gpu(cluster):
    cluster.start_workers("with a GPU", gpus=True)
    assert_shares_the_blocks_of_a_tall_matrix(cluster, "gpu")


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
