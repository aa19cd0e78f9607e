"""Refuses one file, or a copy of it, in several splits."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import combinations
from pathlib import Path

from dsbo_node.common.errors import DataError
from dsbo_node.config.data import TableFile
from dsbo_node.data.earlier_splits import RowKeys
from dsbo_node.data.overlap_detection import OVERLAP_CONSEQUENCE, splits_overlap
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.issues import FileKey
from dsbo_node.data.tables.readers.image_folders import SUFFIXES

_FIX = (
    "give each row to one split, or name only a `train` file, from which data.val_fraction and "
    "data.test_fraction then draw the others"
)


def require_different_files(files: Mapping[FileKey, TableFile]) -> None:
    """It goes by the files themselves, whatever links lead to them, and reads no row."""
    if len({split for _, split in files}) < 2:
        return
    first_use: dict[object, FileKey] = {}
    for place, file in files.items():
        # Another sheet, or other lines, of the same file are other rows.
        selection = file.sheet, file.skip_rows or 0, file.skip_footer or 0
        for path in _files_within(file):
            with suppress(OSError):  # the reader explains what is wrong with it
                found = path.stat()
                identity = (found.st_dev, found.st_ino) if found.st_ino else path.resolve()
                other = first_use.setdefault((identity, selection), place)
                if other[1] != place[1]:
                    uses = f"{_named(other)} and {_named(place)}"
                    raise DataError(f"{path} is in both {uses}, so {OVERLAP_CONSEQUENCE}; {_FIX}")


def require_different_rows(
    tables: Mapping[FileKey, TypedTable], keys_of: Callable[[TypedTable], RowKeys]
) -> None:
    """It compares each site's own files, as a real node can."""
    by_site: dict[str | None, list[FileKey]] = {}
    for place in tables:
        by_site.setdefault(place[0], []).append(place)
    for a, b in (pair for places in by_site.values() for pair in combinations(places, 2)):
        if splits_overlap(keys_of(tables[a])[:, 0], keys_of(tables[b])[:, 0]):
            raise DataError(
                f"{_named(b)}, {tables[b].path}, repeats rows of {_named(a)}, {tables[a].path}, "
                f"so {OVERLAP_CONSEQUENCE}; {_FIX}"
            )


def _named(place: FileKey) -> str:
    node, split = place
    return f"{node}'s `{split}`" if node else f"data.{split}"


def _files_within(file: TableFile) -> Iterator[Path]:
    """The file itself, or a folder's images or Parquet parts."""
    if not file.file.is_dir():
        yield file.file
    seen: set[str] = set()
    for parent, folders, names in os.walk(file.file, followlinks=True):
        is_new = (real := os.path.realpath(parent)) not in seen  # links may form a loop
        seen.add(real)
        folders[:] = [name for name in folders if is_new and not name.startswith((".", "_"))]
        for name in names:
            is_read = file.format != "images" or name.lower().endswith(SUFFIXES)
            if is_read and not name.startswith((".", "_")):
                yield Path(parent, name)
