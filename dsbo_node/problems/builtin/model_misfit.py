"""This module keeps the model's own errors from being reported as wrong labels.

A label that contradicts the model is either wrong, or lies where the model is. A site's unchecked
rows cannot tell the two apart. Trusted rows can, since every error on them is the model's. There
are few of them, so these functions also allow for errors that they have missed by chance.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dsbo_node.summaries.trusted_rows import TrustedRowErrors

CONFIDENT_PROBABILITY = 0.95
# Before any trusted row is seen, this share of the confident predictions is taken to be wrong.
PRIOR_MISFIT_RATE = 0.02
MISFIT_PRIOR_ROWS = 25

# A regression's errors are counted at these sizes, in standard deviations of the target.
ERROR_SIZES = 2 ** (torch.arange(-12, 9, dtype=torch.float64) / 2)
# By Chebyshev's inequality, at most 2% of any target's values lie this far from their mean. So an
# error of this size has high odds of being a wrong label, whatever the trusted rows say.
EXTREME_ERROR = 50**0.5
EXTREME_ERROR_ODDS = 8.0
# Of the rows whose errors have some size, these are the chances beforehand that none is right,
# that all are, and that any share between is.
PRIOR_NONE_RIGHT, PRIOR_ALL_RIGHT, PRIOR_SOME_RIGHT = 0.25, 0.5, 0.25
SHARE_GRID_POINTS = 200
# A wrong label may lie near the prediction by chance, so trusted rows cannot rule one out. At a
# site whose labels are mostly wrong, such rows stay ahead of the right rows of other sites.
LOWEST_ODDS_BOUND = 0.2


@dataclass(frozen=True)
class TrustedErrors:
    """This is what a site knows of the model's errors on rows whose labels are right.

    Attributes:
        own: The errors on its own trusted rows.
        pooled: Those on all sites' trusted rows.
        loss: The loss on the validation rows, or that on the held-out rows if it is higher.
    """

    own: TrustedRowErrors
    pooled: TrustedRowErrors
    loss: float


def count_confident_mistakes(logits: Tensor, labels: Tensor) -> TrustedRowErrors:
    """Sum up how a classifier does on trusted rows. The logits have a column for each class."""
    confidence, predicted = logits.double().softmax(1).max(1)
    is_confident = confidence > CONFIDENT_PROBABILITY
    return TrustedRowErrors(
        confident_rows=int(is_confident.sum()),
        confident_mistakes=int((predicted != labels)[is_confident].sum()),
        expected_mistakes=float((1 - confidence)[is_confident].sum()),
    )


def estimate_misfit_rate(trusted: TrustedErrors) -> float:
    """Return how often a confident prediction is wrong, beyond what the model itself expects.

    The model may fit one site worse than the others, so a site's own rows can raise the rate.
    """

    def update(prior_rate: float, errors: TrustedRowErrors) -> float:
        excess = max(errors.confident_mistakes - errors.expected_mistakes, 0)
        prior_excess = MISFIT_PRIOR_ROWS * prior_rate
        return (excess + prior_excess) / (errors.confident_rows + MISFIT_PRIOR_ROWS)

    pooled_rate = update(PRIOR_MISFIT_RATE, trusted.pooled)
    return max(pooled_rate, update(pooled_rate, trusted.own))


def count_large_errors(errors: Tensor) -> TrustedRowErrors:
    """Sum up a regression's errors on trusted rows."""
    return TrustedRowErrors(rows=len(errors), rows_beyond=tuple(_count_beyond(errors).tolist()))


def bound_log_odds(errors: Tensor, trusted: TrustedErrors) -> Tensor:
    """Return the highest log odds of a wrong label that the trusted rows allow for each error.

    `errors` are those of all of a site's unchecked rows. If a tenth of them lie in some range of
    sizes, and so do a tenth of the trusted rows, then no label is suspect for that. The odds of
    all ranges are combined as in isotonic regression, so that they never fall as errors grow.
    """
    sizes = errors.double().abs().cpu()
    unchecked_shares = _count_in_ranges(_count_beyond(sizes)) / len(sizes)
    log_odds = _compare_with_trusted(unchecked_shares, *_choose_trusted_counts(trusted))
    least_of_longer_ranges = log_odds.flip(1).cummin(1).values.flip(1)
    starts_after = torch.ones_like(log_odds).tril(-1).bool()
    by_level = least_of_longer_ranges.masked_fill(starts_after, -math.inf).amax(0)

    level = torch.searchsorted(ERROR_SIZES, sizes, right=True).sub(1).clamp_min(0)
    by_size = (LOWEST_ODDS_BOUND + EXTREME_ERROR_ODDS * (sizes / EXTREME_ERROR) ** 4).log()
    return torch.logaddexp(by_level[level], by_size).to(errors.device)


def _count_beyond(errors: Tensor) -> Tensor:
    ascending = errors.double().abs().cpu().sort().values
    return len(errors) - torch.searchsorted(ascending, ERROR_SIZES)


def _count_in_ranges(rows_beyond: Tensor | tuple[int, ...] | None) -> Tensor:
    """Return, at [i, j], the number of errors from size i up to size j + 1."""
    if rows_beyond is None:
        return ERROR_SIZES.new_zeros(len(ERROR_SIZES), len(ERROR_SIZES))
    beyond = torch.as_tensor(rows_beyond, dtype=torch.float64)
    beyond_next = torch.cat([beyond[1:], beyond.new_zeros(1)])
    return (beyond[:, None] - beyond_next).clamp_min(0)


def _choose_trusted_counts(trusted: TrustedErrors) -> tuple[Tensor, Tensor]:
    """Return, for each range of sizes, a number of trusted rows in it, and one of all rows.

    Those are the site's own numbers where the model fits it worse than the rest, by over a row.
    """
    own, pooled = trusted.own, trusted.pooled
    own_counts = _count_in_ranges(own.rows_beyond)
    pooled_counts = _count_in_ranges(pooled.rows_beyond)
    fits_worse = own_counts - 1 > own.rows * pooled_counts / max(pooled.rows, 1)
    return (
        torch.where(fits_worse, own_counts, pooled_counts),
        torch.where(fits_worse, own.rows, pooled.rows),
    )


def _compare_with_trusted(unchecked_shares: Tensor, counts: Tensor, rows: Tensor) -> Tensor:
    """Return, for each range of sizes, the log odds that an unchecked row in it is wrong.

    Given the share of those rows that is right, the count of trusted rows there is binomial.
    """
    between = (torch.arange(SHARE_GRID_POINTS, dtype=torch.float64) + 0.5) / SHARE_GRID_POINTS
    right_shares = torch.cat([between.new_tensor([0, 1]), between])
    prior = torch.full_like(right_shares, PRIOR_SOME_RIGHT / SHARE_GRID_POINTS)
    prior[0], prior[1] = PRIOR_NONE_RIGHT, PRIOR_ALL_RIGHT
    chances = (unchecked_shares[..., None] * right_shares).clamp(1e-12, 1 - 1e-12)
    others = rows - counts
    log_likelihood = counts[..., None] * chances.log() + others[..., None] * (-chances).log1p()
    log_posterior = prior.log() + log_likelihood
    if_wrong = (log_posterior + (-right_shares).log1p()).logsumexp(-1)
    return if_wrong - (log_posterior + right_shares.log()).logsumexp(-1)
