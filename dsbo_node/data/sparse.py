"""Rows of which only the values that are not zero are stored, as torch's sparse COO tensors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.data.partition import Indices, positions_of_rows


def from_entries(
    rows: Indices, columns: Indices, values: NDArray[np.float64], shape: Sequence[int]
) -> Tensor:
    """No place may appear twice."""
    if (np.diff(rows) < 0).any():
        order = np.argsort(rows, kind="stable")
        rows, columns, values = rows[order], columns[order], values[order]
    places = torch.from_numpy(np.stack([rows, columns]))
    return ordered_coo(places, torch.from_numpy(values).to(torch.get_default_dtype()), shape)


def ordered_coo(places: Tensor, values: Tensor, shape: Sequence[int]) -> Tensor:
    """From entries that are in order already."""
    return torch.sparse_coo_tensor(
        places, values, tuple(shape), is_coalesced=True, check_invariants=False
    )


def stored(tensor: Tensor) -> tuple[Tensor, ...]:
    """The dense tensors that hold it."""
    return (tensor.indices(), tensor.values()) if tensor.is_sparse else (tensor,)


def row_range(tensor: Tensor, start: int, stop: int) -> Tensor:
    """`tensor[start:stop]`, which torch does not offer for a sparse one."""
    if not tensor.is_sparse:
        return tensor[start:stop]
    return tensor.narrow_copy(0, start, min(stop, len(tensor)) - start)


def joined(tensors: Sequence[Tensor]) -> Tensor:
    """Along the rows. A sparse one stays in order, which torch does not know."""
    whole = torch.cat(list(tensors))
    return ordered_coo(whole._indices(), whole._values(), whole.shape) if whole.is_sparse else whole


class SparseRows:
    """Takes rows from a sparse tensor at the cost of those rows alone."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor
        self._starts = np.searchsorted(
            tensor.indices()[0].cpu().numpy(), np.arange(len(tensor) + 1)
        )

    def take(self, rows: Indices) -> Tensor:
        tensor, (positions, counts) = self._tensor, positions_of_rows(self._starts, rows)
        at = torch.from_numpy(positions).to(tensor.device)
        places = tensor.indices()[:, at]
        places[0] = torch.from_numpy(np.repeat(np.arange(len(rows)), counts))
        return ordered_coo(places, tensor.values()[at], (len(rows), *tensor.shape[1:]))


@dataclass(frozen=True)
class SparseArray:
    """One agent's batch of sparse features, for the closed forms in NumPy.

    It multiplies as an array of shape (1, rows, features) would. Each product goes through one
    row of the other factor at a time, so that its memory is that of the stored values.
    """

    rows: Indices
    columns: Indices
    values: NDArray[np.floating]
    shape: tuple[int, int, int]

    __array_ufunc__ = None  # so that NumPy leaves `array @ self` to us

    @classmethod
    def of(cls, tensor: Tensor) -> "SparseArray":
        rows, columns = tensor.indices().numpy()
        return cls(rows, columns, tensor.values().numpy(), (1, len(tensor), tensor.shape[1]))

    @property
    def dtype(self) -> np.dtype[np.floating]:
        return self.values.dtype

    @property
    def mT(self) -> "SparseArray":  # NumPy's name
        return SparseArray(self.columns, self.rows, self.values, (1, self.shape[2], self.shape[1]))

    def __rmatmul__(self, left: NDArray[np.floating]) -> NDArray[np.floating]:
        product = np.zeros((1, left.shape[1], self.shape[2]), left.dtype)
        for out, factors in zip(product[0], left[0], strict=True):
            np.add.at(out, self.columns, factors.take(self.rows) * self.values)
        return product
