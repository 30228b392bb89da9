"""Show one input: its phase while it runs, and then its record as a table or as JSON."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TextIO

from cusolve_cli.memory import format_bytes
from cusolve_cli.report.record import PHASES, InfoRecord, Record, input_shape
from cusolve_cli.report.text import (
    LiveLine,
    Phases,
    is_terminal,
    json_line,
    labelled,
    listed,
    plain,
    print_error,
    print_warning,
    seconds_text,
    shape_text,
    styled,
    write_line,
)

Rows = Iterator[tuple[str, str]]

_SHOWN_ITEMS = 4
_HAVE_OWN_ROWS = ("leading", "ordered_by", "notes", "attempts")
_LABELS = {"dropped": "directions dropped"}
# Likelihoods are compared by their differences, which lie in the later digits of the determinant.
_FORMATS = {"log_abs_det": ".12g", "error_bound": ".1e", "asymmetry": ".1e"}
_HOW = {"exact": "exact", "probes": "random probes", "invariants": "invariants only"}


@dataclass(frozen=True)
class Style:
    """How records are shown, from --json, --quiet and --dry-run."""

    stream: TextIO
    """For the table or the JSON: standard output, unless the result itself goes there."""
    as_json: bool
    quiet: bool
    dry_run: bool

    @property
    def live(self) -> bool:
        return not self.quiet and not self.dry_run and is_terminal(sys.stderr)


class OneDisplay:
    """Shows a run of one input."""

    def __init__(self, style: Style, title: str, typed_input: bool) -> None:
        self._style = style
        self._phases = Phases(title)
        # The live line would erase what the user types.
        self._line = LiveLine(self._phases.render if style.live and not typed_input else None)

    def phase(self, name: str) -> None:
        if name == "write" and self._style.stream is not sys.stdout:
            self._line.close()  # The result is about to be printed.
        self._phases.phase = name
        self._line.draw()

    def show(self, record: Record) -> None:
        self._line.close()
        show_in_full(record, self._style)
        show_remarks(record, among_many=False)

    def close(self) -> None:
        self._line.close()


def show_in_full(record: Record, style: Style) -> None:
    """Print the record's JSON, its plan or its table."""
    if style.as_json:
        write_line(json_line(record), style.stream)
    elif not style.quiet and record["status"] in ("ok", "inaccurate"):
        write_line((plan_table if style.dry_run else result_table)(record, style.stream), style.stream)


def show_remarks(record: Record, among_many: bool) -> None:
    """Print the record's warnings and its error on standard error."""
    for warning in record["warnings"]:
        print_warning(_naming_input(record, warning))
    if record["error"]:
        # An error names its own subject, which may be B or the result: among many, that is not enough.
        print_error(_naming_input(record, record["error"]) if among_many else record["error"])


def _naming_input(record: Record, message: str) -> str:
    path = str(record["input"]["path"])
    named = ("standard input" if path == "-" else path).lower() in message.lower()
    return message if named else f"{input_name(record)}: {message}"


def status_text(status: str, stream: TextIO, width: int = 0) -> str:
    return styled(status.ljust(width), {"ok": "green", "inaccurate": "yellow"}.get(status, "red"), stream)


def input_name(record: InfoRecord) -> str:
    path, dataset = record["input"]["path"], record["input"]["dataset"]
    name = "standard input" if path == "-" else path
    return f"{name}:{dataset}" if dataset else str(name)


def result_table(record: Record, stream: TextIO) -> str:
    rows = [
        _input_row(record),
        ("method", _method_text(record)),
        *_finding_rows(record),
        *_check_rows(record),
    ]
    rows.append(("time", _time_text(record)))
    if record["output"] is not None:
        rows.append(("result", _place(record["output"])))
    verdict = status_text(record["status"], stream) + (" (resumed)" if record.get("resumed") else "")
    return f"{_title(record, stream)}: {verdict}\n{labelled(rows, stream)}"


def plan_table(record: Record, stream: TextIO) -> str:
    rows = [_input_row(record)]
    for number, attempt in enumerate(record["details"].get("plan", [])):
        rows.append(("or else" if number else "method", _method_text(attempt)))
        memory = f"needs {format_bytes(attempt['bytes_needed'])}"
        if attempt["bytes_free"] is not None:
            memory += f" of the {format_bytes(attempt['bytes_free'])} that are free"
        rows.append(("", memory))
    rows += [("note", note) for note in record["details"].get("notes", [])]
    if "would_write" in record["details"]:
        rows.append(("result", f"would go to {_place(record['details']['would_write'])}"))
    verdict = "dry run, already done" if record.get("resumed") else "dry run"
    return f"{_title(record, stream)}: {verdict}\n{labelled(rows, stream)}"


def _title(record: Record, stream: TextIO) -> str:
    return styled(plain(f"{record['command']} {input_name(record)}"), "bold", stream)


def _place(output: str) -> str:
    return "standard output" if output == "-" else listed([output])


def _input_row(record: Record) -> tuple[str, str]:
    facts = record["input"]
    text = f"{shape_text(input_shape(record))}, {facts['dtype']}, {facts['storage']}"
    if record["dtype"] not in (None, facts["dtype"]):
        text += f", computed in {record['dtype']}"
    return "input", text


def _method_text(attempt: Mapping[str, Any]) -> str:
    return f"{attempt['method']} on {attempt['device']}: {attempt['reason']}"


def _finding_rows(record: Record) -> Rows:
    details, shape = record["details"], input_shape(record)
    is_stack = len(shape) > 2
    if leading := details.get("leading"):
        values = [
            _number_text(value, "inf" if details.get("infinite") else "not finite") for value in leading
        ]
        count = details.get("kept") or min(shape[-2:])
        if not isinstance(count, int) or count > len(leading):
            values.append("...")
        yield "values", listed(values) + (" (of the first matrix)" if is_stack else "")
    orders = details.get("ordered_by", []) if is_stack else [details.get("ordered_by")]
    if by_modulus := orders.count("modulus"):
        where = f" in {by_modulus:,} of {len(orders):,} matrices" if by_modulus < len(orders) else ""
        yield "chosen", f"by modulus{where}, and not by real part"
    facts = [
        f"{_LABELS.get(name, name.replace('_', ' '))} {_fact_text(name, value, is_stack)}"
        for name, value in details.items()
        if name not in _HAVE_OWN_ROWS and value not in (None, [])
    ]
    if facts:
        yield "found", listed(facts)
    yield from (("note", note) for note in details.get("notes", []))


def _check_rows(record: Record) -> Rows:
    checks = record["checks"]
    if not checks:
        yield "checks", "none: the result was not checked"
    width = max((len(check["name"]) for check in checks), default=0)
    for number, check in enumerate(checks):
        value, limit = (_value_text(check[key], ".1e") for key in ("value", "limit"))
        comparison = f"{value} <= {limit}" if check["passed"] else f"{value} FAILS the limit {limit}"
        how = f"  ({_HOW.get(check['how'], check['how'])})" if check.get("how") else ""
        yield "" if number else "checks", f"{check['name'].replace('_', ' '):{width}}  {comparison}{how}"


def _time_text(record: Record) -> str:
    seconds = record["seconds"]
    phases = [f"{phase} {seconds_text(seconds[phase])}" for phase in PHASES if phase != "total"]
    return f"{seconds_text(seconds['total'])}: {listed(phases)}"


def _number_text(value: Any, not_finite: str = "not finite") -> str:
    """Format a real number, or a complex one that is given as [re, im]."""
    parts = value if isinstance(value, list) else [value]
    if None in parts:
        return not_finite
    return f"{parts[0]:.6g}{parts[1]:+.6g}j" if any(parts[1:]) else f"{parts[0]:.6g}"


def _fact_text(name: str, value: Any, is_stack: bool) -> str:
    if name == "det_sign":  # A range would say nothing of signs or phases.
        signs = [_number_text(sign) for sign in (value if is_stack else [value])]
        return signs[0] if len(set(signs)) == 1 else _first_few(signs)
    return _first_few(value) if name == "failed" else _value_text(value, _FORMATS.get(name, ".4g"))


def _value_text(value: Any, format: str = ".4g") -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        # Four digits would round a fraction such as 0.99997 to a misleading 1.
        return f"{value:{'.8g' if format == '.4g' and 0.9999 < value < 1 else format}}"
    if isinstance(value, dict):
        return "(" + ", ".join(f"{name} {_value_text(item)}" for name, item in value.items()) + ")"
    if isinstance(value, list):
        return _list_text(value, format)
    return "not finite" if value is None else str(value)


def _list_text(values: list[Any], format: str) -> str:
    """Show a value for each matrix of a stack, or for each column of B. Many are shown as their range."""
    values = [item[0] if isinstance(item, list) and len(item) == 1 else item for item in values]
    known = [value for value in values if value is not None]
    if len(values) == 1 or (len(values) > _SHOWN_ITEMS and known and known.count(known[0]) == len(known)):
        return _value_text(known[0] if known else None, format)
    if len(values) > _SHOWN_ITEMS and known and all(isinstance(value, int | float) for value in known):
        return f"{_value_text(min(known), format)} to {_value_text(max(known), format)}"
    if any(isinstance(value, list) for value in values):
        return "(for each matrix: see --json)"
    return _first_few(values, format)


def _first_few(values: list[Any], format: str = ".4g") -> str:
    rest = [f"and {len(values) - _SHOWN_ITEMS:,} more"] if len(values) > _SHOWN_ITEMS else []
    return f"[{', '.join([_value_text(value, format) for value in values[:_SHOWN_ITEMS]] + rest)}]"
