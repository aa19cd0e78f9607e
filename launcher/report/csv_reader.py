"""This module reads back the CSV files that a run has written."""

import csv
from itertools import islice
from pathlib import Path

from dsbo_node.files.spreadsheet_csv import remove_formula_guard


def read_csv_rows(path: Path, max_rows: int | None = None) -> list[list[str]]:
    """Return a file's header and at most `max_rows` rows, or an empty list if it is missing."""
    if not path.is_file():
        return []
    line_count = None if max_rows is None else max_rows + 1
    with path.open(newline="", encoding="utf-8-sig") as file:
        return [
            [remove_formula_guard(cell) for cell in row]
            for row in islice(csv.reader(file), line_count)
        ]


def read_csv_dicts(path: Path) -> list[dict[str, str]]:
    """Return each row of a file by column name, or an empty list if the file is missing."""
    lines = read_csv_rows(path)
    return [dict(zip(lines[0], row, strict=True)) for row in lines[1:]]
