"""A linear model's losses and closed-form gradients, shared by the built-in problems."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from dsbo_node.data.rows import Data, Rows
from dsbo_node.problems.problem import Named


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

    def slopes(self, scores: Tensor, targets: Tensor) -> Tensor:
        """The losses' derivatives in `scores`, which is (agents, points, outputs, rows)."""
        targets = targets.view(len(targets), 1, 1, -1)
        if self.classes > 2:
            hit = targets.expand(-1, scores.shape[1], -1, -1)
            return scores.softmax(2).scatter_(2, hit, -1.0, reduce="add")
        return (scores.sigmoid() if self.classes else scores) - targets


def start(task: Task, features: int, intercept: bool) -> Named:
    bias = {"bias": torch.zeros(task.outputs)} if intercept else {}
    return {"weight": torch.zeros(task.outputs, features), **bias}


def scores(y: Named, features: Tensor) -> Tensor:
    return functional.linear(features, y["weight"], y.get("bias"))


def batched_scores(y: Named, features: Tensor) -> Tensor:
    """(agents, points, outputs, rows): all points share one product with the features."""
    weight = y["weight"]
    products = torch.bmm(weight.flatten(1, 2), features.mT).view(*weight.shape[:3], -1)
    return products.add_(y["bias"].unsqueeze(3)) if "bias" in y else products


def pull_back(y: Named, slopes: Tensor, features: Tensor) -> Named:
    """The gradient in y of the mean loss, from its slopes in the scores."""
    slopes = slopes / features.shape[1]
    weight = torch.bmm(slopes.flatten(1, 2), features).view(y["weight"].shape)
    return {"weight": weight, "bias": slopes.sum(3)} if "bias" in y else {"weight": weight}


def loss_gradient(task: Task, y: Named, batch: Rows) -> Named:
    features, targets = batch
    return pull_back(y, task.slopes(batched_scores(y, features), targets), features)
