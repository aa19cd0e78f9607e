"""All sites together find the exact fit near the final model, and the covariance of its weights.

They send the Hessian only at the start and at the end, and take BFGS steps on summed gradients in
between. Sites may round differently, so every decision that leads to a further exchange depends
only on the merged loss, of which all have the same bits.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dsbo_node.engine.intervals.site_loss import SiteLoss
from dsbo_node.engine.intervals.weight_estimates import Floats
from dsbo_node.summaries.base import MergeFunction
from dsbo_node.summaries.information import FittedRowCounts, InformationSums, LossAndGradient

MOST_STEPS = 100
# The first Hessian lacks the rows of rare levels. So much curvature stands in for them.
FIRST_DAMPING = 1.0
# The search ends when a step changes the summed loss by less than this share of a row's loss.
TOLERANCE = 1e-5
SMALLEST_ROW_LOSS = 1e-6
# The rows do not determine a direction of the weights in which the summed loss curves less than
# this. Its standard error would be over 4 in log odds, for a level or a column's deviation.
SMALLEST_CURVATURE = 0.05
# The fit counts as exact if it lies within so many standard errors of the optimum.
LARGEST_REMAINING_STEP = 0.3


@dataclass(frozen=True)
class ExactFit:
    """This is the optimum of the summed loss and the penalties, and how sure it is.

    Attributes:
        undetermined: Its columns are the directions that the rows do not determine, because
            features are collinear or separate the classes. `covariance` is zero in those.
        curvatures: The diagonal of the loss's Hessian.
        dispersion: The variance of the gradient over the curvature, which is 1 for a likelihood.
    """

    parameters: Floats
    covariance: Floats
    undetermined: Floats
    curvatures: Floats
    dispersion: float


@dataclass(frozen=True)
class PooledLoss:
    """This is the loss of all sites' rows, plus half of each penalty times its squared parameter.

    Attributes:
        sites: The loss of each site that this process holds, with its rows' multiplicities.
        counts: The counts of all sites.
        own_share: The share of the penalties that this process adds to its sums.
    """

    sites: Sequence[tuple[SiteLoss, Floats]]
    penalties: Floats
    counts: FittedRowCounts
    own_share: float
    merge: MergeFunction

    def compute_gradient(self, parameters: Floats) -> LossAndGradient:
        decay = self.own_share * self.penalties * parameters
        total = LossAndGradient(float(decay @ parameters) / 2, decay)
        for site, _ in self.sites:
            total = total.join(site.sum_gradient(parameters))
        return self.merge(total)

    def compute_information(
        self, parameters: Floats, inverse_hessian: Floats | None = None
    ) -> tuple[Floats, Floats | None]:
        """Return the loss's Hessian, and if its inverse is given, the gradients' products."""
        size = len(parameters)
        zeros = np.zeros(size * size)
        total = InformationSums(0.0, zeros, None if inverse_hessian is None else zeros)
        for site, multiplicities in self.sites:
            if multiplicities.any():
                total = total.join(
                    site.sum_information(parameters, multiplicities, inverse_hessian)
                )
        total = self.merge(total)
        # A row with several rare levels is stood in for more than once, which this undoes.
        scale = self.counts.weights / total.weights
        hessian = scale * total.hessian.reshape(size, size)
        if total.gradient_products is None:
            return hessian, None
        return hessian, scale * total.gradient_products.reshape(size, size)


def fit_exactly(loss: PooledLoss, start: Floats, *, is_likelihood: bool) -> ExactFit | None:
    """Minimise the loss, and return the covariance of the minimum, or None if none is found.

    That is the inverse Hessian if the loss `is_likelihood` of independent rows, and otherwise
    Huber and White's sandwich. A penalty counts as a prior, so its bias is part of the covariance,
    as in Wahba's bands for splines.
    """
    penalties = np.diag(loss.penalties)
    first_hessian = loss.compute_information(start)[0] + penalties
    if not np.isfinite(first_hessian).all():
        return None
    parameters, gradient = _minimize(loss, start, first_hessian)

    for_leverages = None if is_likelihood else _invert(first_hessian)[0]
    hessian, products = loss.compute_information(parameters, for_leverages)
    if products is None:
        products = hessian * loss.counts.weights / loss.counts.rows
    else:
        products *= loss.counts.sent_groups / (loss.counts.sent_groups - 1)
    dispersion = float(products.trace() / max(hessian.trace(), SMALLEST_CURVATURE))
    inverse, undetermined = _invert(hessian + penalties)
    remaining = gradient @ inverse @ gradient / max(dispersion, SMALLEST_ROW_LOSS)
    if not remaining <= LARGEST_REMAINING_STEP**2:  # This also holds for NaN.
        return None
    return ExactFit(
        parameters=parameters,
        covariance=inverse @ (products + dispersion * penalties) @ inverse,
        undetermined=undetermined,
        curvatures=hessian.diagonal(),
        dispersion=dispersion,
    )


def _minimize(loss: PooledLoss, start: Floats, hessian: Floats) -> tuple[Floats, Floats]:
    """Return the minimum that BFGS finds from this first Hessian, and the gradient there."""
    inverse = np.linalg.inv(hessian + FIRST_DAMPING * np.eye(len(start)))
    parameters, current = start, loss.compute_gradient(start)
    rate = 1.0
    for _ in range(MOST_STEPS):
        step = -rate * inverse @ current.gradient
        trial = loss.compute_gradient(parameters + step)
        fall = current.loss - trial.loss
        if fall >= 0:
            change = trial.gradient - current.gradient
            if (curvature := step @ change) > 0:
                predicted = inverse @ change
                length = (1 + change @ predicted / curvature) / 2
                update = np.outer(step / curvature, length * step - predicted)
                inverse += update + update.T
            parameters, current, rate = parameters + step, trial, 1.0
        else:
            rate /= 4
        row_loss = np.clip(abs(current.loss) / loss.counts.weights, SMALLEST_ROW_LOSS, 1)
        if abs(fall) <= TOLERANCE * row_loss:
            break
    return parameters, current.gradient


def _invert(hessian: Floats) -> tuple[Floats, Floats]:
    """Return the inverse in the directions that it determines, and the other directions."""
    curvatures, directions = np.linalg.eigh(hessian)
    is_determined = curvatures >= SMALLEST_CURVATURE
    determined, others = directions[:, is_determined], directions[:, ~is_determined]
    return (determined / curvatures[is_determined]) @ determined.T, others
