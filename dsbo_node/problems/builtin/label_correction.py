"""`label-correction` learns how each site's labels go wrong, from a few trusted rows."""

import torch
from torch import Tensor, nn

from dsbo_node.common.devices import as_tensor_like
from dsbo_node.data.agent_data import Data, Rows, get_data_info
from dsbo_node.problems.builtin.label_noise import (
    ConfusionNoiseModel,
    LabelNoiseModel,
    LabelReview,
    OutlierNoiseModel,
)
from dsbo_node.problems.builtin.model_misfit import TrustedErrors
from dsbo_node.problems.builtin.weight_decay_tuning import WeightDecayTuning
from dsbo_node.problems.calibration import LOG_TEMPERATURE, compute_class_shift
from dsbo_node.problems.models.additive import SITE_SMALLNESS
from dsbo_node.problems.priors import Prior
from dsbo_node.problems.problem import NamedTensors, Variable, Variables
from dsbo_node.summaries.trusted_rows import TrustedRowErrors

# This holds a linear model's penalty and temperature near their start. It is divided by the number
# of validation rows.
PENALTY_PRIOR_PULL = 2.0
# The first penalty is this many times stronger if there are more features than validation rows.
WIDE_DATA_PENALTY_FACTOR = 16.0


class LabelCorrection(WeightDecayTuning):
    """The model predicts the true label, and g is the loss of the given one under a site's noise.

    A few numbers describe that noise, so a few trusted rows can determine it, which they cannot do
    for a weight on each row. Class weights in g would distort the noise. So their logarithms are
    added to the predictions instead.
    """

    _noise: LabelNoiseModel

    def init(self, data: Data) -> tuple[dict[str, Variable], Variables]:
        x, y = super().init(data)
        row_counts = get_data_info(data).row_counts
        if self.loss.class_count:
            self._noise = ConfusionNoiseModel(
                row_counts, self.model.feature_count, self.model.is_linear
            )
        else:
            self._noise = OutlierNoiseModel(row_counts)
        if self.loss.class_count and self.model.is_linear:
            # Without a temperature, f would punish a well-regularised model for its small scores.
            x[LOG_TEMPERATURE] = Variable(torch.zeros(()), bounds=(-3, 3), scale=0.5)
        priors = dict(self._noise.priors)
        if self.model.is_linear:
            # A loss that forgives mistakes never punishes huge weights, and so would let them grow.
            for name in x.keys() - {SITE_SMALLNESS}:
                priors[name] = Prior(pull=PENALTY_PRIOR_PULL / max(row_counts.val, 1))
        self.priors = {**priors, **self.model.priors}
        return x | self._noise.variables, y

    def calibrate(self, x: NamedTensors, scores: Tensor) -> Tensor:
        if LOG_TEMPERATURE in x:
            scores = scores / x[LOG_TEMPERATURE].exp()
        if self.loss.weights:
            scores = scores + self._compute_class_shift(like=scores)
        return scores

    def training_losses(self, x: NamedTensors, scores: Tensor, batch: Rows) -> Tensor:
        return self._noise.losses(x, scores, batch[-1])

    def class_weights_in(self, level: str) -> tuple[float, ...]:
        return self.loss.weights if level == "upper" else ()

    def suspicion(self, x: NamedTensors, y: nn.Module, batch: Rows) -> Tensor:
        return self.row_losses(x, y, batch)

    def sum_trusted_errors(self, scores: Tensor, labels: Tensor) -> TrustedRowErrors:
        """Sum up how far the predictions miss labels that are known to be right."""
        return self._noise.sum_trusted_errors(self._remove_class_shift(scores), labels)

    def review(
        self, x: NamedTensors, scores: Tensor, labels: Tensor, trusted: TrustedErrors
    ) -> LabelReview:
        """Judge a site's labels from the predictions for all of its unchecked rows."""
        return self._noise.review(x, self._remove_class_shift(scores), labels, trusted)

    def _choose_wide_data_factor(self) -> float:
        # So few trusted rows barely move the penalty from its start. The temperature makes up
        # for one that is too strong, but one that is too weak lets y learn the wrong labels.
        return WIDE_DATA_PENALTY_FACTOR if self.loss.class_count else 1.0

    def _remove_class_shift(self, scores: Tensor) -> Tensor:
        if self.loss.weights:
            return scores - self._compute_class_shift(like=scores)
        return scores

    def _compute_class_shift(self, like: Tensor) -> Tensor:
        """Return what the class weights add to the scores, with the type and device of `like`."""
        return as_tensor_like(like, compute_class_shift(self.loss.weights))
