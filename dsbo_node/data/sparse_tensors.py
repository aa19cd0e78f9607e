"""These helpers build, slice and multiply sparse rows, which are held as torch's COO tensors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.data.partition import Indices, find_row_entries


def make_sparse_tensor(
    rows: Indices, columns: Indices, values: NDArray[np.float64], shape: Sequence[int]
) -> Tensor:
    """Return a sparse tensor with these entries. No pair of row and column may appear twice."""
    if (np.diff(rows) < 0).any():
        order = np.argsort(rows, kind="stable")
        rows = rows[order]
        columns = columns[order]
        values = values[order]
    indices = torch.from_numpy(np.stack([rows, columns]))
    return _make_coalesced(indices, torch.from_numpy(values).to(torch.get_default_dtype()), shape)


def _make_coalesced(indices: Tensor, values: Tensor, shape: Sequence[int]) -> Tensor:
    """Return a sparse tensor from entries that are in order already, without sorting them."""
    return torch.sparse_coo_tensor(
        indices, values, tuple(shape), is_coalesced=True, check_invariants=False
    )


def get_storage_tensors(tensor: Tensor) -> tuple[Tensor, ...]:
    """Return the dense tensors that hold a tensor: its indices and values, or else itself."""
    return (tensor.indices(), tensor.values()) if tensor.is_sparse else (tensor,)


def slice_rows(tensor: Tensor, start: int, stop: int) -> Tensor:
    """Return `tensor[start:stop]`, which torch does not offer for a sparse tensor."""
    if not tensor.is_sparse:
        return tensor[start:stop]
    return tensor.narrow_copy(0, start, min(stop, len(tensor)) - start)


def concatenate_rows(tensors: Sequence[Tensor]) -> Tensor:
    """Concatenate dense or sparse tensors along the rows."""
    whole = torch.cat(list(tensors))
    if not whole.is_sparse:
        return whole
    # The entries are still in order, but torch does not know that.
    return _make_coalesced(whole._indices(), whole._values(), whole.shape)


class SparseRowSelector:
    """This takes rows from a sparse tensor at the cost of those rows alone, as CSR would."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor
        self._starts = np.searchsorted(
            tensor.indices()[0].cpu().numpy(), np.arange(len(tensor) + 1)
        )

    def take(self, rows: Indices) -> Tensor:
        """Return a sparse tensor of these rows, in this order."""
        tensor = self._tensor
        positions, counts = find_row_entries(self._starts, rows)
        entries = torch.from_numpy(positions).to(tensor.device)
        indices = tensor.indices()[:, entries]
        indices[0] = torch.from_numpy(np.repeat(np.arange(len(rows)), counts))
        return _make_coalesced(indices, tensor.values()[entries], (len(rows), *tensor.shape[1:]))


@dataclass(frozen=True)
class NumpySparseBatch:
    """This is one agent's batch of sparse features, for the closed-form gradients in NumPy.

    It multiplies as an array of shape (1, rows, features) would. Each product goes through one
    row of the other factor at a time, so that its memory is that of the stored values.
    """

    rows: Indices
    columns: Indices
    values: NDArray[np.floating]
    shape: tuple[int, int, int]

    __array_ufunc__ = None  # This makes NumPy leave `array @ self` to `__rmatmul__`.

    @classmethod
    def from_tensor(cls, tensor: Tensor) -> "NumpySparseBatch":
        rows, columns = tensor.indices().numpy()
        return cls(rows, columns, tensor.values().numpy(), (1, len(tensor), tensor.shape[1]))

    @property
    def dtype(self) -> np.dtype[np.floating]:
        return self.values.dtype

    @property
    def mT(self) -> "NumpySparseBatch":
        """This is the transpose of the last two axes, under NumPy's name for it."""
        return NumpySparseBatch(
            self.columns, self.rows, self.values, (1, self.shape[2], self.shape[1])
        )

    def __rmatmul__(self, left: NDArray[np.floating]) -> NDArray[np.floating]:
        product = np.zeros((1, left.shape[1], self.shape[2]), left.dtype)
        for out, factors in zip(product[0], left[0], strict=True):
            np.add.at(out, self.columns, factors.take(self.rows) * self.values)
        return product
