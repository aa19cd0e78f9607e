"""This module writes a DataFrame or arrays as a Parquet file, and a sparse matrix as a LIBSVM file.

Types are told by their attributes, so that pandas, Polars, SciPy and torch need not be imported.
No message here quotes a cell: `label` names the table instead.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from dsbo_node.common.errors import InputError
from dsbo_node.config.data import IMAGE_COLUMN
from dsbo_node.data.tables.name_normalisation import normalise_name

_TEXTS_OF_MISSING_VALUES = ("nan", "<NA>", "NaT")


class NamedColumn(NamedTuple):
    """This is a column as an Arrow array. A table is a list of these, because names may repeat."""

    name: str
    values: Any


def write_table(
    table: Any,
    stem: Path,
    label: str,
    column_names: Sequence[str] | None,
    data_section: Mapping[str, Any],
) -> Path:
    """Write a table, or a pair of features and targets, and return the file's path.

    Args:
        stem: The file's path without a suffix.
        label: The table's name in messages.
        column_names: The names of a bare array's columns.
        data_section: The run's `data` settings, which name the target, id and image columns.
    """
    features, targets = table if isinstance(table, tuple) else (table, None)
    target = None
    if targets is not None:
        target_name = str(data_section.get("target", "y"))
        target = _convert_targets(targets, target_name, label, row_count=features.shape[0])
        column_names = [name for name in column_names or () if name != target_name]

    if hasattr(features, "tocsr"):
        path = stem.with_suffix(".libsvm")
        _write_libsvm(features.tocsr(), target, path)
        return path

    columns = _split_table(features, label, column_names, id_column=data_section.get("id"))
    if target is not None:
        columns.append(target)
    if len({len(column.values) for column in columns}) > 1:
        raise InputError(f"the columns of {label} have different lengths; give each all rows")
    path = stem.with_suffix(".parquet")
    _write_parquet(columns, label, _find_image_column(data_section), path)
    return path


def _convert_targets(targets: Any, name: str, label: str, row_count: int) -> NamedColumn | None:
    if len(targets) != row_count:
        raise InputError(f"{label} has {row_count:,} rows, but {len(targets):,} targets")
    columns = _split_array(name, targets, label)
    if len(columns) > 1:
        raise InputError(f"{label} has {len(columns)} targets in a row; give one")
    return columns[0] if columns else None


def _split_table(
    table: Any, label: str, column_names: Sequence[str] | None, id_column: Any
) -> list[NamedColumn]:
    if hasattr(table, "iloc") and table.ndim == 2:
        # A pandas index is no feature, but it may hold the ids.
        if id_column is not None and id_column in table.index.names and id_column not in table:
            table = table.reset_index(id_column)
        return [NamedColumn(str(name), _to_arrow(values)) for name, values in table.items()]
    if isinstance(table, Mapping):
        return _split_mapping(table, label)
    is_two_dimensional = not hasattr(table, "shape") or len(table.shape) == 2
    if hasattr(table, "__arrow_c_stream__") and is_two_dimensional:
        arrow = pa.table(table)
        return [
            NamedColumn(name, _to_arrow(values))
            for name, values in zip(arrow.column_names, arrow.columns, strict=True)
        ]
    dtype = getattr(table, "dtype", None)
    if fields := getattr(dtype, "names", None):  # This is one of NumPy's structured arrays.
        return _split_mapping({field: table[field] for field in fields}, label)

    columns = _split_array("x", table, label)
    if not column_names:
        return columns
    if len(column_names) != len(columns):
        raise InputError(
            f"{label} has {len(columns):,} columns, but {len(column_names):,} are expected"
        )
    return [
        NamedColumn(name, column.values) for name, column in zip(column_names, columns, strict=True)
    ]


def _split_mapping(arrays: Mapping[Any, Any], label: str) -> list[NamedColumn]:
    columns = []
    for name, values in arrays.items():
        columns.extend(_split_array(str(name), values, label))
    return columns


def _split_array(name: str, values: Any, label: str) -> list[NamedColumn]:
    """Return an array as one column, or as NAME1, NAME2 and so on if a row has several values."""
    if isinstance(values, str) or not hasattr(values, "__len__"):
        raise InputError(f"'{name}' of {label} is a single value; give a column of them")
    if len(getattr(values, "shape", ())) <= 1:
        return [NamedColumn(name, _to_arrow(values))]
    array = np.asanyarray(_tensor_to_numpy(values))
    if len(array) == 0:
        raise InputError(f"{label} has no rows")
    columns = array.reshape(len(array), -1).T
    if len(columns) == 1:
        return [NamedColumn(name, _to_arrow(columns[0]))]
    return [
        NamedColumn(f"{name}{number}", _to_arrow(column))
        for number, column in enumerate(columns, start=1)
    ]


def _tensor_to_numpy(values: Any) -> Any:
    """Convert a torch tensor, and return anything else unchanged."""
    if not hasattr(values, "detach"):
        return values
    dense = values.detach().cpu().to_dense()
    if dense.is_floating_point():
        dense = dense.double()
    return dense.numpy()


def _to_arrow(values: Any) -> Any:
    """Convert one column into an Arrow array of a type that survives a Parquet file."""
    values = _tensor_to_numpy(values)
    is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
    try:
        array = values if is_arrow else pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        return _to_text(values)  # The cells are of mixed types, as those of a CSV file may be.
    if pa.types.is_dictionary(array.type):  # Parquet keeps only categories that are text.
        return _to_text(array.to_pylist() if is_arrow else values).dictionary_encode()
    if isinstance(array.type, pa.BaseExtensionType) and not is_arrow:  # pandas' periods are such.
        return _to_text(values).dictionary_encode()
    if pa.types.is_string_view(array.type):
        return array.cast(pa.string())
    return array


def _to_text(cells: Iterable[Any]) -> Any:
    texts = []
    for cell in cells:
        is_missing = cell is None or str(cell) in _TEXTS_OF_MISSING_VALUES
        texts.append(None if is_missing else str(cell))
    return pa.array(texts, pa.string())


def _find_image_column(data_section: Mapping[str, Any]) -> Any:
    default = IMAGE_COLUMN if data_section.get("name") == "images" else None
    return data_section.get("image", default)


def _write_parquet(
    columns: Sequence[NamedColumn], label: str, image_column: str | None, path: Path
) -> None:
    arrays = []
    for name, values in columns:
        if image_column and normalise_name(name) == normalise_name(image_column):
            # A relative path would be taken to start at the temporary file's folder.
            values = _make_paths_absolute(values, label)
        arrays.append(values)
    table = pa.Table.from_arrays(arrays, [column.name for column in columns])
    parquet.write_table(table, path, compression="none")


def _make_paths_absolute(column: Any, label: str) -> Any:
    paths = column.to_pylist()
    if not all(isinstance(path, str | None) for path in paths):
        raise InputError(f"the images of {label} must be the paths of files")
    return pa.array([str(Path(path).absolute()) if path else path for path in paths])


def _write_libsvm(matrix: Any, target: NamedColumn | None, path: Path) -> None:
    """Write a CSR matrix, whose column j becomes the index j + 1."""
    matrix = matrix.astype(np.float64)
    matrix.sum_duplicates()
    row_count, width = matrix.shape
    targets = [0] * row_count if target is None else target.values.to_pylist()
    is_last_column_empty = not (matrix.indices == width - 1).any()
    with path.open("w", encoding="utf-8") as file:
        for row, value in enumerate(targets):
            target_text = "NA" if value is None else str(value)
            if not re.fullmatch(r"[^\s:#,]+", target_text):
                raise InputError("the labels of sparse rows must be numbers or single words")
            in_row = slice(matrix.indptr[row], matrix.indptr[row + 1])
            pairs = zip(matrix.indices[in_row].tolist(), matrix.data[in_row].tolist(), strict=True)
            entries = [f"{column + 1}:{number!r}" for column, number in pairs]
            if row == 0 and is_last_column_empty:
                entries.append(f"{width}:0.0")  # The format has no other way to keep the width.
            file.write(" ".join([target_text, *entries]) + "\n")
