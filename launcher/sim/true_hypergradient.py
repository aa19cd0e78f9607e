"""This hook measures the exact hypergradient, which needs all agents' rows in one process."""

from dsbo_node.common.errors import SettingError
from dsbo_node.common.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.engine.hooks.base import Hook
from dsbo_node.engine.stepping.algorithm_runner import AlgorithmRunner
from dsbo_node.problems.oracles.second_order import NoSecondDerivativeError
from dsbo_node.run_directory.metrics_file import Metrics
from launcher.sim.exact_solver import ExactSolver, NotSolvedError


class TrueHypergradientMetric(Hook):
    """This hook adds ‖∇Φ‖ at the agents' mean x to each evaluation: the paper's Definition 1."""

    def __init__(self, warn: Warn) -> None:
        self._warn = warn

    def compute_metrics(self, runner: AlgorithmRunner) -> Metrics:
        point = runner.point
        try:
            hypergradient = ExactSolver(runner.setup).compute_hypergradient(point.x, point.y)
        except NoSecondDerivativeError as error:
            raise SettingError("true_hypergradient", f"{error.cause}; turn it off") from None
        except NotSolvedError as error:
            message = f"true_hypergradient_norm is left out where {error}"
            self._warn(RunWarning(WarningKind.NO_TRUE_HYPERGRADIENT, message))
            return {}
        return {"true_hypergradient_norm": float(hypergradient.norm())}
