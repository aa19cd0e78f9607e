"""Writes a DataFrame or arrays as a file that a node can read."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from dsbo_node.errors import InputError

Columns = list[tuple[str, Any]]


def write_table(
    table: Any, stem: Path, name: str, columns: Sequence[str] | None, data: Mapping[str, Any]
) -> Path:
    """`name` is for messages, which never quote a cell. `data` is that section of the settings."""
    features, targets = table if isinstance(table, tuple) else (table, None)
    if targets is not None and len(targets) != features.shape[0]:
        raise InputError(f"{name} has {features.shape[0]:,} rows, but {len(targets):,} targets")
    if hasattr(features, "tocsr"):
        return _write_sparse(features.tocsr(), targets, stem.with_suffix(".libsvm"))
    target = str(data.get("target", "y"))
    if targets is not None:
        columns = [column for column in columns or () if column != target]
    found = _columns(features, name, columns, data.get("id"))
    if targets is not None:
        found += _columns({target: targets}, name, None, None)
    if len({len(array) for _, array in found}) > 1:
        raise InputError(f"the columns of {name} have different lengths; give each all rows")
    found = [(n, _absolute(array) if n == data.get("image") else array) for n, array in found]
    arrow = pa.Table.from_arrays([array for _, array in found], [n for n, _ in found])
    parquet.write_table(arrow, path := stem.with_suffix(".parquet"), compression="none")
    return path


def _columns(table: Any, name: str, names: Sequence[str] | None, id_column: Any) -> Columns:
    if hasattr(table, "iloc") and table.ndim == 2:
        # A pandas index is no feature, but may hold the ids.
        has_ids = id_column is not None and id_column in table.index.names
        frame = table.reset_index(id_column) if has_ids and id_column not in table else table
        return [(str(label), _array(column)) for label, column in frame.items()]
    if isinstance(table, Mapping):
        return [pair for key, array in table.items() for pair in _spread(str(key), array, name)]
    if hasattr(table, "__arrow_c_stream__") and len(getattr(table, "shape", "..")) == 2:
        arrow = pa.table(table)
        return [(n, _array(c)) for n, c in zip(arrow.column_names, arrow.columns, strict=True)]
    if fields := getattr(getattr(table, "dtype", None), "names", None):
        return _columns({field: table[field] for field in fields}, name, None, None)
    found = _spread("x", table, name)
    if names and len(names) != len(found):
        raise InputError(f"{name} has {len(found):,} columns, but {len(names):,} are expected")
    return list(zip(names, (array for _, array in found), strict=True)) if names else found


def _spread(label: str, values: Any, name: str) -> Columns:
    """An array with more axes than one gives label1, label2, ..."""
    if len(getattr(values, "shape", ())) <= 1:
        return [(label, _array(values))]
    array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    if not len(array):
        raise InputError(f"{name} has no rows")
    columns = array.reshape(len(array), -1).T
    names = (
        [f"{label}{number + 1}" for number in range(len(columns))] if len(columns) > 1 else [label]
    )
    return list(zip(names, map(_array, columns), strict=True))


def _array(values: Any) -> Any:
    values = values.detach().cpu().numpy() if hasattr(values, "detach") else values
    try:
        is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
        array = values if is_arrow else pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, ValueError):  # mixed types, as a CSV file may have them
        is_missing = (cell is None or str(cell) in ("nan", "<NA>", "NaT") for cell in values)
        array = pa.array(
            [None if gone else str(cell) for cell, gone in zip(values, is_missing, strict=True)]
        )
    if pa.types.is_dictionary(array.type):  # Parquet keeps only categories that are text
        return array.cast(array.type.value_type).cast(pa.string()).dictionary_encode()
    return array.cast(pa.string()) if pa.types.is_string_view(array.type) else array


def _absolute(paths: Any) -> Any:
    return pa.array([path and str(Path(path).absolute()) for path in paths.to_pylist()])


def _write_sparse(matrix: Any, targets: Any, path: Path) -> Path:
    """Column j becomes the index j + 1."""
    matrix = matrix.astype(np.float64)
    matrix.sum_duplicates()
    labels = [0] * matrix.shape[0] if targets is None else _array(targets).to_pylist()
    with path.open("w", encoding="utf-8") as file:
        for label, start, stop in zip(labels, matrix.indptr, matrix.indptr[1:], strict=False):
            if not str(label).isascii() or any(sign in str(label) for sign in " \t\n:#,"):
                raise InputError("the labels of sparse rows must be numbers or single words")
            pairs = zip(
                matrix.indices[start:stop].tolist(), matrix.data[start:stop].tolist(), strict=True
            )
            file.write(" ".join([str(label), *(f"{i + 1}:{value!r}" for i, value in pairs)]) + "\n")
    return path
