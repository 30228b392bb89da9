"""HDF5 values that lie elsewhere: behind links, in virtual datasets, and in external storage."""

import gzip

import h5py
import numpy as np
import pytest
from command_line import records_of
from h5py import h5s
from matrix_files import WIDE, assert_refused, assert_same, read, saved

from cusolve_cli.files import linked_files, open_matrix

TALL = np.arange(1.0, 13).reshape(4, 3)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, **nodes):
    with h5py.File(path, "a") as file:
        file.update(nodes)


def write_virtual(path, *mappings, shape=TALL.shape):
    """Each mapping is the rows that it fills, and its source."""
    layout = h5py.VirtualLayout(shape, "f8")
    for rows, source in mappings:
        layout[rows] = source
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset("A", layout, fillvalue=-1)


def source(path, name="A", shape=TALL.shape):
    return h5py.VirtualSource(path, name, shape)


def assert_read(spec, expected, warning):
    opened = open_matrix(spec)
    assert_same(opened.read(), expected)
    assert [warning in told for told in opened.warnings] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("link", "cause"),
    [
        (h5py.ExternalLink("moved.h5", "/K"), "'moved.h5:/K', which is missing"),
        (h5py.ExternalLink("other.h5", "/K"), "'other.h5:/K', which is missing or unreadable"),
        (h5py.ExternalLink("notes.txt", "/K"), "'notes.txt:/K', which is missing or unreadable"),
        (h5py.ExternalLink("other.h5", "/onward"), "'moved.h5:/K', which is missing"),
        (h5py.SoftLink("/old/K"), "'/old/K', which is missing"),
    ],
)
def test_no_other_matrix_stands_in_for_a_broken_link(tmp_path, link, cause):
    saved(tmp_path, "no HDF5", "notes.txt")
    write("other.h5", onward=h5py.ExternalLink("moved.h5", "/K"))
    write("km.h5", K=link, M=WIDE)
    assert_refused("km.h5", rf"'K' links to {cause}. Mend .* M \(2 × 3\)")
    assert_refused("km.h5:K", f"'K' links to {cause}")
    assert_refused("km.h5:K/below", f"'K/below' links to {cause}")
    assert_read("km.h5:M", WIDE, None)
    sound, broken = records_of("info km.h5", code=4)
    assert (sound["input"]["dataset"], sound["status"]) == ("M", "ok")
    assert cause in broken["error"]


def test_a_wrong_name_behind_a_sound_link_is_not_blamed_on_the_link():
    write("data.h5", A=WIDE)
    write("main.h5", far=h5py.ExternalLink("data.h5", "/"))
    assert_refused("main.h5:far/B", "no array named 'far/B'")


@pytest.mark.parametrize("lost", ["data", "shape", "format"])
def test_a_sparse_matrix_with_a_broken_part_is_not_passed_over(lost):
    parts = {"data": [1.0, 2.0], "indices": [0, 1], "indptr": [0, 1, 2], "shape": [2, 2], "format": "csr"}
    parts[lost] = h5py.ExternalLink("moved.h5", "/part")
    write("km.h5", M=WIDE, **{f"K/{name}": part for name, part in parts.items()})
    assert_refused("km.h5", "links to 'moved.h5:/part', which is missing")


def test_a_sparse_matrix_tells_of_a_part_that_was_never_written():
    write("K.h5", indices=[0, 1], indptr=[0, 1, 2], shape=[2, 2], format="csr")
    with h5py.File("K.h5", "a") as file:
        file.create_dataset("data", (2,), "f8", chunks=(1,))[0] = 5
    opened = open_matrix("K.h5")
    assert_same(opened.read().toarray(), np.diag([5, 0]))
    assert ["data' was never written" in warning for warning in opened.warnings] == [True]


@pytest.mark.parametrize(
    ("mapped", "filled", "warning"),
    [
        ([np.s_[:2], np.s_[2:]], [0, 1, 2, 3], None),
        ([np.s_[::2], np.s_[1::2]], [0, 1, 2, 3], None),
        ([np.s_[:3], np.s_[1:]], [0, 1, 2, 3], None),
        ([np.s_[:2]], [0, 1], "part of 'A' was never written, and is read as -1"),
        ([[0, 1, 3]], [0, 1, 3], "part of 'A'"),
        ([[0, 1, 3], [2]], [0, 1, 2, 3], None),
        ([], [], "all of 'A'"),
    ],
)
def test_unmapped_parts_of_a_virtual_dataset_get_a_warning(mapped, filled, warning):
    write("data.h5", A=TALL)
    write_virtual("main.h5", *((rows, source("data.h5")[rows]) for rows in mapped))
    assert_read("main.h5", np.where(np.isin(range(4), filled)[:, None], TALL, -1), warning)


def test_mappings_that_overlap_do_not_hide_a_gap():
    write("data.h5", A=TALL)
    write_virtual("main.h5", *((rows, source("data.h5")[rows]) for rows in (np.s_[:2], np.s_[1:3])))
    opened = open_matrix("main.h5")
    assert_same(opened.read()[:3], TALL[:3])
    assert "part of 'A' was never written" in opened.warnings[0]


@pytest.mark.parametrize("through", ["data.h5", "middle.h5"])
def test_a_half_written_source_gets_a_warning_with_its_own_fill_value(through):
    with h5py.File("data.h5", "w") as file:
        file.create_dataset("A", TALL.shape, "f8", chunks=(1, 3), fillvalue=7)[:2] = TALL[:2]
    write_virtual("middle.h5", (..., source("data.h5")))
    write_virtual("main.h5", (..., source(through)))
    assert_read("main.h5", [*TALL[:2], [7] * 3, [7] * 3], "part of 'A' was never written, and is read as 7")


@pytest.mark.skipif(not hasattr(h5py.h5d.DatasetID, "chunk_iter"), reason="HDF5 cannot list chunks")
def test_the_written_half_of_a_source_gets_no_warning():
    with h5py.File("data.h5", "w") as file:
        file.create_dataset("A", TALL.shape, "f8", chunks=(1, 3))[:2] = TALL[:2]
    write_virtual("main.h5", (..., source("data.h5")[:2]), shape=(2, 3))
    assert_read("main.h5", TALL[:2], None)


@pytest.mark.parametrize(("odd_rows", "warning"), [(2, None), (1, "part of 'A'")])
def test_sources_that_grow_must_keep_step(odd_rows, warning):
    layout = h5py.VirtualLayout((2, 3), "f8", maxshape=(None, 3))
    for first, name in enumerate(("even", "odd")):
        part = h5py.VirtualSource("data.h5", name, (1, 3), maxshape=(None, 3))
        layout[first : h5s.UNLIMITED : 2] = part[: h5s.UNLIMITED]
    stack = np.arange(1.0, 16).reshape(5, 3)
    write("data.h5", even=stack[::2], odd=stack[1::2][:odd_rows])
    with h5py.File("main.h5", "w") as file:
        file.create_virtual_dataset("A", layout, fillvalue=-1)
    stack[2 * odd_rows + 1 :: 2] = -1
    assert_read("main.h5", stack, warning)


def test_a_pattern_stands_for_each_of_its_files(tmp_path):
    space = h5s.create_simple((0, 3), (h5s.UNLIMITED, 3))
    space.select_hyperslab((0, 0), (h5s.UNLIMITED, 1), (2, 1), (2, 3))
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_virtual(space, b"part%b.h5", b"A", h5s.create_simple((2, 3)))
    with h5py.File("main.h5", "w") as file:
        h5py.h5d.create(file.id, b"A", h5py.h5t.NATIVE_DOUBLE, space, dcpl=properties)
    write("part0.h5", A=TALL[:2])
    write("part1.h5", A=TALL[2:])
    assert_read("main.h5", TALL, None)
    assert linked_files("main.h5", None) == [str(tmp_path.resolve() / f"part{n}.h5") for n in range(2)]


def test_a_source_that_is_missing_at_one_remove_is_refused():
    write_virtual("middle.h5", (..., source("gone.h5")))
    write_virtual("main.h5", (..., source("middle.h5")))
    assert_refused("main.h5", "'gone.h5', which is missing")


def test_a_source_is_looked_for_only_where_hdf5_looks():
    write("data.h5", A=TALL)
    write_virtual("relative.h5", (..., source("old/data.h5")))
    write_virtual("absolute.h5", (..., source("/no/such/folder/data.h5")))
    assert_refused("relative.h5", "'old/data.h5', which is missing")
    assert_read("absolute.h5", TALL, None)


def test_virtual_datasets_that_feed_each_other_are_refused():
    write_virtual("one.h5", (..., source("two.h5")))
    write_virtual("two.h5", (..., source("one.h5")))
    assert_refused("one.h5", "its own source")


def test_external_storage_must_be_there_and_whole(tmp_path):
    with h5py.File("main.h5", "w") as file:
        file.create_dataset("A", data=TALL, external=[("raw.bin", 8, h5py.h5f.UNLIMITED)])
    assert_same(read("main.h5"), TALL)
    assert_refused(saved(tmp_path, gzip.compress((tmp_path / "main.h5").read_bytes())), "another file")
    raw = tmp_path / "raw.bin"
    raw.write_bytes(raw.read_bytes()[:-8])
    assert_refused("main.h5", "'raw.bin', which is cut short")
    raw.unlink()
    assert_refused("main.h5", "'raw.bin', which is missing")
