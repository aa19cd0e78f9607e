"""Slows a real node to its device and link profiles, in user space."""

import time

from dsbo_node.engine.conditions import Conditions, Mask
from dsbo_node.engine.transport import Meter
from dsbo_node.graph.graph import Graph


class Shaper:
    def __init__(self, graph: Graph, conditions: Conditions, agent: int, meter: Meter) -> None:
        self._conditions, self._meter = conditions, meter
        self._is_timed, self._step = graph.fleet.is_timed, float(graph.fleet.step[agent])
        self._own = conditions.arcs.source == agent
        self._free_at = 0.0

    def due(self, size: int, used: Mask, message: int) -> list[float]:
        """For each of our arcs, when a message sent now may go out (`time.monotonic`)."""
        if not self._is_timed or self._meter.paused:
            return [0.0] * len(self._meter.arcs)
        due: list[float] = (
            time.monotonic() + self._conditions.delays(size, used, message)[self._own]
        ).tolist()
        return due

    def compute(self, steps: float, busy_for: float) -> None:
        """Stretch the work since the last wait, which took `busy_for`, to the device's time."""
        if self._step and not self._meter.paused:
            now = time.monotonic()
            self._free_at = max(self._free_at, now - busy_for) + steps * self._step
            time.sleep(max(self._free_at - now, 0))
