"""These functions hide the few ways in which work on a GPU differs from work on a CPU."""

from typing import Any

import torch
from torch import Tensor

# A GPU gains nothing from small blocks, and pays for the launch of each.
GPU_BLOCK_FACTOR = 64
# torch keeps the memory that it has pinned, so a whole data set must not go through it.
MOST_PINNED_VALUES = 2**25


def scale_block_size(for_cpu_cache: int, device: torch.device) -> int:
    """Return the size of the blocks in which a large job is best done on this device."""
    return for_cpu_cache if device.type == "cpu" else GPU_BLOCK_FACTOR * for_cpu_cache


def to_device_non_blocking(tensor: Tensor, device: torch.device | str) -> Tensor:
    """Return the tensor on the device. The host does not wait for a GPU to finish earlier work.

    So it can prepare the next batch while the GPU still computes with the last one.
    """
    if not tensor.is_cpu or str(device) == "cpu" or tensor.numel() > MOST_PINNED_VALUES:
        return tensor.to(device)
    # Only a copy from pinned memory is certain to run in the background.
    source = tensor.contiguous().pin_memory() if tensor.layout == torch.strided else tensor
    return source.to(device, non_blocking=True)


def as_tensor_like(other: Tensor, values: Any) -> Tensor:
    """Return `other.new_tensor(values)`, without the wait that this would cost on a GPU."""
    return to_device_non_blocking(torch.tensor(values, dtype=other.dtype), other.device)


def get_autocast_dtype(mixed_precision: str | None) -> torch.dtype | None:
    """Return the type in which networks compute under the run's `mixed_precision`, if any."""
    return torch.bfloat16 if mixed_precision else None
