"""Under `privacy`, sites evaluate the run by adding up noised sums, which their budgets pay for."""

import math
from collections.abc import Sequence

import numpy as np

from dsbo_node.data.input_spec import get_target_scaling
from dsbo_node.data.partition import Split
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.evaluation.averaging import ModelAverager
from dsbo_node.engine.evaluation.evaluator import Evaluation, EvaluationInputs
from dsbo_node.engine.evaluation.scorer import Scorer
from dsbo_node.engine.start.setup import BilevelIterate, Setup
from dsbo_node.privacy.budget import PrivacyBudget
from dsbo_node.privacy.noise import NoiseSource
from dsbo_node.privacy.scores.sums_before_noise import (
    BoundedSums,
    StatisticKind,
    sum_bounded_scores,
)
from dsbo_node.summaries.base import join_by_key
from dsbo_node.summaries.disclosure import ReleaseKind
from dsbo_node.summaries.evaluation import NoisedEvaluationSummary
from dsbo_node.summaries.noised_scores import (
    NoisedClassCounts,
    NoisedDevianceSums,
    NoisedRegressionSums,
    NoisedSplitScores,
)
from dsbo_node.summaries.scores import ScoreHistogram

SCORED_SPLITS: tuple[Split, ...] = ("val", "holdout", "test")
ROUNDING_VARIANCE = 1 / 12  # The noised sums are sent as whole numbers.


class PrivateEvaluator:
    """A private evaluator scores the agents' mean model, and adds noise to all that it sends.

    The last evaluation gets less noise than the others. A site whose budget for scores is spent
    adds no scores. No time is sent, and no model is compared with an earlier one.

    Args:
        budgets: The budget of each agent of `setup`.
        reports_times: Whether this process's metrics may hold its times, instead of zeros. A
            member that returns gets the metrics that it has missed from the others.
    """

    def __init__(
        self,
        *,
        setup: Setup,
        averager: ModelAverager,
        transport: Transport,
        budgets: Sequence[PrivacyBudget],
        reports_times: bool,
    ) -> None:
        self._setup = setup
        self._averager = averager
        self._transport = transport
        self._budgets = budgets
        self._reports_times = reports_times
        self._scorer = Scorer(setup, for_sending=True)

    def evaluate(self, request: EvaluationInputs) -> Evaluation:
        mean, convergence = self._averager.average_and_measure(request.point, request.hypergradient)
        pooled = self._transport.merge(
            NoisedEvaluationSummary(
                splits=self._score_with_noise(mean, request),
                convergence=convergence,
                bytes_sent=request.costs.bytes_sent,
            )
        )
        own_costs = request.costs.metrics()
        if not self._reports_times:
            own_costs = dict.fromkeys(own_costs, 0.0)
        _, target_scale = get_target_scaling(self._setup.input_spec)
        metrics = own_costs | pooled.metrics(target_scale) | {"seconds": request.seconds}
        return Evaluation(metrics, mean, held_out_losses=mean.y.new_zeros(0))

    def _score_with_noise(
        self, mean: BilevelIterate, request: EvaluationInputs
    ) -> dict[str, NoisedSplitScores]:
        """Return the held agents' noised sums together, by split."""
        exact = {
            split: sum_bounded_scores(self._setup, self._scorer, mean, split)
            for split in SCORED_SPLITS
        }
        total: dict[str, NoisedSplitScores] = {}
        for held, budget in enumerate(self._budgets):
            own = {split: by_agent[held] for split, by_agent in exact.items()}
            released = _release_scores(
                budget, BilevelIterate(mean.x[held], mean.y[held]), own, request
            )
            total = join_by_key(total, released)
        return total


def _release_scores(
    budget: PrivacyBudget,
    model: BilevelIterate,
    exact: dict[Split, BoundedSums],
    request: EvaluationInputs,
) -> dict[str, NoisedSplitScores]:
    """Pay for one agent's sums and add their noise. Return none if its budget is spent."""
    query = [model.x.numpy(force=True), model.y.numpy(force=True)]
    for sums in exact.values():
        query += [sums.totals[statistic] for statistic in sorted(sums.totals)]

    kind = ReleaseKind.LAST_SCORES
    noise = budget.try_spend(kind, request.round, *query) if request.is_last else None
    if noise is None:
        kind = ReleaseKind.SCORES
        noise = budget.try_spend(kind, request.round, *query)
    if noise is None:
        return {}

    released: dict[str, NoisedSplitScores] = {}
    for split, sums in exact.items():
        if sums.totals.keys() - {StatisticKind.ROWS}:
            multiplier = budget.schedule["val" if split == "val" else "test"][kind].noise
            released[split] = _add_noise(sums, noise, multiplier)
    return released


def _add_noise(exact: BoundedSums, noise: NoiseSource, multiplier: float) -> NoisedSplitScores:
    statistics = sorted(exact.totals.keys() - {StatisticKind.ROWS})
    sensitivity = math.sqrt(len(statistics))  # A row moves each statistic by at most 1.
    noised: dict[StatisticKind, list[int]] = {}
    for statistic in statistics:
        values = noise.add_noise(exact.totals[statistic], sensitivity, multiplier)
        noised[statistic] = np.rint(values).astype(np.int64).tolist()

    losses = regression = classes = ranking = deviance = None
    if StatisticKind.LOSSES in noised:
        losses = noised[StatisticKind.LOSSES][0]
    if StatisticKind.SQUARED_ERRORS in noised:
        regression = NoisedRegressionSums(
            squared_errors=noised[StatisticKind.SQUARED_ERRORS][0],
            targets=noised[StatisticKind.TARGETS][0],
            squared_targets=noised[StatisticKind.SQUARED_TARGETS][0],
        )
    if StatisticKind.CLASS_OUTCOMES in noised:
        correct, wrong = _split_in_half(noised[StatisticKind.CLASS_OUTCOMES])
        classes = NoisedClassCounts(noised[StatisticKind.CORRECT_MINUS_WRONG][0], correct, wrong)
    if StatisticKind.SCORE_HISTOGRAM in noised:
        negative, positive = _split_in_half(noised[StatisticKind.SCORE_HISTOGRAM])
        ranking = ScoreHistogram(negative, positive)
    if StatisticKind.COUNTS in noised:
        deviance = NoisedDevianceSums(
            losses=noised[StatisticKind.LOSSES][0],
            usual_losses=noised[StatisticKind.USUAL_LOSSES][0],
            counts=noised[StatisticKind.COUNTS][0],
            usual_counts=noised[StatisticKind.USUAL_COUNTS][0],
        )
    return NoisedSplitScores(
        rows=int(exact.totals[StatisticKind.ROWS][0]),
        noise_variance=(sensitivity * multiplier) ** 2 + ROUNDING_VARIANCE,
        losses=losses,
        regression=regression,
        classes=classes,
        ranking=ranking,
        deviance=deviance,
        survival=tuple(noised.get(StatisticKind.SURVIVAL_HISTOGRAM, ())) or None,
    )


def _split_in_half(counts: list[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    middle = len(counts) // 2
    return tuple(counts[:middle]), tuple(counts[middle:])
