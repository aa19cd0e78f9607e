"""Learns how far to believe each training label, from a small trusted validation set."""

import math

import numpy as np
import torch
from torch import Tensor

from dsbo_node.config.section import Positive
from dsbo_node.data.rows import Data, Rows, origin_of
from dsbo_node.problems import linear
from dsbo_node.problems.priors import Prior
from dsbo_node.problems.problem import ArrayRows, Arrays, Named, Variable, Variables
from dsbo_node.problems.task import ClassWeights, sigmoid


class DataCleaning(linear.LinearProblem):
    """f is the validation loss, and g = mean(σ(x_row) × training loss) + l2 ‖w‖².

    Each row's x stays at its site. With `tune_l2`, log l2 is a shared part of x.
    """

    def __init__(
        self,
        l2: Positive = 0.001,
        tune_l2: bool = False,
        intercept: bool | None = None,
        class_weights: ClassWeights = None,
    ) -> None:
        super().__init__(intercept, class_weights)
        self._log_l2, self._tune_l2 = math.log(l2), tune_l2

    def init(self, data: Data) -> tuple[Variables, Variables]:
        # The sigmoid takes a change of about 4 to go from doubt to belief.
        x = {"belief": Variable(torch.zeros(()), per_row=True, bounds=(-12, 12), scale=4)}
        if self._tune_l2:
            bounds = min(self._log_l2, -30), max(self._log_l2, 4)
            x["log_l2"] = Variable(torch.full((1,), self._log_l2), bounds=bounds)
        if (row_counts := origin_of(data).row_counts).holdout:
            # Few validation rows give each row's hypergradient a noise of about this size.
            noise = row_counts.agents / row_counts.train / math.sqrt(max(row_counts.val, 1))
            self.priors = {"belief": Prior(pull=noise)}
        return x, self.start(data)

    def lower(self, x: Named, y: Named, batch: Rows) -> Tensor:
        l2 = x["log_l2"][0].exp() if self._tune_l2 else math.exp(self._log_l2)
        believed = x["belief"].sigmoid() * self.row_losses(x, y, batch)
        return believed.mean() + l2 * y["weight"].square().sum()

    def suspicion(self, x: Named, y: Named, batch: Rows) -> Tensor:
        """The cleaned model's error. The learned weights rank worse: they fit the trusted rows."""
        return self.task.unweighted_losses(self.predict(x, y, batch[0]), batch[-1])

    def stiffness(self, x: Named) -> Named:
        return {"weight": 2 * x["log_l2"].exp().unsqueeze(1)} if self._tune_l2 else {}

    def lower_gradients(self, x: Arrays, y: Arrays, batch: ArrayRows) -> tuple[Arrays, Arrays]:
        features, targets = batch
        scores, weights = linear.batched_scores(y, features), sigmoid(x["belief"])
        in_y = linear.pull_back(
            y, self.task.slopes(scores, targets) * weights[:, :, None], features
        )
        in_x = {
            "belief": self.task.batched_losses(scores, targets)
            * (weights * (1 - weights) / features.shape[1])
        }
        log_l2 = x.get("log_l2", np.full((1, 1, 1), self._log_l2, features.dtype))
        in_log_l2 = linear.add_penalty(in_y, y, log_l2, 2.0).sum(2, keepdims=True)
        return in_x | ({"log_l2": in_log_l2} if self._tune_l2 else {}), in_y
