"""This module reads back the CSV files that a run has written."""

import csv
from collections.abc import Iterator
from pathlib import Path

from dsbo_node.files.spreadsheet_csv import remove_formula_guard


def iterate_csv_rows(path: Path) -> Iterator[list[str]]:
    """Yield a file's header and then its rows, or nothing if it is missing."""
    if not path.is_file():
        return
    with path.open(newline="", encoding="utf-8-sig") as file:
        for row in csv.reader(file):
            yield [remove_formula_guard(cell) for cell in row]


def read_csv_dicts(path: Path) -> list[dict[str, str]]:
    """Return each row of a file by column name, or an empty list if the file is missing."""
    lines = list(iterate_csv_rows(path))
    return [dict(zip(lines[0], row, strict=True)) for row in lines[1:]]
