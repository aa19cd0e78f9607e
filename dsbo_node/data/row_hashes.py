"""These functions hash each row by its values alone, so that a site can recognise the row."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.data.agent_data import Rows
from dsbo_node.data.counter_rng import Hashes, fold_in

VALUES_HASHED_AT_ONCE = 2**18


def hash_numbers(values: NDArray[np.generic], places: int | NDArray[np.integer]) -> Hashes:
    """Hash each value together with its place in a row. A row's hash is the sum of these."""
    # Adding zero removes the sign of −0, and all kinds of NaN become one value.
    bits = (np.nan_to_num(values.astype(np.float64), nan=np.inf) + 0.0).view(np.uint64)
    return fold_in(fold_in(np.ones(1, np.uint64), places), bits ^ (bits >> np.uint64(32)))


def sum_by_row(hashes: Hashes, rows: NDArray[np.int64], count: int) -> Hashes:
    """Add up the hashes of each of `count` rows. `rows` says which row each hash belongs to."""
    total = np.zeros(count, np.uint64)
    np.add.at(total, rows, hashes)
    return total


def hash_tensors(rows: Rows) -> Hashes:
    """Return one hash for each row of a split."""
    hashes = np.zeros(len(rows[0]), np.uint64)
    for tensor in rows:
        hashes = fold_in(hashes, _hash_tensor(tensor.detach().cpu()))
    return hashes


def _hash_tensor(tensor: Tensor) -> Hashes:
    """Return one hash for each row of a dense or sparse tensor."""
    if tensor.layout != torch.strided:
        entries = tensor.to_sparse_coo().to_sparse(tensor.dim()).coalesce()
        rows, *other_axes = entries.indices().numpy()
        places = np.ravel_multi_index(other_axes, tensor.shape[1:]) if other_axes else 0
        return sum_by_row(hash_numbers(_to_real_array(entries.values()), places), rows, len(tensor))
    if not tensor.numel():
        return np.zeros(len(tensor), np.uint64)
    width = math.prod(tensor.shape[1:])
    pieces = (
        hash_numbers(_to_real_array(piece).reshape(-1, width), np.arange(width)).sum(1)
        for piece in tensor.split(max(VALUES_HASHED_AT_ONCE // width, 1))
    )
    return np.concatenate(list(pieces))


def _to_real_array(values: Tensor) -> NDArray[np.float64]:
    if values.is_complex():
        values = values.real + math.pi * values.imag
    return values.double().numpy()
