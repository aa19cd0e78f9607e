"""A private site sends its public numbers of rows, and a noised count of each class."""

import numpy as np

from dsbo_node.privacy.budget import PrivacyBudget
from dsbo_node.summaries.disclosure import ReleaseKind
from dsbo_node.summaries.rows import NoisedRowCounts, RowCounts


def release_row_counts(exact: RowCounts, budget: PrivacyBudget) -> NoisedRowCounts:
    """Keep the public counts, and add noise to those of the training rows' classes.

    No class's count is left far below its noise, since its weight would then be far too large.
    """
    by_class = []
    if exact.by_class:
        noised = budget.release_counts(ReleaseKind.CLASSES, np.array(exact.by_class), ["class"])
        fewest = max(budget.compute_count_deviation(ReleaseKind.CLASSES, columns=1) / 2, 1)
        by_class = [round(max(count, fewest)) for count in noised.tolist()]
    return NoisedRowCounts(
        agents=exact.agents,
        train=exact.train,
        val=exact.val,
        holdout=exact.holdout,
        by_class=tuple(by_class),
    )
