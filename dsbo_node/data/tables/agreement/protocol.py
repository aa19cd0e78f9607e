"""This module has the steps that the exact and the private agreement share.

`TableAgreement` has two subclasses: `ExactAgreement` in `exact_protocol`, and `PrivateAgreement` in
`privacy.setup.table_agreement`. To add a statistic of a table's columns:

1. Add it to `TableContents` in `summaries.tables`, and its noised form to `NoisedTableContents`.
2. Compute it in both subclasses. The exact one must follow the rule for small numbers, in
   `data.minimum_row_counts`: it sends no number that comes from fewer than `min_rows` rows, which
   holds for each bin of a histogram too. The private one must pay for a new kind of release, as
   `privacy.planning` describes.
3. Pass it to the encoder in `ColumnStatistics`. A resumed run keeps its stored encoder, and so goes
   without the statistic.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from dsbo_node.common.errors import DataError, SettingError, join_limited
from dsbo_node.common.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.config.data import TableData
from dsbo_node.config.run import Run
from dsbo_node.data.tables import yes_no
from dsbo_node.data.tables.agreement import comparison, stored_encoder
from dsbo_node.data.tables.agreement.headers import HeaderComparison
from dsbo_node.data.tables.agreement.profiles import TableProfile
from dsbo_node.data.tables.agreement.refusal import build_refusal
from dsbo_node.data.tables.columns.column_types import Numbers, as_numbers
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.encoding.column_encoders import CategoryEncoder
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder
from dsbo_node.data.tables.encoding.unusable_cells import describe_unseen_levels
from dsbo_node.data.tables.issues import FileKey
from dsbo_node.data.tables.loader import TableLoader
from dsbo_node.data.tables.name_normalisation import clean_level, normalise_name, unify_levels
from dsbo_node.data.tables.splits.site_splits import SiteSplits, TableRows
from dsbo_node.summaries.base import MergeFunction, SummaryT, join_all
from dsbo_node.summaries.maximum import Maximum
from dsbo_node.summaries.table_disagreements import Disagreement, Disagreements
from dsbo_node.summaries.table_outlines import TableOutline
from dsbo_node.summaries.table_statistics import ColumnStatistics, NumberStatistics
from dsbo_node.summaries.tables import Levels, ProfileTotals


@dataclass(frozen=True)
class AgreementInputs:
    """This is what one process brings to an agreement.

    Attributes:
        tables: The files of the held sites that take part.
        sites: Those sites' splits.
        members: The names of all sites that take part, also in other processes.
        min_rows: The fewest rows of which a site may send an exact statistic.
        checked_sites: The sites whose files the run has accepted already.
    """

    run: Run
    loader: TableLoader
    tables: dict[FileKey, TypedTable]
    sites: Sequence[SiteSplits]
    members: Collection[str]
    merge: MergeFunction
    warn: Warn
    min_rows: int
    checked_sites: Collection[str]

    @property
    def settings(self) -> TableData:
        assert isinstance(self.run.data, TableData)
        return self.run.data


class TableRelease(Protocol):
    """This is the part of a release policy that decides what a site tells of its tables.

    It releases no statistic itself. The `TableAgreement` that it builds does.
    """

    @property
    def protects_each_row(self) -> bool:
        """This says whether no single row may decide what other sites can see.

        A column is then not refused for its number of levels, which one row could tip, and no
        row decides how other rows' values are clipped.
        """

    def require_valid_settings(self, settings: TableData) -> None:
        """Refuse settings under which a new run could not agree on an encoder."""

    def build_agreement(self, inputs: AgreementInputs) -> "TableAgreement":
        """Return the agreement that releases the tables' statistics."""


class TableAgreement(ABC):
    """In an agreement, all sites make the same merges, and so come to the same encoder or error.

    The subclasses decide which statistics leave a site. This class sends only disagreements.
    """

    def __init__(self, inputs: AgreementInputs) -> None:
        self._inputs = inputs
        self._settings = settings = inputs.settings
        self._target = normalise_name(settings.target)
        self._duration = normalise_name(settings.duration) if settings.duration else None
        self._declared = {
            normalise_name(name): tuple(map(clean_level, levels))
            for name, levels in settings.levels.items()
        }
        if settings.models_rates:  # Events are numbers, even if 0 and 1 are listed as their levels.
            self._declared.pop(self._target, None)
        self._training = {site.agent.name: site.parts["train"] for site in inputs.sites}
        self._unchecked_sites = self._training.keys() - set(inputs.checked_sites)
        # Rows that are dealt out of one file were all recorded alike, unless they go by their site.
        self._compares_sites = not settings.train or settings.partition == "by-column"
        if inputs.run.fold:  # The whole run has compared the sites, on more rows.
            self._unchecked_sites, self._compares_sites = set(), False

    @abstractmethod
    def fit_encoder(self) -> TableEncoder:
        """Compare the sites, and fit the encoder of a run that has none yet."""

    @abstractmethod
    def agree_on_sources(self) -> CategoryEncoder:
        """Agree on the values of the `source` column."""

    @abstractmethod
    def _check_columns_against(self, encoder: TableEncoder, whose: str, setting: str) -> None:
        """Compare the files' columns with a stored encoder's, as far as the release allows."""

    def check_against(self, encoder: TableEncoder, is_warm_start: bool) -> None:
        """Refuse files that do not fit an earlier run's encoder, or that of this run's first round.

        No level is sent, and a new one counts as in `predict`.
        """
        whose = "the earlier run" if is_warm_start else "the run's first round"
        setting = "init_from" if is_warm_start else "topology.nodes"
        stored_encoder.require_same_task(self._settings, encoder, whose, setting)
        self._check_columns_against(encoder, whose, setting)
        for (site, _), table in self._inputs.tables.items():
            stored_encoder.require_known_classes(table, encoder, whose)
            if site in self._unchecked_sites or (site is None and self._unchecked_sites):
                for message in describe_unseen_levels(encoder.find_unseen_levels(table)):
                    self._inputs.warn(RunWarning(WarningKind.UNSEEN_LEVELS, message, site))

    def check_sources_against(self, first: CategoryEncoder) -> None:
        """Refuse sources that the run's first round did not have."""
        if new := [name for name in self.agree_on_sources().levels if name not in first.levels]:
            raise SettingError(
                "data.source",
                f"no site had rows from {join_limited(map(repr, new))} in the run's first round, "
                "so x has no weight for them; start the run with such a site",
            )

    def _require_named_sources(self) -> None:
        for part in self._training.values():
            assert part.table.sources
            if (empty := part.table.sources.codes[part.rows] < 0).any():
                row, name = part.table.row_numbers[part.rows[empty.argmax()]], self._settings.source
                raise DataError(f"{part.table.label}, row {row}, column '{name}': name a source")

    def _read_events(self, part: TableRows) -> tuple[Numbers, Numbers]:
        """Return the events and the durations of these rows. Without a `duration`, each has 1."""
        assert part.table.target is not None
        events = as_numbers(part.table.target)[part.rows]
        if self._duration is None:
            return events, np.ones(len(events))
        return events, as_numbers(part.table.feature(self._duration))[part.rows]

    def _merge_all(self, summaries: Iterable[SummaryT]) -> SummaryT:
        return self._inputs.merge(join_all(summaries))

    def _count_most_rows(self) -> Maximum:
        parts = (part for site in self._inputs.sites for part in site.parts.values())
        return Maximum.of(max(len(part.rows) for part in parts))

    def _compare_headers(
        self,
        outline: TableOutline,
        files: Iterable[TableProfile],
        stored: TableEncoder | None = None,
    ) -> HeaderComparison:
        """Refuse files whose columns differ in their names or kinds. All sites have the outline."""
        stored_kinds = stored_encoder.list_kinds(stored) if stored else {}
        headers = HeaderComparison(outline, self._settings, stored_kinds)
        found = list(headers.find_mixed_kinds())
        if not stored:
            found += [*headers.find_unknown_ignored_names(), *headers.find_excess_levels()]
        if headers.has_partial_columns:
            found += self._share(each for file in files for each in headers.compare_names(file))
        self._refuse(found)
        return headers

    def _compare_contents(
        self, profiles: Iterable[TableProfile], totals: ProfileTotals
    ) -> Iterator[Disagreement]:
        for profile in profiles:
            if profile.site in self._unchecked_sites:
                yield from comparison.compare_contents(profile, totals, self._settings)

    def _share(self, own: Iterable[Disagreement]) -> tuple[Disagreement, ...]:
        """Tell the other sites what the held ones have found, and return what all have found."""
        return self._inputs.merge(Disagreements.gather(own)).found

    def _refuse(self, reports: Iterable[Disagreement]) -> None:
        """Raise the error for these disagreements, unless none of them stands."""
        if not (reports := list(reports)):
            return
        members = set(self._inputs.members)
        in_order = [name for name in self._inputs.run.topology.nodes if name in members]
        in_order += sorted(members.difference(in_order))
        settled = comparison.settle_disagreements(reports, in_order, self._settings)
        if refusal := build_refusal(settled, self._settings, self._inputs.loader):
            raise refusal

    def _gather_statistics(
        self,
        headers: HeaderComparison,
        levels: Mapping[str, Levels],
        numbers: Mapping[str, NumberStatistics],
    ) -> dict[str, ColumnStatistics]:
        """Put together what the sites have agreed on about each column, for the encoder."""
        columns = {}
        for name, kind in headers.kinds.items():
            spelling, outline = headers.spell(name), headers.outline.columns[name]
            if name in self._declared:
                columns[name] = ColumnStatistics(spelling, "text", self._declared[name])
            elif kind == "text":
                sent = levels.get(name, Levels())
                unified = unify_levels(sent.names, sent.has_look_alike_codes)
                columns[name] = ColumnStatistics(spelling, kind, (*yes_no.drop_synonyms(unified),))
            else:
                ends = headers.outline.ranges.get(name)
                columns[name] = ColumnStatistics(
                    spelling,
                    kind,
                    numbers=numbers.get(name, NumberStatistics()),
                    has_hours=outline.has_hours,
                    ordinary_range=(ends.low, ends.high, ends.reach) if ends else None,
                )
        return columns

    def _warn_of_identifiers(self, headers: HeaderComparison) -> None:
        if names := [repr(headers.spell(name)) for name in headers.identifiers]:
            message = (
                f"the model goes without {join_limited(names)}, which seems to hold row numbers or "
                "record ids; list it under data.numeric if it is a quantity, or give it as "
                "data.group if rows repeat it"
            )
            self._inputs.warn(RunWarning(WarningKind.IDENTIFIER_COLUMNS, message))
