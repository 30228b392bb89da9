"""Each message about inputs, outputs and workers is followed to the letter, and the command then works."""

import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from command_line import cusolve
from job_support import contents, names_in, save, save_many

LONG = "n" * 251
BENCH = "bench --device cpu --repeat 1 --threads 1"


@pytest.fixture(autouse=True)
def inputs():
    a = save("A.npy")
    np.save("P.npy", a @ a.T)
    save("b.npy", shape=(5,)), save("other/A.npy", seed=3), save("deep/below/m.npy")
    save_many("runs", 2, (5, 5))
    np.savez("two.npz", K=a, M=a.T)


def assert_works(line):
    result = cusolve(line, input=Path("A.npy").read_bytes())
    assert (result.exit_code, "Warning" in result.stderr) == (0, False), f"{line}\n{result.output}"


def remark_of(line):
    return cusolve(line, input=Path("A.npy").read_bytes()).stderr.rstrip()


# A command with a gap, what fills the gap at first, the advice, and the ways to fill it that follow it.
ADVICE = [
    (
        "svd runs -o {}",
        "s.npy",
        "Give -o a folder, or a .h5 file. --table gathers their values in one table.",
        ["s", "s.h5", "s --table s.csv"],
    ),
    ("eig P.npy -o {}", "b.npz:K", "Give -o b.h5:K", ["b.h5:K"]),
    ("eig P.npy -o {}", "b.h5:", "Give one, as -o b.h5:/k1", ["b.h5:/k1", "new/b.HDF5:a/b/"]),
    ("svd {}", "two.npz", "'two.npz:*' takes every matrix.", ["'two.npz:*'"]),
    ("svd A.npy --resume -o {}", "s.npy", "Give -o a folder.", ["s"]),
    ("solve A.npy b.npy --resume -o {}", "-", "Give -o a folder.", ["x"]),
    ("solve A.npy b.npy --format h5 -o {}", "-", "Give -o a folder.", ["x"]),
    (
        "svd A.npy -o {}",
        "s.npy",
        "Give a folder, or a .h5, .npz or .mat file, or add --values-only or --only NAME.",
        ["s", "s.h5", "s.npz", "s.mat", "s.npy --values-only", "s.npy --only S"],
    ),
    ("svd A.npy --full -o {}", "s.npy", ".mat file, or add --only NAME.", ["s", "s.h5", "s.npy --only U"]),
    ("svd A.npy --scores -o {}", "-", ".mat file, or add --only NAME.", ["s", "s.mat", "- --only scores"]),
    ("svd A.npy --format h5 -o {}", "s.npy", "Give a folder, or a .h5 file.", ["s", "s.h5"]),
    (
        "factor P.npy -o {}",
        "L.npy",
        "gives one array, and --only NAME picks one.",
        ["L.npy --method cholesky"],
    ),
    ("svd A.npy -o s.h5 {}", "--format npz", "Drop --format.", [""]),
    (
        "svd A.npy -o {}",
        "s.dat",
        "s.dat/ for a folder of that name, or a .h5, .npz or .mat file.",
        ["s.dat/"],
    ),
    ("svd runs -o {}", "s.dat", "Give s.dat/ for a folder of that name, or a .h5 file.", ["s.dat/"]),
    (
        "solve A.npy b.npy -o {}",
        "x.dat",
        "or a .npy, .mtx, .csv, .h5, .npz or .mat file.",
        ["x.npy", "x.mtx", "x.csv", "x.h5", "x.npz", "x.mat"],
    ),
    ("solve A.npy b.npy -o {}", "b.npy", "Give another path with -o.", ["x.npy"]),
    ("svd A.npy -o {}", "b.npy/out", "Give another path with -o.", ["out"]),
    ("svd A.npy -o {}", "two.npz", "or give another path with -o.", ["r.npz"]),
    ("svd {}", "deep", "or add -r to look deeper.", ["deep -r"]),
    ("svd {}", "'deep/*'", "or add -r to look deeper.", ["'deep/*' -r"]),
    ("svd runs --pattern {}", "'x*'", "Check the name.", ["'m*'"]),
    ("svd deep --pattern {}", "below/m.npy", "add -r to look in subdirectories.", ["m.npy -r"]),
    ("svd -r {}", "A.npy", "Give a directory.", ["runs"]),
    ("svd {}", "two.npz:K --dataset M", "Give one of them.", ["two.npz:K", "two.npz --dataset M -o M"]),
    ("svd --resume {}", "-", "Give a file.", ["A.npy"]),
    ("solve - --rhs {}", "-", "Put the other input in a file.", ["b.npy"]),
    ("svd P.npy {} --jobs 2", "-", "Put that input in a file.", ["A.npy"]),
    ("solve A.npy {}", "", "Give B, --rhs FILE or --rhs ones.", ["b.npy", "--rhs b.npy", "--rhs ones"]),
    ("solve A.npy {}", "P.npy", "--rhs says so without this warning.", ["--rhs P.npy"]),
    ("solve runs --rhs {}", "c.npy", "Check the path of --rhs.", ["b.npy"]),
    ("solve runs --rhs 'runs/m{{match}}.npy' {}", "", "with a *, as 'A_*.mtx'.", ["--pattern 'm*.npy'"]),
    ("svd runs --jobs {}", "0", "Give a whole number, 1 or more.", ["1"]),
    ("svd runs --shard {}", "2/2", "needs 0 ≤ I < N.", ["0/2", "1/2"]),
    ("svd runs --jobs 1 {}", "--device gpu:0,gpu:1", "Give one of them.", [""]),
    ("svd A.npy --report {}", "r.txt", "ends in .jsonl, .json or .csv.", ["r.jsonl", "r.json", "r.csv"]),
    ("svd A.npy --report {}", "b.npy/r.csv", "Give another path.", ["b/r.csv"]),
    ("svd A.npy --report {}", "A.svd/r.csv", "Put it elsewhere.", ["r.csv"]),
    ("svd A.npy --report {}", "r.h5:/r.csv", "Give it a file of its own.", ["r.csv"]),
    ("solve A.npy b.npy -o x.csv --report {}", "x.csv", "Give each its own file.", ["r.csv"]),
    ("solve A.npy P.npy {} -o x", "b.npy", "For many matrices, name B with --rhs.", ["--rhs b.npy"]),
    ("svd runs --shard {}", "1", "The first of four shards is 0/4.", ["0/4"]),
    ("eig P.npy --near {}", "x", "such as 2.5 or 1+2j.", ["2.5", "1+2j"]),
    (f"{BENCH} {{}}", "A.npy", "For a file of your own, use --input.", ["--input A.npy"]),
    (f"{BENCH} --sizes 8 {{}}", "lu:qr", "Choose from: lu.", ["lu"]),
    (f"{BENCH} --sizes 8 {{}}", "--input A.npy", "Give one of them.", [""]),
    (f"{BENCH} lu --sizes 8 --time-limit {{}}", "0", "Give a number of seconds above 0.", ["60"]),
]


@pytest.mark.parametrize(("line", "wrong", "advice", "mended"), ADVICE)
def test_a_command_works_once_it_is_changed_as_its_message_says(line, wrong, advice, mended):
    assert remark_of(line.format(wrong)).endswith(advice)
    for words in mended:
        assert_works(line.format(words))


@pytest.mark.parametrize("output", ["b.npz:K", "b.mat:", "two.npz:/x.h5", "x.npy:S"])
@pytest.mark.parametrize("line", ["eig P.npy", "svd runs"])
def test_a_place_inside_a_file_with_no_groups_is_refused_and_the_offered_path_works(line, output):
    before = contents()
    result = cusolve(f"{line} -o {output}")
    assert (result.exit_code, contents()) == (2, before)
    assert_works(f"{line} -o {result.stderr.partition('Give -o ')[2]}")
    assert not any(":" in name for name in contents())


@pytest.mark.parametrize("output", ["12:30", "A.npy.d/12:30", "made.h5:/k1"])
def test_other_folders_may_have_a_colon_in_their_names(output):
    os.mkdir("made.h5:")
    assert_works(f"svd A.npy -o {output}")
    assert names_in(output) == ["A.svd"]


@pytest.mark.parametrize("format", ["npy", "h5"])
def test_the_glob_that_is_offered_for_a_folder_of_factors_finds_them(format):
    assert_works(f"factor runs -o 'my [factors]' --format {format}")
    offered = remark_of("solve 'my [factors]' --rhs ones").partition("such as ")[2].removesuffix(".")
    assert_works(f"solve {offered} --rhs ones -o x")
    assert len(list(Path("x").rglob("X.npy"))) == 2


@pytest.mark.parametrize(
    "made", ["factor P.npy --method tridiagonal", "svd A.npy --format mtx", "eig P.npy", "eig P.npy -o r.h5"]
)
def test_the_array_that_is_offered_in_place_of_a_result_is_a_matrix(made):
    before = set(names_in())
    assert_works(made)
    (result,) = set(names_in()) - before
    line = "solve {} --rhs ones" if result.endswith(".h5") else "svd {}"
    offered = remark_of(line.format(result)).partition("name it: ")[2].removesuffix(".")
    assert_works(line.format(shlex.quote(offered)))


def test_the_result_of_another_matrix_yields_to_force_or_is_spared_by_o():
    assert_works("svd other/A.npy")
    assert remark_of("svd A.npy").endswith("Add --force to replace it, or use -o.")
    assert_works("svd A.npy -o out")
    assert_works("svd A.npy --force")


def test_what_is_in_the_way_can_be_moved_away():
    Path("A.svd").write_text("mine")
    assert "Move it away" in remark_of("svd A.npy")
    shutil.move("A.svd", "mine")
    assert_works("svd A.npy")


@pytest.mark.parametrize("harm", [os.remove, lambda path: os.truncate(path, 10)])
def test_damaged_factors_are_mended_by_factoring_again(harm):
    assert_works("factor A.npy")
    harm("A.factor/U.npy")
    assert "Run cusolve factor again." in remark_of("solve A.factor b.npy")
    assert_works("factor A.npy")
    assert_works("solve A.factor b.npy")


def test_a_result_whose_name_is_too_long_can_be_named():
    shutil.copy("A.npy", f"{LONG}.npy")
    assert remark_of(f"factor {LONG}.npy").endswith("name the result itself, as -o r.h5.")
    assert_works(f"factor {LONG}.npy -o r.h5")


@pytest.mark.parametrize("output", ["f", "f.h5", "f.npz", "f.mat"])
def test_a_lone_factor_saved_as_its_note_says_solves_the_system(output):
    assert "as a folder or as .h5, .npz or .mat" in cusolve("factor P.npy --method cholesky -o L.npy").stdout
    assert_works(f"factor P.npy --method cholesky -o {output}")
    assert_works(f"solve {'f/P.factor' if output == 'f' else output} b.npy -o x.npy")
    np.testing.assert_allclose(np.load("P.npy") @ np.load("x.npy"), np.load("b.npy"))


def test_a_report_lists_the_failures_that_the_summary_leaves_out():
    for number in range(12):
        Path(f"runs/bad{number}.npy").write_text("broken")
    assert "and 2 more: --report FILE lists them all" in cusolve("svd runs").stdout
    cusolve("svd runs --report r.jsonl")
    assert Path("r.jsonl").read_text().count('"invalid"') == 12


def test_a_baseline_that_is_written_and_matched_as_the_messages_say_is_taken():
    judged = f"{BENCH} lu --baseline old.json --max-slowdown 1e9"
    assert remark_of(f"{judged} --sizes 8").endswith("Write one with cusolve bench --report FILE.")
    assert_works(f"{BENCH} lu --sizes 8 --report old.json")
    assert remark_of(f"{judged} --sizes 9").endswith("--sizes, --precision and --device that made it.")
    assert_works(f"{judged} --sizes 8")


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--device cpu --jobs 2", "Give --jobs 1."),
        ("--device gpu:0,gpu:1", "Name one GPU, and give --jobs 1."),
    ],
)
def test_where_no_worker_can_start_one_process_does_the_work(flags, advice, monkeypatch):
    def refuse(*arguments):
        raise NotImplementedError("no semaphores")

    monkeypatch.setattr("cusolve_cli.runs.local.ProcessPoolExecutor", refuse)
    assert remark_of(f"svd runs {flags}").endswith(advice)
    assert_works("svd runs --jobs 1")
