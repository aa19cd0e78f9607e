"""A site's suspects.csv as a table."""

from pathlib import Path

import pyarrow as pa
from pyarrow import csv

from dsbo_node.errors import InputError
from dsbo_node.spreadsheet import unguarded

_OF_TARGET = ("label", "predicted", "suggested")


def read_suspects(path: Path, has_classes: bool) -> pa.Table:
    if not path.is_file():
        raise InputError(
            f"no file {path}; only a problem such as label-correction ranks rows, and the "
            "ranking stays at its site"
        )
    texts = ["id", *(_OF_TARGET if has_classes else ())]
    with path.open("rb") as file:
        table = csv.read_csv(
            file,
            parse_options=csv.ParseOptions(newlines_in_values=True),
            convert_options=csv.ConvertOptions(column_types=dict.fromkeys(texts, pa.string())),
        )
    for number, name in enumerate(table.column_names):
        if name in texts:
            table = table.set_column(number, name, [[*map(unguarded, table[name].to_pylist())]])
    return table
