"""This module estimates one site's confusion matrix under the finished model.

It fits three explanations of the site's labels by expectation-maximisation, and picks one. In the
simplest, all mistakes happen at one rate. Labels that lean one way have two other explanations:
the site confuses some classes, or it really has more rows of them, as a specialist clinic does.
A model that is too sure of itself would make all three overstate the mistakes, so its predictions
are softened first.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

EM_ITERATIONS = 40
PRIOR_ERROR_RATE = 0.1  # This share of the labels is expected to be wrong.
# The strength of each prior is the number of rows that it is worth.
ERROR_RATE_PRIOR_ROWS = 50
STRONG_CONFUSION_PRIOR_ROWS = 300  # This and the next two count rows of each class.
WEAK_CONFUSION_PRIOR_ROWS = 5
CLASS_SHARE_PRIOR_ROWS = 2
# An explanation with more parameters must gain this much log likelihood, beyond what chance gives.
MIN_LOG_LIKELIHOOD_GAIN = 10
# The model's scores are divided by the highest of these that loses little log likelihood.
TEMPERATURES = tuple(1.25**power for power in range(12))
MAX_LOG_LIKELIHOOD_LOSS = 0.5  # This is the loss at one standard error from the best fit.


@dataclass(frozen=True)
class ConfusionEstimate:
    """An estimate is one explanation of how a site's labels came about.

    Attributes:
        log_probabilities: log p(class | row), with the shape (rows, classes).
        confusion: At [a, b], the chance that class a is labelled b.
        labels: The given label of each row.
    """

    log_probabilities: Tensor
    confusion: Tensor
    labels: Tensor

    @property
    def log_joint(self) -> Tensor:
        """This is log p(class and the given label | row), with the shape (rows, classes)."""
        return self.log_probabilities + self.confusion.log().T[self.labels]

    @property
    def log_likelihood(self) -> float:
        return float(self.log_joint.logsumexp(1).sum())

    def compute_expected_counts(self) -> Tensor:
        """Return, at [a, b], the expected number of rows of class a that are labelled b."""
        posteriors = self.log_joint.softmax(1)
        return torch.zeros_like(self.confusion).index_add_(0, self.labels, posteriors).T


def soften_predictions(
    logits: Tensor, labels: Tensor, learned_confusion: Tensor, misfit_rate: float
) -> Tensor:
    """Return log p(class | row), with no more confidence than the site's labels support.

    A few easy trusted rows can make a model far too sure. Its mistakes then crowd near the
    boundary between classes, while wrong labels lie everywhere, and so the site's rows show by how
    much. Besides, a share `misfit_rate` of each probability goes to the other classes.
    """
    misfit = _make_uniform_confusion(misfit_rate, like=learned_confusion)
    prior_counts = WEAK_CONFUSION_PRIOR_ROWS * learned_confusion
    chosen = None
    best_log_likelihood = -math.inf
    for temperature in TEMPERATURES:
        log_probabilities = ((logits / temperature).softmax(1) @ misfit).log()
        start = ConfusionEstimate(log_probabilities, learned_confusion, labels)
        log_likelihood = _fit_matrix(start, prior_counts).log_likelihood
        if log_likelihood < best_log_likelihood - MAX_LOG_LIKELIHOOD_LOSS:
            break
        best_log_likelihood = max(best_log_likelihood, log_likelihood)
        chosen = log_probabilities
    assert chosen is not None
    return chosen


def estimate_confusion(
    log_probabilities: Tensor, labels: Tensor, learned_confusion: Tensor
) -> ConfusionEstimate:
    """Return the simplest explanation of the labels, unless the rows clearly favour another.

    `learned_confusion` is the matrix that the run has learned for this site.
    """
    first_confusion = _make_uniform_confusion(PRIOR_ERROR_RATE, like=learned_confusion)
    start = ConfusionEstimate(log_probabilities, first_confusion, labels)
    one_rate = _fit_error_rate(start, fit_class_shares=False)
    own_shares = _fit_error_rate(start, fit_class_shares=True)

    confused = _fit_matrix(
        replace(one_rate, confusion=learned_confusion),
        prior_counts=WEAK_CONFUSION_PRIOR_ROWS * one_rate.confusion,
    )
    one_rate = _fit_matrix(one_rate, STRONG_CONFUSION_PRIOR_ROWS * one_rate.confusion)
    own_shares = _fit_matrix(own_shares, STRONG_CONFUSION_PRIOR_ROWS * own_shares.confusion)

    # By chance alone, each free parameter gains about a half. Each is charged twice that.
    classes = len(learned_confusion)
    candidates = [one_rate, own_shares, confused]
    scores = [
        one_rate.log_likelihood,
        own_shares.log_likelihood - (classes - 1 + MIN_LOG_LIKELIHOOD_GAIN),
        confused.log_likelihood - (classes * (classes - 1) + MIN_LOG_LIKELIHOOD_GAIN),
    ]
    return candidates[scores.index(max(scores))]


def _make_uniform_confusion(error_rate: float, like: Tensor) -> Tensor:
    """Return a confusion matrix in which all mistakes are equally likely."""
    return torch.full_like(like, error_rate / (len(like) - 1)).fill_diagonal_(1 - error_rate)


def _fit_error_rate(estimate: ConfusionEstimate, fit_class_shares: bool) -> ConfusionEstimate:
    """Fit one rate for all mistakes, and optionally the site's own shares of the classes."""
    rows = len(estimate.labels)
    for _ in range(EM_ITERATIONS):
        counts = estimate.compute_expected_counts()
        wrong_rows = rows - float(counts.trace())
        prior_wrong_rows = ERROR_RATE_PRIOR_ROWS * PRIOR_ERROR_RATE
        error_rate = (wrong_rows + prior_wrong_rows) / (rows + ERROR_RATE_PRIOR_ROWS)
        log_probabilities = estimate.log_probabilities
        if fit_class_shares:
            found = counts.sum(1) + CLASS_SHARE_PRIOR_ROWS
            predicted = log_probabilities.exp().sum(0) + CLASS_SHARE_PRIOR_ROWS
            log_probabilities = (log_probabilities + (found / predicted).log()).log_softmax(1)
        confusion = _make_uniform_confusion(error_rate, like=counts)
        estimate = ConfusionEstimate(log_probabilities, confusion, estimate.labels)
    return estimate


def _fit_matrix(estimate: ConfusionEstimate, prior_counts: Tensor) -> ConfusionEstimate:
    """Fit every entry of the confusion matrix."""
    for _ in range(EM_ITERATIONS):
        counts = estimate.compute_expected_counts() + prior_counts
        estimate = replace(estimate, confusion=counts / counts.sum(1, keepdim=True))
    return estimate
