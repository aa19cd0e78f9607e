"""This module defines the transport that a node or the simulator gives the engine."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.algorithms.base import Reduction
from dsbo_node.engine.comm.mixing_matrix import MixingMatrix
from dsbo_node.engine.comm.timing_model import TimingModel
from dsbo_node.graph.array_types import BoolArray
from dsbo_node.graph.graph import Arcs
from dsbo_node.problems.oracles.base import Work
from dsbo_node.summaries.base import SummaryT
from dsbo_node.summaries.mask_keys import FEWEST_MASKED_SITES
from dsbo_node.summaries.progress import Barrier
from dsbo_node.summaries.tensor_disclosures import TensorDisclosureKind


@dataclass
class MeterState:
    """This is what a meter has counted in the current view.

    Attributes:
        sent: The bytes on each arc.
        waited: The seconds for which each arc's source has waited for its target.
        clock: Each agent's virtual time. It is empty on a real node.
        messages: The number of messages that were timed.
        agreements: The number of agreements that were timed, which took `agreement_seconds`.
    """

    sent: NDArray[np.int64]
    waited: NDArray[np.float64]
    clock: NDArray[np.float64]
    messages: int = 0
    agreements: int = 0
    agreement_seconds: float = 0.0

    @property
    def has_virtual_clocks(self) -> bool:
        return len(self.clock) > 0

    def read_clocks(self, real_seconds: float) -> NDArray[np.float64]:
        """Return each held agent's time: its virtual one if it has one, or else `real_seconds`."""
        return self.clock.copy() if self.has_virtual_clocks else np.full(1, real_seconds)


class Meter:
    """A meter counts what travels on the held agents' arcs, and how long the agents wait.

    The simulator asks for `virtual_clocks`, one for each agent.
    """

    def __init__(self, arcs: Arcs, virtual_clocks: int = 0) -> None:
        self.arcs = arcs
        self.state = MeterState(
            sent=np.zeros(len(arcs), np.int64),
            waited=np.zeros(len(arcs)),
            clock=np.zeros(virtual_clocks),
        )
        self.paused = False

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Count the bytes of a block, but none of its time, whether real or virtual."""
        waited = self.state.waited.copy()
        self.paused = True
        yield
        self.paused = False
        self.state.waited[:] = waited

    def count_agreement(self, seconds: float) -> None:
        if not self.paused:
            self.state.agreements += 1
            self.state.agreement_seconds += seconds

    def next_message(self) -> int:
        """Number the timed messages, so that nodes and the simulator draw the same jitter."""
        if not self.paused:
            self.state.messages += 1
        return self.state.messages

    @property
    def virtual_time(self) -> float:
        """The time of the agent that is furthest, in the simulator."""
        return float(self.state.clock.max())

    def set_virtual_time(self, now: float) -> None:
        self.state.clock[:] = now

    def describe_virtual_time(self) -> dict[str, float]:
        """Return the virtual time as a metric, which a real node does not have."""
        return {"simulated_seconds": self.virtual_time} if self.state.has_virtual_clocks else {}

    def forget_waiting(self) -> None:
        self.state.waited[:] = 0
        self.state.agreements = 0
        self.state.agreement_seconds = 0.0

    def forget_costs(self) -> None:
        """Forget the bytes and all times."""
        self.forget_waiting()
        self.state.sent[:] = 0
        self.set_virtual_time(0.0)

    def continue_from(self, earlier: MeterState) -> None:
        """Take over the counts that run on from an earlier view, which are those not by arc."""
        state = self.state
        state.messages = earlier.messages
        state.agreements = earlier.agreements
        state.agreement_seconds = earlier.agreement_seconds
        if state.has_virtual_clocks:
            # The view begins when the last member is ready, or after a wait for someone to come.
            np.maximum(state.clock, earlier.clock.max(), out=state.clock)


def reduce_agents(values: Tensor, reduction: Reduction) -> Tensor:
    if reduction == "sum":
        return values.sum(0)
    return values.amax(0) if reduction == "max" else values.amin(0)


def is_masked(reduction: Reduction, content: TensorDisclosureKind, members: int) -> bool:
    """Say whether real nodes hide their shares of such an agreement."""
    is_about_rows = content is not TensorDisclosureKind.VARIABLES
    return reduction == "sum" and is_about_rows and members >= FEWEST_MASKED_SITES


class Transport(Protocol):
    """A transport carries tensors and summaries between the agents.

    Every agent must make the same calls in the same order. Each call declares what it discloses:
    a summary by its type, and a tensor by its `content`.

    Attributes:
        stays_in_process: Whether all sites, also the absent ones, share this process and its
            folder. Nothing that they send each other then reaches another party.
    """

    stays_in_process: bool
    meter: Meter
    timing_model: TimingModel

    def mix(
        self,
        channel: str,
        values: Tensor,
        matrix: MixingMatrix,
        gain: float,
        maxima: int = 0,
        pushed: BoolArray | None = None,
        *,
        content: TensorDisclosureKind,
    ) -> Callable[[], Tensor]:
        """Send `values`, of shape (agents, size). The result waits for them mixed.

        The last `maxima` columns take the largest of the neighbours' values and our own instead.
        `pushed` is as for `MixingMatrix`, and `values` may be overwritten.
        """

    def swap(
        self, channel: str, payloads: Tensor, matrix: MixingMatrix, *, content: TensorDisclosureKind
    ) -> Callable[[], Tensor]:
        """Send a row of bytes to each target. The result waits for a row from each source."""

    def compute(self, steps: Work) -> None:
        """Account for work that the agents have just done, measured in gradient steps."""

    def agree(
        self, values: Tensor, reduction: Reduction, *, content: TensorDisclosureKind
    ) -> Tensor:
        """Reduce axis 0 over all agents."""

    def average(
        self, channel: str, values: Tensor, sizes: Sequence[int], *, content: TensorDisclosureKind
    ) -> Tensor:
        """Give each row of `values` the mean over all agents, and hide every agent's share of it.

        A row begins with tensors of these `sizes`. Any further columns take the agents' maximum
        instead, rounded up as a `Maximum` is. `values` may be overwritten.
        """

    def merge(self, summary: SummaryT) -> SummaryT:
        """Join all processes' summaries. Each speaks for all the agents that its process holds."""


def barrier(transport: Transport) -> None:
    """Wait until every agent has come to this call."""
    transport.merge(Barrier())
