"""These functions choose α, which weighs the lower loss against the upper one."""

import math

from dsbo_node.problems.variable_layout import VariableLayout

SMALLEST_ALPHA = 10.0


def choose_alpha(
    y: VariableLayout,
    val_rows: int,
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
        per_input: α × rows is at least this many times the inputs of the widest layer.
        per_parameter: It is also at least this many times the size of y.
        largest: The upper limit of α, which multiplies the noise in δ.
    """
    inputs = max(math.prod(entry.shape[1:] or entry.shape) for entry in y.entries)
    alpha = max(per_input * inputs, per_parameter * y.size) / val_rows
    return min(max(alpha, SMALLEST_ALPHA), largest)


def choose_pooling_alpha(train_rows: int, val_rows: int) -> float:
    """Return the α at which y counts a validation row like a training row, if they are few."""
    return max(train_rows / val_rows, SMALLEST_ALPHA)
