"""`LinearProblem` is the base class of the built-in problems that have closed-form gradients."""

import torch
from torch import Tensor
from torch.nn import functional

from dsbo_node.data.rows import Data, origin_of
from dsbo_node.limits import require_variables_fit
from dsbo_node.problems.linear_gradients import compute_loss_gradient
from dsbo_node.problems.problem import ArrayRows, Arrays, Named
from dsbo_node.problems.supervised import Supervised
from dsbo_node.problems.task import ClassWeights, choose_loss

EXPECTED_SCORE_VARIANCE = 4.0  # A linear model's scores are assumed to vary about this much.


class LinearProblem(Supervised):
    """In this problem y is a linear model. If `intercept` is None, only tables get a bias."""

    def __init__(self, intercept: bool | None, class_weights: ClassWeights) -> None:
        self._intercept = intercept
        self._class_weights = class_weights

    def init_model(self, data: Data) -> Named:
        """Choose the loss, and return the starting y, which is zero."""
        self.task = choose_loss(data, self._class_weights)
        features = data.train[0].shape[1]
        require_variables_fit(self.task.outputs * features, 1, "data")
        y = {"weight": torch.zeros(self.task.outputs, features)}
        is_table = bool(origin_of(data).schema)
        has_bias = is_table if self._intercept is None else self._intercept
        if has_bias:
            y["bias"] = torch.zeros(self.task.outputs)
        return y

    def predict(self, x: Named, y: Named, features: Tensor) -> Tensor:
        return functional.linear(features, y["weight"], y.get("bias"))

    def upper_gradients(self, x: Arrays, y: Arrays, batch: ArrayRows) -> tuple[Arrays, Arrays]:
        return {}, compute_loss_gradient(self.task, y, batch)


def estimate_default_l2(data: Data) -> float:
    """Return the λ of a penalty ½ λ ‖w‖² that suits `EXPECTED_SCORE_VARIANCE`.

    Dense features are assumed to be standardised, so their norms are not measured.
    """
    row_counts = origin_of(data).row_counts
    squared_norm = row_counts.squares / row_counts.train or data.train[0].shape[1]
    return squared_norm / (EXPECTED_SCORE_VARIANCE * row_counts.train)
