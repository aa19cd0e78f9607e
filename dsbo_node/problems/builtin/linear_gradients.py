"""These functions give a linear model's closed-form gradients, in NumPy.

The model y has a "weight" of the shape (agents, points, outputs, features), and perhaps a "bias"
and a baseline hazard. The features have the shape (agents, rows, features).
"""

import numpy as np

from dsbo_node.problems.losses import Loss
from dsbo_node.problems.models.baseline_hazard import BASELINE
from dsbo_node.problems.problem import Array, ArrayRows, NamedArrays


def compute_scores(y: NamedArrays, features: Array) -> Array:
    """Return the scores, with the shape (agents, points, outputs, rows)."""
    agents, points, outputs, width = y["weight"].shape
    # The points are stacked, so that they share one matrix product with the features.
    stacked = y["weight"].reshape(agents, points * outputs, width)
    scores: Array = (stacked @ features.mT).reshape(agents, points, outputs, -1)
    if "bias" in y:
        scores = scores + y["bias"][..., None]
    if BASELINE in y:
        baseline = np.broadcast_to(y[BASELINE][..., None], (*y[BASELINE].shape, scores.shape[3]))
        scores = np.concatenate([scores, baseline], axis=2)
    return scores


def backpropagate_slopes(y: NamedArrays, slopes: Array, features: Array) -> NamedArrays:
    """Return the gradient in y of the mean loss, from the losses' derivatives in the scores."""
    agents, rows, _ = features.shape
    slopes = slopes / rows
    in_y = {}
    if BASELINE in y:
        outputs = y["weight"].shape[2]
        slopes, in_y[BASELINE] = slopes[:, :, :outputs], slopes[:, :, outputs:].sum(3)
    in_y["weight"] = (slopes.reshape(agents, -1, rows) @ features).reshape(y["weight"].shape)
    if "bias" in y:
        in_y["bias"] = slopes.sum(3)
    return in_y


def compute_loss_gradient(loss: Loss, y: NamedArrays, batch: ArrayRows) -> NamedArrays:
    """Return the gradient in y of the batch's mean loss."""
    features, targets = batch
    return backpropagate_slopes(y, loss.slopes(compute_scores(y, features), targets), features)


def add_penalty_gradient(in_y: NamedArrays, y: NamedArrays, log_l2: Array, factor: float) -> Array:
    """Add the gradient of ½ factor Σ exp(log_l2) w² to `in_y`. Return its gradient in log_l2."""
    decay = (factor * np.exp(log_l2))[:, :, None] * y["weight"]
    in_y["weight"] += decay
    in_log_l2: Array = np.einsum("apcf,apcf->apf", decay, y["weight"]) / 2
    return in_log_l2
