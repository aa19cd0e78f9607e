"""This module converts between Arrow and NumPy arrays without importing pandas.

If pandas is installed, `pa.array`, `pa.scalar` and `to_numpy` import it, and so does a compute
function that is given a Python value or a NumPy array. That takes longer than reading most files.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def join_chunks(array: Any) -> Any:
    """Return a chunked array as one array, and any other as it is."""
    if not isinstance(array, pa.ChunkedArray):
        return array
    if array.num_chunks == 0:
        return pa.nulls(0, array.type)
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def cast_if_needed(array: Any, kind: pa.DataType) -> Any:
    """Return the array in this type. Even a cast that changes nothing is slow for a wide table."""
    return array if array.type == kind else array.cast(kind)


def to_numpy(array: Any, null: Any = 0) -> NDArray[Any]:
    """Return Arrow's numbers or booleans, with `null` for nulls. The result may be read-only."""
    array = join_chunks(array)
    if pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.uint8()), null).astype(bool)
    if not array.null_count:
        return np.from_dlpack(array)
    unmasked = pa.Array.from_buffers(
        array.type, len(array), [None, array.buffers()[1]], offset=array.offset
    )
    return np.where(to_numpy(array.is_valid()), np.from_dlpack(unmasked), null)


def from_numpy(values: NDArray[Any]) -> Any:
    """Return a one-dimensional array of numbers or booleans as an Arrow array."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    buffer = pa.py_buffer(np.ascontiguousarray(data))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def from_texts(texts: Iterable[str]) -> Any:
    """Return the texts as an Arrow array of strings."""
    encoded = [text.encode(errors="replace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def get_bytes(texts: Any) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """Return the offsets of an array's strings, with the last one's end, and all their bytes."""
    _, offsets_buffer, data_buffer = texts.buffers()
    offsets = np.frombuffer(offsets_buffer, np.int32, len(texts) + 1, offset=4 * texts.offset)
    data = np.frombuffer(data_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    return offsets - offsets[0] if offsets[0] else offsets, data
