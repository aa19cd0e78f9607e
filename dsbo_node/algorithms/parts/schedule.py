"""What automatic steps have in common: their schedule, and the scale and bounds of x."""

import math

import torch
from torch import Tensor

from dsbo_node.algorithms.base import Context
from dsbo_node.problems.layout import VariableLayout
from dsbo_node.summaries.rows import RowCounts

ALPHA, LARGEST_ALPHA = 10.0, 1000.0
ALPHA_PER_INPUT, ALPHA_PER_PARAMETER = 40.0, 4.0  # for one validation row
X_STEP = 0.05  # of a variable's scale, per round
WARM_UP_ROUNDS = 5
FLOOR = 0.03  # above zero, so that an extended run still moves
WELL_MIXED_GAP = 0.12


class Schedule:
    """Factors of the peak steps by round, and the limits of x. It has no state."""

    def __init__(self, context: Context) -> None:
        layout, self._horizon = context.x_layout, context.horizon
        self.scale = layout.each_entry(lambda entry: entry.scale)
        self._bounds = None
        if any(entry.variable.bounds for entry in layout.entries):
            self._bounds = (
                layout.each_entry(lambda entry: (entry.variable.bounds or (-math.inf,))[0]),
                layout.each_entry(lambda entry: (entry.variable.bounds or (math.inf,))[-1]),
            )

    def warm_up(self, done: int) -> float:
        return min(1.0, (done + 1) / WARM_UP_ROUNDS)

    def decay(self, done: int, power: float = 1.0) -> float:
        cosine = (1 + math.cos(math.pi * min(1.0, done / self._horizon))) / 2
        return FLOOR + (1 - FLOOR) * math.pow(cosine, power)

    def clamp(self, x: Tensor) -> Tensor:
        """x within its variables' bounds."""
        return torch.clamp(x, *self._bounds) if self._bounds else x


def connectivity(gap: float) -> float:
    """At most 1. Where news travels slowly, long steps only pull agents apart."""
    return min(1.0, math.sqrt(gap / WELL_MIXED_GAP))


def automatic_alpha(y: VariableLayout, val_rows: int) -> float:
    """Large enough that y stays near z, rather than fit the validation rows themselves.

    A row's pull on its own score is about inputs / (α rows), for a layer with so many inputs.
    A network can also learn rows by heart, and more of them the more parameters it has.
    """
    inputs = max(math.prod(entry.shape[1:] or entry.shape) for entry in y.entries)
    freedom = max(ALPHA_PER_INPUT * inputs, ALPHA_PER_PARAMETER * y.size)
    return min(max(freedom / val_rows, ALPHA), LARGEST_ALPHA)


def pooling_alpha(census: RowCounts) -> float:
    """With it, a validation row counts for y as a training row does, or less if they are many."""
    return max(census.train / census.val, ALPHA)
