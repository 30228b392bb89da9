import contextlib
import io
import re

import numpy as np
import pytest
from command_line import cusolve

from cusolve_cli.report.record import new_record
from cusolve_cli.report.table import ManyDisplay, Style, plan_table, record_line, result_table
from cusolve_cli.report.text import plain, seconds_text, write_line


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def colour_terminal(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")


def finished(path="A.npy", **fields):
    record = new_record("eig", path)
    record["input"].update(shape=[4096, 4096], dtype="int64", storage="dense")
    record.update(device="gpu:0", dtype="float64", method="geev", reason="it is not symmetric " * 5)
    record["details"] = {
        "leading": [[-1.5, 2.0], [3.0, 0.0], None],
        "energy": 0.999997,
        "notes": ["A remark."],
    }
    record["checks"] = [
        {"name": "eigenpairs", "value": 3.1e-15, "limit": 2.7e-11, "passed": True, "how": "probes"},
        {"name": "trace", "value": None, "limit": 2.7e-11, "passed": False, "how": "invariants"},
    ]
    return {**record, "output": "my results/A.eig", "residual": 3.1e-15, **fields}


def test_the_table_tells_the_whole_record():
    text = result_table(finished(status="inaccurate"), io.StringIO())
    for fact in (
        "eig A.npy: inaccurate",
        "4096 x 4096, int64, dense, computed in float64",
        "geev on gpu:0: it is not symmetric",
        "-1.5+2j, 3, not finite, ...",
        "energy 0.999997",
        "A remark.",
        "3.1e-15 <= 2.7e-11  (random probes)",
        "not finite FAILS the limit 2.7e-11  (invariants only)",
        "my results/A.eig",
    ):
        assert fact in text
    assert "\x1b" not in text


def test_a_stack_shows_ranges_and_the_indices_that_failed():
    record = finished(
        details={"rank": [3] * 9, "sign": [[2.5], None, [1.0], [4.0], [3.0]], "failed": [*range(9)]}
    )
    assert "rank 3, sign 1 to 4, failed [0, 1, 2, 3, and 5 more]" in result_table(record, io.StringIO())


SYMMETRIC, GENERAL = np.array([[-10.0, 1], [1, 0.5]]), np.array([[-10.0, 1], [-40, 0.5]])


def table_of(line, a, folder):
    np.save(folder / "A.npy", a)
    np.save(folder / "M.npy", np.diag([1.0, 0]))
    with contextlib.chdir(folder):
        return cusolve(f"{line} A.npy --device cpu").stdout


@pytest.mark.parametrize(
    ("line", "a", "shown"),
    [
        ("eig --smallest 1", GENERAL, r"chosen +by modulus, and not by real part"),
        ("eig --largest 1", [GENERAL] * 2, r"chosen +by modulus, and"),
        ("eig --smallest 1", [SYMMETRIC] * 5 + [GENERAL], r"by modulus in 1 of 6 matrices"),
        ("eig", SYMMETRIC, r"error bound \d\.\de-1\d$"),
        ("svd", [GENERAL] * 2, r"error bound \d\.\de-1\d"),
        ("eig --symmetrize", SYMMETRIC + np.triu([1e-7, 1e-7]), r"asymmetry \d\.\de-0\d"),
        ("eig --mass M.npy", np.diag([2.0, 0]), r"directions dropped 1"),
        ("factor", SYMMETRIC, r"det sign -1$"),
        ("factor", np.diag([0.6 + 0.8j, 1]), r"det sign 0\.6\+0\.8j$"),
        ("factor", [np.diag([0.6 + 0.8j, 1]), np.diag([1j, 1j])], r"det sign \[0\.6\+0\.8j, -1\]$"),
        ("factor", [SYMMETRIC, GENERAL] * 3, r"det sign \[-1, 1, -1, 1, and 2 more\]$"),
        ("factor", [GENERAL] * 6, r"det sign 1$"),
    ],
)
def test_the_table_shows_what_was_found_readably(line, a, shown, tmp_path):
    assert re.search(shown, table_of(line, a, tmp_path), re.MULTILINE)


@pytest.mark.parametrize(
    ("line", "a"),
    [("eig --smallest 1", SYMMETRIC), ("eig --smallest 1 --by real", GENERAL), ("eig", GENERAL)],
)
def test_the_table_names_the_modulus_only_where_it_chose(line, a, tmp_path):
    text = table_of(line, a, tmp_path)
    assert "values" in text and "modulus" not in text


def test_an_unchecked_result_says_so():
    assert "not checked" in result_table(finished(checks=[]), io.StringIO())


@pytest.mark.parametrize("columns", [60, 80, 120])
def test_the_table_fits_the_terminal_and_loses_no_word(monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setenv("NO_COLOR", "1")
    text = result_table(finished(), Terminal())
    assert max(map(len, text.splitlines())) <= columns
    assert text.split() == result_table(finished(), io.StringIO()).split()


def test_a_terminal_gets_colour():
    assert "\x1b[1;32mok\x1b[0m" in result_table(finished(), Terminal())


@pytest.mark.parametrize("show", [result_table, plan_table, record_line])
def test_a_name_stays_text(show):
    name = "[bold]\x1b[2J\x9b\n\u202eA.npy"
    text = show(finished(name, output=name), io.StringIO())
    assert "[bold]\\x1b[2J\\x9b\\n\\u202eA.npy" in text
    assert all(line.isprintable() for line in text.split("\n"))


def test_ordinary_letters_are_kept_and_an_ascii_stream_does_not_fail():
    assert plain("größe 行列.npy") == "größe 行列.npy"
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    write_line("größe", stream)
    assert stream.buffer.getvalue() == b"gr\\xf6\\xdfe\n"


def test_the_summary_counts_and_names_the_worst_and_the_failures():
    screen = io.StringIO()
    display = ManyDisplay(Style(screen, False, False, False), "eig", count=16, passed_over=2)
    display.show(finished("a.npy", residual=1e-16, resumed=True))
    display.show(finished("b.npy", residual=1e-14))
    for number in range(12):
        display.show({**new_record("eig", f"bad{number}.npy"), "status": "invalid"})
    display.close()
    text = screen.getvalue().rpartition("\n\n")[2]
    assert text.startswith("eig of 16 inputs: 2 ok, 12 invalid, 2 not run")
    for fact in (
        "1 result from",
        "2 files",
        "1.0e-14, of b.npy",
        "inputs a second",
        "bad9.npy",
        "my results/",
        "and 2 more",
    ):
        assert fact in text


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.00042, "0.4 ms"), (0.0123, "12 ms"), (0.9999, "1 s"), (12.34, "12.3 s"), (119.7, "2 min 0 s")],
)
def test_times_read_naturally(seconds, text):
    assert seconds_text(seconds) == text
