"""Each device's virtual time."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from dsbo_node.engine.conditions import Conditions, Mask
from dsbo_node.engine.transport import Meter
from dsbo_node.graph.graph import Graph


class Clock:
    """Advances `meter.clock`. A device waits when a message arrives after it is ready for it."""

    def __init__(
        self, graph: Graph, conditions: Conditions, meter: Meter, reverse: NDArray[np.int64]
    ) -> None:
        self._fleet, self._conditions, self._meter = graph.fleet, conditions, meter
        self._arcs, self._reverse = conditions.arcs, reverse
        self._now = meter.clock = np.zeros(len(graph))
        self._first_arcs = np.searchsorted(self._arcs.source, np.arange(len(graph)))
        downward = dict(
            zip(
                self._arcs.target[conditions.downward].tolist(),
                np.flatnonzero(conditions.downward).tolist(),
                strict=True,
            )
        )
        # (arc, parent, child), with every parent before its children
        self._tree = [(downward[node], graph.parents[node], node) for node in graph.tree_order[1:]]

    @property
    def _running(self) -> bool:
        return self._fleet.is_timed and not self._meter.paused

    def compute(self, steps: float) -> None:
        if self._running:
            self._now += steps * self._fleet.step

    def exchange(self, size: int, used: Mask, step: int) -> Callable[[], None]:
        """Messages leave now; call the result when their receivers want them."""
        if not self._running or not used.any():
            return lambda: None
        arrivals = self._now[self._arcs.source] + self._conditions.delays(size, used, step)
        incoming = np.where(used, arrivals, 0.0)[self._reverse]

        def wait() -> None:
            latest = np.maximum.reduceat(incoming, self._first_arcs)
            last = np.where(incoming == latest[self._arcs.source], np.arange(len(incoming)), 0)
            self._meter.waited[np.maximum.reduceat(last, self._first_arcs)] += (
                latest - self._now
            ).clip(0)
            np.maximum(self._now, latest, out=self._now)

        return wait

    def agreement(self, size: int, step: int) -> None:
        if not self._running:
            return
        conditions, now = self._conditions, self._now.tolist()
        up, down = (
            conditions.delays(size, used, step).tolist()
            for used in (conditions.upward, conditions.downward)
        )
        hops = [(self._reverse[arc], child, parent, up) for arc, parent, child in self._tree[::-1]]
        for arc, sender, receiver, delays in hops + [(*hop, down) for hop in self._tree]:
            if (late := now[sender] + delays[arc] - now[receiver]) > 0:
                self._meter.waited[self._reverse[arc]] += late
                now[receiver] += late
        self._now[:] = now
