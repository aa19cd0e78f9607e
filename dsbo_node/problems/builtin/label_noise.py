"""These models say how a site's labels go wrong, for `label-correction`.

There is one for classes and one for numbers. Each gives the loss of a label that may be wrong, and
reviews a site's rows at the end of a run. The upper level moves x only as far as the model gains by
it. So a review first refits the site's noise to its own rows, by expectation-maximisation under
the finished model. It allows for that model's own errors, as `model_misfit` describes.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, one_hot

from dsbo_node.problems.builtin.confusion_estimation import (
    EM_ITERATIONS,
    PRIOR_ERROR_RATE,
    estimate_confusion,
    soften_predictions,
)
from dsbo_node.problems.builtin.model_misfit import (
    TrustedErrors,
    bound_log_odds,
    count_confident_mistakes,
    count_large_errors,
    estimate_misfit_rate,
)
from dsbo_node.problems.losses import as_logits
from dsbo_node.problems.priors import Prior
from dsbo_node.problems.problem import NamedTensors, Variable
from dsbo_node.summaries.rows import RowCounts
from dsbo_node.summaries.trusted_rows import TrustedRowErrors

# These are the pulls of the priors, if there is one validation row. More rows weaken them.
CONFUSION_PRIOR_PULL = 100.0
OUTLIER_PRIOR_PULL = 0.1
# A few dozen validation rows would move a good site's confusion by chance. So its prior holds it
# firmly near its start, but lets go of a site whose labels are really wrong.
CONFUSION_PRIOR_REACH = 0.6
# At a weight of 2, a network learns a site's flipped labels as if they were right.
CONFUSION_LIKELIHOOD_WEIGHT = 0.3
# The confusion moves fast only under a linear model with fewer features than validation rows.
FAST_CONFUSION_SCALE = 0.6
SLOW_CONFUSION_SCALE = 0.2


@dataclass(frozen=True)
class LabelReview:
    """A review is what a site learns about its own labels at the end of a run.

    Attributes:
        suspicion: For each row, the log odds that its label is wrong.
        suggested: For each row, the likeliest true label.
        confusion: At [a, b], the share of the rows of true class a that are labelled b.
    """

    suspicion: Tensor
    suggested: Tensor
    confusion: Tensor | None = None


class LabelNoiseModel(Protocol):
    """A noise model adds `variables` to x, with `priors` for them, that describe wrong labels."""

    variables: dict[str, Variable]
    priors: dict[str, Prior]

    def losses(self, x: NamedTensors, scores: Tensor, labels: Tensor) -> Tensor:
        """Return the loss of each given label, where `scores` predict the true one."""

    def sum_trusted_errors(self, scores: Tensor, labels: Tensor) -> TrustedRowErrors:
        """Sum up how far the scores miss labels that are known to be right."""

    def review(
        self, x: NamedTensors, scores: Tensor, labels: Tensor, trusted: TrustedErrors
    ) -> LabelReview:
        """Refit the noise to one site's rows, and judge each of their labels."""


class ConfusionNoiseModel:
    """In this model, class a is labelled b with the chance T[a, b].

    Each site has its own confusion matrix T, and x holds its logits.
    """

    def __init__(self, row_counts: RowCounts, features: int, is_linear: bool) -> None:
        classes = len(row_counts.by_class)
        self._class_count = classes
        # Mistakes start at no more than a third of a label's rows, or a rare class would vanish.
        shares = (torch.tensor(row_counts.by_class) + 1) / (sum(row_counts.by_class) + 1)
        mistakes = (shares / 3).clamp_max(PRIOR_ERROR_RATE / (classes - 1))
        start = (mistakes + torch.eye(classes) * (1 - mistakes.sum())).log()
        # A free T drifts to where the labels say nothing, which lets y fit the trusted rows. More
        # features for each trusted row make that easier, and make the hypergradient noisier.
        val_rows = max(row_counts.val, 1)
        pull = CONFUSION_PRIOR_PULL * (features / val_rows) / val_rows / classes**2
        scale = FAST_CONFUSION_SCALE if is_linear and features < val_rows else SLOW_CONFUSION_SCALE
        self.variables = {"confusion": Variable(start, local=True, bounds=(-25, 10), scale=scale)}
        prior = Prior(pull, reach=CONFUSION_PRIOR_REACH, likelihood=CONFUSION_LIKELIHOOD_WEIGHT)
        self.priors = {"confusion": prior}

    def losses(self, x: NamedTensors, scores: Tensor, labels: Tensor) -> Tensor:
        log_label_given_class = x["confusion"].log_softmax(1).T[labels]
        return -(as_logits(scores).log_softmax(1) + log_label_given_class).logsumexp(1)

    def sum_trusted_errors(self, scores: Tensor, labels: Tensor) -> TrustedRowErrors:
        return count_confident_mistakes(as_logits(scores), labels)

    def review(
        self, x: NamedTensors, scores: Tensor, labels: Tensor, trusted: TrustedErrors
    ) -> LabelReview:
        learned_confusion = x["confusion"].double().softmax(1)
        log_probabilities = soften_predictions(
            as_logits(scores).double(), labels, learned_confusion, estimate_misfit_rate(trusted)
        )
        estimate = estimate_confusion(log_probabilities, labels, learned_confusion)
        log_joint = estimate.log_joint
        is_label = one_hot(labels, self._class_count).bool()
        log_odds = log_joint.masked_fill(is_label, -math.inf).logsumexp(1) - log_joint[is_label]
        return LabelReview(log_odds, suggested=log_joint.argmax(1), confusion=estimate.confusion)


class OutlierNoiseModel:
    """In this model, a label's error comes from a mixture of two normal distributions.

    Right labels have a narrow spread, which all sites share. Wrong labels have a broader one. Each
    site has its own share of wrong labels, and its own ratio of the two spreads.
    """

    def __init__(self, row_counts: RowCounts) -> None:
        self.variables = {
            "log_spread": Variable(torch.full((), -0.5), bounds=(-4, 1)),
            "wrong_logit": Variable(torch.full((), -2.0), local=True, bounds=(-8, 8)),
            "log_broadening": Variable(torch.full((), 1.5), local=True, bounds=(0.5, 5)),
        }
        prior = Prior(pull=OUTLIER_PRIOR_PULL / max(row_counts.val, 1))
        self.priors = dict.fromkeys(self.variables, prior)

    def losses(self, x: NamedTensors, scores: Tensor, labels: Tensor) -> Tensor:
        """Return the losses, scaled so that a small error costs what it does in least squares."""
        spread = x["log_spread"].exp()
        log_broadening = x["log_broadening"]
        squares = ((scores[:, 0] - labels) / spread).square() / 2
        if_right = logsigmoid(-x["wrong_logit"]) - squares
        if_wrong = (
            logsigmoid(x["wrong_logit"]) - squares / (2 * log_broadening).exp() - log_broadening
        )
        return -torch.logaddexp(if_right, if_wrong) * spread.square()

    def sum_trusted_errors(self, scores: Tensor, labels: Tensor) -> TrustedRowErrors:
        return count_large_errors(scores[:, 0] - labels)

    def review(
        self, x: NamedTensors, scores: Tensor, labels: Tensor, trusted: TrustedErrors
    ) -> LabelReview:
        errors = (scores[:, 0] - labels).double()
        squares = errors.square()
        # Right labels stray no further from the predictions than those of the validation rows do.
        val_variance = max(2 * trusted.loss, 1e-12)
        right_variance = val_variance
        wrong_variance = max(float(squares.mean()), 9 * right_variance)
        wrong_share = PRIOR_ERROR_RATE
        for _ in range(EM_ITERATIONS):
            prior_odds = wrong_share / (1 - wrong_share)
            offset = math.log(prior_odds * math.sqrt(right_variance / wrong_variance))
            log_odds = offset + squares * (1 / right_variance - 1 / wrong_variance) / 2
            is_wrong = log_odds.sigmoid()

            wrong_count = float(is_wrong.sum())
            right_count = len(squares) - wrong_count
            wrong_share = (wrong_count + 1) / (len(squares) + 10)
            right_squares = float((1 - is_wrong) @ squares)
            right_variance = min((right_squares + val_variance) / (right_count + 1), val_variance)
            wrong_squares = float(is_wrong @ squares)
            wrong_variance = max(wrong_squares / max(wrong_count, 1), 9 * right_variance)
        log_odds = torch.minimum(log_odds, bound_log_odds(errors, trusted))
        return LabelReview(log_odds, suggested=torch.where(log_odds > 0, scores[:, 0], labels))
