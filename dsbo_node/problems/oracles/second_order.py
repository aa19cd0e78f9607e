"""These functions differentiate a gradient, and explain it where torch cannot do so."""

import torch
from torch import Tensor

from dsbo_node.common.errors import SettingError

# Torch leaves these nodes in a graph where a derivative is missing.
_DEAD_ENDS = ("torch::autograd::Error", "torch::autograd::NotImplemented")


class NoSecondDerivativeError(SettingError):
    """The algorithm needs a second derivative of `lower`, and torch does not have one."""

    cause = "torch has no second derivative for `lower`"

    def __init__(self) -> None:
        super().__init__("algorithm.name", f"{self.cause}; use dsgda-local, which needs none")


def require_twice_differentiable(loss: Tensor, y: Tensor) -> None:
    """Refuse a loss that torch cannot differentiate twice in y.

    `autograd.grad` may skip such a step in silence, and would then return a wrong product.
    """
    # `once_differentiable` marks its dead end only if what flows back into it has a gradient.
    seed = torch.ones_like(loss, requires_grad=True)
    (gradient,) = torch.autograd.grad(loss, y, seed, create_graph=True)
    if gradient.grad_fn is None or _has_dead_end(gradient):
        raise NoSecondDerivativeError


def _has_dead_end(gradient: Tensor) -> bool:
    """Return whether the graph that has computed a gradient holds a step without a derivative."""
    seen = set()
    pending = [gradient.grad_fn]
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        if node.name() in _DEAD_ENDS:
            return True
        seen.add(node)
        pending += [following for following, _ in node.next_functions]
    return False


def differentiate_along(
    gradient: Tensor, inputs: tuple[Tensor, ...], along: Tensor
) -> tuple[Tensor, ...]:
    """Return the derivative of ⟨gradient, along⟩ in each input. The graph is kept for reuse."""
    try:
        return torch.autograd.grad(
            gradient, inputs, along, retain_graph=True, materialize_grads=True
        )
    except RuntimeError as error:
        if isinstance(error, NotImplementedError) or _has_dead_end(gradient):
            raise NoSecondDerivativeError from None
        raise
