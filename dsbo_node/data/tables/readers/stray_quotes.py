"""This module refuses a stray quote, which makes one cell of the rows that follow it.

Cells may also really span lines. The two are told apart by whether those lines would make rows.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from pyarrow import compute

from dsbo_node.data.tables.arrow_arrays import to_numpy
from dsbo_node.data.tables.issues import TableError, TableIssue
from dsbo_node.data.tables.readers.raw_table import RawTable

MAX_NAMED_ROWS = 5
SAMPLE_ROWS = 1000
_NUMBER = re.compile(r"[-+]?[\d.,]+")

CellTest = Callable[[str], bool]


def require_no_stray_quotes(
    table: RawTable, delimiter: str, quote: str, ends_in_quote: bool
) -> None:
    """Check every cell that spans lines. `ends_in_quote` says so of the file's text."""
    cells = table.cells
    find_test = cache(lambda column: _build_cell_test(cells.column(column)))
    causes: dict[int, str] = {}
    for position, column in enumerate(cells.columns):
        spans_lines = to_numpy(compute.match_substring_regex(column, "[\r\n]"))
        for row in np.flatnonzero(spans_lines).tolist():
            lines = column[row].as_py().splitlines()
            rows = [line.split(delimiter) for line in lines]
            if (row + 1, position + 1) == cells.shape and not ends_in_quote:
                causes[row] = "is never closed"
            elif _are_rows(rows, position, cells.num_columns, find_test):
                causes[row] = f"takes the next {len(lines) - 1:,} rows into one cell"
    advice = "close it, or set quote: none if quotes are text in this file"
    messages = [
        f"{table.label}, row {table.row_numbers[row]}: a quote ({quote}) {causes[row]}; {advice}"
        for row in sorted(causes)[:MAX_NAMED_ROWS]
    ]
    if messages:
        raise TableError([TableIssue(message, {"quote": "none"}) for message in messages])


def _are_rows(
    rows: list[list[str]], position: int, width: int, find_test: Callable[[int], CellTest | None]
) -> bool:
    """Say whether the split lines of a cell in column `position` would be rows of the table."""
    if len(rows) < 2:
        return False
    # The first line goes on from the cells before it, and the last ends before those after it.
    rows = [[""] * position + rows[0], *rows[1:-1], rows[-1] + [""] * (width - position - 1)]
    if any(len(row) != width for row in rows if row != [""]):
        return False
    votes = [
        test(cell.strip())
        for row in rows[:SAMPLE_ROWS]
        for column, cell in enumerate(row)
        if column != position and cell and (test := find_test(column))
    ]
    return 2 * sum(votes) > len(votes)


def _build_cell_test(column: Any) -> CellTest | None:
    """Return a test of whether a text could be one of the column's. Free text allows none."""
    sample = [cell.strip() for cell in column[:SAMPLE_ROWS].to_pylist()]
    levels = set(sample)
    if 2 * len(levels) <= len(sample):
        return levels.__contains__
    if 2 * sum(1 for cell in sample if _NUMBER.fullmatch(cell)) > len(sample):
        return lambda cell: bool(_NUMBER.fullmatch(cell))
    return None
