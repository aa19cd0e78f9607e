"""This tuned model is any module, with a weight decay for each of its layers."""

import math
from typing import Annotated, Any, Literal

import torch
from pydantic import TypeAdapter, ValidationError, ValidatorFunctionWrapHandler, WrapValidator
from torch import Tensor, nn

from dsbo_node.config.section import Number
from dsbo_node.data.agent_data import Data, get_data_info
from dsbo_node.problems.losses import Loss
from dsbo_node.problems.models.architectures import Architecture
from dsbo_node.problems.models.baseline_hazard import append_baseline, register_baseline
from dsbo_node.problems.models.tuned_model import TunedModel
from dsbo_node.problems.problem import NamedTensors, Variable, Variables

EXPECTED_SCORE_VARIANCE = 4.0  # A linear model's scores are assumed to vary about this much.
NETWORK_FIRST_LOG_L2 = -9.0
# A network's hypergradient favours the decay that helps soon, which is too strong in the end. So
# its decays move more slowly than a linear model's.
NETWORK_LOG_L2_SCALE = 0.5


def _validate_first_log_l2(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    """Give one message in place of pydantic's message for each member of the union."""
    if isinstance(value, int | float):
        return TypeAdapter(Number).validate_python(value)
    try:
        return handler(value)
    except ValidationError:
        raise ValueError("expected a number, or standard") from None


# This is the setting `log_l2`. With "standard", a linear model gets `compute_standard_l2`, and any
# other model starts as it does by default.
FirstLogL2 = Annotated[Number | Literal["standard"] | None, WrapValidator(_validate_first_log_l2)]


class ModuleWithWeightDecay(TunedModel):
    """Here y is a module, and the penalty is ½ Σ exp(x_l) ‖W_l‖² over its weight matrices W_l."""

    def __init__(self, architecture: Architecture, first_log_l2: FirstLogL2) -> None:
        self._architecture = architecture
        self._given_log_l2 = first_log_l2

    def init(
        self, data: Data, loss: Loss, wide_data_factor: float
    ) -> tuple[dict[str, Variable], Variables]:
        module = self._architecture.build(data.train[0], loss.outputs)
        self.feature_count = self._architecture.count_features(module, data.train[0])
        self._axes_by_penalised_name = _find_penalised_parameters(module)
        self.is_linear = len(self._axes_by_penalised_name) == 1
        register_baseline(module, loss)

        start = self._choose_first_log_l2(data, wide_data_factor)
        log_l2 = Variable(
            torch.full((len(self._axes_by_penalised_name),), start),
            bounds=(min(start, -30.0), max(start, math.log(100))),
            scale=1.0 if self.is_linear else NETWORK_LOG_L2_SCALE,
        )
        return {"log_l2": log_l2}, Variable(module, pretrained=self._architecture.is_pretrained)

    def compute_scores(self, y: nn.Module, features: Tensor) -> Tensor:
        return append_baseline(self._architecture.compute_scores(y, features), y)

    def penalty(self, x: NamedTensors, y: nn.Module) -> Tensor:
        parameters = dict(y.named_parameters())
        squared_norms = [parameters[name].square().sum() for name in self._axes_by_penalised_name]
        return x["log_l2"].exp() @ torch.stack(squared_norms) / 2

    def stiffness(self, x: NamedTensors) -> NamedTensors:
        decays = x["log_l2"].exp().unbind(1)
        stiffness = {}
        for (name, axes), decay in zip(self._axes_by_penalised_name.items(), decays, strict=True):
            stiffness[name] = decay.view(-1, *[1] * axes)
        return stiffness

    def _choose_first_log_l2(self, data: Data, wide_data_factor: float) -> float:
        if self._given_log_l2 is not None and self._given_log_l2 != "standard":
            return self._given_log_l2
        if not self.is_linear:
            return NETWORK_FIRST_LOG_L2
        if self._given_log_l2 == "standard":
            return math.log(compute_standard_l2(data))
        is_wide = self.feature_count > get_data_info(data).row_counts.val
        return math.log(estimate_default_l2(data)) + math.log(wide_data_factor if is_wide else 1)


def compute_standard_l2(data: Data) -> float:
    """Return the λ of a penalty ½ λ ‖w‖² on the mean loss that scikit-learn has by default.

    That is `C=1` in `LogisticRegression`, and `alpha=1` in `Ridge`.
    """
    return 1 / max(get_data_info(data).row_counts.train, 1)


def estimate_default_l2(data: Data) -> float:
    """Return the λ of a penalty ½ λ ‖w‖² that suits `EXPECTED_SCORE_VARIANCE`.

    Dense features are assumed to be standardised, so their norms are not measured.
    """
    row_counts = get_data_info(data).row_counts
    squared_norm = row_counts.squares / row_counts.train or data.train[0].shape[1]
    return squared_norm / (EXPECTED_SCORE_VARIANCE * row_counts.train)


def _find_penalised_parameters(module: nn.Module) -> dict[str, int]:
    """Return the number of axes of each parameter that gets a weight decay, by name.

    Those are the trainable matrices, or all trainable parameters if there is no matrix.
    """
    trainable = {
        name: parameter.dim()
        for name, parameter in module.named_parameters()
        if parameter.requires_grad
    }
    matrices = {name: axes for name, axes in trainable.items() if axes > 1}
    return matrices or trainable
