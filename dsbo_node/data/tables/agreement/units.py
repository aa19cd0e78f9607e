"""This module tells a column in other units from one in which the sites merely differ.

A change of units moves all values by one factor, and so keeps the shape of their logarithms. Real
differences seldom do that, and seldom take a site's values clear of the others'. So a column is
suspected if its values lie several deviations from the others' and have the same relative spread.

Values that overlap are suspected only if a known conversion fits closely and there is a further
hint: the column's name suggests the conversion, the factor is large, or the site is like the others
in all its other columns. A factor of 2.2 alone is none, since house prices differ by that too.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from dsbo_node.data.tables.agreement.profiles import NumberProfile
from dsbo_node.data.tables.agreement.site_gaps import Gap, measure_linear_gap, measure_log_gap
from dsbo_node.data.tables.agreement.unit_conversions import (
    DURATION_SCALINGS,
    SCALINGS,
    TEMPERATURES,
    Conversion,
)
from dsbo_node.summaries.table_disagreements import Disagreement, DisagreementKind
from dsbo_node.summaries.tables import ProfileSums

# Two groups of values that are so many deviations apart hardly overlap, and then not at all.
CLEAR_SEPARATION, FULL_SEPARATION = 2.5, 4.0
# These are the ratios between two relative spreads that count as the same, and as similar.
SAME_SPREAD, SIMILAR_SPREAD = 1.5, 2.5
# Real sites often differ by less than a small factor, seldom by a large one, and hardly ever by a
# huge one.
SMALL_FACTOR, LARGE_FACTOR, HUGE_FACTOR = 4, 8, 30
# Sites that record alike usually lie within a close distance of each other, and nearly always
# within a loose one. Both are in deviations.
CLOSE_FIT, USUAL_FIT, LOOSE_FIT = 0.25, 0.75, 2.0
# Codes and grades are taken to have at least this deviation of logarithms, since the step from 1
# to 2 is no doubling of any quantity.
LEAST_SPREAD_OF_CODES = 0.4

_OR_CONFIRM = "or list it under data.differs if the sites really differ so much"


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


def compare_units(
    site: str,
    column: str,
    own: NumberProfile,
    others: ProfileSums,
    *,
    is_only_difference: bool,
    is_duration: bool,
) -> Disagreement | None:
    """Return a disagreement if at least about half of all sites seem to use another unit.

    `is_only_difference` says that the site has other columns, and is like the others in them all.
    """
    linear, gap = measure_linear_gap(own, others), measure_log_gap(own, others)
    temperature = linear and _find_temperature(column, own, linear)
    known = DURATION_SCALINGS if is_duration else SCALINGS
    scalings = _rank_scalings(known, column, own, gap, is_only_difference) if gap else []
    is_scaled = gap and _is_suspicious(column, own, gap, scalings, is_only_difference)
    rivals = scalings if is_scaled else []
    if linear and temperature and _fits_better(temperature, rivals, column, own, linear):
        return _describe_conversion(site, column, [temperature], linear)
    if not gap or not is_scaled:
        return None
    if scalings:
        return _describe_conversion(site, column, scalings, gap)
    return Disagreement(
        DisagreementKind.UNITS,
        column,
        problem=f"is {_describe_factor(gap)}, which fits no conversion that dsbo knows",
        advice=f"if it is in another unit, give the exact factor under scale, {_OR_CONFIRM}",
        sites=(site,),
        site_settings={"scale": {column: float(f"{math.exp(gap.distance):.3g}")}},
        is_larger=gap.distance < 0,
        sites_unlike=round(gap.sites),
    )


def _measure_log_misfit(conversion: Conversion, gap: Gap) -> float:
    """Return how many deviations the sites' logarithms would be apart after the conversion."""
    return abs(abs(gap.distance) - math.log(conversion.factor)) / gap.spread


def _rank_scalings(
    known: Sequence[Conversion], column: str, own: NumberProfile, gap: Gap, is_only_difference: bool
) -> list[Conversion]:
    """Return the likeliest conversion that would bring the sites together, and its close rivals."""
    if abs(gap.distance) < math.log(1.4):
        return []
    in_large_unit = math.exp(own.log_mean + min(gap.distance, 0))
    real_difference = CLOSE_FIT / 4 if is_only_difference else CLOSE_FIT
    log_odds = {}
    for conversion in known:
        is_named = conversion.is_suggested_by(column)
        if conversion.needs_name and not is_named:
            continue
        # Sites may differ besides. Much of that is believed where no other factor could be meant.
        allowed = LOOSE_FIT if is_named or conversion.factor >= 1000 else USUAL_FIT
        misfit = _measure_log_misfit(conversion, gap)
        explains_most = misfit * gap.spread <= math.log(conversion.factor) / 3
        if explains_most and gap.is_within(misfit, allowed):
            is_round = math.log10(conversion.factor).is_integer()
            prior = 8 * is_named + 1.5 * conversion.is_usual(in_large_unit) + 0.5 * is_round
            log_odds[conversion] = prior - misfit**2 / (2 * (real_difference**2 + gap.noise**2))
    ranked = sorted(log_odds, key=lambda conversion: -log_odds[conversion])
    return [conversion for conversion in ranked if log_odds[conversion] > log_odds[ranked[0]] - 4]


def _is_suspicious(
    column: str,
    own: NumberProfile,
    gap: Gap,
    scalings: Sequence[Conversion],
    is_only_difference: bool,
) -> bool:
    """Say whether a gap between logarithms is likelier to come from units than from the rows."""
    factor = math.exp(abs(gap.distance))
    separation = gap.measure_separation(LEAST_SPREAD_OF_CODES if own.has_few_values else 0)
    if factor >= HUGE_FACTOR and separation >= CLEAR_SEPARATION:
        return True
    if factor >= LARGE_FACTOR and separation >= 2 * FULL_SEPARATION:
        return True
    if not scalings:
        is_apart = factor >= SMALL_FACTOR and separation >= FULL_SEPARATION
        return is_apart and gap.has_spreads_within(SAME_SPREAD)

    # Small sites are alike in most columns by chance, so there it is no hint.
    is_alone = is_only_difference and gap.noise < 0.12 and not own.has_few_values
    hints = scalings[0].is_suggested_by(column) + (factor >= LARGE_FACTOR) + is_alone
    if separation >= CLEAR_SEPARATION:
        return gap.has_spreads_within(SIMILAR_SPREAD if hints else SAME_SPREAD)
    fits_closely = gap.is_within(_measure_log_misfit(scalings[0], gap), CLOSE_FIT)
    is_apart = separation >= CLEAR_SEPARATION / (1 + 1.5 * hints)
    return is_apart and fits_closely and gap.has_spreads_within(SAME_SPREAD)


def _find_temperature(column: str, own: NumberProfile, gap: Gap) -> Conversion | None:
    """Try the conversions that have an offset. They change the shape of the logarithms."""
    separation = gap.measure_separation()
    if separation < CLEAR_SEPARATION / 2:
        return None
    is_clear = separation >= CLEAR_SEPARATION
    for conversion in TEMPERATURES:
        misfit, (scale, _) = _measure_misfit(conversion, own, gap), _orient(conversion, gap)
        if conversion.is_suggested_by(column):
            is_near = gap.is_within(misfit, LOOSE_FIT if is_clear else USUAL_FIT)
            if is_near and gap.has_spreads_within(
                SIMILAR_SPREAD if is_clear else SAME_SPREAD, scale
            ):
                return conversion
        elif separation >= 0.75 * CLEAR_SEPARATION and not (
            conversion.needs_name or own.has_few_values
        ):
            # Cold weather overlaps on the two scales, so there both moments must fit more closely.
            is_near = gap.is_within(misfit, 2 * CLOSE_FIT if is_clear else CLOSE_FIT / 2)
            if is_near and gap.has_spreads_within(1.25 if is_clear else 1.1, scale):
                return conversion
    return None


def _fits_better(
    temperature: Conversion,
    scalings: Sequence[Conversion],
    column: str,
    own: NumberProfile,
    gap: Gap,
) -> bool:
    """Choose between an offset and a plain factor: 70 °C are 158 °F, and 70 kg are 154 pounds."""
    if not scalings or temperature.is_suggested_by(column):
        return True
    is_usual = temperature.is_usual(own.mean + min(gap.distance, 0))
    if scalings[0].is_suggested_by(column) or not is_usual:
        return False
    return _measure_misfit(temperature, own, gap) < _measure_misfit(scalings[0], own, gap)


def _measure_misfit(conversion: Conversion, own: NumberProfile, gap: Gap) -> float:
    """Return how many deviations the sites' means would be apart after the conversion."""
    scale, offset = _orient(conversion, gap)
    return abs(own.mean * scale + offset - (own.mean + gap.distance)) / gap.their_spread


def _orient(conversion: Conversion, gap: Gap) -> tuple[float, float]:
    """Return the scale and the offset that take this site's values to the others' unit."""
    if gap.distance > 0:
        return conversion.factor, conversion.offset
    return 1 / conversion.factor, -conversion.offset / conversion.factor


def _describe_factor(gap: Gap) -> str:
    factor = float(f"{math.exp(abs(gap.distance)):.3g}")
    return f"about {factor:,.10g} times {'smaller' if gap.distance > 0 else 'larger'}"


def _describe_conversion(
    site: str, column: str, conversions: Sequence[Conversion], gap: Gap
) -> Disagreement:
    """Suggest the first of the conversions, and name the factors of the others."""
    best = conversions[0]
    ours, theirs = (best.large, best.small) if gap.distance > 0 else (best.small, best.large)
    if best.offset:
        problem = f"seems to be in {ours}, where other sites have {theirs}"
    else:
        problem = f"is {_describe_factor(gap)}, like {ours} beside {theirs}"
    if rivals := sorted({round(each.factor, 3) for each in conversions} - {round(best.factor, 3)}):
        problem += f", though a factor of {' or '.join(f'{x:g}' for x in rivals)} would fit too"
    scale, offset = _orient(best, gap)
    settings = {}
    if scale != 1:
        settings["scale"] = {column: float(f"{scale:.10g}")}
    if offset:
        settings["offset"] = {column: float(f"{offset:.10g}")}
    return Disagreement(
        DisagreementKind.UNITS,
        column,
        problem=problem,
        advice=f"check its unit and convert it with {' and '.join(settings)}, {_OR_CONFIRM}",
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
