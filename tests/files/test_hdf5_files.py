"""HDF5, written by h5py in the ways that other programs lay it out."""

import gzip
import tracemalloc

import h5py
import numpy as np
import pytest
from matrix_files import COMPLEX, WIDE, assert_refused, assert_same, read, saved
from scipy import sparse

from cusolve_cli import files
from cusolve_cli.files import open_matrix


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.bin"


def compound(names, part):
    records = np.empty(WIDE.shape, [(name, part) for name in names])
    for name in names:
        records[name] = COMPLEX.real if name.lower().startswith("r") else COMPLEX.imag
    return records


def put_virtual(file, name, source_file, source_name):
    layout = h5py.VirtualLayout(WIDE.shape, "f8")
    layout[:] = h5py.VirtualSource(source_file, source_name, WIDE.shape)
    file.create_virtual_dataset(name, layout)


@pytest.mark.parametrize(
    ("stored", "settings", "expected", "is_raw"),
    [
        (WIDE, {}, WIDE, True),
        (WIDE.astype("f2"), {}, WIDE, True),
        (WIDE != 0, {}, WIDE != 0, True),
        (WIDE.astype(">f8"), {}, WIDE, False),
        (WIDE, {"chunks": (1, 2)}, WIDE, False),
        (WIDE, {"compression": "gzip", "shuffle": True, "fletcher32": True}, WIDE, False),
        (WIDE, {"compression": "lzf"}, WIDE, False),
        (COMPLEX, {}, COMPLEX, True),
        (COMPLEX.astype(">c8"), {}, COMPLEX, False),
        (compound(("real", "imag"), "f4"), {}, COMPLEX, True),
        (compound(("Re", "Im"), ">f8"), {}, COMPLEX, False),
        (compound(("imag", "real"), "f8"), {}, COMPLEX, False),
        (compound(("i", "r"), "f8"), {}, COMPLEX, False),
    ],
)
@pytest.mark.parametrize("user_block", [None, 32768])
def test_a_dataset_is_read_however_it_is_stored(path, stored, settings, expected, is_raw, user_block):
    with h5py.File(path, "w", userblock_size=user_block) as file:
        file.create_dataset("run/3/A", data=stored, **settings)
        file["title"] = "not a matrix"
    assert_same(read(path), expected)
    header = open_matrix(f"{path}:/run/3/A").header
    assert (header.dataset, header.raw is not None) == ("run/3/A", is_raw)


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("maker", ["anndata", "h5sparse", "datasets"])
def test_a_sparse_group_is_read_by_the_layout_that_it_names(path, layout, maker):
    matrix = sparse.coo_array(WIDE[:, 1:]).asformat(layout)
    with h5py.File(path, "w") as file:
        group = file.create_group("X")
        group.update(data=matrix.data, indices=matrix.indices, indptr=matrix.indptr)
        if maker == "anndata":
            group.attrs.update({"encoding-type": f"{layout}_matrix", "shape": (2, 2)})
        elif maker == "h5sparse":
            group.attrs.update(h5sparse_format=np.bytes_(layout), h5sparse_shape=(2, 2))
        else:
            group.update(format=layout, shape=[2, 2])
    assert_same(read(path), WIDE[:, 1:])


def test_a_sparse_group_that_names_no_layout_is_read_only_if_its_shape_tells(path):
    with h5py.File(path, "w") as file:
        for name, values in {"wide": WIDE, "square": WIDE[:, 1:]}.items():
            matrix = sparse.csc_array(values)
            parts = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}
            file.create_group(name).update(parts, shape=matrix.shape)
    assert_same(read(path, "wide"), WIDE)
    assert_refused(f"{path}:square", "by rows or by columns")


@pytest.mark.parametrize("settings", [{}, {"chunks": (1, 1, 40, 50), "compression": "gzip"}])
def test_part_of_a_stack_is_read_without_the_rest(path, settings):
    stack = np.arange(20 * 10 * 40 * 50.0).reshape(20, 10, 40, 50)
    with h5py.File(path, "w") as file:
        file.create_dataset("A", data=stack, **settings)
    source = open_matrix(path)
    tracemalloc.start()
    part = source.read_members(8, 23)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_same(part, stack.reshape(-1, 40, 50)[8:23])
    assert peak < stack.nbytes / 4


def test_links_are_followed_once(path, tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["padding"], file["B"] = np.zeros(99), 2 * WIDE
    with h5py.File(path, "w") as file:
        file["g/A"] = WIDE
        file["g/loop"], file["same"] = file["g"], h5py.SoftLink("/g/A")
    assert_same(read(path), WIDE)
    with h5py.File(path, "a") as file:
        file["far"] = h5py.ExternalLink("other.h5", "/B")
    assert_same(read(path, "far"), 2 * WIDE)
    assert_refused(f"{path}:g", r"no array named 'g'. The nearest is g/A. It holds far \(2 × 3\), g/A")


def test_a_missing_filter_is_named(path):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("A", (2, 3), "f8", compression=32999, allow_unknown_filter=True)
        dataset.id.write_direct_chunk((0, 0), b"packed")
    assert_refused(path, "compression filter 32999, which is missing.*hdf5plugin")


def test_a_virtual_dataset_whose_file_is_gone_is_not_read_as_zeros(path, tmp_path):
    with h5py.File(tmp_path / "part.h5", "w") as file:
        file["A"] = WIDE
    with h5py.File(path, "w") as file:
        put_virtual(file, "A", "part.h5", "A")
    assert_same(read(path), WIDE)
    (tmp_path / "part.h5").unlink()
    assert_refused(path, "'part.h5', which is missing")


def test_a_compressed_file_is_read_and_a_cut_one_is_refused(path, tmp_path):
    with h5py.File(path, "w") as file:
        file["A"] = WIDE
    assert_same(read(saved(tmp_path, gzip.compress(path.read_bytes()))), WIDE)
    assert_refused(saved(tmp_path, path.read_bytes()[:-8]), "HDF5 file is damaged or cut short")


@pytest.mark.parametrize(("file_name", "missing"), [("part.h5", "part.h5:B"), (".", "B")])
def test_a_virtual_dataset_whose_source_dataset_is_gone_is_refused(path, tmp_path, file_name, missing):
    h5py.File(tmp_path / "part.h5", "w").close()
    with h5py.File(path, "w") as file:
        put_virtual(file, "A", file_name, "B")
    assert_refused(path, f"'{missing}', which is missing")
    with h5py.File(path if file_name == "." else tmp_path / file_name, "a") as file:
        file["B"] = WIDE
    assert_same(read(path, "A"), WIDE)


@pytest.mark.parametrize("name", ["virtual", "link", "root/B", "alias"])
def test_a_compressed_file_does_not_stand_in_for_the_files_that_it_names(path, tmp_path, name):
    with h5py.File(tmp_path / "part.h5", "w") as file:
        file["B"] = WIDE
    with h5py.File(path, "w") as file:
        file["B"], file["alias"] = 7 * WIDE, h5py.SoftLink("/link")
        file["link"], file["root"] = h5py.ExternalLink("part.h5", "/B"), h5py.ExternalLink("part.h5", "/")
        put_virtual(file, "virtual", "part.h5", "B")
    packed = saved(tmp_path, gzip.compress(path.read_bytes()))
    assert_same(read(path, name), WIDE)
    assert_same(read(packed, "B"), 7 * WIDE)
    assert_refused(f"{packed}:{name}", "lies in another file")
    assert_refused(f"{packed}:no/such", "(another file|no array named)")


@pytest.mark.parametrize(
    ("chunks", "rows", "unwritten"),
    [(None, 0, ["all"]), ((1, 2), 0, ["all"]), ((1, 2), 1, ["part"]), ((1, 2), 2, []), (None, 2, [])],
)
def test_values_that_were_never_written_get_one_warning(path, chunks, rows, unwritten):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("A", (2, 3), "f8", chunks=chunks)
        for row in range(rows):
            dataset[row] = WIDE[row]
    source = open_matrix(path)
    for _ in range(2):
        assert_same(source.read(), WIDE * (np.arange(2) < rows)[:, None])
    for warning, part in zip(source.warnings, unwritten, strict=True):
        assert f"{part} of 'A' was never written, and is read as 0" in warning


def test_a_listed_dataset_reads_as_it_does_by_name(tmp_path):
    """A listing notes where bare numbers lie. Whatever is more than that must still go the long way."""
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["padding"], file["g/A"] = np.zeros(999), 7 * WIDE
    with h5py.File(path := tmp_path / "A.h5", "w", userblock_size=512) as file:
        for code in ("f8", ">f8", "f4", "f2", "c8", "c16", "i2"):
            file[code] = WIDE.astype(code)
        file["packed"], file["octave/value"], file["far"] = WIDE, WIDE, h5py.ExternalLink("other.h5", "g")
        file["packed"].attrs["scale_factor"], file["octave"].attrs["OCTAVE_NEW_FORMAT"] = 2.0, 1
        file.create_dataset("chunked", data=WIDE, compression="gzip")
        file.create_dataset("unwritten", (2, 3), "f8", fillvalue=5)
    opener = files.Opener(keeps=True)
    names = opener.matches(str(path), "*").matrices
    assert len(names) == 12
    for name in names:
        listed, named = opener.open_matrix(path, name), files.open_matrix(path, name)
        assert_same(listed.read(), named.read())
        assert (listed.header, listed.warnings) == (named.header, named.warnings)
        assert opener.linked_files(str(path), name) == files.linked_files(str(path), name)
