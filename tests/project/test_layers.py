"""Imports run one way. Lazy imports and those for type checking count too."""

import ast

from command_line import ROOT

PACKAGE = ROOT / "cusolve_cli"
SHARED = {"catalog", "errors", "memory", "options", "sources", "version"}
NUMERICS = {"problem", "products", "backends"}
MAY_IMPORT = {
    "__init__": {"api"},
    "__main__": {"cli"},
    "cli": {"api", "bench", "doctor", "describe", "runs", "results", "files", "report"},
    "doctor": {"api", "backends"},
    "api": {"jobs", "files", "report"},
    "bench": {"jobs", "files", "plan", "report", "problem", "backends"},
    "describe": {"runs", "results", "files", "report"},
    "runs": {"jobs", "results", "files", "report"},
    "jobs": {"files", "plan", "methods", "checks", "report", *NUMERICS},
    "results": {"files", "report"},
    "methods": NUMERICS,
    "checks": NUMERICS,
    "plan": {"problem", "backends"},
    "problem": {"backends"},
    "products": {"backends"},
    "report": {"files"},
    "files": set(),
    "backends": set(),
}


def imported_names(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "Imports are absolute."
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imports():
    for path in sorted(PACKAGE.rglob("*.py")):
        layer = (
            "describe" if path.stem == "describe" else path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        )
        for name in imported_names(path.read_text(encoding="utf-8")):
            yield path.relative_to(ROOT), layer, name.replace("jobs.describe", "describe").split(".")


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
