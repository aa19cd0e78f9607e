"""Notices a problem that keeps one agent's values on itself, where agents share the object."""

from typing import Any

import numpy as np
from torch import Tensor

from dsbo_node.errors import SettingError
from dsbo_node.problems.problem import Problem


class OwnAttributes:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._first: dict[str, Any] | None = None

    def require_unchanged(self, method: str) -> None:
        """Call it after each agent's turn."""
        now = {
            name: value.tolist() if isinstance(value, Tensor | np.ndarray) else value
            for name, value in vars(self._problem).items()
            if isinstance(value, int | float | str)
            or (isinstance(value, Tensor | np.ndarray) and np.prod(value.shape) <= 10_000)
        }
        self._first = now if self._first is None else self._first
        for name in now.keys() & self._first.keys():
            if repr(now[name]) != repr(self._first[name]):
                raise SettingError(
                    "problem",
                    f"`{method}` sets self.{name} differently for each agent, but here all agents "
                    "share one object; put such values into the rows of `Data`",
                )
