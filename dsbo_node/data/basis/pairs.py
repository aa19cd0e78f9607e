"""Sites agree on the pairs of columns that get a surface, and on how fine each surface is.

Each site fits curves to its own training rows, and keeps that fit to itself. It sends the sums of
its residuals times the products of two columns' factors, and the variances of those sums. Where a
total is large beside its deviation, curves alone miss something.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.data.basis.basis import Basis, BasisPair
from dsbo_node.data.basis.expansion import BasisExpansion
from dsbo_node.data.minimum_row_counts import ROWS_FOR_ANY_FEATURES
from dsbo_node.summaries.basis import ResidualProducts

MOST_ROWS = 8192  # A site uses at most so many of its rows.
MOST_FACTORS = 24  # of one column
FACTORS_OF_ALL_COLUMNS = 400
MOST_FITTED_FUNCTIONS = 1200  # A table whose columns need more than this gets no pairs.
MOST_CLASSES = 3  # Residuals are taken for the commonest classes, each against the rest.
FIT_PENALTY = 0.3
NEWTON_STEPS = 5
MOST_PAIR_WEIGHTS = 1000
MOST_PAIRS = 100
# A product counts by how far its sum is beyond this many deviations, and a pair needs the total.
SMALLEST_THRESHOLD = 1.1
SMALLEST_EVIDENCE = 2.0
LARGEST_CHANCE_SCORE = 3.6  # A pair needs a product whose sum is beyond so many deviations.
GROWTH = 1.2  # A surface gets this many times the factors for which there is evidence.


@dataclass(frozen=True)
class PairSearch:
    """This searches the pairs of a basis that has only curves.

    Attributes:
        classes: The classes whose residuals count. A regression has none.
    """

    curves: Basis
    classes: tuple[int, ...]

    @classmethod
    def for_class_counts(cls, curves: Basis, rows_by_class: tuple[int, ...]) -> "PairSearch":
        commonest_first = np.argsort([-rows for rows in rows_by_class], kind="stable").tolist()
        return cls(curves, tuple(commonest_first[: 1 if len(rows_by_class) == 2 else MOST_CLASSES]))

    @property
    def is_possible(self) -> bool:
        """This says whether the table has pairs, and is narrow enough for a search."""
        has_room = len(self._list_fitted_functions()) <= MOST_FITTED_FUNCTIONS
        return has_room and 2 <= len(self.curves.columns) <= FACTORS_OF_ALL_COLUMNS

    def measure(self, features: Tensor, targets: Tensor) -> ResidualProducts:
        """Return one site's sums, from its training rows.

        They are zero at a small site, whose rows they would give away, and whose fit says little.
        """
        if len(features) < ROWS_FOR_ANY_FEATURES:
            zeros = np.zeros(max(len(self.classes), 1) * len(self._products), np.float32)
            return ResidualProducts(zeros, zeros, residual_squares=0.0, target_squares=0.0)
        rows = torch.linspace(0, len(features) - 1, min(len(features), MOST_ROWS)).long()
        functions = self._expansion.expand(features[rows])
        fitted = self._list_fitted_functions()
        design = functions[:, fitted]
        penalties = FIT_PENALTY * torch.from_numpy(self.curves.frequencies[fitted]) ** 2
        if len(design) < len(fitted):
            design, penalties = _reduce_to_span_of_rows(design, penalties)
        factors = functions[:, [at for column in self._list_factors() for at in column]]
        squares = factors.square()
        products = torch.from_numpy(self._products)

        outcomes = [targets[rows] == label for label in self.classes] or [targets[rows]]
        sums, variances = [], []
        unexplained = explainable = 0.0
        optimism = 1.0 if self.classes else _estimate_optimism(design, penalties)
        for outcome in outcomes:
            outcome = outcome.to(design)
            residuals = _fit_residuals(design, outcome, penalties, bool(self.classes))[:, None]
            sums.append((factors.T @ (factors * residuals)).take(products))
            variances.append((squares.T @ (squares * residuals.square())).take(products))
            spread = float((outcome - outcome.mean()).square().sum())
            unexplained += min(float(residuals.square().sum()) * optimism, spread)
            explainable += spread
        return ResidualProducts(
            sums=torch.cat(sums).float().numpy(),
            variances=torch.cat(variances).float().numpy(),
            residual_squares=unexplained,
            target_squares=explainable,
        )

    def choose(self, total: ResidualProducts, train_rows: int, outputs: int) -> list[BasisPair]:
        """Return the pairs with the most evidence, in that order, from all sites' sums."""
        counts = [len(column) for column in self._list_factors()]
        edges = [0, *accumulate(counts)]
        squared_scores = total.sums.astype(np.float64) ** 2 / np.maximum(total.variances, 1e-12)
        scores = np.zeros((edges[-1], edges[-1]))
        scores.put(self._products, np.sqrt(squared_scores.reshape(-1, len(self._products)).mean(0)))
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
    def _expansion(self) -> BasisExpansion:
        return BasisExpansion(self.curves)

    @cached_property
    def _products(self) -> NDArray[np.int64]:
        """These are the flat positions, among all factors by all, of those that pairs may have."""
        counts = [len(column) for column in self._list_factors()]
        column_of = np.repeat(range(len(counts)), counts)
        return np.flatnonzero(column_of[:, None] < column_of)

    def _list_factors(self) -> list[list[int]]:
        """Return the positions in the basis of each column's candidate factors."""
        most = min(MOST_FACTORS, FACTORS_OF_ALL_COLUMNS // len(self.curves.columns))
        return [
            [term.span.start + at for at in column.factors[:most]]
            for column, term in zip(self.curves.columns, self.curves.terms[1:], strict=True)
        ]

    def _list_fitted_functions(self) -> list[int]:
        """Return the functions of a site's own fit, which need be no finer than the factors."""
        finest = min(MOST_FACTORS, FACTORS_OF_ALL_COLUMNS // max(len(self.curves.columns), 1))
        return list(np.flatnonzero(self.curves.frequencies <= max(finest, 1)))


def _reduce_to_span_of_rows(design: Tensor, penalties: Tensor) -> tuple[Tensor, Tensor]:
    """Return a square design and its penalties, which give the same fit to the same rows."""
    triangle = torch.linalg.qr((design / penalties.sqrt().to(design)).T, mode="r").R
    return triangle.T, penalties.new_ones(len(design))


def _estimate_optimism(design: Tensor, penalties: Tensor) -> float:
    """Return how many times larger a least-squares fit's errors are on new rows than on its own.

    This is the estimate of generalised cross-validation.
    """
    gram = (design.T @ design).double()
    degrees_of_freedom = float(torch.linalg.solve(gram + penalties.diag(), gram).trace())
    return 1 / max(1 - degrees_of_freedom / len(design), 1e-6) ** 2


def _fit_residuals(design: Tensor, outcome: Tensor, penalties: Tensor, is_class: bool) -> Tensor:
    """Return the residuals of a penalised least-squares fit, or of a logistic one for a class."""
    weights = penalties.new_zeros(design.shape[1])
    predicted = torch.full_like(outcome, 0.5 if is_class else 0.0)
    for _ in range(NEWTON_STEPS if is_class else 1):
        weighted = design * (predicted * (1 - predicted))[:, None] if is_class else design
        hessian = (design.T @ weighted).double() + penalties.diag()
        gradient = (design.T @ (predicted - outcome)).double() + penalties * weights
        weights -= torch.linalg.solve(hessian, gradient)
        scores = design @ weights.to(design)
        predicted = scores.sigmoid() if is_class else scores
    return outcome - predicted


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
