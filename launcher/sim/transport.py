"""Mixing and agreement among agents that share a process."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from dsbo_node.algorithms.base import Reduction
from dsbo_node.engine.comm.link_times import FRAME_BYTES, LinkTimes
from dsbo_node.engine.comm.transport import Meter, reduce_agents
from dsbo_node.engine.comm.weights import Mask, MixingMatrix
from dsbo_node.graph.graph import Graph
from dsbo_node.problems.oracle import Work
from dsbo_node.summaries.base import SummaryT, require_sendable
from dsbo_node.summaries.tensors import TensorContent
from launcher.sim.clock import VirtualClock


class SimTransport:
    """Moves nothing, but counts the bytes and the time that real links would take."""

    def __init__(self, graph: Graph, seed: int) -> None:
        self.link_times = LinkTimes(graph, seed)
        arcs = self.link_times.arcs
        self.meter = Meter(arcs)
        reverse = np.lexsort((arcs.source, arcs.target))
        self._clock = VirtualClock(graph, self.link_times, self.meter, reverse)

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
        wait = self._send(values[0].nbytes, matrix.arcs_up)

        def finish() -> Tensor:
            wait()
            mixed = matrix.mix_all(values, gain, pushed)
            if maxima:
                mixed[:, -maxima:] = matrix.largest(values[:, -maxima:])
            return mixed

        return finish

    def swap(
        self, channel: str, payloads: Tensor, matrix: MixingMatrix, *, content: TensorContent
    ) -> Callable[[], Tensor]:
        used = matrix.arcs_up
        wait = self._send(payloads.shape[1], used)

        def finish() -> Tensor:
            wait()
            return payloads[(used.cumsum() - 1)[matrix.incoming]]

        return finish

    def agree(self, values: Tensor, reduction: Reduction, *, content: TensorContent) -> Tensor:
        self._through_tree(values[0].nbytes)
        return reduce_agents(values, reduction)

    def merge(self, summary: SummaryT) -> SummaryT:
        """Return the summary as it is, since it already speaks for all agents."""
        require_sendable(summary)
        return summary

    def compute(self, steps: Work) -> None:
        self._clock.compute(steps)

    def _send(self, size: int, used: Mask) -> Callable[[], None]:
        self.meter.state.sent[used] += size + FRAME_BYTES
        return self._clock.exchange(size + FRAME_BYTES, used, self.meter.next_message())

    def _through_tree(self, size: int) -> None:
        self.meter.state.sent[self.link_times.upward | self.link_times.downward] += (
            size + FRAME_BYTES
        )
        before = self.meter.state.clock.max()
        self._clock.agreement(size + FRAME_BYTES, self.meter.next_message())
        self.meter.count_agreement(float(self.meter.state.clock.max() - before))
