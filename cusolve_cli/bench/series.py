"""What the records of a run say: their names and exit codes, and from which size a GPU wins."""

from collections.abc import Callable, Iterable
from typing import Any

from cusolve_cli.errors import EXIT_CODES

CaseRecord = dict[str, Any]
"""The figures of one case on one device, as docs/bench.md lists them."""


def size_text(record: CaseRecord) -> str:
    return "x".join(map(str, record["shape"]))


def series_name(record: CaseRecord) -> str:
    return f"{record['operation']}, {'mixed' if record['precision'] == 'mixed' else record['dtype']}"


def case_name(record: CaseRecord) -> str:
    return f"{series_name(record)}, {size_text(record)} on {record['device']}"


def exit_code(record: CaseRecord) -> int:
    """A case that is too large or too slow is a finding, and no failure."""
    return 0 if record["status"] in ("skipped", "unavailable") else EXIT_CODES[record["status"]]


def grouped(
    records: Iterable[CaseRecord], name_of: Callable[[CaseRecord], str]
) -> dict[str, list[CaseRecord]]:
    groups: dict[str, list[CaseRecord]] = {}
    for record in records:
        groups.setdefault(name_of(record), []).append(record)
    return groups


def crossovers(series: list[CaseRecord]) -> list[str]:
    """A sentence for each GPU that was set against the CPU. The series ascends in size."""
    compared = grouped((record for record in series if record["speedup"]), lambda record: record["device"])
    return [
        f"{device} wins {_where_it_wins(records, 'speedup')}; "
        f"with transfer, {_where_it_wins(records, 'speedup_with_transfer')}."
        for device, records in compared.items()
    ]


def _where_it_wins(records: list[CaseRecord], field: str) -> str:
    """A win counts as the start only if no larger size loses."""
    wins = [size_text(record) for record in records if record[field] > 1]
    start = max((place + 1 for place, record in enumerate(records) if record[field] <= 1), default=0)
    if start == len(records):
        return f"only at {', '.join(wins)}" if wins else "at no size compared"
    return f"from {size_text(records[start])} up" if start else "at every size compared"
