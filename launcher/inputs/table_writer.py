"""Writes a DataFrame or arrays as a file that a node can read."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from dsbo_node.config.data import IMAGE_COLUMN
from dsbo_node.data.tables.spelling import key
from dsbo_node.errors import InputError

Columns = list[tuple[str, Any]]


def write_table(
    table: Any, stem: Path, name: str, columns: Sequence[str] | None, data: Mapping[str, Any]
) -> Path:
    """`name` is for messages, which never quote a cell. `data` is that section of the settings."""
    features, targets = table if isinstance(table, tuple) else (table, None)
    if targets is not None and len(targets) != features.shape[0]:
        raise InputError(f"{name} has {features.shape[0]:,} rows, but {len(targets):,} targets")
    target, last = str(data.get("target", "y")), []
    if targets is not None:
        columns = [column for column in columns or () if column != target]
        if len(last := _spread(target, targets, name)) > 1:
            raise InputError(f"{name} has {len(last)} targets in a row; give one")
    if hasattr(features, "tocsr"):
        return _write_sparse(
            features.tocsr(), last[0][1] if last else None, stem.with_suffix(".libsvm")
        )
    found = _columns(features, name, columns, data.get("id")) + last
    if len({len(array) for _, array in found}) > 1:
        raise InputError(f"the columns of {name} have different lengths; give each all rows")
    if image := data.get("image", IMAGE_COLUMN if data.get("name") == "images" else None):
        found = [
            (n, _absolute(cells, name) if key(n) == key(image) else cells) for n, cells in found
        ]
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
    if isinstance(values, str) or not hasattr(values, "__len__"):
        raise InputError(f"'{label}' of {name} is a single value; give a column of them")
    if len(getattr(values, "shape", ())) <= 1:
        return [(label, _array(values))]
    array = np.asanyarray(_without_torch(values))
    if not len(array):
        raise InputError(f"{name} has no rows")
    columns = array.reshape(len(array), -1).T
    names = [f"{label}{i + 1}" for i in range(len(columns))] if len(columns) > 1 else [label]
    return list(zip(names, map(_array, columns), strict=True))


def _without_torch(values: Any) -> Any:
    if not hasattr(values, "detach"):
        return values
    dense = values.detach().cpu().to_dense()
    return (dense.double() if dense.is_floating_point() else dense).numpy()


def _array(values: Any) -> Any:
    values = _without_torch(values)
    try:
        is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
        array = values if is_arrow else pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        return _as_text(values)  # mixed types, as a CSV file may have them
    if pa.types.is_dictionary(array.type):  # Parquet keeps only categories that are text
        return _as_text(array.to_pylist() if is_arrow else values).dictionary_encode()
    if isinstance(array.type, pa.BaseExtensionType) and not is_arrow:  # such as pandas' periods
        return _as_text(values).dictionary_encode()
    return array.cast(pa.string()) if pa.types.is_string_view(array.type) else array


def _as_text(cells: Any) -> Any:
    texts = (None if cell is None else str(cell) for cell in cells)
    return pa.array(
        [None if text in ("nan", "<NA>", "NaT") else text for text in texts], pa.string()
    )


def _absolute(paths: Any, name: str) -> Any:
    if not all(isinstance(path, str | None) for path in paths.to_pylist()):
        raise InputError(f"the images of {name} must be the paths of files")
    return pa.array([path and str(Path(path).absolute()) for path in paths.to_pylist()])


def _write_sparse(matrix: Any, targets: Any, path: Path) -> Path:
    """Column j becomes the index j + 1. The last one is always listed, which keeps the width."""
    matrix = matrix.astype(np.float64)
    matrix.sum_duplicates()
    rows, width = matrix.shape
    labels = [0] * rows if targets is None else targets.to_pylist()
    lacks_last = not (matrix.indices == width - 1).any()
    with path.open("w", encoding="utf-8") as file:
        for row, label in enumerate("NA" if label is None else str(label) for label in labels):
            if not re.fullmatch(r"[^\s:#,]+", label):
                raise InputError("the labels of sparse rows must be numbers or single words")
            own = slice(matrix.indptr[row], matrix.indptr[row + 1])
            pairs = [*zip(matrix.indices[own].tolist(), matrix.data[own].tolist(), strict=True)]
            pairs += [(width - 1, 0.0)] if lacks_last and not row else []
            file.write(" ".join([label, *(f"{i + 1}:{value!r}" for i, value in pairs)]) + "\n")
    return path
