""".npy and .npz, written by NumPy and SciPy themselves."""

import gzip
import io
import pickle
import zipfile

import numpy as np
import pytest
from matrix_files import WIDE, assert_refused, assert_same, read, saved
from scipy import sparse

from cusolve_cli.files import npy, open_matrix


def npy_bytes(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


@pytest.mark.parametrize("dtype", ["?", "i1", ">u2", "<i8", "f2", ">f4", "f8", "g", ">c8", ">c16"])
@pytest.mark.parametrize(("order", "size"), [("C", 3), ("F", 3), ("F", 600)])
def test_any_dtype_byte_order_and_layout_is_read(tmp_path, dtype, order, size):
    values = np.arange(size * (size + 1)).reshape(size, -1) % 101
    array = np.array(values * (1 + 2j if "c" in dtype else 1), dtype, order=order)
    path = saved(tmp_path, npy_bytes(array), "A.CSV")
    assert_same(read(path), array)
    assert (open_matrix(path).header.raw is not None) == array.dtype.isnative


@pytest.mark.parametrize(
    "content",
    [
        npy_bytes(WIDE, (2, 0)),
        npy_bytes(WIDE, (3, 0)),
        npy_bytes(WIDE).replace(b"(2, 3), }  ", b"(2L, 3L), }"),
        gzip.compress(npy_bytes(WIDE)),
    ],
)
def test_every_header_version_is_read(tmp_path, content):
    assert_same(read(saved(tmp_path, content)), WIDE)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
@pytest.mark.parametrize("free_bytes", [0, 10**9])
def test_part_of_a_stack_is_read_in_c_order(tmp_path, monkeypatch, order, save, free_bytes):
    monkeypatch.setattr(npy, "host_free_bytes", lambda: free_bytes)
    monkeypatch.setattr(npy, "_BLOCK_BYTES", 1000)
    stack = np.array(np.random.default_rng(0).random((3, 4, 60, 50)), order=order)
    with open(tmp_path / "stack", "wb") as stream:
        save(stream, stack)
    assert_same(open_matrix(tmp_path / "stack").read_members(3, 9), stack.reshape(12, 60, 50)[3:9])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (npy_bytes(WIDE)[:-1], "cut short: the header declares a 2 × 3 array of 48 bytes, and 47"),
        (npy_bytes(WIDE)[:40], "header is damaged or cut short"),
        (npy_bytes(WIDE).replace(b"(2, 3)", b"(-2,3)"), "header is damaged"),
        (npy_bytes(WIDE) * 2, "several arrays were saved into one file"),
        (npy_bytes(np.array([["1", "2"]])), "not numbers"),
        (npy_bytes(np.zeros(2, "f8,f8")), "named fields"),
        (pickle.dumps(WIDE), "a Python pickle"),
        (b"version https://git-lfs.github.com/spec/v1\nsize 176\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>\n<p>404</p>", "web page"),
        (WIDE.tobytes(), "no format that cusolve reads"),
    ],
)
def test_what_is_no_whole_numeric_array_is_refused(tmp_path, content, cause):
    assert_refused(saved(tmp_path, content, "A.npy"), cause)


def test_a_pickle_is_never_run(tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    np.save(tmp_path / "A.npy", np.array([Marker()]))
    np.savez(tmp_path / "A.npz", A=np.array([Marker()]))
    assert_refused(tmp_path / "A.npy", "pickled object array")
    assert_refused(tmp_path / "A.npz", "'A' holds a pickled object array")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "dia", "bsr"])
@pytest.mark.parametrize("matrix", [WIDE, WIDE[:, 1:] * 1j])
def test_every_sparse_layout_of_scipy_is_read(tmp_path, layout, matrix):
    sparse.save_npz(tmp_path / "A.npz", sparse.coo_array(matrix).asformat(layout))
    assert_same(read(tmp_path / "A.npz"), matrix)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"indices": [0, 2, 1, 3]}, "index 3 lies outside"),
        ({"indices": [0, 2, 1, -1]}, "index -1 lies outside"),
        ({"indices": [0, 2, 1.5, 2]}, "not whole numbers"),
        ({"indptr": [0, 5, 4]}, "must rise"),
        ({"indptr": [0, 4]}, "has 3 pointers, not 2"),
        ({"data": [1.0]}, "4 indices for 1 values"),
    ],
)
def test_sparse_parts_that_do_not_fit_are_refused(tmp_path, change, cause):
    parts = {
        "data": [1.0] * 4,
        "indices": [0, 2, 1, 2],
        "indptr": [0, 2, 4],
        "shape": [2, 3],
        "format": "csr",
    }
    np.savez(tmp_path / "A.npz", **(parts | change))
    assert_refused(tmp_path / "A.npz", cause)


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr"])
def test_repeated_integers_are_added_but_never_wrap_around(tmp_path, layout):
    places = {"row": [0, 0], "col": [0, 0]} if layout == "coo" else {"indices": [0, 0], "indptr": [0, 2]}
    for name, value in (("fits", 60), ("wraps", 100)):
        data = np.full((2, 1, 1) if layout == "bsr" else 2, value, np.int8)
        np.savez(tmp_path / name, data=data, shape=[1, 1], format=layout, **places)
    assert_same(read(tmp_path / "fits.npz"), [[120]])
    assert_refused(tmp_path / "wraps.npz", "add up past 8 bits")


def test_several_matrices_are_listed_and_one_can_be_named(tmp_path):
    path = tmp_path / "two.npz"
    np.savez(path, K=WIDE, M=2 * WIDE, note="text")
    assert_refused(path, r"several arrays: K \(2 × 3\), M \(2 × 3\). Name one with --dataset")
    assert_refused(f"{path}:Q", "no array named 'Q'. It holds K")
    assert_same(read(path, "K"), WIDE)
    assert_same(read(f"{path}:M", "K"), 2 * WIDE)


def test_one_matrix_among_numbers_and_vectors_needs_no_name(tmp_path):
    np.savez(tmp_path / "run.npz", dt=0.1, t=np.arange(3), A=WIDE)
    source = open_matrix(tmp_path / "run.npz")
    assert source.header.dataset == "A"
    assert "passed over t (3)" in source.warnings[0]


def test_a_flipped_bit_in_a_member_is_caught_by_its_checksum(tmp_path):
    np.savez(tmp_path / "A.npz", A=np.ones((100, 100)))
    content = bytearray((tmp_path / "A.npz").read_bytes())
    content[70_000] ^= 1
    assert_refused(saved(tmp_path, content), "damaged.*CRC")


def test_a_spreadsheet_is_named_as_one(tmp_path):
    with zipfile.ZipFile(tmp_path / "A.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    assert_refused(tmp_path / "A.xlsx", "spreadsheet. Save the sheet as CSV")
