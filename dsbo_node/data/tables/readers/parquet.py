"""A Parquet file, or a folder of them as Spark, Dask and pandas write it."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from dsbo_node.common.errors import DataError, join_limited
from dsbo_node.config.data import Dialect
from dsbo_node.data.tables.readers.file_columns import (
    FileColumns,
    RawColumn,
    require_bytes,
    require_size,
)


def read_parquet(path: Path, dialect: Dialect, target: str) -> FileColumns:
    from pyarrow import parquet

    parts = _parts(path) if path.is_dir() else {path: {}}
    footers = {file: parquet.read_metadata(file) for file in parts}
    _require_stated_size(path, list(footers.values()))
    tables, text_bytes = list[Any](), 0
    for file, footer in footers.items():
        table = _read_file(file, footer)
        text_bytes += sum(_text_bytes(chunk) for column in table.columns for chunk in column.chunks)
        require_bytes(path, text_bytes)
        for name, value in parts[file].items():
            if name not in table.column_names:
                table = table.append_column(
                    name, pa.repeat(pa.scalar(value, pa.string()), len(table))
                )
        if tables and (odd := {*table.column_names} ^ {*tables[0].column_names}):
            raise DataError(
                f"{file} and {next(iter(parts))} differ in the columns "
                f"{join_limited(sorted(odd))}; keep only one table's files in a folder"
            )
        tables.append(table)
    whole = (
        tables[0] if len(tables) == 1 else pa.concat_tables(tables, promote_options="permissive")
    )
    declared = _declared(next(iter(footers.values())).schema.to_arrow_schema())
    columns = [
        RawColumn(name, column, declared.get(name))
        for name, column in zip(whole.column_names, whole.columns, strict=True)
    ]
    return FileColumns(columns, np.arange(len(whole)) + 1)


def _parts(folder: Path) -> dict[Path, dict[str, str | None]]:
    """Each file, with the columns that folders such as year=2031 give it."""
    from pyarrow import dataset

    found = dataset.dataset(folder, format="parquet", partitioning="hive")
    names = found.partitioning.schema.names if found.partitioning else []
    parts = {}
    for fragment in found.get_fragments():
        keys = dataset.get_partition_keys(fragment.partition_expression)
        parts[Path(fragment.path)] = {
            name: None if keys.get(name) is None else str(keys[name]) for name in names
        }
    if not parts:
        raise DataError(f"{folder} holds no Parquet files; name a file, or a folder of them")
    return parts


def _chunks(footer: Any) -> list[Any]:
    groups = map(footer.row_group, range(footer.num_row_groups))
    return [group.column(number) for group in groups for number in range(group.num_columns)]


def _require_stated_size(path: Path, footers: list[Any]) -> None:
    rows = sum(footer.num_rows for footer in footers)
    require_size(path, rows, max(footer.num_columns for footer in footers))
    chunks = [chunk for footer in footers for chunk in _chunks(footer)]
    require_size(path, sum(chunk.num_values for chunk in chunks), 1)  # a list has many in a row
    require_bytes(path, sum(chunk.total_uncompressed_size for chunk in chunks))


def _read_file(file: Path, footer: Any) -> Any:
    """Text stays a dictionary, so a long value that is repeated takes its room only once."""
    from pyarrow import parquet

    texts = [chunk for chunk in _chunks(footer) if chunk.physical_type == "BYTE_ARRAY"]
    # Arrow cannot make a dictionary of these, so they are measured in small batches first.
    by_deltas = {c.path_in_schema for c in texts if any("DELTA" in e for e in c.encodings)}
    coded = sorted({chunk.path_in_schema for chunk in texts} - by_deltas)
    with parquet.ParquetFile(file, read_dictionary=coded) as opened:
        size = 0
        for batch in opened.iter_batches(256, columns=sorted(by_deltas)) if by_deltas else ():
            size += batch.nbytes
            require_bytes(file, size)
        index = (opened.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        unnamed = [name for name in index if str(name).startswith("__index_level_")]
        table = opened.read(use_threads=False).drop_columns(unnamed)
    for number, name in enumerate(table.column_names):  # so that a folder's files are alike
        if name in by_deltas:
            table = table.set_column(number, name, table.column(number).dictionary_encode())
    return table


def _text_bytes(array: Any) -> int:
    """What its dictionaries stand for."""
    if pa.types.is_dictionary(array.type):
        lengths = compute.binary_length(array.dictionary).take(array.indices)
        return int(compute.sum(lengths).as_py() or 0)
    if pa.types.is_struct(array.type):
        return sum(map(_text_bytes, array.flatten()))
    return _text_bytes(array.values) if pa.types.is_nested(array.type) else 0


def _declared(schema: Any) -> dict[str, Any]:
    """Parquet keeps categories that are numbers as numbers, but pandas notes which they were."""
    noted = (schema.pandas_metadata or {}).get("columns", [])
    coded = {column["name"] for column in noted if column.get("pandas_type") == "categorical"}
    return {
        field.name: "categories"
        if field.name in coded or pa.types.is_dictionary(field.type)
        else "text"
        for field in schema
        if field.name in coded or not pa.types.is_decimal(field.type)
    }
