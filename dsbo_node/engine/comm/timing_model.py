"""This module models how long messages and steps take, for the simulator and for slowed nodes."""

from collections.abc import Iterator
from statistics import fmean

import numpy as np

from dsbo_node.data.counter_rng import RandomStreamId, fold_in, hash_counters, to_uniform
from dsbo_node.graph.array_types import BoolArray, FloatArray
from dsbo_node.graph.graph import Graph

FRAME_BYTES = 28  # A node's frame and gRPC add about so much to a message.
DEFAULT_STEP_SECONDS = 0.003  # A laptop's step is assumed where only the links have profiles.


class TimingModel:
    """This class gives the delay on each arc of a graph, and the time of each device's step.

    Both follow from the run file's profiles. Jitter comes from the seed, never from a clock.
    """

    def __init__(self, graph: Graph, seed: int) -> None:
        self._graph = graph
        self._fleet = graph.fleet
        self.arcs = graph.all_arcs
        self.step = graph.fleet.step  # These are each device's seconds, for this model and batch.
        self._jitter_keys = hash_counters(seed, RandomStreamId.JITTER, np.arange(len(self.arcs)))
        # These mark the arcs of the spanning tree, towards its root and away from it.
        parents = np.array(graph.parents)
        self.upward: BoolArray = parents[self.arcs.source] == self.arcs.target
        self.downward: BoolArray = parents[self.arcs.target] == self.arcs.source

    def set_work(self, relative: float) -> None:
        """Scale the presets' step times, for a step that is `relative` times the presets' work."""
        self.step = self._fleet.step * np.where(self._fleet.has_preset_step, relative, 1.0)

    def transfer_times(self, size: int, used: BoolArray) -> dict[str, FloatArray]:
        """Return each arc's time for `size` bytes under each limit alone, by the limit's name.

        The `used` arcs of a device share its uplink and its downlink.
        """
        fleet, arcs = self._fleet, self.arcs
        leaving = np.bincount(arcs.source, used, len(self._graph))
        entering = np.bincount(arcs.target, used, len(self._graph))
        return {
            "the sender's uplink": (size * leaving / fleet.uplink)[arcs.source],
            "the link's bandwidth": (size / fleet.bandwidth)[arcs.edge],
            "the receiver's downlink": (size * entering / fleet.downlink)[arcs.target],
        }

    def delays(self, size: int, used: BoolArray, message: int | None) -> FloatArray:
        """Return each arc's time from sending `size` bytes until they arrive.

        The number of the `message` decides the jitter. Without one, the jitter is its mean.
        """
        edge = self.arcs.edge
        draws = 0.5 if message is None else to_uniform(fold_in(self._jitter_keys, message))
        latency = self._fleet.latency[edge] + draws * self._fleet.jitter[edge]
        transfer: FloatArray = np.maximum.reduce(list(self.transfer_times(size, used).values()))
        return np.asarray(latency + transfer)

    def delays_by_phase(self, size: int) -> Iterator[tuple[BoolArray, FloatArray]]:
        """Yield the arcs that each phase uses, and their mean delays. Other arcs have 0."""
        for phase in self._graph.schedule.phases:
            used = np.zeros(len(self.arcs), dtype=bool)
            used[self._graph.arc_indices(phase)] = True
            yield used, np.where(used, self.delays(size, used, None), 0.0)

    def exchange_cost(self, size: float, waits_for_slowest: bool) -> float:
        """Return the slowest link's time for a message, in steps of the slowest device.

        Unless the others wait for it, a slow device counts as the median one.
        """
        delay = fmean(delays.max(initial=0) for _, delays in self.delays_by_phase(int(size)))
        steps = self.step if waits_for_slowest else self.step * self._fleet.relative_speed
        return float(delay / (steps.max() or DEFAULT_STEP_SECONDS))
