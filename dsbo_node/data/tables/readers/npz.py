"""NumPy's archives. An array with more axes than one gives a column for each entry of a row."""

import math
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from dsbo_node.common.errors import DataError, join_limited
from dsbo_node.config.data import Dialect
from dsbo_node.data.tables.readers.file_columns import (
    FileColumns,
    RawColumn,
    require_bytes,
    require_size,
)


def read_npz(path: Path, dialect: Dialect, target: str) -> FileColumns:
    shapes = _shapes(path)
    lengths = {shape[:1] for shape in shapes.values()}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        found = join_limited(f"{name} {shape}" for name, shape in shapes.items())
        raise DataError(f"{path}: its arrays must have the same number of rows, but are {found}")
    (rows,) = lengths.pop()
    require_size(path, rows, sum(math.prod(shape[1:]) for shape in shapes.values()))
    columns = []
    with np.load(path, allow_pickle=False) as file:
        for name in file.files:
            cells = file[name].reshape(rows, -1).T
            names = [name] if len(cells) == 1 else [f"{name}{i + 1}" for i in range(len(cells))]
            columns += [
                RawColumn(each, pa.array(column), "text" if cells.dtype.kind in "SU" else None)
                for each, column in zip(names, cells, strict=True)
            ]
    return FileColumns(columns, np.arange(rows) + 1)


def _shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """From the headers alone. NumPy would allocate whatever they claim."""
    shapes = {}
    with zipfile.ZipFile(path) as archive:
        require_bytes(path, sum(member.file_size for member in archive.infolist()))
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            with archive.open(member) as file:
                is_first_version = npy.read_magic(file) == (1, 0)
                read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
                shapes[name], _, dtype = read(file)
            if dtype.hasobject:
                raise ValueError(f"'{name}' holds Python objects; save text with .astype(str)")
            if math.prod(shapes[name]) * max(dtype.itemsize, 1) > member.file_size:
                raise ValueError(f"'{name}' is shorter than its header says; save it again")
    return shapes
