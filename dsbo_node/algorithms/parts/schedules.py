"""These functions give the factors, at most 1, by which a peak step size is multiplied."""

import math


def linear_warm_up(done: int, *, length: int = 5) -> float:
    """Rise evenly to 1 over the first `length` steps. `done` is the number of earlier steps."""
    return min(1.0, (done + 1) / length)


def cosine_decay(done: int, horizon: int, *, power: float = 1.0, floor: float = 0.03) -> float:
    """Fall from 1 to `floor` on a cosine.

    Args:
        done: The number of earlier rounds.
        horizon: The round at which the floor is reached.
        power: The cosine is raised to this power. A higher one falls earlier.
        floor: It is above zero, so that a run that is extended beyond its horizon still moves.
    """
    cosine = (1 + math.cos(math.pi * min(1.0, done / horizon))) / 2
    return floor + (1 - floor) * math.pow(cosine, power)


def connectivity_factor(spectral_gap: float, *, well_mixed_gap: float = 0.12) -> float:
    """Shorten the steps by the square root of a spectral gap that is below `well_mixed_gap`.

    Where values spread slowly through the graph, long steps pull the agents apart.
    """
    return min(1.0, math.sqrt(spectral_gap / well_mixed_gap))
