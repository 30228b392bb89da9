import gzip

import numpy as np
import pytest
from command_line import records_of
from matrix_files import COMPLEX, WIDE, assert_same, saved
from scipy.io import FortranFile

from cusolve_cli import InvalidInputError, load


def raw(path, shape=(2, 3), **layout):
    return load(path, read_as="raw", shape=shape, **layout)


def record(array, marker="<i4"):
    length = np.array(array.nbytes, marker).tobytes()
    return length + array.tobytes("F") + length


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["f8", ">f8", "float32", "f2", ">c16", "i2", np.uint8])
def test_bare_numbers_are_read_as_the_flags_say(tmp_path, dtype, order):
    matrix = abs(WIDE).astype(dtype)
    path = saved(tmp_path, b"title" + matrix.tobytes(order))
    assert_same(raw(path, dtype=dtype, order=order, offset=5), matrix)


@pytest.mark.parametrize("marker", ["<i4", ">i4", "<i8", ">i8"])
def test_a_fortran_record_is_in_columns_and_in_the_byte_order_of_its_lengths(tmp_path, marker):
    content = record(COMPLEX.astype(marker[0] + "c16"), marker)
    assert_same(raw(saved(tmp_path, content), dtype="c16"), COMPLEX)
    assert_same(raw(saved(tmp_path, gzip.compress(content)), dtype=complex), COMPLEX)


def test_a_record_in_pieces_is_joined(tmp_path):
    """As gfortran writes one past 2 GiB. A negative length says that a piece follows, or came before."""
    values, lengths = WIDE.tobytes("F"), np.array([-20, 20, -20, -20, 8, -8], "<i4").tobytes()
    pieces = (lengths[8 * n :][:4] + values[20 * n :][:20] + lengths[8 * n + 4 :][:4] for n in range(3))
    assert_same(raw(saved(tmp_path, b"".join(pieces))), WIDE)


def test_the_message_leads_to_a_record_among_several(tmp_path):
    with FortranFile(path := tmp_path / "fort.10", "w") as file:
        for array in (np.array([2, 3], "i4"), WIDE.T, 2 * WIDE.T):
            file.write_record(array)
    with pytest.raises(
        InvalidInputError, match=r"holds 8, with more after it\. Give --offset 16 for the next"
    ):
        raw(path)
    assert_same(raw(path, offset=16), WIDE)
    assert_same(raw(path, offset=72), 2 * WIDE)


@pytest.mark.parametrize(
    ("content", "shape", "cause"),
    [
        (WIDE.tobytes(), (3, 3), "take 72 bytes, and it holds 48"),
        (WIDE.tobytes(), (2, 2), "take 32 bytes, and it holds 48"),
        (WIDE.tobytes(), (10**17, 10**17), "and it holds 48"),
        (record(WIDE), (7,), "the Fortran record at byte 0 holds 48"),
        (record(WIDE)[:-1], (2, 3), "and it holds 55"),
    ],
)
def test_a_size_that_does_not_fit_the_shape_is_invalid(tmp_path, content, shape, cause):
    with pytest.raises(InvalidInputError, match=cause):
        raw(saved(tmp_path, content), shape)


def test_a_result_remembers_how_its_raw_matrix_was_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (a := np.array([[1.0, 2], [3, 5]])).tofile("A.bin")
    line = "factor . -o out --read-as raw --shape 2x2 --resume"
    assert [records_of(f"{line} --order {order}")[0].get("resumed") for order in "CCF"] == [None, True, None]
    (solved,) = records_of("solve out/A.bin.factor --rhs ones -o x.npy")
    assert solved["details"]["checked_against"] == "matrix"
    np.testing.assert_allclose(a.T @ np.load("x.npy"), 1)
