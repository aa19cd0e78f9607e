"""Builds a temperature and a shift of the scores into a module."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


@torch.no_grad()
def calibrate(module: nn.Module, temperature: Tensor, shift: Tensor) -> None:
    """Make `module` give scores / temperature + shift, and keep its class and its layers.

    A linear layer takes both into its weights. Any other module gets a forward hook.
    """
    if type(module) is nn.Linear and module.bias is not None:
        module.weight.div_(temperature)
        module.bias.div_(temperature).add_(shift)
    elif temperature != 1 or shift.any():
        module.register_forward_hook(partial(_calibrated, temperature, shift))


def _calibrated(temperature: Tensor, shift: Tensor, _module: Any, _inputs: Any, output: Any) -> Any:
    if isinstance(output, Tensor):
        return output / temperature.to(output) + shift.to(output)
    output.logits = _calibrated(temperature, shift, None, None, output.logits)  # of transformers
    return output
