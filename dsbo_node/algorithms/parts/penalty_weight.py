"""These functions choose α, which weighs the lower loss against the upper one."""

import math

from dsbo_node.problems.models.blended_network import BlendedVariable
from dsbo_node.problems.models.tuned_model import StepHints
from dsbo_node.problems.variable_layout import VariableLayout

NO_HINTS = StepHints()
SMALLEST_ALPHA = NO_HINTS.smallest_alpha


def choose_alpha(
    y: VariableLayout,
    val_rows: int,
    hints: StepHints = NO_HINTS,
    *,
    per_input: float = 40.0,
    per_parameter: float = 4.0,
    largest: float = 1000.0,
) -> float:
    """Return an α at which y stays near z, rather than fit the validation rows themselves.

    In a layer with n inputs, a row's pull on its own score is about n / (α × rows). A network can
    also learn rows by heart, and more of them the more parameters it has.

    Args:
        y: The layout of y.
        val_rows: The number of validation rows at all agents.
        hints: They give the lower limit of α.
        per_input: α × rows is at least this many times the inputs of the widest layer.
        per_parameter: It is also at least this many times the size of y.
        largest: The upper limit of α, which multiplies the noise in δ.
    """
    shapes = [entry.shape for entry in y.entries if not isinstance(entry.variable, BlendedVariable)]
    inputs = max(math.prod(shape[1:] or shape) for shape in shapes)
    alpha = max(per_input * inputs, per_parameter * sum(map(math.prod, shapes))) / val_rows
    return min(max(alpha, hints.smallest_alpha), largest)


def choose_pooling_alpha(train_rows: int, val_rows: int, smallest: float) -> float:
    """Return the α at which y counts a validation row like a training row, or else `smallest`."""
    return max(train_rows / val_rows, smallest)
