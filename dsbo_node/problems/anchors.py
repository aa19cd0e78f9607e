"""Keeps parts of x sensible where a few validation rows cannot.

An anchor is no part of f. So it also acts at sites without validation rows, and `val_loss` stays
the plain loss.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from dsbo_node.problems.layout import VariableLayout


@dataclass(frozen=True)
class Anchor:
    """A variable also descends ½ pull ‖x − its start‖² + likelihood × g(x, z).

    The second term needs autograd, since closed forms give only the sum of the gradients in x.
    """

    pull: float = 0.0
    likelihood: float = 0.0


class Anchors:
    """Those of all x, by entry."""

    def __init__(self, anchors: Mapping[str, Anchor], x: VariableLayout) -> None:
        self._start = x.start(x.variables)
        self._pull = x.each_entry(lambda entry: anchors.get(entry.name, Anchor()).pull)
        self.likelihood = x.each_entry(lambda entry: anchors.get(entry.name, Anchor()).likelihood)

    def pulled(self, in_x: Tensor, x: Tensor) -> Tensor:
        return torch.addcmul(in_x, x - self._start, self._pull)
