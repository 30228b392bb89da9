"""The datasets of one file are inputs, as the files of a directory are."""

import csv
import os
from pathlib import Path
from unittest import mock

import command_line
import h5py
import numpy as np
import pytest
import scipy.linalg
from job_support import assert_is_svd, cusolve, names_in, save

from cusolve_cli import files, load
from cusolve_cli.files import formats
from cusolve_cli.results import fingerprints

BANDS = "eig run.h5:/k*/H --mass {file}:{group}/S --smallest 2"


def save_run(count=12, path="run.h5"):
    """Returns the two lowest eigenvalues of each k-point."""
    rng, bands = np.random.default_rng(0), {}
    with h5py.File(path, "w") as file:
        for k in range(count):
            g, s = rng.standard_normal((2, 5, 5)) + 1j * rng.standard_normal((2, 5, 5))
            h, s = g + g.conj().T, s @ s.conj().T + np.eye(5)
            file[f"k{k}/H"], file[f"k{k}/S"], file[f"k{k}/point"] = h, s, [k, 0.0, 0.0]
            bands[f"k{k}/H"] = scipy.linalg.eigh(h, s)[0][:2]
    return bands


def table(path="t.csv"):
    with open(path, newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def datasets_of(outcome):
    return [record["input"]["dataset"] for record in outcome.records]


@pytest.mark.parametrize("jobs", [1, 2])
def test_every_k_point_gets_its_bands_in_one_file_and_one_table(jobs, device):
    bands = save_run()
    outcome = cusolve(f"{BANDS} -o bands.h5 --table t.csv --jobs {jobs} --device {device}")
    assert {record["output"] for record in outcome.records} == {f"bands.h5:/{name}" for name in bands}
    assert all(record["details"]["stacked_with"] and "values" not in record for record in outcome.records)
    with h5py.File("bands.h5") as file:
        for name, values in bands.items():
            assert (sorted(file[name]), file[name]["V"].shape) == (["V", "W", "report"], (5, 2))
            np.testing.assert_allclose(file[name]["W"], values)
    places = [(row["path"], row["dataset"], row["member"], row["index"]) for row in table()]
    assert places == [("run.h5", name, "0", index) for name in bands for index in "01"]
    np.testing.assert_allclose([float(row["value"]) for row in table()], np.ravel(list(bands.values())))
    assert names_in() == ["bands.h5", "run.h5", "t.csv"]


@pytest.mark.parametrize("format", files.CONTAINER_FORMATS)
def test_every_container_is_opened_and_hashed_once_and_its_vectors_are_counted(format, monkeypatch):
    matrices = {f"w{n}": save("m.npy", n) for n in (1, 2, 10)}
    files.write_container("m.bin", format, {**matrices, "w_bias": np.ones(5), "other": np.eye(2)})
    opening = mock.create_autospec(formats.Format.read, side_effect=formats.Format.read)
    hashing = mock.Mock(wraps=fingerprints._file_digest)
    monkeypatch.setattr(formats.Format, "read", opening)
    monkeypatch.setattr(fingerprints, "_file_digest", hashing)
    outcome = cusolve("svd m.bin --dataset w* -o out")
    assert (datasets_of(outcome), opening.call_count, hashing.call_count) == (list(matrices), 1, 1)
    assert "1 vector among the matches" in outcome.stderr
    for name, matrix in matrices.items():
        assert_is_svd(f"out/m.bin.{name}.svd", matrix)


def test_shards_share_the_datasets_and_the_file_and_resume_finds_them_all():
    bands = save_run(5)
    parts = [datasets_of(cusolve(f"{BANDS} -o all.h5 --table t.csv --shard {n}/2")) for n in range(2)]
    assert parts == [list(bands)[:2], list(bands)[2:]]
    before = Path("all.h5").read_bytes()
    assert [record["resumed"] for record in cusolve(f"{BANDS} -o all.h5 --resume --table t.csv").records] == [
        True
    ] * 5
    assert (table(), Path("all.h5").read_bytes()) == (table("t.0.csv") + table("t.1.csv"), before)


def test_check_and_func_take_datasets_and_groups_too():
    bands = save_run(3)
    cusolve(f"{BANDS} -o bands.h5")
    with h5py.File("bands.h5", "a") as file:
        file["k1/H/W"][0] += 1e-3
    outcome = cusolve("check run.h5:k*/H bands.h5:{dataset} --mass {file}:{group}/S")
    assert datasets_of(outcome) == list(bands)
    assert [record["status"] for record in outcome.records] == ["ok", "inaccurate", "ok"]
    assert cusolve("func inv run.h5:k*/S -o inverses.h5").code == 0
    np.testing.assert_allclose(load("inverses.h5:k2/S/X") @ load("run.h5:k2/S"), np.eye(5), atol=1e-12)


def test_a_match_that_serves_as_the_mass_is_no_input():
    save_run(2)
    assert datasets_of(cusolve("eig run.h5:* --mass {file}:{group}/S --no-write")) == ["k0/H", "k1/H"]


def test_a_template_takes_the_name_and_the_group_of_a_tensor():
    a, b = save("A.npy"), save("b.npy", shape=(5,))
    files.write_container("m.safetensors", "safetensors", {"h.0.weight": a, "h.0.bias": b})
    np.savez("b.npz", **{"h.0.weight": b})
    for rhs in ("{file}:{group}.bias", "b.npz:{dataset}"):
        cusolve(f"solve m.safetensors:*.weight --rhs {rhs} --no-write --table t.csv")
        np.testing.assert_allclose([float(row["value"]) for row in table()], np.linalg.solve(a, b))


def test_each_name_of_a_linked_group_is_an_input_and_a_loop_ends():
    save_run(1)
    with h5py.File("run.h5", "a") as file:
        file["k1"], file["k2"], file["k0/up"] = h5py.SoftLink("/k0"), file["k0"], h5py.SoftLink("/")
        file["k3/H"] = h5py.SoftLink("/gone")
    outcome = cusolve("eig run.h5:k*/H --no-write")
    assert datasets_of(outcome) == ["k0/H", "k1/H", "k2/H", "k3/H"]
    assert [record["status"] for record in outcome.records] == ["ok", "ok", "ok", "invalid"]


def test_an_error_names_its_dataset_and_the_file_once():
    save_run(3)
    with h5py.File("run.h5", "a") as file:
        file["k0/H"][1, 1] = np.nan
        del file["k1/S"]
    outcome = cusolve(f"{BANDS} --no-write")
    first, second = outcome.stderr.splitlines()[:2]
    assert first.startswith("Error: run.h5:k0/H: The matrix holds NaN")
    assert second.startswith("Error: k1/H: run.h5: it has no array named 'k1/S'. The nearest are")
    assert (outcome.code, datasets_of(outcome)) == (4, ["k0/H", "k1/H", "k2/H"])


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("k11/h", "The nearest are k11/H,"),
        ("k*/piont", "no array matches 'k*/piont'. The nearest are k0/point,"),
        ("*/point", "matches no matrix, only k0/point (3)"),
        ("k0/H --mass run.h5:k*/S", "write a template such as '{file}:{group}/S'"),
    ],
)
def test_a_name_that_finds_no_matrix_gets_help(name, words):
    save_run()
    outcome = cusolve(f"eig run.h5:{name}")
    assert (outcome.code, words in outcome.record["error"], names_in()) == (4, True, ["run.h5"]), outcome


def test_a_pattern_takes_a_slice_in_every_command_and_in_load():
    save_run(2)
    assert [record["input"]["shape"] for record in cusolve("svd run.h5:*/H[:2] -o out").records] == [
        [2, 5]
    ] * 2
    assert len(command_line.records_of("info 'run.h5:k1/*'")) == 3
    assert {name: list(point) for name, point in load("run.h5:*/point[:1]").items()} == {
        "k0/point[:1]": [0],
        "k1/point[:1]": [1],
    }


def test_a_file_that_changes_during_a_run_is_listed_again():
    opener = files.Opener(keeps=True)
    for arrays in ({"a": np.ones((2, 2))}, {"first": np.zeros((9, 9)), "a": np.eye(2)}):
        files.write_container("new", "safetensors", arrays)
        os.replace("new", "m")
        np.testing.assert_array_equal(opener.open_matrix("m:a").read(), arrays["a"])


@pytest.mark.parametrize("output", ["out", "out.h5"])
def test_any_name_gets_a_result_of_its_own_inside_the_output(output):
    names = ["a", "a/b", "a.b", "../../up", ".", "a\0b", "a//b", "=cmd()", "\x1b[2J", "a/report"]
    files.write_container("m", "safetensors", {name: np.eye(2) * n for n, name in enumerate(names, 1)})
    outcome = cusolve(f"svd m:* --values-only -o {output} --table t.csv")
    assert (outcome.code, len({record["output"] for record in outcome.records})) == (0, len(names)), outcome
    for record in outcome.records:
        values = load(record["output"] + ("/S" if output == "out.h5" else "/S.npy"))
        assert values[0] == names.index(record["input"]["dataset"]) + 1
    assert {"'=cmd()", "\\x1b[2J"} < {row["dataset"] for row in table()}
    assert names_in() == ["m", output, "t.csv"]


def test_the_table_has_members_and_imaginary_parts_and_is_no_input_afterwards():
    np.save("stack.npy", [[[0, -2], [2, 0]], [[3, 1], [0, 4]]])
    printed = cusolve("eig stack.npy --no-write --table -").stdout
    assert printed.splitlines()[0] == "path,dataset,member,index,value,imag"
    numbers = np.loadtxt(printed.splitlines()[1:], delimiter=",", usecols=(2, 3, 4, 5))
    np.testing.assert_allclose(numbers, [[0, 0, 0, -2], [0, 1, 0, 2], [1, 0, 3, 0], [1, 1, 4, 0]], atol=1e-14)
    for _ in range(2):
        assert len(cusolve("eig . -o all.h5 --table t.csv").records) == 1


def test_the_table_takes_no_matrix_of_solutions_and_overwrites_no_input():
    save("A.npy"), save("B.npy", shape=(5, 2))
    Path("d.csv").write_text("1,2\n3,4\n")
    for line, words in (
        ("solve A.npy B.npy --table t.csv", "2 columns"),
        ("svd d.csv --table d.csv", "overwrite"),
    ):
        outcome = cusolve(line)
        assert (outcome.code, words in outcome.stderr, names_in()) == (2, True, ["A.npy", "B.npy", "d.csv"])
