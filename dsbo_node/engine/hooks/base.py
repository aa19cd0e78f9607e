"""This module defines the moments at which the round loop calls its hooks.

on_view_start
┌─▶ reason_to_stop ───────────────────▶ select_model, summarize, diagnose
│   on_checkpoint, if one is due
│   on_view_change and on_view_start, if the members change
│   on_round_start
│   (the algorithm's step)
│   on_round_end
└── if an evaluation is due: get_reference_losses, compute_metrics, on_evaluation, on_metrics
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from dsbo_node.common.run_warnings import RunWarning
from dsbo_node.engine.start.setup import BilevelIterate
from dsbo_node.engine.state.state_registry import StateRegistry
from dsbo_node.engine.state.view_history import ViewHistory
from dsbo_node.engine.stepping.algorithm_runner import AlgorithmRunner, EvaluationResult
from dsbo_node.run_directory.metrics_file import Metrics


@dataclass(frozen=True)
class SelectedModel:
    """This is the model that a run gives as its result, with the metrics of its evaluation."""

    point: BilevelIterate
    metrics: Metrics


@dataclass(frozen=True)
class TrainingResult:
    """This is what hooks are told of a run whose rounds are over.

    Attributes:
        metrics: The metrics of the selected model.
        metrics_by_round: All lines of metrics.jsonl. Some may have been lost.
        reason_to_stop: Why a hook has ended the run, if one has.
    """

    metrics: Metrics
    metrics_by_round: Mapping[int, Metrics]
    reason_to_stop: str | None


class Hook:
    """A hook is called at fixed moments of a run. Each method does nothing unless overridden.

    All members call their hooks in the same order, so a hook may communicate. In return, it must
    decide only from numbers on which all members agree, such as the round and the metrics.

    Hooks are built afresh after every recovery. Whatever one must remember therefore belongs in a
    dataclass, which it registers in `register_state`.
    """

    def register_state(self, runner: AlgorithmRunner, registry: StateRegistry) -> None:
        """Register what checkpoints must hold for this hook. It is called for each snapshot."""

    def on_view_change(self, runner: AlgorithmRunner, is_complete: bool) -> None:
        """Forget what was true only of the earlier members.

        Records that were registered as common have been taken over from a member that stayed.
        `is_complete` says that no round will follow.
        """

    def on_view_start(self, runner: AlgorithmRunner, history: ViewHistory) -> None:
        """Prepare for these members' rounds, at every start and after every change of view."""

    def reason_to_stop(self, runner: AlgorithmRunner) -> str | None:
        """Return why the run should end after the rounds that are done, or None to go on.

        It is asked several times at a boundary, so it must be cheap and change nothing. A hook that
        decides this from its registered state should be a `StoppingRule`.
        """
        return None

    def on_checkpoint(self, runner: AlgorithmRunner) -> None:
        """Act before a checkpoint is written. An exception prevents the checkpoint."""

    def on_round_start(self, runner: AlgorithmRunner) -> None:
        """Act before the algorithm's step. This includes rounds in which every device is away."""

    def on_round_end(self, runner: AlgorithmRunner) -> None:
        """Act after the algorithm's step, and before any evaluation of that round."""

    def get_reference_losses(self) -> Tensor | None:
        """Return an earlier model's held-out losses, from which an evaluation measures the rise."""
        return None

    def compute_metrics(self, runner: AlgorithmRunner) -> Metrics:
        """Return further metrics for the evaluation that has just been made."""
        return {}

    def on_evaluation(self, runner: AlgorithmRunner, result: EvaluationResult) -> None:
        """Learn from an evaluation.

        Only a regular one may steer the run, since an interruption also causes an evaluation, and
        must not change the result.
        """

    def on_metrics(self, metrics: Metrics) -> None:
        """Record the final metrics of a round, after all hooks have seen its evaluation."""

    def select_model(self, runner: AlgorithmRunner) -> SelectedModel | None:
        """Return a model to give as the result in place of the last one."""
        return None

    def summarize(self, runner: AlgorithmRunner, result: TrainingResult) -> dict[str, Any]:
        """Return entries for summary.json."""
        return {}

    def diagnose(self, runner: AlgorithmRunner, result: TrainingResult) -> RunWarning | None:
        """Return a warning about the course of a finished run. Only the first hook's is given."""
        return None
