"""This module mixes and agrees among agents that share one process."""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from dsbo_node.algorithms.base import Reduction
from dsbo_node.engine.comm.mixing_matrix import MixingMatrix
from dsbo_node.engine.comm.timing_model import FRAME_BYTES, TimingModel
from dsbo_node.engine.comm.transport import Meter, is_masked, reduce_agents
from dsbo_node.graph.array_types import BoolArray
from dsbo_node.graph.graph import Graph
from dsbo_node.masking.tensor_messages import plan_messages
from dsbo_node.problems.oracles.base import Work
from dsbo_node.summaries.base import SummaryT, require_sendable
from dsbo_node.summaries.maximum import round_up_to_grid
from dsbo_node.summaries.tensor_disclosures import TensorDisclosureKind
from launcher.sim.clock import VirtualClock


class SimTransport:
    """This `Transport` moves nothing, but counts the bytes and the time that real links take."""

    stays_in_process = True

    def __init__(self, graph: Graph, seed: int) -> None:
        self._graph = graph
        self.timing_model = TimingModel(graph, seed)
        self.meter = Meter(self.timing_model.arcs, virtual_clocks=len(graph))
        self._clock = VirtualClock(graph, self.timing_model, self.meter)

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
        wait = self._count_exchange(values[0].nbytes, matrix.arcs_up)

        def finish() -> Tensor:
            wait()
            mixed = matrix.mix_all(values, gain, pushed)
            if maxima:
                mixed[:, -maxima:] = matrix.largest(values[:, -maxima:])
            return mixed

        return finish

    def swap(
        self, channel: str, payloads: Tensor, matrix: MixingMatrix, *, content: TensorDisclosureKind
    ) -> Callable[[], Tensor]:
        used = matrix.arcs_up
        wait = self._count_exchange(payloads.shape[1], used)

        def finish() -> Tensor:
            wait()
            return payloads[(used.cumsum() - 1)[matrix.incoming]]

        return finish

    def agree(
        self, values: Tensor, reduction: Reduction, *, content: TensorDisclosureKind
    ) -> Tensor:
        if is_masked(reduction, content, len(self._graph)):
            for message in plan_messages([values[0].numel()], values.element_size()):
                self._count_agreement(message.byte_count)
        else:
            self._count_agreement(values[0].nbytes)
        return reduce_agents(values, reduction)

    def average(
        self, channel: str, values: Tensor, sizes: Sequence[int], *, content: TensorDisclosureKind
    ) -> Tensor:
        summed, maxima = values.split([sum(sizes), values.shape[1] - sum(sizes)], dim=1)
        for message in plan_messages(sizes, values.element_size(), maxima.shape[1]):
            if message.goes_directly(self._graph):
                self._count_exchange(message.byte_count, np.ones(len(self.meter.arcs), bool))()
            else:
                self._count_agreement(message.byte_count)
        summed[:] = summed.mean(0)
        maxima[:] = values.new_tensor(round_up_to_grid(maxima.amax(0).numpy(force=True)))
        return values

    def merge(self, summary: SummaryT) -> SummaryT:
        """Return the summary as it is, since it already speaks for all agents."""
        require_sendable(summary)
        return summary

    def compute(self, steps: Work) -> None:
        self._clock.time_steps(steps)

    def _count_exchange(self, size: int, used: BoolArray) -> Callable[[], None]:
        """Count a message on each of the `used` arcs, and return a function that waits for them."""
        self.meter.state.sent[used] += size + FRAME_BYTES
        return self._clock.time_exchange(size + FRAME_BYTES, used, self.meter.next_message())

    def _count_agreement(self, size: int) -> None:
        """Count a message that goes up the spanning tree, and down again."""
        tree_arcs = self.timing_model.upward | self.timing_model.downward
        self.meter.state.sent[tree_arcs] += size + FRAME_BYTES
        began = self.meter.virtual_time
        self._clock.time_agreement(size + FRAME_BYTES, self.meter.next_message())
        self.meter.count_agreement(self.meter.virtual_time - began)
