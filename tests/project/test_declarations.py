"""A declaration names its functions in words, which no type checker follows."""

import importlib
import inspect
import pkgutil

import pytest

import cusolve_cli
from cusolve_cli.commands import COMMANDS, DECLARED, FUNCTIONS
from cusolve_cli.commands.method import Method

pytestmark = pytest.mark.parametrize("command", DECLARED.values(), ids=DECLARED)


def subcommand_of(command):
    return "func" if command.name in FUNCTIONS else command.name


def test_each_method_and_variant_takes_a_problem_and_its_arguments(command):
    module = importlib.import_module(f"cusolve_cli.commands.{subcommand_of(command)}")
    variants = [value for value in vars(module).values() if isinstance(value, Method)]
    for method in (*command.methods, *variants):
        function = pkgutil.resolve_name(f"cusolve_cli.methods.{method.run}")
        assert inspect.signature(function).bind("problem", **method.arguments)


def test_its_other_functions_exist(command):
    assert callable(pkgutil.resolve_name(f"cusolve_cli.checks.{command.check}"))
    assert callable(pkgutil.resolve_name(f"cusolve_cli.methods.{command.empty}"))
    assert not command.derive or callable(pkgutil.resolve_name(f"cusolve_cli.methods.{command.derive}"))
    if streaming := command.streaming:
        assert callable(pkgutil.resolve_name(f"cusolve_cli.methods.{streaming.run}"))
        assert callable(pkgutil.resolve_name(f"cusolve_cli.checks.{streaming.check}"))
    assert not command.select or callable(pkgutil.resolve_name(f"cusolve_cli.selection:{command.select}"))


def test_flags_and_methods_refer_only_to_flags_that_exist(command):
    own = {flag.name for flag in command.flags}
    anywhere = {flag.name for other in COMMANDS.values() for flag in other.flags}
    assert {name for method in command.methods for name in method.flags} <= own | {"mixed"}
    assert {name for flag in command.flags for name in (*flag.needs, *flag.excludes)} <= anywhere


def test_the_python_function_has_a_keyword_for_each_flag(command):
    parameters = set(inspect.signature(getattr(cusolve_cli, subcommand_of(command))).parameters)
    keywords = parameters - {"function", "a", "common"} | set(cusolve_cli.api.CommonOptions.__annotations__)
    second = {command.second.keyword} if command.second else set()
    assert keywords == {flag.name for flag in command.flags} | second
