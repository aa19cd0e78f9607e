"""Each evaluation sends one of these summaries, from which a line of metrics is computed."""

import math
from dataclasses import dataclass
from typing import Self

from dsbo_node.common.leading_scores import LEADING_SCORES
from dsbo_node.summaries.base import Sum, Summary
from dsbo_node.summaries.control_message_disclosures import PROGRESS
from dsbo_node.summaries.disclosure import Disclosure, Topic
from dsbo_node.summaries.noised_scores import NoisedSplitScores
from dsbo_node.summaries.scores import (
    EXACT_SCORES,
    LossMoments,
    Mean,
    ScoreHistogram,
    Scores,
    SplitScores,
    add_prefix,
    compute_means,
)
from dsbo_node.summaries.tensor_disclosures import SHARED_VARIABLES

EXACT_TIMES = Disclosure(Topic.TIMES, plain="seconds spent computing and waiting")


@dataclass(frozen=True)
class ConvergenceSums(Sum):
    """These means of squared norms say how far the agents are from each other and from a solution.

    They are computed from the variables alone, and read no rows. The metrics are their roots.

    Attributes:
        disagreement: The squared distance between two neighbours' shared y, which is the model. The
            mean is over the links, weighted by the mixing matrix. Long vectors are sketched first.
        x_disagreement: The same for their shared x.
        consensus_error: The square of ‖X − x̄ 1‖ / n, where X holds the n agents' shared x, and x̄ is
            their mean. Unlike the two above, it does not depend on the graph.
        hypergradient_norm: The squared norm of the agents' mean estimate of the hypergradient, if
            the method has one.
    """

    disclosures = (SHARED_VARIABLES,)

    disagreement: Mean
    x_disagreement: Mean
    consensus_error: Mean
    hypergradient_norm: Mean | None

    def metrics(self) -> Scores:
        """Return the root of each mean, under the name of its field."""
        squares = compute_means(vars(self))
        return {name: math.sqrt(max(square, 0)) for name, square in squares.items()}


@dataclass(frozen=True)
class CostSums(Sum):
    """These are the means, over the members, of what the run has cost so far."""

    disclosures = (PROGRESS, EXACT_TIMES)

    bytes_sent: Mean
    compute_seconds: Mean
    wait_seconds: Mean

    def metrics(self) -> Scores:
        return compute_means(vars(self))


@dataclass(frozen=True)
class ModelScores(Sum):
    """These sums score the mean model on every split, and the agents' own models on test rows.

    Attributes:
        local_test: The scores of each agent's own model on its own test rows.
        own_test_accuracy: Their accuracy if each class counts as in the agent's training rows.
        suspects: How the suspicion ranks the labels that `label_noise` has changed.
        holdout_rise: Each held-out row's loss, minus its loss under an earlier model.
    """

    disclosures = (EXACT_SCORES,)

    train: SplitScores
    val: SplitScores
    holdout: SplitScores
    test: SplitScores
    local_test: SplitScores
    own_test_accuracy: Mean | None
    suspects: ScoreHistogram | None
    holdout_rise: LossMoments | None

    def metrics(self) -> Scores:
        found = (
            add_prefix("train", self.train.metrics())
            | add_prefix("val", self.val.metrics())
            | add_prefix("holdout", self.holdout.metrics())
            | add_prefix("test", self.test.metrics())
            | add_prefix("local_test", self._local_test_metrics())
            | compute_means({"own_test_accuracy": self.own_test_accuracy})
        )
        suspect_auc = self.suspects.auc() if self.suspects else None
        if suspect_auc is not None:
            found["suspect_auc"] = suspect_auc
        return found

    def _local_test_metrics(self) -> Scores:
        """Return only the leading built-in metric, and those that the problem computes."""
        every_metric = self.local_test.metrics()
        leading = {name: every_metric[name] for name in LEADING_SCORES if name in every_metric}
        return leading | self.local_test.problem_metrics()


@dataclass(frozen=True)
class NonPrivateEvaluationSummary(Summary):
    """This is all that one evaluation sends without `privacy`. `seconds` is the slowest site's."""

    disclosures = (EXACT_TIMES,)

    scores: ModelScores
    convergence: ConvergenceSums
    costs: CostSums
    seconds: float

    def join(self, other: Self) -> "NonPrivateEvaluationSummary":
        return NonPrivateEvaluationSummary(
            scores=self.scores.join(other.scores),
            convergence=self.convergence.join(other.convergence),
            costs=self.costs.join(other.costs),
            seconds=max(self.seconds, other.seconds),
        )

    def metrics(self) -> Scores:
        found = self.scores.metrics() | self.convergence.metrics() | self.costs.metrics()
        return found | {"seconds": self.seconds}


@dataclass(frozen=True)
class NoisedEvaluationSummary(Sum):
    """This is all that one evaluation sends under `privacy`. `splits` has the splits' names."""

    disclosures = (PROGRESS,)

    splits: dict[str, NoisedSplitScores]
    convergence: ConvergenceSums
    bytes_sent: Mean

    def metrics(self, target_scale: float) -> Scores:
        found = self.convergence.metrics() | compute_means({"bytes_sent": self.bytes_sent})
        for split, scores in self.splits.items():
            found |= add_prefix(split, scores.metrics(target_scale))
        return found


@dataclass(frozen=True)
class ValidationLoss(Sum):
    """This is the mean model's validation loss by itself, for use between two evaluations."""

    disclosures = (EXACT_SCORES,)

    loss: Mean | None
