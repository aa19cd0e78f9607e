"""A linear model's losses and closed-form gradients, shared by the built-in problems."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dsbo_node.data.rows import Data, Rows, origin_of
from dsbo_node.problems.problem import Array, ArrayRows, Arrays, Named, Problem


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
            slopes: Array = np.exp(scores - scores.max(2, keepdims=True))
            slopes /= slopes.sum(2, keepdims=True)
            slopes -= targets == np.arange(self.classes)[:, None]
        else:
            slopes = (sigmoid(scores) if self.classes else scores) - targets.astype(scores.dtype)
        return slopes

    def slopes_and_second_derivatives(self, scores: Array, targets: Array) -> Array:
        """The slopes at the first point's scores, and their derivative along the second's."""
        slopes, along = self.slopes(scores[:, :1], targets), scores[:, 1:]
        if self.classes > 2:
            fitted = slopes + (targets[:, None, None] == np.arange(self.classes)[:, None])
            along = fitted * (along - (fitted * along).sum(2, keepdims=True))
        elif self.classes:
            fitted = sigmoid(scores[:, :1])
            along = fitted * (1 - fitted) * along
        return np.concatenate([slopes, along], axis=1)

    def batched_losses(self, scores: Array, targets: Array) -> Array:
        """(agents, points, rows), from `scores` as for `slopes`."""
        targets = targets[:, None]
        if self.classes > 2:
            shifted = scores - scores.max(2, keepdims=True)
            hit = np.take_along_axis(shifted, targets[:, None], 2)[:, :, 0]
            losses: Array = np.log(np.exp(shifted).sum(2)) - hit
        elif self.classes:
            losses = np.logaddexp(0, np.where(targets, -scores[:, :, 0], scores[:, :, 0]))
        else:
            losses = (scores[:, :, 0] - targets) ** 2 / 2
        return losses


class LinearProblem(Problem):
    """y is a linear model, and f its validation loss. By default only tables get a bias."""

    def __init__(self, intercept: bool | None) -> None:
        self._intercept = intercept

    def start(self, data: Data) -> Named:
        self.task = Task.of(data)
        y = {"weight": torch.zeros(self.task.outputs, data.train[0].shape[1])}
        if origin_of(data).schema if self._intercept is None else self._intercept:
            y["bias"] = torch.zeros(self.task.outputs)
        return y

    def predict(self, x: Named, y: Named, features: Tensor) -> Tensor:
        return functional.linear(features, y["weight"], y.get("bias"))

    def losses(self, y: Named, batch: Rows) -> Tensor:
        return self.task.losses(self.predict({}, y, batch[0]), batch[1])

    def upper(self, x: Named, y: Named, batch: Rows) -> Tensor:
        return self.losses(y, batch).mean()

    def upper_gradients(self, x: Arrays, y: Arrays, batch: ArrayRows) -> tuple[Arrays, Arrays]:
        return {}, loss_gradient(self.task, y, batch)


def sigmoid(values: Array) -> Array:
    probabilities: Array = (1 + np.tanh(values / 2)) / 2  # which cannot overflow
    return probabilities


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
