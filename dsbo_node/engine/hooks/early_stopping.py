"""This hook ends a run when the metric that `stop` names reaches its target or stops improving."""

import math
from dataclasses import dataclass

from dsbo_node.common.errors import SettingError, suggest_choice
from dsbo_node.config.early_stopping import EarlyStoppingSettings
from dsbo_node.config.run import Run
from dsbo_node.engine.hooks.stopping_rule import StoppingRule
from dsbo_node.engine.state.state_registry import Snapshot, StateRegistry
from dsbo_node.engine.stepping.algorithm_runner import AlgorithmRunner, EvaluationResult
from dsbo_node.run_directory.metrics_file import Metrics


@dataclass
class StopTracker:
    """A stop tracker holds the watched metric's latest value, and its last real improvement.

    Where scores carry noise, chance alone must not end a run. So `latest` is the worst value that
    the noise allows, and patience runs out only while the noise cannot be hiding an improvement.
    """

    metric: str = ""  # It is empty until the metric has been seen.
    latest: float = 0.0
    latest_round: int = 0
    best: float = 0.0
    best_round: int = 0

    def update(self, stop: EarlyStoppingSettings, metrics: Metrics, margin: float) -> None:
        """Take in an evaluation, whose noise may have moved the watched metric by `margin`."""
        name = stop.metric_in(metrics)
        value = metrics[name]
        self.latest = value - stop.sign * margin
        self.latest_round = metrics["round"]
        gain = stop.sign * (value - self.best)
        needed_gain = stop.tolerance * abs(self.best)
        if self.metric != name or gain > needed_gain:
            self.metric = name
            self.best = value
            self.best_round = self.latest_round
        elif gain + math.sqrt(2) * margin > needed_gain:  # Both values have this much noise.
            self.best_round = self.latest_round

    def forget_best(self) -> None:
        """Make the next evaluation count as the best, so that patience begins again."""
        self.metric = ""

    def reason_to_stop(self, stop: EarlyStoppingSettings | None, done: int) -> str | None:
        """Return why to stop after `done` rounds. Only that round's evaluation gives a reason."""
        if not stop or not done or self.latest_round != done or self.metric not in stop.metrics:
            return None
        if stop.is_reached_by(self.latest):
            return f"{self.metric} reached {stop.target:g}"
        if stop.patience and done - self.best_round >= stop.patience:
            return f"{self.metric} has not improved since round {self.best_round}"
        return None


class EarlyStopping(StoppingRule):
    """This hook applies the run file's `stop` section.

    A run without that section has the hook too, because a resume may add or remove the section.
    """

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._stop = run.stop
        self._tracker = StopTracker()

    def register_state(self, runner: AlgorithmRunner, registry: StateRegistry) -> None:
        registry.register("stop", self._tracker, is_common=True)

    def on_view_change(self, runner: AlgorithmRunner, is_complete: bool) -> None:
        # Scores on other members' rows do not compare. But a run that has stopped stays stopped.
        if not is_complete:
            self._tracker.forget_best()

    def on_evaluation(self, runner: AlgorithmRunner, result: EvaluationResult) -> None:
        if not self._stop or not result.is_regular:
            return
        metrics = result.metrics
        name = self._stop.metric_in(metrics)
        if name in metrics:
            margin = runner.active_view.release.compute_noise_margin(name, metrics)
            self._tracker.update(self._stop, metrics, margin)
        elif name not in result.undefined_metrics and not _may_lack_metrics(runner, metrics):
            fix = suggest_choice(name, metrics)
            raise SettingError("stop.metric", f"this run has no metric '{name}'; {fix}")

    def reason_to_stop(self, runner: AlgorithmRunner) -> str | None:
        return self._tracker.reason_to_stop(self._stop, runner.done)

    def stops_at_checkpoint(self, saved: Snapshot) -> bool:
        tracker = saved.get("stop", StopTracker())
        return bool(tracker.reason_to_stop(self._stop, saved.get("progress").round))


def _may_lack_metrics(runner: AlgorithmRunner, metrics: Metrics) -> bool:
    """Return whether this evaluation may lack a metric that the run has at other times.

    The nodes that have the metric's rows may be absent. The validation scores are also missing
    once the last fit has begun, and all scores once a private run has spent its budget for them.
    """
    some_are_absent = len(runner.active_view.graph) < len(runner.setup.run.topology.nodes)
    return some_are_absent or "val_loss" not in metrics
