"""Keeps a run of an automatic method from ending worse than it once was.

Every decision comes from agreed numbers at regular evaluations, so all agents take it alike, and
an interruption cannot change it.
"""

import math
from dataclasses import dataclass, field

from torch import Tensor

from dsbo_node.doubts import has_reached_target
from dsbo_node.engine.evaluation.evaluator import Evaluation
from dsbo_node.engine.start.setup import Point, Setup
from dsbo_node.history import Metrics

SMALLEST_RISE = 0.01  # of the held-out loss; with many rows, far less would be significant
# x is fitted on the validation loss, and a model that has not settled yet may dip below the true
# optimum by chance. So only a gross rise counts.
SMALLEST_VAL_RISE = 0.5
ERRORS_TO_KEEP, ERRORS_TO_HOLD = 1.0, 2.0  # standard errors of a rise


@dataclass
class GuardState:
    """The best regular evaluation so far."""

    metrics: Metrics = field(default_factory=dict)
    x: Tensor | None = None  # one row for all held agents, unless there are local variables
    y: Tensor | None = None
    held_out_losses: Tensor | None = None
    x_held_from: int | None = None  # the round after which x went back, and stayed
    late_val_loss: tuple[int, float] | None = None  # with its round


def late_round(rounds: int) -> int:
    """Where the last third of a run begins."""
    return 2 * rounds // 3


class Guard:
    """Owns the best model. It judges by held-out rows, or by those that `stop` names."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self.state, stop = setup, GuardState(), setup.run.stop
        can_judge = setup.rows.holdout > 1  # a single row has no standard error
        self._metric, self._sign = "holdout_loss" if can_judge else "val_loss", -1
        self._follows_stop = False
        self._x_moves = setup.run.algorithm.moves_x
        if stop and stop.patience:
            watched = stop.metric_in([self._metric])
            if watched.startswith(("holdout_", "test_")):
                self._metric, self._sign, self._follows_stop = watched, stop.sign, True

    @property
    def best_point(self) -> Point:
        assert self.state.x is not None and self.state.y is not None
        agents = len(self._setup.agents)
        return Point(self.state.x.expand(agents, -1), self.state.y.expand(agents, -1))

    def note(self, metrics: Metrics, found: Evaluation) -> None:
        """After each regular evaluation."""
        state, setup = self.state, self._setup
        # A model that has not been trained is no answer, even if its loss is the lowest.
        if not metrics["round"] or self._metric not in metrics:
            return
        if self._metric not in state.metrics or self._loss_to_best(metrics) < 0:
            state.x = state.y = None  # before the copies, since a large model has little room
            state.x, state.y = (
                (values if layout.has_local else values[:1]).clone()
                for values, layout in ((found.mean.x, setup.x), (found.mean.y, setup.y))
            )
            state.metrics, state.held_out_losses = metrics, found.held_out_losses
        elif (
            self._x_moves
            and state.x_held_from is None
            and "val_loss" in metrics  # the last fit has none, and holds x itself
            and metrics["val_loss"] < state.metrics.get("val_loss", math.inf)
            and self._has_risen(found, ERRORS_TO_HOLD)
        ):
            state.x_held_from = metrics["round"]

    def prefers_best_to(self, metrics: Metrics, found: Evaluation) -> bool:
        """The last model has trained the longest, so it stays unless it is clearly worse."""
        if self._metric not in self.state.metrics or self._metric not in metrics:
            return False
        if self._has_reached_target(metrics):
            return False
        if self._follows_stop:
            return self._loss_to_best(metrics) > 0
        if self._metric == "holdout_loss":
            return self._has_risen(found, ERRORS_TO_KEEP)
        best: float = self.state.metrics["val_loss"]
        return self._loss_to_best(metrics) > SMALLEST_VAL_RISE * abs(best)

    def _has_reached_target(self, metrics: Metrics) -> bool:
        stop = self._setup.run.stop
        return stop is not None and has_reached_target(stop, metrics, margin=0.0)

    def _loss_to_best(self, metrics: Metrics) -> float:
        return float(self._sign * (self.state.metrics[self._metric] - metrics[self._metric]))

    def _has_risen(self, found: Evaluation, errors: float) -> bool:
        rise, error = found.rise
        best = abs(self.state.metrics.get("holdout_loss", math.inf))
        # Test rows may choose the model where `stop` asks for that, but they never steer x.
        is_held_out = self._metric.startswith("holdout_")
        return is_held_out and rise > max(errors * error, SMALLEST_RISE * best)
