"""How sites agree on a schema under `privacy`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from dsbo_node.config.data import TableData
from dsbo_node.config.run import Run
from dsbo_node.data.tables.agreement import Agreement, Columns
from dsbo_node.data.tables.cells import Categories
from dsbo_node.data.tables.fields import Field, quantities
from dsbo_node.data.tables.findings import FileKey
from dsbo_node.data.tables.holdings import Holding, Part
from dsbo_node.data.tables.noised_levels import noised_levels
from dsbo_node.data.tables.noised_moments import noised_moments, rows_needed
from dsbo_node.data.tables.outline import conflicts, outline_of
from dsbo_node.data.tables.schema import Schema
from dsbo_node.data.tables.sheet import Sheet
from dsbo_node.data.tables.spelling import key
from dsbo_node.data.tables.survey import Survey
from dsbo_node.errors import SettingError, some, suggest
from dsbo_node.limits import MAX_FEATURES
from dsbo_node.privacy.curator import Curator
from dsbo_node.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.summaries.base import Merge
from dsbo_node.summaries.tables import (
    ColumnCardinality,
    ColumnContents,
    ColumnHeader,
    Levels,
    Moments,
    NoisedLevels,
    NoisedMoments,
    RowsForNoisedMoments,
    TableHeader,
    TableOutline,
)

SMALLEST_SPREAD = 1e-4  # of the mean; sites' estimates of one constant may differ by so much


class PrivateAgreement(Agreement):
    """Only the columns' names and kinds are sent as they are. No check compares sites' rows."""

    def __init__(
        self,
        run: Run,
        survey: Survey,
        sheets: dict[FileKey, Sheet],
        holdings: Sequence[Holding],
        merge: Merge,
        warn: Warn,
        curators: Mapping[str, Curator],
    ) -> None:
        super().__init__(run, survey, sheets, holdings, merge, warn)
        assert run.privacy
        self._sites = [(curators[each.agent.name], each.parts["train"]) for each in holdings]
        self._ranges = {key(name): ends for name, ends in run.privacy.ranges.items()}
        if any(sheet.indexed for sheet in sheets.values()):
            raise SettingError("privacy", "it does not cover LIBSVM files; give a dense table")

    def schema(self) -> Schema:
        """All that can be refused from public facts is refused before anything is spent."""
        require_declared_levels(self._settings)
        outline = self._outline(spreads_indices=False)
        columns = outline.header.columns
        numeric = [name for name, column in columns.items() if "text" not in column.kinds]
        if unknown := sorted(self._ranges.keys() - numeric):
            fix = suggest(unknown[0], numeric)
            raise SettingError(
                f"privacy.ranges.{unknown[0]}", f"no such numeric column; {fix}", public=True
            )
        measured = sorted(set(numeric) - self._ranges.keys() - self._declared.keys())
        needing_scales = [name for name in measured if self._is_scaled(name, columns[name])]
        self._require_enough_rows([columns[name].name for name in needing_scales], len(measured))

        contents = self._agree_on_contents(columns, measured)
        fields = {name: self._field(name, outline, contents) for name in columns}
        hidden = [name for name in needing_scales if not _has_spread(contents.moments.get(name))]
        if self._target in hidden:
            raise _needs_ranges(
                f"so few values of the target '{fields[self._target].name}' differ that the noise "
                "hides its scale",
                fields[self._target].name,
            )
        target = fields.pop(self._target)
        self._warn_of_hidden([fields.pop(name) for name in hidden], fields)
        schema = Schema(list(fields.values()), target)
        if not 0 < (width := len(schema.feature_names)) <= MAX_FEATURES:
            raise SettingError(
                "privacy",
                f"the columns give {width:,} features; list their levels under data.levels, and "
                "their ranges under privacy.ranges",
                public=True,
            )
        return schema

    def sources(self) -> Field:
        require_declared_levels(self._settings)
        self._require_named_sources()
        name = self._settings.source or ""
        return Field(name, self._declared[key(name)])

    def _is_scaled(self, name: str, column: ColumnHeader) -> bool:
        is_time = column.kinds.keys() & {"dates", "times"}
        return bool(self._settings.standardize or is_time or name == self._target)

    def _require_enough_rows(self, names: Sequence[str], measured: int) -> None:
        """Some site must have enough to find the columns' scales through its noise."""
        if not names:
            return
        best = self._agree(
            RowsForNoisedMoments(rows=len(part.rows), rows_needed=rows_needed(curator, measured))
            for curator, part in self._sites
        )
        rows, needed = best.rows, best.rows_needed
        if rows < needed:
            raise _needs_ranges(
                f"finding the scale of {some(map(repr, names))} takes {needed:,} training rows at "
                f"one site, which has only {rows:,}",
                names[0],
            )

    def _agree_on_contents(self, columns: Columns, measured: Sequence[str]) -> ColumnContents:
        levels = self._agree(self._levels(*site, columns) for site in self._sites)
        moments = self._agree(self._moments(*site, measured) for site in self._sites)
        declared = {
            name: Moments(
                count=1, mean=(low + high) / 2, squared_deviations=((high - low) / 4) ** 2
            )
            for name, (low, high) in self._ranges.items()
        }
        return ColumnContents(levels=levels.columns, moments=moments.columns | declared)

    def _new_columns(self, columns: Columns, fields: dict[str, Field]) -> list[str]:
        """None counts as new, since a schema leaves out the columns that the noise has hidden."""
        return []

    def _outline(self, spreads_indices: bool, earlier: object = ()) -> TableOutline:
        """Agree only on the header. No counts are known, and any time may have an hour."""
        header = self._agree(self._names_and_kinds(owner, part) for owner, _, part in self._parts)
        self._refuse(conflicts(header))
        return TableOutline(
            header, dict.fromkeys(header.columns, ColumnCardinality(has_hours=True))
        )

    def _names_and_kinds(self, owner: str, part: Part) -> TableHeader:
        header = outline_of(owner, Part.whole(part.sheet), False, self._target).header
        columns = {}
        for name, column in header.columns.items():
            kinds = {"text" if kind == "codes" else kind: owner for kind in column.kinds}
            columns[name] = replace(column, kinds=kinds)
        return replace(header, columns=columns)

    def _levels(self, curator: Curator, part: Part, columns: Columns) -> NoisedLevels:
        found = {
            name: column
            for name in sorted(columns)
            if "text" in columns[name].kinds and name not in self._declared
            if isinstance(column := self._column(part, name), Categories)
        }
        levels = noised_levels(curator, found, part.rows)
        return NoisedLevels({name: Levels(tuple(own)) for name, own in levels.items()})

    def _moments(self, curator: Curator, part: Part, names: Sequence[str]) -> NoisedMoments:
        if not names or len(part.rows) < rows_needed(curator, len(names)):
            return NoisedMoments({})
        found = {name: quantities(self._column(part, name), part.rows) for name in names}
        return NoisedMoments(noised_moments(curator, found))

    def _warn_of_hidden(self, unscaled: Sequence[Field], fields: Mapping[str, Field]) -> None:
        if names := some(repr(field.name) for field in unscaled):
            message = (
                f"under privacy, too few rows differ in {names} for the noise to show a scale, so "
                "the model goes without; give [lowest, highest] under privacy.ranges"
            )
            self._warn(RunWarning(WarningKind.HIDDEN_SCALES, message))
        if empty := [repr(field.name) for field in fields.values() if field.levels == []]:
            message = (
                f"under privacy, no level of {some(empty)} has enough rows to be sent, so the "
                "model goes without; list the levels under data.levels"
            )
            self._warn(RunWarning(WarningKind.HIDDEN_LEVELS, message))


def require_declared_levels(settings: TableData) -> None:
    """The noise would hide a rare class or source, and the model could then never predict it."""
    declared = set(map(key, settings.levels))
    needed = {"sources": settings.source}
    if settings.task != "regression":
        needed = {"classes": settings.target} | needed
    for what, name in needed.items():
        if name and key(name) not in declared:
            raise SettingError(
                "data.levels",
                f"under privacy, sites do not tell each other their {what}, so list all that "
                f"'{name}' has at any site, as in levels: {{{name}: [first, second]}}",
                public=True,
            )


def _has_spread(moments: Moments | None) -> bool:
    if moments is None:
        return False
    return moments.squared_deviations > moments.count * (SMALLEST_SPREAD * moments.mean) ** 2


def _needs_ranges(cause: str, example: str) -> SettingError:
    return SettingError(
        "privacy.ranges",
        f"under privacy, {cause}; give each range, as in ranges: {{{example}: [lowest, highest]}}",
        public=True,
    )
