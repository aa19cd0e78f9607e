"""Without noise, sites agree on a schema in steps, and so send no level before all is checked.

First come the columns' names, kinds and counts of distinct values, and then the levels and moments.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from dsbo_node.common.errors import DataError, SettingError, join_limited
from dsbo_node.common.run_warnings import RunWarning, WarningKind
from dsbo_node.common.size_limits import MAX_FEATURES
from dsbo_node.config.data import TableData
from dsbo_node.data.minimum_row_counts import NO_MINIMUM
from dsbo_node.data.tables.agreement import sparse_index_agreement
from dsbo_node.data.tables.agreement.class_agreement import (
    all_labels,
    labels_to_send,
    unsent_classes,
)
from dsbo_node.data.tables.agreement.column_summary import (
    conflicts,
    settle_codes,
    summarise_columns,
    too_many_levels,
)
from dsbo_node.data.tables.agreement.label_spelling_check import LabelSpellingCheck, classes_sent
from dsbo_node.data.tables.agreement.schema_agreement import (
    AgreementInputs,
    Columns,
    SchemaAgreement,
)
from dsbo_node.data.tables.columns.column_parser import CategoricalColumn, common_levels
from dsbo_node.data.tables.encoding.column_encoders import (
    CategoryEncoder,
    ColumnEncoder,
    get_numbers,
)
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder
from dsbo_node.data.tables.issues import TableError, TableIssue
from dsbo_node.data.tables.name_normalisation import key, ordered
from dsbo_node.data.tables.readers.file_columns import fits_dense, require_size
from dsbo_node.data.tables.readers.sparse_cells import index_of
from dsbo_node.data.tables.splits.site_splits import TableRows
from dsbo_node.summaries.tables import (
    ColumnCardinality,
    ColumnContents,
    Levels,
    Moments,
    SourceNames,
    TableOutline,
)

# Sparse rows take five times the room for a value, and pay only where few are stored.
FEWEST_SPARSE_FEATURES, MOST_SPARSE_SHARE = 500, 0.1


class NonPrivateTableRelease:
    """This `TableRelease` sends exact statistics, under the rule for small numbers."""

    limits_levels = True
    allows_outlier_clipping = True

    def require_valid_settings(self, settings: TableData) -> None:
        pass

    def build_agreement(self, inputs: AgreementInputs) -> "NonPrivateSchemaAgreement":
        return NonPrivateSchemaAgreement(inputs)


class NonPrivateSchemaAgreement(SchemaAgreement):
    """A site sends no name, mean or variance in which fewer than `min_rows` rows have a part."""

    def schema(self) -> TableEncoder:
        census = self._census()
        is_sparse = bool(
            census
            and census.all_indexed
            and self._stays_sparse(len(census.used), census.values / census.rows, census.most_rows)
        )
        outline = self._outline(spreads_indices=not is_sparse)
        columns = outline.header.columns
        self._refuse(
            finding
            for name, column in columns.items()
            if "text" in column.kinds and name not in self._declared
            for finding in too_many_levels(column.name, outline.cardinalities[name], self._settings)
        )
        contents = self._agree(
            chain(
                (self._levels_sent(parts, columns) for parts in self._parts_by_site()),
                (self._exact_moments(part, columns) for part in self._training),
            )
        )
        fields = {name: self._field(name, outline, contents) for name in columns}
        self._refuse(
            finding
            for name, field in fields.items()
            if name not in self._declared
            for finding in too_many_levels(
                field.name, ColumnCardinality(most_levels=len(field.levels or ())), self._settings
            )
        )
        self._warn_of_empty_columns(columns, contents)
        self._warn_of_rare_levels(fields)
        target = fields.pop(self._target)
        self._check_classes(target)
        features = list(fields.values())
        if not outline.header.complete_owner:
            features.sort(key=lambda field: index_of(field.name) or 0)
        if census and is_sparse:
            standardize = self._settings.standardize
            indexed = sparse_index_agreement.agree_on_indexed_fields(
                self._training, census.used, standardize, self._merge, self._min_rows
            )
            sparse = TableEncoder(features, target, True, indexed)
            self._warn_of_rare_indices(sparse)
            return sparse
        dense = TableEncoder(features, target)
        self._warn_of_rare_indices(dense)
        if not dense.feature_names and not self._settings.media:
            raise SettingError(
                "data",
                f"no column has a value, or a level, in {self._min_level_rows} rows of one site; "
                "give more rows, or list the levels under data.levels",
                public=True,
            )
        if (width := len(dense.feature_names)) > MAX_FEATURES:
            raise SettingError(
                "data", f"{width:,} features pass the limit of {MAX_FEATURES:,}; use fewer levels"
            )
        stored = sum(1 + len(getattr(field, "cycles", ())) for field in features)
        return replace(dense, sparse=self._stays_sparse(width, stored, outline.header.most_rows))

    def sources(self) -> CategoryEncoder:
        """The values of the `source` column in all sites' training rows."""
        name, own = self._settings.source or "", set()
        self._require_named_sources()
        for part in self._training:
            assert part.table.sources
            present = part.table.sources.present(part.rows)
            if key(name) not in self._declared:
                cardinality = ColumnCardinality(
                    most_levels=len(present), filled_cells=len(part.rows), levels=len(present)
                )
                self._refuse(too_many_levels(name, cardinality, self._settings))
                trained = replace(part.table.sources, codes=part.table.sources.codes[part.rows])
                present = common_levels([trained], self._min_rows)
            own.update(present)
        names = self._merge(SourceNames(Levels(tuple(ordered(sorted(own)))))).levels.names
        agreed = CategoryEncoder(name, ordered(list(names)))
        for part in self._training:
            assert part.table.sources
            if (agreed.find_positions(part.table.sources, part.rows) < 0).any():
                raise DataError(
                    f"{part.table.path}, column '{name}': a source has fewer than {self._min_rows} "
                    "training rows, so its name stays at its site; list all under data.levels"
                )
        return agreed

    def _are_all_files_indexed(self) -> bool:
        census = self._census()
        return census is not None and census.all_indexed

    def _agree_on_outline_for(self, earlier: TableEncoder) -> TableOutline:
        return self._outline(spreads_indices=False, earlier=earlier.columns)

    def _find_new_columns(self, columns: Columns, fields: dict[str, ColumnEncoder]) -> list[str]:
        return [column.name for name, column in columns.items() if name not in fields]

    def _refuse_likely_mistakes(self, findings: Iterable[TableIssue]) -> None:
        """Refuse them, unless the run has already accepted these files and trained on them."""
        found = list(findings)  # Finding them may take a merge, which every site must join.
        if not self._are_files_checked:
            self._refuse(found)

    def _census(self) -> sparse_index_agreement.SparseIndexUsage | None:
        files = {place: table.indexed for place, table in self._tables.items()}
        if census := sparse_index_agreement.measure_index_usage(files, self._merge, self._min_rows):
            self._refuse_likely_mistakes(
                sparse_index_agreement.check_first_index(
                    files, self._training, census, self._merge, self._min_rows
                )
            )
        return census

    def _stays_sparse(self, width: int, stored_in_a_row: float, most_rows: int) -> bool:
        if self._settings.media:
            return False
        if self._settings.sparse != "auto":
            return self._settings.sparse
        pays = width >= FEWEST_SPARSE_FEATURES and stored_in_a_row <= MOST_SPARSE_SHARE * width
        is_needed = not fits_dense(most_rows, width)
        return is_needed or (pays and self._run.problem.takes_sparse_rows)

    def _outline(
        self, spreads_indices: bool, earlier: Iterable[ColumnEncoder] = ()
    ) -> TableOutline:
        for table in self._tables.values():
            if spreads_indices and table.indexed:
                fix = "give every site a LIBSVM file and leave data.sparse on, or use fewer"
                require_size(table.path, len(table.row_numbers), len(table.indexed.used[0]), fix)
        outlines = (
            summarise_columns(owner, part, spreads_indices, self._target, self._min_rows)
            for owner, _, part in self._parts
        )
        earlier_kinds = {key(field.name): field.kind for field in earlier}
        outline = settle_codes(self._agree(outlines), self._settings, earlier_kinds)
        self._refuse(conflicts(outline.header))
        return outline

    def _parts_by_site(self) -> list[list[TableRows]]:
        """Files that are divided count as one site's, since every node has read them whole."""
        by_site: dict[str | None, list[TableRows]] = {}
        for (node, _), table in self._tables.items():
            by_site.setdefault(node, []).append(TableRows.whole(table))
        return list(by_site.values())

    def _levels_sent(self, parts: Sequence[TableRows], columns: Columns) -> ColumnContents:
        """What is declared need not be sent."""
        levels = {}
        for name in (n for n in columns if "text" in columns[n].kinds and n not in self._declared):
            own = [
                c for part in parts if isinstance(c := self._column(part, name), CategoricalColumn)
            ]
            if name == self._target:
                levels[name] = Levels(tuple(classes_sent(own, self._min_rows)))
            else:
                levels[name] = Levels(tuple(common_levels(own, self._min_level_rows)))
        return ColumnContents(levels=levels, moments={})

    def _exact_moments(self, part: TableRows, columns: Columns) -> ColumnContents:
        moments = {}
        for name in (name for name, column in columns.items() if "text" not in column.kinds):
            values = get_numbers(self._column(part, name), part.rows)
            values = values[~np.isnan(values)]
            # An indexed column is zero in the rows that do not list it.
            is_indexed = name != self._target and name not in part.table.features
            listed = np.count_nonzero(values) if is_indexed else len(values)
            if len(values) and not 0 < listed < self._min_rows:
                squared_deviations = float(values.var() * len(values))
                moments[name] = Moments(len(values), float(values.mean()), squared_deviations)
        return ColumnContents(levels={}, moments=moments)

    def _warn_of_empty_columns(self, columns: Columns, contents: ColumnContents) -> None:
        empty = [
            repr(column.name)
            for name, column in columns.items()
            if name not in contents.levels and name not in contents.moments
            if name not in self._declared
        ]
        if empty:
            message = f"no row has a value in {join_limited(empty)}"
            if self._min_rows > NO_MINIMUM:
                message = (
                    f"no site has values of {join_limited(empty)} in {self._min_rows} training "
                    "rows, so the model goes without"
                )
            self._warn(RunWarning(WarningKind.EMPTY_COLUMNS, message))

    def _warn_of_rare_indices(self, schema: TableEncoder) -> None:
        for (site, _), table in self._tables.items():
            if table.indexed and not np.isin(table.indexed.used[0], schema.indices).all():
                message = (
                    f"indices that fewer than {self._min_rows} rows of {table.path} list stay at "
                    "their site and count as zero; sparse rows keep those below 2 million"
                )
                self._warn(RunWarning(WarningKind.RARE_INDICES, message, site))

    def _warn_of_rare_levels(self, fields: dict[str, ColumnEncoder]) -> None:
        for (site, _), table in self._tables.items():
            lacking = [
                repr(field.name)
                for name, field in fields.items()
                if field.levels is not None and name != self._target
                if field.find_unseen(table.feature(name)).any()
            ]
            if lacking:
                message = (
                    f"levels of {join_limited(lacking)} that fewer than {self._min_level_rows} "
                    "rows hold stay at their site and count as empty; to use them, see data.levels"
                )
                self._warn(RunWarning(WarningKind.RARE_LEVELS, message, site))

    def _check_classes(self, target: ColumnEncoder) -> None:
        if target.levels is None:
            return
        is_declared = self._target in self._declared
        if not is_declared and (findings := unsent_classes(self._tables, target, self._min_rows)):
            report = self._loader.disagreement(findings)
            raise TableError(findings, str(report), report.to_paste)  # which stays at this site
        if len(target.levels) < 2:
            message = f"every row has the same '{target.name}'; nothing can be learnt"
            raise SettingError("data.target", message)
        if is_declared:
            return
        if self._settings.train:  # every node has read the same files
            agreed = all_labels(self._tables)
        else:
            own = labels_to_send(self._tables, self._training, self._min_rows)
            agreed = self._merge(own)
        check = LabelSpellingCheck(agreed, target.name)
        self._refuse_likely_mistakes(check.mistakes())
        for message in check.doubts():
            self._warn(RunWarning(WarningKind.DOUBTFUL_CLASSES, message))
