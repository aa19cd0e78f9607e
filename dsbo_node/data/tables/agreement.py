"""Sites agree on a schema in steps, and so say no category aloud before all is checked.

First the columns' names, kinds and counts of distinct values; then the levels and the moments.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from dsbo_node.config.data import TableData
from dsbo_node.config.run import Run
from dsbo_node.data.small_numbers import NO_MINIMUM
from dsbo_node.data.tables import index_agreement
from dsbo_node.data.tables.cells import Categories, common_levels
from dsbo_node.data.tables.class_agreement import all_labels, labels_to_send, unsent_classes
from dsbo_node.data.tables.fields import Field, quantities
from dsbo_node.data.tables.findings import FileKey, Finding, Unreadable, owner_of
from dsbo_node.data.tables.holdings import Holding, Part
from dsbo_node.data.tables.indexed import index_of
from dsbo_node.data.tables.labels import LabelCheck, classes_sent
from dsbo_node.data.tables.outline import conflicts, outline_of, settle_codes, too_many_levels
from dsbo_node.data.tables.readers.table import fits_dense, require_size
from dsbo_node.data.tables.schema import Schema
from dsbo_node.data.tables.sheet import Column, Sheet
from dsbo_node.data.tables.spelling import key, ordered, spelling
from dsbo_node.data.tables.survey import Survey
from dsbo_node.errors import DataError, SettingError, some
from dsbo_node.limits import MAX_FEATURES
from dsbo_node.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.summaries.base import Merge, SummaryT, join_all
from dsbo_node.summaries.tables import (
    ColumnCardinality,
    ColumnContents,
    ColumnHeader,
    Levels,
    Moments,
    SourceNames,
    TableOutline,
)

# Sparse rows take five times the room for a value, and pay only where few are stored.
FEWEST_SPARSE_FEATURES, MOST_SPARSE_SHARE = 500, 0.1

Columns = Mapping[str, ColumnHeader]  # by key


class Agreement:
    """Every site makes the same calls to `merge`, and so comes to the same schema or error.

    A site sends no name, mean or variance that fewer than `min_rows` of its rows have a part in.
    """

    def __init__(
        self,
        run: Run,
        survey: Survey,
        sheets: dict[FileKey, Sheet],
        holdings: Sequence[Holding],
        merge: Merge,
        warn: Warn,
        min_rows: int = NO_MINIMUM,
        checked_sites: Collection[str] = (),
    ) -> None:
        assert isinstance(run.data, TableData)
        self._run, self._settings, self._survey = run, run.data, survey
        self._sheets, self._merge, self._warn = sheets, merge, warn
        self._are_files_checked = {each.agent.name for each in holdings} <= set(checked_sites)
        self._target = key(run.data.target)
        self._min_rows, self._min_level_rows = min_rows, max(min_rows, run.data.min_level_rows)
        self._declared = {key(name): [*map(spelling, x)] for name, x in run.data.levels.items()}
        self._training = [holding.parts["train"] for holding in holdings]
        self._parts = [
            (owner_of(holding.agent.name, split), split, part)
            for holding in holdings
            for split, part in sorted(holding.parts.items(), key=lambda item: item[0] != "train")
            if len(part.rows)
        ]

    def schema(self) -> Schema:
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
            indexed = index_agreement.agree_on_indexed_fields(
                self._training, census.used, standardize, self._merge, self._min_rows
            )
            sparse = Schema(features, target, True, indexed)
            self._warn_of_rare_indices(sparse)
            return sparse
        dense = Schema(features, target)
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
        stored = sum(1 + len(field.cycles or ()) for field in features)
        return replace(dense, sparse=self._stays_sparse(width, stored, outline.header.most_rows))

    def require_fit(self, earlier: Schema, is_warm_start: bool) -> None:
        """To an earlier run's schema, or to that of this run's first round.

        No level is sent, and a new one counts as in `predict`.
        """
        census = self._census()
        setting = "init_from" if is_warm_start else "topology.nodes"
        whose = "the earlier run" if is_warm_start else "the run's first round"
        if earlier.indexed and not (census and census.all_indexed):
            raise SettingError(setting, f"{whose} had sparse LIBSVM files; start afresh")
        outline = self._outline(spreads_indices=False, earlier=earlier.fields)
        columns = outline.header.columns
        fields = {key(field.name): field for field in [*earlier.fields, earlier.target]}
        changed = self._new_columns(columns, fields)
        for name, field in fields.items():
            is_gone = name not in columns and (
                outline.header.complete_owner or index_of(name) is None
            )
            kinds = set(columns[name].kinds if name in columns else ())
            if is_gone or (field.levels != [] and kinds - {field.kind}):
                changed.append(field.name)
        if changed:
            message = f"{whose}'s columns differ in {some(changed)}; start afresh"
            raise SettingError(setting, message)
        self._require_known_classes(earlier, whose)
        if self._are_files_checked:
            return
        for (site, _), sheet in self._sheets.items():
            for message in earlier.unseen_levels(sheet):
                self._warn(RunWarning(WarningKind.UNSEEN_LEVELS, message, site))

    def _new_columns(self, columns: Columns, fields: dict[str, Field]) -> list[str]:
        return [column.name for name, column in columns.items() if name not in fields]

    def _require_known_classes(self, earlier: Schema, whose: str) -> None:
        for sheet in self._sheets.values():
            if isinstance(labels := sheet.target, Categories):
                known = set(map(str.casefold, earlier.target.levels or ()))
                if new := [label for label in labels.present() if label.casefold() not in known]:
                    raise DataError(
                        f"{sheet.path} has the classes {some(map(repr, new))}, but "
                        f"{whose} had {some(map(repr, earlier.target.levels or ()))}; "
                        "rename them under labels, or start afresh"
                    )

    def sources(self) -> Field:
        """The values of the `source` column in all sites' training rows."""
        name, own = self._settings.source or "", set()
        self._require_named_sources()
        for part in self._training:
            assert part.sheet.sources
            present = part.sheet.sources.present(part.rows)
            if key(name) not in self._declared:
                cardinality = ColumnCardinality(
                    most_levels=len(present), filled_cells=len(part.rows), levels=len(present)
                )
                self._refuse(too_many_levels(name, cardinality, self._settings))
                trained = replace(part.sheet.sources, codes=part.sheet.sources.codes[part.rows])
                present = common_levels([trained], self._min_rows)
            own.update(present)
        names = self._merge(SourceNames(Levels(tuple(ordered(sorted(own)))))).levels.names
        agreed = Field(name, ordered(list(names)))
        for part in self._training:
            assert part.sheet.sources
            if (agreed.encode(part.sheet.sources, part.rows) < 0).any():
                raise DataError(
                    f"{part.sheet.path}, column '{name}': a source has fewer than {self._min_rows} "
                    "training rows, so its name stays at its site; list all under data.levels"
                )
        return agreed

    def _require_named_sources(self) -> None:
        for part in self._training:
            assert part.sheet.sources
            if (empty := part.sheet.sources.codes[part.rows] < 0).any():
                row, name = part.sheet.numbers[part.rows[empty.argmax()]], self._settings.source
                raise DataError(f"{part.sheet.path}, row {row}, column '{name}': name a source")

    def require_sources_within(self, first: Field) -> None:
        if new := [
            name for name in self.sources().levels or () if name not in (first.levels or ())
        ]:
            raise SettingError(
                "data.source",
                f"no site had rows from {some(map(repr, new))} in the run's first round, so x has "
                "no weight for them; start the run with such a site",
            )

    def _agree(self, summaries: Iterable[SummaryT]) -> SummaryT:
        return self._merge(join_all(summaries))

    def _refuse(self, findings: Iterable[Finding]) -> None:
        if found := list(findings):
            raise self._survey.disagreement(found)

    def _refuse_likely_mistakes(self, findings: Iterable[Finding]) -> None:
        """Refuse them, unless the run has already accepted these files and trained on them."""
        found = list(findings)  # Finding them may take a merge, which every site must join.
        if not self._are_files_checked:
            self._refuse(found)

    def _census(self) -> index_agreement.IndexCensus | None:
        files = {place: sheet.indexed for place, sheet in self._sheets.items()}
        if census := index_agreement.take_census(files, self._merge, self._min_rows):
            self._refuse_likely_mistakes(
                index_agreement.doubts_about_first_index(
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

    def _outline(self, spreads_indices: bool, earlier: Iterable[Field] = ()) -> TableOutline:
        for sheet in self._sheets.values():
            if spreads_indices and sheet.indexed:
                fix = "give every site a LIBSVM file and leave data.sparse on, or use fewer"
                require_size(sheet.path, len(sheet.numbers), len(sheet.indexed.used[0]), fix)
        outlines = (
            outline_of(owner, part, spreads_indices, self._target, self._min_rows)
            for owner, _, part in self._parts
        )
        earlier_kinds = {key(field.name): field.kind for field in earlier}
        outline = settle_codes(self._agree(outlines), self._settings, earlier_kinds)
        self._refuse(conflicts(outline.header))
        return outline

    def _column(self, part: Part, name: str) -> Column:
        column = part.sheet.target if name == self._target else part.sheet.feature(name)
        assert column is not None
        return column

    def _parts_by_site(self) -> list[list[Part]]:
        """Files that are divided count as one site's, since every node has read them whole."""
        by_site: dict[str | None, list[Part]] = {}
        for (node, _), sheet in self._sheets.items():
            by_site.setdefault(node, []).append(Part.whole(sheet))
        return list(by_site.values())

    def _levels_sent(self, parts: Sequence[Part], columns: Columns) -> ColumnContents:
        """What is declared need not be sent."""
        levels = {}
        for name in (n for n in columns if "text" in columns[n].kinds and n not in self._declared):
            own = [c for part in parts if isinstance(c := self._column(part, name), Categories)]
            if name == self._target:
                levels[name] = Levels(tuple(classes_sent(own, self._min_rows)))
            else:
                levels[name] = Levels(tuple(common_levels(own, self._min_level_rows)))
        return ColumnContents(levels=levels, moments={})

    def _exact_moments(self, part: Part, columns: Columns) -> ColumnContents:
        moments = {}
        for name in (name for name, column in columns.items() if "text" not in column.kinds):
            values = quantities(self._column(part, name), part.rows)
            values = values[~np.isnan(values)]
            # An indexed column is zero in the rows that do not list it.
            is_indexed = name != self._target and name not in part.sheet.features
            listed = np.count_nonzero(values) if is_indexed else len(values)
            if len(values) and not 0 < listed < self._min_rows:
                squared_deviations = float(values.var() * len(values))
                moments[name] = Moments(len(values), float(values.mean()), squared_deviations)
        return ColumnContents(levels={}, moments=moments)

    def _field(self, name: str, outline: TableOutline, contents: ColumnContents) -> Field:
        column = outline.header.columns[name]
        shown, kinds = column.name, column.kinds
        if name in self._declared:
            return Field(shown, self._declared[name])
        if "text" in kinds:
            return Field(shown, ordered(list(contents.levels.get(name, Levels(())).names)))
        if kinds and name not in contents.moments and self._min_rows > NO_MINIMUM:
            return Field(shown, [])  # nothing is known of its scale, so it gives no feature
        moments = contents.moments.get(name, Moments(count=1, mean=0.0, squared_deviations=0.0))
        mean = moments.mean
        spread = math.sqrt(moments.squared_deviations / moments.count)
        scaled = Field(
            shown, shift=mean, scale=spread if spread > 1e-12 * abs(mean) else 1.0, fill=mean
        )
        if "dates" in kinds:
            hour = ["hour"] if outline.cardinalities[name].has_hours else []
            return replace(scaled, cycles=["month", "weekday", *hour])
        if "times" in kinds:
            return replace(scaled, cycles=["hour"])
        return (
            scaled
            if self._settings.standardize or name == self._target
            else Field(shown, fill=mean)
        )

    def _warn_of_empty_columns(self, columns: Columns, contents: ColumnContents) -> None:
        empty = [
            repr(column.name)
            for name, column in columns.items()
            if name not in contents.levels and name not in contents.moments
            if name not in self._declared
        ]
        if empty:
            message = f"no row has a value in {some(empty)}"
            if self._min_rows > NO_MINIMUM:
                message = (
                    f"no site has values of {some(empty)} in {self._min_rows} training rows, so "
                    "the model goes without"
                )
            self._warn(RunWarning(WarningKind.EMPTY_COLUMNS, message))

    def _warn_of_rare_indices(self, schema: Schema) -> None:
        for (site, _), sheet in self._sheets.items():
            if sheet.indexed and not np.isin(sheet.indexed.used[0], schema.indices).all():
                message = (
                    f"indices that fewer than {self._min_rows} rows of {sheet.path} list stay at "
                    "their site and count as zero; sparse rows keep those below 2 million"
                )
                self._warn(RunWarning(WarningKind.RARE_INDICES, message, site))

    def _warn_of_rare_levels(self, fields: dict[str, Field]) -> None:
        for (site, _), sheet in self._sheets.items():
            lacking = [
                repr(field.name)
                for name, field in fields.items()
                if field.levels is not None and name != self._target
                if field.unseen(sheet.feature(name)).any()
            ]
            if lacking:
                message = (
                    f"levels of {some(lacking)} that fewer than {self._min_level_rows} "
                    "rows hold stay at their site and count as empty; to use them, see data.levels"
                )
                self._warn(RunWarning(WarningKind.RARE_LEVELS, message, site))

    def _check_classes(self, target: Field) -> None:
        if target.levels is None:
            return
        is_declared = self._target in self._declared
        if not is_declared and (findings := unsent_classes(self._sheets, target, self._min_rows)):
            report = self._survey.disagreement(findings)
            raise Unreadable(findings, str(report), report.to_paste)  # which stays at this site
        if len(target.levels) < 2:
            message = f"every row has the same '{target.name}'; nothing can be learnt"
            raise SettingError("data.target", message)
        if is_declared:
            return
        if self._settings.train:  # every node has read the same files
            agreed = all_labels(self._sheets)
        else:
            own = labels_to_send(self._sheets, self._training, self._min_rows)
            agreed = self._merge(own)
        check = LabelCheck(agreed, target.name)
        self._refuse_likely_mistakes(check.mistakes())
        for message in check.doubts():
            self._warn(RunWarning(WarningKind.DOUBTFUL_CLASSES, message))
