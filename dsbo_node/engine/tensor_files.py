"""safetensors files with a JSON header."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from dsbo_node.errors import InputError
from dsbo_node.folders import FORMAT, check_format, write_atomically


class DamagedFile(InputError):
    pass


def packed(tensor: Tensor) -> Tensor:
    """As safetensors wants it: contiguous, and sharing its memory with nothing."""
    return tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    # One metadata key, because safetensors writes several in an order that varies.
    metadata = {"dsbo": json.dumps({"format": FORMAT, **header}, sort_keys=True)}
    write_atomically(path, save(dict(tensors), metadata))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["dsbo"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        header["format"]
    except (OSError, SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedFile(f"cannot read {path}: it is missing or damaged ({error})") from None
    check_format(path, header)
    del header["format"]
    return tensors, header


def under(prefix: str, named: Mapping[str, Any]) -> dict[str, Any]:
    """The entries whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): v for name, v in named.items() if name.startswith(prefix)}
