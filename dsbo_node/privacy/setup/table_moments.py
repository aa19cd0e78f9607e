"""A private site estimates its columns' means and variances from noised counts of training rows.

Nothing is known of a column beforehand, so it is measured in three steps:

1. A histogram of the values' sizes gives their order of magnitude, and how many cells are zero
   or empty.
2. A bisection within that magnitude finds the median of the values that are not zero.
3. A histogram of their distances from that median gives their spread.

If noise misleads the bisection, the distances come out larger, so a scale errs on the wide side.
No step depends on other sites, except through the columns' kinds, so a restart repeats it free.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from dsbo_node.privacy.budget import PrivacyBudget
from dsbo_node.privacy.planning import BISECTIONS
from dsbo_node.summaries.disclosure import ReleaseKind
from dsbo_node.summaries.table_statistics import NumberStatistics

FloatArray = NDArray[np.float64]

# A count is believed if it passes so many deviations of its noise. A false size would spoil a
# column, so that must be rarer than a false distance, which is at most a few times too large.
CLEAR_SIZE = 5.0
CLEAR_DISTANCE = 4.0
# With this many rows for each deviation, a size that a quarter of them have is seen 39 times in 40.
ROWS_PER_DEVIATION = 28

# These are the upper edges of the first histogram's bins.
_SIZES = np.append(0, 4.0 ** np.arange(-16, 34))
# These are the middles of the second histogram's bins, as shares of the magnitude. The bisection
# cannot tell the first bin's values from the median.
_DISTANCES = np.append(0, 2.0 ** np.arange(3 - BISECTIONS, 2))


def count_rows_needed(budget: PrivacyBudget, columns: int) -> int:
    """Return how many training rows a site needs in order to measure so many columns."""
    deviation = budget.compute_count_deviation(ReleaseKind.RANGES, columns)
    return math.ceil(ROWS_PER_DEVIATION * deviation)


def release_moments(
    budget: PrivacyBudget, columns: Mapping[str, FloatArray]
) -> dict[str, NumberStatistics]:
    """Estimate each column's numbers of filled and empty cells, mean and squared deviations.

    A column is left out if the noise hides all of its values.
    """
    filled = {name: values[~np.isnan(values)] for name, values in columns.items()}
    counts = _release_sizes(budget, columns)
    sizes = dict(zip(columns, counts[:, :-1], strict=True))
    missing = dict(zip(columns, counts[:, -1].tolist(), strict=True))
    moments = _release_moments_of_filled(budget, filled, sizes)
    return {name: replace(own, missing=round(missing[name])) for name, own in moments.items()}


def _release_moments_of_filled(
    budget: PrivacyBudget, filled: Mapping[str, FloatArray], sizes: Mapping[str, FloatArray]
) -> dict[str, NumberStatistics]:
    moments, magnitudes = {}, {}
    for name, histogram in sizes.items():
        if histogram[0]:
            moments[name] = NumberStatistics(round(histogram[0]), 0.0, 0.0)
        if histogram[1:].any():
            magnitudes[name] = _SIZES[histogram > 0][-1]
    if not magnitudes:
        return moments

    scaled = {name: filled[name][filled[name] != 0] / size for name, size in magnitudes.items()}
    medians = _release_medians(budget, scaled)
    distances = _release_distances(budget, scaled, medians)
    deviation = budget.compute_count_deviation(ReleaseKind.MOMENTS, len(scaled))
    for name, median, own_distances in zip(scaled, medians, distances, strict=True):
        moments[name] = _estimate_moments(
            sizes=sizes[name],
            magnitude=magnitudes[name],
            median=median,
            distances=own_distances,
            deviation=deviation,
        )
    return moments


def _release_sizes(budget: PrivacyBudget, columns: Mapping[str, FloatArray]) -> FloatArray:
    """Return a histogram for each column, with zero for the counts that noise could have made.

    A last bin counts the empty cells, so each row is in exactly one bin.
    """
    counts = []
    for values in columns.values():
        bins = np.where(np.isnan(values), len(_SIZES), _SIZES[:-1].searchsorted(np.abs(values)))
        counts.append(np.bincount(bins, minlength=len(_SIZES) + 1))
    noised = budget.release_counts(ReleaseKind.RANGES, np.array(counts), list(columns))
    deviation = budget.compute_count_deviation(ReleaseKind.RANGES, len(columns))
    return np.where(noised > CLEAR_SIZE * deviation, noised, 0)


def _release_medians(budget: PrivacyBudget, columns: Mapping[str, FloatArray]) -> FloatArray:
    """Search between −1 and 1, by how many more values lie above a guess than below it."""
    guesses = np.zeros(len(columns))
    for number in range(BISECTIONS):
        pairs = zip(columns.values(), guesses, strict=True)
        excess = np.array([np.sign(values - guess).sum() for values, guess in pairs])
        noised = budget.release_counts(ReleaseKind.MEDIANS, excess, list(columns), number)
        guesses += np.where(noised > 0, 0.5, -0.5) / 2**number
    return guesses


def _release_distances(
    budget: PrivacyBudget, columns: Mapping[str, FloatArray], medians: FloatArray
) -> FloatArray:
    """Return, for each column, a histogram of its values' distances from its median."""
    edges = _DISTANCES[1:] / math.sqrt(2)
    counts = [
        np.bincount(edges.searchsorted(np.abs(values - median)), minlength=len(_DISTANCES))
        for values, median in zip(columns.values(), medians, strict=True)
    ]
    return budget.release_counts(ReleaseKind.MOMENTS, np.array(counts), list(columns))


def _estimate_moments(
    sizes: FloatArray, magnitude: float, median: float, distances: FloatArray, deviation: float
) -> NumberStatistics:
    """Combine one column's three releases. `deviation` is that of the noise on `distances`."""
    zeros = sizes[0]
    others = max(sizes[1:].sum(), distances[distances > CLEAR_DISTANCE * deviation].sum())
    count = zeros + others
    squares = _sum_squares(distances, deviation, others) + median**2 * others * zeros / count
    mean = median * others / count
    return NumberStatistics(round(count), float(mean * magnitude), float(squares * magnitude**2))


def _sum_squares(distances: FloatArray, deviation: float, rows: float) -> float:
    """Estimate the sum of the squared distances from their noised histogram.

    Far values may be spread too thinly for any one bin to be clear. All bins beyond some distance
    may still be clear together, and those rows count with at least that distance.
    """
    clear = np.where(distances > CLEAR_DISTANCE * deviation, distances, 0)
    if not clear.any():  # The values are then not close together.
        return rows / 4
    beyond = distances[::-1].cumsum()[::-1]
    bins_beyond = np.arange(len(distances), 0, -1)
    clear_beyond = np.where(beyond > CLEAR_DISTANCE * deviation * np.sqrt(bins_beyond), beyond, 0)
    return float(max(clear @ _DISTANCES**2, (clear_beyond * _DISTANCES**2).max()))
