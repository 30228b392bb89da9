"""`-o all.h5` and `-o bands.h5:/k1`: many results in one file, which is never seen half written."""

import os
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
from job_support import LITTLE_ROOM, contents, cusolve, names_in, run_in_fork, save, save_many

from cusolve_cli import load
from cusolve_cli.results import journal
from cusolve_cli.results.grouped import GroupedFile

pytestmark = pytest.mark.filterwarnings("ignore:This process:DeprecationWarning")

LINE = "svd runs -o all.h5 --jobs 1"
SIGNAL_IN = """
import os, pkgutil
owner, calls = pkgutil.resolve_name("{owner}"), []
def planted(*arguments, original=owner.{function}):
    calls.append(1)
    if len(calls) == {call}:
        os.kill(os.getpid(), {signal})
    return original(*arguments)
owner.{function} = planted
"""


def assert_holds(matrices, path="all.h5"):
    with h5py.File(path) as file:
        assert sorted(file) == sorted(matrices)
        for name, matrix in matrices.items():
            u, s, vh = (file[name][leaf][()] for leaf in ("U", "S", "Vh"))
            np.testing.assert_allclose((u * s) @ vh, matrix, atol=1e-12)


def resumed(line=LINE):
    outcome = cusolve(f"{line} --resume")
    assert outcome.code == 0, outcome
    return sum("resumed" in record for record in outcome.records)


@pytest.mark.parametrize("signal", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize(
    ("owner", "function", "call", "finished"),
    [
        ("cusolve_cli.results.journal", "write_values", 8, 2),
        ("cusolve_cli.files.hdf5.writing:_Adder", "add", 6, 4),
        ("cusolve_cli.files.atomic", "replace_file", 1, 4),
    ],
)
def test_a_killed_run_leaves_a_whole_file_and_resume_computes_only_the_rest(
    signal, owner, function, call, finished
):
    earlier = {"old": save("old.npy")}
    cusolve("svd old.npy -o all.h5:/old")
    matrices = save_many("runs", 4)
    assert (
        run_in_fork(LINE, SIGNAL_IN.format(owner=owner, function=function, call=call, signal=int(signal)))
        != 0
    )
    merged = ["m0", "m1"] if finished == 2 and signal.name == "SIGINT" else []  # Ctrl-C still merges.
    assert_holds(earlier | {name: matrices[name] for name in merged})
    assert resumed() == finished
    assert_holds(earlier | matrices)
    assert names_in() == ["all.h5", "old.npy", "runs"]


@pytest.mark.parametrize("room", [30_000, 72_000], ids=["in a journal", "in the merge"])
def test_a_full_disk_leaves_the_earlier_file_and_loses_no_finished_result(room):
    earlier = {"old": save("old.npy", shape=(40, 40))}
    cusolve("svd old.npy -o all.h5:/old")
    before, matrices = Path("all.h5").read_bytes(), save_many("runs", 4, (30, 30))
    assert run_in_fork(LINE, LITTLE_ROOM.format(room)) == 5
    assert Path("all.h5").read_bytes() == before
    assert resumed() == (2 if room == 30_000 else 4)
    assert_holds(earlier | matrices)


def test_a_journal_that_is_cut_anywhere_gives_only_its_whole_entries():
    writer, ends = journal.JournalWriter(), []
    for name in "ab":
        writer.add(".", name, {"S": np.arange(2.0)}, lambda: "report")
        ends.append(os.path.getsize(path := names_in()[0]))
    writer.close()
    for length in reversed(range(ends[-1] + 1)):
        os.truncate(path, length)
        found = [(entry.group, entry.arrays()["S"].tolist()) for entry in journal.entries_in(".")]
        assert found == [(name, [0, 1]) for name, end in zip("ab", ends, strict=True) if end - 1 <= length]


def test_runs_that_overlap_keep_each_other_s_groups():
    matrices = save_many("runs", 2)
    with GroupedFile("all.h5", names_group=False).gathering() as folder:
        writer = journal.JournalWriter()
        writer.add(folder, "eye", {"U": np.eye(2), "S": np.ones(2), "Vh": np.eye(2)}, lambda: "")
        writer.close()
        cusolve(LINE)
        assert_holds(matrices)
    assert_holds(matrices | {"eye": np.eye(2)})


def test_a_named_group_is_replaced_alone_and_the_file_does_not_grow():
    a, b = save("A.npy", shape=(50, 50)), save("B.npy", 1, shape=(50, 50))
    for name, group in (("A", "k1"), ("A", "k2"), ("B", "k1")):
        size = os.path.getsize("r.h5") if group == "k1" and name == "B" else 0
        assert cusolve(f"svd {name}.npy -o r.h5:{group}").record["output"] == f"r.h5:/{group}"
    assert_holds({"k1": b, "k2": a}, "r.h5")
    assert os.path.getsize("r.h5") < size + a.nbytes / 2


def test_another_program_s_file_gains_a_group_only_if_one_is_named():
    matrices = save_many("runs", 2)
    with h5py.File("mine.h5", "w") as file:
        file["notes/x"], file.attrs["who"] = [1, 2], "me"
    before = contents()
    for output in ("mine.h5", "mine.h5:/notes/x"):
        assert (cusolve(f"svd runs -o {output}").code, contents()) == (5, before)
    assert (cusolve("svd runs/m0.npy -o mine.h5:/notes").code, contents()) == (5, before)
    assert cusolve("svd runs -o mine.h5:/svd").code == 0
    with h5py.File("mine.h5") as file:
        assert (list(file["notes/x"]), file.attrs["who"], sorted(file["svd"])) == (
            [1, 2],
            "me",
            list(matrices),
        )


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("svd runs/m0.npy -o all.h5", "a result in each of its groups"),
        ("svd runs/m0.npy -o all.h5:/m0/below", "inside the result /m0"),
        ("svd runs/m1.npy -o all.h5:/m1", "holds mine, which cusolve did not write"),
        ("svd other -o all.h5", "result of another matrix"),
        ("svd runs/m0.npy -o one.h5:/k1", "it is one result"),
        ("svd all.h5:*/U -o all.h5:/again", "would overwrite the input"),
        ("svd link.h5:A -o all.h5:/again", "would overwrite the input"),
    ],
)
def test_nothing_is_lost_to_a_result_in_a_group(line, words):
    save_many("runs", 2), save("other/m0.npy")
    cusolve(LINE), cusolve("svd runs/m0.npy -o one.h5")
    with h5py.File("all.h5", "a") as file, h5py.File("link.h5", "w") as link:
        file["m1/mine"], link["A"] = 1, h5py.ExternalLink("all.h5", "/m0/U")
    before = contents()
    outcome = cusolve(line)
    assert (outcome.code in (2, 5), words in outcome.stderr, contents()) == (True, True, before), outcome


def test_groups_mirror_folders_files_and_datasets():
    save("runs/deep/a.npy")
    np.savez("runs/b.npz", x=np.eye(2))
    outputs = [record["output"] for record in cusolve("svd runs/deep runs/b.npz:* -o all.h5:/top").records]
    assert outputs == ["all.h5:/top/b/x", "all.h5:/top/a"]


def test_factors_in_groups_solve_and_sparse_ones_stay_sparse():
    os.mkdir("runs")
    a = scipy.sparse.diags_array([1.0, 4.0, 2.0], offsets=[-1, 0, 1], shape=(30, 30)).tocsr()
    scipy.sparse.save_npz("runs/k1.npz", a), np.save("runs/k2.npy", a.toarray())
    cusolve("factor runs --method lu -o f.h5")
    assert scipy.sparse.issparse(load("f.h5:/k1/L"))
    records = cusolve("solve f.h5:k* --rhs ones -o x.h5").records
    assert [(record["output"], record["details"]["checked_against"]) for record in records] == [
        (f"x.h5:/k{n}", "matrix") for n in (1, 2)
    ]
    for x in load("x.h5:*/X").values():
        np.testing.assert_allclose(a @ x, 1)


def test_large_results_go_from_the_device_into_their_groups(device, monkeypatch):
    monkeypatch.setattr(journal, "_MAPPED_BYTES", 1)
    order = 1500 if device == "gpu" else 8  # From 16 MiB on, an array streams.
    matrices = save_many("runs", 2, (order, order))
    assert cusolve(f"svd runs -o all.h5 --device {device}").code == 0
    for name, matrix in matrices.items():
        u, s, vh = (load("all.h5", f"{name}/{leaf}") for leaf in ("U", "S", "Vh"))
        np.testing.assert_allclose((u * s) @ vh, matrix, atol=1e-10)
