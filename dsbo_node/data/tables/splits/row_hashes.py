"""Hashes of a table's rows. They do not depend on the file's format or on its columns' order."""

import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from dsbo_node.data.counter_rng import Hashes
from dsbo_node.data.earlier_splits import RowKeys, row_keys
from dsbo_node.data.row_hashes import hash_numbers, sum_by_row
from dsbo_node.data.tables.columns.column_parser import CategoricalColumn
from dsbo_node.data.tables.columns.time_columns import TimeColumn
from dsbo_node.data.tables.columns.typed_table import Column, TypedTable

BYTES_OF_AN_IMAGE = 4096  # that are read, so that a large folder is not read whole


def keys_of_rows(table: TypedTable, has_images: bool) -> RowKeys:
    assert table.target is not None
    count = len(table.row_numbers)
    features = np.zeros(count, np.uint64)
    if table.media is not None:
        items = table.media.to_pylist()
        features += _hash_bytes(map(_sample_of_file if has_images else _encoded, items))
    for name, column in table.features.items() if table.media is None else ():
        features += _hash_column(name, column)
    if cells := table.indexed:
        features += sum_by_row(hash_numbers(cells.values, cells.indices), cells.rows(), count)
    # A folder's images are named by their paths, which another folder may use for other images.
    has_ids = table.ids is not None and not table.path.is_dir()
    ids = _hash_bytes(map(_encoded, table.ids.to_pylist())) if has_ids else None
    return row_keys(features, _hash_column("", table.target), ids)


def _hash_column(name: str, column: Column) -> Hashes:
    if isinstance(column, TimeColumn):
        values = column.seconds
    elif not isinstance(column, CategoricalColumn):
        values = column
    elif column.numbers is not None:
        values = column.numbers
    else:
        levels = [zlib.crc32(_encoded(level.casefold())) for level in column.levels]
        values = np.array([*levels, np.nan])[column.codes]
    return hash_numbers(values, zlib.crc32(_encoded(name)))


def _hash_bytes(items: Iterable[bytes]) -> Hashes:
    """An empty item gets 0."""
    return np.array([zlib.crc32(item) | len(item) << 32 for item in items], np.uint64)


def _encoded(text: str | None) -> bytes:
    return (text or "").encode(errors="backslashreplace")


def _sample_of_file(path: str) -> bytes:
    """Its size and its middle, since many images begin alike."""
    size = Path(path).stat().st_size
    with Path(path).open("rb") as file:
        file.seek(max(size - BYTES_OF_AN_IMAGE, 0) // 2)
        return str(size).encode() + file.read(BYTES_OF_AN_IMAGE)
