"""This module builds a temperature and a shift of the scores into a module."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dsbo_node.problems.calibration import Calibration


@torch.no_grad()
def apply_calibration(module: nn.Module, calibration: Calibration) -> None:
    """Make the module return scores / temperature + shift, while it keeps its class and layers.

    A linear layer takes both into its weights. Any other module gets a forward hook.
    """
    temperature, shift = calibration.temperature, torch.from_numpy(calibration.shift)
    if type(module) is nn.Linear and module.bias is not None:
        module.weight.div_(temperature)
        module.bias.div_(temperature).add_(shift)
    elif temperature != 1 or shift.any():
        module.register_forward_hook(partial(_calibrate_output, temperature, shift))


def _calibrate_output(
    temperature: float, shift: Tensor, _module: nn.Module, _inputs: Any, output: Any
) -> Any:
    if isinstance(output, Tensor):
        return _calibrate_scores(output, temperature, shift)
    # A model of the transformers library returns an object that holds the scores.
    output.logits = _calibrate_scores(output.logits, temperature, shift)
    return output


def _calibrate_scores(scores: Tensor, temperature: float, shift: Tensor) -> Tensor:
    return scores / temperature + shift.to(scores)
