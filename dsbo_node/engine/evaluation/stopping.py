"""Decides from agreed metrics, and so at one common round, that a run has done enough."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from dsbo_node.config.stop import StopSettings
from dsbo_node.errors import SettingError, suggest
from dsbo_node.history import Metrics


@dataclass
class StopTracker:
    """The watched metric's latest value and last real gain. Checkpoints hold it.

    Where scores carry noise, chance alone must not end a run. So `latest` is the worst value that
    the noise allows, and patience runs only while the noise cannot be hiding a gain.
    """

    metric: str = ""
    latest: float = 0.0
    latest_round: int = 0
    best: float = 0.0
    best_round: int = 0

    def note(
        self,
        stop: StopSettings,
        metrics: Metrics,
        compute_noise_margin: Callable[[str, Metrics], float],
    ) -> None:
        name = stop.metric_in(metrics)
        if name not in metrics:
            fix = suggest(name, metrics)
            raise SettingError("stop.metric", f"this run has no metric '{name}'; {fix}")
        value, margin = metrics[name], compute_noise_margin(name, metrics)
        self.latest, self.latest_round = value - stop.sign * margin, metrics["round"]
        gain, needed = stop.sign * (value - self.best), stop.tolerance * abs(self.best)
        if self.metric != name or gain > needed:
            self.metric, self.best, self.best_round = name, value, self.latest_round
        elif gain + math.sqrt(2) * margin > needed:  # the best value has as much noise as this one
            self.best_round = self.latest_round

    def reason_to_stop(self, stop: StopSettings | None, done: int) -> str | None:
        if not stop or self.metric not in stop.metrics or self.latest_round != done or not done:
            return None
        if stop.is_reached_by(self.latest):
            return f"{self.metric} reached {stop.target:g}"
        if stop.patience and done - self.best_round >= stop.patience:
            return f"{self.metric} has not improved since round {self.best_round}"
        return None
