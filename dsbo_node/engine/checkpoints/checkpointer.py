"""This hook decides whether a checkpoint is due, and commits it together with all members."""

import time

from dsbo_node.engine.checkpoints.checkpoint_manager import CheckpointManager
from dsbo_node.engine.hooks.base import Hook
from dsbo_node.engine.start.init_from import register_own_variables
from dsbo_node.engine.start.shared_metadata import SharedMetadata
from dsbo_node.engine.state.state_registry import StateRegistry
from dsbo_node.engine.stepping.algorithm_runner import AlgorithmRunner
from dsbo_node.engine.trainer import Trainer
from dsbo_node.lifecycle.engine_events import CheckpointCommitted, EventSink
from dsbo_node.lifecycle.recovery import Resumption


class Checkpointer(Hook):
    """A checkpointer writes a trainer's checkpoints, at the request of the `RoundBoundary`.

    As a hook, it adds the parts that a later start reads before it has a trainer.
    """

    def __init__(
        self,
        checkpoints: CheckpointManager,
        metadata: SharedMetadata,
        resumption: Resumption,
        emit: EventSink,
    ) -> None:
        self._checkpoints = checkpoints
        self._metadata = metadata
        self._resumption = resumption
        self._emit = emit
        self._last_saved_round = resumption.round

    def register_state(self, runner: AlgorithmRunner, registry: StateRegistry) -> None:
        self._metadata.register_state(registry)
        self._checkpoints.register_state(registry)
        register_own_variables(registry, runner.setup, lambda: runner.point)

    def commit_if_due(self, trainer: Trainer, *, is_required: bool, is_last: bool) -> None:
        """Commit the current round if that is required or periodic, and not done already."""
        runner = trainer.runner
        period = runner.setup.run.rounds_between_checkpoints
        is_periodic = bool(period and runner.done % period == 0)
        if (is_required or is_periodic) and runner.done > self._last_saved_round:
            self._commit(trainer)
        elif is_last and runner.done == self._resumption.round:
            self._repeat_commit(runner)

    def _commit(self, trainer: Trainer) -> None:
        runner = trainer.runner
        began = time.perf_counter()
        self._checkpoints.write(runner.done, trainer.take_checkpoint())
        seconds = time.perf_counter() - began
        self._checkpoints.commit(runner.done, runner.progress.horizon, runner.transport)
        self._last_saved_round = runner.done
        self._emit(CheckpointCommitted(runner.done, seconds))

    def _repeat_commit(self, runner: AlgorithmRunner) -> None:
        """Settle the round that the members end at, without having run a round since they began.

        Its commit may have been cut short, and under `absence` another group could then give the
        round up after its result was written. A newcomer has no checkpoint of it to vouch for.
        """
        resumption = self._resumption
        has_checkpoint = bool(resumption.view and resumption.round)
        if runner.setup.run.absence and has_checkpoint and not resumption.newcomers:
            self._checkpoints.note_commit(
                resumption.round, runner.progress.horizon, runner.transport
            )
