"""Private sites agree on a table's encoder from its header, and from noised levels and moments."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from dsbo_node.common.errors import SettingError, join_limited, suggest_choice
from dsbo_node.common.run_warnings import RunWarning, WarningKind
from dsbo_node.common.size_limits import MAX_FEATURES
from dsbo_node.config.data import TableData
from dsbo_node.config.privacy import PrivacySettings
from dsbo_node.data.event_rates import EventRates
from dsbo_node.data.minimum_row_counts import MIN_ROWS, NO_MINIMUM
from dsbo_node.data.tables.agreement import comparison, measuring, stored_encoder
from dsbo_node.data.tables.agreement.headers import HeaderComparison, outline_table
from dsbo_node.data.tables.agreement.profiles import ColumnProfile, TableProfile
from dsbo_node.data.tables.agreement.protocol import AgreementInputs, TableAgreement
from dsbo_node.data.tables.agreement.site_levels import to_levels
from dsbo_node.data.tables.agreement.units import estimate_profile
from dsbo_node.data.tables.columns.column_types import CategoricalColumn, as_numbers
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.encoding.column_encoders import CategoryEncoder
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder
from dsbo_node.data.tables.issues import describe_owner
from dsbo_node.data.tables.name_normalisation import normalise_name
from dsbo_node.privacy.budget import PrivacyBudget
from dsbo_node.privacy.setup import event_rates
from dsbo_node.privacy.setup.coverage import NotCoveredError
from dsbo_node.privacy.setup.table_bounds import (
    blank_likely_markers,
    estimate_ordinary_range,
    may_have_tail,
)
from dsbo_node.privacy.setup.table_levels import release_levels
from dsbo_node.privacy.setup.table_moments import count_rows_needed, release_moments
from dsbo_node.summaries.table_outlines import ColumnOutline, TableHeader, TableOutline
from dsbo_node.summaries.table_statistics import (
    ColumnStatistics,
    NumberStatistics,
    read_number_sums,
    sum_numbers,
)
from dsbo_node.summaries.tables import NoisedTableContents, SitesWithNoisedMoments

# Sites' estimates of one constant may differ by this share of it, so less is no real spread.
SMALLEST_SPREAD = 1e-4


class PrivateTableRelease:
    """This `TableRelease` lets no row decide more than its own share of a noised count."""

    protects_each_row = True

    def __init__(self, settings: PrivacySettings, budgets: Mapping[str, PrivacyBudget]) -> None:
        self._settings = settings
        self._budgets = budgets

    def require_valid_settings(self, settings: TableData) -> None:
        _require_declared_levels(settings)

    def build_agreement(self, inputs: AgreementInputs) -> "PrivateAgreement":
        return PrivateAgreement(inputs, self._settings, self._budgets)


class PrivateAgreement(TableAgreement):
    """In this agreement, only the columns' names and kinds are sent as they are.

    Sites are compared by what they have released with noise, so no exact row decides a refusal.
    """

    def __init__(
        self,
        inputs: AgreementInputs,
        settings: PrivacySettings,
        budgets: Mapping[str, PrivacyBudget],
    ) -> None:
        super().__init__(inputs)
        if any(table.indexed is not None for table in inputs.tables.values()):
            raise NotCoveredError("LIBSVM files; give a dense table")
        self._budgets = budgets
        self._ranges = {normalise_name(name): ends for name, ends in settings.ranges.items()}

    def fit_encoder(self) -> TableEncoder:
        """Agree on the encoder. What public facts rule out is refused before anything is spent."""
        _require_declared_levels(self._settings)
        headers = self._agree_on_headers()
        measured = self._find_columns_to_measure(headers)
        needing_scales = [name for name in measured if self._is_scaled(name, headers)]
        self._require_enough_rows([*map(headers.spell, needing_scales)], len(measured))

        released = [self._release_contents(site, headers, measured) for site in self._training]
        contents = self._merge_all(own for _, own in released)
        profiles = [profile for profile, _ in released]
        self._refuse(self._share(self._compare_contents(profiles, contents.profiles)))

        # A column that is used as it is needs no statistics, so it stays if the noise hides them.
        numbers = dict.fromkeys(measured, NumberStatistics(count=1))
        numbers |= read_number_sums(contents.numbers)
        for name, (low, high) in self._ranges.items():
            # Nothing is released about such a column, so it is taken to have gaps.
            variance = ((high - low) / 4) ** 2
            numbers[name] = NumberStatistics(1, (low + high) / 2, variance, missing=MIN_ROWS)
        columns = self._gather_statistics(headers, contents.levels, numbers)
        for name, column in columns.items():
            if measuring.may_be_wild(name, self._settings) and _has_spread(column.numbers):
                ends = estimate_ordinary_range(column.numbers, column.kind, self._ranges.get(name))
                own = column.numbers
                if may_have_tail(own):
                    # The far end of such a tail may be real, so a feature must mark it.
                    own = replace(own, missing=max(own.missing, MIN_ROWS))
                columns[name] = replace(column, numbers=own, ordinary_range=ends)
        target = columns.pop(self._target)
        duration = columns.pop(self._duration) if self._duration else None
        hidden = [name for name in needing_scales if not _has_spread(numbers[name])]
        if self._target in hidden:
            raise _ask_for_ranges(
                f"so few values of the target '{target.name}' differ that the noise hides its "
                "scale",
                target.name,
            )
        unscaled = [columns.pop(name) for name in hidden]
        self._warn_of_identifiers(headers)
        self._warn_of_hidden_columns(unscaled, columns.values())

        rates = self._agree_on_rates(target, duration) if self._settings.models_rates else None
        encoder = TableEncoder.fit(list(columns.values()), target, self._settings, duration, rates)
        width = len(encoder.feature_names)
        if not 0 < width <= MAX_FEATURES:
            raise SettingError(
                "privacy",
                f"the columns give {width:,} features; list their levels under data.levels, and "
                "their ranges under privacy.ranges",
                public=True,
            )
        return encoder

    def agree_on_sources(self) -> CategoryEncoder:
        """Return the sources that the run file lists. None is sent."""
        _require_declared_levels(self._settings)
        self._require_named_sources()
        name = self._settings.source or ""
        return CategoryEncoder(name, list(self._declared[normalise_name(name)]))

    def _check_columns_against(self, encoder: TableEncoder, whose: str, setting: str) -> None:
        """Compare only names and kinds, since these sites release nothing about their values.

        No column counts as new, since an encoder leaves out those that the noise has hidden.
        """
        headers = self._agree_on_headers(encoder)
        stored_encoder.require_same_columns(headers, encoder, whose, setting, allows_new=True)

    def _agree_on_headers(self, stored: TableEncoder | None = None) -> HeaderComparison:
        """Agree only on names and kinds. No counts are known, and any date may have an hour."""
        files, own = [], [TableHeader({}, most_rows=self._count_most_rows())]
        for (site, split), table in self._inputs.tables.items():
            files.append(self._profile_header(describe_owner(site, split), table))
            own.append(outline_table(files[-1], NO_MINIMUM, is_train=split == "train").header)
        header = self._merge_all(own)
        unknown = dict.fromkeys(header.columns, ColumnOutline(is_yes_or_no=False, has_hours=True))
        return self._compare_headers(TableOutline(header, unknown), files, stored)

    def _profile_header(self, owner: str, table: TypedTable) -> TableProfile:
        """Keep a file's names and kinds. Codes count as text, since no count may decide that."""
        columns = measuring.list_columns(table, self._settings)
        profile = measuring.profile_columns(owner, table, columns, self._settings, NO_MINIMUM)
        public = {
            name: ColumnProfile(
                column.name,
                "text" if column.kind == "codes" else column.kind,
                is_identifier=column.is_identifier,
            )
            for name, column in profile.columns.items()
        }
        return replace(profile, columns=public)

    def _find_columns_to_measure(self, headers: HeaderComparison) -> list[str]:
        """Return the numeric columns for which the run file gives neither a range nor levels."""
        numeric = [name for name, kind in headers.kinds.items() if kind != "text"]
        if unknown := sorted(self._ranges.keys() - {*numeric, *headers.identifiers}):
            fix = suggest_choice(unknown[0], numeric)
            raise SettingError(
                f"privacy.ranges.{unknown[0]}", f"no such numeric column; {fix}", public=True
            )
        return sorted(set(numeric) - self._ranges.keys() - self._declared.keys())

    def _is_scaled(self, name: str, headers: HeaderComparison) -> bool:
        """Say whether a numeric column is standardised. Times and a regression's target are."""
        if self._settings.models_rates and name in (self._target, self._duration):
            return False
        is_time = headers.kinds[name] != "numbers"
        return self._settings.standardize or is_time or name == self._target

    def _agree_on_rates(
        self, target: ColumnStatistics, duration: ColumnStatistics | None
    ) -> EventRates:
        """Estimate the usual rates. A declared range stands in for what the noise hides."""
        task = self._settings.task
        total = self._merge_all(
            event_rates.release_event_histograms(self._budgets[site], *self._read_events(part))
            for site, part in self._training.items()
        )
        mean_events = event_rates.estimate_mean_events(total, task)
        if mean_events is None:
            mean_events = sum(self._require_range(target)) / 2
        durations = np.ones(1)
        if duration:
            shares = (np.arange(100) + 0.5) / 100
            measured = event_rates.estimate_duration_quantiles(total, shares)
            if measured is None:
                measured = np.interp(shares, [0, 1], self._require_range(duration))
            durations = measured
        return event_rates.build_constant_rates(task, mean_events, total.rows, durations)

    def _require_range(self, column: ColumnStatistics) -> tuple[float, float]:
        """Return the declared range of a column that holds no negative values."""
        low, high = self._ranges.get(normalise_name(column.name), (0.0, 0.0))
        if high <= 0:
            cause = f"there are so few rows that the noise hides the size of '{column.name}'"
            raise _ask_for_ranges(cause, column.name)
        return max(low, 0.0), high

    def _require_enough_rows(self, names: Sequence[str], measured: int) -> None:
        """Refuse the run unless some site can find these columns' scales through its noise."""
        if not names:
            return
        needed = {site: count_rows_needed(self._budgets[site], measured) for site in self._training}
        own = sum(len(part.rows) >= needed[site] for site, part in self._training.items())
        if not self._inputs.merge(SitesWithNoisedMoments(own)).sites:
            raise _ask_for_ranges(
                f"finding the scale of {join_limited(map(repr, names))} takes "
                f"{min(needed.values()):,} training rows at one site, and none has so many",
                names[0],
            )

    def _release_contents(
        self, site: str, headers: HeaderComparison, measured: Sequence[str]
    ) -> tuple[TableProfile, NoisedTableContents]:
        """Release a site's levels and moments, and make its profile from those alone."""
        budget, table, rows = (
            self._budgets[site],
            self._training[site].table,
            self._training[site].rows,
        )
        columns = measuring.list_columns(table, self._settings)
        categorical = {
            name: column
            for name in sorted(headers.kinds.keys() - self._declared.keys())
            if headers.kinds[name] == "text"
            if isinstance(column := columns[name], CategoricalColumn)
        }
        levels = release_levels(budget, categorical, rows)
        numbers = {}
        if measured and len(rows) >= count_rows_needed(budget, len(measured)):
            values = {name: as_numbers(columns[name])[rows] for name in measured}
            for name in measured:
                if measuring.may_be_wild(name, self._settings):
                    values[name] = blank_likely_markers(values[name], headers.kinds[name])
            numbers = release_moments(budget, values)

        profile = TableProfile(site, {})
        if self._compares_sites and not self._settings.media:
            for name, names in levels.items():
                profile.columns[name] = ColumnProfile.of_levels(headers.spell(name), names)
            for name, noised in numbers.items():
                estimate = estimate_profile(noised.mean, noised.deviation)
                profile.columns[name] = ColumnProfile(
                    headers.spell(name), "numbers", numbers=estimate
                )
        compared = comparison.find_compared_kinds(headers, self._settings)
        return profile, NoisedTableContents(
            levels={name: to_levels(names) for name, names in levels.items()},
            numbers=sum_numbers(numbers),
            profiles=comparison.total_profile(profile, compared),
        )

    def _warn_of_hidden_columns(
        self, unscaled: Sequence[ColumnStatistics], kept: Iterable[ColumnStatistics]
    ) -> None:
        if unscaled:
            names = join_limited(repr(column.name) for column in unscaled)
            message = (
                f"under privacy, too few rows differ in {names} for the noise to show a scale, so "
                "the model goes without; give [lowest, highest] under privacy.ranges"
            )
            self._inputs.warn(RunWarning(WarningKind.HIDDEN_SCALES, message))
        if empty := [repr(each.name) for each in kept if each.kind == "text" and not each.levels]:
            message = (
                f"under privacy, no level of {join_limited(empty)} has enough rows to be sent, so "
                "the model goes without; list the levels under data.levels"
            )
            self._inputs.warn(RunWarning(WarningKind.HIDDEN_LEVELS, message))


def _require_declared_levels(settings: TableData) -> None:
    """Refuse a run whose file does not list its classes and sources.

    The noise would hide a rare one, and the model could then never predict it.
    """
    declared = {normalise_name(name) for name in settings.levels}
    needed = []
    if not settings.has_numeric_target:
        needed.append(("classes", settings.target))
    if settings.source:
        needed.append(("sources", settings.source))
    for what, name in needed:
        if normalise_name(name) not in declared:
            raise SettingError(
                "data.levels",
                f"under privacy, sites do not tell each other their {what}, so list all that "
                f"'{name}' has at any site, as in levels: {{{name}: [first, second]}}",
                public=True,
            )


def _has_spread(numbers: NumberStatistics) -> bool:
    return numbers.deviation > SMALLEST_SPREAD * abs(numbers.mean)


def _ask_for_ranges(cause: str, example: str) -> SettingError:
    return SettingError(
        "privacy.ranges",
        f"under privacy, {cause}; give each range, as in ranges: {{{example}: [lowest, highest]}}",
        public=True,
    )
