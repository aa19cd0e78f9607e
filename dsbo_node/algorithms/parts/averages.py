"""These are the two averages that the methods keep: over time, and over the agents."""

from torch import Tensor


def update_running_average(average: Tensor, values: Tensor, done: int, *, power: int = 4) -> None:
    """Add the values of one more step to their running average, in place.

    An averaged model has lost most of the noise of long steps. Step t weighs about t to the given
    `power`, so the start is soon forgotten. `done` is the number of earlier steps.
    """
    average.lerp_(values, (power + 1) / (done + power + 1))


def update_tracked_average(tracker: Tensor, average: Tensor, values: Tensor, decay: float) -> None:
    """Move each agent's moving average towards its values, and its tracker by as much, in place.

    The trackers' sum over the agents then stays equal to that of the averages. If the trackers
    are also mixed in every round, each approaches the agents' mean of the averages.
    """
    change = (values - average).mul_(1 - decay)
    average.add_(change)
    tracker.add_(change)
