"""These helpers type small tables directly, without a run."""

import csv
import io
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import parquet

from dsbo_node.config.data import TableData
from dsbo_node.data.tables.columns.table_typing import type_table
from dsbo_node.data.tables.issues import TableError
from dsbo_node.data.tables.readers import read_table


def read(columns, *, saved_with=",", **keys):
    """Save the columns with a target, as CSV with this delimiter or as Parquet, and read them."""
    rows = len(next(iter(columns.values())))
    columns = columns | {"y": columns.get("y", [["well", "sick"][row % 2] for row in range(rows)])}
    if saved_with == "parquet":
        path = Path("a.parquet")
        parquet.write_table(pa.table(columns), path)
    else:
        text = io.StringIO()
        writer = csv.writer(text, delimiter=saved_with)
        writer.writerows([list(columns), *zip(*columns.values(), strict=True)])
        path = Path("a.csv")
        path.write_text(text.getvalue(), "utf-8", newline="")
    settings = TableData(name="table", train=str(path.resolve()), **keys)
    return read_table(settings.by_split(settings)["train"], settings), settings


def typed(columns, *, protects_each_row=False, **keys):
    return type_table(*read(columns, **keys), protects_each_row=protects_each_row)


def column(cells, **keys):
    return typed({"a": cells}, **keys).features["a"]


def levels_by_row(categories):
    return [categories.levels[code] if code >= 0 else None for code in categories.codes]


def refused(columns, **keys):
    with pytest.raises(TableError) as caught:
        typed(columns, **keys)
    return caught.value
