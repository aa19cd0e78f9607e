"""What a node or the simulator supplies to the engine."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np
from torch import Tensor

from dsbo_node.algorithms.algorithm import Reduction
from dsbo_node.engine.conditions import Conditions, Mask
from dsbo_node.folders import Metrics
from dsbo_node.graph.graph import Arcs

Document = TypeVar("Document")


class Meter:
    """Bytes sent on each arc, and seconds spent waiting for its other end."""

    def __init__(self, arcs: Arcs) -> None:
        self.arcs = arcs
        self.sent = np.zeros(len(arcs), dtype=np.int64)
        self.waited = np.zeros(len(arcs))
        self.clock = np.zeros(0)  # each agent's virtual time, in the simulator
        self.paused = False  # evaluation takes no time, real or virtual
        self._messages = 0

    def next_message(self) -> int:
        """Numbers the timed messages, so that nodes and the simulator draw the same jitter."""
        self._messages += not self.paused
        return self._messages


def reduce_agents(values: Tensor, reduction: Reduction) -> Tensor:
    if reduction == "sum":
        return values.sum(0)
    return values.amax(0) if reduction == "max" else values.amin(0)


class Transport(Protocol):
    """Every agent must make the same calls in the same order."""

    meter: Meter
    conditions: Conditions

    def mix(
        self, channel: str, values: Tensor, gain: float, up: Mask | None
    ) -> Callable[[], Tensor]:
        """Send `values`, of shape (agents, size), on the edges that are `up` (None: on all).

        The result waits for a + gain Σ w (a_j − a).
        """

    def swap(self, channel: str, payloads: Tensor, up: Mask | None) -> Callable[[], Tensor]:
        """Send a row of bytes on each of our arcs that is up. The result waits for theirs."""

    def compute(self, steps: float) -> None:
        """The agents have just done this many gradient steps' worth of work."""

    def agree(self, values: Tensor, reduction: Reduction) -> Tensor:
        """Reduce axis 0 over all agents."""

    def merge(
        self, document: Document, combine: Callable[[Document, Document], Document]
    ) -> Document:
        """`agree` for JSON. `document` speaks for all the agents that this process holds."""


class Observer(Protocol):
    """Hears how the run goes, and may hold it back or ask it to stop."""

    @property
    def stop_requested(self) -> bool: ...

    def started(self, done: int, facts: dict[str, Any]) -> None:
        """Set-up is over and `done` rounds are behind us. Recovery calls this again."""

    def reached(self, done: int) -> None:
        """Called before every round; it may block."""

    def measure(self, work: Any, x: Tensor, y: Tensor) -> Metrics:
        """More metrics, from the agents' own x and model."""

    def evaluated(self, metrics: Metrics) -> None: ...

    def warn(self, message: str) -> None: ...
