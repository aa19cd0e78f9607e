"""The levels that a site may send under `privacy`, from noised counts of its training rows."""

from collections import Counter
from collections.abc import Mapping
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from dsbo_node.data.tables.cells import Categories
from dsbo_node.data.tables.spelling import ordered
from dsbo_node.privacy.accounting import LEVELS_DELTA, Use
from dsbo_node.privacy.curator import Curator


def noised_levels(
    curator: Curator, columns: Mapping[str, Categories], rows: NDArray[np.int64]
) -> dict[str, list[str]]:
    """The threshold is such that a level which one row holds passes it only within δ."""
    if not columns:
        return {}
    counts = Counter[tuple[str, str]]()
    for name, column in columns.items():
        codes = column.codes[rows]
        for level, count in zip(column.levels, np.bincount(codes[codes >= 0]), strict=False):
            counts[name, level] += count  # by spelling, since that is sent too
    present = sorted(+counts)
    noised = curator.noised_counts(Use.LEVELS, np.array([counts[k] for k in present]), [*columns])
    chance = LEVELS_DELTA * curator.budget.delta / len(columns)
    deviation = curator.deviation_of_counts(Use.LEVELS, len(columns))
    threshold = 1 - deviation * NormalDist().inv_cdf(chance)
    passed = [each for each, count in zip(present, noised, strict=True) if count > threshold]
    return {name: ordered([level for at, level in passed if at == name]) for name in columns}
