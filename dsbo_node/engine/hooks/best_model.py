"""This hook keeps a run from ending worse than it once was. The run file calls it `guard`.

It remembers the best model, and gives that as the result if the last one is clearly worse. If the
validation loss falls while the held-out loss rises, x is overfitting the validation rows. The hook
then puts x back to its best value, and holds it there.

An additive model's last fit learns from more rows than any model before it, which outweighs a few
held-out rows. So the hook starts afresh there, unless that fit is grossly worse.
"""

import math
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from dsbo_node.algorithms.base import AutoStepSizeAlgorithm
from dsbo_node.common.run_warnings import RunWarning, WarningKind
from dsbo_node.engine.evaluation.model_quality_warnings import has_reached_target
from dsbo_node.engine.hooks.base import Hook, SelectedModel, TrainingResult
from dsbo_node.engine.start.setup import BilevelIterate, Setup
from dsbo_node.engine.state.state_registry import StateRegistry
from dsbo_node.engine.stepping.algorithm_runner import AlgorithmRunner, EvaluationResult
from dsbo_node.run_directory.metrics_file import Metrics

# With many rows a tiny rise would be significant, so it must also be this share of the loss.
MIN_HOLDOUT_RISE = 0.01
# x is fitted on the validation loss, and a model that has not settled yet may dip below the true
# optimum by chance. So only a gross rise of that loss counts.
MIN_VAL_RISE = 0.5
MIN_LAST_FIT_RISE = 0.25  # A model from before the last fit is kept only beyond this rise.
# The held-out loss must have risen by so many standard errors.
STANDARD_ERRORS_TO_KEEP_BEST = 1.0
STANDARD_ERRORS_TO_HOLD_X = 2.0


@dataclass
class BestModel:
    """This is the mean model of the best regular evaluation so far.

    `x` and `y` have one row for all held agents, unless there are local variables.
    """

    metrics: Metrics = field(default_factory=dict)
    x: Tensor | None = None
    y: Tensor | None = None
    held_out_losses: Tensor | None = None
    is_from_last_fit: bool = False


@dataclass
class XFreezeRound:
    """This says after which round x went back to its best value and stayed there, if it did."""

    from_round: int | None = None


@dataclass(frozen=True)
class _Criterion:
    """This is the metric by which models are compared. Times `sign`, higher is better."""

    metric: str
    sign: int = -1
    is_from_stop: bool = False

    @classmethod
    def choose(cls, setup: Setup) -> "_Criterion":
        """Follow a `stop.patience` that watches unfitted rows, or else take the best loss."""
        # A single held-out row has no standard error.
        loss = "holdout_loss" if setup.split_totals.holdout > 1 else "val_loss"
        stop = setup.run.stop
        if stop and stop.patience:
            watched = stop.metric_in([loss])
            if watched.startswith(("holdout_", "test_")):
                return cls(watched, stop.sign, is_from_stop=True)
        return cls(loss)


def _is_in_last_fit(runner: AlgorithmRunner) -> bool:
    """Say whether a model that must end with a last fit has begun it."""
    algorithm = runner.algorithm
    assert isinstance(algorithm, AutoStepSizeAlgorithm)
    return runner.setup.step_hints.always_fits_last and algorithm.is_in_last_fit(runner.state)


class BestModelKeeper(Hook):
    """This hook owns the best model, and decides whether to hold x and which model to give."""

    def __init__(self) -> None:
        self._best = BestModel()
        self._held_x = XFreezeRound()
        self._prefers_best = False  # This is the verdict of the last evaluation.

    def register_state(self, runner: AlgorithmRunner, registry: StateRegistry) -> None:
        registry.register("best_model", self._best)
        registry.register("held_x", self._held_x, is_common=True)

    def on_view_change(self, runner: AlgorithmRunner, is_complete: bool) -> None:
        # Scores on other members' rows say nothing about a model.
        self._best = BestModel()
        self._prefers_best = False
        if self._held_x.from_round == runner.done:  # x was still to go back to the forgotten one.
            self._held_x.from_round = None

    def on_round_start(self, runner: AlgorithmRunner) -> None:
        if self._held_x.from_round == runner.done:
            assert isinstance(runner.algorithm, AutoStepSizeAlgorithm)
            runner.algorithm.hold_x(runner.state, self._get_best_point(runner.setup).x)

    def get_reference_losses(self) -> Tensor | None:
        return self._best.held_out_losses

    def on_evaluation(self, runner: AlgorithmRunner, result: EvaluationResult) -> None:
        setup, metrics = runner.setup, result.metrics
        criterion = _Criterion.choose(setup)
        self._prefers_best = self._is_clearly_worse(setup, criterion, result)
        is_in_last_fit = _is_in_last_fit(runner) and not criterion.is_from_stop
        is_outdated = is_in_last_fit and not self._best.is_from_last_fit
        if is_outdated and self._prefers_best:
            gross_rise = MIN_LAST_FIT_RISE * abs(self._best.metrics[criterion.metric])
            self._prefers_best = self._measure_gap(criterion, metrics) > gross_rise
        # A model that has not been trained is no answer, even if its loss is the lowest.
        if not result.is_regular or not runner.done or criterion.metric not in metrics:
            return
        is_first = criterion.metric not in self._best.metrics
        starts_afresh = is_outdated and not self._prefers_best
        if is_first or starts_afresh or self._measure_gap(criterion, metrics) < 0:
            self._remember(setup, result)
            self._best.is_from_last_fit = is_in_last_fit
        elif self._held_x.from_round is None and self._is_x_overfitting(setup, criterion, result):
            self._held_x.from_round = runner.done

    def select_model(self, runner: AlgorithmRunner) -> SelectedModel | None:
        if self._prefers_best and self._best.metrics["round"] != runner.done:
            return SelectedModel(self._get_best_point(runner.setup), self._best.metrics)
        return None

    def summarize(self, runner: AlgorithmRunner, result: TrainingResult) -> dict[str, Any]:
        return {"best_round": result.metrics["round"], "x_held_from": self._get_hold(runner)}

    def diagnose(self, runner: AlgorithmRunner, result: TrainingResult) -> RunWarning | None:
        held_from = self._get_hold(runner)
        if held_from is None:
            return None
        return RunWarning(
            WarningKind.X_HELD_BACK,
            f"tuning was held back from round {held_from:,}, since it overfitted the validation "
            "rows; more of them, or a simpler problem, may do better",
        )

    def _get_hold(self, runner: AlgorithmRunner) -> int | None:
        """Return the round from which x was held, unless no round has followed that decision."""
        held_from = self._held_x.from_round
        return None if held_from == runner.done else held_from

    def _get_best_point(self, setup: Setup) -> BilevelIterate:
        assert self._best.x is not None and self._best.y is not None
        agents = len(setup.agents)
        return BilevelIterate(self._best.x.expand(agents, -1), self._best.y.expand(agents, -1))

    def _remember(self, setup: Setup, result: EvaluationResult) -> None:
        best, mean = self._best, result.details.mean
        best.x = best.y = None  # A large model has no room for the old and the new copy together.
        best.x = (mean.x if setup.x.has_local else mean.x[:1]).clone()
        best.y = (mean.y if setup.y.has_local else mean.y[:1]).clone()
        best.metrics = dict(result.metrics)
        best.held_out_losses = result.details.held_out_losses

    def _is_clearly_worse(
        self, setup: Setup, criterion: _Criterion, result: EvaluationResult
    ) -> bool:
        """Compare with the best model. The latest has trained the longest, so it wins a tie."""
        metrics, stop = result.metrics, setup.run.stop
        if criterion.metric not in self._best.metrics or criterion.metric not in metrics:
            return False
        if stop and has_reached_target(stop, metrics, margin=0.0):
            return False
        if criterion.is_from_stop:
            return self._measure_gap(criterion, metrics) > 0
        if criterion.metric == "holdout_loss":
            return self._has_holdout_loss_risen(result, STANDARD_ERRORS_TO_KEEP_BEST)
        best_loss: float = self._best.metrics["val_loss"]
        return self._measure_gap(criterion, metrics) > MIN_VAL_RISE * abs(best_loss)

    def _is_x_overfitting(
        self, setup: Setup, criterion: _Criterion, result: EvaluationResult
    ) -> bool:
        # Test rows may choose the model where `stop` asks for that, but they never steer x.
        if not setup.run.algorithm.moves_x or not criterion.metric.startswith("holdout_"):
            return False
        if "val_loss" not in result.metrics:  # The last fit has begun, which holds x itself.
            return False
        has_fallen = result.metrics["val_loss"] < self._best.metrics.get("val_loss", math.inf)
        return has_fallen and self._has_holdout_loss_risen(result, STANDARD_ERRORS_TO_HOLD_X)

    def _measure_gap(self, criterion: _Criterion, metrics: Metrics) -> float:
        """Return by how much these metrics are worse than the best model's."""
        name = criterion.metric
        return float(criterion.sign * (self._best.metrics[name] - metrics[name]))

    def _has_holdout_loss_risen(self, result: EvaluationResult, standard_errors: float) -> bool:
        rise, standard_error = result.details.rise
        best_loss: float = abs(self._best.metrics.get("holdout_loss", math.inf))
        return rise > max(standard_errors * standard_error, MIN_HOLDOUT_RISE * best_loss)
