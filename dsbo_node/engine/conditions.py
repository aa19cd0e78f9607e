"""Which links are up and how long a message takes. Both come from the seed, never from a clock.

So both ends of a link skip the same exchanges, and the simulator and slowed nodes share one model.
"""

import numpy as np
from numpy.typing import NDArray

from dsbo_node.data.hashing import Stream, absorb, hashed, uniform
from dsbo_node.graph.graph import Graph

Mask = NDArray[np.bool_]


class Conditions:
    def __init__(self, graph: Graph, seed: int) -> None:
        self._graph, self._fleet, self._seed = graph, graph.fleet, seed
        self.arcs = arcs = graph.arcs(range(len(graph)))
        self._loss_keys = hashed(seed, Stream.LOSS, np.arange(len(graph.edges)))
        self._jitter_keys = hashed(seed, Stream.JITTER, np.arange(len(arcs)))
        self._all_arcs = np.ones(len(arcs), dtype=bool)
        parents = np.array(graph.parents)
        self.upward: Mask = parents[arcs.source] == arcs.target
        self.downward: Mask = parents[arcs.target] == arcs.source

    def edges_up(self, done: int, exchange: int) -> Mask | None:
        """None where nothing is ever lost."""
        if not self._fleet.is_lossy:
            return None
        online = np.ones(len(self._graph), dtype=bool)
        for period, nodes in self._fleet.offline:
            if period.start is not None:
                online[nodes] &= not period.start <= done + 1 < period.start + period.rounds
            else:  # each device's periods have their own phase
                keys = hashed(self._seed, Stream.OFFLINE, period.rounds, nodes)
                block = (done + (uniform(keys) * period.rounds).astype(np.int64)) // period.rounds
                online[nodes] &= uniform(absorb(keys, block)) >= (period.share or 0)
        delivered = uniform(absorb(self._loss_keys, exchange)) >= self._fleet.loss
        up: Mask = delivered & online[self._graph.edges].all(axis=1)
        return up

    def transfer_times(self, size: int, used: Mask) -> dict[str, NDArray[np.float64]]:
        """By arc, under each limit alone. The `used` arcs share a device's uplink and downlink."""
        fleet, arcs, count = self._fleet, self.arcs, len(self._graph)
        leaving, entering = (np.bincount(ends, used, count) for ends in (arcs.source, arcs.target))
        return {
            "the sender's uplink": (size * leaving / fleet.uplink)[arcs.source],
            "the link's bandwidth": (size / fleet.bandwidth)[arcs.edge],
            "the receiver's downlink": (size * entering / fleet.downlink)[arcs.target],
        }

    def delays(self, size: int, used: Mask, step: int | None) -> NDArray[np.float64]:
        """From sending to arrival, by arc. Without a `step`, with the mean jitter."""
        draws = 0.5 if step is None else uniform(absorb(self._jitter_keys, step))
        travel = self._fleet.latency[self.arcs.edge] + draws * self._fleet.jitter[self.arcs.edge]
        delays: NDArray[np.float64] = travel + np.maximum.reduce(
            [*self.transfer_times(size, used).values()]
        )
        return delays

    def arcs_up(self, edges_up: Mask | None) -> Mask:
        return self._all_arcs if edges_up is None else edges_up[self.arcs.edge]
