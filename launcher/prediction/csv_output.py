"""This module writes an Arrow table as `spreadsheet_csv` would, but a column at a time."""

from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import compute

from dsbo_node.data.tables.arrow_arrays import from_texts, get_bytes, join_chunks
from dsbo_node.files.spreadsheet_csv import MAY_NEED_ESCAPING, to_csv


class CsvText(NamedTuple):
    """These are a table's first line and its other lines, in UTF-8."""

    header: bytes
    rows: memoryview


def format_table(table: pa.Table, line_end: str) -> CsvText:
    """Format a table of numbers and text. A number gets the fewest digits that read back as it."""
    nothing, comma, end = from_texts(["", ",", line_end])
    *cells, last = (_format_column(join_chunks(column)) for column in table.columns)
    last = compute.binary_join_element_wise(last, end, nothing, null_handling="replace")
    lines = compute.binary_join_element_wise(*cells, last, comma, null_handling="replace")
    header = _format_row(table.column_names) + line_end
    return CsvText(header.encode(), get_bytes(lines)[1].data)


def _format_column(column: Any) -> Any:
    if not pa.types.is_string(column.type):
        return column.cast(pa.string())
    encoded = column.dictionary_encode()
    texts = encoded.dictionary
    is_unusual = compute.match_substring_regex(texts, MAY_NEED_ESCAPING)
    if not is_unusual.true_count:
        return column
    escaped = from_texts(_format_row([text]) for text in texts.filter(is_unusual).to_pylist())
    return compute.replace_with_mask(texts, is_unusual, escaped).take(encoded.indices)


def _format_row(texts: list[str]) -> str:
    return to_csv(texts, rows=[]).removesuffix("\r\n")
