"""This module computes a basis's functions, for training, for predictions and for exports."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from dsbo_node.data.basis.basis import Basis, BasisColumn

SOFT_CLIP = 5.0  # No standard score counts for more than this, so a far cell cannot bend a fit.
# This is added to a level's variance before it is scaled for pairs, so rare levels stay small.
LEVEL_VARIANCE_FLOOR = 0.02
ROWS_AT_ONCE = 256  # The products of so many rows stay in the processor's cache.


class BasisExpansion(nn.Module):
    """This module maps features of the shape (rows, features) to (rows, `Basis.size`).

    It has no parameters, and its buffers follow from the basis, so its `state_dict` is empty. It
    first computes "sources": a 1, the features and the cosines. Each function is then the product
    of two sources and a scale.
    """

    numbers: Tensor
    knots: Tensor
    ranks: Tensor
    slopes: Tensor
    clip_factors: Tensor
    cosine_numbers: Tensor
    cosine_rates: Tensor
    centres: Tensor
    first_sources: Tensor
    second_sources: Tensor
    scales: Tensor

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
        for arrays, dtype in ((positions, torch.int64), (values, torch.get_default_dtype())):
            for name, array in arrays.items():
                self.register_buffer(name, torch.as_tensor(array, dtype=dtype), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        # With the rows on the last axis, choosing a function copies one block of memory.
        by_feature = features.T
        clipped = by_feature / (1 + self.clip_factors * by_feature.square()).sqrt()
        parts = [torch.ones_like(by_feature[:1]), clipped]
        if len(self.numbers):
            ranks = self._interpolate_ranks(by_feature[self.numbers])
            parts.append(math.sqrt(2) * (ranks[self.cosine_numbers] * self.cosine_rates).cos())
        sources = torch.cat(parts) - self.centres
        first = sources.index_select(0, self.first_sources)
        return first.mul_(sources.index_select(0, self.second_sources)).mul_(self.scales).T

    def expand(self, features: Tensor) -> Tensor:
        """Return the functions of any number of rows, without much memory beyond the result."""
        expanded = features.new_empty(len(features), self.size)
        for start in range(0, len(features), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            expanded[rows] = self(features[rows])
        return expanded

    def find_segments(self, scores: Tensor) -> Tensor:
        """Return the position of the last knot that is at most each score."""
        return torch.searchsorted(self.knots, scores, right=True) - 1

    def _interpolate_ranks(self, scores: Tensor) -> Tensor:
        """Return the ranks of standard scores of the shape (numbers, rows)."""
        within = torch.maximum(scores, self.knots[:, :1]).contiguous()
        segments = self.find_segments(within)
        beyond_knot = within - self.knots.gather(1, segments)
        return self.ranks.gather(1, segments) + beyond_knot * self.slopes.gather(1, segments)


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
