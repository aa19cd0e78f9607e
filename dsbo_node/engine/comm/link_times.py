"""How long a message takes. The simulator and slowed nodes share this one model."""

from collections.abc import Iterator
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from dsbo_node.data.hashing import Purpose, absorb, hashed, uniform
from dsbo_node.engine.comm.weights import Mask
from dsbo_node.graph.graph import Graph

FRAME_BYTES = 28  # about what a node's frame and gRPC add to a message
UNSTATED_STEP = 0.003  # seconds; a laptop's, where only the links have profiles


class LinkTimes:
    """Over all arcs of the graph. Jitter comes from the seed, never from a clock."""

    def __init__(self, graph: Graph, seed: int) -> None:
        self._graph, self._fleet = graph, graph.fleet
        self.arcs = arcs = graph.arcs(range(len(graph)))
        self.step = graph.fleet.step  # each device's, for this model and batch size
        self._jitter_keys = hashed(seed, Purpose.JITTER, np.arange(len(arcs)))
        parents = np.array(graph.parents)
        self.upward: Mask = parents[arcs.source] == arcs.target
        self.downward: Mask = parents[arcs.target] == arcs.source

    def set_work(self, relative: float) -> None:
        """A step is so many times the work that the presets' times are for."""
        self.step = self._fleet.step * np.where(self._fleet.has_preset_step, relative, 1.0)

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

    def as_scheduled(self, size: int) -> Iterator[tuple[Mask, NDArray[np.float64]]]:
        """For each phase of the graph, the arcs in use, and their delays. The others have 0."""
        for phase in self._graph.schedule.phases:
            used = np.zeros(len(self.arcs), dtype=bool)
            used[self._graph.numbers_of(phase)] = True
            yield used, self.delays(size, used, None) * used

    def exchange_cost(self, size: float, waits_for_slowest: bool) -> float:
        """The slowest link's time for a message, in steps of the device that sets the pace."""
        delay = fmean(delays.max(initial=0) for _, delays in self.as_scheduled(int(size)))
        steps = self.step if waits_for_slowest else self.step * self._fleet.pace
        return float(delay / (steps.max() or UNSTATED_STEP))
