"""This module chooses the hooks that decide when a run stops, and which model it keeps."""

from dsbo_node.config.run import Run
from dsbo_node.engine.hooks.base import Hook
from dsbo_node.engine.hooks.best_model import BestModelKeeper
from dsbo_node.engine.hooks.early_stopping import EarlyStopping
from dsbo_node.engine.hooks.network_blending import NetworkBlending
from dsbo_node.engine.hooks.slow_convergence_warning import SlowConvergenceWarning
from dsbo_node.engine.hooks.stopping_rule import StoppingRule
from dsbo_node.engine.state.state_registry import Snapshot
from dsbo_node.engine.stepping.algorithm_runner import AlgorithmRunner


def build_stopping_rules(run: Run) -> list[StoppingRule]:
    """Return the rules that may end this run before its last round.

    `EarlyStopping` already watches any one metric. Only a rule of another kind is added here.
    """
    return [EarlyStopping(run)]


def build_training_hooks(runner: AlgorithmRunner) -> list[Hook]:
    """Return the hooks that the run file asks for.

    Where several hooks have a reason to stop or a warning, that of the earliest one is given.
    """
    run = runner.setup.run
    hooks: list[Hook] = [*build_stopping_rules(run)]
    if (basis := runner.setup.data_infos[0].basis) and basis.has_network:
        hooks.append(NetworkBlending())
    if run.guard and runner.has_automatic_steps and runner.active_view.release.allows_guard:
        hooks += [BestModelKeeper(), SlowConvergenceWarning()]
    return hooks


def is_final_checkpoint(saved: Snapshot, run: Run) -> bool:
    """Return whether the run's rounds, or a stopping rule, leave no round after this checkpoint.

    A spent privacy budget does not count. It is in the sites' ledgers, and not in any checkpoint.
    """
    if saved.get("progress").round >= run.algorithm.rounds:
        return True
    return any(rule.stops_at_checkpoint(saved) for rule in build_stopping_rules(run))
