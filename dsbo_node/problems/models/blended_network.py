"""`model: auto` blends an additive model with this small network, which x does not tune.

The network learns the same rows beside the additive model, with an update rule of its own. Its
`share` of the scores is chosen on held-out rows, by `engine.hooks.network_blending`.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from dsbo_node.data.basis.basis import Basis
from dsbo_node.problems.models.networks import build_zero_head
from dsbo_node.problems.problem import Variable

WIDTHS = (64, 64, 64)
HIGHEST_FREQUENCY = 24  # The network reads no rougher function of a column.
# Each input is divided by this power of its frequency, so that the network starts out smooth.
FREQUENCY_POWER = 1.25
# The inputs' learned gains are stored divided by this, so they move as many times faster.
GAIN_FACTOR = 4.0
NOISE_TABLE_SIZE = 2**16


@dataclass(frozen=True)
class BlendedVariable(Variable):
    """This marks a `BlendedNetwork` in y. It must be y's first variable, and f and g ignore it."""


class BlendedNetwork(nn.Module):
    """This is a multilayer perceptron on the smoother functions of each column.

    Attributes:
        share: How much of the model's scores it gives. No gradient moves this parameter.
    """

    inputs: Tensor
    smoothing: Tensor

    def __init__(self, basis: Basis, outputs: int) -> None:
        super().__init__()
        end_of_curves = basis.terms[len(basis.columns)].span.stop
        inputs = 1 + np.flatnonzero(basis.frequencies[1:end_of_curves] <= HIGHEST_FREQUENCY)
        smoothing = GAIN_FACTOR / basis.frequencies[inputs] ** FREQUENCY_POWER
        self.register_buffer("inputs", torch.from_numpy(inputs), persistent=False)
        self.register_buffer("smoothing", torch.tensor(smoothing.tolist()), persistent=False)
        self.share = nn.Parameter(torch.zeros(()))
        self.gain = nn.Parameter(torch.full((len(inputs),), 1 / GAIN_FACTOR))
        self.hidden = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise([len(inputs), *WIDTHS]))
        self.head = build_zero_head(WIDTHS[-1], outputs)

    def forward(self, functions: Tensor, noise: Tensor | None = None) -> Tensor:
        """Return the scores of rows of a basis's functions. `noise` is added to the inputs."""
        values = functions.index_select(1, self.inputs) * self.smoothing
        if noise is not None:
            values = values.add(noise, alpha=GAIN_FACTOR)
        values = values * self.gain
        for layer in self.hidden:
            values = layer(values).relu()
        scores: Tensor = self.head(values)
        return scores


def draw_normal(draw: int, rows: int, inputs: int) -> Tensor:
    """Return standard normal noise for a batch's inputs, which depends only on the draw's number.

    It is a window into a fixed table, since fresh numbers would cost a tenth of a step.
    """
    start = draw * 7919 % NOISE_TABLE_SIZE
    return _make_noise_table(rows * inputs)[start : start + rows * inputs].view(rows, inputs)


@lru_cache(maxsize=4)
def _make_noise_table(window: int) -> Tensor:
    random = torch.Generator().manual_seed(0)
    return torch.randn(NOISE_TABLE_SIZE + window, generator=random, dtype=torch.float32)
