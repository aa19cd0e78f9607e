"""This module applies the rule for small numbers to the matrices that intervals come from.

A level's line in such a matrix is a weighted sum of the rows that have the level. Were there only
one at a site, the line would be that row. So a site leaves the rows of its rare levels out of its
matrices, and a small site all of its rows. They still count in the gradient, as they have in every
round, so the estimate is that of all rows. In the matrices, the sent rows of the same level stand
in for them, as in a survey that some have not answered.

The gradients and the matrices together tell the sums of the rows that are left out. So those, too,
are either none or enough.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsbo_node.data.basis.basis import BasisColumn
from dsbo_node.data.event_rates import EventRates
from dsbo_node.data.minimum_row_counts import MIN_ROWS
from dsbo_node.data.partition import Indices
from dsbo_node.summaries.information import FittedRowCounts

Mask = NDArray[np.bool_]

# A site sends three symmetric matrices, which must hold fewer numbers than its rows do.
SITE_ROWS_FOR_EACH_PARAMETER = 2


@dataclass(frozen=True)
class SentRows:
    """These say which of a site's rows go into its matrices.

    Attributes:
        levels: For each level, which rows have it. See `mark_levels` and `mark_outcomes`.
        groups: A number for each row, which the rows of one group have in common. They are sorted.
    """

    levels: Mask
    groups: Indices
    is_sent: Mask

    def count(self, weight: float) -> FittedRowCounts:
        rows = len(self.is_sent)
        return FittedRowCounts(
            rows=rows,
            weights=weight * rows,
            squared_weights=weight**2 * rows,
            by_level=self.levels.sum(1),
            sent_rows=int(self.is_sent.sum()),
            sent_groups=_count_groups(self.groups[self.is_sent]),
            sent_by_level=(self.levels & self.is_sent).sum(1),
        )

    def compute_multiplicities(self, total: FittedRowCounts) -> NDArray[np.float64]:
        """Return how many rows each one stands for, by its level of which the fewest are sent."""
        assert total.by_level is not None and total.sent_by_level is not None
        multiplicities = np.full(len(self.is_sent), total.rows / total.sent_rows)
        ratios = total.by_level / total.sent_by_level.clip(1)
        for has_level, ratio in zip(self.levels, ratios, strict=True):
            np.maximum(multiplicities, ratio, out=multiplicities, where=has_level)
        return np.where(self.is_sent, multiplicities, 0.0)


def mark_levels(columns: Sequence[BasisColumn], features: NDArray[np.floating]) -> Mask:
    """Return which rows have each level of each column in turn, and which have none of them.

    A number's one level is to lie above its mean, which also suits a column of zeros and ones.
    """
    marks: list[Mask] = [np.zeros((0, len(features)), bool)]
    for column in columns:
        has_level = features[:, column.features].T > 0
        marks += [has_level, np.logical_not(has_level.any(0, keepdims=True))]
    return np.vstack(marks)


def mark_outcomes(targets: NDArray[Any], class_count: int, rates: EventRates | None) -> Mask:
    """Return which rows have each class, or had an event, or were last seen in each interval.

    These act like levels, since a rare class's rows have the largest residuals by far, and each
    interval of a baseline hazard has a line in the matrices.
    """
    if rates and rates.task == "survival":
        last_intervals = np.searchsorted(rates.cuts, targets[:, 1])
        return np.vstack(
            [targets[:, 0] > 0, last_intervals == np.arange(len(rates.rates))[:, None]]
        )
    if class_count:
        return np.asarray(targets == np.arange(class_count)[:, None])
    return np.zeros((0, len(targets)), bool)


def choose_sent_rows(
    levels: Mask, numbers: NDArray[np.floating], groups: Indices, parameter_count: int
) -> SentRows:
    """Leave out rows until each level has none or enough. The rows of one group count as one.

    In each column of `numbers`, the rows that differ from the median count as a level too.
    """

    def is_rare(rows: Mask) -> bool:
        return 0 < _count_groups(groups[rows]) < MIN_ROWS

    is_sent = np.ones(len(groups), bool)
    while (count := is_sent.sum()) >= SITE_ROWS_FOR_EACH_PARAMETER * parameter_count:
        differ = (values != np.median(values[is_sent]) for values in numbers.T)
        for rows in (*levels, *differ, is_sent):
            if is_rare(rows & is_sent):
                is_sent &= ~rows
        if is_rare(~is_sent) and is_sent.any():
            candidates = np.unique(groups[is_sent])
            lacking = MIN_ROWS - _count_groups(groups[~is_sent])
            chosen = np.linspace(0, len(candidates) - 1, lacking).round().astype(int)
            is_sent &= ~np.isin(groups, candidates[chosen])
        if is_sent.sum() == count:
            return SentRows(levels, groups, is_sent)
    return SentRows(levels, groups, np.zeros_like(is_sent))


def _count_groups(sorted_groups: Indices) -> int:
    return int(np.count_nonzero(np.diff(sorted_groups, prepend=-1)))
