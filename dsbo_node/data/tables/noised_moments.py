"""A site's means and variances under `privacy`, from noised counts of its training rows.

Nothing is known of a column beforehand, so it is measured in three steps:

1. A histogram of the values' sizes gives their order of magnitude, and how many are zero.
2. A bisection within that magnitude finds the median of the values that are not zero.
3. A histogram of their distances from that median gives their spread.

If noise misleads the bisection, the distances come out larger, so a scale errs on the wide side.
No step depends on other sites, except through the columns' kinds, so a restart repeats it free.
"""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from dsbo_node.privacy.accounting import BISECTIONS, Use
from dsbo_node.privacy.curator import Curator
from dsbo_node.summaries.tables import Moments

Values = NDArray[np.float64]

# A count is believed if it passes so many deviations of its noise. A false size would spoil a
# column, so that must be rarer than a false distance, which is at most a few times too large.
CLEAR_SIZE, CLEAR_DISTANCE = 5.0, 4.0
ROWS_PER_DEVIATION = 28  # a size that a quarter of the rows have is then seen 39 times in 40

_SIZES = np.append(0, 4.0 ** np.arange(-16, 34))  # the upper edges of the first histogram's bins
# The middles of the second histogram's bins, as shares of the magnitude. The bisection cannot tell
# the first bin's values from the median.
_DISTANCES = np.append(0, 2.0 ** np.arange(3 - BISECTIONS, 2))


def rows_needed(curator: Curator, columns: int) -> int:
    """Give the training rows that a site needs in order to measure so many columns."""
    return math.ceil(ROWS_PER_DEVIATION * curator.deviation_of_counts(Use.RANGES, columns))


def noised_moments(curator: Curator, columns: Mapping[str, Values]) -> dict[str, Moments]:
    """Give each column's count, mean and sum of squared gaps from the mean.

    A column is left out if the noise hides all of its values.
    """
    filled = {name: values[~np.isnan(values)] for name, values in columns.items()}
    sizes = dict(zip(filled, _count_sizes(curator, filled), strict=True))
    moments = {name: Moments(round(own[0]), 0.0, 0.0) for name, own in sizes.items() if own[0]}
    magnitudes = {name: _SIZES[own > 0][-1] for name, own in sizes.items() if own[1:].any()}
    if not magnitudes:
        return moments
    shares = {name: filled[name][filled[name] != 0] / size for name, size in magnitudes.items()}
    medians = _bisect_medians(curator, shares)
    deviation = curator.deviation_of_counts(Use.MOMENTS, len(shares))
    for name, median, distances in zip(
        shares, medians, _count_distances(curator, shares, medians), strict=True
    ):
        zeros, others = sizes[name][0], sizes[name][1:].sum()
        others = max(others, distances[distances > CLEAR_DISTANCE * deviation].sum())
        count = zeros + others
        squares = _sum_squares(distances, deviation, others) + median**2 * others * zeros / count
        mean, size = median * others / count, magnitudes[name]
        moments[name] = Moments(round(count), float(mean * size), float(squares * size**2))
    return moments


def _count_sizes(curator: Curator, columns: Mapping[str, Values]) -> Values:
    """Give a histogram for each column, with zero for the counts that noise could have made."""
    counts = [
        np.bincount(_SIZES[:-1].searchsorted(np.abs(values)), minlength=len(_SIZES))
        for values in columns.values()
    ]
    noised = curator.noised_counts(Use.RANGES, np.array(counts), [*columns])
    is_clear = noised > CLEAR_SIZE * curator.deviation_of_counts(Use.RANGES, len(columns))
    return np.where(is_clear, noised, 0)


def _bisect_medians(curator: Curator, columns: Mapping[str, Values]) -> Values:
    """Search between −1 and 1, by how many more values lie above a guess than below it."""
    guesses = np.zeros(len(columns))
    for number in range(BISECTIONS):
        pairs = zip(columns.values(), guesses, strict=True)
        excess = np.array([np.sign(values - guess).sum() for values, guess in pairs])
        noised = curator.noised_counts(Use.MEDIANS, excess, [*columns], number)
        guesses += np.where(noised > 0, 0.5, -0.5) / 2**number
    return guesses


def _count_distances(curator: Curator, columns: Mapping[str, Values], medians: Values) -> Values:
    edges = _DISTANCES[1:] / math.sqrt(2)
    counts = [
        np.bincount(edges.searchsorted(np.abs(values - median)), minlength=len(_DISTANCES))
        for values, median in zip(columns.values(), medians, strict=True)
    ]
    return curator.noised_counts(Use.MOMENTS, np.array(counts), [*columns])


def _sum_squares(distances: Values, deviation: float, rows: float) -> float:
    """Estimate the sum of the squared distances from their noised histogram.

    Far values may be spread too thinly for any one bin to be clear. All bins beyond some distance
    may still be clear together, and those rows count with at least that distance.
    """
    clear = np.where(distances > CLEAR_DISTANCE * deviation, distances, 0)
    beyond = distances[::-1].cumsum()[::-1]
    bins_beyond = np.arange(len(distances), 0, -1)
    clear_beyond = np.where(beyond > CLEAR_DISTANCE * deviation * np.sqrt(bins_beyond), beyond, 0)
    if not clear.any():  # so the values are not close together
        return rows / 4
    return float(max(clear @ _DISTANCES**2, (clear_beyond * _DISTANCES**2).max()))
