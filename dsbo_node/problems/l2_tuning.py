"""One L2 penalty for each feature of a linear model: the paper's sections 5.1 and 5.2."""

import math
from typing import Literal

import numpy as np
from torch import Tensor, full

from dsbo_node.config.section import NonNegative, Number
from dsbo_node.data.rows import Data, Rows, origin_of
from dsbo_node.problems import linear
from dsbo_node.problems.problem import Array, ArrayRows, Arrays, Named, Variable, Variables
from dsbo_node.problems.task import ClassWeights


class L2Tuning(linear.LinearProblem):
    """f is the validation loss, and g the training loss plus ½ k Σ exp(x_j) w_cj².

    As in the paper, k is 1 for one output and 2 / (classes × features) for softmax. So many
    penalties overfit a small validation set, so for tables f also has ½ pooling ‖x − mean x‖²,
    with pooling = 1 / validation rows, or a quarter of that where held-out rows keep watch.
    """

    def __init__(
        self,
        log_l2: Number | None = None,
        intercept: bool | None = None,
        pooling: NonNegative | None = None,
        model: Literal["linear"] = "linear",  # any other is a `PenalisedModel`
        class_weights: ClassWeights = None,
    ) -> None:
        super().__init__(intercept, class_weights)
        self._log_l2, self._given_pooling = log_l2, pooling

    def init(self, data: Data) -> tuple[Variables, Variables]:
        y, origin = self.start(data), origin_of(data)
        outputs, features = y["weight"].shape
        self._k = 2 / (outputs * features) if outputs > 1 else 1.0
        firmness = 0.25 if origin.row_counts.holdout else 1
        usual = firmness / origin.row_counts.val if origin.schema and origin.row_counts.val else 0.0
        self._pooling = usual if self._given_pooling is None else self._given_pooling
        start = self._usual_log_l2(data) if self._log_l2 is None else self._log_l2
        bounds = min(start, -30.0), max(start, math.log(100 / self._k))
        return {"log_l2": Variable(full((features,), start), bounds=bounds)}, y

    def _usual_log_l2(self, data: Data) -> float:
        """The paper's 0, but sparse rows would need most of a run to get back from there."""
        return math.log(linear.usual_penalty(data) / self._k) if data.train[0].is_sparse else 0.0

    def upper(self, x: Named, y: Named, batch: Rows) -> Tensor:
        spread = (x["log_l2"] - x["log_l2"].mean()).square().sum()
        return super().upper(x, y, batch) + self._pooling / 2 * spread

    def lower(self, x: Named, y: Named, batch: Rows) -> Tensor:
        penalty = (x["log_l2"].exp() * y["weight"].square()).sum()
        return self.row_losses(x, y, batch).mean() + self._k / 2 * penalty

    def stiffness(self, x: Named) -> Named:
        return {"weight": (self._k * x["log_l2"].exp()).unsqueeze(1)}

    def upper_gradients(self, x: Arrays, y: Arrays, batch: ArrayRows) -> tuple[Arrays, Arrays]:
        in_x, in_y = super().upper_gradients(x, y, batch)
        if self._pooling:
            in_x = {"log_l2": self._pooling * (x["log_l2"] - x["log_l2"].mean(2, keepdims=True))}
        return in_x, in_y

    def lower_gradients(self, x: Arrays, y: Arrays, batch: ArrayRows) -> tuple[Arrays, Arrays]:
        in_y = linear.loss_gradient(self.task, y, batch)
        return {"log_l2": linear.add_penalty(in_y, y, x["log_l2"], self._k)}, in_y

    def gradients_without_rows(self, x: Array, theta: Array, alpha: float) -> tuple[Array, Array]:
        """The penalty's and the pooling's part of `Oracle.penalty_gradients`, on flat variables."""
        size, gradient = self.task.outputs * x.shape[1], np.zeros_like(theta)
        weights = theta[:, :, :size].reshape(len(x), 2, -1, x.shape[1])
        decay = (self._k * np.exp(x))[:, None, None] * weights
        gradient[:, :, :size] = decay.reshape(len(x), 2, size)
        gap = ((decay[:, 0] + decay[:, 1]) * (weights[:, 0] - weights[:, 1])).sum(1)
        return alpha / 2 * gap + self._pooling * (x - x.mean(1, keepdims=True)), gradient

    def lower_products(self, x: Arrays, y: Arrays, batch: ArrayRows) -> tuple[Arrays, Arrays]:
        features, targets = batch
        slopes = self.task.slopes_and_second_derivatives(
            linear.batched_scores(y, features), targets
        )
        in_y, weight = linear.pull_back(y, slopes, features), y["weight"]
        decay = (self._k * np.exp(x["log_l2"]))[:, :, None] * weight  # linear, so right for both
        in_y["weight"] += decay
        in_x = np.einsum("apcf,acf->apf", decay, weight[:, 0])
        in_x[:, 0] /= 2
        return {"log_l2": in_x}, in_y
