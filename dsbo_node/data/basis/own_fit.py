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

MOST_ROWS = 8192  # A site uses at most so many of its rows.
MOST_FACTORS = 24  # of one column
FACTORS_OF_ALL_COLUMNS = 400
MOST_FITTED_FUNCTIONS = 1200
MOST_CLASSES = 3  # Residuals are taken for the commonest classes, each against the rest.
FIT_PENALTY = 0.3
NEWTON_STEPS = 5


@dataclass(frozen=True)
class SiteCurveFit:
    """This is what a site's own curves leave unexplained.

    Attributes:
        features: The rows that were fitted.
        functions: Their functions in the basis.
        groups: The number of each row's group, from 0 on, if any rows belong together.
        residuals: They have the shape (outcomes, rows). An outcome is a class, or the target.
        variances: The variance of each residual, if the curves were right.
        residual_squares: The sum of the squared residuals. For a regression, it is raised to what
            new rows would have.
        target_squares: The sum of the outcomes' squared deviations from their means.
        is_of_classes: Whether the outcomes are classes.
    """

    features: Tensor
    functions: Tensor
    groups: Tensor | None
    residuals: Tensor
    variances: Tensor
    residual_squares: float
    target_squares: float
    is_of_classes: bool


def choose_classes(rows_by_class: tuple[int, ...]) -> tuple[int, ...]:
    """Return the classes whose residuals count. A regression has none."""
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

    outcomes = torch.stack([targets == label for label in classes] or [targets]).to(design)
    predicted = torch.stack([_fit(design, each, penalties, bool(classes)) for each in outcomes])
    residuals = outcomes - predicted
    optimism = 1.0 if classes else _estimate_optimism(design, penalties)
    spreads = (outcomes - outcomes.mean(1, keepdim=True)).square().sum(1)
    return SiteCurveFit(
        features=features,
        functions=functions,
        groups=own_groups,
        residuals=residuals,
        variances=predicted * (1 - predicted) if classes else residuals.square(),
        residual_squares=float((residuals.square().sum(1) * optimism).clamp_max(spreads).sum()),
        target_squares=float(spreads.sum()),
        is_of_classes=bool(classes),
    )


def _find_fitted(curves: Basis) -> np.ndarray:
    return curves.frequencies <= count_factors(curves)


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


def _fit(design: Tensor, outcome: Tensor, penalties: Tensor, is_class: bool) -> Tensor:
    """Return the predictions of a penalised least-squares fit, or of a logistic one for a class."""
    weights = penalties.new_zeros(design.shape[1])
    predicted = torch.full_like(outcome, 0.5 if is_class else 0.0)
    for _ in range(NEWTON_STEPS if is_class else 1):
        weighted = design * (predicted * (1 - predicted))[:, None] if is_class else design
        hessian = (design.T @ weighted).double() + penalties.diag()
        gradient = (design.T @ (predicted - outcome)).double() + penalties * weights
        weights -= torch.linalg.solve(hessian, gradient)
        scores = design @ weights.to(design)
        predicted = scores.sigmoid() if is_class else scores
    return predicted
