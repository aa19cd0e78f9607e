"""Priors keep parts of x sensible where a few validation rows cannot.

A prior is no part of f. So it also acts at sites without validation rows, and `val_loss` stays the
plain loss.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from dsbo_node.problems.variable_layout import VariableLayout


@dataclass(frozen=True)
class Prior:
    """A variable with a prior also descends ½ pull ‖x − its start‖² + likelihood × g(x, z).

    The second term needs autograd, since closed forms give only the sum of the gradients in x.
    With a `reach`, the pull is a Cauchy prior's, which fades beyond that distance from the start.
    That suits a variable which is usually about right there, and otherwise far off.
    """

    pull: float = 0.0
    reach: float = math.inf
    likelihood: float = 0.0


class FlattenedPriors:
    """These are the priors of all x's variables, with one value for each entry of the flat x."""

    def __init__(self, by_variable: Mapping[str, Prior], x: VariableLayout) -> None:
        none = Prior()
        self._start = x.start(x.variables)
        self.pull = x.fill_by_entry(lambda entry: by_variable.get(entry.name, none).pull)
        self._reach = x.fill_by_entry(lambda entry: by_variable.get(entry.name, none).reach)
        self._fades = bool(self._reach.isfinite().any())
        self.likelihood = x.fill_by_entry(
            lambda entry: by_variable.get(entry.name, none).likelihood
        )

    def add_pull(self, in_x: Tensor, x: Tensor) -> Tensor:
        """Return the gradient `in_x` plus that of the pull towards the start."""
        distance = x - self._start
        if self._fades:
            distance = distance / (1 + (distance / self._reach).square())
        return torch.addcmul(in_x, distance, self.pull)
