import json

import pytest
from command_line import cusolve, records_of

BENCH = "bench lu --sizes 12 --device cpu --repeat 1 --threads 1"


def save_baseline(**changes):
    (record,) = records_of(BENCH)
    with open("old.jsonl", "w") as file:
        json.dump(record | changes, file)


@pytest.mark.parametrize("name", ["old.json", "old.jsonl", "old.csv"])
def test_each_form_of_report_is_a_baseline(name):
    (before,) = records_of(f"{BENCH} --report {name}")
    result = cusolve(f"{BENCH} --baseline {name} --max-slowdown 1e9 --json")
    now = json.loads(result.stdout)
    assert (result.exit_code, result.stderr, now["regression"]) == (0, "", False)
    assert now["baseline_seconds"] == before["median_seconds"]
    assert now["slowdown_percent"] == pytest.approx(
        100 * (now["median_seconds"] / before["median_seconds"] - 1)
    )


@pytest.mark.parametrize(("seconds", "code"), [(1e-9, 1), (1e3, 0)])
def test_only_a_slower_case_fails(seconds, code):
    save_baseline(median_seconds=seconds)
    result = cusolve(f"{BENCH} --baseline old.jsonl --max-slowdown 10")
    assert result.exit_code == code
    assert ("lu, float64, 12x12 on cpu is" in result.stderr) == ("regression" in result.stdout) == bool(code)


def test_a_case_that_no_longer_runs_is_a_regression():
    save_baseline(median_seconds=1e3)
    result = cusolve(f"{BENCH} --baseline old.jsonl --max-slowdown 10 --time-limit 1e-9")
    assert result.exit_code == 1 and "is now skipped" in result.stderr


@pytest.mark.parametrize(
    "change", [{"shape": [13, 13]}, {"dtype": "float32"}, {"device": "gpu:0"}, {"input": "a.npy"}]
)
def test_a_baseline_of_other_cases_cannot_pass(change):
    save_baseline(**change)
    result = cusolve(f"{BENCH} --baseline old.jsonl --max-slowdown 10")
    assert result.exit_code == 2 and "none of this run's cases" in result.stderr


def test_other_hardware_and_new_cases_are_pointed_out():
    save_baseline(median_seconds=1e3, machine={"cpu": "abacus", "threads": 1})
    result = cusolve(f"{BENCH} qr --baseline old.jsonl --max-slowdown 10")
    assert result.exit_code == 0 and "cpu abacus" in result.stderr and "no time for 1 case" in result.stderr


@pytest.mark.parametrize(
    "content", [None, b"", b"[]", b"[1]", b"{", b"\xff\xfe", b"1,2\n3,4\n", b'{"status": "ok"}']
)
def test_a_baseline_that_cannot_be_read_is_invalid(content, tmp_path):
    if content is not None:
        (tmp_path / "old.json").write_bytes(content)
    result = cusolve(f"{BENCH} --baseline old.json --max-slowdown 10")
    assert (result.exit_code, result.stdout) == (4, "") and "old.json" in result.stderr


def test_the_report_never_replaces_the_baseline():
    save_baseline()
    assert cusolve(f"{BENCH} --baseline old.jsonl --max-slowdown 10 --report old.jsonl").exit_code == 2
