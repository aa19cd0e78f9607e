"""What the engine tells as a run goes. Logs, displays and the lifecycle are sinks of these."""

from collections.abc import Callable
from dataclasses import dataclass, field

from dsbo_node.history import Metrics
from dsbo_node.run_warnings import RunWarning


@dataclass(frozen=True)
class Started:
    """Set-up is over. Every recovery tells this again, with the round that it went back to."""

    round: int
    achieved: int  # beyond `round` if damage makes the run repeat rounds that it had saved
    steps: dict[str, float]
    classes: dict[str, int] = field(default_factory=dict)  # with their rows, apart from test rows
    members: list[str] | None = None  # None if all nodes are, as is usual


@dataclass(frozen=True)
class ViewChanged:
    """The rounds after `round` have other members."""

    round: int
    members: int
    left: list[str]
    joined: list[str]


@dataclass(frozen=True)
class Reached:
    """The next round is about to begin. A sink may block, to hold it back."""

    round: int


@dataclass(frozen=True)
class Evaluated:
    metrics: Metrics


@dataclass(frozen=True)
class Committed:
    """Every member holds this round's checkpoint."""

    round: int
    seconds: float  # that this node took to write it


@dataclass(frozen=True)
class ResultsWritten:
    """Every member holds a checkpoint and a result of this round."""

    round: int
    absent: tuple[str, ...] = ()


@dataclass(frozen=True)
class Warned:
    warning: RunWarning


Event = Started | ViewChanged | Reached | Evaluated | Committed | ResultsWritten | Warned
Sink = Callable[[Event], None]


def to_all(*sinks: Sink) -> Sink:
    def emit(event: Event) -> None:
        for sink in sinks:
            sink(event)

    return emit
