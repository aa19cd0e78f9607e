"""These checks refuse files that give two splits the same rows, or the same people."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute

from dsbo_node.common.errors import DataError
from dsbo_node.config.data import TableData
from dsbo_node.config.table_files import TableFile
from dsbo_node.data.earlier_splits import WHOLE_ROW_KEY, RowKeys
from dsbo_node.data.overlap_detection import OVERLAP_CONSEQUENCE, splits_overlap
from dsbo_node.data.tables.arrow_arrays import to_numpy
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.issues import FileKey
from dsbo_node.data.tables.readers.image_folders import SUFFIXES
from dsbo_node.data.tables.splits.groups import UNGROUP_IDS, get_grouping_columns

_DRAW_SPLITS = (
    "or name only a `train` file, from which data.val_fraction and data.test_fraction then draw "
    "the others"
)
_FIX = f"give each row to one split, {_DRAW_SPLITS}"


def require_different_files(files: Mapping[FileKey, TableFile]) -> None:
    """Refuse one file in two splits, whatever links lead to it. No row is read."""
    if len({split for _, split in files}) < 2:
        return
    first_use: dict[object, FileKey] = {}
    for place, file in files.items():
        # Another sheet, or other lines, of the same file are other rows.
        selection = file.sheet, file.skip_rows or 0, file.skip_footer or 0
        for path in _list_files(file):
            with suppress(OSError):  # The reader explains what is wrong with it.
                found = path.stat()
                identity = (found.st_dev, found.st_ino) if found.st_ino else path.resolve()
                other = first_use.setdefault((identity, selection), place)
                if other[1] != place[1]:
                    uses = f"{_name_file(other)} and {_name_file(place)}"
                    raise DataError(f"{path} is in both {uses}, so {OVERLAP_CONSEQUENCE}; {_FIX}")


def require_different_rows(
    tables: Mapping[FileKey, TypedTable], keys: Mapping[FileKey, RowKeys]
) -> None:
    """Refuse a file that is a copy of another of its site's files, or of a good part of one."""
    for a, b in _pair_files_of_each_site(tables):
        if splits_overlap(keys[a][:, WHOLE_ROW_KEY], keys[b][:, WHOLE_ROW_KEY]):
            raise DataError(
                f"{_name_file(b)}, {tables[b].label}, repeats rows of {_name_file(a)}, "
                f"{tables[a].label}, so {OVERLAP_CONSEQUENCE}; {_FIX}"
            )


def require_different_groups(tables: Mapping[FileKey, TypedTable], settings: TableData) -> None:
    """Refuse a `group` or an `id` that has rows in two of a site's files."""
    for a, b in _pair_files_of_each_site(tables):
        columns_of_a = get_grouping_columns(tables[a], settings)
        for name, cells in get_grouping_columns(tables[b], settings).items():
            if name not in columns_of_a:
                continue
            is_id = name != settings.group
            is_image_path = name == settings.image
            are_row_numbers = _counts_rows(tables[a]) and _counts_rows(tables[b])
            if is_id and (is_image_path or are_row_numbers):  # Each file may use those anew.
                continue
            is_shared = compute.is_in(cells, value_set=columns_of_a[name], skip_nulls=True)
            if shared := compute.unique(cells.filter(is_shared)):
                raise DataError(
                    f"{_name_file(a)}, {tables[a].label}, and {_name_file(b)}, {tables[b].label}, "
                    f"both have rows whose '{name}' is '{shared[0]}' ({len(shared):,} such in "
                    "all), so scores would be of people or things that the model has seen; move "
                    f"all rows of each to one file, {_DRAW_SPLITS}{UNGROUP_IDS if is_id else ''}"
                )


def _counts_rows(table: TypedTable) -> bool:
    """Say whether a table's ids only count its rows, from 0 or 1."""
    if table.ids is None:
        return False
    try:
        numbers = to_numpy(table.ids.cast(pa.int64()), null=-1)
    except pa.ArrowInvalid:
        return False
    steps = np.diff(numbers)
    is_next = (steps == 1) | (steps == np.diff(table.row_numbers))  # Rows may have been left out.
    return bool(0 <= numbers[0] <= table.row_numbers[0] and is_next.all())


def _pair_files_of_each_site(files: Iterable[FileKey]) -> Iterator[tuple[FileKey, FileKey]]:
    """Yield the pairs that a real node can compare, since it has only its own files."""
    by_site: dict[str | None, list[FileKey]] = {}
    for site, split in files:
        by_site.setdefault(site, []).append((site, split))
    for own in by_site.values():
        yield from combinations(own, 2)


def _name_file(file: FileKey) -> str:
    node, split = file
    return f"{node}'s `{split}`" if node else f"data.{split}"


def _list_files(file: TableFile) -> Iterator[Path]:
    """Yield the file itself, or else the images or the Parquet parts in its folder."""
    if not file.file.is_dir():
        yield file.file
    seen: set[str] = set()
    for parent, folders, names in os.walk(file.file, followlinks=True):
        is_new = (real := os.path.realpath(parent)) not in seen  # Links may form a loop.
        seen.add(real)
        folders[:] = [name for name in folders if is_new and not name.startswith((".", "_"))]
        for name in names:
            is_read = file.format != "images" or name.lower().endswith(SUFFIXES)
            if is_read and not name.startswith((".", "_")):
                yield Path(parent, name)
