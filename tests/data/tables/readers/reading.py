"""A small table, and ways to read a file without a run."""

from pathlib import Path

import pytest

from dsbo_node.common.errors import DataError
from dsbo_node.config.data import TableData
from dsbo_node.config.table_files import TableFile
from dsbo_node.data.tables.readers import read_table

NAMES = ["id", "age", "weight", "city", "state"]
ROWS = [
    [f"P{n:03}", 20 + 7 * n % 60, 50.25 + n, ("Zürich", "Genève", "St Gallen")[n % 3], state]
    for n, state in enumerate(["well", "sick"] * 15)
]
TEXTS = [[str(cell) for cell in row] for row in ROWS]


def join_rows(rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


HEADER, BODY = join_rows([NAMES]), join_rows(ROWS)
CLEAN = HEADER + BODY


def read(name, content=None, data=None, options=None, **keys):
    """Write the file if it has a `content`, and read it. `data` has keys of the run's `data`."""
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    settings = TableData(**{"name": "table", "target": "state"} | (data or {}))
    return read_table(TableFile(file=name, **keys), settings, **options or {})


def refuse(*arguments, **keys):
    with pytest.raises(DataError) as caught:
        read(*arguments, **keys)
    return caught.value


def list_rows(table):
    columns = (column.to_pylist() for column in table.cells.columns)
    rows = zip(*columns, strict=True)
    return [[cell.strip() if isinstance(cell, str) else cell for cell in row] for row in rows]


def join_notes(table):
    return "; ".join(table.notes)
