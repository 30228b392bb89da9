"""Memory and cores under the cgroups that Slurm and Docker make, laid out as the kernel shows them."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from cusolve_cli import memory
from cusolve_cli.backends.cpu.library import thread_count

MB = 10**6
NO_LIMIT = 9223372036854771712
VERSION_2 = "30 24 0:26 / {top} rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"
VERSION_1 = (
    "31 24 0:27 {root} {top}/memory rw - cgroup cgroup rw,memory\n"
    "32 24 0:28 {root} {top}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "33 24 0:29 / {top}/unified rw - cgroup2 cgroup2 rw"
)
# Each has the process's cgroups, the mounts, and files that leave it 70 MB and the time of three cores.
LAYOUTS = {
    "Slurm, version 2": (
        "0::/slurm/job_7/step_0/task_0",
        VERSION_2,
        {
            "slurm/job_7/memory.max": 100 * MB,
            "slurm/job_7/memory.stat": f"anon {20 * MB}\nfile {60 * MB}\nshmem {10 * MB}",
            "slurm/job_7/cpu.max": "300000 100000",
            "slurm/job_7/step_0/memory.max": 90 * MB,
            "slurm/job_7/step_0/memory.stat": f"anon {5 * MB}",
            "slurm/job_7/step_0/cpu.max": "800000 100000",
            "slurm/job_7/step_0/task_0/memory.max": "max",
            "slurm/job_7/step_0/task_0/cpu.max": "max 100000",
            "slurm/job_8/memory.max": MB,
        },
    ),
    "Slurm, version 1": (
        "4:memory:/slurm/job_7/step_0\n2:cpu,cpuacct:/slurm/job_7\n0::/",
        VERSION_1.replace("{root}", "/"),
        {
            "memory/memory.limit_in_bytes": NO_LIMIT,
            "memory/slurm/job_7/memory.limit_in_bytes": 100 * MB,
            "memory/slurm/job_7/memory.stat": f"rss 0\ntotal_rss {30 * MB}",
            "memory/slurm/job_7/step_0/memory.limit_in_bytes": NO_LIMIT,
            "cpu,cpuacct/slurm/cpu.cfs_quota_us": 150000,
            "cpu,cpuacct/slurm/cpu.cfs_period_us": 50000,
            "cpu,cpuacct/slurm/job_7/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/slurm/job_7/cpu.cfs_period_us": 100000,
        },
    ),
    "Docker, version 2": ("0::/", VERSION_2, {"memory.max": 70 * MB, "cpu.max": "250000 100000"}),
    "Docker, version 1": (
        "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc",
        VERSION_1.replace("{root}", "/docker/abc"),
        {
            "memory/memory.limit_in_bytes": 70 * MB,
            "cpu,cpuacct/cpu.cfs_quota_us": 300000,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
        },
    ),
}


@pytest.fixture
def confine(tmp_path, monkeypatch):
    """Puts this process on a machine of 64 cores, in the given cgroups."""

    def forget():
        memory._cgroups.cache_clear()
        memory.core_quota.cache_clear()

    def lay_out(cgroups, mounts, files):
        for name, text in {"cgroup": cgroups, "mountinfo": mounts.format(top=tmp_path), **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(memory, "_PROCESS", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    forget()
    yield lay_out
    forget()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_tightest_limit_above_the_process_binds(confine, layout):
    confine(*LAYOUTS[layout])
    assert (memory.host_free_bytes(), memory.usable_cores()) == (70 * MB, 3)


@pytest.mark.usefixtures("confine")
def test_a_system_with_no_cgroups_offers_all_that_it_has():
    assert memory.usable_cores() == 64 and memory.host_free_bytes() > 100 * MB


@pytest.mark.parametrize(("given", "used"), [(4, 3), (2, 2)])
def test_blas_keeps_to_the_quota_during_a_job_only(confine, session, given, used):
    backend = session.backend("cpu")
    confine(*LAYOUTS["Docker, version 2"])
    with threadpool_limits(given, user_api="blas"):
        with backend.active():
            backend.getrf(backend.copy(np.eye(100)[None]))
            assert thread_count() == used
        assert thread_count() == given
