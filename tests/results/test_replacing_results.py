import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from job_support import assert_is_svd, contents, cusolve, names_in, save


def assert_refused(line, code, words):
    before = contents()
    outcome = cusolve(line)
    assert outcome.code == code, outcome
    assert words in " ".join((outcome.stdout + outcome.stderr).split())
    assert contents() == before


def test_a_new_result_replaces_all_of_the_earlier_one():
    save("A.npy")
    cusolve("svd A.npy")
    changed = save("A.npy", seed=1)
    assert cusolve("svd ./A.npy --values-only").code == 0
    assert (names_in(), names_in("A.svd")) == (["A.npy", "A.svd"], ["S.npy", "report.json"])
    np.testing.assert_allclose(np.load("A.svd/S.npy"), np.linalg.svd(changed)[1])


def test_a_project_that_has_moved_still_owns_its_results(monkeypatch):
    save("old/data/A.npy")
    cusolve("svd old/data/A.npy -o old/out")
    os.rename("old", "new")
    monkeypatch.chdir("new")
    assert cusolve("svd data/A.npy -o out").code == 0


@pytest.mark.parametrize("flags", ["", "--format h5"])
def test_the_result_of_another_matrix_needs_force(flags):
    save("one/A.npy"), save("two/A.npy", seed=1)
    cusolve(f"svd one/A.npy {flags}")
    assert_refused(f"svd two/A.npy {flags}", 5, "--force")
    assert_refused(f"svd two/A.npy {flags} --dry-run", 5, "one/A.npy")
    assert cusolve(f"svd two/A.npy {flags} --force").code == 0


def test_another_dataset_of_the_same_file_is_another_matrix():
    np.savez("d.npz", first=np.eye(2), second=np.eye(3))
    cusolve("svd d.npz:first")
    assert_refused("svd d.npz:second", 5, "--force")
    assert cusolve("svd d.npz --dataset first").code == 0


@pytest.mark.parametrize("name", ["r.npz", "r.h5", "r.mat", "r.npy"])
def test_a_file_named_with_o_is_replaced_whatever_matrix_it_came_from(name):
    save("A.npy"), save("B.npy", seed=1)
    cusolve(f"svd A.npy --values-only -o {name}")
    os.chmod(name, 0o600)
    before = Path(name).read_bytes()
    assert cusolve(f"svd B.npy --values-only -o {name}").code == 0
    assert Path(name).read_bytes() != before
    assert os.stat(name).st_mode & 0o777 == 0o600


@pytest.mark.parametrize("extra", ["notes.txt", ".hidden", "mean.npy", "plots/s.png"])
def test_a_result_folder_with_anything_else_in_it_is_never_replaced(extra):
    save("A.npy")
    cusolve("svd A.npy")
    save(f"A.svd/{extra}")
    assert_refused("svd A.npy --force", 5, extra.partition("/")[0])


@pytest.mark.parametrize("report", [None, '{"mine": 1}', '{"saved": {"format_version": 1}}', "[]"])
def test_a_folder_that_only_looks_like_a_result_is_never_replaced(report):
    save("A.npy"), save("A.svd/U.npy")
    if report:
        Path("A.svd/report.json").write_text(report)
    assert_refused("svd A.npy --force", 5, "cusolve did not write")


@pytest.mark.parametrize("kept_bytes", [0, 5, 200])
def test_a_result_whose_report_was_cut_short_is_replaced(kept_bytes):
    a = save("A.npy")
    cusolve("svd A.npy")
    os.truncate("A.svd/report.json", kept_bytes)
    assert "resumed" not in cusolve("svd A.npy --resume").record
    assert_is_svd("A.svd", a)


def test_a_container_with_anything_else_in_it_is_never_replaced():
    save("A.npy")
    cusolve("svd A.npy -o r.h5")
    with h5py.File("r.h5", "a") as file:
        file["notes"] = "three weeks of work"
    assert_refused("svd A.npy -o r.h5 --force", 5, "notes")
    np.savez("mine.npz", U=np.eye(2))
    assert_refused("svd A.npy -o mine.npz --force", 5, "cusolve did not write")
    shutil.copy("mine.npz", "disguised.npy")
    assert_refused("svd A.npy --values-only -o disguised.npy --force", 5, "container")


def test_a_file_and_a_folder_never_take_each_others_place():
    save("A.npy"), save("A.svd"), save("r.h5/inside.npy")
    assert_refused("svd A.npy --force", 5, "not a folder")
    assert_refused("svd A.npy -o r.h5 --force", 5, "not a plain file")


@pytest.mark.parametrize("target", ["A.npy", "b.npy"])
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_an_input_is_never_overwritten_even_through_a_link(target, link):
    save("A.npy"), save("b.npy", shape=(5,))
    os.symlink(".", "here")
    if link:
        link(target, "x.npy")
    assert_refused(
        f"solve A.npy b.npy --force -o here/{'x.npy' if link else target}", 2, "overwrite the input"
    )


def test_an_input_inside_an_earlier_result_is_never_overwritten():
    save("A.npy")
    cusolve("solve A.npy --rhs ones")
    os.symlink("A.solve/X.npy", "x.npy")
    assert_refused("solve A.npy --rhs A.solve/X.npy --force", 2, "overwrite the input")
    assert_refused("solve A.npy --rhs x.npy --force", 2, "overwrite the input")
    cusolve("svd A.npy")
    assert_refused("svd A.npy A.svd/U.npy", 2, "overwrite the input")


def test_saved_factors_and_their_matrix_count_as_inputs():
    save("A.npy")
    cusolve("factor A.npy --method lu")
    assert_refused("solve A.factor --rhs ones -o A.factor/L.npy", 2, "overwrite the input")
    assert_refused("solve A.factor --rhs ones -o A.npy", 2, "overwrite the input")


def test_a_link_to_an_earlier_result_stays_a_link():
    save("A.npy")
    cusolve("svd A.npy -o scratch")
    os.symlink("scratch/A.svd", "A.svd")
    changed = save("A.npy", seed=1)
    assert cusolve("svd A.npy").code == 0
    assert os.path.islink("A.svd")
    assert_is_svd("scratch/A.svd", changed)


def test_a_failure_says_that_the_earlier_result_stays():
    save("A.npy")
    cusolve("svd A.npy")
    np.save("A.npy", np.full((2, 2), np.nan))
    assert_refused("svd A.npy", 4, "The earlier result, A.svd, is unchanged.")


def test_a_result_of_a_newer_format_is_neither_read_nor_replaced():
    save("A.npy")
    cusolve("factor A.npy")
    Path("A.factor/report.json").write_text(json.dumps({"saved": {"format_version": 2}}))
    assert_refused("solve A.factor --rhs ones", 4, "Upgrade cusolve")
    assert_refused("factor A.npy --force --resume", 5, "result format 2")
