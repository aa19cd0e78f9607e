"""A backbone that the agents learn together, under a linear head."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from dsbo_node.config.section import Count, Positive
from dsbo_node.data.rows import Data, Rows
from dsbo_node.errors import SettingError
from dsbo_node.limits import require_variables_fit
from dsbo_node.problems.linear import Task
from dsbo_node.problems.problem import Problem, Variable, Variables

Widths = Annotated[list[Annotated[Count, Field(le=65536)]], Field(min_length=1, max_length=32)]


class HyperRepresentation(Problem):
    """x is the backbone, and y a head fitted to its features with the penalty l2 ‖w‖².

    The backbone learns mostly from the validation rows, so give it plenty.
    """

    def __init__(
        self,
        backbone: Literal["mlp", "cnn"] = "mlp",
        widths: Widths | None = None,
        head: Literal["shared", "personal"] = "shared",
        l2: Positive = 0.001,
    ) -> None:
        self._build = _cnn if backbone == "cnn" else _mlp
        self._widths = widths or ([8, 16] if backbone == "cnn" else [128])
        self._personal, self._l2 = head == "personal", l2

    def init(self, data: Data) -> tuple[Variables, Variables]:
        self._task = Task.of(data)
        with torch.device("meta"):  # to learn the size without spending the memory
            sketch = self._build(data.train[0].shape[1], self._widths)
        size = sum(parameter.numel() for parameter in sketch.parameters())
        require_variables_fit(size, 1, "problem.params.widths")
        backbone = self._build(data.train[0].shape[1], self._widths)
        head = nn.Linear(backbone(data.train[0][:1].cpu()).shape[1], self._task.outputs)
        for parameter in head.parameters():
            nn.init.zeros_(parameter)
        return backbone, Variable(head, local=self._personal)

    def predict(self, x: nn.Module, y: nn.Linear, features: Tensor) -> Tensor:
        scores: Tensor = y(x(features))
        return scores

    def upper(self, x: nn.Module, y: nn.Linear, batch: Rows) -> Tensor:
        return self._task.losses(self.predict(x, y, batch[0]), batch[1]).mean()

    def lower(self, x: nn.Module, y: nn.Linear, batch: Rows) -> Tensor:
        # The bias too: a personal head may never see some class, and must stay finite.
        return self.upper(x, y, batch) + self._l2 * (
            y.weight.square().sum() + y.bias.square().sum()
        )


def _mlp(features: int, widths: Sequence[int]) -> nn.Module:
    sizes = pairwise([features, *widths])
    return nn.Sequential(*(layer for a, b in sizes for layer in (nn.Linear(a, b), nn.ReLU())))


def _cnn(features: int, widths: Sequence[int]) -> nn.Module:
    side = math.isqrt(features)
    if side * side != features:
        raise SettingError(
            "problem.params.backbone", f"{features} features are no square image; use mlp"
        )
    layers: list[nn.Module] = [nn.Unflatten(1, (1, side, side))]
    for a, b in pairwise([1, *widths]):
        layers += [nn.Conv2d(a, b, 5, stride=2, padding=2), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten())
