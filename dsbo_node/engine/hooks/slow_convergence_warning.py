"""This hook warns of a run whose validation loss still fell quickly in its last third."""

from dataclasses import dataclass

from dsbo_node.common.run_warnings import RunWarning, WarningKind
from dsbo_node.engine.evaluation.model_quality_warnings import diagnose_slow_convergence
from dsbo_node.engine.hooks.base import Hook, TrainingResult
from dsbo_node.engine.state.state_registry import StateRegistry
from dsbo_node.engine.stepping.algorithm_runner import AlgorithmRunner


@dataclass
class ValidationLossAtTwoThirds:
    """This holds the round at which the last third of the run began, and its validation loss."""

    round_and_loss: tuple[int, float] | None = None


class SlowConvergenceWarning(Hook):
    """This hook warns at the end of a run that was far from converged. It never stops a run.

    It measures the loss two thirds of the way, even if no evaluation falls there.
    """

    def __init__(self) -> None:
        self._late = ValidationLossAtTwoThirds()

    def register_state(self, runner: AlgorithmRunner, registry: StateRegistry) -> None:
        registry.register("late_loss", self._late)

    def on_view_change(self, runner: AlgorithmRunner, is_complete: bool) -> None:
        self._late = ValidationLossAtTwoThirds()  # A loss on other members' rows does not compare.

    def on_round_start(self, runner: AlgorithmRunner) -> None:
        is_due = runner.done == _start_of_last_third(runner.setup.run.algorithm.rounds)
        if is_due and not runner.fits_validation_rows:
            self._late.round_and_loss = (runner.done, runner.compute_validation_loss())

    def diagnose(self, runner: AlgorithmRunner, result: TrainingResult) -> RunWarning | None:
        # A run that has ended early has done what was asked of it.
        if self._late.round_and_loss is None or result.reason_to_stop:
            return None
        late_round, late_loss = self._late.round_and_loss
        # A run that was extended by a little has its loss from the wrong round.
        if late_round != _start_of_last_third(runner.done):
            return None
        if 0 not in result.metrics_by_round or result.metrics["round"] != runner.done:
            return None
        # A model that has been fitted on the validation rows has no such loss.
        if "val_loss" not in result.metrics or "val_loss" not in result.metrics_by_round[0]:
            return None
        message = diagnose_slow_convergence(
            first=result.metrics_by_round[0]["val_loss"],
            late=late_loss,
            last=result.metrics["val_loss"],
        )
        return RunWarning(WarningKind.FAR_FROM_CONVERGED, message) if message else None


def _start_of_last_third(rounds: int) -> int:
    return 2 * rounds // 3
