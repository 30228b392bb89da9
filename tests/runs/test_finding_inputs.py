import gzip
import os
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from job_support import assert_are_svds, cusolve, names_in, save

from cusolve_cli.commands import COMMANDS
from cusolve_cli.commands.declaration import Options
from cusolve_cli.runs.request import Request
from cusolve_cli.runs.run import Run


def placed(line):
    outcome = cusolve(line)
    assert outcome.code == 0, outcome
    return [(record["input"]["path"], record["output"]) for record in outcome.records]


def test_a_directory_runs_in_natural_order_into_a_folder_of_its_name():
    matrices = {name: save(f"runs/{name}.npy", seed) for seed, name in enumerate(["m10", "m2", "m1"])}
    assert placed("svd runs/") == [(f"runs/{m}.npy", f"runs.svd/{m}.svd") for m in ("m1", "m2", "m10")]
    assert_are_svds("runs.svd", matrices)


def test_hidden_files_other_files_and_own_results_are_passed_over_and_counted():
    save("runs/a.npy"), save("runs/.hidden.npy"), save("runs/.git/b.npy"), save("runs/no_extension")
    Path("runs/notes.txt").write_text("Runs of the third of May.\n")
    os.mkfifo("runs/pipe.npy")
    cusolve("svd runs/a.npy -o runs --report runs/table.csv")
    cusolve("svd runs/a.npy -o runs/any_name.h5")
    run = Run(Request(Options(COMMANDS["svd"]), ("runs",), recursive=True))
    assert sorted(run.input_paths()) == ["runs/a.npy", "runs/no_extension"]
    assert run.passed_over == 7


def test_recursion_mirrors_the_tree_and_survives_a_loop():
    save("runs/a.npy"), save("runs/deep/er/a.npy")
    os.symlink("..", "runs/deep/loop")
    assert len(placed("svd runs -o out")) == 1
    expected = [("runs/a.npy", "runs/out/a.svd"), ("runs/deep/er/a.npy", "runs/out/deep/er/a.svd")]
    assert placed("svd runs -r -o runs/out") == expected
    assert placed("svd runs -r -o runs/out") == expected


@pytest.mark.skipif(os.geteuid() == 0, reason="root may look anywhere")
def test_a_folder_that_cannot_be_listed_gets_a_record_and_the_run_goes_on():
    save("runs/a.npy")
    os.mkdir("runs/lost+found", 0)
    good, closed = cusolve("svd runs -r").records
    assert (good["status"], closed["status"]) == ("ok", "invalid")
    assert "no permission" in closed["error"]


def test_a_glob_mirrors_what_follows_its_fixed_part_and_stays_out_of_results():
    save("runs/x/A.npy"), save("runs/y/A.npy")
    expected = [("runs/x/A.npy", "runs/x/A.svd"), ("runs/y/A.npy", "runs/y/A.svd")]
    assert placed("svd runs/*/A.npy -o runs") == expected
    assert placed("svd runs/**/*.npy -o runs") == expected
    assert len(placed("svd runs/*/*.svd/U.npy -o again")) == 2


def test_a_list_is_sorted_and_a_repeat_runs_once():
    save("d/m10.npy"), save("e/m2.npy"), save("odd[1].npy")
    assert placed("svd e/m2.npy odd[1].npy d/m10.npy ./d/m10.npy") == [
        ("d/m10.npy", "m10.svd"),
        ("e/m2.npy", "m2.svd"),
        ("odd[1].npy", "odd[1].svd"),
    ]


def test_colliding_stems_keep_their_extensions():
    matrices = {"a.npy": save("runs/a.npy"), "a.npy.npy": save("runs/a.npy.npy", 1)}
    matrices["a.mtx"], matrices["b"] = save("runs/b.npy", 2) + 1, np.load("runs/b.npy")
    scipy.io.mmwrite("runs/a.mtx", matrices["a.mtx"])
    matrices["a.mtx.gz"] = matrices["a.mtx"]
    Path("runs/a.mtx.gz").write_bytes(gzip.compress(Path("runs/a.mtx").read_bytes()))
    placed("svd runs -o out")
    assert_are_svds("out", matrices)


@pytest.mark.parametrize("inputs", ["x/A.npy y/A.npy", "x y"])
def test_one_name_in_two_folders_keeps_the_folders(inputs):
    save("x/A.npy"), save("y/A.npy")
    assert placed(f"svd {inputs} -o out") == [("x/A.npy", "out/x/A.svd"), ("y/A.npy", "out/y/A.svd")]


def test_two_datasets_of_one_file_keep_their_names():
    np.savez("d.npz", K=np.eye(2), M=np.eye(3))
    assert [output for _, output in placed("svd d.npz:K d.npz:M")] == ["d.npz.K.svd", "d.npz.M.svd"]


@pytest.mark.parametrize("line", ["empty", "runs/*.mtx", "runs --pattern K_*", "runs runs/*.mtx"])
def test_an_empty_match_is_an_error(line):
    save("runs/a.npy")
    os.mkdir("empty")
    outcome = cusolve(f"svd {line}")
    assert outcome.code == 4
    assert "no matrix file" in outcome.stderr
    assert names_in() == ["empty", "runs"]


@pytest.mark.parametrize("shards", [1, 3, 9])
def test_shards_are_consecutive_blocks_that_cover_each_input_once(shards):
    for index in range(6):
        save(f"runs/m{5 * index}.npy", index)
    np.savetxt("runs/m10.csv", np.eye(2))
    blocks = [placed(f"svd runs -o out --shard {index}/{shards}") for index in range(shards)]
    assert [pair for block in blocks for pair in block] == placed("svd runs -o out")
    assert max(map(len, blocks)) - min(map(len, blocks)) <= 1
    assert len(names_in("out")) == 7


@pytest.mark.parametrize(
    ("rhs", "flags"),
    [
        ("rhs/A_{}.npy", "--rhs rhs/{stem}.npy"),
        ("runs/A_{}_b.npy", "--rhs {dir}/{stem}_b.npy"),
        ("runs/b_{}.npy", "--pattern A_*.npy --rhs {dir}/b_{match}.npy"),
        ("runs/b_{}.npy", "--pattern ?_*.npy --rhs ./runs/../runs/b_{match}.npy"),
    ],
)
def test_templates_pair_each_matrix_and_paired_files_are_not_inputs(rhs, flags):
    systems = {n: (save(f"runs/A_{n}.npy", n), save(rhs.format(n), n + 50, (5,))) for n in (1, 22)}
    assert len(placed(f"solve runs {flags} -o out")) == 2
    for n, (a, b) in systems.items():
        np.testing.assert_allclose(np.load(f"out/A_{n}.solve/X.npy"), np.linalg.solve(a, b))


def test_one_right_hand_side_serves_a_directory_that_it_lies_in():
    matrices, b = [save(f"runs/m{n}.npy", n) for n in range(3)], save("runs/b.npy", 9, (5,))
    assert len(placed("solve runs --rhs runs/b.npy")) == 3
    for n, a in enumerate(matrices):
        np.testing.assert_allclose(np.load(f"runs.solve/m{n}.solve/X.npy"), np.linalg.solve(a, b))


def test_a_file_may_hold_its_own_pair():
    for n in (1, 2):
        np.savez(f"s{n}.npz", K=np.diag([2.0, 6.0]) * n, M=2 * np.eye(2))
    assert len(placed("eig s*.npz --dataset K --mass {dir}/{stem}.npz:M")) == 2
    np.testing.assert_allclose(np.load("s2.eig/W.npy"), [2, 6])


def test_a_missing_pair_fails_only_its_own_matrix():
    save("runs/a.npy"), save("runs/b.npy"), save("rhs/b.npy", shape=(5,))
    first, second = cusolve("solve runs --rhs rhs/{stem}.npy").records
    assert (first["status"], second["status"]) == ("invalid", "ok")
    assert "rhs/a.npy" in first["error"]


def test_a_missing_file_that_all_would_share_stops_the_run_with_one_error():
    save("runs/a.npy"), save("runs/b.npy")
    outcome = cusolve("solve runs --rhs typo.npy")
    assert (outcome.code, outcome.stderr.count("typo.npy: no such file")) == (4, 1)


def test_solve_alone_uses_the_files_own_right_hand_side_and_guesses_no_other():
    a, b = save("A.npy"), save("b.npy", shape=(5, 1))
    scipy.io.savemat("P.mat", {"Problem": {"A": scipy.sparse.csc_array(a), "b": b}})
    assert placed("solve P.mat") == [("P.mat", "P.solve")]
    np.testing.assert_allclose(np.load("P.solve/X.npy").ravel(), np.linalg.solve(a, b).ravel())
    outcome = cusolve("solve A.npy")
    assert outcome.code == 4
    assert "--rhs ones" in outcome.record["error"]


def test_only_a_positional_square_b_gets_a_warning():
    save("A.npy"), save("B.npy", seed=1), save("b.npy", shape=(5, 2))
    positional, named = cusolve("solve A.npy B.npy").record, cusolve("solve A.npy --rhs B.npy").record
    assert (positional["output"], named["output"]) == ("A.B.solve", "A.solve")
    assert "glob" in positional["warnings"][0]
    assert named["warnings"] == cusolve("solve A.npy b.npy").record["warnings"] == []
