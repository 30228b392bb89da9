"""An HDF5 input whose values lie in other files: those count as the input too."""

import hashlib
import os
from pathlib import Path

import command_line
import h5py
import numpy as np
import pytest
from job_support import contents, cusolve

from cusolve_cli.results.fingerprints import WHOLE_FILE_BYTES, Fingerprinter

WAYS = ["link", "group", "chain", "virtual", "virtual link", "raw", "user block", "large"]


def put(path, node, name="A", **settings):
    with h5py.File(path, "w", **settings) as file:
        file[name] = node


def set_values(*diagonal):
    np.diag(np.array(diagonal, float)).tofile("data.bin")
    put("data.h5", np.diag(np.array(diagonal, float)))


def make_main(way):
    set_values(2, 1)
    link = h5py.ExternalLink("data.h5", "/A")
    put("middle.h5", link)
    with h5py.File("main.h5", "w", userblock_size=32768 if way == "user block" else None) as file:
        if way.startswith("virtual"):
            layout = h5py.VirtualLayout((2, 2), "f8")
            layout[:] = h5py.VirtualSource("data.h5" if way == "virtual" else "middle.h5", "A", (2, 2))
            file.create_virtual_dataset("A", layout)
        elif way == "raw":
            file.create_dataset("A", (2, 2), "f8", external=[("data.bin", 0, 32)])
        elif way == "group":
            file["far"] = h5py.ExternalLink("data.h5", "/")
        else:
            file["A"] = h5py.ExternalLink("middle.h5", "/A") if way == "chain" else link
        if way == "large":
            file["padding"] = np.zeros(WHOLE_FILE_BYTES // 8)


def resumed(line):
    outcome = cusolve(f"{line} -o out --resume")
    assert outcome.code == 0, outcome
    return outcome.record.get("resumed", False), outcome.record["output"]


@pytest.mark.parametrize("way", WAYS)
def test_a_change_in_the_file_that_holds_the_values_is_not_resumed(way):
    make_main(way)
    assert [resumed("svd main.h5")[0] for _ in range(2)] == [False, True]
    set_values(5, 3)
    was_resumed, result = resumed("svd main.h5")
    assert not was_resumed
    np.testing.assert_allclose(np.load(f"{result}/S.npy"), [5, 3])


@pytest.mark.parametrize(
    ("line", "name", "expected"),
    [
        ("solve I.npy --rhs main.h5:A", "X", np.diag([4, 8])),
        ("eig I.npy --mass main.h5", "W", [0.125, 0.25]),
    ],
)
def test_the_second_input_counts_likewise(line, name, expected):
    make_main("link")
    np.save("I.npy", np.eye(2))
    assert [resumed(line)[0] for _ in range(2)] == [False, True]
    set_values(4, 8)
    np.testing.assert_allclose(np.load(f"{resumed(line)[1]}/{name}.npy"), expected)


def test_a_link_on_the_way_counts_too():
    make_main("chain")
    with h5py.File("data.h5", "a") as file:
        file["B"] = np.diag([9.0, 8.0])
    resumed("svd main.h5")
    put("middle.h5", h5py.ExternalLink("data.h5", "/B"))
    np.testing.assert_allclose(np.load(f"{resumed('svd main.h5')[1]}/S.npy"), [9, 8])


def test_a_result_is_not_resumed_once_the_linked_file_is_gone():
    make_main("link")
    resumed("svd main.h5")
    os.remove("data.h5")
    assert "'data.h5:/A', which is missing" in cusolve("svd main.h5 -o out --resume").record["error"]


@pytest.mark.parametrize("way", ["link", "virtual", "raw"])
def test_saved_factors_do_not_take_changed_values_for_their_matrix(way):
    make_main(way)
    assert cusolve("factor main.h5").code == 0
    np.save("b.npy", [2.0, 3.0])
    assert cusolve("solve main.factor b.npy -o x.npy").record["warnings"] == []
    set_values(5, 3)
    assert len(cusolve("solve main.factor b.npy -o x.npy").record["warnings"]) == 1
    np.testing.assert_allclose(np.load("x.npy"), [1, 3])


def test_a_dataset_that_lies_in_its_own_file_has_that_file_s_digest():
    make_main("link")
    with h5py.File("main.h5", "a") as file:
        file["own"] = np.eye(2)
    for path, dataset in (("data.h5", None), ("main.h5", "own")):
        assert (
            Fingerprinter().digest(path, dataset) == hashlib.sha256(Path(path).read_bytes()).hexdigest()[:32]
        )


def test_linked_files_can_move_together():
    make_main("chain")
    before = Fingerprinter().digest("main.h5")
    for name in ("main.h5", "middle.h5", "data.h5"):
        os.renames(name, f"moved/{name}")
    assert Fingerprinter().digest("moved/main.h5") == before


@pytest.mark.parametrize(
    "line",
    [
        "svd link.h5 -o A.svd.h5",
        "solve A.npy link.h5 -o A.svd.h5",
        "solve link.factor A.npy -o A.svd.h5",
        "svd A.npy link.h5 --format h5",
        "svd raw.h5 --values-only -o raw.csv",
        "svd raw.h5 --report raw.csv",
        "solve raw.factor A.npy --report raw.csv",
        "bench svd --input raw.h5 --report raw.csv",
        "convert link.h5 A.svd.h5 --force",
        "svd inside/A.h5 --force",
    ],
)
def test_a_file_that_holds_an_input_s_values_is_never_replaced(line):
    np.save("A.npy", np.diag([2.0, 1.0]))
    assert cusolve("svd A.npy --format h5").code == cusolve("svd A.npy").code == 0
    put("link.h5", h5py.ExternalLink("A.svd.h5", "/U"))
    os.mkdir("inside")
    with h5py.File("raw.h5", "w") as file, h5py.File("inside/A.h5", "w") as inside:
        file.create_dataset("A", data=np.eye(2), external=[("raw.csv", 0, 32)])
        inside.create_dataset("A", (2, 2), "f8", external=[("A.svd/U.npy", 128, 32)])
    assert cusolve("factor link.h5 raw.h5").code == 0
    before = contents()
    outcome = command_line.cusolve(line)
    assert (outcome.exit_code, "input" in outcome.stderr) == (2, True), outcome.output
    assert contents() == before
