"""This module advances each simulated device's time as it computes and waits for messages."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dsbo_node.engine.comm.timing_model import TimingModel
from dsbo_node.engine.comm.transport import Meter
from dsbo_node.graph.array_types import BoolArray, FloatArray
from dsbo_node.graph.graph import Graph
from dsbo_node.problems.oracles.base import Work


class _Hop(NamedTuple):
    """A hop is one arc of the spanning tree, over which an agreement passes."""

    arc: int
    sender: int
    receiver: int


class VirtualClock:
    """A virtual clock keeps a time for each device, in the meter's state.

    A device waits for a message that arrives after it is ready, and the meter counts that wait on
    the device's own arc to the sender.
    """

    def __init__(self, graph: Graph, timing_model: TimingModel, meter: Meter) -> None:
        self._fleet = graph.fleet
        self._timing_model = timing_model
        self._meter = meter
        self._arcs = arcs = timing_model.arcs
        self._opposite_arc = np.lexsort((arcs.source, arcs.target))
        self._first_arc_of_node = np.searchsorted(arcs.source, np.arange(len(graph)))

        arcs_down = np.flatnonzero(timing_model.downward)
        arc_down_to = dict(zip(arcs.target[arcs_down].tolist(), arcs_down.tolist(), strict=True))
        # On the way down every parent comes before its children, and on the way up after them.
        self._hops_down = [
            _Hop(arc_down_to[node], graph.parents[node], node) for node in graph.tree_order[1:]
        ]
        self._hops_up = [
            _Hop(self._opposite_arc[arc], child, parent)
            for arc, parent, child in reversed(self._hops_down)
        ]

    @property
    def _times(self) -> FloatArray:
        return self._meter.state.clock

    @property
    def _is_running(self) -> bool:
        return self._fleet.is_timed and not self._meter.paused

    def time_steps(self, steps: Work) -> None:
        """Let each device take so many gradient steps."""
        if self._is_running:
            self._times[:] += steps * self._timing_model.step

    def time_exchange(self, size: int, used: BoolArray, message: int) -> Callable[[], None]:
        """Send `size` bytes on the `used` arcs now, and return a function that waits for them."""
        if not self._is_running or not used.any():
            return lambda: None
        arrivals = self._times[self._arcs.source] + self._timing_model.delays(size, used, message)
        # Each device's arcs lie together, so this groups the arrivals by their receivers.
        incoming = np.where(used, arrivals, 0.0)[self._opposite_arc]

        def wait() -> None:
            last_arrival = np.maximum.reduceat(incoming, self._first_arc_of_node)
            is_last = incoming == last_arrival[self._arcs.source]
            last_arcs = np.where(is_last, np.arange(len(incoming)), 0)
            awaited_arc = np.maximum.reduceat(last_arcs, self._first_arc_of_node)
            self._meter.state.waited[awaited_arc] += (last_arrival - self._times).clip(0)
            np.maximum(self._times, last_arrival, out=self._times)

        return wait

    def time_agreement(self, size: int, message: int) -> None:
        """Send `size` bytes up the spanning tree, and then down again."""
        if not self._is_running:
            return
        timing_model = self._timing_model
        times = self._times.tolist()
        for hops, used in (
            (self._hops_up, timing_model.upward),
            (self._hops_down, timing_model.downward),
        ):
            delays = timing_model.delays(size, used, message).tolist()
            for arc, sender, receiver in hops:
                wait = times[sender] + delays[arc] - times[receiver]
                if wait > 0:
                    self._meter.state.waited[self._opposite_arc[arc]] += wait
                    times[receiver] += wait
        self._times[:] = times
