"""This module says when each simulated device is there, by the virtual clock."""

from pathlib import Path

import numpy as np

from dsbo_node.common.errors import InputError, SettingError, join_limited
from dsbo_node.config.fleet import AvailabilitySettings
from dsbo_node.data.counter_rng import RandomStreamId, hash_counters, to_uniform
from dsbo_node.graph.array_types import FloatArray
from dsbo_node.planning.plan import Plan
from launcher.sim.availability_trace import read_trace


class DeviceAvailability:
    """The devices' availability is a function of the run file, its seed and its traces.

    A device is there for a share of each cycle, or in the periods of a trace, until its lifetime
    ends. One without `available` is always there.
    """

    def __init__(self, plan: Plan) -> None:
        fleet, names = plan.graph.fleet, plan.graph.names
        if fleet.has_availability_patterns and not fleet.step.all():
            raise SettingError(
                "topology.devices",
                "`available` goes by the clock, so every device needs a `step` or a preset",
            )
        self._share = np.ones(len(names))
        self._cycle = np.ones(len(names))
        self._cycle_start = np.zeros(len(names))
        self._end_of_life = np.full(len(names), np.inf)
        phase_draws = to_uniform(
            hash_counters(plan.run.seed, RandomStreamId.AVAILABLE, 0, fleet.numbers)
        )
        life_draws = to_uniform(
            hash_counters(plan.run.seed, RandomStreamId.AVAILABLE, 1, fleet.numbers)
        )
        nodes_by_trace: dict[Path, list[int]] = {}
        for node, kind in enumerate(fleet.device_of.tolist()):
            if settings := fleet.devices[kind].available:
                self._apply_settings(node, settings, phase_draws[node], life_draws[node])
                if settings.trace:
                    nodes_by_trace.setdefault(settings.trace, []).append(node)

        self._is_traced = np.zeros(len(names), bool)
        periods = []
        for path, nodes in nodes_by_trace.items():
            self._is_traced[nodes] = True
            periods += _assign_periods(path, nodes, names)
        self._periods = np.array(periods).reshape(-1, 3)  # The columns are node, start and end.

    def _apply_settings(
        self, node: int, settings: AvailabilitySettings, phase_draw: float, life_draw: float
    ) -> None:
        """Set a device's cycle and lifetime. The draws are uniform between 0 and 1."""
        if settings.share is not None:
            self._share[node] = settings.share
            self._cycle[node] = settings.cycle
            spread = settings.cycle if settings.start is None else settings.spread
            self._cycle_start[node] = (settings.start or 0) + phase_draw * spread
        if settings.lifetime:
            self._end_of_life[node] = -settings.lifetime * np.log1p(-life_draw)

    def find_next_times(self, now: float) -> FloatArray:
        """Return when each device is next there: `now` if it is, and infinity if it never is."""
        into_cycle = (now - self._cycle_start) % self._cycle
        is_there = (into_cycle < self._share * self._cycle) | (self._share == 1)
        # The time lies just inside the next period, so that rounding cannot put it just before.
        times = np.where(is_there, now, now + self._cycle * (1 + 1e-9) - into_cycle)
        times[self._is_traced | (self._share == 0)] = np.inf
        nodes, starts, _ = self._periods[self._periods[:, 2] > now].T
        np.minimum.at(times, nodes.astype(np.int64), np.maximum(starts, now))
        return np.where(times < self._end_of_life, times, np.inf)


def _assign_periods(
    path: Path, nodes: list[int], names: tuple[str, ...]
) -> list[tuple[int, float, float]]:
    """Read a trace, and return its periods for these nodes as (node, start, end).

    If the trace's devices are named like nodes, they are those nodes. Otherwise the nodes take
    them in turn.
    """
    trace = read_trace(path)
    unknown = sorted(trace.keys() - set(names))
    if 0 < len(unknown) < len(trace):
        raise InputError(
            f"{path}: some of its devices are nodes, but not {join_limited(unknown)}; correct "
            "those, or name none like a node"
        )
    in_order = list(trace.values())
    periods = []
    for turn, node in enumerate(nodes):
        own = in_order[turn % len(in_order)] if unknown else trace.get(names[node], [])
        periods += [(node, start, end) for start, end in own]
    return periods
