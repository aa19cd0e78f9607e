"""Private sites agree on a table's schema from its header, and from noised levels and moments."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from dsbo_node.common.errors import SettingError, join_limited, suggest_choice
from dsbo_node.common.run_warnings import RunWarning, WarningKind
from dsbo_node.common.size_limits import MAX_FEATURES
from dsbo_node.config.data import TableData
from dsbo_node.config.privacy import PrivacySettings
from dsbo_node.data.tables.agreement.column_summary import conflicts, summarise_columns
from dsbo_node.data.tables.agreement.schema_agreement import (
    AgreementInputs,
    Columns,
    SchemaAgreement,
)
from dsbo_node.data.tables.columns.column_parser import CategoricalColumn
from dsbo_node.data.tables.encoding.column_encoders import (
    CategoryEncoder,
    ColumnEncoder,
    get_numbers,
)
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder
from dsbo_node.data.tables.name_normalisation import key
from dsbo_node.data.tables.splits.site_splits import TableRows
from dsbo_node.privacy.budget import PrivacyBudget
from dsbo_node.privacy.setup.coverage import NotCoveredError
from dsbo_node.privacy.setup.table_levels import release_levels
from dsbo_node.privacy.setup.table_moments import count_rows_needed, release_moments
from dsbo_node.summaries.tables import (
    ColumnCardinality,
    ColumnContents,
    Levels,
    Moments,
    NoisedLevels,
    NoisedMoments,
    NoisedMomentsRowShortfall,
    TableHeader,
    TableOutline,
)

# Sites' estimates of one constant may differ by this share of it, so less is no real spread.
SMALLEST_SPREAD = 1e-4


class PrivateTableRelease:
    """This `TableRelease` lets no row decide more than its own share of a noised count."""

    # One row could tip a column's number of levels, and neighbours would see the site fail. The
    # noised threshold keeps names at the site instead.
    limits_levels = False
    # One training row must not move the values of other rows.
    allows_outlier_clipping = False

    def __init__(self, settings: PrivacySettings, budgets: Mapping[str, PrivacyBudget]) -> None:
        self._settings = settings
        self._budgets = budgets

    def require_valid_settings(self, settings: TableData) -> None:
        _require_declared_levels(settings)

    def build_agreement(self, inputs: AgreementInputs) -> "PrivateAgreement":
        return PrivateAgreement(inputs, self._settings, self._budgets)


class PrivateAgreement(SchemaAgreement):
    """In this agreement, only the columns' names and kinds are sent as they are.

    No check compares the sites' rows.
    """

    def __init__(
        self,
        inputs: AgreementInputs,
        settings: PrivacySettings,
        budgets: Mapping[str, PrivacyBudget],
    ) -> None:
        super().__init__(inputs)
        if any(table.indexed for table in inputs.tables.values()):
            raise NotCoveredError("LIBSVM files; give a dense table")
        self._sites = [(budgets[site.agent.name], site.parts["train"]) for site in inputs.holdings]
        self._ranges = {key(name): ends for name, ends in settings.ranges.items()}

    def schema(self) -> TableEncoder:
        """Agree on the schema. What public facts rule out is refused before anything is spent."""
        _require_declared_levels(self._settings)
        outline = self._agree_on_header()
        columns = outline.header.columns
        measured = self._find_columns_to_measure(columns)
        needing_scales = [name for name in measured if self._is_scaled(name, columns[name])]
        self._require_enough_rows([columns[name].name for name in needing_scales], len(measured))

        contents = self._agree_on_contents(columns, measured)
        fields = {name: self._field(name, outline, contents) for name in columns}
        hidden = [name for name in needing_scales if not _has_spread(contents.moments.get(name))]
        target = fields.pop(self._target)
        if self._target in hidden:
            raise _ask_for_ranges(
                f"so few values of the target '{target.name}' differ that the noise hides its "
                "scale",
                target.name,
            )
        unscaled = [fields.pop(name) for name in hidden]
        self._warn_of_hidden_columns(unscaled, fields.values())

        schema = TableEncoder(list(fields.values()), target)
        width = len(schema.feature_names)
        if not 0 < width <= MAX_FEATURES:
            raise SettingError(
                "privacy",
                f"the columns give {width:,} features; list their levels under data.levels, and "
                "their ranges under privacy.ranges",
                public=True,
            )
        return schema

    def sources(self) -> CategoryEncoder:
        """Return the sources that the run file lists. None is sent."""
        _require_declared_levels(self._settings)
        self._require_named_sources()
        name = self._settings.source or ""
        return CategoryEncoder(name, self._declared[key(name)])

    def _are_all_files_indexed(self) -> bool:
        return False  # Such files were refused.

    def _agree_on_outline_for(self, earlier: TableEncoder) -> TableOutline:
        return self._agree_on_header()

    def _find_new_columns(self, columns: Columns, fields: dict[str, ColumnEncoder]) -> list[str]:
        """No column counts as new, since a schema leaves out those that the noise has hidden."""
        return []

    def _agree_on_header(self) -> TableOutline:
        """Agree only on names and kinds. No counts are known, and any time may have an hour."""
        header = self._agree(self._read_header(owner, part) for owner, _, part in self._parts)
        self._refuse(conflicts(header))
        cardinalities = dict.fromkeys(header.columns, ColumnCardinality(has_hours=True))
        return TableOutline(header, cardinalities)

    def _read_header(self, owner: str, part: TableRows) -> TableHeader:
        """Return a file's names and kinds. Codes count as text, since no count may decide that."""
        whole_file = TableRows.whole(part.table)
        header = summarise_columns(
            owner, whole_file, spreads_indices=False, target=self._target
        ).header
        columns = {}
        for name, column in header.columns.items():
            kinds = {"text" if kind == "codes" else kind: owner for kind in column.kinds}
            columns[name] = replace(column, kinds=kinds)
        return replace(header, columns=columns)

    def _find_columns_to_measure(self, columns: Columns) -> list[str]:
        """Return the numeric columns for which the run file gives neither a range nor levels."""
        numeric = [name for name, column in columns.items() if "text" not in column.kinds]
        if unknown := sorted(self._ranges.keys() - numeric):
            fix = suggest_choice(unknown[0], numeric)
            raise SettingError(
                f"privacy.ranges.{unknown[0]}", f"no such numeric column; {fix}", public=True
            )
        return sorted(set(numeric) - self._ranges.keys() - self._declared.keys())

    def _require_enough_rows(self, names: Sequence[str], measured: int) -> None:
        """Refuse the run unless some site can find these columns' scales through its noise."""
        if not names:
            return
        best = self._agree(
            NoisedMomentsRowShortfall(
                len(part.rows), rows_needed=count_rows_needed(budget, measured)
            )
            for budget, part in self._sites
        )
        if best.rows < best.rows_needed:
            raise _ask_for_ranges(
                f"finding the scale of {join_limited(map(repr, names))} takes {best.rows_needed:,} "
                f"training rows at one site, which has only {best.rows:,}",
                names[0],
            )

    def _agree_on_contents(self, columns: Columns, measured: Sequence[str]) -> ColumnContents:
        levels = self._agree(
            self._release_levels(budget, part, columns) for budget, part in self._sites
        )
        moments = self._agree(
            self._release_moments(budget, part, measured) for budget, part in self._sites
        )
        from_ranges = {}
        for name, (low, high) in self._ranges.items():
            deviation = (high - low) / 4
            from_ranges[name] = Moments(1, mean=(low + high) / 2, squared_deviations=deviation**2)
        return ColumnContents(levels=levels.columns, moments=moments.columns | from_ranges)

    def _release_levels(
        self, budget: PrivacyBudget, part: TableRows, columns: Columns
    ) -> NoisedLevels:
        categorical = {}
        for name in sorted(columns):
            if "text" in columns[name].kinds and name not in self._declared:
                column = self._column(part, name)
                if isinstance(column, CategoricalColumn):
                    categorical[name] = column
        levels = release_levels(budget, categorical, part.rows)
        return NoisedLevels({name: Levels(tuple(own)) for name, own in levels.items()})

    def _release_moments(
        self, budget: PrivacyBudget, part: TableRows, names: Sequence[str]
    ) -> NoisedMoments:
        if not names or len(part.rows) < count_rows_needed(budget, len(names)):
            return NoisedMoments({})
        values = {name: get_numbers(self._column(part, name), part.rows) for name in names}
        return NoisedMoments(release_moments(budget, values))

    def _warn_of_hidden_columns(
        self, unscaled: Sequence[ColumnEncoder], kept: Iterable[ColumnEncoder]
    ) -> None:
        if unscaled:
            names = join_limited(repr(field.name) for field in unscaled)
            message = (
                f"under privacy, too few rows differ in {names} for the noise to show a scale, so "
                "the model goes without; give [lowest, highest] under privacy.ranges"
            )
            self._warn(RunWarning(WarningKind.HIDDEN_SCALES, message))
        if empty := [repr(field.name) for field in kept if field.levels == []]:
            message = (
                f"under privacy, no level of {join_limited(empty)} has enough rows to be sent, so "
                "the model goes without; list the levels under data.levels"
            )
            self._warn(RunWarning(WarningKind.HIDDEN_LEVELS, message))


def _require_declared_levels(settings: TableData) -> None:
    """Refuse a run whose file does not list its classes and sources.

    The noise would hide a rare one, and the model could then never predict it.
    """
    declared = {key(name) for name in settings.levels}
    needed = []
    if not settings.is_regression:
        needed.append(("classes", settings.target))
    if settings.source:
        needed.append(("sources", settings.source))
    for what, name in needed:
        if key(name) not in declared:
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


def _ask_for_ranges(cause: str, example: str) -> SettingError:
    return SettingError(
        "privacy.ranges",
        f"under privacy, {cause}; give each range, as in ranges: {{{example}: [lowest, highest]}}",
        public=True,
    )
