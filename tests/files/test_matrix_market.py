"""Matrix Market files, as the standard has them and as people write them."""

import bz2
import gzip
import lzma
import re

import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st
from matrix_files import BANNER, WIDE, assert_refused, assert_same, read, saved
from scipy import sparse

from cusolve_cli.files import open_matrix, text
from cusolve_cli.files.matrix_market_screen import Screen

GENERAL = BANNER + "coordinate real general\n"
ENTRIES = "2 3 4\n1 1 1.5\n1 3 -2\n2 2 3\n2 3 4.25\n"
CLEAN = GENERAL + ENTRIES

SPELLINGS = {
    "lower case": CLEAN.lower(),
    "upper case": CLEAN.upper(),
    "one percent sign": CLEAN[1:],
    "no symmetry word": CLEAN.replace(" general", ""),
    "double": CLEAN.replace("real", "double"),
    "comment before the banner": "% made by hand\n\n" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + CLEAN,
    "UTF-16": CLEAN.encode("utf-16"),
    "Latin-1 comment": (GENERAL + "% Düsseldorf\n" + ENTRIES).encode("latin-1"),
    "tabs": CLEAN.replace(" ", "\t"),
    "padded": CLEAN.replace("\n", "  \n   "),
    "blank lines": CLEAN.replace("\n", "\n\n"),
    "comments among the entries": CLEAN.replace("2 2 3\n", "% row two\n2 2 3 % diagonal\n"),
    "space and no line end": CLEAN[:-1] + " ",
    "Ctrl-Z": CLEAN + "\x1a",
    "D exponents": GENERAL + "2 3 4\n1 1 0.15D+01\n1 3 -.2d1\n2 2 3.0D0\n2 3 425.D-02\n",
    "bare exponent": CLEAN.replace("1.5", "0.15+001"),
    "plus signs": CLEAN.replace("1 1 1.5", "+1 +1 +1.5e+00"),
    "indices written as reals": CLEAN.replace("1 3 -2", "1.0 3.000e+00 -2"),
    "very long number": CLEAN.replace("1.5", "1.5" + "0" * 200),
    "array": BANNER + "array real general\n2 3\n1.5\n0\n0\n3\n-2\n4.25\n",
    "array with a count": BANNER + "array real general\n2 3 6\n1.5\n0\n0\n3\n-2\n4.25\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
}
STRUCTURES = [
    ("coordinate real symmetric\n2 2 2\n2 1 3\n2 2 4", [[0, 3], [3, 4]]),
    ("coordinate real symmetric\n2 2 2\n1 2 3\n2 2 4", [[0, 3], [3, 4]]),
    ("coordinate real symmetric\n2 2 3\n1 2 3\n2 1 3\n2 2 4", [[0, 3], [3, 4]]),
    ("coordinate real symmetric\n3 3 2\n1 2 5\n3 1 7", [[0, 5, 7], [5, 0, 0], [7, 0, 0]]),
    ("coordinate real symmetric\n3 3 3\n1 2 5\n3 1 7\n2 1 5", [[0, 5, 7], [5, 0, 0], [7, 0, 0]]),
    ("coordinate integer skew-symmetric\n2 2 1\n2 1 3", [[0, -3], [3, 0]]),
    ("coordinate real skew-symmetric\n2 2 2\n2 1 3\n1 2 -3", [[0, -3], [3, 0]]),
    ("coordinate complex hermitian\n2 2 2\n1 1 2 0\n2 1 3 4", [[2, 3 - 4j], [3 + 4j, 0]]),
    ("coordinate complex hermitian\n2 2 2\n1 2 3 -4\n2 1 3 4", [[0, 3 - 4j], [3 + 4j, 0]]),
    ("coordinate complex symmetric\n2 2 1\n2 1 3 4", [[0, 3 + 4j], [3 + 4j, 0]]),
    ("coordinate pattern symmetric\n2 2 3\n2 1\n1 2\n2 1", [[0, 1], [1, 0]]),
    ("coordinate integer general\n1 2 2\n1 1 9007199254740993\n1 2 2.0", [[2**53 + 1, 2]]),
    ("coordinate real general\n1 3 3\n1 1 NaN\n1 2 -Inf\n1 3 1e999", [[np.nan, -np.inf, np.inf]]),
    ("coordinate real general\n1 3 3\n1 1 5e-324\n1 2 -1e999\n1 3 1e-999", [[5e-324, -np.inf, 0]]),
    ("coordinate real general\n2 2 0", [[0, 0], [0, 0]]),
    ("array real symmetric\n2 2\n1\n2\n3", [[1, 2], [2, 3]]),
    ("array real symmetric\n2 2\n1\n2\n2\n3", [[1, 2], [2, 3]]),
    ("array real skew-symmetric\n3 3\n1\n2\n3", [[0, -1, -2], [1, 0, -3], [2, 3, 0]]),
    ("array complex hermitian\n2 2\n1 0\n2 5\n3 0", [[1, 2 - 5j], [2 + 5j, 3]]),
    ("array real general\n3\n1\n2\n3", [[1], [2], [3]]),
    ("array real general\n1 3\n1 2 3", [[1, 2, 3]]),
]
FAULTS = [
    (CLEAN.replace("1 1 1.5", "0 1 1.5"), "line 3: the row index is 0"),
    (CLEAN.replace("2 3 4.25", "2 4 4.25"), "line 6: the column index 4 lies outside the declared 2 × 3"),
    (CLEAN.replace("2 2 3", "4294967298 2 3"), "line 5: the row index 4294967298 lies outside"),
    (CLEAN.replace("2 2 3", "-2 2 3"), "line 5: the row index -2 lies outside"),
    (CLEAN.replace("2 2 3", "2 2.5 3"), "line 5: the column index '2.5' is not a whole number"),
    (CLEAN.replace("2 2 3", "2 2.5"), "line 5: .* has 2 fields, where real entries have 3"),
    (CLEAN.replace("2 2 3", "2 2 3 1"), "line 5: .* has 4 fields.*complex"),
    (CLEAN.replace("4.25", "4,25"), "line 6: '4,25' is not a number. It has a decimal comma"),
    *(
        (CLEAN.replace("4.25", word), f"line 6: {re.escape(repr(word))} is not a number")
        for word in ("4.2.5", "4e", "4e+", "4-2", "4x", "4%", "1/2", "0x10", "1_0", "4e2.5", ".", "+-4", "４")
    ),
    (CLEAN.replace("2 3 4\n", "2 3 5\n"), "line 2: 5 entries are declared, and 4 were found"),
    (CLEAN.replace("2 3 4\n", "2 3 3\n"), "line 2: 3 entries are declared, and 4 were found"),
    (CLEAN.replace("2 3 4\n", "2 3 0\n"), "0 entries are declared, and 4 were found"),
    (CLEAN.replace("2 3 4\n", "2 3\n"), "line 2: the size line is '2 3'"),
    (CLEAN.replace("2 3 4\n", "-2 3 4\n"), "line 2: the size line"),
    (CLEAN.replace("real", "integer"), "line 3: '1.5' is not an integer"),
    (CLEAN.replace("real", "pattern"), "line 3: .* 3 fields, where pattern entries have 2"),
    (CLEAN.replace("real", "quaternion"), "line 1: the banner's field is 'quaternion'"),
    (CLEAN.replace("general", "symmetric"), "is square, and this is 2 × 3"),
    (CLEAN.replace("MatrixMarket", "MatrixMarkt"), "banner is damaged"),
    ("\x1b[1m%%MatrixMarket vector array real general\n2\n1\n2\n", "banner is damaged"),
    (CLEAN + CLEAN, "entries are declared, and 9 were found"),
    (GENERAL, "ends before its size line"),
    (
        BANNER + "coordinate integer general\n1 1 1\n1 1 99999999999999999999\n",
        "line 3: .* not fit in 64 bits",
    ),
    (BANNER + "array integer general\n1 2\n1\n99999999999999999999\n", "line 4: .* not fit in 64 bits"),
    (
        BANNER + "coordinate real symmetric\n2 2 2\n2 1 3\n1 2 4\n",
        r"disagree: \(2, 1\) is 3.0 and \(1, 2\) is 4",
    ),
    (BANNER + "array real symmetric\n2 2\n1\n2\n7\n3\n", "disagree"),
    (BANNER + "coordinate real skew-symmetric\n2 2 1\n2 2 3\n", r"must be zero, but entry \(2, 2\) is 3"),
    (BANNER + "coordinate complex hermitian\n2 2 1\n1 1 3 1\n", "diagonal must be real"),
    (BANNER + "array real general\n2 2\n1\n2\n3\n", "4 entries are declared, and 3 were found"),
    (BANNER + "array real symmetric\n2 2\n1\n2\n", "3 entries are declared, and 2 were found"),
    (BANNER + "array real general\n2 2\n1 2\n3 4\n", "line 3: .* one value per line, column by column"),
    (gzip.compress(CLEAN.encode())[:-12], "the gzip file is damaged or cut short"),
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_ordinary_spelling_gives_the_same_matrix(tmp_path, spelling):
    assert_same(read(saved(tmp_path, SPELLINGS[spelling])), WIDE)


@pytest.mark.parametrize(("content", "expected"), STRUCTURES)
def test_each_field_and_symmetry_is_expanded_once(tmp_path, content, expected):
    path = saved(tmp_path, BANNER + content)
    assert_same(read(path), expected)
    assert (open_matrix(path).header.symmetry or "general") == content.split()[2]


@pytest.mark.parametrize(("content", "cause"), FAULTS)
def test_a_fault_is_refused_with_its_line_and_cause(tmp_path, content, cause):
    assert_refused(saved(tmp_path, content), cause)


@pytest.mark.parametrize(
    "content",
    [
        f"coordinate integer general\n1 1 2\n1 1 {2**62}\n1 1 {2**62}\n",
        f"coordinate integer skew-symmetric\n2 2 1\n2 1 {-(2**63)}\n",
        f"array integer skew-symmetric\n2 2\n{-(2**63)}\n",
    ],
    ids=["sum", "sparse mirror", "dense mirror"],
)
def test_integers_never_wrap_around(tmp_path, content):
    assert_refused(saved(tmp_path, BANNER + content), "64 bits")


def test_entries_with_no_banner_are_not_taken_for_a_dense_table(tmp_path):
    assert_refused(saved(tmp_path, ENTRIES, "A.mtx"), "no banner")


def test_a_sparse_vector_is_a_column(tmp_path):
    path = saved(tmp_path, "%%MatrixMarket vector coordinate real general\n3 2\n1 5\n3 7\n")
    assert_same(read(path), [[5], [0], [7]])


def test_repeated_entries_are_added_with_a_warning_and_stored_zeros_stay(tmp_path):
    source = open_matrix(saved(tmp_path, GENERAL + "2 2 3\n1 1 4\n2 1 0\n1 1 0.25\n"))
    assert source.read().data.tolist() == [4.25, 0]
    assert "added together" in source.warnings[0]


@pytest.mark.parametrize(
    ("line", "cause"),
    [("7 7 1D0", None), ("7 7 inf", None), ("7 7 1,5", "decimal comma"), ("7 61 1", "outside")],
)
def test_one_odd_line_deep_in_a_file_of_many_blocks_is_found(tmp_path, monkeypatch, line, cause):
    monkeypatch.setattr(text, "BLOCK_BYTES", 700)
    matrix = sparse.random_array((50, 60), density=0.2, rng=0).tolil()
    matrix[6, 6] = 0
    scipy.io.mmwrite(tmp_path / "A.mtx", matrix.tocoo())
    lines = (tmp_path / "A.mtx").read_text().splitlines()
    lines[2] = f"50 60 {matrix.nnz + 1}"
    lines[100:100] = ["", "% a gap"]
    lines.insert(499, line)
    path = saved(tmp_path, "\r\n".join(lines))
    if cause:
        assert_refused(path, f"line 500: .*{cause}")
    else:
        matrix[6, 6] = float(line.split()[2].replace("D", "e"))
        assert_same(read(path), matrix.toarray())


REAL = r"-?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
WORDS = st.one_of(st.text("0123456789", min_size=1, max_size=9), st.text("01.-+eE", min_size=1, max_size=6))


@settings(max_examples=300)
@given(
    st.lists(st.one_of(WORDS, st.sampled_from(["-1.5e-07", ".5", "", "\t", "1,5"])), max_size=5),
    st.sampled_from([(2, 1), (2, 2), (2, 0), (0, 1), (0, 2)]),
    st.integers(0, 70),
)
def test_the_screen_agrees_with_a_regular_expression_at_any_offset(words, fields, offset):
    indices, numbers = fields
    clean = " ".join(["12"] * (indices + numbers))
    grammar = " *" + " +".join([r"\d+"] * indices + [REAL] * numbers) + " *"
    line = " ".join(words)
    block = f"{'1' * (offset // 2)}{clean}{' ' * (offset - offset // 2)}\n{line}\n{clean}\n".encode()
    expected = 3 if re.fullmatch(grammar, line) else None
    proof = Screen(indices, numbers, whole=False).prove_clean(block)
    assert (proof and proof.entries) == expected
