"""What the records of a run say: their names and exit codes, and from which size a GPU wins."""

from collections.abc import Callable, Iterable

from cusolve_cli.errors import EXIT_CODES
from cusolve_cli.report.record import Record


def size_text(record: Record) -> str:
    return "x".join(map(str, record["shape"]))


def series_name(record: Record) -> str:
    return f"{record['operation']}, {'mixed' if record['precision'] == 'mixed' else record['dtype']}"


def case_name(record: Record) -> str:
    return f"{series_name(record)}, {size_text(record)} on {record['device']}"


def exit_code(record: Record) -> int:
    """A case that is too large or too slow is a finding, and no failure."""
    return 0 if record["status"] in ("skipped", "unavailable") else EXIT_CODES[record["status"]]


def grouped(records: Iterable[Record], name_of: Callable[[Record], str]) -> dict[str, list[Record]]:
    groups: dict[str, list[Record]] = {}
    for record in records:
        groups.setdefault(name_of(record), []).append(record)
    return groups


def crossovers(series: list[Record]) -> list[str]:
    """A sentence for each GPU that was set against the CPU. The series ascends in size."""
    compared = grouped((record for record in series if record["speedup"]), lambda record: record["device"])
    return [
        f"{device} wins {_where_it_wins(records, 'speedup')}; "
        f"with transfer, {_where_it_wins(records, 'speedup_with_transfer')}."
        for device, records in compared.items()
    ]


def _where_it_wins(records: list[Record], field: str) -> str:
    """A win counts as the start only if no larger size loses."""
    wins = [size_text(record) for record in records if record[field] > 1]
    start = max((place + 1 for place, record in enumerate(records) if record[field] <= 1), default=0)
    if start == len(records):
        return f"only at {', '.join(wins)}" if wins else "at no size compared"
    return f"from {size_text(records[start])} up" if start else "at every size compared"
