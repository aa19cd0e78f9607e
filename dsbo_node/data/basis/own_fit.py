"""Each site fits curves to its own training rows, to learn what such curves miss.

The fit and its residuals stay at the site. `pairs` and `fine_detail` send sums over them.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.data.basis.basis import Basis
from dsbo_node.data.basis.expansion import BasisExpansion
from dsbo_node.data.basis.residuals import Residuals, fit_classes, fit_number, fit_rate
from dsbo_node.data.event_rates import EventRates

MOST_ROWS = 8192  # A site uses at most so many of its rows.
MOST_FACTORS = 24  # of one column
FACTORS_OF_ALL_COLUMNS = 400
MOST_FITTED_FUNCTIONS = 1200
MOST_CLASSES = 3  # Residuals are taken for the commonest classes, each against the rest.
FIT_PENALTY = 0.3


@dataclass(frozen=True)
class SiteCurveFit:
    """This is what a site's own curves leave unexplained.

    Attributes:
        features: The rows that were fitted.
        functions: Their functions in the basis.
        groups: The number of each row's group, from 0 on, if any rows belong together.
    """

    features: Tensor
    functions: Tensor
    groups: Tensor | None
    residuals: Residuals


def choose_classes(rows_by_class: tuple[int, ...]) -> tuple[int, ...]:
    """Return the classes whose residuals count. A numeric target has none."""
    commonest_first = np.argsort([-rows for rows in rows_by_class], kind="stable").tolist()
    return tuple(commonest_first[: 1 if len(rows_by_class) == 2 else MOST_CLASSES])


def count_factors(curves: Basis) -> int:
    """Return how many cosines of each column are fitted, and may be factors of its pairs."""
    return min(MOST_FACTORS, FACTORS_OF_ALL_COLUMNS // max(len(curves.columns), 1))


def is_narrow_enough(curves: Basis) -> bool:
    """Say whether a site can afford the fit."""
    return count_factors(curves) > 0 and _find_fitted(curves).sum() <= MOST_FITTED_FUNCTIONS


def fit_own_curves(
    curves: Basis,
    classes: tuple[int, ...],
    features: Tensor,
    targets: Tensor,
    *,
    rates: EventRates | None = None,
    groups: NDArray[np.int64] | None = None,
    min_rows: int = 0,
) -> SiteCurveFit:
    """Fit a site's training rows. A feature that fewer than `min_rows` vary in is made constant."""
    rows = torch.linspace(0, len(features) - 1, min(len(features), MOST_ROWS)).long()
    features, targets = features[rows], targets[rows]
    own_groups = None
    if groups is not None:
        _, own_groups = torch.from_numpy(groups)[rows].unique(return_inverse=True)
    usual = features.median(0).values
    features = torch.where((features != usual).sum(0) < min_rows, usual, features)
    functions = BasisExpansion(curves).expand(features)
    is_fitted = _find_fitted(curves)
    design = functions[:, is_fitted]
    penalties = FIT_PENALTY * torch.from_numpy(curves.frequencies[is_fitted]) ** 2
    if len(design) < design.shape[1]:
        design, penalties = _reduce_to_span_of_rows(design, penalties)

    if classes:
        residuals = fit_classes(design, penalties, torch.stack([targets == c for c in classes]))
    elif rates:
        residuals = fit_rate(design, penalties, targets, rates)
    else:
        residuals = fit_number(design, penalties, targets)
    return SiteCurveFit(features, functions, own_groups, residuals)


def _find_fitted(curves: Basis) -> np.ndarray:
    return curves.frequencies <= count_factors(curves)


def _reduce_to_span_of_rows(design: Tensor, penalties: Tensor) -> tuple[Tensor, Tensor]:
    """Return a square design and its penalties, which give the same fit to the same rows."""
    triangle = torch.linalg.qr((design / penalties.sqrt().to(design)).T, mode="r").R
    return triangle.T, penalties.new_ones(len(design))
