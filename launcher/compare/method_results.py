"""This module picks each method's best candidate in each scenario, and sums it up over seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import mean, median, stdev
from typing import NamedTuple

from dsbo_node.common.leading_scores import name_leading_scores
from dsbo_node.run_directory.metrics_file import Metrics
from launcher.compare.grid_edges import find_grid_edges
from launcher.compare.settings import ComparisonSettings, MetricTarget, get_metric_sign
from launcher.compare.trial import Trial, TrialOutcome

_COSTS_TO_TARGET = ("seconds", "simulated_seconds", "round", "oracle_calls", "bytes_sent")
# This maps each column of totals to the metric that counts it.
TOTAL_COSTS = {
    "total_rounds": "round",
    "total_oracle_calls": "oracle_calls",
    "total_bytes_sent": "bytes_sent",
}
_REPORTED_SCORES = (
    "val_loss",
    *name_leading_scores("holdout"),
    *name_leading_scores("test"),
    "local_test_accuracy",
    "true_hypergradient_norm",
)


class ScoreOverSeeds(NamedTuple):
    """This is the mean of a score over the finished seeds, and its standard deviation."""

    mean: float
    deviation: float


@dataclass(frozen=True)
class CostToTarget:
    """This says how many seeds have reached the target, as in "2 of 3", and what that cost.

    `medians` has each cost whose median is finite, when a seed that misses counts as infinite.
    """

    reached: str
    medians: dict[str, float]


@dataclass(frozen=True)
class MethodResult:
    """A result describes the best candidate of one method in one scenario.

    Attributes:
        outcomes: That candidate's outcome for each seed.
        candidate_count: The number of candidates that were tried.
        scores: The final scores by name.
        cost_to_target: What reaching the target cost, if there is a target and a finished seed.
        grid_advice: Where to extend the grid, as in "eta_z: try larger". It may be empty.
    """

    outcomes: list[TrialOutcome]
    candidate_count: int
    scores: dict[str, ScoreOverSeeds]
    cost_to_target: CostToTarget | None
    grid_advice: str

    @property
    def first_trial(self) -> Trial:
        """Return the trial of the first seed, which stands for the candidate."""
        return self.outcomes[0].trial

    @property
    def finished_outcomes(self) -> list[TrialOutcome]:
        return [outcome for outcome in self.outcomes if outcome.is_finished]

    @property
    def status(self) -> str:
        """Return "finished" if every seed did, and otherwise a text like "diverged in 1 of 3"."""
        unfinished = [outcome for outcome in self.outcomes if not outcome.is_finished]
        if not unfinished:
            return "finished"
        return f"{unfinished[0].status} in {len(unfinished)} of {len(self.outcomes)}"

    @property
    def cause(self) -> str:
        """Return why the first unfinished seed did not finish, or an empty text."""
        return next((outcome.cause for outcome in self.outcomes if outcome.cause), "")

    @property
    def was_refused(self) -> bool:
        return any(outcome.status == "refused" for outcome in self.outcomes)

    @property
    def total_costs(self) -> dict[str, int]:
        """Return what a whole run has spent, as the mean over the finished seeds."""
        return average_total_costs(self.finished_outcomes)


def summarise_methods(
    settings: ComparisonSettings, outcomes: Sequence[TrialOutcome]
) -> list[MethodResult]:
    """Return a result for each scenario and method. The outcomes must be in the trials' order."""
    by_method = groupby(outcomes, lambda outcome: (outcome.trial.scenario, outcome.trial.method))
    results = []
    for _, method_outcomes in by_method:
        by_candidate = groupby(method_outcomes, lambda outcome: outcome.trial.candidate_key)
        candidates = [list(seeds) for _, seeds in by_candidate]
        results.append(_summarise_best_candidate(settings, candidates))
    return results


def list_reported_scores(settings: ComparisonSettings, metrics: Metrics) -> list[str]:
    """Return the names of those metrics that the tables show, beginning with the selecting one."""
    return [name for name in dict.fromkeys([settings.select, *_REPORTED_SCORES]) if name in metrics]


def average_total_costs(outcomes: Sequence[TrialOutcome]) -> dict[str, int]:
    """Return the mean costs at the runs' last evaluations, or nothing if there were none."""
    last_evaluations = [outcome.history[-1] for outcome in outcomes if outcome.history]
    if not last_evaluations:
        return {}
    return {
        column: round(mean(metrics[cost] for metrics in last_evaluations))
        for column, cost in TOTAL_COSTS.items()
    }


def _summarise_best_candidate(
    settings: ComparisonSettings, candidates: list[list[TrialOutcome]]
) -> MethodResult:
    best = max(candidates, key=lambda outcomes: _rank_candidate(settings.select, outcomes))
    scores = {}
    cost_to_target = None
    edges = {}
    if finished := [outcome for outcome in best if outcome.is_finished]:
        for name in list_reported_scores(settings, finished[0].final_metrics):
            values = _collect_final_values(name, finished)
            scores[name] = ScoreOverSeeds(mean(values), stdev(values) if len(values) > 1 else 0.0)
        if settings.target:
            cost_to_target = _measure_cost_to_target(settings.target, best)
        edges = find_grid_edges(best[0].trial, [outcomes[0].trial for outcomes in candidates])
    return MethodResult(
        outcomes=best,
        candidate_count=len(candidates),
        scores=scores,
        cost_to_target=cost_to_target,
        grid_advice="; ".join(f"{key}: try {direction}" for key, direction in edges.items()),
    )


def _rank_candidate(metric: str, outcomes: list[TrialOutcome]) -> tuple[int, float]:
    """Return a key that prefers more finished seeds, and then the better mean of the metric."""
    values = _collect_final_values(metric, outcomes)
    if not values:
        return 0, 0.0
    return len(values), get_metric_sign(metric) * mean(values)


def _collect_final_values(metric: str, outcomes: list[TrialOutcome]) -> list[float]:
    return [
        outcome.final_metrics[metric]
        for outcome in outcomes
        if outcome.is_finished and metric in outcome.final_metrics
    ]


def _measure_cost_to_target(target: MetricTarget, outcomes: list[TrialOutcome]) -> CostToTarget:
    arrivals = [_find_first_at_target(target, outcome.history) for outcome in outcomes]
    medians = {}
    for cost in _COSTS_TO_TARGET:
        value = median(metrics.get(cost, math.inf) for metrics in arrivals)
        if value < math.inf:
            medians[cost] = value
    reached_count = sum(1 for metrics in arrivals if metrics)
    return CostToTarget(reached=f"{reached_count} of {len(outcomes)}", medians=medians)


def _find_first_at_target(target: MetricTarget, history: list[Metrics]) -> Metrics:
    """Return the first evaluation that has reached the target, or empty metrics if none has."""
    sign = get_metric_sign(target.metric)
    for metrics in history:
        if target.metric in metrics and sign * (metrics[target.metric] - target.value) >= 0:
            return metrics
    return {}
