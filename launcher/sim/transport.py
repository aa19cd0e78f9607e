"""Mixing and agreement among agents that share a process."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from dsbo_node.algorithms.algorithm import Reduction
from dsbo_node.engine.transport import Document, Meter, reduce_agents
from dsbo_node.graph.graph import Graph


class SimTransport:
    def __init__(self, graph: Graph, device: str) -> None:
        arcs = graph.arcs(range(len(graph)))
        self.meter = Meter(arcs)
        parents = np.array(graph.parents)
        self._in_tree = (parents[arcs.source] == arcs.target) | (
            parents[arcs.target] == arcs.source
        )
        self._flow = _flow_matrix(graph, graph.weights[arcs.edge], self.meter).to(device)

    def mix(self, channel: str, values: Tensor, gain: float) -> Callable[[], Tensor]:
        self.meter.sent += values[0].nbytes
        # (W − I) ignores what all agents share. Taking that out first keeps rounding as small
        # as the agents' differences, as it is in a node.
        return lambda: torch.addmm(values, self._flow, values - values[0], alpha=gain)

    def agree(self, values: Tensor, reduction: Reduction) -> Tensor:
        self.meter.sent[self._in_tree] += values[0].nbytes
        return reduce_agents(values, reduction)

    def merge(
        self, document: Document, combine: Callable[[Document, Document], Document]
    ) -> Document:
        return document


def _flow_matrix(graph: Graph, weights: np.ndarray, meter: Meter) -> Tensor:
    """W − I, sparse."""
    arcs, agents = meter.arcs, np.arange(len(graph))
    places = np.concatenate([[arcs.source, arcs.target], [agents, agents]], axis=1)
    entries = np.concatenate([weights, -np.bincount(arcs.source, weights, len(graph))])
    with warnings.catch_warnings(action="ignore"):  # "sparse CSR support is in beta"
        matrix = torch.sparse_coo_tensor(
            torch.from_numpy(places), torch.from_numpy(entries), dtype=torch.get_default_dtype()
        )
        return matrix.to_sparse_csr()
