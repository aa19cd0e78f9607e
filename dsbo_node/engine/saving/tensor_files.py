"""safetensors files with a JSON header.

They are streamed to and from the tensors' own memory. The safetensors library writes the same
bytes, but holds two more copies of a model meanwhile, and takes only paths that are UTF-8.
"""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dsbo_node.data.tensor_bytes import bytes_of
from dsbo_node.migrations.result import RESULT_FORMAT, upgrade_result
from dsbo_node.storage import FORMAT, check_format, write_atomically
from dsbo_node.tensor_headers import read_table, reading

# In the order in which a file holds them, which keeps every tensor aligned.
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
_TYPES = {name: dtype for dtype, name in TYPE_NAMES.items()}


def write_tensors(
    path: Path,
    tensors: Mapping[str, Tensor],
    header: Mapping[str, Any],
    version: int = FORMAT,
    sort_keys: bool = True,
) -> None:
    names = sorted(tensors, key=lambda name: (list(TYPE_NAMES).index(tensors[name].dtype), name))
    text = json.dumps({"format": version, **header}, sort_keys=sort_keys)
    table: dict[str, Any] = {"__metadata__": {"dsbo": text}}
    end = 0
    for name in names:
        tensor, start = tensors[name], end
        end += tensor.numel() * tensor.element_size()
        kind = TYPE_NAMES[tensor.dtype]
        table[name] = {"dtype": kind, "shape": list(tensor.shape), "data_offsets": [start, end]}
    opening = json.dumps(table, separators=(",", ":"), ensure_ascii=False).encode()
    opening += b" " * (-len(opening) % 8)

    def pieces() -> Iterator[bytes | memoryview]:
        yield len(opening).to_bytes(8, "little") + opening
        yield from (bytes_of(tensors[name]) for name in names)

    write_atomically(path, pieces())


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    tensors, header, version = read_versioned(path, RESULT_FORMAT)
    header = upgrade_result(header | {"format": version})
    del header["format"]
    return tensors, header


def read_versioned(path: Path, newest: int) -> tuple[dict[str, Tensor], dict[str, Any], int]:
    """The tensors, the header and the format."""
    tensors = {}
    with reading(path), path.open("rb") as file:
        table, header = read_table(file)
        check_format(path, header, newest)
        origin, size = file.tell(), path.stat().st_size
        for name, entry in sorted(table.items()):
            (start, end), dtype = entry["data_offsets"], _TYPES[entry["dtype"]]
            expected = torch.Size(entry["shape"]).numel() * dtype.itemsize
            if not (0 <= start <= end <= size - origin and end - start == expected):
                raise ValueError(f"{name} does not lie within it")
            tensors[name] = torch.empty(entry["shape"], dtype=dtype)
            file.seek(origin + start)
            file.readinto(bytes_of(tensors[name]))
    return tensors, header, header.pop("format")


def under(prefix: str, named: Mapping[str, Any]) -> dict[str, Any]:
    """The entries whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): v for name, v in named.items() if name.startswith(prefix)}
