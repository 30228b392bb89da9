"""The ways of reading that only a large file takes, on small files by lowering their thresholds."""

import gzip
import threading

import numpy as np
import pytest
from matrix_files import BANNER, assert_refused, assert_same, read, saved

from cusolve_cli.files import matrix_market, open_matrix, origin, text

SAVED_AS = {
    "plain": str.encode,
    "CRLF": lambda content: content.replace("\n", "\r\n").encode(),
    "CR": lambda content: content.replace("\n", "\r").encode(),
    "byte-order mark": lambda content: content.encode("utf-8-sig"),
    "UTF-16": lambda content: content.encode("utf-16"),
    "gzip": lambda content: gzip.compress(content.encode()),
    "no last line end": lambda content: content[:-1].encode() + b" ",
    "Ctrl-Z": lambda content: content.encode() + b"\x1a",
    "long heading": lambda content: content.replace("\n", "\n" + "% a remark\n" * 900, 1).encode(),
    "long line": lambda content: content[:-1].encode() + b" " * 9000 + b"\n",
}


@pytest.fixture(autouse=True)
def every_file_is_large(monkeypatch):
    monkeypatch.setattr(origin, "_WHOLE_FILE_BYTES", 0)
    monkeypatch.setattr(text, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(matrix_market, "usable_cores", lambda: 16)


def coordinate_file(shape, rows, columns, values, kind="real general"):
    lines = [f"{i + 1} {j + 1} {value}\n" for i, j, value in zip(rows, columns, values, strict=True)]
    return f"{BANNER}coordinate {kind}\n{shape[0]} {shape[1]} {len(lines)}\n" + "".join(lines)


def random_entries(shape, count=3000):
    random = np.random.default_rng(0)
    rows, columns = (random.integers(size, size=count) for size in shape)
    return rows, columns, random.integers(-99, 99, size=count)


def summed(shape, rows, columns, values):
    matrix = np.zeros(shape)
    np.add.at(matrix, (rows, columns), values)
    return matrix


@pytest.mark.parametrize("way", SAVED_AS)
def test_blocks_that_are_screened_side_by_side_keep_every_entry(tmp_path, way):
    entries = random_entries((300, 200))
    path = saved(tmp_path, SAVED_AS[way](coordinate_file((300, 200), *entries)))
    assert_same(read(path), summed((300, 200), *entries))


@pytest.mark.parametrize("shape", [(1, 500), (500, 1), (64, 9), (65, 70), (129, 40), (20_000, 3)])
@pytest.mark.parametrize("order", ["random", "by row", "by column", "few rows"])
def test_entries_in_any_order_add_up_to_the_matrix(tmp_path, shape, order):
    rows, columns, values = random_entries(shape)
    if order == "few rows":
        rows = rows % 2 * (shape[0] - 1)
    sorting = {"by row": rows.argsort(), "by column": columns.argsort()}.get(order, slice(None))
    entries = rows[sorting], columns[sorting], values[sorting]
    source = open_matrix(saved(tmp_path, coordinate_file(shape, *entries)))
    matrix = source.read()
    assert_same(matrix.toarray(), summed(shape, *entries))
    places = list(zip(*matrix.tocoo().coords, strict=True))
    assert places == sorted(set(zip(rows, columns, strict=True)))
    assert "added together" in source.warnings[0]


def test_a_symmetric_pattern_is_mirrored_once(tmp_path):
    rows, columns, values = random_entries((150, 150))
    path = saved(tmp_path, coordinate_file((150, 150), rows, columns, [""] * rows.size, "pattern symmetric"))
    counts = summed((150, 150), rows, columns, np.ones_like(values))
    assert_same(read(path), counts + counts.T > 0)


@pytest.mark.parametrize("way", ["plain", "CRLF", "gzip"])
@pytest.mark.parametrize(("fault", "cause"), [("7 7 1,5", "decimal comma"), ("7 201 1", "outside")])
def test_the_first_fault_is_named_and_no_thread_is_left(tmp_path, way, fault, cause):
    lines = coordinate_file((300, 200), *random_entries((300, 200))).split("\n")
    lines[1999] = lines[2399] = fault
    lines[50:50] = ["", "% a gap"]
    running = threading.active_count()
    assert_refused(saved(tmp_path, SAVED_AS[way]("\n".join(lines))), f"line 2002: .*{cause}")
    assert threading.active_count() <= running


@pytest.mark.parametrize("zero", ["-0", "-0.0", "-.0", "-0.000E+00", "-0.0D-00", "-0.0+000"])
@pytest.mark.parametrize("field", ["real", "complex"])
def test_a_dense_array_keeps_the_sign_of_each_zero(tmp_path, zero, field):
    words = ["1e-0", "-2.5", "0", "-0.05", "10"] * 1600
    words[0] = words[4001] = words[-1] = zero
    lines = words if field == "real" else list(map(" ".join, zip(words[::2], words[1::2], strict=True)))
    path = saved(tmp_path, f"{BANNER}array {field} general\n{len(lines)} 1\n" + "\n".join(lines) + "\n")
    expected = np.array([-0.0 if word == zero else float(word) for word in words])
    assert read(path).tobytes() == expected.tobytes()
