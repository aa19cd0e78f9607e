"""Private sites tell wild cells by public facts and noised moments, and never by exact rows.

Whether a cell is wild then depends on no other row, so encoding it costs no privacy.
"""

import numpy as np

from dsbo_node.data.tables.encoding.wild_cells import (
    LEAST_REACH,
    LEAST_REACH_OF_DATES,
    MARKERS,
    MOST_REACH,
    Floats,
)
from dsbo_node.summaries.table_statistics import ColumnKind, NumberStatistics

# A measured column's ordinary values lie within so many deviations of its mean.
DEVIATIONS = 4
# The noise hides a thin tail, so a column that may have one gets a reach of so many widths.
REACH_OF_HIDDEN_TAIL = 20

# The smaller markers are often real values.
_LARGE_MARKERS = MARKERS[(MARKERS <= -99) | (MARKERS > 100)]
_EARLIEST_DATE, _LATEST_DATE, *_MARKER_DATES = np.array(
    ["1000-01-01", "2900-01-01", "1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01"],
    "datetime64[s]",
).astype(float)


def blank_likely_markers(values: Floats, kind: ColumnKind) -> Floats:
    """Return the values with NaN for those that are likely to mean "unknown" in any column.

    This only keeps them out of the measurement. One that lies among the other values is not wild.
    """
    if kind == "dates":
        is_marker = np.isin(values, _MARKER_DATES)
        is_marker |= (values < _EARLIEST_DATE) | (values > _LATEST_DATE)
    else:
        is_marker = np.isin(values, _LARGE_MARKERS)
    return np.where(is_marker, np.nan, values)


def may_have_tail(numbers: NumberStatistics) -> bool:
    """Say whether a column is spread so widely that the noise may hide a thin tail of it."""
    return numbers.deviation > abs(numbers.mean) / 2


def estimate_ordinary_range(
    numbers: NumberStatistics, kind: ColumnKind, declared: tuple[float, float] | None
) -> tuple[float, float, float]:
    """Return the `low`, `high` and `reach` of a column, from its declared range if it has one."""
    mean, deviation = numbers.mean, numbers.deviation
    if declared:
        low, high = declared
        reach = MOST_REACH * (high - low)
    else:
        low, high = mean - DEVIATIONS * deviation, mean + DEVIATIONS * deviation
        reach = (REACH_OF_HIDDEN_TAIL if may_have_tail(numbers) else LEAST_REACH) * (high - low)
        if mean > 1.5 * deviation:  # Such a column is taken to have no negative values.
            low = max(low, 0.0)
    return low, high, reach if kind == "numbers" else max(reach, LEAST_REACH_OF_DATES)
