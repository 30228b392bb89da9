"""A program written against 0.1.0 keeps working, and the results that it saved open and resume.

Release 0.1.0 itself wrote the files in `release_0_1_0/`. Never change them to make a test pass.
"""

import dataclasses
import inspect
import json
import shutil
from pathlib import Path

import click
import numpy as np
import pytest
import scipy.sparse
from command_line import cusolve, records_of, strict_json

import cusolve_cli
from cusolve_cli.cli import main

RELEASE = Path(__file__).parent / "release_0_1_0"


def promised(name):
    return json.loads((RELEASE / f"{name}.json").read_text())


@pytest.fixture(autouse=True)
def among_the_release_s_files(tmp_path, monkeypatch):
    shutil.copytree(RELEASE / "files", tmp_path, copy_function=shutil.copyfile, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def fields_of(value, path=""):
    """Each field of a record, as `details.rank:number`. A null promises only the name."""
    if isinstance(value, dict):
        return {
            field for key, item in value.items() for field in fields_of(item, f"{path}.{key}".lstrip("."))
        }
    if isinstance(value, list):
        return {path}.union(*(fields_of(item, f"{path}[]") for item in value))
    kinds = {bool: ":bool", int: ":number", float: ":number", str: ":text", type(None): ""}
    return {path, path + kinds[type(value)]}


def parameters_of(function):
    parameters = inspect.signature(function).parameters.values()
    return {p.name: [p.kind.name, None if p.default is p.empty else repr(p.default)] for p in parameters}


@pytest.mark.parametrize(("name", "flags"), promised("flags").items(), ids=promised("flags"))
def test_every_flag_is_still_there_and_takes_what_it_took(name, flags):
    context = click.Context(main, **main.context_settings)
    command = main if name == "cusolve" else main.get_command(context, name)
    options = {spelling: option for option in command.get_params(context) for spelling in option.opts}
    assert flags.keys() - options.keys() == set()
    for flag, values in flags.items():
        assert options[flag].is_flag == (values is None), flag
        for value in values or ():
            options[flag].type.convert(value, options[flag], context)


@pytest.mark.parametrize(("name", "before"), promised("python")["functions"].items())
def test_every_function_takes_its_arguments_in_the_same_places_with_the_same_defaults(name, before):
    now = parameters_of(getattr(cusolve_cli, name))
    assert {key: now.get(key) for key in before} == before
    by_place = [key for key, (kind, _) in before.items() if kind == "POSITIONAL_OR_KEYWORD"]
    assert list(now)[: len(by_place)] == by_place
    required = [key for key, (kind, default) in now.items() if default is None and kind != "VAR_KEYWORD"]
    assert set(required) <= before.keys()


@pytest.mark.parametrize("name", ["factor", "solve", "svd", "eig"])
def test_the_common_keywords_still_give_a_result(name):
    arguments = [np.load("P.npy"), *(["ones"] if name == "solve" else [])]
    keywords = {"device": "cpu", "precision": "fp32", "fill": "lower", "check": "full"}
    switches = dict.fromkeys(("no_conjugate", "transpose", "dense"), True)
    result = getattr(cusolve_cli, name)(*arguments, **keywords, **switches)
    assert isinstance(result, cusolve_cli.Result)
    assert (type(result.report), result.report["status"], result.report["dtype"]) == (dict, "ok", "float32")
    assert [field.name for field in dataclasses.fields(result)][:3] == ["arrays", "report", "factors"]


@pytest.mark.parametrize(("name", "before"), promised("python")["classes"].items())
def test_every_class_keeps_its_bases_and_its_attributes(name, before):
    assert name in cusolve_cli.__all__
    kind = getattr(cusolve_cli, name)
    assert set(before["bases"]) <= {base.__name__ for base in kind.__mro__}
    assert {key: getattr(kind("why"), key) for key in before["attributes"]} == before["attributes"]


@pytest.mark.parametrize("line", promised("records"))
def test_a_command_keeps_its_exit_code_its_arrays_and_its_record_s_fields(line):
    before = promised("records")[line]
    result = cusolve(f"{line} --json", env={"CUSOLVE_DEVICE": "cpu"})
    assert result.exit_code == before["exit"], result.output
    records = [strict_json(text) for text in result.stdout.splitlines()]
    now = set().union(*map(fields_of, records))
    assert set(before["fields"].split()) - now == set()
    if records:
        assert set(promised("common_fields")[records[0]["command"]].split()) - now == set()
    assert [path for path in before["writes"].split() if not Path(path).is_file()] == []


@pytest.mark.parametrize("line", promised("saved"))
def test_a_saved_result_still_resumes(line):
    (record,) = records_of(f"{line} --resume")
    assert (record["status"], record.get("resumed")) == ("ok", True)
    table = cusolve(f"{line} --resume")
    assert (table.exit_code, "ok (resumed)" in table.stdout) == (0, True)


@pytest.mark.parametrize("with_matrix", [True, False])
@pytest.mark.parametrize("line", [line for line in promised("saved") if line.startswith("factor")])
def test_saved_factors_still_solve(line, with_matrix):
    matrix, factors = line.split()[1], promised("saved")[line]
    a = cusolve_cli.load(matrix)
    a = a.toarray() if scipy.sparse.issparse(a) else a
    if not with_matrix:
        Path(matrix).unlink()
    (record,) = records_of(f"solve {factors} --rhs ones -o x.npy")
    assert record["details"]["checked_against"] == ("matrix" if with_matrix else "factors")
    np.testing.assert_allclose(np.load("x.npy"), np.linalg.pinv(a) @ np.ones(len(a)))


@pytest.mark.parametrize(
    "array", ["kept/A.svd/S.npy", "kept/A.svd.h5:S", "kept/A.svd.npz:S", "kept/A.svd.mat:S"]
)
def test_saved_arrays_still_open(array):
    np.testing.assert_allclose(cusolve_cli.load(array).ravel(), np.linalg.svd(np.load("A.npy"))[1])
