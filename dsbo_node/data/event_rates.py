"""A model of counts or of survival predicts how a row's rate of events differs from the usual one.

The usual rate is agreed before round 1. So a model that starts at zero starts at the best answer
that ignores the features, whatever the unit of time and however rare the events are.
"""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dsbo_node.config.task import Task


@dataclass(frozen=True)
class EventRates:
    """These are the rates of events among all training rows, in intervals of the time followed.

    Counts have a single interval. The intervals of survival hold about equally many events.

    Attributes:
        mean_events: The mean number of events in a row.
        rates: The events for each unit of duration, in each interval.
        cuts: The times at which an interval ends and the next begins. An interval includes its end.
        last_time: For survival, about the longest time for which rows were followed.
    """

    task: Task
    mean_events: float
    rates: tuple[float, ...]
    cuts: tuple[float, ...] = ()
    last_time: float = 1.0

    @classmethod
    def from_schema(cls, schema: dict[str, Any] | None) -> Self | None:
        """Return the rates in a stored table encoder, if its task has any."""
        if not schema or "rates" not in schema:
            return None
        stored = schema["rates"]
        return cls(**stored | {"rates": tuple(stored["rates"]), "cuts": tuple(stored["cuts"])})

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"rates": list(self.rates), "cuts": list(self.cuts)}

    @property
    def scale(self) -> float:
        """Losses and residuals are divided by this, which keeps those of large counts near 1."""
        return max(self.mean_events, 1.0)

    @property
    def starts(self) -> NDArray[np.float64]:
        return np.array([0.0, *self.cuts])

    @property
    def ends(self) -> NDArray[np.float64]:
        return np.array([*self.cuts, np.inf])

    def compute_expected_events(self, durations: ArrayLike) -> NDArray[np.float64]:
        """Return the events that these rates give each duration, which is its cumulative hazard."""
        times = np.asarray(durations, np.float64)[..., None]
        return np.asarray((times.clip(self.starts, self.ends) - self.starts) @ self.rates)

    def divide_time(self, bins: int) -> NDArray[np.float64]:
        """Return the cuts between so many bins of time, which hold about equally many events."""
        times = [0.0, *self.cuts, self.last_time]
        return np.interp(np.arange(1, bins) / bins, np.linspace(0, 1, len(times)), times)
