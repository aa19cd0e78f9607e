"""When each device is there, by the virtual clock."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dsbo_node.config.fleet import AvailabilitySettings
from dsbo_node.data.hashing import Purpose, hashed, uniform
from dsbo_node.errors import InputError, SettingError, some
from dsbo_node.plan import Plan
from launcher.sim.traces import read_trace

Times = NDArray[np.float64]


class Availability:
    """A function of the seed and the traces. A device without `available` is always there."""

    def __init__(self, plan: Plan) -> None:
        fleet, names = plan.graph.fleet, plan.graph.names
        if fleet.comes_and_goes and not fleet.step.all():
            raise SettingError(
                "topology.devices",
                "`available` goes by the clock, so every device needs a `step` or a preset",
            )
        self._share, self._cycle = np.ones(len(names)), np.ones(len(names))
        self._start, self._end = np.zeros(len(names)), np.full(len(names), np.inf)
        self._is_traced = np.zeros(len(names), bool)
        self._periods: list[tuple[int, float, float]] = []  # node, from, to
        phases, lives = (
            uniform(hashed(plan.run.seed, Purpose.AVAILABLE, use, fleet.numbers)) for use in (0, 1)
        )
        traced: dict[Path, list[int]] = {}
        for node, kind in enumerate(fleet.device_of.tolist()):
            if available := fleet.devices[kind].available:
                self._describe(node, available, phases[node], lives[node])
                if available.trace:
                    traced.setdefault(available.trace, []).append(node)
        for path, nodes in traced.items():
            self._follow(path, nodes, names)
        self._table = np.array(self._periods).reshape(-1, 3)

    def _describe(
        self, node: int, available: AvailabilitySettings, phase: float, life: float
    ) -> None:
        if available.share is not None:
            self._share[node], self._cycle[node] = available.share, available.cycle
            spread = available.cycle if available.start is None else available.spread
            self._start[node] = (available.start or 0) + phase * spread
        if available.lifetime:
            self._end[node] = -available.lifetime * np.log1p(-life)

    def _follow(self, path: Path, nodes: list[int], names: tuple[str, ...]) -> None:
        """Devices that are named like nodes are those nodes. Others are dealt to them in turn."""
        trace = read_trace(path)
        strangers = sorted(trace.keys() - set(names))
        if 0 < len(strangers) < len(trace):
            raise InputError(
                f"{path}: some of its devices are nodes, but not {some(strangers)}; correct those, "
                "or name none like a node"
            )
        dealt = list(trace.values())
        self._is_traced[nodes] = True
        for turn, node in enumerate(nodes):
            own = dealt[turn % len(dealt)] if strangers else trace.get(names[node], [])
            self._periods += [(node, *period) for period in own]

    def next_time(self, now: float) -> Times:
        """When each is next there: `now` if it is, and infinity if it never will be."""
        into_cycle = (now - self._start) % self._cycle
        is_there = (into_cycle < self._share * self._cycle) | (self._share == 1)
        # A hair into the next period, since rounding must not put that moment just before it.
        times = np.where(is_there, now, now + self._cycle * (1 + 1e-9) - into_cycle)
        times[self._is_traced | (self._share == 0)] = np.inf
        nodes, starts, _ = self._table[self._table[:, 2] > now].T
        np.minimum.at(times, nodes.astype(np.int64), np.maximum(starts, now))
        return np.where(times < self._end, times, np.inf)
