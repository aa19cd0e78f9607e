"""A backbone that the agents learn together, under a linear head."""

from typing import Literal

from torch import Tensor, nn

from dsbo_node.config.section import Positive
from dsbo_node.data.rows import Data, Rows
from dsbo_node.problems import models
from dsbo_node.problems.models import Widths
from dsbo_node.problems.problem import Variable, Variables
from dsbo_node.problems.supervised import Supervised
from dsbo_node.problems.task import ClassWeights, Task


class HyperRepresentation(Supervised):
    """x is the backbone, and y a head fitted to its features with the penalty l2 ‖w‖².

    The backbone learns mostly from the validation rows, so give it plenty.
    """

    def __init__(
        self,
        backbone: Literal["mlp", "cnn"] = "mlp",
        widths: Widths | None = None,
        head: Literal["shared", "personal"] = "shared",
        l2: Positive = 0.001,
        class_weights: ClassWeights = None,
    ) -> None:
        self._kind, self._class_weights = backbone, class_weights
        self._widths = widths or ([8, 16] if backbone == "cnn" else [128])
        self._personal, self._l2 = head == "personal", l2

    def init(self, data: Data) -> tuple[Variables, Variables]:
        self.task = Task.of(data, self._class_weights)
        backbone, width = models.backbone(
            self._kind, data.train[0].shape[1], self._widths, "problem.params.backbone"
        )
        return backbone, Variable(models.zero_head(width, self.task.outputs), local=self._personal)

    def predict(self, x: nn.Module, y: nn.Linear, features: Tensor) -> Tensor:
        scores: Tensor = y(x(features))
        return scores

    def lower(self, x: nn.Module, y: nn.Linear, batch: Rows) -> Tensor:
        # The bias too: a personal head may never see some class, and must stay finite.
        return self.upper(x, y, batch) + self._l2 * (
            y.weight.square().sum() + y.bias.square().sum()
        )
