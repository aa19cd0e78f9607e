"""Learns how each site's labels go wrong, from a few trusted rows."""

import math

import torch
from torch import Tensor, nn

from dsbo_node.data.rows import Data, Rows, origin_of
from dsbo_node.problems.label_noise import Confusion, Outliers
from dsbo_node.problems.penalised_model import PenalisedModel
from dsbo_node.problems.priors import Prior
from dsbo_node.problems.problem import Named, Variable, Variables
from dsbo_node.problems.supervised import Review

SIZE_PULL = 0.2  # of a linear model's penalty and temperature, for one validation row
WIDE_CAUTION = 16.0  # times the usual first penalty, with more features than validation rows


class LabelCorrection(PenalisedModel):
    """The model predicts the true label, and g is the loss of the given one under a site's noise.

    A few numbers describe that noise, so few trusted rows can pin it down, unlike a weight for
    each row. Class weights would distort it. They shift the predictions instead, by their logs.
    """

    def init(self, data: Data) -> tuple[dict[str, Variable], Variables]:
        x, y = super().init(data)
        classes, row_counts = self.task.classes, origin_of(data).row_counts
        self._noise = (
            Confusion(row_counts, self.features, self.is_linear)
            if classes
            else Outliers(row_counts)
        )
        if classes and self.is_linear:
            # Without it, the log loss would punish a well-regularised model for its small scores.
            x["log_temperature"] = Variable(torch.zeros(()), bounds=(-3, 3), scale=0.5)
        # A loss that forgives mistakes never punishes huge weights, and so would let them grow.
        sizes = dict.fromkeys(
            x if self.is_linear else (), Prior(SIZE_PULL / max(row_counts.val, 1))
        )
        self.priors = self._noise.priors | sizes
        return x | self._noise.variables, y

    def _usual_log_l2(self, data: Data) -> float:
        # So few trusted rows barely move the penalty from its start. The temperature makes up
        # for one that is too strong, but one that is too weak lets y learn the wrong labels.
        is_wide = self.is_linear and self.features > origin_of(data).row_counts.val
        caution = WIDE_CAUTION if is_wide and self.task.classes else 1.0
        return super()._usual_log_l2(data) + math.log(caution)

    def predict(self, x: Named, y: nn.Module, features: Tensor) -> Tensor:
        scores = super().predict(x, y, features)
        if "log_temperature" in x:
            scores = scores / x["log_temperature"].exp()
        return scores + self._shift(scores) if self.task.weights else scores

    def calibration(self, x: Named) -> tuple[Tensor, Tensor]:
        """Give the temperature that `predict` divides y's scores by, and the shift that it adds."""
        temperature = x.get("log_temperature", x["log_l2"].new_zeros(())).exp()
        shift = self._shift(temperature) if self.task.weights else torch.zeros_like(temperature)
        return temperature, shift

    def training_losses(self, x: Named, y: nn.Module, batch: Rows) -> Tensor:
        return self._noise.losses(x, super().predict(x, y, batch[0]), batch[-1])

    def class_weights_in(self, level: str) -> tuple[float, ...]:
        return self.task.weights if level == "upper" else ()

    def suspicion(self, x: Named, y: nn.Module, batch: Rows) -> Tensor:
        return self.row_losses(x, y, batch)

    def review(self, x: Named, scores: Tensor, labels: Tensor, val_loss: float) -> Review:
        unshifted = scores - self._shift(scores) if self.task.weights else scores
        return self._noise.review(x, unshifted, labels, val_loss)

    def _shift(self, scores: Tensor) -> Tensor:
        logs = scores.new_tensor(self.task.weights).log()
        return logs if self.task.outputs > 1 else logs[1] - logs[0]
