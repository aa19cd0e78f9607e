"""Sites agree on the pairs of columns that get a surface, and on how fine each surface is.

Each site sends the sums of its `SiteCurveFit`'s residuals times the products of two columns'
factors, and the variances of those sums. Where a total is large beside its deviation, curves miss
something.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.data.basis.basis import Basis, BasisColumn, BasisPair
from dsbo_node.data.basis.own_fit import SiteCurveFit, count_factors
from dsbo_node.summaries.basis import ResidualProducts

MOST_PAIR_WEIGHTS = 1000
MOST_PAIRS = 100
# A product counts by how far its sum is beyond this many deviations, and a pair needs the total.
SMALLEST_THRESHOLD = 1.1
SMALLEST_EVIDENCE = 2.0
LARGEST_CHANCE_SCORE = 3.6  # A pair needs a product whose sum is beyond so many deviations.
SMALLEST_OWN_SHARE = 0.3  # So much of a product's variance counts, whatever it repeats.
MODEL_VARIANCE_SHARE = 0.1  # The rest of a residual's variance is taken from its square.
GROWTH = 1.2  # A surface gets this many times the factors for which there is evidence.


@dataclass(frozen=True)
class PairSearch:
    """This searches the pairs of a basis that has only curves, for so many outcomes of a fit."""

    curves: Basis
    outcomes: int

    def measure(self, fit: SiteCurveFit | None) -> ResidualProducts:
        """Return one site's sums, which are zero if it has no fit."""
        if fit is None:
            zeros = np.zeros(self.outcomes * len(self._products), np.float32)
            return ResidualProducts(zeros, zeros, residual_squares=0.0, target_squares=0.0)
        factors = fit.functions[:, [at for column in self._list_factors() for at in column]]
        factors = factors @ self._decorrelation.to(factors)
        own = fit.residuals
        # Where a class is nearly certain, its tiny residuals all have one sign, and mean little.
        squares = torch.lerp(own.values.square(), own.variances, MODEL_VARIANCE_SHARE)
        by_outcome = [
            _sum_products(factors, residuals, variances).flatten(1)[:, self._products]
            for residuals, variances in zip(own.values, squares, strict=True)
        ]
        sums, variances = torch.cat(by_outcome, dim=1).float().numpy()
        return ResidualProducts(
            sums=sums,
            variances=variances,
            residual_squares=own.squares,
            target_squares=own.target_squares,
        )

    def choose(self, total: ResidualProducts, train_rows: int, outputs: int) -> list[BasisPair]:
        """Return the pairs with the most evidence, in that order, from all sites' sums."""
        counts = [len(column) for column in self._list_factors()]
        edges = [0, *accumulate(counts)]
        squared_scores = total.sums.astype(np.float64) ** 2 / np.maximum(total.variances, 1e-12)
        scores = np.zeros((edges[-1], edges[-1]))
        scores.put(self._products, np.sqrt(squared_scores.reshape(self.outcomes, -1).mean(0)))
        cumulative = {}
        for a, b in combinations(range(len(counts)), 2):
            own = scores[edges[a] : edges[a + 1], edges[b] : edges[b + 1]]
            if own.max() > LARGEST_CHANCE_SCORE:
                cumulative[a, b] = own.cumsum(0).cumsum(1)
        budget = min(MOST_PAIR_WEIGHTS / math.sqrt(outputs), train_rows / 3)
        threshold = SMALLEST_THRESHOLD
        while True:
            pairs = _choose_above(cumulative, threshold)
            if sum(pair.first_factors * pair.second_factors for pair in pairs) <= budget:
                return pairs
            # A pair without evidence now has none at a higher threshold either.
            cumulative = {(p.first, p.second): cumulative[p.first, p.second] for p in pairs}
            threshold *= 1.03

    @cached_property
    def _decorrelation(self) -> Tensor:
        """This matrix leaves of each factor what the column's earlier ones do not say.

        All cosines of a column that is mostly zero say whether it is zero. Their scores would
        otherwise count that many times.
        """
        count = count_factors(self.curves)
        blocks = []
        for column in self.curves.columns:
            covariance = _compute_covariance(column, column.factors[:count])
            covariance += (0.01 * covariance.diagonal().mean() + 1e-9) * np.eye(len(covariance))
            blocks.append(torch.from_numpy(np.linalg.inv(np.linalg.cholesky(covariance)).T))
        matrix: Tensor = torch.block_diag(*blocks)
        return matrix

    @cached_property
    def _products(self) -> NDArray[np.int64]:
        """These are the flat positions, among all factors by all, of those that pairs may have."""
        counts = [len(column) for column in self._list_factors()]
        column_of = np.repeat(range(len(counts)), counts)
        return np.flatnonzero(column_of[:, None] < column_of)

    def _list_factors(self) -> list[list[int]]:
        """Return the positions in the basis of each column's candidate factors."""
        most = count_factors(self.curves)
        return [
            [term.span.start + at for at in column.factors[:most]]
            for column, term in zip(self.curves.columns, self.curves.terms[1:], strict=True)
        ]


def _sum_products(factors: Tensor, residuals: Tensor, variances: Tensor) -> Tensor:
    """Return the sums of the residuals times each two factors, stacked on their variances.

    Where one factor is nearly constant on the rows that the other varies on, their product only
    repeats the other's curve. That part of it is left out.
    """
    squares = factors.square()
    weighted = squares * variances[:, None]
    overlaps = weighted.T @ factors
    slopes = overlaps / weighted.sum(0).clamp_min(1e-12)[:, None]
    repeated = slopes * (residuals @ factors)[:, None]
    sums = factors.T @ (factors * residuals[:, None]) - repeated - repeated.T
    whole = weighted.T @ squares
    own = whole - slopes * overlaps - (slopes * overlaps).T
    return torch.stack([sums, own.maximum(SMALLEST_OWN_SHARE * whole)])


def _compute_covariance(column: BasisColumn, factors: list[int]) -> NDArray[np.float64]:
    """Return the covariance of some of a column's functions, from its shares of rows."""
    shares = np.array(column.shares)
    if not column.is_number:
        own = shares[factors]
        return np.asarray(np.diag(own) - np.outer(own, own))
    if not column.degree:
        return np.ones((1, 1))
    cosines = np.cos(np.pi * np.outer(factors, column.ranks))
    return np.atleast_2d(np.cov(cosines, aweights=shares, ddof=0))


def _choose_above(
    cumulative: dict[tuple[int, int], NDArray[np.float64]], threshold: float
) -> list[BasisPair]:
    """Give each pair the first factors over which its scores pass the threshold by most."""
    found = []
    for (first, second), sums in cumulative.items():
        sizes = np.outer(np.arange(1, sums.shape[0] + 1), np.arange(1, sums.shape[1] + 1))
        evidence = sums - threshold * sizes
        best = np.unravel_index(evidence.argmax(), evidence.shape)
        if evidence[best] > SMALLEST_EVIDENCE:
            factors = np.minimum(sums.shape, np.round(GROWTH * (np.array(best) + 1))).astype(int)
            found.append((evidence[best], BasisPair(first, second, *factors.tolist())))
    found.sort(key=lambda each: -each[0])
    return [pair for _, pair in found[:MOST_PAIRS]]
