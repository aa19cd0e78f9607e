"""This module defines the hooks that end a run by its settings and their own state."""

from abc import ABC, abstractmethod

from dsbo_node.config.run import Run
from dsbo_node.engine.hooks.base import Hook
from dsbo_node.engine.state.state_registry import Snapshot
from dsbo_node.engine.stepping.algorithm_runner import AlgorithmRunner


class StoppingRule(Hook, ABC):
    """A stopping rule is a hook that can also tell from a checkpoint that it has ended the run.

    A start must know that before it has a runner, because nobody may join a run that is over. The
    answer itself is not stored, since a resume may change the settings and so let the run go on.
    """

    def __init__(self, run: Run) -> None:
        self.run = run

    @abstractmethod
    def reason_to_stop(self, runner: AlgorithmRunner) -> str | None:
        """Return why the run should end after the rounds that are done, or None to go on."""

    @abstractmethod
    def stops_at_checkpoint(self, saved: Snapshot) -> bool:
        """Return whether `reason_to_stop` would give a reason once `saved` has been restored.

        A checkpoint that is older than the rule lacks the rule's part.
        """
