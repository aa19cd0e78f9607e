"""This module parses columns of bare numbers quickly, many columns with one call to Arrow.

It is a shortcut for the usual case. A column with anything else in it is left to
`formatted_numbers`, which would give the same values for the columns that are parsed here.
"""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from dsbo_node.common.progress import track
from dsbo_node.config.section import LARGEST_NUMBER
from dsbo_node.data.tables.arrow_arrays import from_numpy, from_texts, get_bytes, to_numpy
from dsbo_node.data.tables.columns.column_types import Mask, Numbers

CELLS_IN_A_BLOCK = 2**18
MAX_THREADS = 8  # Each needs several copies of its block.
# So many rows nearly always show that a column holds no numbers, or which decimal mark it has.
FIRST_ROWS = 256

_IS_DIGIT = np.isin(np.arange(256), list(b"0123456789"))
_STARTS_A_NUMBER = np.isin(np.arange(256), list(b"0123456789+-.,"))
_POINT, _COMMA, _SPACE = b"., "


@dataclass(frozen=True)
class PlainNumbers:
    """These are a column's values, if its `mark` is a decimal mark.

    Attributes:
        mark: The point or the comma that the cells have, or "" if they have neither.
        is_mark_proven: Whether some cell shows that the mark does not separate thousands.
    """

    values: Numbers
    mark: str = ""
    is_mark_proven: bool = False


def parse_plain_numbers(
    columns: Mapping[str, Any], markers: Iterable[str]
) -> dict[str, PlainNumbers]:
    """Parse those of a table's chunked arrays that hold only numbers and missing cells."""
    parsed = {}
    text_names = []
    for name, array in columns.items():
        kind = array.type
        if pa.types.is_string(kind):
            text_names.append(name)
        elif pa.types.is_integer(kind) or pa.types.is_floating(kind):
            values = to_numpy(array.cast(pa.float64(), safe=False), null=np.nan)
            if not _has_huge_values(values):
                parsed[name] = PlainNumbers(values)
    if not text_names:
        return parsed

    lower_markers = compute.utf8_lower(from_texts(markers))
    columns_in_a_block = max(CELLS_IN_A_BLOCK // len(columns[text_names[0]]), 1)

    def parse_from(start: int) -> dict[str, PlainNumbers]:
        names = text_names[start : start + columns_in_a_block]
        cells = pa.concat_arrays([chunk for name in names for chunk in columns[name].chunks])
        block = _parse_block(cells, len(names), lower_markers)
        return {names[position]: numbers for position, numbers in block.items()}

    starts = range(0, len(text_names), columns_in_a_block)
    # Arrow and NumPy release Python's lock, so the blocks are parsed side by side.
    with ThreadPoolExecutor(min(pa.cpu_count(), MAX_THREADS)) as pool:
        blocks = pool.map(parse_from, starts)
        for _, block in zip(track(starts, "parsing numbers"), blocks, strict=True):
            parsed.update(block)
    return parsed


def _parse_block(cells: Any, width: int, markers: Any) -> dict[int, PlainNumbers]:
    """Parse the cells of `width` columns that are joined end to end, and key them by position."""
    offsets, data = get_bytes(cells)
    if not len(data):
        return {}
    first_bytes = data.take(offsets[:-1], mode="clip")
    if (first_bytes == _SPACE).any():
        cells = compute.ascii_trim_whitespace(cells)
        offsets, data = get_bytes(cells)
        if not len(data):
            return {}
        first_bytes = data.take(offsets[:-1], mode="clip")
    is_number = _STARTS_A_NUMBER[first_bytes] & _IS_DIGIT[data.take(offsets[1:] - 1, mode="clip")]
    is_number &= offsets[1:] > offsets[:-1]
    if cells.null_count:
        is_number &= to_numpy(cells.is_valid())
    is_number = is_number.reshape(width, -1)

    column_starts = offsets[:: is_number.shape[1]]
    has_comma = _find_columns_with(_COMMA, data, column_starts)
    has_point = _find_columns_with(_POINT, data, column_starts)
    is_plain = is_number.any(axis=1) & ~(has_comma & has_point)
    is_plain &= ~_find_columns_with_text(cells, ~is_number & is_plain[:, None], markers)
    if not is_plain.any():
        return {}
    if (has_comma & is_plain).any():
        data = np.where(data == _COMMA, _POINT, data)

    validity = np.packbits(is_number & is_plain[:, None], bitorder="little")
    buffers = [pa.py_buffer(part) for part in (validity, offsets, data)]
    values, is_parsed = _cast_columns(
        pa.Array.from_buffers(pa.string(), len(cells), buffers), width
    )
    is_plain &= is_parsed & ~_has_huge_values(values)

    has_mark = is_plain & (has_comma | has_point)
    ends = offsets[1:].reshape(width, -1)
    is_proven = _prove_decimal_marks(values[:, :FIRST_ROWS], ends[:, :FIRST_ROWS], data)
    if (has_mark & ~is_proven).any():
        is_proven = _prove_decimal_marks(values, ends, data)
    marks = np.where(has_comma, ",", np.where(has_point, ".", "")).tolist()
    return {
        column: PlainNumbers(values[column], marks[column], bool(is_proven[column]))
        for column in np.flatnonzero(is_plain).tolist()
    }


def _find_columns_with(byte: int, data: NDArray[np.uint8], starts: NDArray[np.int32]) -> Mask:
    """Say for each column whether it has this byte. `starts` ends with the last column's end."""
    is_byte = data == byte
    return np.array([is_byte[a:b].any() for a, b in pairwise(starts)])


def _find_columns_with_text(cells: Any, is_other: Mask, markers: Any) -> Mask:
    """Say for each column whether any of its cells that are no numbers is not a marker either."""
    is_text = np.zeros_like(is_other)
    if is_other.any():
        others = cells.filter(from_numpy(is_other.ravel()))
        is_marker = compute.or_(
            compute.is_in(compute.utf8_lower(others), markers), others.is_null()
        )
        is_text[is_other] = ~to_numpy(is_marker)
    return np.asarray(is_text.any(axis=1))


def _cast_columns(cells: Any, width: int) -> tuple[Numbers, Mask]:
    """Return the values as (columns, rows), and which of the columns Arrow could parse."""
    height = len(cells) // width
    try:
        # Arrow goes on to the end of an array after an error, so a few rows are tried first.
        cells[:FIRST_ROWS].cast(pa.float64())
        values = to_numpy(cells.cast(pa.float64()), null=np.nan)
        return values.reshape(width, height), np.ones(width, bool)
    except pa.ArrowInvalid:
        if width == 1:
            return np.full((1, height), np.nan), np.zeros(1, bool)
    half = width // 2
    left, is_left_parsed = _cast_columns(cells[: half * height], half)
    right, is_right_parsed = _cast_columns(cells[half * height :], width - half)
    return np.concatenate([left, right]), np.concatenate([is_left_parsed, is_right_parsed])


def _has_huge_values(values: Numbers) -> Any:
    """Say for each column whether it has a number that float32 could not compute with."""
    highest, lowest = np.fmax.reduce(values, axis=-1), np.fmin.reduce(values, axis=-1)
    return (highest > LARGEST_NUMBER) | (lowest < -LARGEST_NUMBER)


def _prove_decimal_marks(values: Numbers, ends: NDArray[np.int32], data: NDArray[np.uint8]) -> Mask:
    """Say for each column whether it has a fraction that could not be thousands, as 4.249 could."""

    def has_mark_before(digits: int) -> Mask:
        return np.asarray(data.take(ends - digits - 1, mode="clip") == _POINT)

    sizes = np.abs(values)
    could_be_thousands = has_mark_before(3) & (sizes >= 1) & (sizes < 1000)
    has_fraction = (sizes > np.floor(sizes)) | (has_mark_before(1) & ~np.isnan(sizes))
    return np.asarray((has_fraction & ~could_be_thousands).any(axis=1))
