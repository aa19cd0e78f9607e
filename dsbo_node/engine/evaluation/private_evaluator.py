"""Under `privacy`, sites evaluate the run by adding up noised sums, which their budgets pay for."""

import math
from collections.abc import Callable

import numpy as np
from torch import Tensor

from dsbo_node.data.partition import Split
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.evaluation.averaging import ModelAverager
from dsbo_node.engine.evaluation.bounded_sums import BoundedSums, Statistic, sum_bounded_scores
from dsbo_node.engine.evaluation.evaluator import Evaluation
from dsbo_node.engine.evaluation.scorer import Scorer
from dsbo_node.engine.start.setup import Point, Setup
from dsbo_node.privacy.accounting import Use
from dsbo_node.privacy.randomness import Secret
from dsbo_node.summaries.base import join_by_key
from dsbo_node.summaries.evaluation import CostSums, NoisedEvaluationSummary
from dsbo_node.summaries.noised_scores import (
    NoisedClassCounts,
    NoisedRegressionSums,
    NoisedSplitScores,
)
from dsbo_node.summaries.scores import ScoreHistogram

SCORED_SPLITS: tuple[Split, ...] = ("val", "holdout", "test")
ROUNDING_VARIANCE = 1 / 12  # The noised sums are sent as whole numbers.


class PrivateEvaluator:
    """A private evaluator scores the agents' mean model, and adds noise to all that it sends.

    `get_round` returns the current round, and whether it is the last, whose scores get less noise.
    A site whose budget for scores is spent adds none.
    """

    def __init__(
        self,
        setup: Setup,
        averager: ModelAverager,
        transport: Transport,
        get_round: Callable[[], tuple[int, bool]],
    ) -> None:
        self._setup = setup
        self._averager = averager
        self._transport = transport
        self._get_round = get_round
        self._scorer = Scorer(setup, for_sending=True)

    def evaluate(
        self,
        own: Point,
        hypergradient: Tensor | None,
        costs: CostSums,
        seconds: float,
        earlier_losses: Tensor | None,
    ) -> Evaluation:
        """Evaluate as `ExactEvaluator` does, but send no time and compare no earlier losses."""
        mean, convergence = self._averager.average_and_measure(own, hypergradient)
        pooled = self._transport.merge(
            NoisedEvaluationSummary(
                splits=self._score_with_noise(mean),
                convergence=convergence,
                bytes_sent=costs.bytes_sent,
            )
        )
        own_costs = costs.metrics()
        if not self._transport.meter.state.is_simulated:
            # A real node's times would tell how many rows its secret samples had.
            own_costs = dict.fromkeys(own_costs, 0.0)
        metrics = own_costs | pooled.metrics() | {"seconds": seconds}
        return Evaluation(metrics, mean, held_out_losses=own.y.new_zeros(0))

    def _score_with_noise(self, point: Point) -> dict[str, NoisedSplitScores]:
        """Return the held agents' noised sums together, by split."""
        exact = {
            split: sum_bounded_scores(self._setup, self._scorer, point, split)
            for split in SCORED_SPLITS
        }
        total: dict[str, NoisedSplitScores] = {}
        for held in range(len(self._setup.agents)):
            own = {split: by_agent[held] for split, by_agent in exact.items()}
            total = join_by_key(total, self._release(held, point, own))
        return total

    def _release(
        self, held: int, point: Point, exact: dict[Split, BoundedSums]
    ) -> dict[str, NoisedSplitScores]:
        """Pay for one agent's sums and add their noise. Return none if its budget is spent."""
        curator = self._setup.curators[held]
        round_number, is_last = self._get_round()
        query = [point.x[held].numpy(force=True), point.y[held].numpy(force=True)]
        for sums in exact.values():
            query += [sums.totals[statistic] for statistic in sorted(sums.totals)]

        use, secret = Use.LAST_SCORES, None
        if is_last:
            secret = curator.ask(use, round_number, *query)
        if secret is None:
            use = Use.SCORES
            secret = curator.ask(use, round_number, *query)
        if secret is None:
            return {}

        released: dict[str, NoisedSplitScores] = {}
        for split, sums in exact.items():
            if sums.totals.keys() - {Statistic.ROWS}:
                multiplier = curator.schedule["val" if split == "val" else "test"][use].noise
                released[split] = _add_noise(sums, secret, multiplier)
        return released


def _add_noise(exact: BoundedSums, secret: Secret, multiplier: float) -> NoisedSplitScores:
    statistics = sorted(exact.totals.keys() - {Statistic.ROWS})
    sensitivity = math.sqrt(len(statistics))  # A row moves each statistic by at most 1.
    noised: dict[Statistic, list[int]] = {}
    for statistic in statistics:
        values = secret.noised(exact.totals[statistic], sensitivity, multiplier)
        noised[statistic] = np.rint(values).astype(np.int64).tolist()

    losses = regression = classes = ranking = None
    if Statistic.LOSSES in noised:
        losses = noised[Statistic.LOSSES][0]
    if Statistic.SQUARED_ERRORS in noised:
        regression = NoisedRegressionSums(
            squared_errors=noised[Statistic.SQUARED_ERRORS][0],
            targets=noised[Statistic.TARGETS][0],
            squared_targets=noised[Statistic.SQUARED_TARGETS][0],
        )
    if Statistic.CLASS_OUTCOMES in noised:
        correct, wrong = _split_in_half(noised[Statistic.CLASS_OUTCOMES])
        classes = NoisedClassCounts(noised[Statistic.CORRECT_MINUS_WRONG][0], correct, wrong)
    if Statistic.SCORE_HISTOGRAM in noised:
        negative, positive = _split_in_half(noised[Statistic.SCORE_HISTOGRAM])
        ranking = ScoreHistogram(negative, positive)
    return NoisedSplitScores(
        rows=int(exact.totals[Statistic.ROWS][0]),
        noise_variance=(sensitivity * multiplier) ** 2 + ROUNDING_VARIANCE,
        losses=losses,
        regression=regression,
        classes=classes,
        ranking=ranking,
    )


def _split_in_half(counts: list[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    middle = len(counts) // 2
    return tuple(counts[:middle]), tuple(counts[middle:])
