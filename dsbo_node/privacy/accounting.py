"""From a budget to the noise, and from what was released back to ε.

Google's dp-accounting composes the releases as Gaussian mechanisms, by their privacy loss
distributions. A row lies in one split, so each split has the whole budget.

The noise itself is a discrete Gaussian with a σ of billions of grid steps. That is covered by the
same accounts. By Peikert's convolution theorem (CRYPTO 2010, Theorem 3.1), it could be made from a
continuous Gaussian of variance σ² − 4 without reading the rows again, with every probability right
to 30 digits, and such post-processing costs no privacy.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from typing import Any

from dsbo_node.extras import require

LEVELS_DELTA = 0.1  # the share of δ for the chance that a level of a single row is sent
PRECISION = 1.002  # of a noise multiplier
BISECTIONS = 16  # in the search for a column's median


class Use(StrEnum):
    STEP = "step"
    CLASSES = "classes"
    LEVELS = "levels"
    RANGES = "ranges"
    MEDIANS = "medians"
    MOMENTS = "moments"
    SCORES = "scores"
    LAST_SCORES = "last scores"


# Of a split's budget, as a share of 1 / σ². The steps take what these leave.
TABLE_SHARES = {Use.LEVELS: 0.05, Use.RANGES: 0.06, Use.MEDIANS: 0.04, Use.MOMENTS: 0.04}
CLASSES_SHARE, WEIGHTED_CLASSES_SHARE = 0.003, 0.03  # class weights need more exact counts
_VAL_SHARES = {Use.SCORES: 0.1, Use.LAST_SCORES: 0.1}
_UNFITTED_SHARES = {Use.SCORES: 0.49, Use.LAST_SCORES: 0.49}


@dataclass(frozen=True)
class Budget:
    epsilon: float
    delta: float


@dataclass(frozen=True)
class Mechanism:
    """Up to `count` sums over a Poisson sample of the rows, each with noise of `noise` bounds."""

    noise: float
    count: int = 1
    sampling: float = 1.0


# By split and use. Held-out rows have the mechanisms of "test".
ReleasePlan = dict[str, dict[str, Mechanism]]


def plan_releases(
    budget: Budget,
    sampling: Mapping[str, float],
    steps: int,
    evaluations: int,
    set_up_shares: Mapping[Use, float],
) -> ReleasePlan:
    """`sampling` has the rates of "train" and "val". The set-up reads only training rows."""
    whole = _least_noise(lambda noise: [Mechanism(noise)], budget)
    counts = {Use.SCORES: evaluations, Use.MEDIANS: BISECTIONS}
    schedule: ReleasePlan = {}
    for split, shares in (
        ("train", set_up_shares),
        ("val", _VAL_SHARES),
        ("test", _UNFITTED_SHARES),
    ):
        own: dict[str, Mechanism] = {
            use: Mechanism(whole * math.sqrt(counts.get(use, 1) / share), counts.get(use, 1))
            for use, share in shares.items()
        }
        if split in sampling:
            own[Use.STEP] = _steps_beside(tuple(own.values()), budget, steps, sampling[split])
        schedule[split] = own
    return schedule


def epsilon_spent(releases: ReleasePlan, budget: Budget, exchanged: bool = False) -> float:
    """Give ε for a row of the split that has paid most, if it is blanked or else `exchanged`."""
    return max(
        _epsilon(tuple(each for each in own.values() if each.count), budget, exchanged)
        for own in releases.values()
    )


@cache
def _steps_beside(
    others: tuple[Mechanism, ...], budget: Budget, steps: int, sampling: float
) -> Mechanism:
    noise = _least_noise(lambda noise: [*others, Mechanism(noise, steps, sampling)], budget)
    return Mechanism(noise, steps, sampling)


def _least_noise(mechanisms: Callable[[float], Iterable[Mechanism]], budget: Budget) -> float:
    """By bisection, from above, since the accountant is slow where the noise is far too small."""

    def is_enough(noise: float) -> bool:
        return _epsilon(tuple(mechanisms(noise)), budget) <= budget.epsilon

    low = high = 4.0
    while not is_enough(high):
        low, high = high, 4 * high
    while is_enough(low):
        low, high = low / 1.5, low
    while high > PRECISION * low:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high


@cache
def _epsilon(mechanisms: tuple[Mechanism, ...], budget: Budget, exchanged: bool = False) -> float:
    """An upper bound, whose grid is fine enough to be within about 0.3% of the truth."""
    if not mechanisms:
        return 0.0
    losses = _accountant()
    relation = losses.NeighborRel.REPLACE_ONE if exchanged else losses.NeighborRel.REPLACE_SPECIAL
    grid = budget.epsilon / max(50 * math.sqrt(sum(each.count for each in mechanisms)), 1000)
    total = losses.identity(grid)
    for each in mechanisms:
        if each.sampling == 1:  # these compose exactly
            each = Mechanism(each.noise / math.sqrt(each.count))
        one = losses.from_gaussian_mechanism(
            each.noise,
            sampling_prob=each.sampling,
            value_discretization_interval=grid,
            neighboring_relation=relation,
        )
        total = total.compose(one.self_compose(each.count))
    return float(total.get_epsilon_for_delta((1 - LEVELS_DELTA) * budget.delta))


def _accountant() -> Any:
    return require("dp_accounting.pld.privacy_loss_distribution", "privacy", "`privacy`")
