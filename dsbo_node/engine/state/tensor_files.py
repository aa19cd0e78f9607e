"""This module writes and reads safetensors files that have a JSON header.

The safetensors library reads them. They are written here, one tensor at a time, with the bytes
that the library would write. Its `save_file` refuses tensors that share memory or are not
contiguous, and copies all of a GPU's tensors at once, so a checkpoint would need more copies of
the model. It also makes a file that only its owner may read, which a result must not be.
"""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dsbo_node.data.tensor_bytes import bytes_of
from dsbo_node.files.durable_storage import FORMAT, check_format, write_atomically
from dsbo_node.migrations.result import RESULT_FORMAT, upgrade_result
from dsbo_node.run_directory.result_header import METADATA_KEY, open_tensor_file

# A file holds the types in this order, which keeps every tensor aligned.
TYPE_NAMES = {
    torch.uint64: "U64",
    torch.int64: "I64",
    torch.float64: "F64",
    torch.complex64: "C64",
    torch.float32: "F32",
    torch.uint32: "U32",
    torch.int32: "I32",
    torch.bfloat16: "BF16",
    torch.float16: "F16",
    torch.uint16: "U16",
    torch.int16: "I16",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.float8_e5m2: "F8_E5M2",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}


def write_tensors(
    path: Path,
    tensors: Mapping[str, Tensor],
    header: Mapping[str, Any],
    version: int = FORMAT,
    sort_keys: bool = True,
) -> None:
    """Write a file atomically. `version` is stored as the header's `format`."""
    types = list(TYPE_NAMES)
    names = sorted(tensors, key=lambda name: (types.index(tensors[name].dtype), name))
    header_text = json.dumps({"format": version, **header}, sort_keys=sort_keys)
    table: dict[str, Any] = {"__metadata__": {METADATA_KEY: header_text}}
    start = 0
    for name in names:
        tensor = tensors[name]
        end = start + tensor.numel() * tensor.element_size()
        table[name] = {
            "dtype": TYPE_NAMES[tensor.dtype],
            "shape": list(tensor.shape),
            "data_offsets": [start, end],
        }
        start = end
    table_bytes = json.dumps(table, separators=(",", ":"), ensure_ascii=False).encode()
    table_bytes += b" " * (-len(table_bytes) % 8)

    def pieces() -> Iterator[bytes | memoryview]:
        yield len(table_bytes).to_bytes(8, "little") + table_bytes
        for name in names:
            yield bytes_of(tensors[name])

    write_atomically(path, pieces())


def read_tensors(
    path: Path, newest_format: int = FORMAT
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return a file's tensors and its header as it is stored, which has the `format`."""
    with open_tensor_file(path, "pt") as (reader, header):
        check_format(path, header, newest_format)
        # The library's buffers are less aligned than torch's own. Kernels may round differently
        # on them, and a resumed run must give the bytes of an unbroken one.
        return {name: reader.get_tensor(name).clone() for name in sorted(reader.keys())}, header


def read_result(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors of a result or of a site's local variables, and the upgraded header."""
    tensors, stored_header = read_tensors(path, RESULT_FORMAT)
    header = upgrade_result(stored_header)
    del header["format"]
    return tensors, header


def select_by_prefix(prefix: str, named: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries whose names start with `prefix`, without it."""
    return {
        name.removeprefix(prefix): value for name, value in named.items() if name.startswith(prefix)
    }
