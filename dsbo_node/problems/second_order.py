"""Differentiating a gradient, where torch can."""

import torch
from torch import Tensor

from dsbo_node.errors import SettingError

# The nodes that torch leaves in a graph where a derivative is missing.
_DEAD_ENDS = ("torch::autograd::Error", "torch::autograd::NotImplemented")


class NoSecondDerivative(SettingError):
    cause = "torch has no second derivative for `lower`"

    def __init__(self) -> None:
        super().__init__("algorithm.name", f"{self.cause}; use dsgda-local, which needs none")


def require_twice_differentiable(loss: Tensor, y: Tensor) -> None:
    """`autograd.grad` may skip a dead end in silence, and so return a wrong product."""
    # `once_differentiable` marks its dead end only if what flows back into it has a gradient.
    seed = torch.ones_like(loss, requires_grad=True)
    (gradient,) = torch.autograd.grad(loss, y, seed, create_graph=True)
    seen, ahead = set(), [gradient.grad_fn]
    while ahead:
        if (node := ahead.pop()) is not None and node not in seen:
            if node.name() in _DEAD_ENDS:
                raise NoSecondDerivative
            seen.add(node)
            ahead += [following for following, _ in node.next_functions]
    if not seen:
        raise NoSecondDerivative


def products(gradient: Tensor, inputs: tuple[Tensor, ...], along: Tensor) -> tuple[Tensor, ...]:
    """The derivatives of ⟨gradient, along⟩. The graph is kept for more."""
    try:
        return torch.autograd.grad(
            gradient, inputs, along, retain_graph=True, materialize_grads=True
        )
    except RuntimeError as error:
        if "not implemented" in str(error):
            raise NoSecondDerivative from None
        raise
