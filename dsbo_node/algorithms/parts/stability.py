"""How long a step may be on a directed or changing graph, where no eigenvalue tells.

Each limit is found by trying a method's linear part on one number at each agent. All nodes get
the same, since it is one of a few candidates and the trial draws nothing anew.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from dsbo_node.graph.arrays import FloatArray
from dsbo_node.graph.schedule import VANISHED, GraphSchedule

CANDIDATES = [0.8**power for power in range(48)]
BLOWN_UP = 1e6


@lru_cache(maxsize=1)
def tracking_limit(schedule: GraphSchedule) -> float:
    """The largest η L at which gradient tracking is stable, if all agents have the curvature L."""

    def errors(step: float) -> Iterator[FloatArray]:
        theta = schedule.disturbance()
        u, h = np.zeros_like(theta), np.zeros_like(theta)
        for number in schedule.trial_mixes:
            u, h = schedule.mix(u, number, pushed=True) + theta - h, theta
            theta = schedule.mix(theta, number) - step * u
            yield theta

    return _largest_stable(errors)


@lru_cache(maxsize=1)
def correction_limit(schedule: GraphSchedule) -> float:
    """The largest γ at which `dsgda-local`'s drift correction is stable where g is flat."""

    def errors(gamma: float) -> Iterator[FloatArray]:
        theta = schedule.disturbance()
        c = np.zeros_like(theta)
        for number in schedule.trial_mixes:
            drifted = theta - c
            theta = schedule.mix(drifted, number)
            c = c - gamma * (theta - drifted)
            yield theta

    return _largest_stable(errors)


def _largest_stable(errors: Callable[[float], Iterator[FloatArray]]) -> float:
    def is_stable(candidate: float) -> bool:
        sizes = []
        for error in errors(candidate):
            sizes.append(float(np.abs(error).max()))
            if not VANISHED < sizes[-1] < BLOWN_UP:
                return sizes[-1] <= VANISHED
        _, second, _, last = (part.max() for part in np.split(np.array(sizes), 4))
        return bool(last < second)

    return CANDIDATES[bisect_left(CANDIDATES, True, hi=len(CANDIDATES) - 1, key=is_stable)]
