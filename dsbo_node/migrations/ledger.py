"""This module upgrades the lines of a stored privacy ledger."""

from typing import Any

LEDGER_FORMAT = 2

Line = dict[str, Any]


def upgrade_ledger(lines: list[Line], stored_format: int) -> list[Line]:
    """Return the lines that follow a ledger's first one, in the current format.

    No step may drop a release, and none may claim a newer `mechanism` than the one that drew the
    noise: that number is what stops an old ledger from answering new queries for free.
    """
    if stored_format < 2:
        lines = [_line_in_format_2(line) for line in lines]
    return lines


def _line_in_format_2(line: Line) -> Line:
    """Format 1 had lists in place of records, and neither the settings nor the rows' digest."""
    if "terms" not in line:
        return line
    epsilon, delta, train, val = line["terms"]["given"]
    schedule: dict[str, dict[str, Any]] = {}
    for split, releases in line["terms"]["schedule"].items():
        schedule[split] = {
            use: {"noise": noise, "count": count, "sampling": sampling}
            for use, (noise, count, sampling) in releases.items()
        }
    terms = {
        "requested": {"epsilon": epsilon, "delta": delta},
        "budget": {"epsilon": epsilon, "delta": delta},
        "schedule": schedule,
        "rows": {"train": train, "val": val, "total": train + val, "digest": ""},
        "settings": {},
        "mechanism": 1,
    }
    return line | {"terms": terms}
