"""Tables of numbers, as spreadsheets, libraries and people write them."""

import re

import numpy as np
import pytest
from matrix_files import WIDE, assert_refused, assert_same, read, saved

from cusolve_cli.files import open_matrix, text

PLAIN = "1.5,0,-2\n0,3,4.25\n"
SPELLINGS = {
    "commas": PLAIN,
    "commas and spaces": PLAIN.replace(",", " , "),
    "commas and tabs": PLAIN.replace(",", ",\t"),
    "tabs": PLAIN.replace(",", "\t"),
    "aligned": "   1.5   0  -2\n     0 \t 3   4.25  \n",
    "bars": PLAIN.replace(",", "|"),
    "semicolons": PLAIN.replace(",", ";"),
    "semicolons and decimal commas": "1,5;0;-2\n0;3;4,25\n",
    "tabs and decimal commas": "1,5\t0\t-2\n0\t3\t4,25\n",
    "spaces and decimal commas": "1,5 0 -2\n0 3 4,25\n",
    "quoted decimal commas": '"1,5",0,-2\n0,3,"4,25"\n',
    "all quoted": '"1.5","0","-2"\n"0","3","4.25"\n',
    "Excel's separator line": "sep=;\n1,5;0;-2\n0;3;4,25\n",
    "byte-order mark and CRLF": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "CR CR LF": PLAIN.replace("\n", "\r\r\n"),
    "UTF-16": PLAIN.encode("utf-16"),
    "UTF-16 with no mark": PLAIN.encode("utf-16-be"),
    "UTF-32": PLAIN.encode("utf-32"),
    "no last line end": PLAIN.strip(),
    "blank lines around": f"\n\n{PLAIN}\n ,, \n",
    "comments": "# one\n% two\n1.5,0,-2 # three\n// four\n0,3,4.25\n",
    "Fortran": " 0.15D+01 +0.0d0 -.2E1\n 0. 3 425e-2\n",
    "typographic minus": PLAIN.replace("-", "−"),
    "Octave": "# name: A\n# type: matrix\n# rows: 2\n# columns: 3\n 1.5 0 -2\n 0 3 4.25\n",
}
DRESSED = {
    "header": ("x,y,z\n" + PLAIN, []),
    "Windows-1252 title": (("Run at 20 °C\n" + PLAIN).encode("cp1252"), ["line 1.*°C"]),
    "a UTF-8 minus below a header": ("x,y,z\n" + PLAIN.replace("-", "−"), []),
    "Chinese header": (("温度,压力,时间\n" + PLAIN).encode("gbk"), []),
    "Japanese header": (("°C,y,z\n" + PLAIN).encode("shift_jis"), []),
    "Japanese in UTF-16 with no mark": (("名前と値と高さ\n" + PLAIN).encode("utf-16-le"), ["line 1.*名前"]),
    "header of units": ("10mm,20mm,30mm\n" + PLAIN, ["line 1"]),
    "title": ("Stiffness, run 5 of 12\n\n" + PLAIN, ["line 1"]),
    "title with a number": ("Run 5 of\n1.5 0 -2\n0 3 4.25\n", ["line 1"]),
    "title and header": ("Results 2024,,\n,,\nx,y,z\n" + PLAIN, ["line 1"]),
    "ruled header": ("x y z\n-------\n1.5 0 -2\n0 3 4.25\n", ["line 2"]),
    "row labels": ("a,1.5,0,-2\nrow 2,0,3,4.25\n", ["column 1.*'a'"]),
    "dates": ("day,x,y,z\n2024-01-05,1.5,0,-2\n2024-01-06,0,3,4.25\n", ["column 1"]),
    "labels last": ("1.5,0,-2,setosa\n0,3,4.25,virginica\n", ["column 4"]),
    "pandas": (",0,1,2\n0,1.5,0,-2\n1,0,3,4.25\n", ["line 1", "column 1"]),
    "pandas with names": (",x,y,z\n10,1.5,0,-2\n20,0,3,4.25\n", ["column 1"]),
    "pandas with no index": ("0,1,2\n1.5,0.0,-2.0\n0.0,3.0,4.25\n", ["line 1"]),
    "R write.csv": ('"","V1","V2","V3"\n"1",1.5,0,-2\n"2",0,3,4.25\n', ["column 1"]),
    "R write.table": ('"V1" "V2" "V3"\n"1" 1.5 0 -2\n"2" 0 3 4.25\n', ["column 1"]),
    "id column": ("id,x,y,z\n1,1.5,0,-2\n2,0,3,4.25\n", ["column 1"]),
    "trailing delimiters": ("1.5,0,-2,\n0,3,4.25,\n", ["column 4, which is empty"]),
    "empty margin": (",1.5,0,-2\n,0,3,4.25\n", ["column 1, which is empty"]),
    "blank row": ("1.5,0,-2\n,,\n0,3,4.25\n", ["blank line 2"]),
}
FAULTS = [
    ("1,2,3\n4,,6\n", "line 2: column 2 is empty"),
    ("1,,3\n4,5,6\n", "line 1: column 2 is empty"),
    (",2,3\n4,5,6\n", "line 1: column 1 is empty"),
    ("1,2,\n4,5,6\n", "line 1: column 3 is empty"),
    ("1,2,3\n4,5,\n", "line 2: column 3 is empty"),
    ("1,2,3\n,5,6\n", "line 2: column 1 is empty"),
    ("1\t\t3\n4\t5\t6\n", "line 1: column 2 is empty"),
    ("x\ty\tz\n1\t\t3\n4\t\t6\n", "line 2: column 2 is empty"),
    ('""\n2\n3\n', "line 1: column 1 is empty"),
    ('x\n""\n2\n3\n', "line 2: column 1 is empty"),
    ("x,y,z\n1,2,\n4,5,\n", "line 2: column 3 is empty"),
    ('1\n""\n3\n', "line 2: column 1 is empty"),
    ("1,2,3\n4,5\n", "line 2: '4,5' has 2 cells, where line 1 has 3"),
    ("1,2\n3\n", "line 2: '3' has 1 cell, where line 1 has 2"),
    ("1,2\n3 4\n", "line 2: '3 4' has 2 cells, .* Cells end at spaces here, so '1,2' is one cell"),
    ("1, 2, 3\n4, 5. 6\n", "line 2: '4, 5. 6' has 2 cells, .* at commas here, so '5. 6' is one cell"),
    ("1,2\n3,4,5\n", "line 2: .* has 3 cells"),
    ("1 2 3\n4,5,6\n7,8,9\n", "line 1"),
    ("1,2,x\n4,5,6\n", "line 1: column 3 holds 'x'"),
    ("abc,2,3\n4,5,6\n", "line 1: column 1 holds 'abc'"),
    ("NA,NA\n1,2\n", "line 1: column 1 holds 'NA'"),
    ("1.5x\n2\n3\n", "line 1: column 1 holds '1.5x'"),
    ("1,2\n#N/A,4\n5,6\n", "line 2: column 1 holds '#N/A'"),
    ("1,2\n#DIV/0!,4\n5,6\n", "line 2: column 1 holds '#DIV/0!'"),
    ("5%,1\n6%,2\n", "line 1: column 1 holds '5%'"),
    ("1,$5\n2,$6\n", r"line 1: column 2 holds '\$5'"),
    ("1,(5)\n2,6\n", r"line 1: column 2 holds '\(5\)'"),
    ("1,1_000\n2,3\n", "line 1: column 2 holds '1_000'"),
    ("1,5;2.5\n3;4\n", "line 1: column 2 holds '2.5', but other cells have another decimal mark"),
    ("1,234\t5\n6\t7\n", "line 1: '1,234' may have a decimal comma or a thousands separator"),
    ("1,2\n3,4\nx,y\n5,6\n", "line 3: column 1 holds 'x'"),
    ("# name: A\n# type: sparse matrix\n# nnz: 1\n1 1 5\n", "Octave"),
    ("# name: A\n# type: matrix\n1 2\n\n# name: B\n# type: matrix\n3 4\n", "Octave"),
    ("Dear reader,\nthere is nothing here.\n", "no rows of numbers"),
    ("# nothing\n\n", "no numbers"),
    ("", "it is empty"),
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_ordinary_spelling_gives_the_same_matrix_and_no_warning(tmp_path, spelling):
    path = saved(tmp_path, SPELLINGS[spelling])
    assert_same(read(path), WIDE)
    assert open_matrix(path).warnings == []


@pytest.mark.parametrize("dress", DRESSED)
def test_whatever_is_skipped_gets_a_warning_but_an_ordinary_header(tmp_path, dress):
    content, skipped = DRESSED[dress]
    source = open_matrix(saved(tmp_path, content))
    assert_same(source.read(), WIDE)
    for warning, place in zip(source.warnings, skipped, strict=True):
        assert re.search(f"skipped.*{place}", warning)


@pytest.mark.parametrize(("content", "cause"), FAULTS)
def test_a_fault_is_refused_with_its_place_and_is_never_taken_for_a_header(tmp_path, content, cause):
    assert_refused(saved(tmp_path, content), cause)


@pytest.mark.parametrize(
    "content",
    [
        "1+2j,-3.5j\n4,5e-1-6j\n",
        " (1.0e+00+2.0e+00j)  (0.0e+00-3.5e+00j)\n (4+0j)  (0.5+-6j)\n",
        "1+2i,-3.5i\n4,0.5-6i\n",
        "1.0 + 2.0im\t0.0 - 3.5im\n4.0 + 0.0im\t0.5 - 6.0im\n",
        "1 + 2i   0 - 3.5i\n4 + 0i   0.5 - 6i\n",
        "(1,2) (0,-3.5)\n( 4.0, 0.0) (0.5,-6)\n",
        "(1,2),(0,-3.5)\n4,(0.5,-6)\n",
        "1+2i;-3,5i\n4;0,5-6i\n",
    ],
)
def test_complex_numbers_are_read_as_each_language_writes_them(tmp_path, content):
    assert_same(read(saved(tmp_path, content)), [[1 + 2j, -3.5j], [4, 0.5 - 6j]])


@pytest.mark.parametrize(
    ("content", "expected", "warning"),
    [
        ("1\n2\n3\n", [1, 2, 3], None),
        ("1,2,3\n", [[1, 2, 3]], None),
        ("7\n", [[7]], None),
        ("\n2\n\n3\n\n", [2, 3], "blank lines 1, 3."),
        ("1\t\t3\n4\t\t6\n", [[1, 3], [4, 6]], "runs of tabs"),
        ("2nd,1,2\nb,3,4\nc,5,6\n", [[1, 2], [3, 4], [5, 6]], "row labels"),
        ("nan,inf\n-Infinity,1\n", [[np.nan, np.inf], [-np.inf, 1]], None),
        ("1,2;3,4", [[1.2, 3.4]], "If semicolons end rows"),
        ("1,2;\n3,4\n", [1.2, 3.4], "If semicolons end rows"),
        ("1,2;3\n", [[1.2, 3]], None),
        ("1,2;3,4\n5,6;7,8\n", [[1.2, 3.4], [5.6, 7.8]], None),
        ("1,234;5\n6;7\n", [[1.234, 5], [6, 7]], None),
        ("9007199254740993,1\n", [[2**53 + 1, 1]], None),
        ('"1,234.5",2\n3,4\n', [[1234.5, 2], [3, 4]], "thousands separators"),
        ("1.234,5;2\n3;4\n", [[1234.5, 2], [3, 4]], "thousands separators"),
        ("1.234;2\n3;4\n", [[1.234, 2], [3, 4]], "read as a decimal point"),
        ("0,1,2\n3,4,5\n", [[0, 1, 2], [3, 4, 5]], "may be a header"),
        ("0,1\n0.5,0.5\n", [[0, 1], [0.5, 0.5]], "may be a header"),
        ("2 2 2\n1 1 5\n2 2 6\n", [[2, 2, 2], [1, 1, 5], [2, 2, 6]], "row column value"),
    ],
)
def test_a_doubtful_table_is_read_the_plain_way_and_the_doubt_is_told(tmp_path, content, expected, warning):
    source = open_matrix(saved(tmp_path, content))
    assert_same(source.read(), expected)
    assert [warning in told for told in source.warnings] == ([True] if warning else [])


def test_one_name_above_two_columns_of_integers_raises_the_doubt_of_a_decimal_comma(tmp_path):
    assert "one with decimal commas" in open_matrix(saved(tmp_path, "load\n1,5\n2,25\n")).warnings[-1]


def test_only_a_column_of_text_becomes_a_matrix_where_one_is_wanted(tmp_path):
    column = open_matrix(saved(tmp_path, "Run 2\nload\n1.5\n2\n")).as_matrix()
    assert (column.header.shape, column.read().tolist()) == ((2, 1), [[1.5], [2]])
    assert "skipped line 1" in column.warnings[0]
    np.save(tmp_path / "b.npy", [1.5, 2])
    assert open_matrix(tmp_path / "b.npy").as_matrix().header.shape == (2,)


@pytest.mark.parametrize("line_end", ["\r\n", "\r\r\n", "\r"])
@pytest.mark.parametrize("block_bytes", range(1, 8))
def test_a_line_end_that_lies_across_two_blocks_is_one_line_end(tmp_path, monkeypatch, line_end, block_bytes):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    assert_refused(saved(tmp_path, f"1,2{line_end}" * 9 + f"3,x{line_end}"), "line 10: column 2")


def test_a_row_in_square_brackets_is_refused_with_its_cell(tmp_path):
    assert_refused(saved(tmp_path, "[4.5 1 -2]\n[0.1 2 3]\n"), r"line 1: column 1 holds '\[4.5'")


def test_a_row_of_totals_is_pointed_out(tmp_path):
    source = open_matrix(saved(tmp_path, "a,1,2\nb,3,4\nTotal,4,6\n"))
    assert "line 3 is read as a row, but may be a total" in source.warnings[-1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_what_first_appears_far_down_a_file_is_still_read_rightly(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(text, "BLOCK_BYTES", 51)
    rows = "1;2\r\n" * 300
    assert read(saved(tmp_path, (rows + "3,5;4+1i\r\n5;6").encode(encoding)))[299:].tolist() == [
        [1, 2],
        [3.5, 4 + 1j],
        [5, 6],
    ]
    assert_refused(saved(tmp_path, (rows + "3;\r\n").encode(encoding)), "line 301: column 2 is empty")
