"""Decides from agreed metrics, and so at one common round, that a run has done enough."""

from dataclasses import dataclass

from dsbo_node.config.stop import StopSettings
from dsbo_node.errors import SettingError, suggest
from dsbo_node.history import Metrics


@dataclass
class StopTracker:
    """The watched metric's latest value and last real gain. Checkpoints hold it."""

    metric: str = ""
    latest: float = 0.0
    latest_round: int = 0
    best: float = 0.0
    best_round: int = 0

    def note(self, stop: StopSettings, metrics: Metrics) -> None:
        if stop.metric not in metrics:
            fix = suggest(stop.metric, metrics)
            raise SettingError("stop.metric", f"this run has no metric '{stop.metric}'; {fix}")
        self.latest, self.latest_round = metrics[stop.metric], metrics["round"]
        gain = stop.sign * (self.latest - self.best)
        if self.metric != stop.metric or gain > stop.tolerance * abs(self.best):
            self.metric, self.best, self.best_round = stop.metric, self.latest, self.latest_round

    def reason_to_stop(self, stop: StopSettings | None, done: int) -> str | None:
        if not stop or (self.metric, self.latest_round) != (stop.metric, done) or not done:
            return None
        if stop.is_reached_by(self.latest):
            return f"{stop.metric} reached {stop.target:g}"
        if stop.patience and done - self.best_round >= stop.patience:
            return f"{stop.metric} has not improved since round {self.best_round}"
        return None
