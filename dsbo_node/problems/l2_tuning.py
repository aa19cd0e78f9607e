"""One L2 penalty for each feature of a linear model: the paper's sections 5.1 and 5.2."""

import math

from torch import Tensor, full

from dsbo_node.config.section import Number
from dsbo_node.data.rows import Data, Rows
from dsbo_node.problems import linear
from dsbo_node.problems.problem import ArrayRows, Arrays, Named, Problem, Variable, Variables


class L2Tuning(Problem):
    """f is the validation loss, and g the training loss plus ½ k Σ exp(x_j) w_cj².

    As in the paper, k is 1 for one output and 2 / (classes × features) for softmax.
    """

    def __init__(self, log_l2: Number = 0.0, intercept: bool = False) -> None:
        self._start, self._intercept = log_l2, intercept

    def init(self, data: Data) -> tuple[Variables, Variables]:
        self._task, features = linear.Task.of(data), data.train[0].shape[1]
        self._k = 2 / (self._task.outputs * features) if self._task.outputs > 1 else 1.0
        bounds = min(self._start, -30.0), max(self._start, math.log(100 / self._k))
        x = {"log_l2": Variable(full((features,), self._start), bounds=bounds)}
        return x, linear.start(self._task, features, self._intercept)

    def predict(self, x: Named, y: Named, features: Tensor) -> Tensor:
        return linear.scores(y, features)

    def upper(self, x: Named, y: Named, batch: Rows) -> Tensor:
        return self._loss(y, batch)

    def lower(self, x: Named, y: Named, batch: Rows) -> Tensor:
        return self._loss(y, batch) + self._k / 2 * (x["log_l2"].exp() * y["weight"].square()).sum()

    def _loss(self, y: Named, batch: Rows) -> Tensor:
        return self._task.losses(linear.scores(y, batch[0]), batch[1]).mean()

    def stiffness(self, x: Named) -> Named:
        return {"weight": (self._k * x["log_l2"].exp()).unsqueeze(1)}

    def upper_gradients(self, x: Arrays, y: Arrays, batch: ArrayRows) -> tuple[Arrays, Arrays]:
        return {}, linear.loss_gradient(self._task, y, batch)

    def lower_gradients(self, x: Arrays, y: Arrays, batch: ArrayRows) -> tuple[Arrays, Arrays]:
        in_y = linear.loss_gradient(self._task, y, batch)
        return {"log_l2": linear.add_penalty(in_y, y, x["log_l2"], self._k)}, in_y
