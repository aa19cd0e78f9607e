"""These functions build the layers of the built-in models: a linear head, an MLP and a CNN."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

import torch
from pydantic import Field
from torch import nn

from dsbo_node.common.errors import SettingError
from dsbo_node.common.size_limits import require_variables_fit
from dsbo_node.config.section import Count

# These are the units of each hidden layer of an MLP, or the channels of each layer of a CNN.
Widths = Annotated[list[Annotated[Count, Field(le=65536)]], Field(min_length=1, max_length=32)]


def build_backbone(
    name: str, features: int, widths: Sequence[int], key: str
) -> tuple[nn.Sequential, int]:
    """Return the hidden layers of an "mlp" or a "cnn", and how many values they give for a row.

    `key` is the setting that an error names.
    """

    def build_layers() -> nn.Sequential:
        if name == "cnn":
            return _build_cnn(features, widths, key)
        return _build_mlp(features, widths)

    with torch.device("meta"):  # This tells the size without spending the memory.
        size = sum(parameter.numel() for parameter in build_layers().parameters())
    require_variables_fit(size, 1, "problem.params.widths")
    layers = build_layers()
    return layers, layers(torch.zeros(1, features)).shape[1]


def build_zero_head(features: int, outputs: int) -> nn.Linear:
    """Return a linear layer whose weight and bias are zero."""
    require_variables_fit(features * outputs, 1, "data")
    head = nn.Linear(features, outputs)
    for parameter in head.parameters():
        nn.init.zeros_(parameter)
    return head


def _build_mlp(features: int, widths: Sequence[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([features, *widths]):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers)


def _build_cnn(features: int, widths: Sequence[int], key: str) -> nn.Sequential:
    """Return convolutions that read a row as a square image with one channel or with three."""
    channels = 1 if math.isqrt(features) ** 2 == features else 3
    side = math.isqrt(features // channels)
    if channels * side * side != features:
        raise SettingError(key, f"{features} features are no square image; use mlp")
    layers: list[nn.Module] = [nn.Unflatten(1, (channels, side, side))]
    for inputs, outputs in pairwise([channels, *widths]):
        layers += [nn.Conv2d(inputs, outputs, kernel_size=5, stride=2, padding=2), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten())
