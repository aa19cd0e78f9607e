"""Tells whether two splits hold the same rows, or only rows that are equal by chance.

A row in two splits is scored after it was fitted, and under `privacy` it spends two budgets.
"""

import math

import numpy as np

from dsbo_node.data.hashing import Hashes
from dsbo_node.data.small_numbers import MIN_ROWS

SMALLEST_SHARE = 0.02  # of the smaller split; published sets often share a few rows
FALSE_ALARMS = 1e-9  # the chance that independent splits are taken for copies

CONSEQUENCE = "scores would be of fitted rows, and under privacy a row would be paid for twice"


def share_rows(a: Hashes, b: Hashes) -> bool:
    """Whether one split is a copy of the other, or many of its rows are copies of the other's.

    Take the rows that occur exactly twice. If the splits are independent, the two of a pair lie in
    different splits only as often as two random rows do, whereas a copy puts them there always.
    That needs many pairs, so no row that is equal by chance can cause a refusal.
    """
    if not len(a) or not len(b):
        return False
    values, which = np.unique(np.concatenate([a, b]), return_inverse=True)
    in_a, in_b = (np.bincount(part, minlength=len(values)) for part in np.split(which, [len(a)]))
    # With only a few kinds of row, equal counts can be chance, but an equal order hardly can.
    if len(values) > 1 and np.array_equal(a, b):
        return True
    if len(values) >= MIN_ROWS and np.array_equal(in_a, in_b):
        return True
    pairs, across = int((in_a + in_b == 2).sum()), int(((in_a == 1) & (in_b == 1)).sum())
    if across < max(MIN_ROWS, SMALLEST_SHARE * min(len(a), len(b))):
        return False
    total = len(a) + len(b)
    by_chance = 2 * len(a) * len(b) / (total * (total - 1))
    return _upper_tail(across, pairs, by_chance) < FALSE_ALARMS


def _upper_tail(successes: int, trials: int, chance: float) -> float:
    """Chernoff's bound on the chance of at least so many successes."""
    share = successes / trials
    if share <= chance:
        return 1.0
    terms = ((share, chance), (1 - share, 1 - chance))
    return math.exp(-trials * sum(p * math.log(p / q) for p, q in terms if p))
