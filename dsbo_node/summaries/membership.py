"""With these summaries, members that hold the run's state pass it to those that join or return.

A "stored part" is a named part of a checkpoint, in the JSON form that `Snapshot` gives it. The
receiver opens it as it would its own checkpoint. All such parts are the same at every member.
"""

from dataclasses import dataclass
from typing import Any, Self

from dsbo_node.summaries.base import Summary
from dsbo_node.summaries.control_message_disclosures import PROGRESS, SETTINGS
from dsbo_node.summaries.disclosure import Disclosure, Topic
from dsbo_node.summaries.progress import TIMES_UNLESS_PRIVATE
from dsbo_node.summaries.tensor_disclosures import SHARED_VARIABLES

_EARLIER_AGREEMENTS = Disclosure.public(
    Topic.PROGRESS, "for members that join or return, what the others have agreed on so far"
)


@dataclass(frozen=True)
class StoredRunRecord:
    """This is what `site` has stored about the run's past, with the settings that it runs under.

    `stored_parts` say who took part in which rounds, and what the first members agreed on.
    """

    site: str
    settings: dict[str, Any]
    stored_parts: dict[str, Any]


@dataclass(frozen=True)
class RunRecordOffer(Summary):
    """This gives every member the record of the first one that holds a checkpoint.

    If none does, `attempt` is the random number that tells this try at the run from any other.
    """

    disclosures = (SETTINGS, PROGRESS, _EARLIER_AGREEMENTS)

    record: StoredRunRecord | None
    attempt: int

    def join(self, other: Self) -> "RunRecordOffer":
        return RunRecordOffer(
            record=self.record or other.record, attempt=self.attempt or other.attempt
        )


@dataclass(frozen=True)
class MemberStatus(Summary):
    """This names the members of a new view whose state is current, and those that have none."""

    disclosures = (PROGRESS,)

    stayed: tuple[str, ...]
    without_state: tuple[str, ...]

    def join(self, other: Self) -> "MemberStatus":
        return MemberStatus(
            stayed=self.stayed + other.stayed,
            without_state=self.without_state + other.without_state,
        )


@dataclass(frozen=True)
class TensorSpec:
    """This describes a tensor of an algorithm's state. Only a scalar comes with its `value`."""

    dtype: str
    shape: tuple[int, ...]
    value: bool | int | float | None = None


@dataclass(frozen=True)
class CommonState:
    """This is the part of the run's state that all agents have alike.

    Attributes:
        stored_parts: The records that the runner and the hooks have registered as common.
        agent_tensors: The tensors that have a row for each agent, with the shape of one row.
        common_tensors: The tensors that have no agent axis.
    """

    stored_parts: dict[str, Any]
    agent_tensors: dict[str, TensorSpec]
    common_tensors: dict[str, TensorSpec]


@dataclass(frozen=True)
class CommonStateOffer(Summary):
    """This gives every member of a new view the common state of the first one that offers it."""

    disclosures = (SHARED_VARIABLES, PROGRESS, TIMES_UNLESS_PRIVATE)

    state: CommonState | None

    def join(self, other: Self) -> "CommonStateOffer":
        return CommonStateOffer(self.state or other.state)


@dataclass(frozen=True)
class MetricsLine:
    """This is a line of metrics.jsonl. It `is_current` if its holder has the newest checkpoint."""

    metrics: dict[str, Any]
    is_current: bool


@dataclass(frozen=True)
class MetricsHistory(Summary):
    """This pools the members' lines of metrics by round. They hold only what was pooled before.

    A line that is not current counts last, since it may be from a round that was given up.
    """

    disclosures = (_EARLIER_AGREEMENTS, TIMES_UNLESS_PRIVATE)

    lines: dict[int, MetricsLine]

    def join(self, other: Self) -> "MetricsHistory":
        lines = dict(other.lines)
        for round_number, line in self.lines.items():
            if line.is_current or round_number not in lines:
                lines[round_number] = line
        return MetricsHistory(lines)
