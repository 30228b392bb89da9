import dataclasses
import inspect
import re
import shlex
import subprocess
import sys

import click
import pytest
from command_line import cusolve, environment

import cusolve_cli
from cusolve_cli import commands
from cusolve_cli.api import CommonOptions
from cusolve_cli.cli import COMMANDS, main
from cusolve_cli.runs.request import Request

JOBS = ("factor", "solve", "svd", "eig")
SHARED_FLAGS = """--method --device --precision --fill --no-conjugate --dataset --transpose --dense --check -o
    --output --format --force --json --report -q --dry-run --pattern -r --resume --fail-fast --jobs --shard
    --scheduler --read-as --symmetrize --flatten --shape --dtype --order --offset --only --no-write
    --memory"""
OWN_FLAGS = {
    "factor": "--full --packed --unit-diagonal --apply --engine",
    "solve": "--rhs --adjoint --unit-diagonal --tol --rcond --ridge --table --min-norm --engine "
    "--precondition",
    "svd": "--values-only --full --largest --energy --center --tol --max-sweeps --no-sort --plot "
    "--scores --approximate --table",
    "eig": "--mass --type --values-only --largest --smallest --near --count --tol --max-sweeps --no-sort "
    "--by --rcond --plot --table --between --engine --precondition",
}


def command_named(name):
    return main.get_command(click.Context(main), name)


def test_help_and_usage_errors_load_no_numerical_library():
    lines = ["--help", "--version", "svd A.npy --full --values-only", *(f"{c} --help" for c in COMMANDS)]
    script = f"""
import sys
from cusolve_cli.cli import main
for line in {lines}:
    try:
        main(line.split())
    except SystemExit as end:
        assert end.code == (2 if "A.npy" in line else 0), line
print("loaded:", sorted({{"numpy", "scipy", "cupy", "h5py", "rich"}} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script], env=environment(), capture_output=True, text=True)
    assert done.stdout.endswith("loaded: []\n"), done.stdout[-200:] + done.stderr


def test_the_version_is_the_package_s():
    assert cusolve("--version").stdout == f"cusolve {cusolve_cli.__version__}\n"


@pytest.mark.parametrize("name", JOBS)
def test_a_command_has_every_promised_flag(name):
    flags = {flag for param in command_named(name).params for flag in param.opts if flag.startswith("-")}
    assert flags == {*SHARED_FLAGS.split(), *OWN_FLAGS[name].split(), "--quiet", "--recursive"}


@pytest.mark.parametrize("name", JOBS)
def test_the_function_takes_every_option_of_its_command(name):
    computing = {flag.name for flag in commands.COMMANDS[name].flags}
    flags = {param.name for param in command_named(name).params} & computing
    keywords = {*inspect.signature(getattr(cusolve_cli, name)).parameters, *CommonOptions.__annotations__}
    assert flags == keywords - {"a", "b", "common"}
    others = {param.name for param in command_named(name).params} - computing
    assert others <= {field.name for field in dataclasses.fields(Request)} | {
        *("rhs", "as_json", "quiet", "shape", "dtype", "order", "offset")
    }


@pytest.mark.parametrize("name", COMMANDS)
def test_help_ends_with_examples_that_parse(name):
    text = cusolve(f"{name} --help").stdout
    _, _, examples = text.partition("\nExamples:\n")
    lines = [line.partition(" | ")[0] for line in map(str.strip, examples.splitlines()) if line[:1].isalpha()]
    assert any(f"cusolve {name}" in line for line in lines)
    for line in lines:
        words = shlex.split(line)
        if words[0] == "cusolve":
            command_named(words[1]).make_context(words[1], words[2:])


@pytest.mark.parametrize("name", JOBS)
def test_help_groups_the_options_and_fits_80_columns(name):
    lines = cusolve(f"{name} --help", terminal_width=80).stdout.splitlines()
    assert {"Common options:", "Reading:", "Results:", "Many inputs:", "Reports:"} <= set(lines)
    assert max(map(len, lines)) <= 80


def flags_in_help(name):
    text = cusolve(f"{name} --help", terminal_width=80).stdout
    return re.findall(r"^  (?:-\w, )?(--[\w-]+)", text[re.search(r"^\w[\w ]*:$", text, re.M).start() :], re.M)


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [
        ("factor", "--output --method", "--unit-diagonal --shape --offset --shard"),
        ("solve", "--output --rhs --method", "--unit-diagonal --shape --offset --shard"),
        ("svd", "--output --values-only --largest --energy --center --method", "--max-sweeps --no-sort"),
        (
            "eig",
            "--output --mass --values-only --largest --smallest --by --between --near --count --method",
            "--max-sweeps --no-sort --dtype --scheduler",
        ),
        ("func", "--output --method", "--read-as --order --shard"),
        ("check", "--rhs --mass --largest --smallest --by --between --near", "--shape --offset"),
        ("bench", "--sizes --batch --input", ""),
    ],
)
def test_help_lists_the_common_flags_first_and_the_rare_ones_last(name, first, last):
    flags, common = flags_in_help(name), [*first.split(), "--device", "--precision", "--json"]
    assert flags[: len(common)] == common
    assert set(last.split()) <= set(flags[flags.index("--quiet") :])


@pytest.mark.parametrize("name", COMMANDS)
def test_help_lists_each_flag_once(name):
    declared = [flag for param in command_named(name).params for flag in param.opts if flag.startswith("--")]
    assert sorted(flags_in_help(name)) == sorted([*declared, "--help"])


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("cusolve s", ["plain,solve", "plain,svd"]),
        ("cusolve svd --va", ["plain,--values-only"]),
        ("cusolve svd --method gesv", ["plain,gesvd", "plain,gesvdj"]),
        ("cusolve eig --device c", ["plain,cpu"]),
        ("cusolve solve A.npy --rhs b", ["file,b"]),
        ("cusolve bench s", ["plain,solve", "plain,svd", "plain,sqrt"]),
        ("cusolve bench lu ch", ["plain,cholesky"]),
        ("cusolve factor sam", ["file,sam"]),
    ],
)
def test_the_shell_can_complete_commands_flags_choices_and_files(typed, offered):
    asking = {"_CUSOLVE_COMPLETE": "bash_complete", "COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    assert cusolve("", env=asking).stdout.split() == offered


def test_completing_an_operation_loads_no_numpy():
    asking = {"_CUSOLVE_COMPLETE": "bash_complete", "COMP_WORDS": "cusolve bench e", "COMP_CWORD": "2"}
    script = "from cusolve_cli.cli import main; main(prog_name='cusolve')"
    command = [sys.executable, "-X", "importtime", "-c", script]
    done = subprocess.run(command, env=environment(**asking), capture_output=True, text=True)
    assert (done.stdout.split(), "numpy" in done.stderr) == (["plain,eig"], False)
