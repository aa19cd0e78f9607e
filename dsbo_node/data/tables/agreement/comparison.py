"""This module compares each site's columns with the total of all sites', in three steps.

1. `total_profile` turns a site's profile into its share of the `ProfileTotals`.
2. `compare_contents` compares the site's profile with the joined totals.
3. `settle_disagreements` decides which sites should change, once all have told what they found.

A run has a merge after the first and the second step. `compare_sites` takes all three, and the
comparison of the headers too, for profiles that are in one process.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from dsbo_node.config.data import TableData
from dsbo_node.data.minimum_row_counts import NO_MINIMUM
from dsbo_node.data.tables.agreement import levels, site_gaps, units
from dsbo_node.data.tables.agreement.classes import ClassComparison, count_labels
from dsbo_node.data.tables.agreement.headers import HeaderComparison, outline_table
from dsbo_node.data.tables.agreement.profiles import TableProfile
from dsbo_node.data.tables.name_normalisation import normalise_name
from dsbo_node.summaries.base import join_all
from dsbo_node.summaries.table_disagreements import Disagreement, DisagreementKind, Disagreements
from dsbo_node.summaries.tables import LabelCounts, ProfileTotals

# A site counts as otherwise alike if it is so in at least this many columns.
FEWEST_ALIKE_COLUMNS = 2
# `data.differs` excuses a column from these, and from all comparison of its contents.
_CONFIRMABLE = (DisagreementKind.WRITTEN_UNITS, DisagreementKind.CLOCKS)


def compare_sites(profiles: Sequence[TableProfile], settings: TableData) -> list[Disagreement]:
    """Return all that a run would refuse about tables with these profiles."""
    outline = join_all(outline_table(profile, NO_MINIMUM) for profile in profiles)
    headers = HeaderComparison(outline, settings)
    kinds = find_compared_kinds(headers, settings)
    totals = join_all(total_profile(profile, kinds) for profile in profiles)

    found = [
        *headers.find_unknown_ignored_names(),
        *headers.find_mixed_kinds(),
        *headers.find_mixed_units(),
        *headers.find_excess_levels(),
    ]
    for profile in profiles:
        found += headers.compare_names(profile)
        found += headers.compare_clocks(profile)
        found += compare_contents(profile, totals, settings)

    target = normalise_name(settings.target)
    if kinds.get(target) == "text":
        labels = LabelCounts()
        for profile in profiles:
            if (column := profile.columns.get(target)) and column.levels:
                labels = labels.join(count_labels(profile.site, column.levels))
        found += ClassComparison(labels, outline.header.columns[target].name).find_mistakes()
    return settle_disagreements(found, [profile.site for profile in profiles], settings)


def find_compared_kinds(headers: HeaderComparison, settings: TableData) -> dict[str, str]:
    """Return the kinds of the columns whose contents are compared."""
    excused = set(map(normalise_name, [*settings.differs, *settings.levels, *settings.ignore]))
    if settings.models_rates:  # A number of events has no unit.
        excused.add(normalise_name(settings.target))
    return {name: kind for name, kind in headers.kinds.items() if name not in excused}


def total_profile(profile: TableProfile, kinds: Mapping[str, str]) -> ProfileTotals:
    """Return a site's share of the totals. A column that is constant there has no part in it."""
    totals = ProfileTotals()
    for name, column in profile.columns.items():
        kind = kinds.get(name)
        if kind == "numbers" and column.numbers and column.numbers.log_deviation:
            totals.numbers[name] = site_gaps.sum_profile(column.numbers)
        elif kind == "text" and (groups := levels.group_levels(column)):
            totals.levels[name] = groups
    return totals


def compare_contents(
    profile: TableProfile, totals: ProfileTotals, settings: TableData
) -> Iterator[Disagreement]:
    """Yield the columns in which a site disagrees with totals that include its own share."""
    numbers = {}
    for name, column in profile.columns.items():
        if name in totals.numbers and column.numbers and column.numbers.log_deviation:
            others = site_gaps.subtract_profile(totals.numbers[name], column.numbers)
            numbers[column.name] = column.numbers, others
        elif name in totals.levels:
            is_target = name == normalise_name(settings.target)
            if found := levels.compare_levels(profile.site, column, totals.levels[name], is_target):
                yield found

    unlike = [name for name, pair in numbers.items() if not site_gaps.is_like_the_others(*pair)]
    is_only_difference = len(unlike) == 1 and len(numbers) > FEWEST_ALIKE_COLUMNS
    for name in unlike:
        if found := units.compare_units(
            profile.site,
            name,
            *numbers[name],
            is_only_difference=is_only_difference,
            is_duration=normalise_name(name) == normalise_name(settings.duration or ""),
        ):
            yield found


def settle_disagreements(
    reports: Iterable[Disagreement], sites: Sequence[str], settings: TableData
) -> list[Disagreement]:
    """Turn all sites' reports into the list that the user sees, with one fix for each fault."""
    confirmed = set(map(normalise_name, settings.differs))
    settled, classes = [], []
    by_column: dict[str, list[Disagreement]] = {}
    for report in Disagreements.gather(reports).found:
        if report.kind in _CONFIRMABLE and normalise_name(report.column) in confirmed:
            continue
        if report.kind is DisagreementKind.UNITS:
            by_column.setdefault(normalise_name(report.column), []).append(report)
        elif report.kind is DisagreementKind.CLASSES:
            classes.append(report)
        else:
            settled.append(report)
    # A comparison of the values says more than the written units do, since it has the factor.
    settled = [
        report
        for report in settled
        if report.kind is not DisagreementKind.WRITTEN_UNITS
        or normalise_name(report.column) not in by_column
    ]
    for column_reports in by_column.values():
        settled += units.choose_sites_to_convert(column_reports, sites)
    # A mistake in the classes' spelling explains why a site shares no class with the others.
    return settled + ([report for report in classes if not report.sites] or classes)
