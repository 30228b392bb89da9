"""Any input can be read by rows, and .npy and HDF5 read only those."""

import gzip
import tracemalloc

import h5py
import numpy as np
import pytest
import scipy.io
from matrix_files import FORMATS, assert_same, dense, petsc_bytes, saved
from scipy import sparse

from cusolve_cli import files
from cusolve_cli.files import formats, npy
from cusolve_cli.files.hdf5 import dataset

SPANS = [(0, 7), (2, 5), (6, 7), (3, 3), (5, 99)]


def numbered(*shape):
    return np.arange(np.prod(shape), dtype=float).reshape(shape) + 0.5


def rows_of(source, start, stop):
    box, axis = [range(size) for size in source.header.shape], max(len(source.header.shape) - 2, 0)
    box[axis] = box[axis][start:stop]
    return source.read_box(box)


def assert_rows(path, array, read_as=None):
    source = files.open_matrix(
        path, None, files.Reading(read_as, raw=files.Raw(array.shape, "f8", None, None))
    )
    for start, stop in SPANS:
        expected = array[start:stop] if array.ndim < 3 else array[..., start:stop, :]
        assert_same(dense(rows_of(source, start, stop)), expected)


@pytest.mark.parametrize("format", formats.WRITTEN)
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_every_format_gives_its_rows(tmp_path, format, storage):
    files.write_array(tmp_path / "A", format, storage(numbered(7, 3)))
    assert_rows(tmp_path / "A", numbered(7, 3))


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_gives_the_rows_of_a_vector(tmp_path, format):
    files.write_array(tmp_path / "A", format, numbered(7))
    assert_rows(tmp_path / "A", numbered(7))


@pytest.mark.parametrize("format", ["npy", "npz", "h5", "mat", "safetensors"])
def test_every_format_of_stacks_gives_the_rows_of_each_member(tmp_path, format):
    files.write_array(tmp_path / "A", format, numbered(2, 7, 3))
    assert_rows(tmp_path / "A", numbered(2, 7, 3))


def entry_lines(matrix, form):
    return "".join(form.format(i + 1, j + 1, value) for (i, j), value in np.ndenumerate(matrix))


def save_boeing(path, matrix):
    scipy.io.hb_write(path, sparse.csc_array(matrix))


def save_v73(path, matrix):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("A", data=matrix.T).attrs["MATLAB_class"] = np.bytes_("double")
    with open(path, "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_packed_netcdf(path, matrix):
    with h5py.File(path, "w") as file:
        file.create_dataset("A", data=(2 * matrix).astype("i2")).attrs["scale_factor"] = 0.5


NEVER_WRITTEN = {
    "hb": save_boeing,
    "triplets": lambda path, matrix: path.write_text(entry_lines(matrix, "{} {} {}\n")),
    "abaqus": lambda path, matrix: path.write_text(entry_lines(matrix, "{},1, {},1, {}\n")),
    "MATLAB v4": lambda path, matrix: scipy.io.savemat(path, {"A": matrix}, format="4"),
    "MATLAB v7.3": save_v73,
    "netCDF": save_packed_netcdf,
    "petsc": lambda path, matrix: path.write_bytes(petsc_bytes(sparse.csr_array(matrix))),
    "raw": lambda path, matrix: matrix.tofile(path),
}


@pytest.mark.parametrize("format", NEVER_WRITTEN)
def test_every_format_that_is_only_read_gives_its_rows(tmp_path, format):
    NEVER_WRITTEN[format](tmp_path / "A", numbered(7, 7))
    assert_rows(tmp_path / "A", numbered(7, 7), format if format in files.READ_AS else None)


def test_no_format_is_left_out_of_these_tests():
    assert {format.name for format in formats.FORMATS} <= {*formats.WRITTEN, *NEVER_WRITTEN}


@pytest.mark.parametrize("shape", [(7,), (7, 3), (2, 7, 3)])
@pytest.mark.parametrize(("order", "dtype"), [("C", "<f8"), ("F", "<f8"), ("C", ">f4")])
@pytest.mark.parametrize("free_bytes", [0, 10**9])
def test_a_large_npy_gives_its_rows_in_any_layout(tmp_path, monkeypatch, shape, order, dtype, free_bytes):
    monkeypatch.setattr(npy, "_BLOCK_BYTES", 8)
    monkeypatch.setattr(npy, "host_free_bytes", lambda: free_bytes)
    array = np.array(numbered(*shape), dtype, order=order)
    np.save(tmp_path / "A.npy", array)
    np.savez(tmp_path / "A.npz", array)
    packed = saved(tmp_path, gzip.compress((tmp_path / "A.npy").read_bytes()))
    for path in (tmp_path / "A.npy", tmp_path / "A.npz", packed):
        assert_rows(path, array)


@pytest.mark.parametrize("chunks", [None, (1, 1, 1), (2, 1, 5), (1, 7, 1), (3, 3, 2)])
def test_hdf5_is_read_a_few_chunks_at_a_time(tmp_path, monkeypatch, chunks):
    monkeypatch.setattr(dataset, "_CHUNKS_PER_READ", 4)
    stack = numbered(3, 7, 5)
    with h5py.File(tmp_path / "A.h5", "w") as file:
        file.create_dataset("A", data=stack, chunks=chunks)
    assert_rows(tmp_path / "A.h5", stack)
    assert_same(files.open_matrix(tmp_path / "A.h5").read_members(1, 3), stack[1:])


@pytest.mark.parametrize("form", ["C", "F", "contiguous", "chunked"])
def test_a_few_rows_take_little_memory(tmp_path, form):
    array, path = numbered(5000, 500), tmp_path / "A.npy"
    if form in "CF":
        np.save(path, np.asarray(array, order=form))
    else:
        with h5py.File(path, "w") as file:
            file.create_dataset("A", data=array, chunks=(100, 50) if form == "chunked" else None)
    source = files.open_matrix(path)
    tracemalloc.start()
    rows, (_, peak) = rows_of(source, 4000, 4010), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_same(rows, array[4000:4010])
    assert peak < array.nbytes / 20
