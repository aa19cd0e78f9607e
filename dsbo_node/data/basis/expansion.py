"""This module computes a basis's functions in torch, for training, predictions and exports."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dsbo_node.common.devices import scale_block_size
from dsbo_node.data.basis.functions import BasisFunctions

ROWS_AT_ONCE = 256  # The products of so many rows stay in the processor's cache.


class BasisExpansion(BasisFunctions, nn.Module):
    """This module has no parameters, and its buffers follow from the basis and are not stored."""

    library = torch

    def expand(self, features: Tensor) -> Tensor:
        """Return the functions of any number of rows, without much memory beyond the result."""
        expanded = features.new_empty(len(features), self.size)
        at_once = scale_block_size(ROWS_AT_ONCE, features.device)
        for start in range(0, len(features), at_once):
            rows = slice(start, start + at_once)
            expanded[rows] = self(features[rows])
        return expanded

    def find_segments(self, scores: Tensor) -> Tensor:
        return torch.searchsorted(self.knots, scores.contiguous(), right=True) - 1

    def _keep(self, name: str, array: NDArray[Any]) -> None:
        dtype = torch.int64 if array.dtype == np.int64 else torch.get_default_dtype()
        self.register_buffer(name, torch.as_tensor(array, dtype=dtype), persistent=False)

    def _take_rows(self, values: Tensor, rows: Tensor) -> Tensor:
        return values.index_select(0, rows)

    def _take_in_each_row(self, values: Tensor, positions: Tensor) -> Tensor:
        return values.gather(1, positions)
