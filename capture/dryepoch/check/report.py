"""The rows that checks give, and the table that is made of them."""

import json
import time
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from threading import Lock
from typing import Literal

COLUMNS = ["check", "what", "dryepoch", "reference", "error", "limit", "verdict", "note"]
# The scale at which a unit is shown; table.json has the plain values.
SHOWN_AS = {"s": (1e3, "ms"), "B": (1e-6, "MB"), "FLOP": (1e-9, "GFLOP")}


@dataclass(frozen=True)
class Row:
    what: str
    verdict: Literal["pass", "FAIL", "reported", "skipped"]
    value: float | str | None = None
    reference: float | str | None = None
    unit: str = ""
    # Relative to the reference. With no reference, the limit is on the value itself.
    error: float | None = None
    limit: float | None = None
    note: str = ""


def within(what: str, value: float, reference: float, limit: float | None, unit: str = "", note: str = "") -> Row:
    """With no limit, the error is only reported. A reference of 0 means that nothing was measured."""
    if not reference > 0:
        return Row(what, "FAIL", value, reference, unit, note="the reference measured nothing")
    error = (value - reference) / reference
    if limit is None:
        return Row(what, "reported", value, reference, unit, error, note=note)
    return Row(what, "pass" if abs(error) <= limit else "FAIL", value, reference, unit, error, limit, note)


def at_most(what: str, value: float, limit: float, unit: str = "", note: str = "") -> Row:
    return Row(what, "pass" if value <= limit else "FAIL", value, unit=unit, limit=limit, note=note)


def equal(what: str, value: float | str | None, reference: float | str) -> Row:
    return Row(what, "pass" if value == reference else "FAIL", value, reference)


def holds(what: str, condition: bool, note: str = "") -> Row:
    return Row(what, "pass" if condition else "FAIL", note=note)


def failed(what: str, reason: str) -> Row:
    return Row(what, "FAIL", note=reason)


def skipped(what: str, reason: str) -> Row:
    return Row(what, "skipped", note=reason)


def _shown(value: float | str | None, unit: str) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if unit:
        scale, name = SHOWN_AS[unit]
        return f"{value * scale:,.2f} {name}"
    return f"{value:,.0f}" if float(value).is_integer() else f"{value:.6g}"


def _cells(check: str, row: Row) -> list[str]:
    is_relative = row.error is not None and row.limit is not None
    return [
        check,
        row.what,
        _shown(row.value, row.unit),
        _shown(row.reference, row.unit),
        "" if row.error is None else f"{row.error:+.2%}",
        f"{row.limit:.0%}" if is_relative else _shown(row.limit, row.unit),
        row.verdict,
        " ".join(row.note.split()),
    ]


def _print_line(cells: list[str]) -> None:
    print("{:19} {:33} {:>17} {:>17} {:>8} {:>8}  {:8} {}".format(*cells).rstrip(), flush=True)


class Report:
    """Prints rows as they come, and rewrites the tables each time, so that a run that is killed leaves them too."""

    def __init__(self, folder: Path, checks: list[str], setting: dict[str, str]) -> None:
        self._folder = folder
        self._setting = setting
        self._rows: dict[str, list[Row]] = {check: [] for check in checks}
        self._lock = Lock()
        self._start = time.monotonic()
        for name, value in setting.items():
            print(f"{name}: {value}")
        _print_line(COLUMNS)

    def add(self, check: str, row: Row) -> None:
        with self._lock:
            self._rows[check].append(row)
            _print_line(_cells(check, row))
            self._write("unfinished")

    def finish(self) -> bool:
        """Whether nothing failed."""
        counts = Counter(row.verdict for rows in self._rows.values() for row in rows)
        summary = ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))
        self._write("failed" if counts["FAIL"] else "passed")
        print(f"{summary}; {time.monotonic() - self._start:.0f} s; the table is {self._folder / 'table.md'}")
        return not counts["FAIL"]

    def _write(self, status: str) -> None:
        rows = [(check, row) for check, rows in self._rows.items() for row in rows]
        heading = {**self._setting, "status": status, "seconds": round(time.monotonic() - self._start)}
        as_json = {**heading, "rows": [{"check": check, **asdict(row)} for check, row in rows]}
        (self._folder / "table.json").write_text(json.dumps(as_json, indent=1) + "\n", encoding="utf-8")

        lines = ["# Checks of capture", "", *(f"- {name}: `{value}`" for name, value in heading.items()), ""]
        for cells in [COLUMNS, ["---"] * len(COLUMNS), *(_cells(check, row) for check, row in rows)]:
            lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
        (self._folder / "table.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
