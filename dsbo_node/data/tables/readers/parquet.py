"""This module reads a Parquet file, or a folder of them as Spark, Dask and pandas write it."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyarrow import compute

from dsbo_node.common.errors import DataError, join_limited
from dsbo_node.data.tables.arrow_arrays import from_texts
from dsbo_node.data.tables.readers.limits import require_bytes, require_size
from dsbo_node.data.tables.readers.raw_table import RawTable, StoredType
from dsbo_node.data.tables.readers.read_request import ReadRequest

THREADED_VALUES = 2_000_000  # A smaller file is not worth starting Arrow's threads for.
PIECE_ROWS = 32_768
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# These formats keep removed rows in their Parquet files, and list the current ones elsewhere.
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


def read_parquet(request: ReadRequest) -> Iterator[RawTable]:
    """Read a file or a folder. A subfolder such as `year=2031` gives its rows a column of text."""
    from pyarrow import parquet

    path, label = request.file.file, request.label
    files = _list_parts(path, label) if path.is_dir() else [path]
    footers = {file: parquet.read_metadata(file) for file in files}
    # A part without rows often has other types than the rest, or no columns.
    footers = {file: footer for file, footer in footers.items() if footer.num_rows} or footers
    _require_stated_size(label, list(footers.values()))
    partitions = {file: _parse_partition(file, path) for file in footers}
    partition_names = dict.fromkeys(name for own in partitions.values() for name in own)

    stored_types = _find_stored_types(next(iter(footers.values())).schema.to_arrow_schema())
    for own in partitions.values():
        stored_types |= {name: "text" for name, value in own.items() if _is_code(value)}

    def read_parts() -> Iterator[Any]:
        text_bytes, first_names = 0, None
        for file, footer in footers.items():
            for table in _read_part(file, footer, label, request.in_pieces):
                text_bytes += sum(_count_text_bytes(c) for own in table.columns for c in own.chunks)
                require_bytes(label, text_bytes)
                for name in partition_names:
                    if name not in table.column_names:
                        value = from_texts([partitions[file].get(name, "")])[0]
                        table = table.append_column(name, pa.repeat(value, len(table)))
                first_names = first_names or {*table.column_names}
                if odd := {*table.column_names} ^ first_names:
                    raise DataError(
                        f"{file} and {next(iter(footers))} differ in the columns "
                        f"{join_limited(sorted(odd))}; keep only one table's files in a folder"
                    )
                yield table

    tables: Iterable[Any] = read_parts()
    if not request.in_pieces:
        tables = [pa.concat_tables(tables, promote_options="permissive")]
    all_rows, rows_read = sum(footer.num_rows for footer in footers.values()), 0
    for cells in tables:
        numbers = np.arange(len(cells)) + rows_read + 1
        rows_read += len(cells)
        share_read = rows_read / max(all_rows, 1)
        yield RawTable(request.file, cells, numbers, stored_types, share_read=share_read)


def _list_parts(folder: Path, label: str) -> list[Path]:
    """List the files by their paths, without hidden ones and those such as _SUCCESS."""
    files = [
        path
        for path in _walk_files(folder)
        if not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    ]
    inner = {parent for file in files for parent in file.parents if parent.is_relative_to(folder)}
    _require_plain_folders({folder, *inner, *folder.resolve().parents}, label)
    if not files:
        raise DataError(f"{label} holds no Parquet files; name a file, or a folder of them")
    return sorted(files, key=str)


def _walk_files(folder: Path) -> list[Path]:
    from pyarrow import fs

    found = fs.LocalFileSystem().get_file_info(fs.FileSelector(str(folder), recursive=True))
    return [Path(each.path) for each in found if each.is_file]


def _require_plain_folders(folders: Iterable[Path], label: str) -> None:
    for folder in folders:
        for pattern, name in _TABLE_LOGS.items():
            if any(folder.glob(pattern)):
                raise DataError(
                    f"{label} belongs to a {name} table, whose files also hold rows that were "
                    "removed or replaced; export its current rows as plain Parquet"
                )


def _parse_partition(file: Path, root: Path) -> dict[str, str]:
    """Return the columns that a file's folders give it. Arrow would read `01234` as a number."""
    folders = file.relative_to(root).parts[:-1]
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {
        unquote(name): "" if value == _NULL_PARTITION else unquote(value) for name, value in pairs
    }


def _is_code(value: str) -> bool:
    return len(value) > 1 and value.startswith("0") and value.isdecimal()


def _list_chunks(footer: Any) -> list[Any]:
    """List the metadata of each column in each row group."""
    groups = map(footer.row_group, range(footer.num_row_groups))
    return [group.column(number) for group in groups for number in range(group.num_columns)]


def _require_stated_size(label: str, footers: list[Any]) -> None:
    rows = sum(footer.num_rows for footer in footers)
    require_size(label, rows, max(footer.num_columns for footer in footers))
    chunks = [chunk for footer in footers for chunk in _list_chunks(footer)]
    require_size(label, sum(chunk.num_values for chunk in chunks), 1)  # A list has many in a row.
    require_bytes(label, sum(chunk.total_uncompressed_size for chunk in chunks))


def _read_part(file: Path, footer: Any, label: str, in_pieces: bool) -> Iterator[Any]:
    """Read one file. Text stays a dictionary, so a long value that repeats takes its room once."""
    from pyarrow import parquet

    texts = [chunk for chunk in _list_chunks(footer) if chunk.physical_type == "BYTE_ARRAY"]
    # Arrow cannot make a dictionary of these, so they are measured in small batches first.
    by_deltas = {c.path_in_schema for c in texts if any("DELTA" in e for e in c.encodings)}
    coded = sorted({chunk.path_in_schema for chunk in texts} - by_deltas)
    # In Arrow's default of nanoseconds, Spark's old timestamps overflow after the year 2262.
    options = {"read_dictionary": coded, "coerce_int96_timestamp_unit": "us"}
    with parquet.ParquetFile(file, metadata=footer, pre_buffer=not in_pieces, **options) as opened:
        if by_deltas:
            size = 0
            for batch in opened.iter_batches(256, columns=sorted(by_deltas)):
                size += batch.nbytes
                require_bytes(label, size)
        index = (opened.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        unnamed = [name for name in index if str(name).startswith("__index_level_")]
        is_large = footer.num_rows * footer.num_columns > THREADED_VALUES
        batches = (
            opened.iter_batches(PIECE_ROWS) if in_pieces else [opened.read(use_threads=is_large)]
        )
        for batch in batches:
            table = pa.Table.from_batches([batch]) if in_pieces else batch
            table = table.drop_columns(unnamed)
            for number, name in enumerate(table.column_names):
                if name in by_deltas:  # This makes the files of a folder alike.
                    table = table.set_column(number, name, table.column(number).dictionary_encode())
            yield table


def _count_text_bytes(array: Any) -> int:
    """Count the bytes that an array's dictionaries stand for."""
    if pa.types.is_dictionary(array.type):
        lengths = compute.binary_length(array.dictionary).take(array.indices)
        return int(compute.sum(lengths).as_py() or 0)
    if pa.types.is_struct(array.type):
        return sum(map(_count_text_bytes, array.flatten()))
    return _count_text_bytes(array.values) if pa.types.is_nested(array.type) else 0


def _find_stored_types(schema: Any) -> dict[str, StoredType]:
    # Parquet keeps categories that are numbers as numbers, but pandas notes which they were.
    noted = (schema.pandas_metadata or {}).get("columns", [])
    coded = {column["name"] for column in noted if column.get("pandas_type") == "categorical"}
    stored_types: dict[str, StoredType] = {}
    for field in schema:
        if field.name in coded or pa.types.is_dictionary(field.type):
            stored_types[field.name] = "categories"
        elif not pa.types.is_decimal(field.type):
            stored_types[field.name] = "text"
    return stored_types
