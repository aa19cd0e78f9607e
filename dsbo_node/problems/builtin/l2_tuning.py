"""`l2-tuning` tunes one L2 penalty for each feature of a linear model.

This is the problem of the paper's sections 5.1 and 5.2. For any other `model`, the catalog builds
a `WeightDecayTuning` instead.
"""

import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from dsbo_node.config.section import NonNegative
from dsbo_node.data.agent_data import Data, Rows, get_data_info
from dsbo_node.problems.builtin.linear_gradients import (
    add_penalty_gradient,
    backpropagate_slopes,
    compute_loss_gradient,
    compute_scores,
)
from dsbo_node.problems.builtin.linear_problem import LinearProblem
from dsbo_node.problems.class_weights import ClassWeights
from dsbo_node.problems.models.weight_decay import (
    FirstLogL2,
    compute_standard_l2,
    estimate_default_l2,
)
from dsbo_node.problems.problem import (
    Array,
    ArrayRows,
    NamedArrays,
    NamedTensors,
    Variable,
    Variables,
)


class L2Tuning(LinearProblem):
    """Here f is the validation loss, and g is the training loss plus ½ k Σ exp(x_j) w_cj².

    As in the paper, the factor k is 1 for one output and 2 / (classes × features) for softmax.

    So many penalties overfit a small validation set. For tables, f therefore also has the term
    ½ pooling ‖x − mean x‖². By default, pooling is 1 / validation rows, or a quarter of that if
    there are held-out rows to notice overfitting.
    """

    def __init__(
        self,
        log_l2: FirstLogL2 = None,
        intercept: bool | None = None,
        pooling: NonNegative | None = None,
        model: Literal["linear"] = "linear",
        class_weights: ClassWeights = None,
        site_effects: Literal[False] = False,
    ) -> None:
        super().__init__(intercept, class_weights)
        self._given_log_l2 = log_l2
        self._given_pooling = pooling

    def init(self, data: Data) -> tuple[Variables, Variables]:
        y = self.init_model(data)
        outputs, features = y["weight"].shape
        self._penalty_factor = 2 / (outputs * features) if outputs > 1 else 1.0
        self._pooling = self._choose_pooling(data)
        start = self._choose_first_log_l2(data)
        bounds = (min(start, -30.0), max(start, math.log(100 / self._penalty_factor)))
        return {"log_l2": Variable(torch.full((features,), start), bounds=bounds)}, y

    def upper(self, x: NamedTensors, y: NamedTensors, batch: Rows) -> Tensor:
        spread = (x["log_l2"] - x["log_l2"].mean()).square().sum()
        return super().upper(x, y, batch) + self._pooling / 2 * spread

    def lower(self, x: NamedTensors, y: NamedTensors, batch: Rows) -> Tensor:
        penalty = (x["log_l2"].exp() * y["weight"].square()).sum()
        return self.row_losses(x, y, batch).mean() + self._penalty_factor / 2 * penalty

    def stiffness(self, x: NamedTensors) -> NamedTensors:
        return {"weight": (self._penalty_factor * x["log_l2"].exp()).unsqueeze(1)}

    def upper_gradients(
        self, x: NamedArrays, y: NamedArrays, batch: ArrayRows
    ) -> tuple[NamedArrays, NamedArrays]:
        in_x, in_y = super().upper_gradients(x, y, batch)
        if self._pooling:
            in_x = {"log_l2": self._pooling * (x["log_l2"] - x["log_l2"].mean(2, keepdims=True))}
        return in_x, in_y

    def lower_gradients(
        self, x: NamedArrays, y: NamedArrays, batch: ArrayRows
    ) -> tuple[NamedArrays, NamedArrays]:
        in_y = compute_loss_gradient(self.loss, y, batch)
        in_log_l2 = add_penalty_gradient(in_y, y, x["log_l2"], self._penalty_factor)
        return {"log_l2": in_log_l2}, in_y

    def lower_products(
        self, x: NamedArrays, y: NamedArrays, batch: ArrayRows
    ) -> tuple[NamedArrays, NamedArrays]:
        features, targets = batch
        slopes = self.loss.slopes_and_second_derivatives(compute_scores(y, features), targets)
        in_y = backpropagate_slopes(y, slopes, features)
        # The penalty's gradient is linear in the weights, so one formula serves both points.
        decay = (self._penalty_factor * np.exp(x["log_l2"]))[:, :, None] * y["weight"]
        in_y["weight"] += decay
        in_log_l2 = np.einsum("apcf,acf->apf", decay, y["weight"][:, 0])
        in_log_l2[:, 0] /= 2
        return {"log_l2": in_log_l2}, in_y

    def gradients_without_rows(self, x: Array, theta: Array, alpha: float) -> tuple[Array, Array]:
        """Return what the penalty and the pooling add to `Oracle.penalty_gradients`.

        Unlike the other closed forms, this takes and returns flat vectors.
        """
        agents, features = x.shape
        weight_count = self.loss.outputs * features
        weights = theta[:, :, :weight_count].reshape(agents, 2, -1, features)
        decay = (self._penalty_factor * np.exp(x))[:, None, None] * weights
        in_theta = np.zeros_like(theta)
        in_theta[:, :, :weight_count] = decay.reshape(agents, 2, weight_count)
        # This is k exp(x) (y² − z²), written as a product so that it loses no digits.
        difference = ((decay[:, 0] + decay[:, 1]) * (weights[:, 0] - weights[:, 1])).sum(1)
        in_x = alpha / 2 * difference + self._pooling * (x - x.mean(1, keepdims=True))
        return in_x, in_theta

    def _choose_pooling(self, data: Data) -> float:
        if self._given_pooling is not None:
            return self._given_pooling
        info = get_data_info(data)
        if not info.schema or not info.row_counts.val:
            return 0.0
        strength = 0.25 if info.row_counts.holdout else 1
        return strength / info.row_counts.val

    def _choose_first_log_l2(self, data: Data) -> float:
        if self._given_log_l2 == "standard":
            return math.log(compute_standard_l2(data) / self._penalty_factor)
        if self._given_log_l2 is not None:
            return self._given_log_l2
        # The paper starts at 0, but sparse rows, rare events and rare classes would need most of a
        # run to get back from there. Under noise they may never do so.
        if data.train[0].is_sparse or get_data_info(data).rates or self.loss.weights:
            return math.log(estimate_default_l2(data) / self._penalty_factor)
        return 0.0
