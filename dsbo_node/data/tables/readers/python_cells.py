"""This module makes Arrow columns of the Python objects that some formats' libraries return."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, time, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from dsbo_node.data.tables.arrow_arrays import from_texts

_LARGEST_EXACT_WHOLE = 2**53  # Beyond this, a float skips whole numbers.


def build_column(cells: Sequence[Any], decimal: str = ".") -> Any:
    """Return numbers if all filled cells are numbers, and otherwise text. None is an empty cell.

    `decimal` is the decimal mark for the numbers in a column of text.
    """
    types = set(map(type, cells)) - {type(None)}
    if types <= {int, float}:
        with suppress(OverflowError):
            values = np.array(cells, np.float64)
            # A long whole number is an id, whose last digits matter.
            if int not in types or not (abs(values) >= _LARGEST_EXACT_WHOLE).any():
                return _build_numbers(values)
    return from_texts([cell if type(cell) is str else format_cell(cell, decimal) for cell in cells])


def format_cell(cell: Any, decimal: str = ".") -> str:
    """Write a cell as a text file would have it."""
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, dict | list):
        return json.dumps(cell, ensure_ascii=False)
    return str(cell)


def has_leading_zeros(column: Any) -> bool:
    """Say whether a column of text has a number such as 007, which shows that it holds codes."""
    if not pa.types.is_string(column.type):
        return False
    return bool(compute.any(compute.match_substring_regex(column, r"^0\d+$")).as_py())


def _build_numbers(values: Any) -> Any:
    is_filled = ~np.isnan(values)
    filled = values[is_filled]
    if len(filled) and (abs(filled) < _LARGEST_EXACT_WHOLE).all() and not (filled % 1).any():
        values = np.nan_to_num(values).astype(np.int64)
    buffers = [pa.py_buffer(np.packbits(is_filled, bitorder="little")), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)
