"""A survival model learns its baseline hazard beside its weights, as one more variable of y.

The variable is appended to every row's scores. So a loss needs nothing but scores and targets, and
code that handles those, such as the clipping of a private run, treats it like a bias.
"""

import torch
from torch import Tensor, nn

from dsbo_node.problems.losses import Loss

BASELINE = "baseline_hazard"


def make_baseline(loss: Loss) -> dict[str, Tensor]:
    """Return the starting variable under its name, or nothing if the loss has no baseline."""
    return {BASELINE: torch.zeros(loss.baseline_size)} if loss.baseline_size else {}


def register_baseline(module: nn.Module, loss: Loss) -> None:
    """Make the variable a parameter of the module, whose own `forward` does not read it."""
    for name, start in make_baseline(loss).items():
        module.register_parameter(name, nn.Parameter(start))


def append_baseline(scores: Tensor, y: dict[str, Tensor] | nn.Module) -> Tensor:
    """Return the model's scores, followed by the baseline of y if it has one."""
    baseline = getattr(y, BASELINE, None) if isinstance(y, nn.Module) else y.get(BASELINE)
    if baseline is None:
        return scores
    return torch.cat([scores, baseline.expand(scores.shape[0], -1)], dim=1)
