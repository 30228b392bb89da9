"""Whatever is written reads back exactly: by cusolve, and by the format's own library."""

import errno
import io
import json
import os

import h5py
import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from matrix_files import FORMATS, WIDE, assert_same, dense, read
from scipy import sparse

from cusolve_cli import files
from cusolve_cli.errors import UnavailableError

CONTAINERS = ["npz", "h5", "mat"]
DTYPES = ["f8", "f4", "c16", "c8", "i4", "i8", "u8", "?"]
OWN_READERS = {
    "npy": np.load,
    "npz": lambda path: np.load(path)["A"],
    "h5": lambda path: h5py.File(io.BytesIO(path.read_bytes()))["A"][()],
    "mat": lambda path: scipy.io.loadmat(path, spmatrix=False)["A"],
    "mtx": lambda path: scipy.io.mmread(path, spmatrix=False),
    "csv": lambda path: np.loadtxt(path, complex, delimiter=","),
}


class Streamed:
    """A result that offers only what `sources.DeviceArray` promises."""

    def __init__(self, array):
        self.shape, self.dtype, self._array = array.shape, array.dtype, array
        self.copied = False

    def to_numpy(self):
        self.copied = True
        return self._array

    def write_into(self, path, offset):
        with open(path, "r+b") as stream:
            stream.seek(offset)
            stream.write(self._array.tobytes())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("trips")


@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=60)
@given(data=st.data())
def test_any_dense_array_reads_back_exactly(folder, format, data):
    is_text = format in ("mtx", "csv")
    shapes = npst.array_shapes(max_dims=2 if is_text else 4, min_side=0, max_side=4)
    array = data.draw(npst.arrays(st.sampled_from([*DTYPES, "f2"]), shapes))
    array = data.draw(st.sampled_from([array, np.asfortranarray(array), array[::-1]]))
    files.write_array(folder / "A", format, array)
    back = read(folder / "A")
    if format == "csv" and array.size and array.size == len(array):
        back = back.reshape(array.shape)  # One column of text is a vector and an n × 1 matrix alike.
    assert_same(back, array)
    if array.dtype.kind in "iu":
        assert back.tolist() == array.tolist()
    elif array.dtype.kind == "f":
        assert np.array_equal(np.signbit(back[back == 0]), np.signbit(array[array == 0]))
    assert is_text or back.dtype == array.dtype or (format, array.dtype) == ("mat", "f2")


@pytest.mark.parametrize("format", FORMATS)
@given(data=st.data())
def test_any_sparse_matrix_reads_back_with_its_stored_zeros(folder, format, data):
    shape = data.draw(
        npst.array_shapes(min_dims=2, max_dims=2, min_side=0 if format != "csv" else 2, max_side=5)
    )
    values = data.draw(npst.arrays(st.sampled_from(DTYPES[:5]), shape))
    stored = data.draw(npst.arrays(bool, shape))
    matrix = sparse.csr_array((values[stored], np.nonzero(stored)), shape=shape)
    files.write_array(folder / "A", format, matrix)
    assert_same(read(folder / "A"), matrix.toarray())
    if format not in ("npy", "csv"):
        assert files.open_matrix(folder / "A").read().nnz == stored.sum()


@pytest.mark.parametrize("format", FORMATS)
def test_each_formats_own_library_reads_what_is_written(tmp_path, format):
    matrix = np.random.default_rng(0).standard_normal((3, 4, 2)) @ [1, 1j]
    files.write_array(tmp_path / f"A.{format}", format, matrix)
    assert_same(OWN_READERS[format](tmp_path / f"A.{format}"), matrix)


def test_scipy_reads_a_sparse_matrix_from_each_of_its_formats(tmp_path):
    for format, load in (("npz", sparse.load_npz), ("mtx", OWN_READERS["mtx"]), ("mat", OWN_READERS["mat"])):
        files.write_array(tmp_path / f"A.{format}", format, sparse.csc_array(WIDE))
        assert_same(load(tmp_path / f"A.{format}").toarray(), WIDE)


@pytest.mark.parametrize("format", CONTAINERS)
def test_a_container_keeps_its_arrays_and_its_report(tmp_path, format):
    arrays = {"L": sparse.csr_array(WIDE), "U": WIDE.T, "perm": np.array([1, 0], "i4"), "e": np.empty(0)}
    report = json.dumps({"path": "größe.npy", "long": "x" * 70_000}, ensure_ascii=False)
    path = tmp_path / "result"
    files.write_container(path, format, arrays, lambda: report)
    assert files.read_report(path) == report
    assert sorted(files.array_names(path)) == sorted(arrays)
    for name, array in arrays.items():
        assert_same(read(f"{path}:/{name}"), dense(array))
    files.write_array(path, format, WIDE)
    assert files.read_report(path) is None


@pytest.mark.parametrize("format", CONTAINERS)
def test_an_array_named_report_is_an_array(tmp_path, format):
    files.write_container(tmp_path / "A", format, {"report": WIDE})
    assert (files.array_names(tmp_path / "A"), files.read_report(tmp_path / "A")) == (["report"], None)


@pytest.mark.parametrize("format", FORMATS)
def test_a_device_array_is_streamed_where_the_format_allows(tmp_path, format):
    result = Streamed(WIDE * 1j)
    files.write_array(tmp_path / "A", format, result)
    assert_same(read(tmp_path / "A"), WIDE * 1j)
    assert result.copied == (format not in ("npy", "h5"))


def test_text_for_a_pipe_has_every_digit_and_parts_a_stack():
    stream = io.StringIO()
    files.write_text(stream, np.array([0.1 + 0.2, np.inf]))
    files.write_text(stream, np.arange(4).reshape(2, 1, 2))
    assert stream.getvalue() == "0.30000000000000004\ninf\n0 1\n\n2 3\n"


@pytest.mark.parametrize(
    ("format", "array", "cause"),
    [
        ("mtx", np.ones((2, 2, 2)), "holds one matrix"),
        ("csv", np.ones((2, 2, 2)), "holds one matrix"),
        ("npy", sparse.coo_array((10**7, 10**7)), "800 TB in a dense format"),
        ("mat", np.broadcast_to(0.0, (20_000, 20_000)), "at most 2 GiB"),
        ("mat", sparse.csr_array([[2**53 + 1]]), "lose digits"),
    ],
)
def test_a_format_that_cannot_hold_an_array_says_so(tmp_path, format, array, cause):
    with pytest.raises(UnavailableError, match=cause):
        files.write_array(tmp_path / "A", format, array)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="long double is double here")
@pytest.mark.parametrize("format", ["mat", "mtx", "csv"])
def test_extended_precision_is_not_rounded_in_silence(tmp_path, format):
    with pytest.raises(UnavailableError, match="lose digits"):
        files.write_array(tmp_path / "A", format, np.ones((2, 2), np.longdouble) / 3)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("format", FORMATS)
def test_a_full_disk_raises_the_systems_own_error(format):
    with pytest.raises(OSError) as caught:
        files.write_array("/dev/full", format, WIDE)
    assert caught.value.errno == errno.ENOSPC
