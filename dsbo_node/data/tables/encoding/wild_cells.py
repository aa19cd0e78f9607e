"""This module finds wild cells: values far from all others, such as 9999 for "unknown".

Each site measures the range of its ordinary values with `measure_ranges`. The sites join their
`Ranges`, and `Ranges.to_bounds` gives the limits beyond which a cell counts as missing.

A range starts in the middle of a column and grows for as long as another value is within its
reach, which is a few times its width. A heavy tail has no such gap, so it stays whole, however many
standard deviations long it is. The `MARKERS` that people type for "unknown" need a smaller gap.

A block of values is an array of shape (columns, rows), with NaN for an empty cell.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

# The reach is so many times the width of the range: the more, the heavier the column's tails are.
LEAST_REACH, MOST_REACH = 3, 10
SHARE_OF_REACH_FOR_MARKERS = 1 / 6
# New rows have later dates than the training rows, however short a time those cover.
LEAST_REACH_OF_DATES = 25 * 365 * 86400
# If more different values than this are far away together, they are a real part of the column.
MOST_WILD_VALUES = 50
# A row with a wild target is left out, so only a rare target can be wild without being a marker.
MOST_WILD_TARGET_SHARE = 0.02

_NINES = [10**digits - 1 for digits in range(2, 11)]
_CODES = [*_NINES, 99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99, 888, 8888, 997, 998, 9997, 9998]
# Stored models rely on this list, so a change of it would change their predictions.
MARKERS = np.array(sorted([-9, *_CODES, *(-code for code in _CODES)]), np.float64)


@dataclass(frozen=True)
class Bounds:
    """A cell is wild if it is outside these bounds. They are numbers, or arrays for a block.

    Any value is wild below `low` or above `high`. One of the `MARKERS` is wild already below
    `marker_low` or above `marker_high`. A bound that is NaN makes nothing wild.
    """

    low: Any
    high: Any
    marker_low: Any
    marker_high: Any

    @classmethod
    def around(cls, low: Any, high: Any, reach: Any) -> Self:
        """Return the bounds for a range of ordinary values, given as the fields of `Ranges`."""
        reach = np.maximum(reach, LEAST_REACH * (high - low))
        marker_low = low - reach * SHARE_OF_REACH_FOR_MARKERS
        # Where no value is negative, -9 and -999 are markers, however wide the range is.
        marker_low = np.where(low >= 0, np.maximum(marker_low, -8), marker_low)
        bounds = (low - reach, high + reach, marker_low, high + reach * SHARE_OF_REACH_FOR_MARKERS)
        return cls(*(bound if np.ndim(bound) else float(bound) for bound in bounds))

    def find_wild_cells(self, values: Floats) -> Mask:
        """Return which cells are wild, of one column or of a block."""
        low, high, marker_low, marker_high = (
            np.asarray(bound)[..., None] for bound in vars(self).values()
        )
        is_wild: Mask = (values < marker_low) | (values > marker_high)
        if is_wild.any():
            is_wild[is_wild] = np.isin(values[is_wild], MARKERS)
            is_wild |= (values < low) | (values > high)
        return is_wild


@dataclass(frozen=True, eq=False)
class Ranges:
    """These are the ranges of some columns' ordinary values, and how far beyond them one may lie.

    The ends are rounded outwards in steps of at least a quarter of the width, so that they do not
    tell a row's value. All three numbers are NaN for a column of which nothing is known.
    """

    low: Floats
    high: Floats
    reach: Floats

    def join(self, other: Self) -> "Ranges":
        """Return ranges under which a value is ordinary if it is so at either site."""
        return Ranges(
            low=np.fmin(self.low, other.low),
            high=np.fmax(self.high, other.high),
            reach=np.fmax(self.reach, other.reach),
        )

    def to_bounds(self) -> Bounds:
        return Bounds.around(self.low, self.high, self.reach)


def measure_ranges(
    values: Floats, min_rows: int, are_dates: Mask | bool = False, are_targets: Mask | bool = False
) -> Ranges:
    """Measure the range of the ordinary values in each column of a block.

    Args:
        values: One site's cells, of shape (columns, rows).
        min_rows: Nothing is told of a column that has fewer values than this.
        are_dates: Which columns hold seconds since 1970.
        are_targets: Which columns are the target of a regression.
    """
    low, high, reach = np.full((3, len(values)), np.nan)
    if not values.size:
        return Ranges(low, high, reach)
    ascending = _sort_without_outer_markers(values)
    counts = values.shape[1] - np.isnan(ascending).sum(1)
    known = counts >= max(min_rows, 1)
    if known.any():
        least_reach = np.broadcast_to(np.where(are_dates, LEAST_REACH_OF_DATES, 0), known.shape)
        wild_share = np.broadcast_to(
            np.where(are_targets, MOST_WILD_TARGET_SHARE, 0.5), known.shape
        )
        low[known], high[known], reach[known] = _grow_ranges(
            ascending=ascending if known.all() else ascending[known],
            counts=counts[known],
            least_reach=least_reach[known],
            wild_share=wild_share[known],
        )
    return Ranges(low, high, reach)


def _sort_without_outer_markers(values: Floats) -> Floats:
    """Sort each column, with NaN last. Markers at its ends become NaN, however common they are."""
    values = np.array(values, np.float64, order="C")
    for find_end in (np.fmin.reduce, np.fmax.reduce):
        ends = find_end(values, axis=1)
        while len(columns := np.flatnonzero(np.isin(ends, MARKERS))):
            marked = values[columns]
            marked[marked == ends[columns, None]] = np.nan
            values[columns] = marked
            ends[columns] = find_end(marked, axis=1)
    values.sort(axis=1)
    return values


def _grow_ranges(
    ascending: Floats, counts: NDArray[np.int64], least_reach: Floats, wild_share: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the rounded ends and the reach of sorted columns, which have `counts` values."""

    def get_quantile(share: Floats | float) -> Floats:
        positions = np.rint(share * (counts - 1)).astype(np.int64)
        quantiles: Floats = ascending[np.arange(len(counts)), positions]
        return quantiles

    bulk_width = get_quantile(0.9) - get_quantile(0.1)

    def compute_reach(width: Floats, least_factor: Floats | float) -> Floats:
        with np.errstate(divide="ignore"):
            factor = np.floor(width / bulk_width).clip(LEAST_REACH, MOST_REACH)
        reach: Floats = np.maximum(width * np.maximum(factor, least_factor), least_reach)
        return reach

    lowest, highest, distinct_counts = _list_outer_values(ascending, counts)
    low = np.minimum(lowest[:, -1], get_quantile(wild_share))
    high = np.maximum(highest[:, -1], get_quantile(1 - wild_share))
    # Among very few different values, a wide gap is no surprise.
    least_factor = 100 / np.maximum(distinct_counts - 2, 1) ** 2
    while True:
        reach = compute_reach(_compute_width(low, high), least_factor)
        lower = np.minimum(low, np.where(lowest >= (low - reach)[:, None], lowest, np.inf).min(1))
        higher = np.maximum(
            high, np.where(highest <= (high + reach)[:, None], highest, -np.inf).max(1)
        )
        if np.array_equal(lower, low) and np.array_equal(higher, high):
            break
        low, high = lower, higher

    step = 2.0 ** np.floor(np.log2(_compute_width(low, high) / 2))
    low, high = np.floor(low / step) * step, np.ceil(high / step) * step
    return low, high, compute_reach(_compute_width(low, high), LEAST_REACH)


def _list_outer_values(
    ascending: Floats, counts: NDArray[np.int64]
) -> tuple[Floats, Floats, NDArray[np.int64]]:
    """Return the lowest and the highest different values of each column, and how many it has.

    Both lists run inwards, and end with the first value that is too central to be wild.
    """
    is_new = np.arange(ascending.shape[1]) < counts[:, None]
    is_new[:, 1:] &= ascending[:, 1:] != ascending[:, :-1]
    distinct, distinct_counts = ascending[is_new], is_new.sum(1)
    most_wild = np.minimum(
        (distinct_counts // 50).clip(5, MOST_WILD_VALUES), (distinct_counts + 1) // 4
    )
    inwards = np.minimum(np.arange(most_wild.max() + 1), most_wild[:, None])
    ends = distinct_counts.cumsum()[:, None]
    starts = ends - distinct_counts[:, None]
    return distinct[starts + inwards], distinct[ends - 1 - inwards], distinct_counts


def _compute_width(low: Floats, high: Floats) -> Floats:
    """Return the widths of ranges. That of a constant is taken to be its size, or at least 1."""
    return np.where(high > low, high - low, np.maximum(abs(low), 1))
