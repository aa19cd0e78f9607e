"""Decentralized bilevel optimization. docs/reference.md lists the whole public surface.

Each name is imported when it is first used, so that a program waits for torch only if it needs it.
"""

from importlib import import_module as _import_module
from importlib.metadata import version as _version
from typing import TYPE_CHECKING as _TYPE_CHECKING

from dsbo_node.common.errors import DsboError, InputError, RunError
from dsbo_node.common.fast_imports import without_garbage_collection as _without_collection

if _TYPE_CHECKING:
    from dsbo_node.algorithms.base import Algorithm, Context, Pushed, State
    from dsbo_node.data.agent_data import Agent, Data
    from dsbo_node.problems.oracles.base import Oracle
    from dsbo_node.problems.problem import Problem, Variable
    from launcher.compare.api import Comparison, compare
    from launcher.results.evaluation import Evaluation
    from launcher.results.result import Result
    from launcher.runner.api import run
    from launcher.runner.evaluation import evaluate

_NAMES_BY_MODULE = {
    "dsbo_node.algorithms.base": ("Algorithm", "Context", "Pushed", "State"),
    "dsbo_node.data.agent_data": ("Agent", "Data"),
    "dsbo_node.problems.oracles.base": ("Oracle",),
    "dsbo_node.problems.problem": ("Problem", "Variable"),
    "launcher.compare.api": ("Comparison", "compare"),
    "launcher.results.evaluation": ("Evaluation",),
    "launcher.results.result": ("Result",),
    "launcher.runner.api": ("run",),
    "launcher.runner.evaluation": ("evaluate",),
}

__version__ = _version("dsbo")
__all__ = [
    "Agent",
    "Algorithm",
    "Comparison",
    "Context",
    "Data",
    "DsboError",
    "Evaluation",
    "InputError",
    "Oracle",
    "Problem",
    "Pushed",
    "Result",
    "RunError",
    "State",
    "Variable",
    "compare",
    "evaluate",
    "run",
]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not _TYPE_CHECKING:  # A type checker would otherwise accept every misspelt name.

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                with _without_collection():
                    return getattr(_import_module(module), name)
        raise AttributeError(f"module 'dsbo' has no attribute '{name}'")
