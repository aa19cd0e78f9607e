"""These functions find the longest stable steps on a directed or changing graph.

No eigenvalue gives the limits there, so each is found by trying a method's linear part on one
number at each agent. All nodes get the same limit, since it is one of a few candidates and the
trial draws no new random numbers.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from dsbo_node.graph.array_types import FloatArray
from dsbo_node.graph.schedule import VANISHED, GraphSchedule

CANDIDATES = [0.8**power for power in range(48)]
BLOWN_UP = 1e6


@lru_cache(maxsize=1)
def find_tracking_limit(schedule: GraphSchedule) -> float:
    """Return the largest η L at which gradient tracking is stable, if every curvature is L."""

    def errors(step: float) -> Iterator[FloatArray]:
        theta = schedule.disturbance()
        u, h = np.zeros_like(theta), np.zeros_like(theta)
        for number in schedule.trial_mixes:
            u = schedule.mix(u, number, pushed=True) + theta - h
            h = theta
            theta = schedule.mix(theta, number) - step * u
            yield theta

    return _find_largest_stable(errors)


@lru_cache(maxsize=1)
def find_correction_limit(schedule: GraphSchedule) -> float:
    """Return the largest γ at which `dsgda-local`'s drift correction is stable where g is flat."""

    def errors(gamma: float) -> Iterator[FloatArray]:
        theta = schedule.disturbance()
        c = np.zeros_like(theta)
        for number in schedule.trial_mixes:
            drifted = theta - c
            theta = schedule.mix(drifted, number)
            c = c - gamma * (theta - drifted)
            yield theta

    return _find_largest_stable(errors)


def _find_largest_stable(errors: Callable[[float], Iterator[FloatArray]]) -> float:
    """Return the largest candidate for which the errors vanish, or at least keep falling."""

    def is_stable(candidate: float) -> bool:
        sizes = []
        for error in errors(candidate):
            sizes.append(float(np.abs(error).max()))
            if not VANISHED < sizes[-1] < BLOWN_UP:
                return sizes[-1] <= VANISHED
        _, second, _, last = (part.max() for part in np.split(np.array(sizes), 4))
        return bool(last < second)

    return CANDIDATES[bisect_left(CANDIDATES, True, hi=len(CANDIDATES) - 1, key=is_stable)]
