"""Private sites choose pairs of columns by noised sums of the residuals of a shared fit.

A site's own fit would let one row change every residual. So the sites first fit the curves roughly
together, by a few steps along noised gradients. Under those public weights, a row's residual
depends on no other row. Each site then releases the sums of its residuals times the products of two
columns' factors. Where a total stands out from its noise, curves alone miss something.

In both kinds of release, a row adds a clipped residual times a vector of clipped length.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.data.basis.basis import Basis, BasisPair
from dsbo_node.data.basis.expansion import BasisExpansion
from dsbo_node.data.basis.functions import find_factor_scale
from dsbo_node.data.event_rates import EventRates
from dsbo_node.privacy.budget import PrivacyBudget
from dsbo_node.privacy.planning import ROUGH_FIT_STEPS
from dsbo_node.privacy.setup.basis_scales import estimate_mean_square
from dsbo_node.privacy.setup.row_sums import release_row_sums
from dsbo_node.summaries.base import MergeFunction, join_all
from dsbo_node.summaries.disclosure import ReleaseKind
from dsbo_node.summaries.noised_basis import NoisedBasisSums

Floats = NDArray[np.float64]

MOST_ROWS = 2**15  # A site uses at most so many of its rows.
MOST_FUNCTIONS = 400  # A table whose curves need more than this gets no pairs.
MOST_FACTORS = 6  # of one column
FACTORS_OF_ALL_COLUMNS = 64
LARGEST_CLASS_RESIDUAL = 0.5
LARGEST_NUMBER_RESIDUAL = 0.3  # of a standardised target
# The rough fit's step is this over a bound on the loss's curvature, which few tables come near.
STEP_TIMES_CURVATURE = 3.0
MOMENTUM = 0.8
# A product counts by how far its squared score passes the threshold, and a pair needs the total.
THRESHOLD = 3.0
SMALLEST_EVIDENCE = 16.0
MOST_PAIR_WEIGHTS = 120


@dataclass(frozen=True)
class SiteRows:
    """These are one site's budget, and its training rows before their expansion."""

    budget: PrivacyBudget
    features: Tensor
    targets: Tensor


def agree_on_pairs(
    curves: Basis,
    sites: Sequence[SiteRows],
    label: int | None,
    merge: MergeFunction,
    rates: EventRates | None = None,
) -> list[BasisPair]:
    """Return the pairs for which there is evidence, with the strongest first.

    `label` is the class whose residuals count, against all others. A numeric target has none, and
    counts and survival have `rates`.
    """
    if curves.size > MOST_FUNCTIONS or not 2 <= len(curves.columns) <= FACTORS_OF_ALL_COLUMNS:
        return []
    search = _PairSearch(curves, label, rates)
    held = [_SiteResiduals(search, site) for site in sites]
    weights = velocity = np.zeros(curves.size)
    for number in range(ROUGH_FIT_STEPS):
        total = merge(join_all(site.release_gradient(weights, number) for site in held))
        if not total.rows:  # No site has the rows to pay for a search.
            return []
        step = search.step_size * total.sums / total.rows
        velocity = MOMENTUM * velocity + step
        weights = weights + MOMENTUM * velocity + step
    return search.choose(merge(join_all(site.release_products(weights) for site in held)))


class _PairSearch:
    """This holds what all sites know of the search. It reads no rows.

    Attributes:
        largest_residual: The size to which a residual is clipped.
        longest_row: The length to which a row of the curves' functions is clipped.
        step_size: What turns a mean of released gradients into a step.
        factors: The positions of the candidate factors among the curves' functions.
        factor_scales: What gives each of them a variance of about 1.
        column_of: Each factor's column.
        is_product: For each two factors, whether their product is released.
    """

    def __init__(self, curves: Basis, label: int | None, rates: EventRates | None = None) -> None:
        self.curves = curves
        self.label = label
        self.rates = rates
        self.largest_residual = LARGEST_NUMBER_RESIDUAL if label is None else LARGEST_CLASS_RESIDUAL
        self.longest_row = math.sqrt(estimate_mean_square(curves))
        curvature = self.longest_row**2 * (1.0 if label is None else 0.25)
        unit = self.largest_residual * self.longest_row
        self.step_size = unit * STEP_TIMES_CURVATURE / curvature

        most = min(MOST_FACTORS, FACTORS_OF_ALL_COLUMNS // len(curves.columns))
        self.factors, scales, columns = [], [], []
        for number, column in enumerate(curves.columns):
            for at in column.factors[:most]:
                position = curves.terms[1 + number].span.start + at
                self.factors.append(position)
                scales.append(find_factor_scale(column, at) / curves.scales[position])
                columns.append(number)
        self.factor_scales = np.array(scales)
        self.column_of = np.array(columns)
        self.is_product = self.column_of[:, None] < self.column_of

    def choose(self, total: NoisedBasisSums) -> list[BasisPair]:
        """Give each pair the first factors over which its scores pass the threshold by most."""
        # The rows vary too. Each adds a vector of at most length 1, which its products share.
        variance = total.noise_variance + total.rows / len(total.sums)
        if not variance:
            return []
        excess = np.zeros(self.is_product.shape)
        excess[self.is_product] = total.sums.astype(float) ** 2 / variance - THRESHOLD
        found = []
        for first, second in combinations(range(len(self.curves.columns)), 2):
            block = excess[np.ix_(self.column_of == first, self.column_of == second)]
            evidence = block.cumsum(0).cumsum(1)
            if evidence.max() > SMALLEST_EVIDENCE:
                i, j = np.unravel_index(evidence.argmax(), evidence.shape)
                found.append((evidence.max(), BasisPair(first, second, int(i) + 1, int(j) + 1)))
        pairs = []
        room = MOST_PAIR_WEIGHTS
        for _, pair in sorted(found, key=lambda each: -each[0]):
            if pair.first_factors * pair.second_factors <= room:
                pairs.append(pair)
                room -= pair.first_factors * pair.second_factors
        return pairs


class _SiteResiduals:
    """This makes one site's releases. To each of them, a row adds a vector of at most length 1.

    That holds under any curves and weights, since both come from other sites' word.
    """

    def __init__(self, search: _PairSearch, site: SiteRows) -> None:
        self._search = search
        self._budget = site.budget
        # Another start may agree on other curves, and must then not get the same noise.
        question = json.dumps([search.curves.to_json(), search.label])
        self._question = np.frombuffer(question.encode(), np.uint8)
        every = math.ceil(len(site.features) / MOST_ROWS)
        functions = BasisExpansion(search.curves).expand(site.features[::every])
        self._functions = functions.double().nan_to_num(0, 0, 0).numpy()
        self._lengths = np.linalg.norm(self._functions, axis=1)
        targets = site.targets[::every].numpy()
        self._outcomes = targets if search.label is None else targets == search.label
        if rates := search.rates:
            self._outcomes = targets[:, 0] / rates.scale
            self._usual_events = rates.compute_expected_events(targets[:, 1]) / rates.scale

    def release_gradient(self, weights: Floats, number: int) -> NoisedBasisSums:
        """Release the direction in which the curves' loss falls."""
        lengths = np.maximum(self._lengths, self._search.longest_row)
        exact = (self._clip_residuals(weights) / lengths) @ self._functions
        return self._release(ReleaseKind.ROUGH_FIT, exact, weights, number)

    def release_products(self, weights: Floats) -> NoisedBasisSums:
        search = self._search
        factors = self._functions[:, search.factors] * search.factor_scales
        squares = factors**2
        lengths = np.sqrt(((squares @ search.is_product) * squares).sum(1))
        usual_length = math.sqrt(search.is_product.sum())
        by_row = self._clip_residuals(weights) / np.maximum(lengths, usual_length / 2)
        exact = (factors.T @ (factors * by_row[:, None]))[search.is_product]
        return self._release(ReleaseKind.PAIRS, exact, weights, number=0)

    @np.errstate(all="ignore")
    def _clip_residuals(self, weights: Floats) -> Floats:
        """Return each row's residual over the largest one, between −1 and 1."""
        predicted = self._functions @ weights
        if self._search.label is not None:
            predicted = 1 / (1 + np.exp(-predicted))
        elif self._search.rates:
            predicted = self._usual_events * np.exp(predicted)
        residuals = (self._outcomes - predicted) / self._search.largest_residual
        return np.asarray(np.nan_to_num(residuals).clip(-1, 1))

    def _release(
        self, kind: ReleaseKind, exact: Floats, weights: Floats, number: int
    ) -> NoisedBasisSums:
        return release_row_sums(
            self._budget,
            kind,
            exact,
            rows=len(self._functions),
            sensitivity=1.0,
            number=number,
            query=(self._question, weights),
        )
