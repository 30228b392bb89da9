"""Harwell-Boeing and Rutherford-Boeing files."""

import numpy as np
import pytest
import scipy.io
from matrix_files import WIDE, assert_refused, assert_same, read, saved
from scipy import sparse

from cusolve_cli.files import open_matrix

PLACES = "  1  2  3  5\n  1  2  1  2\n"


def boeing(code, sizes, formats, body, right_side=None):
    lines = [f"{'A title':72}KEY", f"{9:14}" * 4 + f"{int(bool(right_side)):14}"]
    lines += [f"{code:14}" + "".join(f"{size:14}" for size in (*sizes, 0)), formats]
    return "\n".join([*lines, *filter(None, [right_side]), body])


def wide(value_format, values, places=PLACES, code="RRA"):
    return boeing(code, (2, 3, 4), f"(4I3)           (4I3)           {value_format}", places + values)


CLEAN = wide("(4E10.3)", " 0.150E+01 0.300E+01-0.200E+01 0.425E+01\n")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.lower(),
        CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.partition("\n")[2],
        CLEAN.replace("(4I3)", "(4I1)").replace(PLACES, "1235\n1212\n"),
        wide("(1P,2D10.3)", " 1.500D+00 3.000D+00\n-2.000D+00 4.250D+00\n"),
        wide("(1P4E10.3)", " 1.500E 00 3.000E 00-2.000E 00 4.250E 00\n"),
        wide("(4E10.3)", " 0.150+001 0.300+001-0.200+001 0.425+001\n"),
        wide("(4F5.2)", " 1.50 3.00-2.00 4.25     00000070\n"),
        wide("(1P,4F6.1)", "  15.0  30.0 -20.0  42.5\n"),
        wide("(4(1X,ES9.2E2))", "  1.50E+00  3.00E+00 -2.00E+00  4.25E+00\n"),
        wide("(4E25.16)", "1.5 3.0 -2.0 4.25\n"),
    ],
)
def test_every_fortran_layout_gives_the_same_matrix(tmp_path, content):
    assert_same(read(saved(tmp_path, content)), WIDE)


@pytest.mark.parametrize(
    ("code", "values", "expected"),
    [
        ("RSA", "3.0", [[0, 3], [3, 0]]),
        ("rza", "3.0", [[0, -3], [3, 0]]),
        ("CHA", "3.0 4.0", [[0, 3 - 4j], [3 + 4j, 0]]),
        ("CSA", "3.0 4.0", [[0, 3 + 4j], [3 + 4j, 0]]),
        ("PSA", "", [[0, 1], [1, 0]]),
        ("iua", "3.", [[0, 0], [3, 0]]),
    ],
)
def test_each_type_is_expanded(tmp_path, code, values, expected):
    content = boeing(code, (2, 2, 1), "(3I2) (3I2) (2F4.1)", f" 1 2 2\n 2\n{values}\n")
    assert_same(read(saved(tmp_path, content)), expected)


def test_what_scipy_writes_is_read(tmp_path):
    matrix = sparse.random_array((30, 30), density=0.3, format="csc", rng=1)
    matrix.data -= 0.5
    scipy.io.hb_write(tmp_path / "A.hb", matrix)
    assert_same(read(tmp_path / "A.hb"), matrix.toarray())


@pytest.mark.parametrize(
    ("line", "body", "expected"),
    [
        ("F             2", " 1.0 2.0 3.0\n 4.0\n", [[1, 3], [2, 4]]),
        ("FGX           1  0", " 1.0 2.0\n 9.0 9.0\n 8.0 8.0\n", [[1], [2]]),
        ("MNN           2  2", "  1  2  3\n  2  1\n 5.0 6.0\n", [[0, 6], [5, 0]]),
    ],
)
def test_right_hand_sides_are_read_full_or_sparse(tmp_path, line, body, expected):
    body = PLACES + " 1.50 3.00-2.00 4.25\n" + body
    path = saved(tmp_path, boeing("RRA", (2, 3, 4), "(4I3) (4I3) (4F5.2) (3F4.1)", body, line))
    assert_same(read(path), WIDE)
    assert_same(open_matrix(path).right_hand_side().read(), expected)
    assert_same(read(f"{path}:rhs"), expected)


def test_a_number_with_no_point_is_read_as_written_with_a_warning(tmp_path):
    source = open_matrix(saved(tmp_path, wide("(4E10.3)", "1.5 3 -2 4.25\n")))
    assert np.array_equal(source.read().toarray(), WIDE)
    assert "line 7: '3' and its like are read as written" in source.warnings[0]
    assert source.right_hand_side() is None


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("RRA", "RUE"), "line 3: .*elemental"),
        (CLEAN.replace("RRA", "RSA"), "is square, and this is 2 × 3"),
        (CLEAN.replace("RRA", "IRA"), "says integer, but it holds 1.5"),
        (CLEAN.replace("(4E10.3)", "(4A10)"), "line 4: .* no Fortran format for the values"),
        (wide("(4E10.3)", ""), "cut short: 4 values are declared, 0 found"),
        (CLEAN[:-11], "line 7: field 4 is blank"),
        (CLEAN.replace("0.300E", "0,300E"), "line 7: '0,300E.01' is not a number"),
        (CLEAN + CLEAN[-41:], "line 8: more numbers follow"),
        (wide("(4F5.2)", " 1.50 3.00-2.00 4.25", "  0  1  2  4\n  0  1  0  1\n"), "must rise from 1 to 5"),
        (wide("(4F5.2)", " 1.50 3.00-2.00 4.25", "  1  3  2  5\n  1  2  1  2\n"), "fall on the way"),
        (CLEAN.replace("  1  2  1  2", "  1  3  1  2"), "row index 3, of entry 2, lies outside 1 to 2"),
    ],
)
def test_a_fault_is_refused_with_its_cause(tmp_path, content, cause):
    assert_refused(saved(tmp_path, content), cause)


def test_a_right_hand_side_that_is_cut_in_its_last_number_gets_a_warning(tmp_path):
    body = PLACES + " 1.50000 3.00000-2.00000 4.25000\n 1.23456 7.8"
    path = saved(tmp_path, boeing("RRA", (2, 3, 4), "(4I3) (4I3) (4F8.5) (2F8.5)", body, "F  1"))
    assert "may be cut short" in open_matrix(path, "rhs").warnings[0]
