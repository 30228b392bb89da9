"""Tables whose labels, headers and sizes are numbers too, and so could pass for part of the matrix."""

import numpy as np
import pytest
from matrix_files import assert_refused, assert_same, saved

import cusolve_cli
from cusolve_cli.files import Reading, open_matrix

SQUARE = [[1.5, 2], [3, 4]]
ROWS = "1.5 2 0\n3 4 0\n"
DRESSED = {
    "R, a vector": ('"x"\n"1" 1.5\n"2" 3\n', [1.5, 3], 1),
    "R, some rows": ('"V1" "V2"\n"2" 1.5 2\n"5" 3 4\n', SQUARE, 1),
    "R, one row": ('"V1" "V2"\n"1" 1.5 2\n', [[1.5, 2]], 1),
    "R, names with spaces": ('"a b" "c d"\n"1" 1.5 2\n"2" 3 4\n', SQUARE, 1),
    "R, no column names": ('"1" 1.5 2\n"2" 3 4\n', SQUARE, 1),
    "R, years": ('"2019","2020"\n1.5,2\n3,4\n', SQUARE, 1),
    "R, years and row names": ('"","2019","2020"\n"1",1.5,2\n"2",3,4\n', SQUARE, 2),
    "R, numbers for names": ('"1" "2"\n"1" 1.5 2\n"2" 3 4\n', SQUARE, 2),
    "pandas, like labels on both sides": (",101,205\n101,1.5,2\n205,3,4\n", SQUARE, 2),
    "pandas, saved twice": (",Unnamed: 0,a,b\n0,0,1.5,2\n1,1,3,4\n", SQUARE, 2),
    "pandas, two levels": (",,a,b\n0,1,1.5,2\n0,2,3,4\n", SQUARE, 2),
    "pandas, a name and a level": (",,a,b\nx,1,1.5,2\nx,2,3,4\n", SQUARE, 2),
    "pandas, spaces": ("     0    1\n0  1.5  2.0\n1  3.0  4.0\n", SQUARE, 2),
    "pandas, Markdown": ("|   | a | b |\n|--:|--:|--:|\n| 0 | 1.5 | 2 |\n| 1 | 3 | 4 |\n", SQUARE, 4),
    "a title at the right": (",,Loads\n1,2,3\n4,5,6\n", [[1, 2, 3], [4, 5, 6]], 1),
    "Fortran, the order first": ("  2\n 1.5 2.0\n 3.0 4.0\n", SQUARE, 1),
    "Fortran, the size first": ("2 3\n" + ROWS, [[1.5, 2, 0], [3, 4, 0]], 1),
    "Fortran, full fields": (" 0.15E+01-0.20E+01\n-0.30D+01-0.40D+01\n", [[1.5, -2], [-3, -4]], 0),
    "Julia, single precision": ("1.5f0 + 2.0f-1im\t3.0f0 - 1.0f1im\n", [[1.5 + 0.2j, 3 - 10j]], 0),
    "exponents in complex numbers": ("1.5E+00-2.0E+00j 3.0E+00-1.0E+01i\n", [[1.5 - 2j, 3 - 10j]], 0),
    "pandas, truths": ("x,a,b\n1.5,True,False\n3,False,True\n", [[1.5, 1, 0], [3, 0, 1]], 0),
    "R, truths": ('"","a","x"\n"1",TRUE,2\n"2",FALSE,4\n', [[1, 2], [0, 4]], 1),
    "Excel, truths": ("WAHR;1,5\nFALSCH;2\n", [[1, 1.5], [0, 2]], 0),
    "one column below a title": ('Loads\n""\nx\n1.5\n3\n', [1.5, 3], 2),
    "truths alone": ("true false\nfalse true\n", [[1, 0], [0, 1]], 0),
    "truths as names": ("False,True\n1.5,2\n3,4\n", SQUARE, 1),
    "runs of tabs": ("1.5\t\t2\n3.0000000\t4\n", SQUARE, 0),
    "runs of tabs, with names": ("\t\tx\t\ty\nrow a\t\t1.5\t\t2\nlong row b\t3\t\t4\n", SQUARE, 1),
    "Mathematica": ("1.5 + 2.*^-1*I,3*^2\n", [[1.5 + 0.2j, 300]], 0),
    "Excel, commas in the first column": ('"1,5",2\n"3,0",4\n', SQUARE, 0),
    "Excel, commas in the first row": ('"1,5","2,0"\n3,4\n', SQUARE, 0),
}
DOUBTS = [
    ("3\n1.5\n2.5\n3.5\n", "may give the size"),
    ("2 2\n1.5 2.0\n3.0 4.0\n", "may give the size"),
    ("name,2019,2021\nx,1.5,2.0\ny,3.0,4.0\n", "may be a header"),
    ("1,2,3\n1.5,2.0,7.0\n3.0,4.0,8.0\n", "may be a header"),
    ("0,1.5,2.0\n1,3.0,4.0\n2,3.0,4.0\n", "may only label the rows"),
    ("node,a,b\n0,1.5,2\n1,3,4\n2,3,4\n", "may only label the rows"),
    ("V1 V2\n2 1.5 2\n5 3 4\n9 3 4\n", "may only label the rows"),
    ("0,05\n1,25\n", "one with decimal commas"),
    ("1,5E-03\n2,5E-03\n", "one with decimal commas"),
    ("3,14159265\n2,71828183\n", "one with decimal commas"),
    ("1,5\n2,25\n3,75\n", "one with decimal commas"),
    ("1,50\n2,25\n" * 5, "one with decimal commas"),
]
FAULTS = [
    ("3 3\n" + ROWS, "line 1: '3 3' .* is not the size of the 2 × 3 matrix"),
    ("1 234\t2 000\n3 111\t4 222\n", "line 1: column 1 holds '1 234'"),
    ("   (1,1)       2\n   (2,2)       3\n", "printed sparse matrix"),
    ("  (0, 0)\t2.5\n  (1, 1)\t3.0\n", "printed sparse matrix"),
    ("     [,1] [,2]\n[1,]  1.5    2\n[2,]    3    4\n", "as R prints it"),
    ("Mat Object: 1 MPI process\n  type: seqaij\nrow 0: (0, 4.)  (1, 1.)\nrow 1: (1, 5.)\n", "PETSc"),
    ("%Mat Object: 1 MPI process\nzzz = zeros(2,3);\nzzz = [\n1 1 4.\n2 2 5.\n];\n", "PETSc"),
    (" 1.000-2.000\n 3.000 4.000\n", "line 1"),
    (" 2*1.0\n 3.0, 4.0\n", "line 1"),
]


@pytest.mark.parametrize("dress", DRESSED)
def test_numbers_that_are_labels_stay_out_of_the_matrix(tmp_path, dress):
    content, expected, skipped = DRESSED[dress]
    source = open_matrix(saved(tmp_path, content))
    assert_same(source.read(), expected)
    assert ["skipped" in warning for warning in source.warnings] == [True] * skipped


@pytest.mark.parametrize(("content", "doubt"), DOUBTS)
def test_numbers_that_may_mean_something_else_get_a_warning(tmp_path, content, doubt):
    assert any(doubt in warning for warning in open_matrix(saved(tmp_path, content)).warnings)


@pytest.mark.parametrize(
    "content",
    [
        "1,2\n3,4\n",
        "1, 2\n3, 4\n5, 6\n",
        "2 2\n1 3\n4 5\n",
        "0 1\n1 0\n2 5\n",
        "4\n1.5\n2.5\n",
        "1.25,2.5\n3.75,4",
        "1\t2\n3\t4",
    ],
)
def test_an_ordinary_small_table_raises_no_doubt(tmp_path, content):
    assert open_matrix(saved(tmp_path, content)).warnings == []


@pytest.mark.parametrize(("content", "cause"), FAULTS)
def test_a_table_that_would_read_as_other_numbers_is_refused(tmp_path, content, cause):
    assert_refused(saved(tmp_path, content), cause)


@pytest.mark.parametrize(
    ("head", "line"),
    [
        ("", "{:.8e},{:.8e}\n"),
        ("", "{:.6f} {:.6f}\n"),
        ("%%MatrixMarket matrix array complex general\n6 1\n", "{:.15E} {:.15E}\n"),
    ],
)
@pytest.mark.parametrize("cut", [0, 1, 4, 5])
def test_a_cut_inside_the_last_number_gets_a_warning(tmp_path, head, line, cut):
    content = head + "".join(line.format(*row) for row in np.random.default_rng(0).random((6, 2)))
    source = open_matrix(saved(tmp_path, content[: -1 - cut]))
    source.read()
    assert ["may be cut short" in warning for warning in source.warnings] == ([True] if cut else [])


TRIANGLES = [
    ("lower", "4.5,,\n1,5,\n2,3,6\n"),
    ("lower", "4.5\n1 5\n2 3 6\n"),
    ("lower", "3\n4.5\n1\t5\n2\t3\t6\n"),
    ("lower", ";a;b;c\na;4,5;;\nb;1;5;\nc;2;3;6\n"),
    ("lower", ",0,1,2\n0,4.5,,\n1,1,5,\n2,2,3,6\n"),
    ("lower", '"","a","b","c"\n"1",4.5,NA,NA\n"2",1,5,NA\n"3",2,3,6\n'),
    ("upper", "4.5,1,2\n,5,3\n,,6\n"),
    ("upper", "4.5,1,2\n5,3\n6\n"),
    ("upper", "4.5\t1\t2\n\t5\t3\n\t\t6\n"),
    ("upper", "   a b c\na 4.5 1 2\nb     5 3\nc       6\n"),
    ("upper", "Covariance\n,1,2,3\n1,4.5,1,2\n2,,5,3\n3,,,6\n"),
]


@pytest.mark.filterwarnings("ignore:.*skipped")
@pytest.mark.parametrize(("side", "content"), TRIANGLES)
def test_a_blank_triangle_is_read_under_the_fill_that_the_refusal_names(tmp_path, side, content):
    path, other = saved(tmp_path, content), {"lower": "upper", "upper": "lower"}[side]
    assert_refused(path, f"give --fill {side}")
    whole = [[4.5, 1, 2], [1, 5, 3], [2, 3, 6]]
    assert_same(cusolve_cli.load(path, fill=side), whole)
    assert_same(cusolve_cli.load(path, fill=other, transpose=True), whole)
    with pytest.raises(cusolve_cli.InvalidInputError, match=f"give --fill {side}"):
        cusolve_cli.load(path, fill=other)


@pytest.mark.parametrize(
    ("side", "content", "line"),
    [
        ("lower", "4,,,\n1,,,\n2,3,6,\n7,8,9,5\n", 2),
        ("lower", "4,,\n1,,5\n2,3,6\n", 2),
        ("lower", ",a,b,c,d\na,NA,,,\nb,1.5,5,,\nc,2,3,6,\nd,7,8,9,5\n", 2),
        ("lower", "4,,\n1,5,\n2,3,6\n7,8,6\n", 4),
        ("lower", "1.5 5\n2 3 6\n", 2),
        ("upper", "4,1,,7\n,5,3,8\n,,6,9\n,,,5\n", 1),
    ],
)
def test_a_gap_within_the_triangle_is_refused(tmp_path, side, content, line):
    with pytest.raises(cusolve_cli.InvalidInputError, match=f"line {line}"):
        open_matrix(saved(tmp_path, content), None, Reading(fill=side))
