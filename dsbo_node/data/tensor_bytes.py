"""These functions give a tensor's raw bytes, and a checksum of them."""

import zlib
from collections.abc import Iterable

import torch
from torch import Tensor

from dsbo_node.data.sparse_tensors import get_storage_tensors


def bytes_of(tensor: Tensor) -> memoryview:
    """Return a tensor's bytes. They are its own memory if it is contiguous and on the CPU."""
    if not tensor.numel():  # An empty tensor's strides need not allow a view.
        return memoryview(bytearray())
    # `reshape` would let a single element keep a stride that a view as bytes refuses.
    flat = tensor.detach().cpu().contiguous().as_strided((tensor.numel(),), (1,))
    return flat.view(torch.uint8).numpy().data


def checksum(tensors: Iterable[Tensor], start: int = 0) -> int:
    """Return the CRC-32 of dense or sparse tensors' bytes, continued from the checksum `start`."""
    crc = start
    for tensor in tensors:
        for part in get_storage_tensors(tensor):
            crc = zlib.crc32(bytes_of(part), crc)
    return crc
