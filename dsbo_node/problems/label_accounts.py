"""Explains one site's labels under the finished model, by expectation-maximisation.

The plain account is one rate for all mistakes. Labels that lean one way have two others: the site
confuses some classes, or it really has more rows of them, as a specialist clinic does.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

REFITS = 40
USUAL_RATE, ROWS_FOR_A_RATE = 0.1, 50  # of wrong labels; how many rows that guess is worth
FIRM_PRIOR, WEAK_PRIOR = 300, 5  # for T, in rows of each class
SHARE_PRIOR = 2  # for a site's own shares of the classes, likewise
CLEAR_GAIN = 10  # in log likelihood


@dataclass(frozen=True)
class Account:
    """How a site's labels came about."""

    beliefs: Tensor  # log p(class | row), as (rows, classes)
    confusion: Tensor  # [a, b]: the chance that class a is labelled b
    labels: Tensor

    @property
    def joint(self) -> Tensor:
        """log p(class and the given label | row)."""
        return self.beliefs + self.confusion.log().T[self.labels]

    @property
    def log_likelihood(self) -> float:
        return float(self.joint.logsumexp(1).sum())

    def expected_counts(self) -> Tensor:
        """[a, b]: the rows of class a that are labelled b."""
        return torch.zeros_like(self.confusion).index_add_(0, self.labels, self.joint.softmax(1)).T


def likeliest_account(beliefs: Tensor, labels: Tensor, learned: Tensor) -> Account:
    """The plain one, unless the rows clearly say otherwise. `learned` is the run's own T."""
    classes = len(learned)
    start = Account(beliefs, _with_rate(USUAL_RATE, learned), labels)
    plain, shifted = (_fit_one_rate(start, own_shares) for own_shares in (False, True))
    confused = _fit_entries(replace(plain, confusion=learned), WEAK_PRIOR * plain.confusion)
    plain, shifted = (_fit_entries(each, FIRM_PRIOR * each.confusion) for each in (plain, shifted))
    # By chance alone, each free number gains about a half.
    hurdles = [
        (plain, 0),
        (shifted, classes - 1 + CLEAR_GAIN),
        (confused, classes * (classes - 1) + CLEAR_GAIN),
    ]
    return max(hurdles, key=lambda pair: pair[0].log_likelihood - pair[1])[0]


def _with_rate(rate: float, like: Tensor) -> Tensor:
    return torch.full_like(like, rate / (len(like) - 1)).fill_diagonal_(1 - rate)


def _fit_one_rate(account: Account, own_shares: bool) -> Account:
    rows = len(account.labels)
    for _ in range(REFITS):
        counts, beliefs = account.expected_counts(), account.beliefs
        wrong = rows - float(counts.trace())
        rate = (wrong + ROWS_FOR_A_RATE * USUAL_RATE) / (rows + ROWS_FOR_A_RATE)
        if own_shares:
            surplus = (counts.sum(1) + SHARE_PRIOR) / (beliefs.exp().sum(0) + SHARE_PRIOR)
            beliefs = (beliefs + surplus.log()).log_softmax(1)
        account = Account(beliefs, _with_rate(rate, counts), account.labels)
    return account


def _fit_entries(account: Account, prior_counts: Tensor) -> Account:
    for _ in range(REFITS):
        counts = account.expected_counts() + prior_counts
        account = replace(account, confusion=counts / counts.sum(1, keepdim=True))
    return account
