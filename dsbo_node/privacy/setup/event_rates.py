"""Private sites estimate the usual rate of events from two noised histograms of their rows.

One counts the rows by the power of two of their events, and the other by that of their durations.
The estimate is rough, which does no harm: the model learns its own intercept and baseline hazard.
"""

import math

import numpy as np
from numpy.typing import NDArray

from dsbo_node.config.task import Task
from dsbo_node.data.event_rates import EventRates
from dsbo_node.data.tables.agreement.rate_estimation import count_intervals
from dsbo_node.privacy.budget import PrivacyBudget
from dsbo_node.summaries.disclosure import ReleaseKind
from dsbo_node.summaries.durations import NoisedEventHistograms

Floats = NDArray[np.float64]

# Each level of the baseline lengthens a row's gradient as a feature does, and so costs noise.
MOST_INTERVALS = 6
# A histogram's highest bin is believed beyond so many deviations of the noise, and each next one
# beyond the second number.
CLEAR_PEAK, CLEAR_NEIGHBOUR = 4.5, 1.5

# These are the upper ends of the bins. The first bin has the rows with exactly zero.
_EVENT_ENDS = np.append(0, 2.0 ** np.arange(40))
_DURATION_ENDS = np.append(0, 2.0 ** np.arange(-24, 48))


def release_event_histograms(
    budget: PrivacyBudget, events: Floats, durations: Floats
) -> NoisedEventHistograms:
    """Release one site's histograms. Each training row is in exactly one bin of each."""
    counts = [
        np.bincount(ends[:-1].searchsorted(values), minlength=len(ends))
        for ends, values in ((_EVENT_ENDS, events), (_DURATION_ENDS, durations))
    ]
    columns = ["events", "duration"]
    noised = budget.release_counts(ReleaseKind.EVENT_RATES, np.concatenate(counts), columns)
    by_events, by_duration = np.split(np.rint(noised).astype(np.int64), [len(_EVENT_ENDS)])
    deviation = budget.compute_count_deviation(ReleaseKind.EVENT_RATES, len(columns))
    return NoisedEventHistograms(len(events), by_events, by_duration, noise_variance=deviation**2)


def estimate_mean_events(total: NoisedEventHistograms, task: Task) -> float | None:
    """Return about the mean number of events in a row, or None if the noise hides it."""
    deviation = math.sqrt(total.noise_variance)
    clear = _keep_clear_bins(total.by_events[1:], deviation)
    if task == "counts" and clear.any():
        # A bin above 2 holds several counts, whose mean is about three quarters of its end.
        sizes = np.minimum(_EVENT_ENDS[1:], 0.75 * _EVENT_ENDS[1:] + 0.5)
        return float(clear @ sizes / total.rows)
    if task == "counts" and total.by_events[0] < total.rows / 2:
        return None
    # Both bins tell how many rows have an event. Fewer than the noise's size cannot be told.
    with_event = (total.by_events[1] + total.rows - total.by_events[0]) / 2
    return float(min(max(with_event, deviation) / total.rows, 1.0))


def estimate_duration_quantiles(total: NoisedEventHistograms, shares: Floats) -> Floats | None:
    """Return the durations below which these shares of the rows lie, unless noise hides them."""
    clear = _keep_clear_bins(total.by_duration[1:], math.sqrt(total.noise_variance))
    if not clear.any():
        return None
    ends = _DURATION_ENDS[1:][clear > 0]
    shares_so_far = np.append(0, clear[clear > 0].cumsum() / clear.sum())
    return np.asarray(np.interp(shares, shares_so_far, np.append(ends[0] / 2, ends)))


def build_constant_rates(
    task: Task, mean_events: float, rows: int, durations: Floats
) -> EventRates:
    """Return one rate for all times. `durations` are evenly spaced quantiles of the rows' own."""
    rate = mean_events / float(durations.mean())
    if task == "counts":
        return EventRates(task, mean_events, rates=(rate,))
    # At a constant rate, an interval's events follow its time at risk, so that is divided evenly.
    time_at_risk = np.minimum(durations[:, None], durations).mean(0)
    intervals = count_intervals(mean_events * rows, MOST_INTERVALS)
    shares = np.arange(1, intervals) / intervals
    cuts = np.interp(shares * time_at_risk[-1], np.append(0, time_at_risk), np.append(0, durations))
    return EventRates(
        task, mean_events, (rate,) * intervals, tuple(cuts.tolist()), float(durations[-1])
    )


def _keep_clear_bins(counts: NDArray[np.int64], deviation: float) -> NDArray[np.int64]:
    """Keep the highest bin and its run of clear neighbours. Far noise would spoil a mean."""
    peak = int(counts.argmax())
    if counts[peak] < CLEAR_PEAK * deviation:
        return np.zeros_like(counts)
    is_clear = counts > CLEAR_NEIGHBOUR * deviation
    runs = (~is_clear).cumsum()
    return np.where(is_clear & (runs == runs[peak]), counts, 0)
