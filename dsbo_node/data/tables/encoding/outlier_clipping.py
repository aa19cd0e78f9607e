"""This module clips outliers, such as 9999 for "unknown", in the rows that steer a run.

Scaling goes by the training rows, so nothing limits such a cell elsewhere. One of them would make
every step short, or decide every comparison of two models.
"""

from collections.abc import Sequence

from torch import Tensor

from dsbo_node.common.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.data.sparse_tensors import get_storage_tensors
from dsbo_node.data.tables.splits.site_splits import TableRows

OUTLIER_FACTOR = 5.0  # times the largest training value of any column, after scaling


def clip_outliers(
    values: Tensor, train: Tensor, columns: Sequence[str], part: TableRows, site: str, warn: Warn
) -> None:
    """Move wild cells into their column's range in `train`, in place. Both are (rows, columns)."""
    cells = get_storage_tensors(values)[-1]
    if not cells.numel() or not values.is_floating_point():
        return
    low, high = _ranges(train)
    largest = max(float(high.max()), -float(low.min()), 1.0)
    is_wild = cells.abs() > OUTLIER_FACTOR * largest
    rows, places = values.indices()[:, is_wild] if values.is_sparse else is_wild.nonzero().T
    if len(rows):
        cells[is_wild] = cells[is_wild].clamp(low[places], high[places])
        more = f" (so are {len(rows) - 1:,} more)" if len(rows) > 1 else ""
        message = (
            f"{part.table.path}, row {part.table.row_numbers[part.rows[rows[0]]]}, column "
            f"'{columns[places[0]]}' is far outside the training rows' range{more}, and counts as "
            "its nearest end; if it stands for an unknown value, list it under missing"
        )
        warn(RunWarning(WarningKind.WILD_CELLS, message, site))


def _ranges(train: Tensor) -> tuple[Tensor, Tensor]:
    if not train.is_sparse:
        return train.amin(0), train.amax(0)
    zeros, columns, values = (
        train.values().new_zeros(train.shape[1]),
        train.indices()[1],
        train.values(),
    )
    return zeros.scatter_reduce(0, columns, values, "amin"), zeros.scatter_reduce(
        0, columns, values, "amax"
    )
