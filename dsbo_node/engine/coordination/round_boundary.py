"""Between two rounds, the engine obeys its command, commits a checkpoint and changes the view.

All members must do these things in the same order, and a recovery relies on that order: a round is
evaluated before its checkpoint is written, and committed before its members change.
"""

from collections.abc import Callable

from dsbo_node.engine.checkpoints.checkpointer import Checkpointer
from dsbo_node.engine.coordination.view_manager import ViewManager
from dsbo_node.engine.trainer import Outcome, Trainer
from dsbo_node.lifecycle.actions import EngineCommand
from dsbo_node.lifecycle.recovery import Resumption


class RoundBoundary:
    """This class does what is due between two rounds, and says whether another one follows."""

    def __init__(
        self,
        *,
        trainer: Trainer,
        checkpointer: Checkpointer,
        views: ViewManager,
        resumption: Resumption,
        next_command: Callable[[int], EngineCommand],
    ) -> None:
        self._trainer = trainer
        self._checkpointer = checkpointer
        self._views = views
        self._resumption = resumption
        self._next_command = next_command

    @property
    def is_run_complete(self) -> bool:
        """Whether no round is left. A run that repeats lost rounds must first catch up."""
        trainer = self._trainer
        return trainer.is_complete and trainer.runner.done >= self._resumption.achieved

    def cross(self) -> Outcome | None:
        """Return how the rounds end here, or None if the next one may begin."""
        trainer, views = self._trainer, self._views
        done = trainer.runner.done
        command = self._next_command(done)
        is_complete = self.is_run_complete
        is_stopping = command == EngineCommand.STOP
        is_last = is_complete or is_stopping
        if is_last:
            # This comes before the commit, so that the checkpoint knows of the evaluation.
            trainer.evaluate_last_round()

        # A run that is over changes its view only to replay one that lost a member just then.
        may_change_view = not is_last or views.has_recorded_view_after(done)
        # A stop is obeyed at once, since the next members may keep the run waiting.
        ends_epoch = may_change_view and not is_stopping and views.ends_epoch(done)
        self._checkpointer.commit_if_due(
            trainer,
            is_required=is_last or ends_epoch or command == EngineCommand.CHECKPOINT,
            is_last=is_last,
        )
        if ends_epoch:
            return "view_ended"
        if may_change_view:
            views.change_view_if_due(trainer)

        if is_last:
            return "finished" if is_complete else "stopped"
        return None
