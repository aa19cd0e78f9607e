"""A linear model's losses and closed-form gradients, shared by the built-in problems."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dsbo_node.data.rows import Data
from dsbo_node.problems.problem import Array, ArrayRows, Arrays, Named


@dataclass(frozen=True)
class Task:
    """Softmax over several classes, logistic loss for two, or least squares for none."""

    classes: int

    @classmethod
    def of(cls, data: Data) -> "Task":
        return cls(len(data.classes or ()))

    @property
    def outputs(self) -> int:
        return self.classes if self.classes > 2 else 1

    def losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        """One for each row of `scores`, which is (rows, outputs)."""
        if self.classes > 2:
            return -scores.log_softmax(1).gather(1, targets[:, None])[:, 0]
        if self.classes:
            return -functional.logsigmoid((2 * targets - 1) * scores[:, 0])
        return (scores[:, 0] - targets).square() / 2

    def slopes(self, scores: Array, targets: Array) -> Array:
        """The losses' derivatives in `scores`, which is (agents, points, outputs, rows)."""
        targets = targets[:, None, None]
        if self.classes > 2:
            fitted: Array = np.exp(scores - scores.max(2, keepdims=True))
            fitted /= fitted.sum(2, keepdims=True)
            fitted -= targets == np.arange(self.classes)[:, None]
            return fitted
        fitted = (1 + np.tanh(scores / 2)) / 2 if self.classes else scores
        fitted = fitted - targets.astype(scores.dtype)
        return fitted


def start(task: Task, features: int, intercept: bool) -> Named:
    bias = {"bias": torch.zeros(task.outputs)} if intercept else {}
    return {"weight": torch.zeros(task.outputs, features), **bias}


def scores(y: Named, features: Tensor) -> Tensor:
    return functional.linear(features, y["weight"], y.get("bias"))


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
