"""This check refuses a problem that keeps one agent's values on an object that all agents share."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from dsbo_node.common.errors import SettingError
from dsbo_node.problems.problem import Problem

MAX_COMPARED_VALUES = 10_000  # Larger tensors and arrays are not compared.


class PerAgentAttributeCheck:
    """This check compares a problem's attributes after each agent's turn with the first agent's.

    The simulator has one `Problem` for all agents, whereas each real node has its own. An
    attribute that differs between agents would make the two give different results.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._first_values: dict[str, Any] | None = None

    def require_unchanged(self, method: str) -> None:
        """Refuse the problem if `method` has just set an attribute to another value than before."""
        values = self._copy_attributes()
        if self._first_values is None:
            self._first_values = values
        for name in values.keys() & self._first_values.keys():
            if repr(values[name]) != repr(self._first_values[name]):
                raise SettingError(
                    "problem",
                    f"`{method}` sets self.{name} differently for each agent, but here all agents "
                    "share one object; put such values into the rows of `Data`",
                )

    def _copy_attributes(self) -> dict[str, Any]:
        """Return the attributes that are numbers, strings, or small tensors and arrays."""
        values: dict[str, Any] = {}
        for name, value in vars(self._problem).items():
            if isinstance(value, int | float | str):
                values[name] = value
            elif _is_small_array(value):
                values[name] = value.tolist()
        return values


def _is_small_array(value: object) -> bool:
    return isinstance(value, Tensor | np.ndarray) and math.prod(value.shape) <= MAX_COMPARED_VALUES
