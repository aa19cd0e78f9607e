"""A stray quote makes one cell of the rows that follow it. Cells may also really span lines."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyarrow import compute

from dsbo_node.data.tables.issues import TableIssue

MOST_NAMED = 5
SAMPLE_ROWS = 1000
_NUMBER = re.compile(r"[-+]?[\d.,]+")


def stray_quotes(
    path: Path,
    table: Any,
    numbers: NDArray[np.int64],
    delimiter: str,
    ends_in_quote: bool,
    quote: str,
) -> list[TableIssue]:
    """`ends_in_quote` says so of the file's text."""
    causes = dict[int, str]()  # by row
    test_for = cache(lambda column: _test_of_cells(table.column(column)))

    def holds_rows(column: int, lines: list[str]) -> bool:
        """Had the quotes been text, would the lines be rows whose cells suit their columns?"""
        rows = [line.split(delimiter) for line in lines]
        rows[0], rows[-1] = (
            [""] * column + rows[0],
            rows[-1] + [""] * (table.num_columns - column - 1),
        )
        if len(rows) < 2 or any(len(row) != table.num_columns for row in rows if row != [""]):
            return False
        votes = [
            test(cell.strip())
            for row in rows[:SAMPLE_ROWS]
            for other, cell in enumerate(row)
            if other != column and cell and (test := test_for(other))
        ]
        return 2 * sum(votes) > len(votes)

    for column, cells in enumerate(table.columns):
        for row in np.flatnonzero(compute.match_substring_regex(cells, "[\r\n]")).tolist():
            lines = cells[row].as_py().splitlines()
            if (row + 1, column + 1) == table.shape and not ends_in_quote:
                causes[row] = "is never closed"
            elif holds_rows(column, lines):
                causes[row] = f"takes the next {len(lines) - 1:,} rows into one cell"
    fix = "close it, or set quote: none if quotes are text in this file"
    return [
        TableIssue(
            f"{path}, row {numbers[row]}: a quote ({quote}) {causes[row]}; {fix}", {"quote": "none"}
        )
        for row in sorted(causes)[:MOST_NAMED]
    ]


def _test_of_cells(cells: Any) -> Callable[[str], bool] | None:
    """Whether a text could be one of this column's. Free text allows no such test."""
    sample = [cell.strip() for cell in cells[:SAMPLE_ROWS].to_pylist()]
    if 2 * len(levels := set(sample)) <= len(sample):
        return levels.__contains__
    if 2 * sum(1 for cell in sample if _NUMBER.fullmatch(cell)) > len(sample):
        return lambda cell: bool(_NUMBER.fullmatch(cell))
    return None
