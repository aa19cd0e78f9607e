"""A linear model's closed-form gradients, shared by the built-in problems."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dsbo_node.data.rows import Data, origin_of
from dsbo_node.limits import require_variables_fit
from dsbo_node.problems.problem import Array, ArrayRows, Arrays, Named
from dsbo_node.problems.supervised import Supervised
from dsbo_node.problems.task import ClassWeights, Task

SCORE_VARIANCE = 4.0  # that a linear model is expected to have


class LinearProblem(Supervised):
    """y is a linear model. By default only tables get a bias."""

    def __init__(self, intercept: bool | None, class_weights: ClassWeights) -> None:
        self._intercept, self._class_weights = intercept, class_weights

    def start(self, data: Data) -> Named:
        self.task = Task.of(data, self._class_weights)
        require_variables_fit(self.task.outputs * data.train[0].shape[1], 1, "data")
        y = {"weight": torch.zeros(self.task.outputs, data.train[0].shape[1])}
        if origin_of(data).schema if self._intercept is None else self._intercept:
            y["bias"] = torch.zeros(self.task.outputs)
        return y

    def predict(self, x: Named, y: Named, features: Tensor) -> Tensor:
        return functional.linear(features, y["weight"], y.get("bias"))

    def upper_gradients(self, x: Arrays, y: Arrays, batch: ArrayRows) -> tuple[Arrays, Arrays]:
        return {}, loss_gradient(self.task, y, batch)


def usual_penalty(data: Data) -> float:
    """The λ of ½ λ ‖w‖² that goes with SCORE_VARIANCE. Dense features count as standardised."""
    row_counts = origin_of(data).row_counts
    squared_norm = row_counts.squares / row_counts.train or data.train[0].shape[1]
    return squared_norm / (SCORE_VARIANCE * row_counts.train)


def batched_scores(y: Arrays, features: Array) -> Array:
    """(agents, points, outputs, rows): all points share one product with the features."""
    agents, points, outputs, width = y["weight"].shape
    stacked = y["weight"].reshape(agents, points * outputs, width)
    products: Array = (stacked @ features.mT).reshape(agents, points, outputs, -1)
    return products + y["bias"][..., None] if "bias" in y else products


def pull_back(y: Arrays, slopes: Array, features: Array) -> Arrays:
    """The gradient in y of the mean loss, from its slopes in the scores."""
    agents, rows, _ = features.shape
    slopes = slopes / rows
    weight = (slopes.reshape(agents, -1, rows) @ features).reshape(y["weight"].shape)
    return {"weight": weight, "bias": slopes.sum(3)} if "bias" in y else {"weight": weight}


def loss_gradient(task: Task, y: Arrays, batch: ArrayRows) -> Arrays:
    features, targets = batch
    return pull_back(y, task.slopes(batched_scores(y, features), targets), features)


def add_penalty(in_y: Arrays, y: Arrays, log_l2: Array, k: float) -> Array:
    """Add the gradient of ½ k Σ exp(log_l2) w² to `in_y`, and return its gradient in log_l2."""
    decay = (k * np.exp(log_l2))[:, :, None] * y["weight"]
    in_y["weight"] += decay
    in_x: Array = np.einsum("apcf,apcf->apf", decay, y["weight"]) / 2
    return in_x
