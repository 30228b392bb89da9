import csv
import statistics

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from command_line import cusolve, process, records_of, strict_json
from threadpoolctl import threadpool_info

from cusolve_cli.bench import timing
from cusolve_cli.core import trials

QUICK = "--repeat 2 --threads 1"
ON_CPU = f"--device cpu {QUICK}"
FIXED_FIELDS = {
    *("operation", "method", "shape", "dtype", "device", "samples", "median_seconds", "status", "machine"),
    *("with_transfer_seconds", "gflops", "speedup", "speedup_with_transfer", "residual"),
}


@pytest.fixture
def computed_on(monkeypatch):
    """The matrix and the options of each computation, which still runs."""
    seen, real = [], timing.compute

    def watched(inputs, options, session):
        seen.append((inputs.a.read(), options))
        return real(inputs, options, session)

    monkeypatch.setattr(timing, "compute", watched)
    return seen


def statuses(records):
    return {record["operation"]: record["status"] for record in records}


def test_every_operation_gets_a_checked_line_for_each_shape_and_precision(device):
    records = records_of(f"bench --sizes 40,24 --precision single,fp64 --device {device} {QUICK}")
    cases = {(record["operation"], tuple(record["shape"]), record["dtype"]) for record in records}
    assert len(cases) == len(records) == 7 * 2 * 2
    for record in records:
        assert record.keys() >= FIXED_FIELDS
        assert record["status"] == "ok" and record["device"].startswith(device)
        assert len(record["samples"]) == 2 and record["speedup"] is None
        assert record["median_seconds"] == statistics.median(record["samples"]) > 0
        assert np.finfo(record["dtype"]).eps / 1000 < record["residual"] < 100 * np.finfo(record["dtype"]).eps
        assert (record["gflops"] is None) == (record["operation"] in ("svd", "eig"))


@pytest.mark.parametrize(
    "operation",
    [
        *(f"solve:{name}" for name in ("cholesky", "lu", "qr", "ldl", "svd", "triangular", "cg")),
        *("svd:gram", "svd:gesvd", "eig:syevd", "eig:geev"),
    ],
)
def test_a_named_method_gets_a_matrix_that_suits_it(operation, device):
    (record,) = records_of(f"bench {operation} --sizes 30 --device {device} {QUICK}")
    assert (record["operation"], record["method"]) == (operation, operation.partition(":")[2])
    assert record["status"] == "ok"


@pytest.mark.parametrize(
    ("line", "flops"),
    [
        ("cholesky --sizes 30", 9000),
        ("lu --sizes 30 --batch 5", 5 * 18000),
        ("lu --sizes 60x30", 45000),
        ("qr --sizes 60x30", 180000),
        ("qr --sizes 30x60", 90000 + 36000),
        ("solve --sizes 60x30", 90000),
    ],
)
def test_the_rate_follows_the_textbook_count(line, flops):
    (record,) = records_of(f"bench {line} {ON_CPU}")
    assert record["gflops"] * 1e9 * record["median_seconds"] == pytest.approx(flops)


def test_the_matrix_is_seeded_and_the_first_call_is_not_a_sample(computed_on):
    for _ in range(2):
        (record,) = records_of(f"bench svd --sizes 70x66 {ON_CPU}")
    whole = [matrix for matrix, _ in computed_on if matrix.shape == (70, 66)]
    assert len(whole) == 2 * (1 + len(record["samples"]))
    assert all(np.array_equal(matrix, whole[0]) for matrix in whole)


def test_one_wrong_answer_among_the_samples_marks_the_case(monkeypatch):
    calls, real = [], trials.run_method

    def wrong_once(problem):
        outcome = real(problem)
        calls.append(problem.a.shape)
        if calls.count((1, 70, 70)) == 3:
            outcome.arrays["L"][0, 9, 2] += 0.01
        return outcome

    monkeypatch.setattr(trials, "run_method", wrong_once)
    (record,) = records_of("bench cholesky --sizes 70 --device cpu --repeat 4 --threads 1", code=1)
    assert record["status"] == "inaccurate" and record["residual"] > 1e-6


def test_what_is_too_large_too_slow_or_of_the_wrong_shape_is_a_row(computed_on):
    records = records_of(f"bench eig:geev --sizes 16,40x20,4000,3000000 --time-limit 2 {ON_CPU}")
    assert [record["status"] for record in records] == ["ok", "skipped", "skipped", "unavailable"]
    for record, cause in zip(records[1:], ("square", "time limit", "free"), strict=True):
        assert cause in record["error"] and record["samples"] == [] and record["median_seconds"] is None
    assert max(matrix.shape[-1] for matrix, _ in computed_on) < 4000


def test_a_size_that_does_not_fit_is_given_no_flag_of_another_command():
    (record,) = records_of(f"bench svd --sizes 3000000 {ON_CPU}")
    assert record["status"] == "unavailable" and "free" in record["error"] and "--" not in record["error"]


def test_one_size_predicts_the_time_of_the_next(computed_on):
    records_of(f"bench svd --sizes 70,72 {ON_CPU}")
    orders = [matrix.shape[-1] for matrix, _ in computed_on]
    assert orders[orders.index(70) :] == [70] * 3 + [72] * 3


def test_the_time_limit_cuts_the_repeats_short():
    (record,) = records_of("bench lu --sizes 8 --device cpu --threads 1 --repeat 10000000 --time-limit 0.5")
    assert record["status"] == "ok" and 1 <= len(record["samples"]) < 10000000


def test_threads_are_set_for_the_run_alone():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    before = threads()
    for count in (1, 2):
        (record,) = records_of(f"bench lu --sizes 8 --device cpu --repeat 1 --threads {count}")
        assert record["machine"]["threads"] == count and record["machine"]["blas"]
        assert threads() == before


def test_the_user_s_matrix_is_timed_where_it_suits(computed_on):
    a = np.random.default_rng(1).standard_normal((20, 40)).astype("f").view("F")
    np.save("a.npy", a)
    records = records_of(f"bench --input a.npy {ON_CPU}")
    assert [name for name, status in statuses(records).items() if status != "ok"] == ["cholesky", "ldl"]
    assert {(record["dtype"], record["input"]) for record in records} == {("complex64", "a.npy")}
    assert all(np.array_equal(matrix.reshape(a.shape), a) for matrix, _ in computed_on)
    assert statuses(records_of(f"bench cholesky lu --input a.npy {ON_CPU}", code=4))["cholesky"] == "invalid"


def test_a_matrix_whose_corner_is_singular_is_timed():
    np.save("a.npy", np.eye(100)[::-1])
    assert statuses(records_of(f"bench lu solve --input a.npy {ON_CPU}")) == {"lu": "ok", "solve": "ok"}


def test_a_sparse_input_has_no_fixed_count():
    scipy.io.mmwrite("a.mtx", scipy.sparse.diags([-1.0, 4, -2], [-1, 0, 1], (200, 200)))
    (record,) = records_of(f"bench lu --input a.mtx {ON_CPU}")
    assert record["status"] == "ok" and record["gflops"] is None


@pytest.mark.parametrize("array", [np.full((3, 3), np.nan), np.ones(3), np.ones((0, 3))])
def test_a_bad_input_is_invalid(array):
    np.save("a.npy", array)
    result = cusolve(f"bench --input a.npy {ON_CPU}")
    assert result.exit_code == 4 and "a.npy" in result.stderr


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("A.npy", "--input"),
        ("svd:lanczos", "svd:gesvdj"),
        ("svd:subspace", "svd:gram"),
        ("lu:qr", "lu:qr"),
        ("svd:gesvdj --device cpu", "GPU"),
        ("--sizes 0", "--sizes"),
        ("--sizes 64,,128", "--sizes"),
        ("--sizes 2x3x4", "--sizes"),
        ("eig --sizes 20x10", "square"),
        ("svd --precision mixed", "Mixed"),
        ("--precision half", "half"),
        ("--device cpu,tpu", "tpu"),
        ("--repeat 0", "--repeat"),
        ("--batch -1", "--batch"),
        ("--threads 0", "--threads"),
        ("--time-limit nan", "--time-limit"),
        ("--input a.npy --sizes 8", "--input"),
        ("--input ''", "--input is empty"),
        ("--baseline '' --max-slowdown 5", "--baseline is empty"),
        ("--baseline old.json", "--max-slowdown"),
        ("--max-slowdown 5", "--baseline"),
        ("--baseline old.json --max-slowdown -5", "-5"),
        ("--report times.txt", "--report"),
        ("--plot times.gif", "--plot"),
    ],
)
def test_a_wrong_flag_is_a_usage_error(line, named):
    result = cusolve(f"bench {line}")
    assert (result.exit_code, result.stdout) == (2, "") and named in result.stderr


def test_the_report_never_replaces_the_input(tmp_path):
    (tmp_path / "a.csv").write_text("2,1\n1,2\n")
    assert cusolve("bench --input a.csv --report a.csv").exit_code == 2
    assert (tmp_path / "a.csv").read_text() == "2,1\n1,2\n"


def test_the_table_the_report_and_the_plot_show_the_same_run(tmp_path):
    pytest.importorskip("matplotlib")
    result = cusolve(f"bench lu eig --sizes 16,32x16 --report times.csv --plot times.svg {ON_CPU}")
    assert result.exit_code == 0
    rows = list(csv.DictReader((tmp_path / "times.csv").read_text().splitlines()))
    assert [row["status"] for row in rows] == ["ok", "ok", "ok", "skipped"]
    first = next(line.split() for line in result.stdout.splitlines() if "16x16" in line)
    shown = float(first[3]) * {"ms": 1e-3, "s": 1}[first[4]]
    assert shown == pytest.approx(float(rows[0]["median_seconds"]), rel=0.01)
    assert "skipped: eig needs a square matrix." in result.stdout
    assert "lu, float64, cpu" in (tmp_path / "times.svg").read_text()


def test_with_no_gpu_the_cpu_half_runs_and_says_so():
    done = process("bench svd:gesvdj --sizes 16 --repeat 1 --json", OMP_NUM_THREADS="1")
    record = strict_json(done.stdout)
    assert done.returncode == 0 and "Only the CPU is timed" in done.stderr
    assert (record["device"], record["method"], record["machine"]["gpu"]) == ("cpu", "gesdd", None)
    assert record["machine"]["threads"] >= min(record["machine"]["cores"], 2)


def test_a_gpu_that_is_named_and_absent_exits_5():
    result = cusolve("bench lu --sizes 16 --device cpu,gpu:99")
    assert (result.exit_code, result.stdout) == (5, "") and "gpu:99" in result.stderr


@pytest.mark.gpu
def test_the_gpu_is_set_against_the_cpu_s_best_routine_on_the_same_matrix(computed_on):
    cpu, gpu = records_of(f"bench svd:gesvd --sizes 200x100 {QUICK}")
    assert [(cpu["device"], cpu["method"]), (gpu["device"], gpu["method"])] == [
        ("cpu", "gesdd"),
        ("gpu:0", "gesvd"),
    ]
    whole = {options.device: matrix for matrix, options in computed_on if matrix.shape == (200, 100)}
    assert np.array_equal(whole["cpu"], whole["gpu:0"])
    assert gpu["with_transfer_seconds"] > gpu["median_seconds"]
    assert gpu["speedup"] == pytest.approx(cpu["median_seconds"] / gpu["median_seconds"])
    assert gpu["speedup_with_transfer"] == pytest.approx(cpu["median_seconds"] / gpu["with_transfer_seconds"])
    assert all(gpu["machine"][name] for name in ("gpu", "driver_cuda", "cusolver", "cupy"))
    assert "gpu:0 wins" in cusolve(f"bench lu --sizes 16 {QUICK}").stdout
