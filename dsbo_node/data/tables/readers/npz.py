"""This module reads NumPy's archives. An array `x` with several axes gives x1, x2 and so on."""

import math
import zipfile
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from dsbo_node.common.errors import DataError, join_limited
from dsbo_node.data.tables.arrow_arrays import from_numpy
from dsbo_node.data.tables.readers.limits import require_bytes, require_size
from dsbo_node.data.tables.readers.raw_table import RawTable, StoredType
from dsbo_node.data.tables.readers.read_request import ReadRequest


def read_npz(request: ReadRequest) -> RawTable:
    shapes = _read_shapes(request)
    lengths = {shape[:1] for shape in shapes.values()}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        found = join_limited(f"{name} {shape}" for name, shape in shapes.items())
        raise DataError(
            f"{request.label}: its arrays must have the same number of rows, but are {found}"
        )
    (rows,) = lengths.pop()
    require_size(request.label, rows, sum(math.prod(shape[1:]) for shape in shapes.values()))
    names: list[str] = []
    columns: list[Any] = []
    stored_types: dict[str, StoredType] = {}
    with np.load(request.file.file, allow_pickle=False) as archive:
        for name in archive.files:
            cells = archive[name].reshape(rows, -1).T
            own = [name] if len(cells) == 1 else [f"{name}{n + 1}" for n in range(len(cells))]
            names += own
            is_plain = cells.dtype.kind in "biuf" and cells.dtype.isnative
            columns += map(from_numpy if is_plain else pa.array, cells)
            if cells.dtype.kind in "SU":
                stored_types |= dict.fromkeys(own, "text")
    table = pa.Table.from_arrays(columns, names)
    return RawTable(request.file, table, np.arange(rows) + 1, stored_types)


def _read_shapes(request: ReadRequest) -> dict[str, tuple[int, ...]]:
    """Read and check the arrays' headers alone, since NumPy would allocate whatever they claim."""
    shapes = {}
    with zipfile.ZipFile(request.file.file) as archive:
        require_bytes(request.label, sum(member.file_size for member in archive.infolist()))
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
