"""This module tells whether two splits hold the same rows, or only rows that are equal by chance.

A row in two splits is scored after it was fitted, and under `privacy` it spends two budgets.
"""

import math

import numpy as np

from dsbo_node.data.counter_rng import Hashes
from dsbo_node.data.minimum_row_counts import MIN_ROWS

# Published data sets often share a few rows, so less than this part of the smaller split may do so.
MIN_SHARED_FRACTION = 0.02
FALSE_ALARM_RATE = 1e-9  # This is the chance that independent splits are taken for copies.

OVERLAP_CONSEQUENCE = (
    "scores would be of fitted rows, and under privacy a row would be paid for twice"
)


def splits_overlap(a: Hashes, b: Hashes) -> bool:
    """Return whether one split is a copy of the other, or has many rows that are copies.

    Take the rows that occur exactly twice. If the splits are independent, the two of a pair lie in
    different splits only as often as two random rows do, whereas a copy puts them there always.
    That needs many pairs, so no row that is equal by chance can cause a refusal.
    """
    if not len(a) or not len(b):
        return False
    distinct, kind_of_row = np.unique(np.concatenate([a, b]), return_inverse=True)
    counts_in_a = np.bincount(kind_of_row[: len(a)], minlength=len(distinct))
    counts_in_b = np.bincount(kind_of_row[len(a) :], minlength=len(distinct))
    # With only a few kinds of row, equal counts can be chance, but an equal order hardly can.
    if len(distinct) > 1 and np.array_equal(a, b):
        return True
    if len(distinct) >= MIN_ROWS and np.array_equal(counts_in_a, counts_in_b):
        return True
    pairs = int((counts_in_a + counts_in_b == 2).sum())
    pairs_across = int(((counts_in_a == 1) & (counts_in_b == 1)).sum())
    if pairs_across < max(MIN_ROWS, MIN_SHARED_FRACTION * min(len(a), len(b))):
        return False
    total = len(a) + len(b)
    chance_across = 2 * len(a) * len(b) / (total * (total - 1))
    return _bound_upper_tail(pairs_across, pairs, chance_across) < FALSE_ALARM_RATE


def _bound_upper_tail(successes: int, trials: int, chance: float) -> float:
    """Return Chernoff's bound on the chance of at least so many successes."""
    share = successes / trials
    if share <= chance:
        return 1.0
    divergence = share * math.log(share / chance)
    if share < 1:
        divergence += (1 - share) * math.log((1 - share) / (1 - chance))
    return math.exp(-trials * divergence)
