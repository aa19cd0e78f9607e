"""This module reads JSON Lines, in which each line is an object with a key for each column.

Arrow's own reader refuses a column that mixes numbers and text, and moves times to UTC.
"""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from dsbo_node.data.tables.issues import TableError
from dsbo_node.data.tables.readers.limits import require_size
from dsbo_node.data.tables.readers.python_cells import build_column
from dsbo_node.data.tables.readers.raw_table import RawTable
from dsbo_node.data.tables.readers.read_request import ReadRequest
from dsbo_node.data.tables.readers.text_files import count_lines, iterate_line_batches

BATCH_BYTES = 2**20


def read_json_lines(data: bytes, request: ReadRequest) -> RawTable:
    """Read the text of a JSON Lines file. A key that a line lacks is an empty cell."""
    line_count = count_lines(data)
    chunks: dict[str, list[Any]] = {}
    row_numbers: list[int] = []
    lines_read = 0
    for lines in iterate_line_batches(data, BATCH_BYTES):
        records = {
            number: _parse_record(line, number, request.label)
            for number, line in enumerate(lines, start=lines_read + 1)
            if line.strip()
        }
        lines_read += len(lines)
        names = dict.fromkeys(name for record in records.values() for name in record)
        require_size(request.label, line_count, len(names.keys() | chunks.keys()))
        for name in names:
            if name not in chunks:
                chunks[name] = [pa.nulls(len(row_numbers))]
        for name, own in chunks.items():
            cells = [record.get(name) for record in records.values()]
            own.append(build_column(cells, request.file.decimal or "."))
        row_numbers += records
    columns = [_join_batches(own) for own in chunks.values()]
    cells = pa.Table.from_arrays(columns, list(chunks))
    return RawTable(request.file, cells, np.array(row_numbers, np.int64))


def _parse_record(line: bytes, number: int, label: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise TableError.of(
            f"{label}, row {number}: {line[:40].decode(errors='replace')!r} is not a whole JSON "
            "object; save the table as JSON Lines, with one object on each line"
        )
    return record


def _join_batches(chunks: list[Any]) -> Any:
    """Give all batches of a column the widest type that any of them has."""
    types = {chunk.type for chunk in chunks if chunk.null_count < len(chunk)}
    widest = next((each for each in (pa.string(), pa.float64()) if each in types), pa.int64())
    return pa.chunked_array([chunk.cast(widest) for chunk in chunks], widest)
