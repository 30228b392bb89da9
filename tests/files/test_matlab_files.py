"""MATLAB v4, v5 and v7.3."""

import struct

import h5py
import numpy as np
import pytest
import scipy.io
from matrix_files import COMPLEX, WIDE, assert_refused, assert_same, dense, read, saved
from scipy import sparse

from cusolve_cli.files import open_matrix

STACK = np.arange(120.0).reshape(2, 3, 4, 5)


def save_v73(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["#refs#/a"] = np.ones((4, 4))
        for name, value in variables.items():
            put_v73(file, name, value)
    with open(path, "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def put_v73(group, name, value):
    def as_stored(array):
        is_complex = array.dtype.kind == "c"
        return np.rec.fromarrays([array.real, array.imag], names="real,imag") if is_complex else array

    if isinstance(value, dict):
        node, matlab_class = group.create_group(name), "struct"
        for field, inner in value.items():
            put_v73(node, field, inner)
    elif isinstance(value, str):
        node, matlab_class = (
            group.create_dataset(name, data=[[ord(c)] * 2 for c in value], dtype="u2"),
            "char",
        )
    elif sparse.issparse(value):
        node, matlab_class = group.create_group(name), "double"
        node.update(data=as_stored(value.data), ir=value.indices.astype("u8"), jc=value.indptr.astype("u8"))
        node.attrs["MATLAB_sparse"] = np.uint64(value.shape[0])
    else:
        node, matlab_class = group.create_dataset(name, data=as_stored(value).T), "double"
    node.attrs["MATLAB_class"] = np.bytes_(matlab_class)


SAVERS = {
    "v5": scipy.io.savemat,
    "v7": lambda path, variables: scipy.io.savemat(path, variables, do_compression=True),
    "v7.3": save_v73,
    "v4": lambda path, variables: scipy.io.savemat(path, variables, format="4"),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.mat"


@pytest.mark.parametrize("version", SAVERS)
@pytest.mark.parametrize("matrix", [WIDE, COMPLEX, sparse.csc_array(WIDE), sparse.csc_array(COMPLEX)])
def test_a_matrix_comes_back_untransposed_from_every_version(path, version, matrix):
    SAVERS[version](path, {"K": matrix, "title": "text"})
    assert_same(read(path), dense(matrix))
    assert open_matrix(path).header.sparse == sparse.issparse(matrix)
    assert_refused(f"{path}:title", "not (a )?numeric")


@pytest.mark.parametrize("version", ["v5", "v7", "v7.3"])
def test_struct_fields_have_dotted_names_and_a_problem_needs_none(path, version):
    problem = {
        "name": "x",
        "Zeros": WIDE,
        "A": sparse.csc_array(COMPLEX),
        "aux": {"M": 2 * WIDE},
        "b": WIDE[:, :1],
    }
    SAVERS[version](path, {"Problem": problem})
    assert_same(read(path), COMPLEX)
    assert_same(read(path, "Problem"), COMPLEX)
    assert_same(open_matrix(path).right_hand_side().read(), WIDE[:, :1])
    assert_same(read(f"{path}:Problem.aux.M"), 2 * WIDE)
    assert_same(read(f"{path}:/Problem/aux/M"), 2 * WIDE)


@pytest.mark.parametrize("version", ["v7", "v7.3"])
def test_a_stack_keeps_matlabs_shape_with_a_warning_about_pages(path, version):
    SAVERS[version](path, {"S": STACK})
    source = open_matrix(path)
    assert_same(read(path), STACK)
    assert_same(source.read_members(2, 5), STACK.reshape(6, 4, 5)[2:5])
    assert "6 matrices of 4 × 5" in source.warnings[0]


def test_a_v73_array_lies_raw_in_column_order(path):
    save_v73(path, {"A": COMPLEX})
    assert open_matrix(path).header.raw.fortran_order


@pytest.mark.parametrize("order", "<>")
def test_doubles_that_matlab_stored_as_small_integers_come_back_as_doubles(tmp_path, order):
    def element(kind, data):
        return struct.pack(order + "II", kind, len(data)) + data + bytes(-len(data) % 8)

    complex_double = struct.pack(order + "II", 0x806, 0)
    parts = [(6, complex_double), (5, struct.pack(order + "ii", 1, 2)), (1, b"A"), (2, bytes([200, 7]))]
    parts.append((3, struct.pack(order + "hh", -300, 1)))
    head = b"MATLAB 5.0 MAT-file".ljust(124) + struct.pack(order + "HH", 0x0100, 0x4D49)
    values = read(saved(tmp_path, head + element(14, b"".join(element(*part) for part in parts))))
    assert (values.dtype, values.tolist()) == (np.complex128, [[200 - 300j, 7 + 1j]])


def test_cells_are_refused_by_name_and_a_cut_file_as_cut(path, tmp_path):
    SAVERS["v7"](path, {"C": np.array([WIDE, "x"], object), "A": WIDE})
    assert_refused(f"{path}:C", "'C' holds a cell array")
    assert_refused(saved(tmp_path, path.read_bytes()[:-9]), "MATLAB file is damaged or cut short")


def test_a_wrong_checksum_is_refused(path, tmp_path):
    SAVERS["v7"](path, {"A": WIDE})
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    assert_refused(saved(tmp_path, content), "damaged")


def test_an_early_v73_file_that_calls_itself_70_is_not_transposed(path):
    save_v73(path, {"A": WIDE})
    path.write_bytes(path.read_bytes().replace(b"MATLAB 7.3", b"MATLAB 7.0"))
    assert_same(read(path), WIDE)


@pytest.mark.parametrize(("mark", "writer"), [("MATLAB_class", "MATLAB"), ("rhdf5-NA.OK", "R")])
def test_plain_hdf5_with_the_mark_of_a_column_major_writer_gets_a_warning(path, mark, writer):
    with h5py.File(path, "w") as file:
        file.create_dataset("A", data=WIDE.T).attrs[mark] = 1
    assert f"{writer} stores the transpose" in open_matrix(path).warnings[0]


@pytest.mark.parametrize("version", ["v4", "v5", "v7"])
def test_of_two_variables_with_one_name_the_later_counts(path, version):
    with open(path, "wb") as stream:
        for factor in (1, 2):
            SAVERS[version](stream, {"A": factor * WIDE})
    assert_same(read(path), 2 * WIDE)
    assert_same(read(path, "A"), 2 * WIDE)
