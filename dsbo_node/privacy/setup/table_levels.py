"""A private site sends a level only if the noised count of its training rows passes a threshold."""

from collections import Counter
from collections.abc import Mapping
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from dsbo_node.data.tables.columns.column_types import CategoricalColumn
from dsbo_node.data.tables.name_normalisation import sort_levels
from dsbo_node.privacy.accounting import LEVELS_DELTA
from dsbo_node.privacy.budget import PrivacyBudget
from dsbo_node.summaries.disclosure import ReleaseKind


def release_levels(
    budget: PrivacyBudget, columns: Mapping[str, CategoricalColumn], rows: NDArray[np.int64]
) -> dict[str, list[str]]:
    """Return each column's levels that may be sent, by their counts among these rows."""
    if not columns:
        return {}
    # Each spelling of a level is counted by itself, since the spelling is sent too.
    counts = Counter[tuple[str, str]]()
    for name, column in columns.items():
        codes = column.codes[rows]
        for level, count in zip(column.levels, np.bincount(codes[codes >= 0]), strict=False):
            counts[name, level] += count
    present = sorted(pair for pair, count in counts.items() if count > 0)
    exact = np.array([counts[pair] for pair in present])
    noised = budget.release_counts(ReleaseKind.LEVELS, exact, list(columns))

    threshold = _compute_threshold(budget, len(columns))
    passed: dict[str, list[str]] = {name: [] for name in columns}
    for (name, level), count in zip(present, noised, strict=True):
        if count > threshold:
            passed[name].append(level)
    return {name: sort_levels(levels) for name, levels in passed.items()}


def _compute_threshold(budget: PrivacyBudget, columns: int) -> float:
    """Return the count that any level of a single row passes only within its share of δ."""
    chance = LEVELS_DELTA * budget.limit.delta / columns
    deviation = budget.compute_count_deviation(ReleaseKind.LEVELS, columns)
    return 1 - deviation * NormalDist().inv_cdf(chance)
