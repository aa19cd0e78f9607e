"""How a run ended for one node."""

from dataclasses import dataclass, replace

from dsbo_node.errors import DsboError, InputError, RunError
from dsbo_node.folders import Status

STOP_GRACE = 5.0  # seconds for a stop to reach an agreement


@dataclass(frozen=True)
class Ending:
    status: Status
    # For a failure: where it began, why, and whether we only heard of it from a neighbour.
    origin: str = ""
    cause: str = ""
    exit_code: int = 0
    hearsay: bool = False
    censored: str = ""  # replaces a cause that must stay at its site

    @classmethod
    def of(cls, error: DsboError, origin: str = "") -> "Ending":
        return cls("failed", origin, str(error), error.exit_code)

    def for_others(self) -> "Ending":
        return replace(self, cause=self.censored or self.cause, censored="", hearsay=True)

    @property
    def message(self) -> str:
        unnamed = self.origin and f" at {self.origin} " not in self.cause
        return f"{self.origin}: {self.cause}" if unnamed else self.cause

    def error(self) -> DsboError:
        return (InputError if self.exit_code == InputError.exit_code else RunError)(self.message)
