"""This module tells a column in other units from one in which the sites merely differ.

A change of units moves all values by one factor, and so keeps the shape of their logarithms. Real
differences seldom do that, and seldom take a site's values clear of the others'. So a column is
suspected if its values lie several deviations from the others' and have the same relative spread.
Less is enough where a known conversion fits closely, or where the column's name suggests one.

A site knows only its own profile and the sums of all profiles. Some of the others may share its
unit, so it takes them for two groups: one like itself, and one at some distance. Two sums give both
that distance and the size of the far group; see `_find_far_group`.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from dsbo_node.data.tables.agreement.profiles import NumberProfile
from dsbo_node.data.tables.agreement.unit_conversions import SCALINGS, TEMPERATURES, Conversion
from dsbo_node.summaries.table_disagreements import Disagreement, DisagreementKind
from dsbo_node.summaries.tables import ProfileSums

# Two groups of values that are so many deviations apart hardly overlap, and then not at all.
CLEAR_SEPARATION, FULL_SEPARATION = 2.5, 4.0
# These are the ratios between two relative spreads that count as the same, and as similar.
SAME_SPREAD, SIMILAR_SPREAD = 1.5, 2.5
# Real sites often differ by less than a small factor, seldom by a large one, and hardly ever by a
# huge one.
SMALL_FACTOR, LARGE_FACTOR, HUGE_FACTOR = 4, 8, 30
# Codes and grades are taken to have at least this deviation of logarithms, since the step from 1
# to 2 is no doubling of any quantity.
LEAST_SPREAD_OF_CODES = 0.4
# So many standard errors are allowed for the chance in small samples.
STANDARD_ERRORS = 2.5

_OR_CONFIRM = "or list it under data.differs if the sites really differ so much"


def sum_profile(profile: NumberProfile) -> ProfileSums:
    """Return one site's share of a column's sums."""
    return ProfileSums(
        sites=1,
        means=profile.mean,
        squared_means=profile.mean**2,
        deviations=profile.deviation,
        log_means=profile.log_mean,
        squared_log_means=profile.log_mean**2,
        log_deviations=profile.log_deviation,
        inverse_rows=1 / max(profile.nonzero_rows, 1),
    )


def subtract_profile(total: ProfileSums, profile: NumberProfile) -> ProfileSums:
    """Return the sums of all sites but the one with this profile."""
    own = vars(sum_profile(profile))
    return ProfileSums(**{name: value - own[name] for name, value in vars(total).items()})


def estimate_profile(mean: float, deviation: float, rows: int = 100) -> NumberProfile | None:
    """Estimate a profile from a mean and a deviation alone, as if the values were log-normal.

    It is rough, and so counts as made from at most 100 rows. It is None for a constant column.
    """
    size = math.hypot(mean, deviation)
    if deviation <= 1e-4 * size:
        return None
    log_variance = 2 * math.log(size / max(abs(mean), size / 3))
    return NumberProfile(
        mean=mean,
        deviation=deviation,
        nonzero_rows=min(rows, 100),
        log_mean=math.log(size) - min(log_variance, 1),
        log_deviation=math.sqrt(log_variance),
        has_few_values=size < 5,
    )


@dataclass(frozen=True)
class _Gap:
    """This is how far another group of sites lies from this site, on some scale.

    Attributes:
        distance: Their mean less this site's.
        sites: An estimate of their number.
        own_spread: This site's standard deviation.
        their_spread: Theirs.
        noise: The standard error of the distance, as a share of the spread.
    """

    distance: float
    sites: float
    own_spread: float
    their_spread: float
    noise: float

    @property
    def spread(self) -> float:
        return math.hypot(self.own_spread, self.their_spread) / math.sqrt(2)

    def has_spreads_within(self, ratio: float, own_factor: float = 1.0) -> bool:
        """Say whether the spreads differ by less than a ratio, once this site's is multiplied."""
        difference = abs(math.log(self.own_spread * own_factor / self.their_spread))
        return difference <= math.log(ratio) + STANDARD_ERRORS * self.noise / math.sqrt(2)


def compare_units(
    site: str, column: str, own: NumberProfile, others: ProfileSums
) -> Disagreement | None:
    """Return a disagreement if at least about half of all sites seem to use another unit."""
    if not others.sites:
        return None
    return _compare_temperatures(site, column, own, others) or _compare_scales(
        site, column, own, others
    )


def _find_far_group(own: float, count: int, total: float, squares: float) -> tuple[float, float]:
    """Return the distance and the number of the sites that are unlike this one, or two zeros.

    If k of the `count` others lie at a distance d and the rest lie here, their distances add up to
    k d, and the squares to k d². A site that is clearly in the majority leaves the word to the
    minority, whose estimate is the better one.
    """
    distances = total - count * own
    squared_distances = squares - 2 * own * total + count * own**2
    if squared_distances <= 1e-9 * squares:
        return 0.0, 0.0
    sites = min(distances**2 / squared_distances, count)
    if sites < 0.75 * math.ceil((count + 1) / 2):
        return 0.0, 0.0
    return squared_distances / distances, sites


def _estimate_noise(own: NumberProfile, others: ProfileSums, far_sites: float) -> float:
    theirs = max(others.inverse_rows, 0) / others.sites / far_sites
    return math.sqrt(1 / max(own.nonzero_rows, 1) + theirs)


def _compare_scales(
    site: str, column: str, own: NumberProfile, others: ProfileSums
) -> Disagreement | None:
    distance, sites = _find_far_group(
        own.log_mean, others.sites, others.log_means, others.squared_log_means
    )
    if abs(distance) < math.log(1.4):
        return None
    their_spread = max(others.log_deviations / others.sites, 1e-9)
    noise = _estimate_noise(own, others, sites)
    gap = _Gap(distance, sites, own.log_deviation, their_spread, noise)
    conversion = _choose_scaling(column, own, gap)
    if not _is_suspicious(column, own, gap, conversion):
        return None
    if conversion:
        return _describe_conversion(site, column, conversion, gap)
    factor = float(f"{math.exp(distance):.3g}")
    return Disagreement(
        DisagreementKind.UNITS,
        column,
        problem=f"is {_describe_factor(distance)}, which fits no conversion that dsbo knows",
        advice=f"if it is in another unit, give the exact factor under scale, {_OR_CONFIRM}",
        sites=(site,),
        site_settings={"scale": {column: factor}},
        is_larger=distance < 0,
        sites_unlike=round(sites),
    )


def _measure_misfit(conversion: Conversion, gap: _Gap) -> float:
    """Return how many deviations the sites would still be apart after the conversion."""
    return abs(abs(gap.distance) - math.log(conversion.factor)) / gap.spread


def _choose_scaling(column: str, own: NumberProfile, gap: _Gap) -> Conversion | None:
    """Return the likeliest of the conversions that would bring the sites together, if any does."""
    in_large_unit = math.exp(own.log_mean + min(gap.distance, 0))
    scores = {}
    for conversion in SCALINGS:
        is_named = conversion.is_suggested_by(column)
        if conversion.needs_name and not is_named:
            continue
        # Sites may differ besides. That is believed where no other conversion could be meant.
        allowed = 2.0 if is_named or conversion.factor >= 1000 else 0.75
        misfit = _measure_misfit(conversion, gap)
        is_near = misfit * gap.spread <= math.log(conversion.factor) / 3
        if is_near and misfit <= allowed + STANDARD_ERRORS * gap.noise:
            likelihood = -(misfit**2) / (2 * (0.25**2 + gap.noise**2))
            is_round = math.log10(conversion.factor).is_integer()
            prior = 8 * is_named + conversion.is_usual(in_large_unit) + 0.5 * is_round
            scores[conversion] = likelihood + prior
    return max(scores, key=scores.__getitem__, default=None)


def _is_suspicious(
    column: str, own: NumberProfile, gap: _Gap, conversion: Conversion | None
) -> bool:
    """Say whether a gap between logarithms is likelier to come from units than from the rows."""
    factor = math.exp(abs(gap.distance))
    spread = max(gap.spread, LEAST_SPREAD_OF_CODES if own.has_few_values else 0)
    separation = abs(gap.distance) / spread - gap.noise
    if factor >= HUGE_FACTOR and separation >= CLEAR_SEPARATION:
        return True
    if conversion is None:
        is_apart = factor >= SMALL_FACTOR and separation >= FULL_SEPARATION
        return is_apart and gap.has_spreads_within(SAME_SPREAD)

    is_likely = conversion.is_suggested_by(column) or factor >= LARGE_FACTOR
    if separation >= CLEAR_SEPARATION:
        return gap.has_spreads_within(SIMILAR_SPREAD if is_likely else SAME_SPREAD)
    fits_closely = _measure_misfit(conversion, gap) <= 0.25 + STANDARD_ERRORS * gap.noise
    is_apart = separation >= CLEAR_SEPARATION / 2
    return is_likely and is_apart and fits_closely and gap.has_spreads_within(SAME_SPREAD)


def _compare_temperatures(
    site: str, column: str, own: NumberProfile, others: ProfileSums
) -> Disagreement | None:
    """Try the conversions that have an offset. They change the shape of the logarithms."""
    distance, sites = _find_far_group(own.mean, others.sites, others.means, others.squared_means)
    if not sites:
        return None
    their_spread = (others.deviations - (others.sites - sites) * own.deviation) / sites
    if their_spread <= 0:
        return None
    gap = _Gap(distance, sites, own.deviation, their_spread, _estimate_noise(own, others, sites))
    separation = abs(distance) / gap.spread - gap.noise
    if separation < CLEAR_SEPARATION / 2:
        return None
    for conversion in TEMPERATURES:
        is_named = conversion.is_suggested_by(column)
        if not is_named and (conversion.needs_name or own.has_few_values):
            continue
        scale, offset = _orient(conversion, gap)
        misfit = abs(own.mean * scale + offset - (own.mean + distance)) / their_spread
        is_clear = separation >= CLEAR_SEPARATION
        allowed = 1.5 if is_named and is_clear else 0.5
        if (
            (is_named or is_clear)
            and misfit <= allowed + STANDARD_ERRORS * gap.noise
            and gap.has_spreads_within(SAME_SPREAD if is_named else 1.25, own_factor=scale)
        ):
            return _describe_conversion(site, column, conversion, gap)
    return None


def _orient(conversion: Conversion, gap: _Gap) -> tuple[float, float]:
    """Return the scale and the offset that take this site's values to the others' unit."""
    if gap.distance > 0:
        return conversion.factor, conversion.offset
    return 1 / conversion.factor, -conversion.offset / conversion.factor


def _describe_factor(log_factor: float) -> str:
    factor = float(f"{math.exp(abs(log_factor)):.3g}")
    return f"about {factor:,.10g} times {'smaller' if log_factor > 0 else 'larger'}"


def _describe_conversion(site: str, column: str, conversion: Conversion, gap: _Gap) -> Disagreement:
    units = [conversion.large, conversion.small]
    ours, theirs = units if gap.distance > 0 else reversed(units)
    problem = f"seems to be in {ours}, where other sites have {theirs}"
    if not conversion.offset:
        problem = f"is {_describe_factor(gap.distance)}, like {ours} beside {theirs}"
    scale, offset = _orient(conversion, gap)
    settings = {}
    if scale != 1:
        settings["scale"] = {column: float(f"{scale:.10g}")}
    if offset:
        settings["offset"] = {column: float(f"{offset:.10g}")}
    return Disagreement(
        DisagreementKind.UNITS,
        column,
        problem=problem,
        advice=f"convert it with {' and '.join(settings)}, {_OR_CONFIRM}",
        sites=(site,),
        site_settings=settings,
        is_larger=gap.distance < 0,
        sites_unlike=round(gap.sites),
    )


def choose_sites_to_convert(
    reports: Iterable[Disagreement], sites: Sequence[str]
) -> list[Disagreement]:
    """Of one column's reports, keep those of one side, since both sides may have reported.

    The smaller side converts. If they are equal, the first of the `sites` keeps its unit.
    """
    position = {site: number for number, site in enumerate(sites)}
    sides: dict[bool, list[Disagreement]] = {}
    for report in reports:
        sides.setdefault(report.is_larger, []).append(report)

    def rank(side: list[Disagreement]) -> tuple[int, int]:
        first = min(position[site] for report in side for site in report.sites)
        return max(report.sites_unlike for report in side), first

    chosen = max(sides.values(), key=rank)
    converting = {site for report in chosen for site in report.sites}
    others = tuple(site for site in sites if site not in converting)
    return [replace(report, other_sites=report.other_sites or others) for report in chosen]
