"""How a run ended for one node."""

from dataclasses import dataclass, replace

from dsbo_node.errors import DsboError, InputError, RunError, some
from dsbo_node.events import Committed, Event, ResultsWritten, Started
from dsbo_node.folders import Status


@dataclass(frozen=True)
class Kept:
    """What the members hold, so far as one node knows."""

    checkpoint: int | None = None  # None until the nodes have compared their folders
    has_result: bool = False  # of the same round
    absent: tuple[str, ...] = ()  # the sites that have no part in that result
    is_outdated: bool = False  # the run may have gone on without this node

    def after(self, event: Event) -> "Kept":
        if isinstance(event, ResultsWritten):
            return Kept(event.round, has_result=True, absent=event.absent)
        return Kept(event.round) if isinstance(event, Started | Committed) else self

    def describe(self) -> str:
        if self.is_outdated:
            return "This node was not a member at the end, so others may hold later rounds."
        if self.checkpoint is None:
            return "The nodes had not started, so their folders are as they were."
        if self.has_result and self.absent:
            return (
                f"The members have a checkpoint and a result of round {self.checkpoint:,}. "
                f"Absent: {some(self.absent)}."
            )
        if self.has_result:
            return f"Every site has a checkpoint and a result of round {self.checkpoint:,}."
        if self.checkpoint:
            return f"The checkpoint of round {self.checkpoint:,} is kept. No result was written."
        return "No checkpoint had been written yet, so a resume starts from round 0."


@dataclass(frozen=True)
class Ending:
    """A verdict. The fields after `kept` describe a failure."""

    status: Status
    kept: Kept = Kept()
    origin: str = ""  # the node where it began
    cause: str = ""
    exit_code: int = 0
    relayed: bool = False  # we only heard of it from a neighbour or the launcher
    censored: str = ""  # replaces a cause that must stay at its site
    contained: bool = False  # only this process is wrong, and the others wait for the right one

    @classmethod
    def of(cls, error: DsboError, origin: str = "") -> "Ending":
        cause = str(error)
        censored = "" if error.public_message == cause else error.public_message
        return cls(
            "failed", origin=origin, cause=cause, exit_code=error.exit_code, censored=censored
        )

    def for_others(self) -> "Ending":
        return replace(self, cause=self.censored or self.cause, censored="", relayed=True)

    @property
    def message(self) -> str:
        unnamed = self.origin and f" at {self.origin} " not in self.cause
        return f"{self.origin}: {self.cause}" if unnamed else self.cause

    def error(self) -> DsboError:
        error = (InputError if self.exit_code == InputError.exit_code else RunError)(self.message)
        error.public_message = self.for_others().message
        return error
