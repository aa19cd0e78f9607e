"""This module reads suspects.csv, in which a site ranks its rows by how likely a label is wrong."""

from pathlib import Path

import pyarrow as pa
from pyarrow import csv

from dsbo_node.common.errors import InputError
from dsbo_node.files.spreadsheet_csv import remove_formula_guard

_TARGET_COLUMNS = ("label", "predicted", "suggested")


def read_suspects(path: Path, has_classes: bool) -> pa.Table:
    """Return the file as a table, in which ids and class names are text even if they are digits."""
    if not path.is_file():
        raise InputError(
            f"no file {path}; only a problem such as label-correction ranks rows, and the "
            "ranking stays at its site"
        )
    text_columns = ["id", *_TARGET_COLUMNS] if has_classes else ["id"]
    column_types = dict.fromkeys(text_columns, pa.string())
    with path.open("rb") as file:
        table = csv.read_csv(
            file,
            parse_options=csv.ParseOptions(newlines_in_values=True),
            convert_options=csv.ConvertOptions(column_types=column_types),
        )
    for index, name in enumerate(table.column_names):
        if name in text_columns:
            cells = [remove_formula_guard(cell) for cell in table[name].to_pylist()]
            table = table.set_column(index, name, [cells])
    return table
