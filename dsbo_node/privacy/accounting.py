"""The accountant finds the noise that a budget needs, and the ε that given releases have spent.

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
from functools import cache

from dsbo_node.common.optional_dependencies import import_extra

# This share of δ is set aside for the chance that a level which one row holds is sent.
LEVELS_DELTA = 0.1
# A noise multiplier is at most this many times as large as it needs to be.
NOISE_PRECISION = 1.002


@dataclass(frozen=True)
class EpsilonDelta:
    """These are the two parameters of a guarantee of differential privacy."""

    epsilon: float
    delta: float


@dataclass(frozen=True)
class GaussianMechanism:
    """This describes a series of noised sums. Ledgers and statements store the fields by name.

    Attributes:
        noise: The noise multiplier, which is the noise's deviation over the sum's sensitivity.
        count: The number of sums.
        sampling: The chance that a row is in a sum's Poisson sample.
    """

    noise: float
    count: int = 1
    sampling: float = 1.0


# The keys are the split and then the `ReleaseKind`. Held-out rows have the mechanisms of "test".
ReleaseSchedule = dict[str, dict[str, GaussianMechanism]]


def calibrate_single_release(limit: EpsilonDelta) -> float:
    """Return the noise multiplier of one release that may spend the whole budget."""
    return _find_least_noise(lambda noise: [GaussianMechanism(noise)], limit)


@cache
def calibrate_steps(
    others: tuple[GaussianMechanism, ...], limit: EpsilonDelta, steps: int, sampling: float
) -> GaussianMechanism:
    """Return the mechanism for so many steps that spends what the `others` leave."""
    noise = _find_least_noise(
        lambda noise: [*others, GaussianMechanism(noise, steps, sampling)], limit
    )
    return GaussianMechanism(noise, steps, sampling)


def compute_epsilon_spent(
    releases: Mapping[str, Mapping[str, GaussianMechanism]],
    limit: EpsilonDelta,
    is_row_exchanged: bool,
) -> float:
    """Return ε for a row of the split that has paid most.

    The guarantee is for a row that is blanked. With `is_row_exchanged`, ε is for a row that is
    exchanged for another.
    """
    by_split = []
    for mechanisms in releases.values():
        used = tuple(mechanism for mechanism in mechanisms.values() if mechanism.count)
        by_split.append(_compute_epsilon(used, limit, is_row_exchanged))
    return max(by_split)


def _find_least_noise(
    list_mechanisms: Callable[[float], Iterable[GaussianMechanism]], limit: EpsilonDelta
) -> float:
    """Bisect for the least noise multiplier with which the mechanisms keep within the limit.

    The search comes from above, since the accountant is slow where the noise is far too small.
    """

    def is_enough(noise: float) -> bool:
        return _compute_epsilon(tuple(list_mechanisms(noise)), limit, False) <= limit.epsilon

    low = high = 4.0
    while not is_enough(high):
        low, high = high, 4 * high
    while is_enough(low):
        low, high = low / 1.5, low
    while high > NOISE_PRECISION * low:
        middle = math.sqrt(low * high)
        if is_enough(middle):
            high = middle
        else:
            low = middle
    return high


@cache
def _compute_epsilon(
    mechanisms: tuple[GaussianMechanism, ...], limit: EpsilonDelta, is_row_exchanged: bool
) -> float:
    """Return an upper bound on ε, whose grid is fine enough to be within about 0.3% of it."""
    if not mechanisms:
        return 0.0
    pld = import_extra("dp_accounting.pld.privacy_loss_distribution", "privacy", "`privacy`")
    relation = pld.NeighborRel.REPLACE_ONE if is_row_exchanged else pld.NeighborRel.REPLACE_SPECIAL
    releases = sum(mechanism.count for mechanism in mechanisms)
    grid = limit.epsilon / max(50 * math.sqrt(releases), 1000)
    total = pld.identity(grid)
    for mechanism in mechanisms:
        if mechanism.sampling == 1:  # Without sampling, Gaussian mechanisms compose exactly.
            mechanism = GaussianMechanism(mechanism.noise / math.sqrt(mechanism.count))
        one_release = pld.from_gaussian_mechanism(
            mechanism.noise,
            sampling_prob=mechanism.sampling,
            value_discretization_interval=grid,
            neighboring_relation=relation,
        )
        total = total.compose(one_release.self_compose(mechanism.count))
    return float(total.get_epsilon_for_delta((1 - LEVELS_DELTA) * limit.delta))
