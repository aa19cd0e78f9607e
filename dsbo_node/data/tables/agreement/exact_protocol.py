"""Without noise, sites agree on an encoder in three merges.

1. The `TableOutline` has the columns' names, kinds, ranges and numbers of levels. It is checked
   before any level is sent.
2. The `TableContents` have the levels and the moments, and the totals of the sites' profiles.
3. The `Disagreements` have what each site found when it compared itself with those totals.

LIBSVM files need some more, in `sparse_index_agreement`, and survival one, in `rate_estimation`.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from dsbo_node.common.errors import DataError, SettingError, join_limited
from dsbo_node.common.run_warnings import RunWarning, WarningKind
from dsbo_node.config.data import TableData
from dsbo_node.data.event_rates import EventRates
from dsbo_node.data.minimum_row_counts import MIN_ROWS, NO_MINIMUM
from dsbo_node.data.tables.agreement import (
    comparison,
    fold_cells,
    measuring,
    rate_estimation,
    row_storage,
    site_levels,
    sparse_index_agreement,
    stored_encoder,
)
from dsbo_node.data.tables.agreement.classes import ClassComparison
from dsbo_node.data.tables.agreement.headers import (
    HeaderComparison,
    check_level_count,
    outline_table,
)
from dsbo_node.data.tables.agreement.profiles import TableProfile
from dsbo_node.data.tables.agreement.protocol import AgreementInputs, TableAgreement
from dsbo_node.data.tables.agreement.sparse_index_agreement import SparseIndexUsage
from dsbo_node.data.tables.columns.column_types import as_numbers
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.encoding.column_encoders import CategoryEncoder
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder
from dsbo_node.data.tables.encoding.wild_cells import Bounds
from dsbo_node.data.tables.issues import FileKey, describe_owner
from dsbo_node.data.tables.name_normalisation import normalise_name, unify_levels
from dsbo_node.data.tables.readers.limits import require_size
from dsbo_node.data.tables.readers.sparse_cells import index_of
from dsbo_node.data.tables.splits.site_splits import TableRows
from dsbo_node.summaries.base import join_all
from dsbo_node.summaries.table_disagreements import Disagreement
from dsbo_node.summaries.table_outlines import ColumnOutline, TableHeader, TableOutline, TextCounts
from dsbo_node.summaries.table_statistics import ColumnStatistics, read_number_sums, sum_numbers
from dsbo_node.summaries.tables import SourceNames, TableContents


class ExactTableRelease:
    """This `TableRelease` sends exact statistics, under the rule for small numbers."""

    protects_each_row = False

    def require_valid_settings(self, settings: TableData) -> None:
        pass

    def build_agreement(self, inputs: AgreementInputs) -> "ExactAgreement":
        return ExactAgreement(inputs)


class ExactAgreement(TableAgreement):
    """A site sends no name, mean or variance in which fewer than `min_rows` rows have a part."""

    def fit_encoder(self) -> TableEncoder:
        files = self._profile_files()
        outline = self._merge_outlines(files, with_ranges=True)
        usage = self._agree_on_indices(outline)
        keeps_indices = bool(
            usage
            and usage.all_indexed
            and row_storage.should_be_sparse(
                self._inputs, len(usage.used), usage.values / usage.rows, usage.most_rows
            )
        )
        if usage and not keeps_indices:
            files = self._profile_files(spreads_indices=True)
            outline = self._merge_outlines(files, with_ranges=True)
        headers = self._compare_headers(outline, self._list_named_files(files))

        profiles, own_contents = self._measure_contents(headers)
        contents = self._inputs.merge(own_contents)
        numbers = read_number_sums(contents.numbers)
        columns = self._gather_statistics(headers, contents.levels, numbers)
        classes = ClassComparison(contents.labels, columns[self._target].name)
        found = list(self._compare_contents(profiles, contents.profiles))
        if self._unchecked_sites:
            found += [*headers.find_mixed_units(), *classes.find_mistakes()]
            found += [each for file in files.values() for each in headers.compare_clocks(file)]
        self._refuse([*self._share(found), *self._find_excess_levels(columns)])
        self._check_classes(columns[self._target], classes)

        self._warn_of_identifiers(headers)
        self._warn_of_empty_columns(columns)
        target = columns.pop(self._target)
        duration = columns.pop(self._duration) if self._duration else None
        features = list(columns.values())
        if not outline.header.files:
            features.sort(key=lambda column: index_of(column.name) or 0)
        rates = self._agree_on_rates(target, duration, headers.outline)
        encoder = TableEncoder.fit(features, target, self._settings, duration, rates)
        if usage and keeps_indices:
            indexed = sparse_index_agreement.fit_sparse_encoder(
                training=list(self._training.values()),
                used=usage.used,
                settings=self._settings,
                merge=self._inputs.merge,
                min_rows=self._inputs.min_rows,
            )
            encoder = replace(encoder, sparse=True, indexed=indexed)
        else:
            encoder = row_storage.choose_storage(self._inputs, encoder, outline.header)
        for warning in site_levels.find_unused_levels(encoder, self._inputs):
            self._inputs.warn(warning)
        return encoder

    def agree_on_sources(self) -> CategoryEncoder:
        name, min_rows = self._settings.source or "", self._inputs.min_rows
        own: set[str] = set()
        is_declared = normalise_name(name) in self._declared
        self._require_named_sources()
        for part in self._training.values():
            assert part.table.sources
            counts = measuring.count_levels(part.table.sources, part.rows)
            if not is_declared:
                outline = ColumnOutline(len(counts), TextCounts(len(part.rows), len(counts)))
                self._refuse(check_level_count(name, outline, self._settings))
            own.update(level for level, rows in counts.items() if is_declared or rows >= min_rows)
        sent = self._inputs.merge(SourceNames(site_levels.to_levels(sorted(own)))).levels
        agreed = CategoryEncoder(name, unify_levels(sent.names, sent.has_look_alike_codes))
        for part in self._training.values():
            assert part.table.sources
            if (agreed.find_positions(part.table.sources, part.rows) < 0).any():
                raise DataError(
                    f"{part.table.label}, column '{name}': a source has fewer than {min_rows} "
                    "training rows, so its name stays at its site; list all under data.levels"
                )
        return agreed

    def _check_columns_against(self, encoder: TableEncoder, whose: str, setting: str) -> None:
        files = self._profile_files()
        outline = self._merge_outlines(files, with_ranges=False)
        usage = self._agree_on_indices(outline)
        if encoder.indexed and not (usage and usage.all_indexed):
            raise SettingError(setting, f"{whose} had sparse LIBSVM files; start afresh")
        headers = self._compare_headers(outline, self._list_named_files(files), encoder)
        # An accepted file may have a column that another site's file showed to hold record ids.
        allows_new = not self._unchecked_sites
        stored_encoder.require_same_columns(headers, encoder, whose, setting, allows_new)
        found: list[Disagreement] = []
        for site, part in self._training.items():
            if self._compares_sites and site in self._unchecked_sites:
                # Other sites may read a refusal, even of a site that checks itself.
                profile = measuring.profile_table(
                    site, part.table, self._settings, MIN_ROWS, part.rows
                )
                found += stored_encoder.compare_with_encoder(profile, encoder, self._settings)
        self._refuse(self._share(found))

    def _list_file_columns(self, table: TypedTable, spreads_indices: bool) -> measuring.Columns:
        """With `spreads_indices`, each common index of a LIBSVM file is a column too."""
        if not spreads_indices or table.indexed is None:
            return measuring.list_columns(table, self._settings)
        fix = "give every site a LIBSVM file and leave data.sparse on, or use fewer"
        require_size(table.label, len(table.row_numbers), len(table.index_counts[0]), fix)
        names = table.dense_names(self._inputs.min_rows)
        return measuring.list_columns(table, self._settings, names)

    def _profile_files(self, spreads_indices: bool = False) -> dict[FileKey, TableProfile]:
        return {
            file: measuring.profile_columns(
                owner=describe_owner(*file),
                table=table,
                columns=self._list_file_columns(table, spreads_indices),
                settings=self._settings,
                min_rows=self._inputs.min_rows,
            )
            for file, table in self._inputs.tables.items()
        }

    def _list_named_files(self, files: Mapping[FileKey, TableProfile]) -> list[TableProfile]:
        """Return the profiles of the files that can lack a column, which a LIBSVM file cannot."""
        tables = self._inputs.tables
        return [profile for file, profile in files.items() if tables[file].indexed is None]

    def _merge_outlines(
        self, files: Mapping[FileKey, TableProfile], with_ranges: bool
    ) -> TableOutline:
        min_rows, tables = self._inputs.min_rows, self._inputs.tables
        outlines = [
            outline_table(profile, min_rows, tables[file].indexed is not None, file[1] == "train")
            for file, profile in files.items()
        ]
        no_columns = TableHeader({}, most_rows=self._count_most_rows())
        outlines.append(TableOutline(no_columns))
        if with_ranges:
            for site, part in self._training.items():
                names = files[None if self._settings.train else site, "train"].columns
                columns = self._select_columns(part.table, names)
                numeric = {name: c for name, c in columns.items() if measuring.has_numbers(c)}
                ranges = measuring.measure_ranges(numeric, part.rows, self._settings, min_rows)
                outlines.append(TableOutline(no_columns, ranges=ranges))
        return self._merge_all(outlines)

    def _agree_on_indices(self, outline: TableOutline) -> SparseIndexUsage | None:
        """Return how the LIBSVM files use their indices, or None if no site has such a file."""
        if not outline.header.has_libsvm_files:
            return None
        inputs = self._inputs
        files = inputs.tables
        usage = sparse_index_agreement.measure_index_usage(files, inputs.merge, inputs.min_rows)
        issues = sparse_index_agreement.check_first_index(
            files, list(self._training.values()), usage, inputs.merge, inputs.min_rows
        )
        # Finding the issues takes merges, which a site must join even if it has been accepted.
        if (found := list(issues)) and self._unchecked_sites:
            raise inputs.loader.explain_disagreement(found)
        return usage

    def _select_columns(self, table: TypedTable, names: Iterable[str]) -> measuring.Columns:
        assert table.target is not None
        return {
            name: table.target if name == self._target else table.feature(name) for name in names
        }

    def _measure_contents(
        self, headers: HeaderComparison
    ) -> tuple[list[TableProfile], TableContents]:
        """Return the held sites' profiles, and all that they send in the second merge."""
        undeclared = {n: kind for n, kind in headers.kinds.items() if n not in self._declared}
        texts = [name for name, kind in undeclared.items() if kind == "text"]
        numeric = [name for name, kind in undeclared.items() if kind != "text"]
        compared = comparison.find_compared_kinds(headers, self._settings)
        contents = [site_levels.list_site_levels(texts, self._inputs)]
        profiles = []
        for splits in self._inputs.sites:
            site = splits.agent.name
            part = self._leave_out_wild_targets(splits.parts["train"], headers.outline)
            table, min_rows = part.table, self._inputs.min_rows
            columns = self._select_columns(table, numeric)
            columns = fold_cells.hide_cells_that_differences_reveal(columns, splits, min_rows)
            statistics, numbers = measuring.measure_numbers(
                columns=_without_rare_indices(columns, part, self._target, min_rows),
                rows=part.rows,
                ranges=headers.outline.ranges,
                min_rows=min_rows,
                is_profiled=self._compares_sites,
            )
            if not self._compares_sites:
                contents.append(TableContents(numbers=sum_numbers(statistics)))
                continue
            quantities = measuring.list_quantities(table, columns, self._settings)
            named = self._select_columns(table, [*quantities, *texts])
            profile = measuring.profile_columns(
                site, table, named, self._settings, min_rows, part.rows
            )
            profiles.append(measuring.add_number_profiles(profile, numbers))
            totals = comparison.total_profile(profiles[-1], compared)
            contents.append(TableContents(numbers=sum_numbers(statistics), profiles=totals))
        return profiles, join_all(contents)

    def _leave_out_wild_targets(self, part: TableRows, outline: TableOutline) -> TableRows:
        """Keep the rows that will train. Sums of any more would give the others by subtraction."""
        if not self._settings.has_numeric_target:
            return part
        outcome = self._select_columns(part.table, measuring.list_outcome_names(self._settings))
        rows = part.rows
        for name, column in outcome.items():
            if ends := outline.ranges.get(name):
                bounds = Bounds.around(ends.low, ends.high, ends.reach)
                rows = rows[~bounds.find_wild_cells(as_numbers(column)[rows])]
        return TableRows(part.table, rows)

    def _agree_on_rates(
        self, target: ColumnStatistics, duration: ColumnStatistics | None, outline: TableOutline
    ) -> EventRates | None:
        if self._settings.task == "counts":
            return rate_estimation.estimate_rate_of_counts(target, duration)
        if self._settings.task != "survival":
            return None
        parts = (self._leave_out_wild_targets(part, outline) for part in self._training.values())
        total = self._merge_all(
            rate_estimation.count_durations(*self._read_events(part), self._inputs.min_rows)
            for part in parts
        )
        return rate_estimation.estimate_hazard(total, target.name)

    def _find_excess_levels(
        self, columns: Mapping[str, ColumnStatistics]
    ) -> Iterator[Disagreement]:
        """Each site may have few enough levels, and all together still too many."""
        for name, column in columns.items():
            if column.levels and name not in self._declared:
                outline = ColumnOutline(most_levels=len(column.levels))
                yield from check_level_count(column.name, outline, self._settings)

    def _check_classes(self, target: ColumnStatistics, classes: ClassComparison) -> None:
        if target.kind != "text":
            return
        if self._target not in self._declared:
            site_levels.require_sent_classes(target, self._inputs)
        if len(target.levels) < 2:
            message = f"every row has the same '{target.name}'; nothing can be learnt"
            raise SettingError("data.target", message)
        for message in classes.find_warnings():
            self._inputs.warn(RunWarning(WarningKind.DOUBTFUL_CLASSES, message))

    def _warn_of_empty_columns(self, columns: Mapping[str, ColumnStatistics]) -> None:
        empty = [repr(c.name) for c in columns.values() if c.kind != "text" and not c.numbers.count]
        if not empty:
            return
        message = f"no row has a value in {join_limited(empty)}"
        if self._inputs.min_rows > NO_MINIMUM:
            message = (
                f"no site has values of {join_limited(empty)} in {self._inputs.min_rows} training "
                "rows, so the model goes without"
            )
        self._inputs.warn(RunWarning(WarningKind.EMPTY_COLUMNS, message))


def _without_rare_indices(
    columns: measuring.Columns, part: TableRows, target: str, min_rows: int
) -> measuring.Columns:
    """Leave out the LIBSVM indices that only a few rows list, although all rows have a value."""
    if part.table.indexed is None:
        return columns
    return {
        name: column
        for name, column in columns.items()
        if name == target or not 0 < np.count_nonzero(as_numbers(column)[part.rows]) < min_rows
    }
