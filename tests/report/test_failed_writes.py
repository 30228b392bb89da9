"""A write that fails names its file, and leaves nothing that is half written."""

import csv
import json
import os
import resource
import subprocess
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
from command_line import PROGRAM, cusolve, environment
from job_support import contents, names_in, save, save_many

from cusolve_cli.errors import UnavailableError
from cusolve_cli.report.export import reporting
from cusolve_cli.report.record import new_record

needs_full_device = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        with mock.patch("sys.dont_write_bytecode", True):  # Python would keep a file that was cut short.
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def paths_in(report):
    text = Path(report).read_text()
    if report.endswith(".csv"):
        rows = list(csv.DictReader(text.splitlines(), strict=True))
        assert all(None not in (*row, *row.values()) for row in rows)
        return [row["input.path"] for row in rows]
    records = json.loads(text) if report.endswith(".json") else map(json.loads, text.splitlines())
    return [record["input"]["path"] for record in records]


@pytest.mark.parametrize("report", ["r.json", "r.jsonl", "r.csv"])
def test_wherever_the_room_ends_a_report_holds_the_records_that_fitted(report):
    counts = set()
    for size in range(4, 1500, 7):
        added = []
        with pytest.raises(UnavailableError, match=report), files_limited_to(size), reporting(report) as add:
            for number in range(100):
                record = new_record("svd", f"m{number}.npy")
                record["details"][f"fact{number // 2}"] = number
                add(record)
                added.append(f"m{number}.npy")
        assert paths_in(report) == added
        counts.add(len(added))
    assert counts >= {0, 1, 2}


def test_a_json_report_with_no_room_for_its_brackets_is_not_left_empty():
    with pytest.raises(UnavailableError, match=r"r\.json"), files_limited_to(2), reporting("r.json"):
        pass
    assert names_in() == []


@pytest.mark.parametrize("report", ["r.json", "r.jsonl", "r.csv"])
def test_a_run_whose_report_is_full_stops_and_can_be_resumed(report):
    save_many("runs", 20)
    with files_limited_to(4000):
        result = cusolve(f"svd runs --report {report} --jobs 1")
    assert result.exit_code == 5
    assert f"Cannot write --report {report}" in result.stderr and "ulimit -f" in result.stderr
    assert 0 < len(paths_in(report)) < 20
    assert cusolve(f"svd runs --report {report} --jobs 1 --resume").exit_code == 0
    assert len(paths_in(report)) == 20


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("svd A.npy --values-only -o - --plot s.png", "s.png"),
        ("svd A.npy -o out", "out/A.svd"),
        *((f"svd A.npy -o r.{kind}", f"r.{kind}") for kind in ("h5", "npz", "mat")),
        *((f"solve A.npy --rhs A.npy -o x.{kind}", f"x.{kind}") for kind in ("npy", "mtx", "csv")),
        *(
            (f"convert A.npy B.{kind} --force", f"B.{kind}")
            for kind in ("npy", "mtx", "csv", "h5", "npz", "mat", "mtx.gz")
        ),
    ],
)
def test_a_file_that_does_not_fit_is_named_and_the_earlier_one_stays(line, file):
    if "--plot" in line:
        pytest.importorskip("matplotlib")
    save("A.npy", shape=(40, 40))
    assert cusolve(line).exit_code == 0
    before = contents()
    with files_limited_to(3000):
        result = cusolve(line)
    assert result.exit_code == 5
    assert "Cannot write" in result.stderr and f" {file}: " in result.stderr
    assert contents() == before


@needs_full_device
@pytest.mark.parametrize("report", ["r.json", "r.jsonl", "r.csv"])
def test_a_full_disk_is_named_as_the_cause(report):
    save("A.npy")
    os.symlink("/dev/full", report)
    result = cusolve(f"svd A.npy --report {report}")
    assert (result.exit_code, f"{report}: No space left" in result.stderr) == (5, True)


@needs_full_device
@pytest.mark.parametrize("line", ["--help", "svd A.npy --json", "svd A.npy --values-only -o -"])
def test_a_full_standard_output_is_named(line):
    save("A.npy")
    with open("/dev/full", "w") as full:
        streams = {"stdout": full, "stderr": subprocess.PIPE, "text": True}
        done = subprocess.run([*PROGRAM, *line.split()], env=environment(PYTHONUNBUFFERED=""), **streams)
    assert (done.returncode, "standard output: No space left" in done.stderr) == (5, True)
