"""`SupervisedProblem` is the base class of all built-in problems."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from dsbo_node.data.agent_data import Rows
from dsbo_node.problems.losses import Loss
from dsbo_node.problems.models.tuned_model import StepHints
from dsbo_node.problems.priors import Prior
from dsbo_node.problems.problem import NamedTensors, Problem


class SupervisedProblem(Problem):
    """In a supervised problem a model predicts a target, and f is its mean validation loss.

    Attributes:
        loss: The loss that suits the target. `init` must set it.
        priors: The priors of x's variables, by name. `init` may set them.
        step_hints: What `dsgda-local` should know of the model.
    """

    loss: Loss
    priors: Mapping[str, Prior] = {}
    step_hints = StepHints()

    def row_losses(self, x: Any, y: Any, batch: Rows) -> Tensor:
        """Return the loss of each row's prediction, without any penalty."""
        return self.loss.losses(self.predict(x, y, batch[0]), batch[-1])

    def upper(self, x: Any, y: Any, batch: Rows) -> Tensor:
        return self.row_losses(x, y, batch).mean()

    def class_weights_in(self, level: str) -> tuple[float, ...]:
        return self.loss.weights

    def findings(self, x: NamedTensors) -> dict[str, Any]:
        """Return what the shared x has learned, as further keys of summary.json."""
        return {}

    def inherit(self, x: NamedTensors, description: Mapping[str, Any]) -> NamedTensors:
        """Adapt an earlier run's x to this run, for `init_from`.

        `description` is the input spec that the earlier run stored.
        """
        return x
