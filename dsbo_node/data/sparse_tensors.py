"""These helpers convert and slice sparse rows.

A problem gets sparse rows as torch's COO tensors. They are selected and multiplied as SciPy's CSR
arrays, which share the tensors' memory. SciPy is imported only once there are sparse rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

CsrArray = Any  # This is a `scipy.sparse.csr_array`.


def to_csr(tensor: Tensor) -> CsrArray:
    """Return a coalesced COO tensor as a CSR array on the CPU, with each of its rows flattened."""
    from scipy import sparse

    rows, *other_axes = tensor.indices().numpy(force=True)
    columns = np.zeros_like(rows) if tensor.dim() == 1 else other_axes[0]
    for axis, size in zip(other_axes[1:], tensor.shape[2:], strict=True):
        columns = columns * size + axis
    row_starts = np.searchsorted(rows, np.arange(len(tensor) + 1))
    shape = len(tensor), math.prod(tensor.shape[1:])
    return sparse.csr_array((tensor.values().numpy(force=True), columns, row_starts), shape)


def from_csr(matrix: CsrArray, row_shape: Sequence[int]) -> Tensor:
    """Return a CSR array without duplicates as a COO tensor, whose rows have the given shape."""
    row_count = matrix.shape[0]
    indices = np.empty((1 + len(row_shape), len(matrix.data)), np.int64)
    indices[0] = np.arange(row_count).repeat(matrix.indptr[1:] - matrix.indptr[:-1])
    if len(row_shape) == 1:
        indices[1] = matrix.indices
    elif row_shape:
        indices[1:] = np.unravel_index(matrix.indices, row_shape)
    values = torch.from_numpy(matrix.data)
    return _make_coalesced(torch.from_numpy(indices), values, (row_count, *row_shape))


def get_storage_tensors(tensor: Tensor) -> tuple[Tensor, ...]:
    """Return the dense tensors that hold a tensor: its indices and values, or else itself."""
    return (tensor.indices(), tensor.values()) if tensor.is_sparse else (tensor,)


def slice_rows(tensor: Tensor, start: int, stop: int) -> Tensor:
    """Return `tensor[start:stop]`, which torch does not offer for a sparse tensor."""
    if not tensor.is_sparse:
        return tensor[start:stop]
    return tensor.narrow_copy(0, start, min(stop, len(tensor)) - start)


def concatenate_rows(tensors: Sequence[Tensor]) -> Tensor:
    """Concatenate dense or sparse tensors along the rows. They are copied only at need."""
    if len(tensors) == 1:
        return tensors[0].coalesce() if tensors[0].is_sparse else tensors[0].contiguous()
    first = tensors[0]
    if _lie_end_to_end(tensors):
        values = first.as_strided([sum(tensor.numel() for tensor in tensors)], [1])
        return values.view(sum(map(len, tensors)), *first.shape[1:])
    whole = torch.cat(list(tensors))
    if not whole.is_sparse:
        return whole
    # The entries are still in order, but torch does not know that.
    return _make_coalesced(whole._indices(), whole._values(), whole.shape)


def _lie_end_to_end(tensors: Sequence[Tensor]) -> bool:
    """Say whether the tensors are consecutive slices of one dense tensor."""
    first = tensors[0]
    if first.is_sparse:
        return False
    start = first.untyped_storage().data_ptr()
    offset = first.storage_offset()
    for tensor in tensors:
        is_alike = (tensor.dtype, tensor.shape[1:]) == (first.dtype, first.shape[1:])
        if tensor.is_sparse or not (is_alike and tensor.is_contiguous()):
            return False
        if (tensor.untyped_storage().data_ptr(), tensor.storage_offset()) != (start, offset):
            return False
        offset += tensor.numel()
    return bool(start)


def _make_coalesced(indices: Tensor, values: Tensor, shape: Sequence[int]) -> Tensor:
    """Return a sparse tensor from entries that are in order already, without sorting them."""
    return torch.sparse_coo_tensor(
        indices, values, tuple(shape), is_coalesced=True, check_invariants=False
    )


@dataclass(frozen=True)
class SparseBatch:
    """This lets one agent's CSR array stand for a NumPy array of the shape (1, rows, features).

    Closed-form gradients multiply by it from the left, and so are the same for dense features.
    """

    matrix: CsrArray
    is_transposed: bool = False

    __array_ufunc__ = None  # This makes NumPy leave `array @ self` to `__rmatmul__`.

    @property
    def shape(self) -> tuple[int, int, int]:
        rows, features = self.matrix.shape
        return (1, features, rows) if self.is_transposed else (1, rows, features)

    @property
    def dtype(self) -> Any:
        return self.matrix.dtype

    @property
    def mT(self) -> "SparseBatch":
        """This is the transpose of the last two axes, under NumPy's name for it."""
        return SparseBatch(self.matrix, not self.is_transposed)

    def __rmatmul__(self, left: NDArray[np.floating]) -> NDArray[np.floating]:
        # SciPy would transpose a whole matrix of weights, so it gets one vector at a time.
        matrix = self.matrix
        product = np.zeros((1, left.shape[1], self.shape[2]), left.dtype)
        if self.is_transposed:
            for out, vector in zip(product[0], left[0], strict=True):
                out[:] = matrix @ vector
        elif len(matrix.data) > matrix.shape[1]:
            transposed = matrix.T
            for out, vector in zip(product[0], left[0], strict=True):
                out[:] = transposed @ vector
        else:  # For few entries, SciPy's pass over all the features would take longer than this.
            entries_in_row = matrix.indptr[1:] - matrix.indptr[:-1]
            for out, vector in zip(product[0], left[0], strict=True):
                np.add.at(out, matrix.indices, vector.repeat(entries_in_row) * matrix.data)
        return product
