"""Mixing and agreement among agents that share a process."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from dsbo_node.algorithms.algorithm import Reduction
from dsbo_node.engine.conditions import Conditions, Mask
from dsbo_node.engine.transport import Document, Meter, reduce_agents
from dsbo_node.plan import Plan
from launcher.sim.clock import Clock

FRAME_BYTES = 28  # about what a node's frame and gRPC add to a message


class SimTransport:
    def __init__(self, plan: Plan) -> None:
        self._graph, self._device = plan.graph, plan.run.device
        self.conditions = Conditions(plan.graph, plan.run.seed)
        self._arcs = arcs = self.conditions.arcs
        self.meter = Meter(arcs)
        self._reverse = np.lexsort((arcs.source, arcs.target))
        self._clock = Clock(plan.graph, self.conditions, self.meter, self._reverse)
        self._whole_flow = self._flow(self.conditions.arcs_up(None))

    def mix(
        self, channel: str, values: Tensor, gain: float, up: Mask | None
    ) -> Callable[[], Tensor]:
        used = self.conditions.arcs_up(up)
        wait = self._send(values[0].nbytes, used)

        def finish() -> Tensor:
            wait()
            # W − I ignores what all agents share. Taking that out first keeps rounding as small
            # as the agents' differences, as it is in a node.
            flow = self._whole_flow if up is None else self._flow(used)
            return torch.addmm(values, flow, values - values[0], alpha=gain)

        return finish

    def swap(self, channel: str, payloads: Tensor, up: Mask | None) -> Callable[[], Tensor]:
        used = self.conditions.arcs_up(up)
        wait = self._send(payloads.shape[1], used)

        def finish() -> Tensor:
            wait()
            return payloads[(used.cumsum() - 1)[self._reverse[used]]]

        return finish

    def agree(self, values: Tensor, reduction: Reduction) -> Tensor:
        self._through_tree(values[0].nbytes)
        return reduce_agents(values, reduction)

    def merge(
        self, document: Document, combine: Callable[[Document, Document], Document]
    ) -> Document:
        return document

    def compute(self, steps: float) -> None:
        self._clock.compute(steps)

    def _send(self, size: int, used: Mask) -> Callable[[], None]:
        self.meter.sent[used] += size + FRAME_BYTES
        return self._clock.exchange(size + FRAME_BYTES, used, self.meter.next_message())

    def _through_tree(self, size: int) -> None:
        self.meter.sent[self.conditions.upward | self.conditions.downward] += size + FRAME_BYTES
        self._clock.agreement(size + FRAME_BYTES, self.meter.next_message())

    def _flow(self, used: Mask) -> Tensor:
        """W − I, sparse. A link that is down gives its weight back to both ends."""
        arcs, agents = self._arcs, np.arange(len(self._graph))
        weights = self._graph.weights[arcs.edge] * used
        places = np.concatenate([[arcs.source, arcs.target], [agents, agents]], axis=1)
        entries = np.concatenate([weights, -np.bincount(arcs.source, weights, len(agents))])
        with warnings.catch_warnings(action="ignore"):  # "sparse CSR support is in beta"
            matrix = torch.sparse_coo_tensor(
                torch.from_numpy(places), torch.from_numpy(entries), dtype=torch.get_default_dtype()
            )
            return matrix.to_sparse_csr().to(self._device)
