"""A stray quote makes one cell of the rows that follow it. Cells may also really span lines."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyarrow import compute

from dsbo_node.data.tables.findings import Finding

MOST_NAMED = 5
_DIGITS = re.compile(r"[-+.]?\d[\d.]*")


def stray_quotes(
    path: Path,
    table: Any,
    numbers: NDArray[np.int64],
    delimiter: str,
    ends_in_quote: bool,
    quote: str,
) -> list[Finding]:
    """`ends_in_quote` says so of the file's text."""
    found, shapes = list[str](), dict[int, set[str]]()

    def is_usual(column: int, cell: str) -> bool:
        if column not in shapes:
            shapes[column] = set(map(_shape, table.column(column)[:1000].to_pylist()))
        return _shape(cell) in shapes[column]

    for column, cells in enumerate(table.columns):
        spanning = np.flatnonzero(compute.match_substring_regex(cells, "[\r\n]"))
        for row in spanning.tolist():
            lines = cells[row].as_py().splitlines()
            # Had the quotes been text, these would be the other cells of the first and last row.
            after, before = lines[0].split(delimiter)[1:], lines[-1].split(delimiter)[:-1]
            others = [*before, *after]
            is_last = (row + 1, column + 1) == table.shape
            if is_last and not ends_in_quote:
                cause = "is never closed"
            elif (
                len(lines) > 1
                and (len(before), len(others)) == (column, table.num_columns - 1)
                and 2 * sum(is_usual(i + (i >= column), cell) for i, cell in enumerate(others))
                > len(others)
            ):
                cause = f"takes the next {len(lines) - 1:,} rows into one cell"
            else:
                continue
            found.append(f"{path}, row {numbers[row]}: a quote ({quote}) {cause}")
            if len(found) == MOST_NAMED:
                break
    fix = "; close it, or set quote: none if quotes are text in this file"
    return [Finding(message + fix, {"quote": "none"}) for message in found]


def _shape(cell: str) -> str:
    """Cells that differ only in their numbers have one shape."""
    return _DIGITS.sub("0", cell.strip())
