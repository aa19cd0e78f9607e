"""This module reads a trace, which is a CSV file of the periods in which devices were there."""

import csv
import io
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

from dsbo_node.common.errors import InputError
from dsbo_node.config.document import read_limited

MAX_BYTES = 32 * 2**20
COLUMNS = ("device", "from", "to")

Period = tuple[float, float]


def read_trace(path: Path) -> dict[str, list[Period]]:
    """Return each device's periods, in seconds from the run's start. An empty `to` is for ever."""
    try:
        text = read_limited(path, MAX_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    reader = csv.reader(io.StringIO(text, newline=""), strict=True)
    rows = _strip_rows(reader)
    trace: dict[str, list[Period]] = {}
    try:
        header = [name.lower() for name in next(rows, [])]
        if any(header.count(name) != 1 for name in COLUMNS):
            raise ValueError(f"begin with the header {','.join(COLUMNS)}, with commas between")
        for row in rows:
            if any(row[len(header) :]):
                raise ValueError("more cells than the header has; write decimals with a point")
            cells = dict.fromkeys(header, "") | dict(zip(header, row, strict=False))
            trace.setdefault(cells["device"], []).append(_parse_period(cells))
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}, line {max(reader.line_num, 1)}: {error}") from None
    if not trace:
        raise InputError(f"{path} has no periods; add a row such as phone-1,0,3600")
    return trace


def _strip_rows(rows: Iterable[list[str]]) -> Iterator[list[str]]:
    """Yield the rows that are not blank, without the spaces around their cells."""
    for row in rows:
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield cells


def _parse_period(cells: dict[str, str]) -> Period:
    try:
        start, end = float(cells["from"]), float(cells["to"] or math.inf)
    except ValueError:
        start = end = math.nan
    if not (cells["device"] and 0 <= start <= end and start < math.inf):
        raise ValueError("give a device, and `from` and `to` in seconds, such as phone-1,0,3600")
    return start, end
