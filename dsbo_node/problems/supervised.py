"""What the built-in problems have in common."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from dsbo_node.data.rows import Rows
from dsbo_node.problems.priors import Prior
from dsbo_node.problems.problem import Named, Problem
from dsbo_node.problems.task import Task


@dataclass(frozen=True)
class Review:
    """What a site learns about its own labels. The tensors have a value for each row."""

    suspicion: Tensor  # the log odds that the label is wrong
    suggested: Tensor
    confusion: Tensor | None = None  # [a, b]: the share of true class a that is labelled b


class Supervised(Problem):
    """A model that predicts a target, with its mean validation loss as f."""

    task: Task  # `init` sets both
    priors: Mapping[str, Prior] = {}  # by variable of x

    def row_losses(self, x: Any, y: Any, batch: Rows) -> Tensor:
        """Of the predictions alone, without any penalty."""
        return self.task.losses(self.predict(x, y, batch[0]), batch[-1])

    def upper(self, x: Any, y: Any, batch: Rows) -> Tensor:
        return self.row_losses(x, y, batch).mean()

    def class_weights_in(self, level: str) -> tuple[float, ...]:
        return self.task.weights

    def review(self, x: Named, scores: Tensor, labels: Tensor, val_loss: float) -> Review | None:
        """From the predictions for all of one site's unchecked rows. It replaces `suspicion`."""
        return None

    def findings(self, x: Named) -> dict[str, Any]:
        """What the shared x says, for summary.json."""
        return {}

    def inherit(self, x: Named, description: Mapping[str, Any]) -> Named:
        """An earlier run's x as this run needs it, for `init_from`."""
        return x
