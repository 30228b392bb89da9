"""`--baseline`: hold each case against the same case in an earlier report."""

import csv
import io
import json
import math
import os
from pathlib import Path
from typing import Any

from cusolve_cli.bench.run import CaseRecord, case_name
from cusolve_cli.errors import InvalidInputError, UsageError
from cusolve_cli.report.text import counted

_HARDWARE = ("cpu", "threads", "gpu")
_HOW_TO_MAKE = "Write one with cusolve bench --report FILE."


class Baseline:
    """The median times in an earlier report."""

    def __init__(self, path: str, max_slowdown: float) -> None:
        self._path, self._max_slowdown = path, max_slowdown
        try:
            rows = [row for row in _rows(Path(path).read_text(encoding="utf-8-sig")) if row["status"] == "ok"]
            self._seconds = {_key(row): float(row["median_seconds"]) for row in rows}
            self._hardware = {name: _hardware(rows[0], name) for name in _HARDWARE} if rows else {}
        except OSError as error:
            raise InvalidInputError(f"--baseline {path}: {error.strerror}. {_HOW_TO_MAKE}") from error
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError, csv.Error) as error:
            raise InvalidInputError(f"--baseline {path} is not a report of bench. {_HOW_TO_MAKE}") from error
        if not self._seconds or not all(0 < seconds < math.inf for seconds in self._seconds.values()):
            raise InvalidInputError(f"--baseline {path} holds no usable times. {_HOW_TO_MAKE}")

    def remarks_on(self, planned: list[CaseRecord]) -> list[str]:
        """Say where the two runs differ. Raises if they share no case, since nothing could then fail."""
        keys = {_key(record) for record in planned}
        if not keys & self._seconds.keys():
            raise UsageError(
                f"--baseline {self._path} has none of this run's cases, such as {case_name(planned[0])}. "
                "Give the operations, --sizes, --precision and --device that made it."
            )
        remarks = []
        if absent := len(self._seconds.keys() - keys):
            remarks.append(f"This run leaves out {counted(absent, 'case')} of {self._path}.")
        if new := len(keys - self._seconds.keys()):
            remarks.append(f"{self._path} has no time for {counted(new, 'case')} of this run.")
        for name, before in self._hardware.items():
            if before != (now := _hardware(planned[0], name)):
                remarks.append(f"{self._path} was measured with {name} {before}, and this run has {now}.")
        return remarks

    def judge(self, record: CaseRecord) -> str | None:
        """Add the comparison to the record, and describe the regression if it is one."""
        before, now = self._seconds.get(_key(record)), record["median_seconds"]
        slowdown = 100 * (now / before - 1) if before and record["status"] == "ok" else None
        regressed = before is not None and (slowdown is None or slowdown > self._max_slowdown)
        record.update(baseline_seconds=before, slowdown_percent=slowdown, regression=regressed)
        if not regressed:
            return None
        if slowdown is None:
            return f"{case_name(record)} was ok in {self._path}, and is now {record['status']}."
        return (
            f"{case_name(record)} is {slowdown:.1f}% slower than in {self._path} ({now:.3g} s against "
            f"{before:.3g} s). The limit is {self._max_slowdown:g}%."
        )


def _rows(text: str) -> list[Any]:
    """Parse a report by its content, since the output of `--json` may have been saved under any name."""
    text = text.strip()
    if text.startswith("["):
        return list(json.loads(text))
    if text.startswith("{"):
        return [json.loads(line) for line in text.splitlines() if line.strip()]
    return [{**row, "shape": json.loads(row["shape"])} for row in csv.DictReader(io.StringIO(text))]


def _key(record: CaseRecord) -> tuple[Any, ...]:
    what = record["operation"], tuple(record["shape"]), record["dtype"], record.get("precision") == "mixed"
    return *what, record["device"], os.path.basename(record.get("input") or "")


def _hardware(record: CaseRecord, name: str) -> str:
    return str(record.get(f"machine.{name}") or record.get("machine", {}).get(name) or "none")
