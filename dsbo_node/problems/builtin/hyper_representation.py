"""`hyper-representation` learns a backbone that all agents share, under a linear head."""

from typing import Literal

from torch import Tensor, nn

from dsbo_node.config.section import Positive
from dsbo_node.data.agent_data import Data, Rows
from dsbo_node.problems.builtin.supervised_problem import SupervisedProblem
from dsbo_node.problems.class_weights import ClassWeights
from dsbo_node.problems.loss_choice import choose_loss
from dsbo_node.problems.models.baseline_hazard import append_baseline, register_baseline
from dsbo_node.problems.models.networks import Widths, build_backbone, build_zero_head
from dsbo_node.problems.problem import Variable, Variables


class HyperRepresentation(SupervisedProblem):
    """Here x is the backbone, and y is a head that is fitted to its output with an L2 penalty.

    The backbone learns mostly from the validation rows, so it needs plenty of them.
    """

    def __init__(
        self,
        backbone: Literal["mlp", "cnn"] = "mlp",
        widths: Widths | None = None,
        head: Literal["shared", "personal"] = "shared",
        l2: Positive = 0.001,
        class_weights: ClassWeights = None,
    ) -> None:
        self._backbone_name = backbone
        self._widths = widths or ([8, 16] if backbone == "cnn" else [128])
        self._has_personal_head = head == "personal"
        self._l2 = l2
        self._class_weights = class_weights

    def init(self, data: Data) -> tuple[Variables, Variables]:
        self.loss = choose_loss(data, self._class_weights)
        features = data.train[0].shape[1]
        backbone, width = build_backbone(
            self._backbone_name, features, self._widths, key="problem.params.backbone"
        )
        head = build_zero_head(width, self.loss.outputs)
        register_baseline(head, self.loss)
        return backbone, Variable(head, local=self._has_personal_head)

    def predict(self, x: nn.Module, y: nn.Linear, features: Tensor) -> Tensor:
        return append_baseline(y(x(features)), y)

    def lower(self, x: nn.Module, y: nn.Linear, batch: Rows) -> Tensor:
        loss = self.upper(x, y, batch)
        # The bias is penalised too. A personal head may never see some class, and must stay finite.
        return loss + self._l2 * (y.weight.square().sum() + y.bias.square().sum())
