"""safetensors files with a JSON header."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor

from dsbo_node.storage import FORMAT, check_format, write_atomically
from dsbo_node.tensor_headers import read_header, reading


def packed(tensor: Tensor) -> Tensor:
    """As safetensors wants it: contiguous, and sharing its memory with nothing."""
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)


def write_tensors(
    path: Path,
    tensors: Mapping[str, Tensor],
    header: Mapping[str, Any],
    version: int = FORMAT,
    sort_keys: bool = True,
) -> None:
    # One metadata key, because safetensors writes several in an order that varies.
    metadata = {"dsbo": json.dumps({"format": version, **header}, sort_keys=sort_keys)}
    write_atomically(path, save(dict(tensors), metadata))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    return read_versioned(path, FORMAT)[:2]


def read_versioned(path: Path, newest: int) -> tuple[dict[str, Tensor], dict[str, Any], int]:
    """The tensors, the header and the format."""
    header = read_header(path)
    check_format(path, header, newest)
    # Python reads the file, because safetensors takes only paths that are UTF-8.
    with reading(path):
        tensors = load(path.read_bytes())
    # Copies, since the library's own are views of memory that torch may not resize or align.
    return {name: tensors.pop(name).clone() for name in list(tensors)}, header, header.pop("format")


def under(prefix: str, named: Mapping[str, Any]) -> dict[str, Any]:
    """The entries whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): v for name, v in named.items() if name.startswith(prefix)}
