"""Without noise, sites estimate the usual rates of events from sums over their training rows.

For counts, the columns' means are enough. For survival, the sites add up a histogram of their
durations, and cut it into intervals with equally many events. The model learns each interval's
hazard itself, so these rates need only be near enough to start from.
"""

import math

import numpy as np

from dsbo_node.common.errors import SettingError
from dsbo_node.data.event_rates import EventRates
from dsbo_node.data.tables.columns.column_types import Numbers
from dsbo_node.summaries.durations import DurationHistogram
from dsbo_node.summaries.table_statistics import ColumnStatistics

MOST_INTERVALS = 20
# These are the upper ends of the histogram's bins. Each is 2% above the last, in any unit of time.
_BIN_ENDS = 2 ** np.arange(-24, 48, 1 / 32)


def count_intervals(events: float, most: int = MOST_INTERVALS) -> int:
    """Return how many levels of a baseline hazard so many events can estimate."""
    return min(max(round(math.sqrt(events) / 2), 1), most)


def estimate_rate_of_counts(
    target: ColumnStatistics, exposure: ColumnStatistics | None
) -> EventRates:
    mean_count = target.numbers.mean
    if not mean_count > 0:
        raise _explain_lack_of_events(target.name)
    mean_exposure = exposure.numbers.mean if exposure else 1.0
    return EventRates("counts", mean_count, rates=(mean_count / mean_exposure,))


def count_durations(events: Numbers, durations: Numbers, min_rows: int) -> DurationHistogram:
    """Return one site's histogram. Each group of `min_rows` neighbours counts at its mean."""
    order = np.argsort(durations, kind="stable")
    group_count = len(order) // min_rows
    rows, totals = np.zeros((2, len(_BIN_ENDS)), np.int64)
    if group_count:
        groups = np.arange(len(order)) * group_count // len(order)
        sizes = np.bincount(groups)
        bins = _BIN_ENDS[:-1].searchsorted(np.bincount(groups, durations[order]) / sizes)
        np.add.at(rows, bins, sizes)
        np.add.at(totals, bins, np.bincount(groups, events[order]).astype(np.int64))
    return DurationHistogram(rows=rows, events=totals)


def estimate_hazard(total: DurationHistogram, target_name: str) -> EventRates:
    """Return the piecewise-constant hazard of all sites' rows."""
    events = int(total.events.sum())
    if not events:
        raise _explain_lack_of_events(target_name)
    if not total.rows[1:].any():
        message = "every training row was followed for a time of 0; check the column"
        raise SettingError("data.duration", message, public=True)
    events_so_far = total.events.cumsum()
    intervals = count_intervals(events)
    last_bins = np.unique(events_so_far.searchsorted(events * np.arange(1, intervals) / intervals))
    last_bins = last_bins[events_so_far[last_bins] < events]  # The last interval needs events too.
    cuts = _BIN_ENDS[last_bins]
    starts, ends = np.append(0, cuts), np.append(cuts, np.inf)
    time_at_risk = total.rows @ (_BIN_ENDS[:, None].clip(starts, ends) - starts)
    events_by_interval = np.diff(events_so_far[last_bins], prepend=0, append=events)
    return EventRates(
        "survival",
        mean_events=events / int(total.rows.sum()),
        rates=tuple((events_by_interval / time_at_risk).tolist()),
        cuts=tuple(cuts.tolist()),
        last_time=float(_BIN_ENDS[total.rows > 0][-1]),
    )


def _explain_lack_of_events(target_name: str) -> SettingError:
    message = (
        f"'{target_name}' is 0 in every training row, so no rate of events can be learnt; check "
        "the column, or give more rows"
    )
    return SettingError("data.target", message, public=True)
