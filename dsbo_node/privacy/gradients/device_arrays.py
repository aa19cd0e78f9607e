"""Rows' gradients are computed and clipped where the run computes, and only their sums come back.

On a CPU the arrays are NumPy's, whose small operations cost less than torch's. On a GPU they are
tensors. The code for both is the same, since it uses only what the two libraries share.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dsbo_node.common.devices import to_device_non_blocking
from dsbo_node.problems.problem import Array

DeviceArray = Any


def array_namespace(array: DeviceArray) -> Any:
    return torch if isinstance(array, Tensor) else np


def to_device(array: Array | Tensor, device: torch.device) -> DeviceArray:
    if device.type == "cpu":
        return to_host(array)
    return to_device_non_blocking(torch.as_tensor(array), device)


def to_host(array: DeviceArray) -> Array:
    return array.numpy(force=True) if isinstance(array, Tensor) else np.asarray(array)
