"""Files that stream: every format and layout, results that are whole or absent, and the memory it takes."""

import os
import shutil
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
from dense import judges
from dense.matrices import gaussian
from job_support import cusolve, names_in

from cusolve_cli import files, load
from cusolve_cli.core import Session, streaming
from cusolve_cli.memory import parse_bytes
from cusolve_cli.report.table import OneDisplay

M, N = 2000, 6
A = gaussian((M, N)) * np.logspace(0, -3, N)
SMALL = "--memory 280kB"


def save_h5(array, **settings):
    with h5py.File("A.h5", "w") as file:
        file.create_dataset("A", data=array, **settings)


def save_safetensors(array):
    files.write_container("A.safetensors", "safetensors", {"A": array}, None)


def save_fortran_record(array):
    """In pieces, as one past 2 GiB is."""
    content, size = array.tobytes("F"), 10_001
    with open("A.bin", "wb") as file:
        for start in range(0, len(content), size):
            piece = content[start : start + size]
            before, after = -1 if start + size < len(content) else 1, -1 if start else 1
            file.write(
                np.int32(before * len(piece)).tobytes() + piece + np.int32(after * len(piece)).tobytes()
            )


INPUTS = {
    "A.npy": lambda a: np.save("A.npy", a),
    "F.npy": lambda a: np.save("F.npy", np.asfortranarray(a)),
    "T.npy --transpose": lambda a: np.save("T.npy", a.T.copy()),
    "swapped.npy": lambda a: np.save("swapped.npy", a.astype(">f8")),
    "A.npz": lambda a: np.savez("A.npz", A=a),
    "A.h5": save_h5,
    "A.h5:A": lambda a: save_h5(a, chunks=(5, 5), compression="gzip"),
    "A.h5:A[1,::-1,1:]": lambda a: save_h5([np.pad(a, ((0, 0), (1, 0)))[::-1]] * 2, chunks=True),
    "A.h5 --flatten": lambda a: save_h5(a.reshape(len(a), -1, 2), chunks=True),
    "A.safetensors": save_safetensors,
    "A.bin --read-as raw --shape {m}x{n}": lambda a: a.tofile("A.bin"),
    "A.bin --read-as raw --shape {m}x{n} --order F": save_fortran_record,
}


@pytest.mark.parametrize("spec", INPUTS)
@pytest.mark.parametrize("a", [A, A.T.copy()], ids=["tall", "wide"])
def test_each_format_streams(device, spec, a):
    INPUTS[spec](a)
    outcome = cusolve(f"svd {spec.format(m=len(a), n=a.shape[1])} -o out {SMALL} --device {device}")
    assert outcome.code == 0 and outcome.record["details"]["blocks"] > 2, outcome
    (result,) = Path("out").iterdir()
    assert sorted(os.listdir(result)) == ["S.npy", "U.npy", "Vh.npy", "report.json"]
    judges.judge_svd(a, {name: np.load(result / f"{name}.npy") for name in ("U", "S", "Vh")})


@pytest.mark.parametrize("dtype", ["float16", "int16"])
def test_narrow_values_are_widened_block_by_block(device, dtype):
    save_safetensors(a := (100 * gaussian((M, N))).astype(dtype))
    record = cusolve(f"svd A.safetensors --values-only --memory 100kB --device {device}").record
    assert record["details"]["passes"] == 2
    np.testing.assert_allclose(record["details"]["leading"], np.linalg.svdvals(a.astype(float)), rtol=1e-6)


@pytest.mark.parametrize("output", ["r.h5", "r.h5:/g", "r.npz", "r.mat", "r.safetensors"])
def test_a_long_array_goes_into_any_container(output):
    np.save("A.npy", A)
    assert cusolve(f"factor A.npy --method qr -o {output} {SMALL}").record["details"]["passes"] == 3
    place = output + ("/" if ":" in output else ":")
    judges.judge_factors(A, "qr", {name: load(place + name) for name in "QR"})
    assert names_in() == ["A.npy", output.partition(":")[0]]


@pytest.mark.parametrize("a", [A, A.T], ids=["tall", "wide"])
def test_solve_takes_each_form_of_right_hand_side_and_prints_its_answer(a):
    np.save("A.npy", a)
    np.save("row.npy", np.ones((1, len(a))))
    np.savetxt("b.csv", np.ones(len(a)))
    for b in ("ones", "row.npy", "b.csv"):
        outcome = cusolve(f"solve A.npy --rhs {b} -o - {SMALL}")
        assert "it streams" in outcome.stderr
        judges.assert_close(np.array(outcome.stdout.split(), float), np.linalg.pinv(a).sum(axis=1), 1e-11)


def test_a_run_of_many_streams_those_that_need_it_and_resumes_under_any_budget():
    os.mkdir("runs")
    for name, a in {"a": A, "b": A[:50], "c": A.T}.items():
        np.save(f"runs/{name}.npy", a)
    records = cusolve(f"svd runs -o out {SMALL}").records
    assert ["passes" in record["details"] for record in records] == [True, False, True]
    assert names_in("out") == ["a.svd", "b.svd", "c.svd"]
    assert [record["resumed"] for record in cusolve("svd runs -o out --resume").records] == [True] * 3


def test_cores_that_take_a_block_each_give_the_same_result(monkeypatch):
    monkeypatch.setattr("cusolve_cli.core.job.usable_cores", lambda: 3)
    monkeypatch.setattr("cusolve_cli.backends.cpu.library.thread_count", lambda: 3)
    monkeypatch.setattr("cusolve_cli.core.stream_plan._WORTH_A_THREAD", 1)
    save_h5(A, chunks=True)
    assert cusolve(f"svd A.h5 {SMALL}").record["details"]["blocks"] > 6
    judges.judge_svd(A, {name: np.load(f"A.svd/{name}.npy") for name in ("U", "S", "Vh")})


def test_a_dry_run_shows_the_blocks_and_their_memory():
    np.save("A.npy", A)
    (plan,) = cusolve(f"svd A.npy --dry-run {SMALL}").record["details"]["plan"]
    assert "blocks of" in plan["reason"]
    assert 150_000 < plan["bytes_needed"] <= plan["bytes_free"] == 280_000


def test_auto_streams_what_the_machine_cannot_hold(monkeypatch):
    monkeypatch.setattr(Session, "free_bytes", lambda *_: 16 * 10**9)
    np.lib.format.open_memmap("A.npy", "w+", float, (40_000_000, 100))  # It takes no room on the disk.
    for line in ("svd A.npy --largest 3", "factor A.npy", "solve A.npy --rhs ones --ridge 1"):
        (plan,) = cusolve(f"{line} --dry-run").record["details"]["plan"]
        assert "it streams" in plan["reason"] and plan["bytes_needed"] < 13e9


def test_a_text_file_is_told_how_to_stream():
    np.savetxt("A.csv", A, delimiter=",")
    outcome = cusolve("svd A.csv --memory 50kB")
    assert outcome.code == 5 and "cusolve convert" in outcome.record["error"]


def overwrite(path):
    with open(path, "r+b") as file:
        file.seek(-8, os.SEEK_END)
        file.write(bytes(8))
    os.utime(path, ns=(1, 1))  # A file system's clock may be coarser than this test.


@pytest.mark.parametrize(
    ("line", "path", "harm", "word"),
    [
        ("svd A.npy", "A.npy", os.remove, "vanished"),
        ("svd A.npy", "A.npy", lambda path: os.truncate(path, 500), "changed"),
        ("factor A.h5", "A.h5", os.remove, "vanished"),
        ("solve A.npy b.npy", "b.npy", overwrite, "changed"),
    ],
)
def test_a_file_that_is_harmed_between_passes_is_an_error_and_nothing_is_lost(
    monkeypatch, harm, word, line, path
):
    np.save("A.npy", A)
    np.save("b.npy", A[:, 0])
    save_h5(A, chunks=True)
    assert cusolve(f"{line} -o out {SMALL}").code == 0
    before = {file: file.read_bytes() for file in Path("out").rglob("*.*") if file.is_file()}
    each = streaming._JobStream.each

    def harming(stream, *arguments):
        if stream.passes == 1:
            harm(path)
        return each(stream, *arguments)

    monkeypatch.setattr(streaming._JobStream, "each", harming)
    outcome = cusolve(f"{line} -o out {SMALL}")
    assert outcome.code == 4 and f"{path} {word} while it was being read" in outcome.record["error"]
    assert {file: file.read_bytes() for file in Path("out").rglob("*") if file.is_file()} == before


def test_a_full_disk_is_found_before_the_long_array_is_begun(monkeypatch):
    np.save("A.npy", A)
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    outcome = cusolve(f"factor A.npy {SMALL}")
    assert outcome.code == 5 and "A long array needs 96 kB" in outcome.record["error"]
    assert names_in() == ["A.npy"]


def test_peak_memory_is_within_the_budget_at_ten_times_the_rows():
    for rows in (3_000, 30_000):
        np.save("A.npy", gaussian((rows, 40)) * np.logspace(0, -3, 40))
        if rows > 3_000:  # The first run has imported what is needed.
            tracemalloc.start()
        outcome = cusolve("svd A.npy --center --scores --approximate --memory 4MB --force")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert outcome.code == 0 and outcome.record["details"]["passes"] == 4, outcome
    assert 1e6 < peak < 4e6 < os.path.getsize("A.npy") / 2


def test_each_pass_shows_a_bar(monkeypatch):
    np.save("A.npy", A)
    shown = []
    monkeypatch.setattr(OneDisplay, "phase", lambda display, text: shown.append(text))
    cusolve(f"svd A.npy --values-only {SMALL}")
    assert {f"pass 1 [{' ' * 20}]   0%", f"pass 2 [{'#' * 20}] 100%"} < set(shown)


@pytest.mark.parametrize(
    ("size", "count"), [("500MB", 5 * 10**8), ("1.5 GiB", 3 << 29), ("4g", 4e9), (99, 99)]
)
def test_sizes_have_decimal_and_binary_units(size, count):
    assert parse_bytes(size) == count


@pytest.mark.parametrize("size", ["0", "-1GB", "lots", "1e9", "4XB"])
def test_a_size_that_is_none_is_a_usage_error(size):
    outcome = cusolve(f"svd A.npy --memory={size}")
    assert outcome.code == 2 and "such as 500MB" in outcome.stderr
