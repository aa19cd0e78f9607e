"""A number for each row that depends only on its values, by which a site knows the row again."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.data.hashing import Hashes, absorb
from dsbo_node.data.rows import Rows

VALUES_AT_ONCE = 2**18


def hash_numbers(values: NDArray[np.generic], places: int | NDArray[np.integer]) -> Hashes:
    """Hash each value together with its place in a row. A row's hash is the sum of these."""
    # Adding zero removes the sign of −0, and all kinds of NaN become one value.
    bits = (np.nan_to_num(values.astype(np.float64), nan=np.inf) + 0.0).view(np.uint64)
    return absorb(absorb(np.ones(1, np.uint64), places), bits ^ (bits >> np.uint64(32)))


def sum_by_row(hashes: Hashes, rows: NDArray[np.int64], count: int) -> Hashes:
    total = np.zeros(count, np.uint64)
    np.add.at(total, rows, hashes)
    return total


def hash_tensors(rows: Rows) -> Hashes:
    """One hash for each row of a split."""
    hashes = np.zeros(len(rows[0]), np.uint64)
    for tensor in rows:
        hashes = absorb(hashes, _hash_tensor(tensor.detach().cpu()))
    return hashes


def _hash_tensor(tensor: Tensor) -> Hashes:
    if tensor.layout != torch.strided:
        entries = tensor.to_sparse_coo().to_sparse(tensor.dim()).coalesce()
        rows, *others = entries.indices().numpy()
        places = np.ravel_multi_index(others, tensor.shape[1:]) if others else 0
        return sum_by_row(hash_numbers(_as_array(entries.values()), places), rows, len(tensor))
    if not tensor.numel():
        return np.zeros(len(tensor), np.uint64)
    width = math.prod(tensor.shape[1:])
    pieces = (
        hash_numbers(_as_array(piece).reshape(-1, width), np.arange(width)).sum(1)
        for piece in tensor.split(max(VALUES_AT_ONCE // width, 1))
    )
    return np.concatenate(list(pieces))


def _as_array(values: Tensor) -> NDArray[np.float64]:
    return (values.real + math.pi * values.imag if values.is_complex() else values).double().numpy()
