"""This module turns an encoder's features into tensors."""

import torch
from torch import Tensor

from dsbo_node.data.partition import Indices
from dsbo_node.data.sparse_tensors import from_csr, get_storage_tensors
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder

# A value is clipped if it is so many times the largest training value of any feature.
CLIPPING_FACTOR = 5.0


def make_feature_tensor(encoder: TableEncoder, table: TypedTable, rows: Indices) -> Tensor:
    """Return the rows' features as a dense or a sparse tensor of torch's default type."""
    features = encoder.transform(table, rows, torch.empty(0, device="cpu").numpy().dtype)
    if not encoder.sparse:
        return torch.from_numpy(features)
    return from_csr(features, row_shape=features.shape[1:])


def clip_to_training_range(values: Tensor, train: Tensor) -> int:
    """Move far values into their feature's range in `train`, in place, and return their number.

    Both tensors are of shape (rows, features). This protects the rows that steer a run whose
    encoder has no bounds.
    """
    cells = get_storage_tensors(values)[-1]
    if not cells.numel() or not values.is_floating_point():
        return 0
    if train.is_sparse:
        zeros = train.values().new_zeros(train.shape[1])
        low = zeros.scatter_reduce(0, train.indices()[1], train.values(), "amin")
        high = zeros.scatter_reduce(0, train.indices()[1], train.values(), "amax")
    else:
        low, high = train.amin(0), train.amax(0)
    is_far = cells.abs() > CLIPPING_FACTOR * max(float(high.max()), -float(low.min()), 1.0)
    features = values.indices()[1, is_far] if values.is_sparse else is_far.nonzero()[:, 1]
    cells[is_far] = cells[is_far].clamp(low[features], high[features])
    return len(features)
