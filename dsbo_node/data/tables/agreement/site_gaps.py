"""From the sums of all sites' profiles, a site works out how far it lies from the others.

Some of the others may share its unit, so it takes them for two groups: one like itself, and one at
some distance. If k of them lie at the distance d, their distances add up to k d, and the squares of
those to k d². So two sums give both the distance and the size of the far group.
"""

import math
import operator
from dataclasses import dataclass
from typing import NamedTuple

from dsbo_node.data.tables.agreement.profiles import NumberProfile
from dsbo_node.summaries.tables import ProfileSums

# So many standard errors are allowed for chance in small samples.
STANDARD_ERRORS = 2.5
# A site rounds its mean to about this share of a deviation, and counts at most these rows.
MEAN_STEP, MOST_ROWS = 0.125, 256
DEVIATION_STEPS = 8


def sum_profile(profile: NumberProfile) -> ProfileSums:
    """Return one site's share of a column's sums, which is rounded.

    Masks do not hide these shares. Each site counts once here and by its rows elsewhere, so among
    a few sites there are enough totals to solve for each one's.
    """
    mean = _round_mean(profile.mean, profile.deviation)
    log_mean = _round_mean(profile.log_mean, profile.log_deviation)
    return ProfileSums(
        sites=1,
        means=mean,
        squared_means=mean**2,
        deviations=_round_size(profile.deviation, DEVIATION_STEPS),
        log_means=log_mean,
        squared_log_means=log_mean**2,
        log_deviations=_round_size(profile.log_deviation, DEVIATION_STEPS),
        inverse_rows=1 / _round_size(min(max(profile.nonzero_rows, 1), MOST_ROWS), steps=1),
    )


def _round_mean(mean: float, deviation: float) -> float:
    step = _round_size(deviation, steps=1) * MEAN_STEP
    return round(mean / step) * step if step else mean


def _round_size(size: float, steps: int) -> float:
    """Round to a grid that has so many steps in each doubling."""
    return float(2 ** (round(math.log2(size) * steps) / steps)) if size > 0 else 0.0


def subtract_profile(total: ProfileSums, profile: NumberProfile) -> ProfileSums:
    """Return the sums of all sites but the one with this profile."""
    own = sum_profile(profile)
    return ProfileSums(*map(operator.sub, vars(total).values(), vars(own).values()))


@dataclass(frozen=True)
class Gap:
    """This is how far a group of other sites lies from this site, in values or in logarithms.

    Attributes:
        distance: Their mean less this site's.
        sites: An estimate of their number.
        scatter: The standard deviation of their means, where it can be told.
        own_spread: This site's standard deviation.
        their_spread: Theirs.
        noise: The standard error of the distance, as a share of the spread.
    """

    distance: float
    sites: float
    scatter: float
    own_spread: float
    their_spread: float
    noise: float

    @property
    def spread(self) -> float:
        return math.hypot(self.own_spread, self.their_spread) / math.sqrt(2)

    def measure_separation(self, least_spread: float = 0.0) -> float:
        """Return how many deviations apart the sites surely are.

        Where the others differ among themselves, it takes more for this site to stand out.
        """
        spread = math.hypot(max(self.spread, least_spread), self.scatter)
        return abs(self.distance) / spread - self.noise

    def is_within(self, misfit: float, deviations: float) -> bool:
        """Say whether a misfit, in deviations, is at most so many of them, but for chance."""
        return misfit <= deviations + STANDARD_ERRORS * self.noise

    def has_spreads_within(self, ratio: float, own_factor: float = 1.0) -> bool:
        """Say whether the spreads differ by less than a ratio, once this site's is multiplied."""
        difference = abs(math.log(self.own_spread * own_factor / self.their_spread))
        return difference <= math.log(ratio) + STANDARD_ERRORS * self.noise / math.sqrt(2)


def measure_log_gap(own: NumberProfile, others: ProfileSums) -> Gap | None:
    """Return the gap in logarithms, or None unless about half of all sites or more lie far away."""
    far = _find_far_group(own.log_mean, others.sites, others.log_means, others.squared_log_means)
    if far is None or others.log_deviations <= 0:
        return None
    return Gap(
        *far,
        own_spread=own.log_deviation,
        their_spread=others.log_deviations / others.sites,
        noise=_estimate_noise(own, others, far.sites),
    )


def measure_linear_gap(own: NumberProfile, others: ProfileSums) -> Gap | None:
    """Return the gap in the values themselves, or None as `measure_log_gap` does."""
    far = _find_far_group(own.mean, others.sites, others.means, others.squared_means)
    if far is None:
        return None
    their_spread = (others.deviations - (others.sites - far.sites) * own.deviation) / far.sites
    if min(their_spread, own.deviation) <= 0:
        return None
    return Gap(*far, own.deviation, their_spread, _estimate_noise(own, others, far.sites))


def is_like_the_others(own: NumberProfile, others: ProfileSums) -> bool:
    """Say whether a site's values could nearly have been drawn from the others'."""
    if not others.sites:
        return True
    misfit = max(
        abs(others.log_means / others.sites - own.log_mean) / own.log_deviation,
        abs(others.means / others.sites - own.mean) / (own.deviation or math.inf),
    )
    return misfit <= 0.1 + STANDARD_ERRORS * _estimate_noise(own, others, others.sites)


class _FarGroup(NamedTuple):
    distance: float
    sites: float
    scatter: float


def _find_far_group(own: float, count: int, total: float, squares: float) -> _FarGroup | None:
    """Find the sites that are unlike this one, from the others' means and their squares.

    A site that is clearly in the majority leaves the word to the minority, whose estimate is the
    better one.
    """
    distances = total - count * own
    squared_distances = squares - 2 * own * total + count * own**2
    if not count or squared_distances <= 1e-9 * (squares + own**2):
        return None
    sites = distances**2 / squared_distances
    if sites < 0.75 * math.ceil((count + 1) / 2):
        return None
    if sites > count - 0.5:  # All the others lie far away, though not all equally far.
        variance = max(squared_distances / count - (distances / count) ** 2, 0)
        return _FarGroup(distances / count, count, math.sqrt(variance))
    return _FarGroup(squared_distances / distances, sites, scatter=0.0)


def _estimate_noise(own: NumberProfile, others: ProfileSums, far_sites: float) -> float:
    theirs = max(others.inverse_rows, 0) / others.sites / far_sites
    return math.sqrt(1 / max(own.nonzero_rows, 1) + theirs)
