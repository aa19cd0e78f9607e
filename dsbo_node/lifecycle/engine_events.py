"""The engine emits these events as a run goes on.

A sink is any function that takes an event. The node's log, the Control service, the lifecycle and
the launcher's display are all sinks, so the engine need not know of any of them. Rounds are counted
by how many are complete, so `round=0` is the state before the first one.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from dsbo_node.common.progress import WorkProgressed
from dsbo_node.common.run_warnings import RunWarning
from dsbo_node.run_directory.metrics_file import Metrics


@dataclass(frozen=True)
class RunStarted:
    """Set-up is over and the rounds begin. Every recovery emits this again.

    Attributes:
        round: The round that the run goes on from.
        achieved: The newest round that was ever committed. It lies beyond `round` if damaged
            checkpoints make the run repeat rounds.
        steps: The algorithm's step sizes, by name.
        classes: The number of rows of each class, apart from test rows.
        members: The nodes that take part, or None if all do.
    """

    round: int
    achieved: int
    steps: dict[str, float]
    classes: dict[str, int] = field(default_factory=dict)
    members: list[str] | None = None


@dataclass(frozen=True)
class ViewChanged:
    """The rounds after `round` have other members. `members` is their new number."""

    round: int
    members: int
    left: list[str]
    joined: list[str]


@dataclass(frozen=True)
class RoundReached:
    """The round after `round` is about to begin. A sink may block in order to hold it back."""

    round: int


@dataclass(frozen=True)
class ModelEvaluated:
    """The model has been evaluated. `metrics` is the new line of `metrics.jsonl`."""

    metrics: Metrics


@dataclass(frozen=True)
class CheckpointCommitted:
    """Every member holds this round's checkpoint, and this node wrote its own in `seconds`."""

    round: int
    seconds: float


@dataclass(frozen=True)
class ResultsWritten:
    """Every member holds a checkpoint and a result of this round, without the `absent` sites."""

    round: int
    absent: tuple[str, ...] = ()


@dataclass(frozen=True)
class WarningIssued:
    """The engine has a warning for the user."""

    warning: RunWarning


Event = (
    RunStarted
    | ViewChanged
    | RoundReached
    | ModelEvaluated
    | CheckpointCommitted
    | ResultsWritten
    | WarningIssued
    | WorkProgressed
)
EventSink = Callable[[Event], None]


def combine_sinks(*sinks: EventSink) -> EventSink:
    """Combine sinks into one that passes each event to all of them, in order."""

    def emit(event: Event) -> None:
        for sink in sinks:
            sink(event)

    return emit
