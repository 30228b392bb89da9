import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from job_support import (
    assert_are_svds,
    assert_is_svd,
    contents,
    cusolve,
    finish,
    names_in,
    outcome_in_fork,
    save,
    save_many,
    start,
    wait_until,
)

from cusolve_cli.runs import dispatch

# Runs a statement in whichever process is about to write the result of m7.
BEFORE_WRITING_M7 = """
import os, signal, time
from cusolve_cli.results.saved import ResultWriter
write = ResultWriter.write_folder
def planted(self, path, format, arrays, report, check):
    def late_report(entries):
        if path.endswith("m7.svd"):
            {}
        return report(entries)
    write(self, path, format, arrays, late_report, check)
ResultWriter.write_folder = planted
"""
STALL = "open('pid', 'w').write(str(os.getpid())); os.rename('pid', 'stalled'); time.sleep(100)"


def arrays_in(folder):
    return {name: data for name, data in contents(folder).items() if not name.endswith("report.json")}


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except OSError:
        return False


@pytest.mark.parametrize("jobs", [1, 3])
def test_bad_files_get_their_records_and_the_run_goes_on(jobs, device):
    good = save_many("runs", 12)
    good["tall"], good["text"] = save("runs/tall.npy", shape=(9, 2)), np.diag([1.0, 2.0])
    scipy.io.mmwrite("runs/text.mtx", good["text"])
    np.save("runs/m3_nan.npy", np.full((6, 6), np.nan))
    Path("runs/m5_cut.npy").write_bytes(Path("runs/m5.npy").read_bytes()[:-8])
    Path("runs/empty.csv").touch()
    os.symlink("gone", "runs/link.npy")
    outcome = cusolve(f"svd runs -o out --jobs {jobs} --device {device}")
    assert outcome.code == 4
    bad = [record for record in outcome.records if record["status"] != "ok"]
    stems = sorted(Path(record["input"]["path"]).stem for record in bad)
    assert stems == ["empty", "link", "m3_nan", "m5_cut"]
    assert all(record["input"]["path"] in record["error"] for record in bad)
    assert len(outcome.records) == 18
    assert_are_svds("out", good)


@pytest.mark.parametrize("jobs", [1, 2])
def test_each_gathered_matrix_gets_its_own_verdict(jobs, device):
    for n in range(8):
        save(f"runs/m{n}.npy", n), save(f"rhs/m{n}.npy", n, (5,))
    np.save("runs/m2.npy", np.zeros((5, 5)))
    outcome = cusolve(f"solve runs --rhs rhs/{{stem}}.npy -o out --jobs {jobs} --device {device}")
    statuses = {Path(record["input"]["path"]).stem: record["status"] for record in outcome.records}
    assert (outcome.code, statuses.pop("m2"), set(statuses.values())) == (3, "failed", {"ok"})
    assert names_in("out") == sorted(f"{name}.solve" for name in statuses)
    for name in statuses:
        expected = np.linalg.solve(np.load(f"runs/{name}.npy"), np.load(f"rhs/{name}.npy"))
        np.testing.assert_allclose(np.load(f"out/{name}.solve/X.npy"), expected)


def test_small_matrices_of_one_shape_are_computed_as_one_stack(device):
    for n in range(10):
        save(f"runs/m{n}.npy", n, (4, 4) if n % 3 else (5, 3))
    records = cusolve(f"svd runs --jobs 1 --device {device}").records
    assert [record["details"]["stacked_with"] for record in records] == [5 if n % 3 else 3 for n in range(10)]


def test_fail_fast_stops_at_the_first_failure():
    save_many("runs", 6)
    np.save("runs/m2.npy", np.full((6, 6), np.inf))
    outcome = cusolve("svd runs -o out --fail-fast")
    assert [record["status"] for record in outcome.records] == ["ok", "ok", "invalid"]
    assert names_in("out") == ["m0.svd", "m1.svd"]


def test_fail_fast_with_workers_reports_every_result_that_was_written():
    save_many("runs", 600, (2, 2))
    Path("runs/m0.npy").write_text("broken")
    outcome = cusolve("svd runs -o out --fail-fast --jobs 2")
    written = sorted(Path(record["output"]).name for record in outcome.records if record["output"])
    assert outcome.code == 4
    assert written == names_in("out")
    assert len(written) < 599


@pytest.mark.parametrize("flags", ["", "--format h5", "--jobs 2"])
def test_resume_computes_only_what_is_missing_broken_or_changed(flags):
    save_many("runs", 5)
    first = cusolve(f"svd runs -o out {flags}").records
    before = os.stat("runs/m1.npy")
    save("runs/m1.npy", seed=99, shape=(6, 6))
    os.utime("runs/m1.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    os.utime("runs/m0.npy", (1, 1))
    os.rename(first[2]["output"], "moved_away")
    os.truncate("out/m3.svd.h5" if "h5" in flags else "out/m3.svd/U.npy", 0)
    second = sorted(cusolve(f"svd runs -o out {flags} --resume").records, key=lambda r: r["input"]["path"])
    assert [record.get("resumed", False) for record in second] == [True, False, False, False, True]
    assert {record["status"] for record in second} == {"ok"}
    assert {key: value for key, value in second[4].items() if key != "resumed"} in first


@pytest.mark.parametrize(
    "later",
    [
        "--rhs b.npy --adjoint",
        "--rhs b.npy --format csv",
        "--rhs c.npy",
        "--rhs ones",
        "--rhs b.npy --check none",
    ],
)
def test_resume_notices_other_options_and_another_right_hand_side(later):
    save("A.npy"), save("b.npy", 1, (5,)), save("c.npy", 2, (5,))
    cusolve("solve A.npy --rhs b.npy")
    assert cusolve("solve A.npy --rhs b.npy --resume").record["resumed"] is True
    assert "resumed" not in cusolve(f"solve A.npy {later} --resume").record


def test_resume_keeps_an_inaccurate_verdict():
    np.save("A.npy", [[1.0, 1.0], [1.0, 1.0 + 2**-52]])
    assert cusolve("solve A.npy --rhs ones").code == 1
    outcome = cusolve("solve A.npy --rhs ones --resume")
    assert (outcome.code, outcome.record["resumed"]) == (1, True)


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="looks for processes in /proc")
@pytest.mark.parametrize("jobs", [1, 2])
def test_after_sigkill_resume_gives_the_results_of_an_unbroken_run_and_no_leftovers(jobs):
    save_many("runs", 20)
    cusolve("svd runs -o unbroken")
    process = start(f"svd runs -o out --jobs {jobs} --report r.jsonl", BEFORE_WRITING_M7.format(STALL))
    try:
        wait_until(lambda: os.path.exists("stalled") and Path("r.jsonl").read_text().count("\n") >= 5)
    finally:
        process.kill()
    wait_until(lambda: not is_running(Path("stalled").read_text()))
    finish(process)
    assert any(name.startswith(".") for name in names_in("out"))
    assert "m7.svd" not in names_in("out")
    outcome = cusolve(f"svd runs -o out --jobs {jobs} --resume")
    assert outcome.code == 0
    assert 5 <= sum("resumed" in record for record in outcome.records) < len(outcome.records) == 20
    assert arrays_in("out") == arrays_in("unbroken")


def test_ctrl_c_ends_the_workers_and_leaves_only_whole_results():
    matrices = save_many("runs", 20)
    process = start("svd runs -o out --jobs 2", BEFORE_WRITING_M7.format(STALL), start_new_session=True)
    try:
        wait_until(lambda: os.path.exists("stalled"))
    finally:
        os.killpg(process.pid, signal.SIGINT)
    outcome = finish(process)
    assert outcome.code == 130
    assert "Traceback" not in outcome.stderr
    assert not is_running(Path("stalled").read_text())
    for name in names_in("out"):
        assert_is_svd(f"out/{name}", matrices[name.removesuffix(".svd")])


def test_an_input_that_kills_its_worker_costs_only_itself():
    matrices = save_many("runs", 20)
    del matrices["m7"]
    crash = BEFORE_WRITING_M7.format("os.kill(os.getpid(), signal.SIGKILL)")
    outcome = outcome_in_fork("svd runs -o out --jobs 2", crash)
    (lost,) = (record for record in outcome.records if record["status"] != "ok")
    assert (outcome.code, len(outcome.records), lost["input"]["path"]) == (5, 20, "runs/m7.npy")
    assert "died" in lost["error"]
    assert names_in("out") == sorted(f"{name}.svd" for name in matrices)


def test_two_runs_may_write_the_same_results_at_once():
    matrices = save_many("runs", 150, (3, 3))
    no_swap = "from cusolve_cli.files import atomic; atomic._exchange = lambda *names: False"
    line = "svd runs -o out --jobs 2 --report {}.jsonl"
    processes = [start(line.format("first")), start(line.format("second"), no_swap)]
    assert [finish(process).code for process in processes] == [0, 0]
    assert_are_svds("out", matrices)


def test_workers_share_the_cores():
    save_many("runs", 8)
    note_threads = "import threadpoolctl, json; json.dump(threadpoolctl.threadpool_info(), open('blas', 'w'))"
    no_limit = "import os; os.environ.pop('OPENBLAS_NUM_THREADS', None)"
    assert finish(start("svd runs --jobs 2", no_limit + BEFORE_WRITING_M7.format(note_threads))).code == 0
    threads = {library["num_threads"] for library in json.loads(Path("blas").read_text())}
    assert threads == {max(len(os.sched_getaffinity(0)) // 2, 1)}


def test_a_job_too_large_to_run_beside_others_runs_afterwards(monkeypatch):
    matrices = save_many("runs", 6) | {"large": save("runs/large.npy", shape=(50, 50))}
    monkeypatch.setattr("cusolve_cli.runs.local.host_free_bytes", lambda: 100_000)
    records = cusolve("svd runs -o out --jobs 2").records
    assert (len(records), records[-1]["input"]["path"]) == (7, "runs/large.npy")
    assert_are_svds("out", matrices)


def test_a_record_waits_for_earlier_ones_but_not_for_long(monkeypatch):
    order = dispatch.Ordering([0, 1, 2, 3])
    order.add(1, "second")
    assert list(order.due()) == []
    order.add(0, "first")
    assert list(order.due()) == ["first", "second"]
    monkeypatch.setattr(dispatch, "_HOLD_SECONDS", 0)
    order.add(3, "fourth")
    assert list(order.due()) == ["fourth"]


@pytest.mark.parametrize(("fault", "shows"), [(KeyError("planted"), True), (MemoryError(), False)])
def test_a_bug_in_the_stacking_shows_and_costs_no_result(fault, shows, monkeypatch):
    def fail(*arguments):
        raise fault

    monkeypatch.setattr("cusolve_cli.runs.batches.compute_together", fail)
    matrices = save_many("runs", 4)
    assert ("fault of its own (KeyError: 'planted')" in cusolve("svd runs -o out").stderr) == shows
    assert_are_svds("out", matrices)


def test_inputs_that_a_worker_gives_back_are_each_run_once(monkeypatch):
    monkeypatch.setattr("cusolve_cli.runs.local._CALL_SECONDS", 0)
    monkeypatch.setattr("cusolve_cli.runs.local._SMALL_INPUT_BYTES", 200)
    matrices = {f"m{n}": save(f"runs/m{n}.npy", n, (9, 9) if n % 7 < 2 else (3, 3)) for n in range(30)}
    records = cusolve("svd runs -o out --jobs 2").records
    assert sorted(Path(record["input"]["path"]).stem for record in records) == sorted(matrices)
    assert_are_svds("out", matrices)


def test_more_workers_may_run_than_the_soft_limit_on_open_files_allows_for():
    matrices = save_many("runs", 12)
    few_files = "import resource as r; r.setrlimit(r.RLIMIT_NOFILE, (40, r.getrlimit(r.RLIMIT_NOFILE)[1]))"
    assert finish(start("svd runs -o out --jobs 6", few_files)).code == 0
    assert_are_svds("out", matrices)
