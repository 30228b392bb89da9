"""Show records on the terminal: a table for one input, or a line for each of many and then a summary."""

import os
import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TextIO

from cusolve_cli.errors import EXIT_CODES
from cusolve_cli.memory import format_bytes
from cusolve_cli.names import label_of, spec_of
from cusolve_cli.report.record import PHASES, InfoRecord, Record, input_shape
from cusolve_cli.report.text import (
    LiveLine,
    counted,
    doing_text,
    is_terminal,
    json_line,
    labelled,
    letters_within,
    listed,
    plain,
    print_error,
    print_warning,
    seconds_text,
    shape_text,
    styled,
    write_line,
)

_SHOWN_ITEMS = 4
_HAVE_OWN_ROWS = ("leading", "spectrum", "ordered_by", "notes", "attempts", "slip")
_LABELS = {"dropped": "directions dropped"}
# Likelihoods are compared by their differences, which lie in the later digits of the determinant.
_FORMATS = {"log_abs_det": ".12g", "error_bound": ".1e", "asymmetry": ".1e", "relative_error": ".1e"}
_HOW = {"exact": "exact", "probes": "random probes", "invariants": "invariants only"}
_DOING = dict(zip(PHASES, ("starting", "reading", "computing", "checking", "writing"), strict=False))
_MOST_LINES_ON_A_TERMINAL = 40
_LISTED_FAILURES = 10
_COLUMNS = "{:<12} {:<11} {:<6} {:>8} {:>8}  {}"
_STATUS_WIDTH = len("unavailable")
_HEADING = f"{'status':{_STATUS_WIDTH}} " + _COLUMNS.format(
    "shape", "method", "device", "residual", "time", "input"
)


class Style(NamedTuple):
    """How records are shown, from --json, --quiet and --dry-run."""

    stream: TextIO
    """For the table or the JSON: standard output, unless the result itself goes there."""
    as_json: bool
    quiet: bool
    dry_run: bool
    memory: int | None = None
    """--memory, which a plan names where that is its limit."""

    @property
    def shows_progress(self) -> bool:
        return not self.quiet and not self.dry_run and is_terminal(sys.stderr)


class OneDisplay:
    """Shows a run of one input: its phase while it runs, and then its record."""

    def __init__(self, style: Style, title: str, typed_input: bool) -> None:
        self._style, self._doing = style, _DOING["startup"]
        is_live = style.shows_progress and not typed_input  # The line would erase what the user types.
        self._line = LiveLine(lambda columns: doing_text(title, self._doing, columns), is_live)

    def phase(self, name: str) -> None:
        if name == "write" and self._style.stream is not sys.stdout:
            self._line.close()  # The result is about to be printed.
        self._doing = _DOING.get(name, name)
        self._line.draw()

    def show(self, record: Record) -> None:
        self._line.close()
        _show_in_full(record, self._style)
        _show_remarks(record, among_many=False)

    def close(self) -> None:
        self._line.close()


class ManyDisplay:
    """Shows a run of many inputs: a line for each or a progress bar, and a summary. It keeps no records."""

    def __init__(self, style: Style, command: str, count: int, passed_over: int, vectors: int = 0) -> None:
        self._style, self._command, self._count, self._passed_over = style, command, count, passed_over
        self._vectors = vectors
        self._statuses: Counter[str] = Counter()
        self._resumed = 0
        self._latest = ""
        self._worst: tuple[float, str] | None = None
        self._failures: list[tuple[str, str]] = []
        self._folders: set[str] = set()
        self._started = time.perf_counter()
        self._progress = _progress_bar(command, count) if style.shows_progress else None
        self._line = LiveLine(self._render_bar, style.shows_progress)

    def phase(self, name: str) -> None:
        """Report a wait that holds up the whole run. The inputs' own phases are not shown."""
        with self._line.erased():
            print_warning(f"The run is {name}.")

    def show(self, record: Record) -> None:
        style, stream = self._style, self._style.stream
        self._add_to_totals(record)
        # Thousands of lines would only push the errors off the screen.
        has_line = not style.quiet and (self._count <= _MOST_LINES_ON_A_TERMINAL or not stream.isatty())
        if not (style.as_json or style.dry_run or has_line or record["error"] or record["warnings"]):
            return
        with self._line.erased():
            if style.as_json or style.dry_run:
                _show_in_full(record, style)
            elif has_line:
                if self._statuses.total() == 1:
                    write_line(styled(_HEADING, "dim", stream), stream)
                write_line(record_line(record, stream), stream)
            _show_remarks(record, among_many=True)

    def close(self) -> None:
        """Print the summary. After Ctrl-C it says how far the run came."""
        self._line.close()
        if not self._style.quiet and not self._style.dry_run:
            stream = sys.stderr if self._style.as_json else self._style.stream
            write_line(("\n" if self._statuses else "") + self._summary(stream), stream)

    def _add_to_totals(self, record: Record) -> None:
        self._statuses[record["status"]] += 1
        self._resumed += bool(record.get("resumed"))
        if record["output"] is not None:
            self._folders.add(os.path.dirname(record["output"]))
        residual = record["residual"]
        if residual is not None and (self._worst is None or residual > self._worst[0]):
            self._worst = (residual, input_name(record))
        if record["status"] != "ok" and len(self._failures) < _LISTED_FAILURES:
            self._failures.append((record["status"], input_name(record)))
        if self._progress is not None:
            troubles = self._statuses.total() - self._statuses["ok"]
            trouble = f", {troubles:,} not ok" if troubles else ""
            self._progress.update(self._progress.task_ids[0], advance=1, trouble=trouble)
            self._latest = plain(record["input"]["dataset"] or os.path.basename(str(record["input"]["path"])))

    def _render_bar(self, columns: int) -> str:
        from rich.text import Text

        assert self._progress is not None
        with self._progress.console.capture() as capture:
            self._progress.console.print(self._progress.get_renderable(), width=columns)
        bar = str(capture.get()).partition("\n")[0]
        room = letters_within(columns - Text.from_ansi(bar).cell_len - 2, self._latest)
        # The end of a name tells the most.
        return f"{bar}  {self._latest[-room:]}" if room and self._latest else bar

    def _summary(self, stream: TextIO) -> str:
        done = self._statuses.total()
        counts = [f"{self._statuses[status]:,} {status}" for status in EXIT_CODES if self._statuses[status]]
        if done < self._count:
            counts.append(f"{self._count - done:,} not run")
        title = styled(f"{self._command} of {counted(self._count, 'input')}", "bold", stream)
        rows = []
        if self._resumed:
            rows.append(("resumed", f"{counted(self._resumed, 'result')} from an earlier run"))
        if self._passed_over:
            files = counted(self._passed_over, "file")
            rows.append(("passed over", f"{files}: hidden, of other kinds, or cusolve's own"))
        if self._vectors:
            rows.append(("passed over", f"{counted(self._vectors, 'vector')} among the matches"))
        if self._worst is not None:
            rows.append(("worst", f"residual {self._worst[0]:.1e}, of {listed([self._worst[1]])}"))
        rows.append(("time", _speed_text(time.perf_counter() - self._started, done - self._resumed)))
        if self._folders:
            folder = os.path.commonpath(self._folders) or os.curdir
            rows.append(("results", listed([os.path.join(folder, "")])))
        rows += [(status, listed([name])) for status, name in self._failures]
        if unlisted := done - self._statuses["ok"] - len(self._failures):
            rows.append(("", f"and {unlisted:,} more: --report FILE lists them all"))
        return f"{title}: {', '.join(counts) or 'nothing to do'}\n{labelled(rows, stream, _STATUS_WIDTH)}"


class Counts(Protocol):
    """What a run knows of its inputs before it starts."""

    many: bool
    count: int
    passed_over: int
    vectors: int


def display_of(
    run: Counts, style: Style, command: str, inputs: Sequence[str | None]
) -> OneDisplay | ManyDisplay:
    """`inputs` are as they were typed, the matrix first."""
    if run.many or not run.count:
        return ManyDisplay(style, command, run.count, run.passed_over, run.vectors)
    return OneDisplay(style, f"{command} {inputs[0]}", typed_input="-" in inputs and sys.stdin.isatty())


def _speed_text(seconds: float, computed: int) -> str:
    if not computed:
        return seconds_text(seconds)
    if (rate := computed / seconds) < 2:
        return f"{seconds_text(seconds)}, {seconds_text(1 / rate)} an input"
    return f"{seconds_text(seconds)}, {rate:,.{0 if rate >= 10 else 1}f} inputs a second"


def _progress_bar(title: str, total: int) -> Any:
    from rich import console, progress

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left{task.fields[trouble]}", markup=False),
        console=console.Console(stderr=True, highlight=False),
    )
    bar.add_task(title, total=total, trouble="")
    return bar


def record_line(record: Record, stream: TextIO) -> str:
    """Format one input's line. The name comes last, so that a long one leaves the columns in place."""
    shape, residual = record["input"]["shape"], record["residual"]
    columns = _COLUMNS.format(
        "x".join(map(str, shape)) if shape else "-",
        record["method"] or "-",
        record["device"] or "-",
        "-" if residual is None else f"{residual:.1e}",
        "resumed" if record.get("resumed") else seconds_text(record["seconds"]["total"]),
        input_name(record),
    )
    return f"{_status_text(record['status'], stream, _STATUS_WIDTH)} {plain(columns)}"


def _show_in_full(record: Record, style: Style) -> None:
    """Print the record's JSON, its plan or its table."""
    if style.as_json:
        write_line(json_line(record), style.stream)
    elif not style.quiet and record["status"] in ("ok", "inaccurate"):
        stream = style.stream
        write_line(
            plan_table(record, stream, style.memory) if style.dry_run else result_table(record, stream),
            stream,
        )


def _show_remarks(record: Record, among_many: bool) -> None:
    """Print the record's warnings and its error on standard error."""
    for warning in record["warnings"]:
        needs_name = _needs_subject(record, warning)
        print_warning(_naming_input(record, warning, among_many) if needs_name else warning)
    if record["error"]:
        # An error names its own subject, which may be B or the result: among many, that is not enough.
        print_error(_naming_input(record, record["error"], among_many) if among_many else record["error"])


def _needs_subject(record: Record, warning: str) -> bool:
    """Whether to name the input. That would mislead before a warning that starts with B's file."""
    subject = warning.partition(": ")[0]
    return subject == record["input"]["path"] or not (subject == "standard input" or os.path.exists(subject))


def _naming_input(record: Record, message: str, among_many: bool) -> str:
    """Put before the message whatever it lacks of the input's name."""
    path, dataset, name = str(record["input"]["path"]), record["input"]["dataset"], input_name(record)
    if label_of(path).lower() not in message.lower():
        return f"{name}: {message}"
    is_named = not dataset or message.startswith(name) or repr(dataset.strip("/")) in message
    return f"{dataset}: {message}" if among_many and not is_named else message


def _status_text(status: str, stream: TextIO, width: int = 0) -> str:
    return styled(status.ljust(width), {"ok": "green", "inaccurate": "yellow"}.get(status, "red"), stream)


def input_name(record: InfoRecord) -> str:
    path, dataset = record["input"]["path"], record["input"]["dataset"]
    return spec_of(label_of(str(path)), dataset)


def result_table(record: Record, stream: TextIO) -> str:
    seconds = record["seconds"]
    phases = [f"{phase} {seconds_text(seconds[phase])}" for phase in PHASES if phase != "total"]
    rows = [("method", _method_text(record)), *_finding_rows(record), *_check_rows(record)]
    rows.append(("time", f"{seconds_text(seconds['total'])}: {listed(phases)}"))
    if record["output"] is not None:
        rows.append(("result", _place(record["output"])))
    verdict = _status_text(record["status"], stream) + (" (resumed)" if record.get("resumed") else "")
    return _table(record, verdict, rows, stream)


def plan_table(record: Record, stream: TextIO, limit: int | None = None) -> str:
    rows = []
    for number, attempt in enumerate(record["details"].get("plan", [])):
        rows.append(("or else" if number else "method", _method_text(attempt)))
        memory = f"needs {format_bytes(attempt['bytes_needed'])}"
        if attempt["bytes_free"] is not None:
            whose = "--memory allows" if attempt["bytes_free"] == limit else "are free"
            memory += f" of the {format_bytes(attempt['bytes_free'])} that {whose}"
        rows.append(("", memory))
    rows += [("note", note) for note in record["details"].get("notes", [])]
    if "would_write" in record["details"]:
        rows.append(("result", f"would go to {_place(record['details']['would_write'])}"))
    return _table(record, "dry run, already done" if record.get("resumed") else "dry run", rows, stream)


def _table(record: Record, verdict: str, rows: list[tuple[str, str]], stream: TextIO) -> str:
    """Put the title and the row on the input above these rows."""
    title, facts = styled(plain(f"{record['command']} {input_name(record)}"), "bold", stream), record["input"]
    text = f"{shape_text(input_shape(record))}, {facts['dtype']}, {facts['storage']}"
    if record["dtype"] not in (None, facts["dtype"]):
        text += f", computed in {record['dtype']}"
    return f"{title}: {verdict}\n{labelled([('input', text), *rows], stream)}"


def _place(output: str) -> str:
    return "standard output" if output == "-" else listed([output])


def _method_text(attempt: Mapping[str, Any]) -> str:
    return f"{attempt['method']} on {attempt['device']}: {attempt['reason']}"


def _finding_rows(record: Record) -> Iterator[tuple[str, str]]:
    details, shape = record["details"], input_shape(record)
    is_stack = len(shape) > 2
    if leading := details.get("leading"):
        not_finite = "inf" if details.get("infinite") else "not finite"
        values = [_number_text(value, not_finite) for value in leading]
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


def _check_rows(record: Record) -> Iterator[tuple[str, str]]:
    checks = record["checks"]
    if not checks:
        yield "checks", "none: the result was not checked"
    width = max((len(check["name"]) for check in checks), default=0)
    for number, check in enumerate(checks):
        value, limit = (_value_text(check[key], ".1e") for key in ("value", "limit"))
        comparison = f"{value} <= {limit}" if check["passed"] else f"{value} FAILS the limit {limit}"
        how = f"  ({_HOW.get(check['how'], check['how'])})" if check.get("how") else ""
        yield "" if number else "checks", f"{check['name'].replace('_', ' '):{width}}  {comparison}{how}"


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
