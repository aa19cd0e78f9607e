"""Cells such as 9999 for "unknown", in the rows that steer a run.

Scaling goes by the training rows, so nothing tames such a cell elsewhere. One of them would make
every step short, or decide every comparison of two models.
"""

from collections.abc import Callable, Sequence

from torch import Tensor

from dsbo_node.data.tables.holdings import Part

WILD = 5.0  # times the largest training value of any column, after scaling


def tame(
    values: Tensor, train: Tensor, columns: Sequence[str], part: Part, warn: Callable[[str], None]
) -> None:
    """Move wild cells into their column's range in `train`, in place. Both are (rows, columns)."""
    if not values.numel() or not values.is_floating_point():
        return
    low, high = train.aminmax(dim=0)
    largest = max(float(high.max()), -float(low.min()), 1.0)
    rows, places = (values.abs() > WILD * largest).nonzero().T
    if len(rows):
        values[rows, places] = values[rows, places].clamp(low[places], high[places])
        more = f" (so are {len(rows) - 1:,} more)" if len(rows) > 1 else ""
        warn(
            f"{part.sheet.path}, row {part.sheet.numbers[part.rows[rows[0]]]}, column "
            f"'{columns[places[0]]}' is far outside the training rows' range{more}, and counts as "
            "its nearest end; if it stands for a missing value, empty the cell"
        )
