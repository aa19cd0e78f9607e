"""This module hashes a table's rows, whatever the file's format and the order of its columns."""

import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dsbo_node.data.counter_rng import Hashes
from dsbo_node.data.earlier_splits import RowKeys, row_keys
from dsbo_node.data.partition import Indices
from dsbo_node.data.row_hashes import hash_numbers, sum_by_row
from dsbo_node.data.tables.columns.column_types import (
    CategoricalColumn,
    Column,
    TimeColumn,
    as_numbers,
)
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.name_normalisation import simplify_level
from dsbo_node.data.tables.readers.sparse_cells import find_entry_rows
from dsbo_node.data.tables.splits.groups import normalise_ids

BYTES_OF_AN_IMAGE = 4096  # Only so many are read, so that a large folder is not read whole.
ROWS_HASHED_AT_ONCE = 2**15  # The steps of the hash then stay in the processor's cache.


def hash_rows(table: TypedTable, *, has_groups: bool, has_images: bool) -> RowKeys:
    """Return the keys of all rows. With `has_groups`, an id stands in for a missing `group`."""
    assert table.target is not None
    # A folder's images are named by their paths, which another folder may use for other images.
    is_image_folder = has_images and table.path.is_dir()
    ids = None if table.ids is None or is_image_folder else _hash_texts(table.ids)
    groups = ids if has_groups else None
    if table.groups is not None:
        groups = _hash_texts(table.groups)
    return row_keys(_hash_features(table, has_images), _hash_column("", table.target), ids, groups)


def list_exact_cells(table: TypedTable, rows: Indices) -> list[memoryview]:
    """Return all that a model reads of these rows, column by column, for a private run's ledger.

    The rows' keys would not do. They leave out the source, and take `250.0` for `250`, so a change
    of a site's `values` could give other rows the same noise.
    """
    columns = {**table.features, " target": table.target, " source": table.sources}
    contents = []
    for name in sorted(columns):
        column = columns[name]
        contents.append(memoryview(_encode(name)))
        if isinstance(column, CategoricalColumn):
            levels = _hash_bytes([*(_encode(level.casefold()) for level in column.levels), b""])
            contents.append(levels[column.codes[rows]].data)
        elif column is not None:
            contents.append(as_numbers(column)[rows].data)
    return contents


def _hash_features(table: TypedTable, has_images: bool) -> Hashes:
    if has_images:
        return _hash_bytes(map(_sample_file, table.media.to_pylist()))
    if table.media is not None:
        return _hash_bytes(map(_encode, table.media.to_pylist()))
    hashes = np.zeros(len(table.row_numbers), np.uint64)
    for name, column in table.features.items():
        hashes += _hash_column(name, column)
    if (cells := table.indexed) is not None:
        entries = hash_numbers(cells.data, cells.indices.astype(np.int64, copy=False))
        hashes += sum_by_row(entries, find_entry_rows(cells), len(hashes))
    return hashes


def _hash_texts(cells: Any) -> Hashes:
    """Hash an Arrow array of names. An empty cell gets 0."""
    return _hash_bytes(normalise_ids(cells).cast(pa.binary()).fill_null(b"").to_pylist())


def _hash_column(name: str, column: Column) -> Hashes:
    if isinstance(column, TimeColumn):
        values = column.seconds
    elif not isinstance(column, CategoricalColumn):
        values = column
    elif column.numbers is not None:
        values = column.numbers
    else:
        levels = [zlib.crc32(_encode(simplify_level(level))) for level in column.levels]
        values = np.array([*levels, np.nan])[column.codes]
    place = zlib.crc32(_encode(name))
    pieces = np.split(values, range(ROWS_HASHED_AT_ONCE, len(values), ROWS_HASHED_AT_ONCE))
    return np.concatenate([hash_numbers(piece, place) for piece in pieces])


def _hash_bytes(items: Iterable[bytes]) -> Hashes:
    """Return a hash of each item, which is 0 for an empty one."""
    return np.array([zlib.crc32(item) | len(item) << 32 for item in items], np.uint64)


def _encode(text: str | None) -> bytes:
    return (text or "").encode(errors="backslashreplace")


def _sample_file(path: str) -> bytes:
    """Return a file's size and its middle, since many images begin alike."""
    size = Path(path).stat().st_size
    with Path(path).open("rb") as file:
        file.seek(max(size - BYTES_OF_AN_IMAGE, 0) // 2)
        return str(size).encode() + file.read(BYTES_OF_AN_IMAGE)
