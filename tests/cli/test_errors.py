"""Each kind of fault gets its status, its exit code and a message that says what is wrong."""

import json
import os

import numpy as np
import pytest
from command_line import cusolve, process, records_of

import cusolve_cli.runs.run


@pytest.fixture(autouse=True)
def faulty_files(folder):
    for name, value in (("nan", np.nan), ("inf", -np.inf)):
        a = np.eye(8) + 0.1
        a[5, 2] = value
        np.save(f"{name}.npy", a)
    np.save("indefinite.npy", np.diag([1.0, 2.0, -3.0, 4.0]))
    np.save("singular.npy", [[1.0, 2.0], [2.0, 4.0]])
    np.save("wide.npy", np.ones((2, 3)))
    (folder / "cut.npy").write_bytes((folder / "A.npy").read_bytes()[:200])


@pytest.mark.parametrize(
    ("line", "status", "code", "facts"),
    [
        ("svd missing.npy", "invalid", 4, ["missing.npy"]),
        ("svd cut.npy", "invalid", 4, ["cut.npy"]),
        ("svd 'nothing*.npy'", "invalid", 4, ["nothing*.npy"]),
        ("svd nan.npy", "invalid", 4, ["nan.npy", "NaN", "5", "2"]),
        ("eig P.npy --mass inf.npy", "invalid", 4, ["inf.npy", "5", "2"]),
        ("eig wide.npy", "invalid", 4, ["wide.npy", "square"]),
        ("solve wide.npy b.npy", "invalid", 4, ["b.npy", "8", "2"]),
        ("solve A.npy", "invalid", 4, ["A.npy", "--rhs"]),
        ("factor indefinite.npy --method cholesky", "failed", 3, ["indefinite.npy", "minor", "3"]),
        ("solve singular.npy --rhs ones", "failed", 3, ["singular.npy", "singular", "--method svd"]),
        ("svd A.npy -o b.npy/out", "unavailable", 5, ["b.npy/out"]),
        ("svd A.npy --report b.npy/r.csv", "unavailable", 5, ["b.npy/r.csv"]),
        ("svd A.npy --plot b.npy/s.png", "unavailable", 5, ["b.npy/s.png"]),
    ],
)
def test_a_fault_is_named_and_nothing_is_written(device, line, status, code, facts):
    before = sorted(os.listdir())
    result = cusolve(f"{line} --device {device}")
    assert (result.exit_code, result.stdout) == (code, "")
    (message,) = result.stderr.splitlines()
    assert message.startswith("Error: ") and all(fact in message for fact in facts), message
    (record,) = records_of(f"{line} --device {device}", code)
    assert (record["status"], record["output"]) == (status, None)
    assert record["error"] == message.removeprefix("Error: ")
    assert sorted(os.listdir()) == before


def test_an_inaccurate_result_is_written_and_exits_1(device):
    np.save("hilbert.npy", 1 / (np.arange(14)[:, None] + np.arange(14) + 1))
    result = cusolve(f"solve hilbert.npy --rhs ones --method lu --device {device}")
    assert result.exit_code == 1 and result.stdout.startswith("solve hilbert.npy: inaccurate")
    assert "--method svd" in result.stderr
    assert np.load("hilbert.solve/X.npy").shape == (14,)


@pytest.mark.parametrize(
    ("line", "fact"),
    [
        ("transmogrify A.npy", "No such command"),
        ("svd", "Missing argument"),
        ("svd missing.npy --method lu", "--method"),
        ("svd missing.npy --full --values-only", "--full and --values-only"),
        ("svd missing.npy --method gesdd --device gpu", "only on the CPU"),
        ("svd missing.npy --method gram --max-sweeps 3", "--max-sweeps"),
        ("svd missing.npy --device tpu", "'tpu'"),
        ("svd missing.npy --device ''", "--device"),
        ("svd missing.npy --device gpu:0,cpu", "gpu:0,cpu"),
        ("svd missing.npy --precision mixed", "belongs to solve"),
        ("svd missing.npy --shard 1", "I/N"),
        ("svd missing.npy --shard 2/2", "2/2"),
        ("svd missing.npy -o s.npy", "--values-only"),
        ("svd missing.npy --report r.txt", ".jsonl"),
        ("svd missing.npy --plot s.jpg", ".png"),
        ("eig missing.npy --near here", "'here'"),
        ("eig missing.npy --count 3", "--near"),
        ("factor missing.npy --plot s.png", "--plot"),
        ("solve A.npy P.npy b.npy", "--rhs"),
        ("svd A.npy --plot A.svd/s.png", "inside a result"),
        ("svd A.npy -o out --report out/A.svd/r.csv", "inside a result"),
        ("solve A.npy b.npy -o x.csv --report ./x.csv", "both name"),
    ],
)
def test_a_usage_error_exits_2_before_anything_is_read(line, fact):
    result = cusolve(f"{line} --json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert fact in result.stderr


@pytest.mark.parametrize(
    "line",
    [
        "svd data/m.csv --report data/m.csv",
        "svd data --report data/m.csv",
        "svd data/m.csv --report link.csv",
        "svd data/m.csv --plot link.png",
        "solve data/m.csv --rhs '{dir}/{stem}.csv' --report data/m.csv",
        "svd data -o b.npy/out --report data/m.csv",
    ],
)
def test_a_report_or_a_plot_never_overwrites_an_input(folder, line):
    matrix = folder / "data" / "m.csv"
    matrix.parent.mkdir()
    matrix.write_text("1,2\n3,4\n")
    os.symlink(matrix, "link.csv")
    os.link(matrix, "link.png")
    assert cusolve(line).exit_code in (2, 5)
    assert matrix.read_text() == "1,2\n3,4\n"


def test_a_report_never_overwrites_the_matrix_behind_saved_factors(folder):
    (folder / "m.csv").write_text("1,2\n3,4\n")
    records_of("factor m.csv")
    assert cusolve("solve m.factor --rhs ones --report m.csv").exit_code == 2
    assert (folder / "m.csv").read_text() == "1,2\n3,4\n"


def test_a_report_never_overwrites_the_report_of_a_result(folder):
    records_of("svd A.npy")
    saved = (folder / "A.svd/report.json").read_text()
    assert cusolve("eig P.npy --report A.svd/report.json").exit_code == 2
    assert cusolve("eig 'gone*' --report A.svd/report.json").exit_code == 4
    assert (folder / "A.svd/report.json").read_text() == saved


def test_a_run_that_cannot_start_leaves_no_stale_report(folder):
    records_of("svd A.npy --report r.jsonl")
    records_of("svd 'gone*' --report r.jsonl", code=4)
    assert json.loads((folder / "r.jsonl").read_text())["status"] == "invalid"


def test_gpu_never_falls_back_to_the_cpu():
    done = process("svd A.npy --device gpu --json")
    assert (done.returncode, json.loads(done.stdout)["status"]) == (5, "unavailable")
    assert "GPU" in done.stderr and "Traceback" not in done.stderr
    assert not os.path.exists("A.svd")


@pytest.mark.parametrize(
    ("fault", "code", "fact"),
    [
        (KeyError("surprise"), 3, "CUSOLVE_DEBUG=1"),
        (MemoryError(), 5, "Out of memory"),
        (OSError(28, "No space left on device", "x"), 5, "x: No space left"),
        (KeyboardInterrupt(), 130, "Interrupted"),
    ],
)
def test_a_traceback_is_shown_only_on_request(monkeypatch, fault, code, fact):
    def fail(request):
        raise fault

    monkeypatch.setattr(cusolve_cli.runs.run, "Run", fail)
    result = cusolve("svd A.npy", env={"CUSOLVE_DEBUG": None})
    assert (result.exit_code, fact in result.stderr, "Traceback" in result.stderr) == (code, True, False)
    assert "Traceback" in cusolve("svd A.npy", env={"CUSOLVE_DEBUG": "1"}).stderr
