"""Imports run one way. Lazy imports and those for type checking count too."""

import ast
import functools
import graphlib

import pytest
from command_line import ROOT

from cusolve_cli.commands import COMMANDS

PACKAGE = ROOT / "cusolve_cli"
SHARED = {"commands", "errors", "memory", "names", "sources", "version"}
NUMERICS = {"damping", "selection", "streams", "problem", "products", "backends"}
MAY_IMPORT = {
    "__init__": {"api"},
    "__main__": {"cli"},
    "cli": {"api", "bench", "doctor", "runs", "results", "files", "report"},
    "doctor": {"api", "backends"},
    "api": {"judge", "core", "files", "report"},
    "bench": {"core", "files", "report", "problem", "backends"},
    "runs": {"judge", "core", "results", "files", "report"},
    "judge": {"core", "report", "checks", "krylov", *NUMERICS},
    "core": {"files", "report", *NUMERICS},
    "results": {"files", "report"},
    "methods": {"krylov", *NUMERICS},
    "checks": {"krylov", *NUMERICS},
    "krylov": NUMERICS,
    "damping": {"problem", "backends"},
    "selection": {"problem", "backends"},
    "streams": {"problem", "backends"},
    "problem": {"products", "backends"},
    "products": {"backends"},
    "report": {"files"},
    "files": set(),
    "backends": set(),
}


@functools.cache
def nodes_of(source):
    """Those that import or may branch. Whole trees would burden every later garbage collection."""
    kinds = ast.Import, ast.ImportFrom, ast.Compare, ast.MatchValue, ast.Subscript, ast.Dict
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, kinds)]


def imported_names(source):
    for node in nodes_of(source):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "Imports are absolute."
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imports():
    for path in sorted(PACKAGE.rglob("*.py")):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imported_names(path.read_text(encoding="utf-8")):
            yield path.relative_to(ROOT), layer, name.split(".")


def test_each_layer_imports_only_from_below():
    wrong = [
        f"{path} imports {'.'.join(name)}"
        for path, layer, name in imports()
        if name[0] == "cusolve_cli"
        and name[1:]
        and name[1] not in {layer, *SHARED, *MAY_IMPORT.get(layer, ())}
    ]
    assert wrong == []


def test_the_allowed_imports_form_no_cycle():
    order = list(MAY_IMPORT)
    assert [
        (a, b) for a, below in MAY_IMPORT.items() for b in below if order.index(b) <= order.index(a)
    ] == []


def test_only_the_command_line_knows_click():
    assert {layer for _, layer, name in imports() if name[0] == "click"} == {"cli"}


def modules_imported_by_each():
    """Importing a package's module also runs its `__init__`, but that is no dependence on it."""
    paths = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    graph = {}
    for module, path in paths.items():
        names = imported_names(path.read_text(encoding="utf-8"))
        graph[module] = {name if name in paths else name.rpartition(".")[0] for name in names} & paths.keys()
    return graph


def test_no_files_import_each_other_in_a_circle():
    graph = modules_imported_by_each()
    assert "cusolve_cli.runs.local" in graph["cusolve_cli.runs.run"], "Lazy imports count."
    graphlib.TopologicalSorter(graph).prepare()  # Raises CycleError, which lists the circle.


def test_only_the_sparse_engines_import_superlu():
    users = {path.as_posix() for path, _, name in imports() if {"splu", "superlu"} & set(name)}
    assert users == {f"cusolve_cli/backends/direct/{name}.py" for name in ("engines", "superlu")}


def branches_on_a_command_s_name(source):
    """The lines that compare with a command's name, match it, or look something up by it."""

    def names_in(*nodes):
        items = [item for node in nodes for item in getattr(node, "elts", [node])]
        return [item for item in items if isinstance(item, ast.Constant) and item.value in COMMANDS]

    for node in nodes_of(source):
        match node:
            case ast.Compare(left=left, comparators=others) if names_in(left, *others):
                yield node.lineno
            case ast.MatchValue(value=name) | ast.Subscript(slice=name) if names_in(name):
                yield node.lineno
            case ast.Dict(keys=keys) if len(names_in(*keys)) > 1:  # `factor` alone is also a phase.
                yield node.lineno


@pytest.mark.parametrize(
    "source",
    [
        "name == 'svd'",
        "name not in ('other', 'eig')",
        "COMMANDS['factor']",
        "{'solve': 1, 'eig': 2}.get(name)",
        "match name:\n case 'solve': pass",
    ],
)
def test_a_branch_on_a_command_s_name_is_found(source):
    assert list(branches_on_a_command_s_name(source))


def test_only_the_declarations_and_the_front_ends_know_a_command_by_name():
    wrong = [
        f"{path.relative_to(ROOT)}:{line}"
        for path in sorted(PACKAGE.rglob("*.py"))
        if path.relative_to(PACKAGE).parts[0] not in ("commands", "cli", "api")
        for line in branches_on_a_command_s_name(path.read_text(encoding="utf-8"))
    ]
    assert wrong == []
