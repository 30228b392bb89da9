import csv
import json

import pytest

from cusolve_cli.cli.report_and_plot import check_path, for_shard
from cusolve_cli.errors import UnavailableError, UsageError
from cusolve_cli.report.export import reporting
from cusolve_cli.report.record import new_record


def record(path, **fields):
    return {**new_record("svd", path), **fields}


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


READERS = {
    "jsonl": lambda path: [json.loads(line)["input"]["path"] for line in path.read_text().splitlines()],
    "json": lambda path: [item["input"]["path"] for item in json.loads(path.read_text())],
    "csv": lambda path: [row["input.path"] for row in rows_of(path)],
}


@pytest.mark.parametrize("suffix", READERS)
def test_the_file_is_complete_after_each_record(tmp_path, suffix):
    path = tmp_path / "new" / f"report.{suffix}"
    names = ["a.npy", "größe.npy", 'with "quotes", and a comma.npy']
    with reporting(str(path)) as add:
        assert READERS[suffix](path) == []
        for count, name in enumerate(names, start=1):
            add(record(name, details={f"fact{count}": count}))
            assert READERS[suffix](path) == names[:count]


def test_csv_flattens_a_record_and_keeps_columns_that_appear_late(tmp_path):
    check = {"name": "reconstruction", "value": 1.5e-16, "limit": 1e-13, "passed": True}
    with reporting(str(tmp_path / "r.csv")) as add:
        add(record("bad.npy", status="invalid", error="It is empty."))
        add(record("good.npy", checks=[check], details={"log_abs_det": -2.5, "leading": [3.0, None]}))
        add(record("last.npy", warnings=["one", "two"]))
    bad, good, last = rows_of(tmp_path / "r.csv")
    assert (bad["status"], bad["error"]) == ("invalid", "It is empty.")
    assert bad["checks.reconstruction.value"] == ""
    assert (good["checks.reconstruction.value"], good["checks.reconstruction.passed"]) == ("1.5e-16", "true")
    assert (good["details.log_abs_det"], good["details.leading"]) == ("-2.5", "[3.0, null]")
    assert (last["warnings"], last["seconds.total"]) == ("one; two", "0.0")


@pytest.mark.parametrize(
    "name", ["=1+1.npy", "+1.npy", "-1.npy", "@a.npy", "\t=1.npy", "\r=1.npy", " =1.npy"]
)
def test_no_csv_cell_is_a_spreadsheet_formula(tmp_path, name):
    with reporting(str(tmp_path / "r.csv")) as add:
        add(record(name, error=f"{name}: it is empty.", warnings=[name], output=name))
    (row,) = rows_of(tmp_path / "r.csv")
    assert [row[column][0] for column in ("input.path", "error", "warnings", "output")] == ["'"] * 4


@pytest.mark.parametrize("suffix", READERS)
def test_a_name_that_is_not_unicode_is_still_reported(tmp_path, suffix):
    with reporting(str(tmp_path / f"r.{suffix}")) as add:
        add(record("caf\udce9.npy"))
    assert "caf\\udce9.npy" in (tmp_path / f"r.{suffix}").read_text()


def test_each_shard_gets_its_own_path():
    assert for_shard("logs/{shard}/r.csv", (3, 8)) == "logs/3/r.csv"
    assert for_shard("logs.d/r.jsonl", (3, 8)) == "logs.d/r.3.jsonl"
    assert for_shard("r.jsonl", None) == "r.jsonl"
    assert for_shard("r{shard}.jsonl", None) == "r0.jsonl"


def test_a_bad_path_is_refused_and_nothing_is_created(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "folder.csv").mkdir()
    with pytest.raises(UsageError, match=r"\.jsonl, \.json or \.csv"):
        check_path("--report", str(tmp_path / "r.txt"))
    with pytest.raises(UnavailableError, match="file is not a folder"):
        check_path("--report", str(tmp_path / "file" / "deeper" / "r.csv"))
    with pytest.raises(UnavailableError, match="it is a folder"):
        check_path("--report", str(tmp_path / "folder.csv"))
    check_path("--report", str(tmp_path / "new" / "r.CSV"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file", "folder.csv"]
