"""This module describes how a run has ended for one process, and what it has saved."""

from dataclasses import dataclass, replace

from dsbo_node.common.errors import join_limited
from dsbo_node.lifecycle.engine_events import CheckpointCommitted, ResultsWritten, RunStarted
from dsbo_node.lifecycle.failure import Failure
from dsbo_node.run_directory.layout import Status


@dataclass(frozen=True)
class SavedProgress:
    """This class describes what the members hold on disk, so far as one node knows.

    Attributes:
        checkpoint: The round of their newest checkpoint. It is None until they have started.
        has_result: Whether they hold a result of that round too.
        absent: The sites that have no part in that result.
        is_outdated: Whether the run may have gone on without this node.
    """

    checkpoint: int | None = None
    has_result: bool = False
    absent: tuple[str, ...] = ()
    is_outdated: bool = False

    @classmethod
    def after(cls, event: RunStarted | CheckpointCommitted | ResultsWritten) -> "SavedProgress":
        """Return what the members hold once the engine has emitted this event."""
        if isinstance(event, ResultsWritten):
            return cls(event.round, has_result=True, absent=event.absent)
        return cls(event.round)

    @property
    def has_started(self) -> bool:
        """Whether the nodes have compared their folders and set up together, at least once."""
        return self.checkpoint is not None

    def describe(self) -> str:
        if self.is_outdated:
            return "This node was not a member at the end, so others may hold later rounds."
        if self.checkpoint is None:
            return "The nodes had not started, so their folders are as they were."
        if self.has_result and self.absent:
            return (
                f"The members have a checkpoint and a result of round {self.checkpoint:,}. "
                f"Absent: {join_limited(self.absent)}."
            )
        if self.has_result:
            return f"Every site has a checkpoint and a result of round {self.checkpoint:,}."
        if self.checkpoint:
            return f"The checkpoint of round {self.checkpoint:,} is kept. No result was written."
        return "No checkpoint had been written yet, so a resume starts from round 0."


@dataclass(frozen=True)
class Ending:
    """This class says whether a run has finished, stopped or failed.

    Only a failed one has a `failure`.
    """

    status: Status
    saved: SavedProgress = SavedProgress()
    failure: Failure | None = None

    @classmethod
    def failed(cls, failure: Failure) -> "Ending":
        return cls("failed", failure=failure)

    @property
    def exit_code(self) -> int:
        return self.failure.kind.exit_code if self.failure else 0

    @property
    def is_local_failure(self) -> bool:
        """Whether one process has failed in a way that does not end the run for the others."""
        return self.failure is not None and self.failure.is_local

    @property
    def public_error(self) -> str:
        """The `error` of the run's summary. It is empty unless the run has failed."""
        return self.failure.public_message if self.failure else ""

    def for_others(self) -> "Ending":
        """Return the ending as other sites may know it."""
        return replace(self, failure=self.failure.for_others()) if self.failure else self
