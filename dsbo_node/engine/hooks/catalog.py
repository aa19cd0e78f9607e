"""This module chooses the hooks that decide when a run stops, and which model it keeps."""

from dsbo_node.engine.hooks.base import Hook
from dsbo_node.engine.hooks.best_model import BestModelKeeper
from dsbo_node.engine.hooks.convergence_check import ConvergenceCheck
from dsbo_node.engine.hooks.early_stopping import EarlyStopping
from dsbo_node.engine.stepping.algorithm_runner import AlgorithmRunner


def build_training_hooks(runner: AlgorithmRunner) -> list[Hook]:
    """Return the hooks that the run file asks for. A new stopping rule is added here.

    Where several hooks have a reason to stop or a warning, that of the earliest one is given.
    """
    run = runner.setup.run
    hooks: list[Hook] = [EarlyStopping(run.stop)]
    if run.guard and runner.has_automatic_steps and runner.active_view.release.allows_guard:
        hooks += [BestModelKeeper(), ConvergenceCheck()]
    return hooks
