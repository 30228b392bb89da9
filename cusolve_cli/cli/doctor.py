"""`cusolve doctor`."""

import sys
from collections.abc import Iterator
from typing import Any

import click

from cusolve_cli.cli.options import GroupedCommand
from cusolve_cli.errors import EXIT_CODES
from cusolve_cli.memory import format_bytes
from cusolve_cli.names import first_of
from cusolve_cli.report.text import counted, json_line, labelled, listed, styled, write_line

EXAMPLES = (
    ("Is the GPU ready?", "cusolve doctor"),
    (
        "The devices that work, in a script",
        "cusolve doctor --json | jq -r '.solves[] | select(.status == \"ok\").device'",
    ),
)
_LABEL_WIDTH = 9
_ROUTINES_SHOWN = 4


@click.command("doctor", cls=GroupedCommand, examples=EXAMPLES)
@click.option("--json", "as_json", is_flag=True, help="Print the findings as one line of JSON.")
def command(as_json: bool) -> None:
    """List the GPUs, the driver and the libraries, and try a small checked solve on each device.

    For whatever is missing, it prints the command that installs it. It exits 0 unless a solve fails: a
    machine with no GPU is fine. In JSON, missing_routines is what cusolve calls and the CUDA libraries lack.
    """
    from cusolve_cli.doctor import examine

    findings = examine()
    write_line(json_line(findings) if as_json else _table(findings), sys.stdout)
    sys.exit(max(EXIT_CODES[trial["status"]] for trial in findings["solves"]))


def _table(findings: dict[str, Any]) -> str:
    working = [trial["device"] for trial in findings["solves"] if trial["status"] == "ok"]
    optional = [(f"{item['name']}, for {item['for']}", item["install"]) for item in findings["optional"]]
    problems = [(item["problem"], item["fix"]) for item in findings["problems"]]
    sections = {
        f"cusolve {findings['version']}, on Python {findings['python']}": list(_machine_rows(findings)),
        "Sparse engines": [_engine_row(engine) for engine in findings["engines"]],
        "A small checked solve": [_trial_row(trial) for trial in findings["solves"]],
        "Routines that the CUDA libraries lack": [_missing_row(item) for item in findings["missing_for"]],
        "To use a GPU": list(_advice_rows("problem", problems)),
        "Optional, not installed": list(_advice_rows("missing", optional)),
    }
    blocks = [
        f"{styled(title, 'bold', sys.stdout)}\n{labelled(rows, sys.stdout, _LABEL_WIDTH)}"
        for title, rows in sections.items()
        if rows
    ]
    return "\n\n".join([*blocks, f"Ready on: {', '.join(working)}." if working else "No device works."])


def _machine_rows(findings: dict[str, Any]) -> Iterator[tuple[str, str]]:
    cpu = findings["cpu"]
    yield "cpu", f"{counted(cpu['cores'], 'core')}, {format_bytes(cpu['free_bytes'])} free"
    blas = [f"{b['name']} {b['version']} ({counted(b['threads'], 'thread')})" for b in findings["blas"]]
    yield "BLAS", listed(dict.fromkeys(blas)) or "not known"
    yield "packages", listed(f"{name} {version}" for name, version in findings["packages"].items() if version)
    for card in findings["gpus"]:
        size = format_bytes(card["total_bytes"])
        yield f"gpu:{card['index']}", f"{card['name']}, {size}, compute capability {card['capability']}"
    if not findings["gpus"]:
        yield "gpu", "none"
    yield "driver", f"supports CUDA {findings['driver']}" if findings["driver"] else "none"
    yield "CuPy", findings["cupy"] or "none"
    yield "cuSOLVER", findings["cusolver"] or "none"
    if findings["missing_routines"] == []:
        yield "routines", "none missing"


def _engine_row(engine: dict[str, Any]) -> tuple[str, str]:
    text = f"version {engine['version']}" if engine["version"] else engine["problem"]
    return engine["name"], f"{text}: {listed([engine['install']])}" if engine["install"] else text


def _missing_row(item: dict[str, Any]) -> tuple[str, str]:
    names = first_of(item["routines"], len(item["routines"]), _ROUTINES_SHOWN)
    if item["optional"]:
        return "optional", f"{names}, for {item['for']}. --device auto does without them."
    return "needed", f"{names}, for {item['for']} on a GPU."


def _trial_row(trial: dict[str, Any]) -> tuple[str, str]:
    if trial["status"] == "ok":
        return trial["device"], f"ok, residual {trial['residual']:.1e}"
    return trial["device"], f"{trial['status']}: {trial['error']}"


def _advice_rows(label: str, items: list[tuple[str, str | None]]) -> Iterator[tuple[str, str]]:
    for text, command_line in items:
        yield label, text
        if command_line is not None:
            yield "run", listed([command_line])
