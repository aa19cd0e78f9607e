"""These penalised fits give a site's residuals. There is one for each kind of target."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dsbo_node.data.event_rates import EventRates

NEWTON_STEPS = 5
NEWTON_STEPS_FOR_RATES = 8
MOST_HALVINGS = 20  # of a step that overshoots


@dataclass(frozen=True)
class Residuals:
    """These are what a fit leaves unexplained. A residual is minus the slope of its loss.

    Attributes:
        values: They have the shape (outcomes, rows). An outcome is a class, or the target.
        variances: The variance of each, if the fit were right.
        dispersion: Those variances, over how far a residual moves with its row's score.
        squares: The sum of their squares. Except for classes, it is raised to what new rows have.
        target_squares: The sum of the outcomes' squared deviations from their means. For events,
            it is the sum of the loss's curvatures, so that `squares` over it is the dispersion.
    """

    values: Tensor
    variances: Tensor
    dispersion: float
    squares: float
    target_squares: float


def fit_classes(design: Tensor, penalties: Tensor, is_of_class: Tensor) -> Residuals:
    """Fit a logistic model to each class, against the rest. Those are the rows of `is_of_class`."""
    outcomes = is_of_class.to(design)
    predicted = torch.stack([_fit_logistic(design, penalties, each) for each in outcomes])
    residuals = outcomes - predicted
    spreads = _sum_squared_deviations(outcomes)
    return Residuals(
        values=residuals,
        variances=predicted * (1 - predicted),
        dispersion=1.0,
        squares=float(residuals.square().sum(1).clamp_max(spreads).sum()),
        target_squares=float(spreads.sum()),
    )


def fit_number(design: Tensor, penalties: Tensor, targets: Tensor) -> Residuals:
    """Fit a regression's target by least squares."""
    outcomes = targets[None].to(design)
    weights = _find_newton_step(design, design, penalties, outcomes[0], penalties.new_zeros(()))
    residuals = outcomes - design @ weights.to(design)
    squares, spreads = residuals.square(), _sum_squared_deviations(outcomes)
    optimism = _estimate_optimism(design, design, penalties)
    return Residuals(
        values=residuals,
        variances=squares,
        dispersion=(float(squares.float().sum()) or 1.0) / len(design),
        squares=float((squares.sum(1) * optimism).clamp_max(spreads).sum()),
        target_squares=float(spreads.sum()),
    )


def fit_rate(design: Tensor, penalties: Tensor, targets: Tensor, rates: EventRates) -> Residuals:
    """Fit a Poisson model to the rows' events, with what the usual rates give them as an offset."""
    events = targets[:, 0].to(design) / rates.scale
    usual = design.new_tensor(rates.compute_expected_events(targets[:, 1].numpy())) / rates.scale
    expected = _fit_poisson(design, penalties, events, usual)
    residuals = events - expected
    squares = float(residuals.square().sum())
    curvature = float(expected.sum()) or 1.0
    dispersion = squares / curvature or 1.0
    optimism = _estimate_optimism(design, design * expected[:, None], penalties)
    return Residuals(
        values=residuals[None],
        variances=dispersion * expected[None],
        dispersion=dispersion,
        squares=min(squares * optimism, float((events - usual).square().sum())),
        target_squares=curvature,
    )


def _fit_logistic(design: Tensor, penalties: Tensor, outcome: Tensor) -> Tensor:
    weights = penalties.new_zeros(design.shape[1])
    predicted = torch.full_like(outcome, 0.5)
    for _ in range(NEWTON_STEPS):
        weighted = design * (predicted * (1 - predicted))[:, None]
        weights += _find_newton_step(design, weighted, penalties, outcome - predicted, weights)
        predicted = (design @ weights.to(design)).sigmoid()
    return predicted


def _fit_poisson(design: Tensor, penalties: Tensor, events: Tensor, usual: Tensor) -> Tensor:
    """Return the expected events. Under exp a whole step can overshoot, so it may be halved."""

    def compute_loss(weights: Tensor) -> float:
        scores = (design @ weights.to(design)).double()
        penalty = (penalties * weights**2).sum() / 2
        return float((usual * scores.exp() - events * scores).sum() + penalty)

    weights = penalties.new_zeros(design.shape[1])
    expected = usual
    for _ in range(NEWTON_STEPS_FOR_RATES):
        weighted = design * expected[:, None]
        step = _find_newton_step(design, weighted, penalties, events - expected, weights)
        loss = compute_loss(weights)
        for _ in range(MOST_HALVINGS):
            if compute_loss(weights + step) <= loss:
                weights += step
                break
            step /= 2
        expected = usual * (design @ weights.to(design)).exp()
    return expected


def _find_newton_step(
    design: Tensor, weighted: Tensor, penalties: Tensor, residuals: Tensor, weights: Tensor
) -> Tensor:
    """`weighted` is the design, with each row multiplied by the curvature of its loss."""
    hessian = (design.T @ weighted).double() + penalties.diag()
    descent = (design.T @ residuals).double() - penalties * weights
    step: Tensor = torch.linalg.solve(hessian, descent)
    return step


def _estimate_optimism(design: Tensor, weighted: Tensor, penalties: Tensor) -> float:
    """Return how many times larger a fit's squared errors are on new rows than on its own.

    This is the estimate of generalised cross-validation.
    """
    gram = (design.T @ weighted).double()
    degrees_of_freedom = float(torch.linalg.solve(gram + penalties.diag(), gram).trace())
    return 1 / max(1 - degrees_of_freedom / len(design), 1e-6) ** 2


def _sum_squared_deviations(outcomes: Tensor) -> Tensor:
    return (outcomes - outcomes.mean(1, keepdim=True)).square().sum(1)
