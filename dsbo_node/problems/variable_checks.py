"""This module checks the variables that a problem's `init` gives, and brings them into one form."""

from collections.abc import Mapping

from torch import Tensor, nn

from dsbo_node.common.errors import SettingError
from dsbo_node.problems.problem import Variable, Variables

UNNAMED = ""  # This is the key of a module that is all of x or y.


def normalise_variables(variables: Variables, level: str) -> dict[str, Variable]:
    """Return any form that `init` may give as checked `Variable`s by name."""
    named = variables if isinstance(variables, Mapping) else {UNNAMED: variables}
    normalised = {}
    for key, value in named.items():
        normalised[key] = value if isinstance(value, Variable) else Variable(value)
        _check_variable(key, normalised[key], level)
    return normalised


def _check_variable(key: str, variable: Variable, level: str) -> None:
    is_tensor = isinstance(variable.value, Tensor) and key != UNNAMED
    if not is_tensor and not isinstance(variable.value, nn.Module):
        raise SettingError(
            "problem",
            f"`init` gave a {type(variable.value).__name__} in {level}; "
            "return x and y, each a dict of named tensors or a torch.nn.Module",
        )
    if variable.bounds:
        low, high = variable.bounds
        if not (isinstance(low, int | float) and isinstance(high, int | float) and low < high):
            raise SettingError(
                "problem", f"'{key}' needs bounds (low, high); for an open end use math.inf"
            )
    if isinstance(variable.value, nn.Module) and _has_sparse_gradients(variable.value):
        raise SettingError("problem", "sparse gradients cannot be mixed; set sparse=False")
    if variable.per_row and not (is_tensor and level == "x"):
        raise SettingError("problem", f"'{key}' cannot be per_row; only tensors in x can")


def _has_sparse_gradients(module: nn.Module) -> bool:
    return any(getattr(layer, "sparse", False) is True for layer in module.modules())
