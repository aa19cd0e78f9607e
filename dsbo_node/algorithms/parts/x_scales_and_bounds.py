"""x moves in units of each variable's scale, and stays within each variable's bounds."""

import math

from torch import Tensor

from dsbo_node.problems.variable_layout import VariableLayout

X_STEP = 0.05  # One gradient moves an entry of x by about this share of its scale.


class XScalesAndBounds:
    """This holds the scale and the bounds of every entry of x, and takes the steps of x."""

    def __init__(self, layout: VariableLayout) -> None:
        self.scale = layout.fill_by_entry(lambda entry: entry.scale)
        self._bounds = None
        if any(entry.variable.bounds for entry in layout.entries):
            unbounded = (-math.inf, math.inf)
            low = layout.fill_by_entry(lambda entry: (entry.variable.bounds or unbounded)[0])
            high = layout.fill_by_entry(lambda entry: (entry.variable.bounds or unbounded)[1])
            self._bounds = (low, high)

    def descend(
        self, x: Tensor, direction: Tensor, step_size: float, span: slice = slice(None)
    ) -> Tensor:
        """Move the entries in `span` against a direction, in place, and return x."""
        x[:, span].addcmul_(direction, self.scale[span], value=-step_size)
        return self.clamp(x)

    def clamp(self, x: Tensor) -> Tensor:
        """Put x within its bounds, in place, and return it."""
        return x.clamp_(*self._bounds) if self._bounds else x
