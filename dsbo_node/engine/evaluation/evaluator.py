"""An evaluator scores the run together with all other sites. That never changes the run."""

import math
from dataclasses import dataclass, replace
from typing import Protocol

from torch import Tensor

from dsbo_node.data.partition import Split
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.evaluation.averaging import ModelAverager
from dsbo_node.engine.evaluation.prediction_sums import sum_row_losses
from dsbo_node.engine.evaluation.scorer import RowLosses, Scorer
from dsbo_node.engine.evaluation.suspects import rank_changed_labels
from dsbo_node.engine.start.setup import BilevelIterate, Setup
from dsbo_node.summaries.evaluation import (
    CostSums,
    ModelScores,
    NonPrivateEvaluationSummary,
    ValidationLoss,
)
from dsbo_node.summaries.scores import LossMoments, Scores, SplitScores


@dataclass(frozen=True)
class EvaluationInputs:
    """This is what one process brings to an evaluation.

    Attributes:
        point: The held agents' own variables.
        hypergradient: Their estimates of the hypergradient, if the algorithm has any.
        round: The number of rounds so far.
        is_last: Whether the run is known to end with this round.
        costs: This process's costs so far.
        seconds: Its time so far.
        earlier_losses: The `held_out_losses` of the model that the rise is measured from.
    """

    point: BilevelIterate
    hypergradient: Tensor | None
    round: int
    is_last: bool
    costs: CostSums
    seconds: float
    earlier_losses: Tensor | None


@dataclass(frozen=True)
class Evaluation:
    """This is the outcome of one evaluation. All sites get the same numbers, but their own tensors.

    Attributes:
        metrics: The metrics, by their names in metrics.jsonl.
        mean: The mean model that they describe.
        held_out_losses: Its loss on each of this process's held-out rows.
        rise: Its held-out loss minus an earlier model's, and the standard error of that. Since
            the difference is taken row by row, this is far smaller than the error of either loss.
    """

    metrics: Scores
    mean: BilevelIterate
    held_out_losses: Tensor
    rise: tuple[float, float] = (0.0, math.inf)


class Evaluator(Protocol):
    """An evaluator pools the sites' scores, in the way that the `ReleasePolicy` allows."""

    def evaluate(self, request: EvaluationInputs) -> Evaluation:
        """Evaluate the held agents' variables, together with all other sites."""


class NonPrivateEvaluator:
    """An exact evaluator scores the agents' mean model and their own models, without noise."""

    def __init__(self, setup: Setup, averager: ModelAverager, transport: Transport) -> None:
        self._setup = setup
        self._averager = averager
        self._transport = transport
        self._scorer = Scorer(setup, for_sending=True)

    def evaluate(self, request: EvaluationInputs) -> Evaluation:
        """Pool the scores, and in the same message the costs and the time."""
        mean, convergence = self._averager.average_and_measure(request.point, request.hypergradient)
        scores, held_out_losses = self._score_models(request.point, mean, request.earlier_losses)
        pooled = self._transport.merge(
            NonPrivateEvaluationSummary(
                scores=scores, convergence=convergence, costs=request.costs, seconds=request.seconds
            )
        )
        evaluation = Evaluation(pooled.metrics(), mean, held_out_losses)
        if rise := pooled.scores.holdout_rise:
            return replace(evaluation, rise=(rise.mean, rise.standard_error))
        return evaluation

    def compute_validation_loss(self, own: BilevelIterate) -> float:
        """Return the mean model's loss on all sites' validation rows, and score nothing else."""
        own_scores = self._scorer.score(self._averager.average(own), "val")
        loss = self._transport.merge(ValidationLoss(own_scores.loss)).loss
        assert loss, "a run without validation rows is refused"
        return loss.total / loss.weight

    def _score_models(
        self, own: BilevelIterate, mean: BilevelIterate, earlier_losses: Tensor | None
    ) -> tuple[ModelScores, Tensor]:
        """Return the sums over this process's rows, and the loss of each held-out row."""
        train = self._scorer.score(mean, "train")
        val = self._score_unless_withheld(mean, "val")
        holdout = self._score_unless_withheld(mean, "holdout")
        test = self._score_unless_withheld(mean, "test")
        local_test, own_test_accuracy = self._scorer.score_own_models(own)
        suspects = rank_changed_labels(self._setup, mean, self._transport.merge)
        losses = self._scorer.compute_held_out_losses(mean)
        rise = None
        if losses.groups:
            holdout = replace(holdout, row_losses=sum_row_losses(losses.values, losses.groups))
            rise = _sum_rises(losses, earlier_losses)
        scores = ModelScores(
            train=train,
            val=val,
            holdout=holdout,
            test=test,
            local_test=local_test,
            own_test_accuracy=own_test_accuracy,
            suspects=suspects,
            holdout_rise=rise,
        )
        return scores, losses.values

    def _score_unless_withheld(self, point: BilevelIterate, split: Split) -> SplitScores:
        """Score the split, and only count the rows of agents that have too few to be scored."""
        counts = getattr(self._setup, split).counts
        withheld = int(counts[counts < self._setup.count_rows_needed(split)].sum())
        return replace(self._scorer.score(point, split), rows_withheld=withheld)


def _sum_rises(losses: RowLosses, earlier_losses: Tensor | None) -> LossMoments:
    """Sum each row's change in loss. It counts as zero unless the same rows were scored before."""
    # An upgraded checkpoint may also hold the losses of rows that are now too few to be scored.
    if earlier_losses is None or earlier_losses.shape != losses.values.shape:
        earlier_losses = losses.values
    return sum_row_losses(losses.values - earlier_losses, losses.groups)
