"""This problem trains any model as y, and tunes the penalty on it as x."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field
from torch import Tensor

from dsbo_node.config.problem import MODELS_WITH_CURVES
from dsbo_node.config.section import Count
from dsbo_node.data.agent_data import Data, Rows
from dsbo_node.problems.builtin.supervised_problem import SupervisedProblem
from dsbo_node.problems.class_weights import ClassWeights
from dsbo_node.problems.loss_choice import choose_loss
from dsbo_node.problems.models.additive import SITE_SMALLNESS, AdditiveModel
from dsbo_node.problems.models.architectures import ModelName, check_params, choose_architecture
from dsbo_node.problems.models.networks import Widths
from dsbo_node.problems.models.tuned_model import TunedModel
from dsbo_node.problems.models.weight_decay import FirstLogL2, ModuleWithWeightDecay
from dsbo_node.problems.problem import NamedTensors, Variable, Variables


class WeightDecayTuning(SupervisedProblem):
    """Here g is the training loss plus the penalty of a `TunedModel`.

    This is `l2-tuning` for a network. It is also the base class of the problems that take a
    `model`. Those add variables to x, and override `training_losses` or `calibrate`.
    """

    def __init__(
        self,
        model: ModelName = "linear",
        widths: Widths | None = None,
        log_l2: FirstLogL2 = None,
        class_weights: ClassWeights = None,
        lora: Annotated[Count, Field(le=1024)] | None = None,
        site_effects: bool = False,
    ) -> None:
        check_params(model, widths, lora_rank=lora)
        self.model: TunedModel
        if site_effects or model in MODELS_WITH_CURVES:
            self.model = AdditiveModel(site_effects, log_l2)
        else:
            self.model = ModuleWithWeightDecay(choose_architecture(model, widths, lora), log_l2)
        self._class_weights = class_weights

    def init(self, data: Data) -> tuple[dict[str, Variable], Variables]:
        self.loss = choose_loss(data, self._class_weights)
        x, y = self.model.init(data, self.loss, self._choose_wide_data_factor())
        self.priors = self.model.priors
        self.step_hints = self.model.step_hints
        return x, y

    def calibrate(self, x: NamedTensors, scores: Tensor) -> Tensor:
        """Turn the model's scores into the problem's predictions."""
        return scores

    def training_losses(self, x: NamedTensors, scores: Tensor, batch: Rows) -> Tensor:
        """Return what each row adds to g, if the model gives it these scores."""
        return self.loss.losses(scores, batch[-1])

    def validation_losses(self, x: NamedTensors, scores: Tensor, batch: Rows) -> Tensor:
        """Return what each row adds to f, if the model gives it these scores."""
        return self.loss.losses(self.calibrate(x, scores), batch[-1])

    def predict(self, x: NamedTensors, y: Any, features: Tensor) -> Tensor:
        return self.calibrate(x, self.model.predict(y, features))

    def upper(self, x: NamedTensors, y: Any, batch: Rows) -> Tensor:
        return self.validation_losses(x, self.model.compute_scores(y, batch[0]), batch).mean()

    def lower(self, x: NamedTensors, y: Any, batch: Rows) -> Tensor:
        scores = self.model.compute_scores(y, batch[0])
        return self.training_losses(x, scores, batch).mean() + self.penalty(x, y)

    def network_loss(
        self, x: NamedTensors, y: Any, batch: Rows, level: Literal["upper", "lower"], noise: Tensor
    ) -> Tensor:
        """Return the mean loss that a blended network descends, on validation or training rows."""
        assert isinstance(self.model, AdditiveModel)
        scores = self.model.compute_network_scores(y, batch[0], noise)
        compute_losses = self.training_losses if level == "lower" else self.validation_losses
        return compute_losses(x, scores, batch).mean()

    def penalty(self, x: NamedTensors, y: Any) -> Tensor:
        return self.model.penalty(x, y)

    def stiffness(self, x: NamedTensors) -> NamedTensors:
        return self.model.stiffness(x)

    def inherit(self, x: NamedTensors, description: Mapping[str, Any]) -> NamedTensors:
        """Leave out how small the site was, since its rows or the other sites may have changed."""
        return {name: values for name, values in x.items() if name != SITE_SMALLNESS}

    def _choose_wide_data_factor(self) -> float:
        """Return the argument of that name of `TunedModel.init`."""
        return 1.0
