"""How a run ended for one node."""

from dataclasses import dataclass

from dsbo_node.errors import DsboError, InputError, RunError
from dsbo_node.folders import Status


@dataclass(frozen=True)
class Ending:
    status: Status
    # For a failure: where it began, why, and whether we only heard of it from a neighbour.
    origin: str = ""
    cause: str = ""
    exit_code: int = 0
    hearsay: bool = False

    @classmethod
    def of(cls, error: DsboError, origin: str = "") -> "Ending":
        return cls("failed", origin, str(error), error.exit_code)

    @property
    def message(self) -> str:
        unnamed = self.origin and f" at {self.origin} " not in self.cause
        return f"{self.origin}: {self.cause}" if unnamed else self.cause

    def error(self) -> DsboError:
        return (InputError if self.exit_code == InputError.exit_code else RunError)(self.message)
