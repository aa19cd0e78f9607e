"""The networks that a built-in problem can be asked for, by name or as the user's function."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated

import torch
from pydantic import AfterValidator, Field
from torch import Tensor, nn

from dsbo_node.config.problem import PRETRAINED
from dsbo_node.config.section import Count
from dsbo_node.data.sparse import row_range
from dsbo_node.errors import SettingError, suggest
from dsbo_node.limits import require_variables_fit
from dsbo_node.problems import adapters
from dsbo_node.problems.user_code import import_function, user_code

USUAL_WIDTHS = {"mlp": [128], "cnn": [16, 32]}
_KEY = "problem.params.model"


def _model_name(name: str) -> str:
    is_own = ".py:" in name or name.startswith(PRETRAINED)
    if name != "linear" and name not in USUAL_WIDTHS and not is_own:
        fix = suggest(name, ["linear", *USUAL_WIDTHS, "file.py:function", "hf:NAME"])
        raise ValueError(f"unknown model '{name}'; {fix}")
    return name


ModelName = Annotated[str, AfterValidator(_model_name)]
Widths = Annotated[list[Annotated[Count, Field(le=65536)]], Field(min_length=1, max_length=32)]


@dataclass
class Architecture:
    """Builds modules that take a row's features to its scores."""

    name: str
    widths: Sequence[int] | None
    lora: int | None = None

    def __post_init__(self) -> None:
        if self.widths and self.name not in USUAL_WIDTHS:
            raise SettingError("problem.params.widths", "only mlp and cnn have them; remove it")
        if self.lora and not self.name.startswith(PRETRAINED):
            raise SettingError(
                "problem.params.lora", "only a model hf:NAME has adapters; remove it"
            )
        is_own = ":" in self.name and not self.lora
        self._function = import_function(self.name, _KEY) if is_own else None

    def build(self, rows: Tensor, outputs: int) -> nn.Module:
        """`rows` are some features, which show the shape."""
        if self.lora:
            name = self.name.removeprefix(PRETRAINED)
            return adapters.adapted(name, self.lora, not rows.is_floating_point(), outputs)
        if self._function:
            with user_code("model"):
                return _checked(
                    self._function(rows.shape[1], outputs), row_range(rows, 0, 2).cpu(), outputs
                )
        if self.name == "linear":
            return zero_head(rows.shape[1], outputs)
        layers, width = backbone(
            self.name, rows.shape[1], self.widths or USUAL_WIDTHS[self.name], _KEY
        )
        return layers.append(nn.Linear(width, outputs))

    def scores(self, module: nn.Module, features: Tensor) -> Tensor:
        scores: Tensor = adapters.scores_of(module, features) if self.lora else module(features)
        return scores.reshape(features.shape[0], -1)  # len() would fix the rows of an export

    def width(self, module: nn.Module, rows: Tensor) -> int:
        """The number of features, which for tokens or pixels is that of their embedding."""
        return adapters.width_of(module) if self.lora else rows.shape[1]


def backbone(
    kind: str, features: int, widths: Sequence[int], key: str
) -> tuple[nn.Sequential, int]:
    """All layers but the last, and how many values they give for a row."""
    channels = 1 if math.isqrt(features) ** 2 == features else 3
    side = math.isqrt(features // channels)
    if kind == "cnn" and channels * side * side != features:
        raise SettingError(key, f"{features} features are no square image; use mlp")

    def build() -> nn.Sequential:
        return _cnn(channels, side, widths) if kind == "cnn" else _mlp(features, widths)

    with torch.device("meta"):  # to learn the size without spending the memory
        size = sum(parameter.numel() for parameter in build().parameters())
    require_variables_fit(size, 1, "problem.params.widths")
    layers = build()
    return layers, layers(torch.zeros(1, features)).shape[1]


def zero_head(features: int, outputs: int) -> nn.Linear:
    require_variables_fit(features * outputs, 1, "data")
    head = nn.Linear(features, outputs)
    for parameter in head.parameters():
        nn.init.zeros_(parameter)
    return head


def _mlp(features: int, widths: Sequence[int]) -> nn.Sequential:
    sizes = pairwise([features, *widths])
    return nn.Sequential(*(layer for a, b in sizes for layer in (nn.Linear(a, b), nn.ReLU())))


def _cnn(channels: int, side: int, widths: Sequence[int]) -> nn.Sequential:
    layers: list[nn.Module] = [nn.Unflatten(1, (channels, side, side))]
    for a, b in pairwise([channels, *widths]):
        layers += [nn.Conv2d(a, b, 5, stride=2, padding=2), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten())


def _checked(module: object, rows: Tensor, outputs: int) -> nn.Module:
    if not isinstance(module, nn.Module):
        raise SettingError(_KEY, f"it returned a {type(module).__name__}; return a torch.nn.Module")
    modes = {layer: layer.training for layer in module.modules()}
    scores = module.eval()(rows)  # in eval mode, so that no layer learns from these rows
    for layer, training in modes.items():
        layer.training = training
    if not isinstance(scores, Tensor) or scores.numel() != len(rows) * outputs:
        found = f"shape {list(scores.shape)}" if isinstance(scores, Tensor) else "no tensor"
        raise SettingError(
            _KEY,
            f"the module gives {found} for {len(rows)} rows; "
            f"give each row as many scores as the function's second argument, here {outputs}",
        )
    return module
