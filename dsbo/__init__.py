"""Decentralized bilevel optimization. docs/reference.md lists the whole public surface."""

from importlib.metadata import version as _version

from dsbo_node.algorithms.base import Algorithm, Context, Pushed, State
from dsbo_node.common.errors import DsboError, InputError, RunError
from dsbo_node.data.agent_data import Agent, Data
from dsbo_node.problems.oracles.base import Oracle
from dsbo_node.problems.problem import Problem, Variable
from launcher.compare.api import Comparison, compare
from launcher.results.evaluation import Evaluation
from launcher.results.result import Result
from launcher.runner.api import run
from launcher.runner.evaluation import evaluate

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
