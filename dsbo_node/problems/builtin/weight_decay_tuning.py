"""This problem trains any model as y, and tunes a weight decay for each of its layers as x."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from dsbo_node.config.section import Count, Number
from dsbo_node.data.agent_data import Data, Rows
from dsbo_node.problems.builtin.linear_problem import estimate_default_l2
from dsbo_node.problems.builtin.supervised_problem import SupervisedProblem
from dsbo_node.problems.losses import ClassWeights, choose_loss
from dsbo_node.problems.models.architectures import ModelName, choose_architecture
from dsbo_node.problems.models.networks import Widths
from dsbo_node.problems.problem import NamedTensors, Variable, Variables

NETWORK_FIRST_LOG_L2 = -9.0
# A network's hypergradient favours the decay that helps soon, which is too strong in the end. So
# its decays move more slowly than a linear model's.
NETWORK_LOG_L2_SCALE = 0.5


class WeightDecayTuning(SupervisedProblem):
    """Here g is the training loss plus ½ Σ exp(x_l) ‖W_l‖², over the weight matrices W_l.

    This is `l2-tuning` for a network. It is also the base class of the problems that take a
    `model`. Those add variables to x, and override `training_losses`.
    """

    def __init__(
        self,
        model: ModelName = "linear",
        widths: Widths | None = None,
        log_l2: Number | None = None,
        class_weights: ClassWeights = None,
        lora: Annotated[Count, Field(le=1024)] | None = None,
    ) -> None:
        self._architecture = choose_architecture(model, widths, lora_rank=lora)
        self._given_log_l2 = log_l2
        self._class_weights = class_weights

    def init(self, data: Data) -> tuple[dict[str, Variable], Variables]:
        self.loss = choose_loss(data, self._class_weights)
        model = self._architecture.build(data.train[0], self.loss.outputs)
        self._feature_count = self._architecture.count_features(model, data.train[0])
        self._axes_by_penalised_name = _find_penalised_parameters(model)

        start = self._given_log_l2
        if start is None:
            start = self._choose_default_log_l2(data)
        log_l2 = Variable(
            torch.full((len(self._axes_by_penalised_name),), start),
            bounds=(min(start, -30.0), max(start, math.log(100))),
            scale=1.0 if self.is_linear else NETWORK_LOG_L2_SCALE,
        )
        return {"log_l2": log_l2}, Variable(model, pretrained=self._architecture.is_pretrained)

    @property
    def is_linear(self) -> bool:
        return len(self._axes_by_penalised_name) == 1

    def predict(self, x: NamedTensors, y: nn.Module, features: Tensor) -> Tensor:
        return self._architecture.compute_scores(y, features)

    def training_losses(self, x: NamedTensors, y: nn.Module, batch: Rows) -> Tensor:
        """Return what each row adds to g."""
        return self.row_losses(x, y, batch)

    def lower(self, x: NamedTensors, y: nn.Module, batch: Rows) -> Tensor:
        return self.training_losses(x, y, batch).mean() + self.penalty(x, y)

    def penalty(self, x: NamedTensors, y: nn.Module) -> Tensor:
        parameters = dict(y.named_parameters())
        squared_norms = [parameters[name].square().sum() for name in self._axes_by_penalised_name]
        stacked_norms = torch.stack(squared_norms)
        return x["log_l2"].exp() @ stacked_norms / 2

    def stiffness(self, x: NamedTensors) -> NamedTensors:
        decays = x["log_l2"].exp().unbind(1)
        stiffness = {}
        for (name, axes), decay in zip(self._axes_by_penalised_name.items(), decays, strict=True):
            stiffness[name] = decay.view(-1, *[1] * axes)
        return stiffness

    def _choose_default_log_l2(self, data: Data) -> float:
        if self.is_linear:
            return math.log(estimate_default_l2(data))
        return NETWORK_FIRST_LOG_L2


def _find_penalised_parameters(model: nn.Module) -> dict[str, int]:
    """Return the number of axes of each parameter that gets a weight decay, by name.

    Those are the trainable matrices, or all trainable parameters if there is no matrix.
    """
    trainable = {
        name: parameter.dim()
        for name, parameter in model.named_parameters()
        if parameter.requires_grad
    }
    matrices = {name: axes for name, axes in trainable.items() if axes > 1}
    return matrices or trainable
