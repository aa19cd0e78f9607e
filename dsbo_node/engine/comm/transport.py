"""What a node or the simulator supplies to the engine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.algorithms.base import Reduction
from dsbo_node.engine.comm.link_times import LinkTimes
from dsbo_node.engine.comm.weights import Mask, MixingMatrix
from dsbo_node.graph.graph import Arcs
from dsbo_node.problems.oracle import Work
from dsbo_node.summaries.base import SummaryT
from dsbo_node.summaries.progress import Barrier
from dsbo_node.summaries.tensors import TensorContent


@dataclass
class MeterState:
    sent: NDArray[np.int64]  # bytes, by arc
    waited: NDArray[np.float64]  # seconds, for each arc's other end
    clock: NDArray[np.float64]  # each agent's virtual time, in the simulator
    messages: int = 0
    agreements: int = 0  # on the clock, and the seconds that they took
    agreement_seconds: float = 0.0

    @property
    def is_simulated(self) -> bool:
        return len(self.clock) > 0


class Meter:
    """Counts what travels on the held agents' arcs, and how long they wait."""

    def __init__(self, arcs: Arcs) -> None:
        self.arcs = arcs
        self.state = MeterState(np.zeros(len(arcs), np.int64), np.zeros(len(arcs)), np.zeros(0))
        self.paused = False  # evaluation takes no time, real or virtual

    def count_agreement(self, seconds: float) -> None:
        if not self.paused:
            self.state.agreements += 1
            self.state.agreement_seconds += seconds

    def next_message(self) -> int:
        """Numbers the timed messages, so that nodes and the simulator draw the same jitter."""
        self.state.messages += not self.paused
        return self.state.messages


def reduce_agents(values: Tensor, reduction: Reduction) -> Tensor:
    if reduction == "sum":
        return values.sum(0)
    return values.amax(0) if reduction == "max" else values.amin(0)


class Transport(Protocol):
    """A transport carries tensors and summaries between the agents.

    Every agent must make the same calls in the same order. Each call declares what it discloses:
    a summary by its type, and a tensor by its `content`.
    """

    meter: Meter
    link_times: LinkTimes

    def mix(
        self,
        channel: str,
        values: Tensor,
        matrix: MixingMatrix,
        gain: float,
        maxima: int = 0,
        pushed: Mask | None = None,
        *,
        content: TensorContent,
    ) -> Callable[[], Tensor]:
        """Send `values`, of shape (agents, size). The result waits for them mixed.

        The last `maxima` columns take the largest of the neighbours' values and our own instead.
        `pushed` is as for `MixingMatrix`, and `values` may be overwritten.
        """

    def swap(
        self, channel: str, payloads: Tensor, matrix: MixingMatrix, *, content: TensorContent
    ) -> Callable[[], Tensor]:
        """Send a row of bytes to each target. The result waits for a row from each source."""

    def compute(self, steps: Work) -> None:
        """The agents have just done this many gradient steps' worth of work."""

    def agree(self, values: Tensor, reduction: Reduction, *, content: TensorContent) -> Tensor:
        """Reduce axis 0 over all agents."""

    def merge(self, summary: SummaryT) -> SummaryT:
        """Join all processes' summaries. Each speaks for all the agents that its process holds."""


def barrier(transport: Transport) -> None:
    """Wait until every agent has come to this call."""
    transport.merge(Barrier())
