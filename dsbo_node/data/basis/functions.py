"""This module computes a basis's functions, in NumPy. `expansion` does the same in torch."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsbo_node.data.basis.basis import Basis, BasisColumn

SOFT_CLIP = 5.0  # No standard score counts for more than this, so a far cell cannot bend a fit.
# This is added to a level's variance before it is scaled for pairs, so rare levels stay small.
LEVEL_VARIANCE_FLOOR = 0.02


class BasisFunctions:
    """This maps features of the shape (rows, features) to (rows, `Basis.size`).

    It first computes "sources": a 1, the features and the cosines. Each function is then the
    product of two sources and a scale. A subclass can compute that with another array library.
    """

    library: Any = np
    numbers: Any
    knots: Any
    ranks: Any
    slopes: Any
    clip_factors: Any
    cosine_numbers: Any
    cosine_rates: Any
    centres: Any
    first_sources: Any
    second_sources: Any
    scales: Any

    def __init__(self, basis: Basis) -> None:
        super().__init__()
        self.size = basis.size
        curved = [column for column in basis.columns if column.degree]
        feature_count = sum(len(column.features) for column in basis.columns)
        clip_factors = np.zeros(feature_count)
        centres = np.zeros(1 + feature_count + sum(column.degree for column in curved))
        sources_by_column = []
        next_cosine = 1 + feature_count
        for column in basis.columns:
            sources = [1 + feature for feature in column.features]
            sources += range(next_cosine, next_cosine + column.degree)
            next_cosine += column.degree
            sources_by_column.append(sources)
            if not basis.is_linear:
                clip_factors[column.features] = column.is_number / SOFT_CLIP**2
                centres[sources] = _compute_centres(column)

        first, second, scales = _list_products(basis, sources_by_column)
        knots, ranks, slopes = _tabulate_ranks(curved)
        frequencies = [k for column in curved for k in range(1, column.degree + 1)]
        positions = {
            "numbers": [column.features[0] for column in curved],
            "cosine_numbers": np.repeat(range(len(curved)), [column.degree for column in curved]),
            "first_sources": first,
            "second_sources": second,
        }
        values = {
            "knots": knots,
            "ranks": ranks,
            "slopes": slopes,
            "clip_factors": clip_factors[:, None],
            "cosine_rates": math.pi * np.array(frequencies)[:, None],
            "centres": centres[:, None],
            "scales": (scales * basis.scales)[:, None],
        }
        for arrays, dtype in ((positions, np.int64), (values, np.float64)):
            for name, array in arrays.items():
                self._keep(name, np.asarray(array, dtype))

    def forward(self, features: Any) -> Any:
        library = self.library
        # With the rows on the last axis, choosing a function copies one block of memory.
        by_feature = features.T
        clipped = by_feature / library.sqrt(1 + self.clip_factors * library.square(by_feature))
        parts = [library.ones_like(by_feature[:1]), clipped]
        if len(self.numbers):
            ranks = self._interpolate_ranks(by_feature[self.numbers])
            parts.append(math.sqrt(2) * library.cos(ranks[self.cosine_numbers] * self.cosine_rates))
        sources = library.concat(parts) - self.centres
        functions = self._take_rows(sources, self.first_sources)
        functions *= self._take_rows(sources, self.second_sources)
        functions *= self.scales
        return functions.T

    def find_segments(self, scores: Any) -> Any:
        """Return the position of the last knot that is at most each score."""
        pairs = zip(self.knots, scores, strict=True)
        return np.array([knots.searchsorted(own, "right") for knots, own in pairs]) - 1

    def _interpolate_ranks(self, scores: Any) -> Any:
        """Return the ranks of standard scores of the shape (numbers, rows)."""
        within = self.library.maximum(scores, self.knots[:, :1])
        segments = self.find_segments(within)
        knots, ranks, slopes = (
            self._take_in_each_row(table, segments)
            for table in (self.knots, self.ranks, self.slopes)
        )
        return ranks + (within - knots) * slopes

    def _keep(self, name: str, array: NDArray[Any]) -> None:
        setattr(self, name, array)

    def _take_rows(self, values: Any, rows: Any) -> Any:
        return values[rows]

    def _take_in_each_row(self, values: Any, positions: Any) -> Any:
        return np.take_along_axis(values, positions, axis=1)


def _compute_centres(column: BasisColumn) -> list[float]:
    """Return the mean of each of the column's functions. A standard score's is taken to be 0."""
    if not column.is_number:
        return column.shares
    angles = np.pi * np.outer(np.arange(1, column.degree + 1), column.ranks)
    return [0.0, *(math.sqrt(2) * np.cos(angles) @ np.array(column.shares))]


def _tabulate_ranks(curved: list[BasisColumn]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each number's knots, ranks and slopes, padded to one length with its last knot."""
    length = max((len(column.knots) for column in curved), default=0)
    knots, ranks, slopes = np.zeros((3, len(curved), length))
    for row, column in enumerate(curved):
        count = len(column.knots)
        knots[row] = np.pad(column.knots, (0, length - count), "edge")
        ranks[row] = np.pad(column.ranks, (0, length - count), "edge")
        slopes[row, : count - 1] = np.diff(column.ranks) / np.diff(column.knots)
    return knots, ranks, slopes


def _list_products(
    basis: Basis, sources_by_column: list[list[int]]
) -> tuple[list[int], list[int], list[float]]:
    """Return the two sources and the scale of each function. Source 0 is the constant 1."""
    first = [0, *(source for sources in sources_by_column for source in sources)]
    second = [0] * len(first)
    scales = [1.0] * len(first)

    def list_factors(position: int, count: int) -> list[tuple[int, float]]:
        column, sources = basis.columns[position], sources_by_column[position]
        return [(sources[at], find_factor_scale(column, at)) for at in column.factors[:count]]

    for pair in basis.pairs:
        second_factors = list_factors(pair.second, pair.second_factors)
        for first_source, first_scale in list_factors(pair.first, pair.first_factors):
            for second_source, second_scale in second_factors:
                first.append(first_source)
                second.append(second_source)
                scales.append(first_scale * second_scale)
    return first, second, scales


def find_factor_scale(column: BasisColumn, position: int) -> float:
    """Return what gives one of the column's functions a variance of about 1 within a pair."""
    if column.is_number:
        return 1.0
    share = column.shares[position]
    return 1 / math.sqrt(share * (1 - share) + LEVEL_VARIANCE_FLOOR)
