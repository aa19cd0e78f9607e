"""`data-cleaning` learns a weight for each training row, from a small trusted validation set."""

import math

import numpy as np
import torch
from torch import Tensor

from dsbo_node.config.section import Positive
from dsbo_node.data.agent_data import Data, Rows, get_data_info
from dsbo_node.problems.builtin.linear_gradients import (
    add_penalty_gradient,
    backpropagate_slopes,
    compute_scores,
)
from dsbo_node.problems.builtin.linear_problem import LinearProblem
from dsbo_node.problems.class_weights import ClassWeights
from dsbo_node.problems.losses import sigmoid
from dsbo_node.problems.priors import Prior
from dsbo_node.problems.problem import ArrayRows, NamedArrays, NamedTensors, Variable, Variables


class DataCleaning(LinearProblem):
    """Here f is the validation loss, and g is mean(σ(belief) × training loss) + l2 ‖w‖².

    x holds a belief for each training row, which stays at the row's site. With `tune_l2`, x also
    holds log l2, which all sites share.
    """

    def __init__(
        self,
        l2: Positive = 0.001,
        tune_l2: bool = False,
        intercept: bool | None = None,
        class_weights: ClassWeights = None,
    ) -> None:
        super().__init__(intercept, class_weights)
        self._log_l2 = math.log(l2)
        self._tune_l2 = tune_l2

    def init(self, data: Data) -> tuple[Variables, Variables]:
        # It takes a change of about 4 to move the sigmoid from near 0 to near 1.
        x = {"belief": Variable(torch.zeros(()), per_row=True, bounds=(-12, 12), scale=4)}
        if self._tune_l2:
            bounds = (min(self._log_l2, -30), max(self._log_l2, 4))
            x["log_l2"] = Variable(torch.full((1,), self._log_l2), bounds=bounds)
        row_counts = get_data_info(data).row_counts
        if row_counts.holdout:
            # Few validation rows give each row's hypergradient a noise of about this size.
            noise = row_counts.agents / row_counts.train / math.sqrt(max(row_counts.val, 1))
            self.priors = {"belief": Prior(pull=noise)}
        return x, self.init_model(data)

    def lower(self, x: NamedTensors, y: NamedTensors, batch: Rows) -> Tensor:
        l2 = x["log_l2"][0].exp() if self._tune_l2 else math.exp(self._log_l2)
        weighted_losses = x["belief"].sigmoid() * self.row_losses(x, y, batch)
        return weighted_losses.mean() + l2 * y["weight"].square().sum()

    def suspicion(self, x: NamedTensors, y: NamedTensors, batch: Rows) -> Tensor:
        """Return each row's loss under the cleaned model.

        The learned weights would rank the rows worse, because they overfit the trusted rows.
        """
        return self.loss.unweighted_losses(self.predict(x, y, batch[0]), batch[-1])

    def stiffness(self, x: NamedTensors) -> NamedTensors:
        if not self._tune_l2:
            return {}
        return {"weight": 2 * x["log_l2"].exp().unsqueeze(1)}

    def lower_gradients(
        self, x: NamedArrays, y: NamedArrays, batch: ArrayRows
    ) -> tuple[NamedArrays, NamedArrays]:
        features, targets = batch
        scores = compute_scores(y, features)
        row_weights = sigmoid(x["belief"])
        slopes = self.loss.slopes(scores, targets) * row_weights[:, :, None]
        in_y = backpropagate_slopes(y, slopes, features)

        weight_slopes = row_weights * (1 - row_weights) / features.shape[1]
        in_x = {"belief": self.loss.batched_losses(scores, targets) * weight_slopes}

        log_l2 = x["log_l2"] if self._tune_l2 else np.full((1, 1, 1), self._log_l2, features.dtype)
        in_log_l2 = add_penalty_gradient(in_y, y, log_l2, factor=2.0)
        if self._tune_l2:
            in_x["log_l2"] = in_log_l2.sum(2, keepdims=True)
        return in_x, in_y
