"""This module turns a run's failure into a value that can be sent to other processes."""

from dataclasses import dataclass, replace
from typing import Self

from dsbo_node.common.errors import (
    DivergenceError,
    DsboError,
    ErrorKind,
    InputError,
    RunError,
    as_user_error,
)
from dsbo_node.planning.plan import Plan
from dsbo_node.summaries.control_message_disclosures import find_fixed_failure_notice

_ERROR_CLASSES: dict[ErrorKind, type[DsboError]] = {
    ErrorKind.RUN: RunError,
    ErrorKind.DIVERGENCE: DivergenceError,
    ErrorKind.INPUT: InputError,
    ErrorKind.FIXABLE_TABLE: InputError,
}


@dataclass(frozen=True)
class Failure:
    """This class describes why a run has failed. Send other sites only the result of `for_others`.

    Attributes:
        kind: What a receiver goes by. It never looks into the cause.
        cause: The explanation for the user, which may quote a site's rows.
        redacted_cause: What others are told in place of the cause, or None if that is public.
        origin: The node where the failure began. It is empty if no single node is to blame.
        names_origin: Whether the cause names that node already.
        is_relayed: Whether this process has only heard of it, from a neighbour or the launcher.
        is_local: Whether only the process that has failed must end. The other nodes then wait for
            a process to replace it, or go on without it.
        hides_kind: Whether others must not even learn if it was an error in the input.
    """

    kind: ErrorKind
    cause: str
    redacted_cause: str | None = None
    origin: str = ""
    names_origin: bool = False
    is_relayed: bool = False
    is_local: bool = False
    hides_kind: bool = False

    @classmethod
    def from_error(cls, error: DsboError, origin: str = "") -> Self:
        """Describe an error that does not depend on any rows. Otherwise use `from_exception`."""
        return cls(
            kind=error.kind,
            cause=str(error),
            redacted_cause=error.redacted_message,
            origin=origin,
            names_origin=error.names_its_node,
        )

    @classmethod
    def from_exception(cls, error: BaseException, plan: Plan, origin: str = "") -> Self:
        """Describe any exception of code that may have read rows."""
        failure = cls.from_error(as_user_error(error, plan.source), origin)
        if notice := find_fixed_failure_notice(plan.run):
            return replace(failure, redacted_cause=notice, hides_kind=True)
        return failure

    @property
    def is_public(self) -> bool:
        return self.redacted_cause is None

    @property
    def message(self) -> str:
        """The cause, with the name of the node where it began."""
        if self.origin and not self.names_origin:
            return f"{self.origin}: {self.cause}"
        return self.cause

    @property
    def public_message(self) -> str:
        return self.for_others().message

    def for_others(self) -> Self:
        """Return the failure as other sites and shared files may know it."""
        if self.redacted_cause is None:
            return replace(self, is_relayed=True)
        # The exact kind is as private as the cause. Others learn at most the exit code.
        tells_of_input = self.kind.is_input_error and not self.hides_kind
        return replace(
            self,
            kind=ErrorKind.INPUT if tells_of_input else ErrorKind.RUN,
            cause=self.redacted_cause,
            redacted_cause=None,
            names_origin=False,
            is_relayed=True,
            hides_kind=False,
        )

    def to_error(self) -> DsboError:
        """Build the error that a launcher raises to its caller."""
        error = _ERROR_CLASSES[self.kind](self.message, public=True)
        if not self.is_public:
            error.redacted_message = self.public_message
        return error
