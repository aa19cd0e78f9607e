"""`LinearProblem` is the base class of the built-in problems that have closed-form gradients."""

import torch
from torch import Tensor
from torch.nn import functional

from dsbo_node.common.size_limits import require_variables_fit
from dsbo_node.data.agent_data import Data, get_data_info
from dsbo_node.problems.builtin.linear_gradients import compute_loss_gradient
from dsbo_node.problems.builtin.supervised_problem import SupervisedProblem
from dsbo_node.problems.class_weights import ClassWeights
from dsbo_node.problems.loss_choice import choose_loss
from dsbo_node.problems.models.baseline_hazard import append_baseline, make_baseline
from dsbo_node.problems.models.tuned_model import StepHints
from dsbo_node.problems.problem import ArrayRows, NamedArrays, NamedTensors


class LinearProblem(SupervisedProblem):
    """In this problem y is a linear model. If `intercept` is None, only tables get a bias."""

    def __init__(self, intercept: bool | None, class_weights: ClassWeights) -> None:
        self._intercept = intercept
        self._class_weights = class_weights

    def init_model(self, data: Data) -> NamedTensors:
        """Choose the loss, and return the starting y, which is zero."""
        self.loss = choose_loss(data, self._class_weights)
        features = data.train[0].shape[1]
        require_variables_fit(self.loss.outputs * features, 1, "data")
        y = {"weight": torch.zeros(self.loss.outputs, features)}
        is_table = bool(get_data_info(data).schema)
        has_bias = is_table if self._intercept is None else self._intercept
        if has_bias:
            y["bias"] = torch.zeros(self.loss.outputs)
        self.step_hints = StepHints(
            loss_curvature=min(self.loss.curvature, StepHints.loss_curvature)
        )
        return y | make_baseline(self.loss)

    def predict(self, x: NamedTensors, y: NamedTensors, features: Tensor) -> Tensor:
        return append_baseline(functional.linear(features, y["weight"], y.get("bias")), y)

    def upper_gradients(
        self, x: NamedArrays, y: NamedArrays, batch: ArrayRows
    ) -> tuple[NamedArrays, NamedArrays]:
        return {}, compute_loss_gradient(self.loss, y, batch)
