"""This module has what all ways of agreeing on a table's schema share.

`SchemaAgreement` has two subclasses: `NonPrivateSchemaAgreement` in `non_private_schema_agreement`,
and `PrivateAgreement` in `privacy.setup.table_agreement`. To add a statistic of a table's columns:

1. Define its summary in `summaries.tables`, and a second type for its noised form.
2. Compute it in the `schema` method of both subclasses, and pass it to `_agree`.
3. The exact one must follow the rule for small numbers, in `data.minimum_row_counts`: it sends no
   number that comes from fewer than `_min_rows` rows. That holds for each bin of a histogram too.
4. The private one must pay for a new kind of release, as `privacy.planning` describes.
5. Keep the result in `ColumnEncoder` if it is about one column, and else in `TableEncoder`.
   Checkpoints and results store both. A new field needs no migration if it has a default, and
   `TableEncoder.to_json` leaves that default out, as it does for `cycles`. A resumed run keeps its
   stored schema, and so goes without the statistic.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from dsbo_node.common.errors import DataError, SettingError, join_limited
from dsbo_node.common.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.config.data import TableData
from dsbo_node.config.run import Run
from dsbo_node.data.minimum_row_counts import NO_MINIMUM
from dsbo_node.data.tables.columns.column_parser import CategoricalColumn
from dsbo_node.data.tables.columns.typed_table import Column, TypedTable
from dsbo_node.data.tables.encoding.column_encoders import (
    CategoryEncoder,
    ColumnEncoder,
    NumberEncoder,
    TimeEncoder,
)
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder
from dsbo_node.data.tables.issues import FileKey, TableIssue, owner_of
from dsbo_node.data.tables.loader import TableLoader
from dsbo_node.data.tables.name_normalisation import key, ordered, spelling
from dsbo_node.data.tables.readers.sparse_cells import index_of
from dsbo_node.data.tables.splits.site_splits import SiteSplits, TableRows
from dsbo_node.summaries.base import MergeFunction, SummaryT, join_all
from dsbo_node.summaries.table_statistics import ColumnStatistics, NumberStatistics
from dsbo_node.summaries.tables import (
    ColumnContents,
    ColumnHeader,
    Levels,
    Moments,
    TableOutline,
)

Columns = Mapping[str, ColumnHeader]  # by key


@dataclass(frozen=True)
class AgreementInputs:
    """This is what one process brings to an agreement.

    Attributes:
        tables: The files of the held sites that take part.
        holdings: Those sites' splits.
        min_rows: The fewest rows of which a site may send an exact statistic.
        checked_sites: The sites whose files the run has accepted at an earlier start.
    """

    run: Run
    loader: TableLoader
    tables: dict[FileKey, TypedTable]
    holdings: Sequence[SiteSplits]
    merge: MergeFunction
    warn: Warn
    min_rows: int
    checked_sites: Collection[str]


class TableRelease(Protocol):
    """This is the part of a release policy that decides what a site tells of its tables.

    It releases no statistic itself. The `SchemaAgreement` that it builds does.
    """

    @property
    def limits_levels(self) -> bool:
        """This says whether a column is refused for having too many levels."""

    @property
    def allows_outlier_clipping(self) -> bool:
        """This says whether the training rows may decide how other rows' values are clipped."""

    def require_valid_settings(self, settings: TableData) -> None:
        """Refuse settings under which a new run could not agree on a schema."""

    def build_agreement(self, inputs: AgreementInputs) -> "SchemaAgreement":
        """Return the agreement that releases the tables' statistics."""


class SchemaAgreement(ABC):
    """In an agreement, all sites make the same merges, and so come to the same schema or error.

    This class sends nothing itself. Its subclasses decide which statistics leave a site.
    """

    def __init__(self, inputs: AgreementInputs) -> None:
        run, holdings = inputs.run, inputs.holdings
        assert isinstance(run.data, TableData)
        self._run = run
        self._settings = run.data
        self._loader = inputs.loader
        self._tables = inputs.tables
        self._merge = inputs.merge
        self._warn = inputs.warn
        self._are_files_checked = {each.agent.name for each in holdings} <= {*inputs.checked_sites}
        self._target = key(run.data.target)
        self._min_rows = inputs.min_rows
        self._min_level_rows = max(inputs.min_rows, run.data.min_level_rows)
        self._declared = {key(name): [*map(spelling, x)] for name, x in run.data.levels.items()}
        self._training = [holding.parts["train"] for holding in holdings]
        self._parts = [
            (owner_of(holding.agent.name, split), split, part)
            for holding in holdings
            for split, part in sorted(holding.parts.items(), key=lambda item: item[0] != "train")
            if len(part.rows)
        ]

    @abstractmethod
    def schema(self) -> TableEncoder:
        """Agree on the schema of a run that has none yet."""

    @abstractmethod
    def sources(self) -> CategoryEncoder:
        """Agree on the values of the `source` column."""

    @abstractmethod
    def _are_all_files_indexed(self) -> bool:
        """Agree on whether every site's files are LIBSVM files."""

    @abstractmethod
    def _agree_on_outline_for(self, earlier: TableEncoder) -> TableOutline:
        """Agree on the columns' names and kinds, in order to compare them with a schema's."""

    @abstractmethod
    def _find_new_columns(self, columns: Columns, fields: dict[str, ColumnEncoder]) -> list[str]:
        """Return the columns that the files did not have when the fields were agreed on."""

    def require_fit(self, earlier: TableEncoder, is_warm_start: bool) -> None:
        """To an earlier run's schema, or to that of this run's first round.

        No level is sent, and a new one counts as in `predict`.
        """
        are_all_indexed = self._are_all_files_indexed()
        setting = "init_from" if is_warm_start else "topology.nodes"
        whose = "the earlier run" if is_warm_start else "the run's first round"
        if earlier.indexed and not are_all_indexed:
            raise SettingError(setting, f"{whose} had sparse LIBSVM files; start afresh")
        outline = self._agree_on_outline_for(earlier)
        columns = outline.header.columns
        fields = {key(field.name): field for field in [*earlier.columns, earlier.target]}
        changed = self._find_new_columns(columns, fields)
        for name, field in fields.items():
            is_gone = name not in columns and (
                outline.header.complete_owner or index_of(name) is None
            )
            kinds = set(columns[name].kinds if name in columns else ())
            if is_gone or (field.levels != [] and kinds - {field.kind}):
                changed.append(field.name)
        if changed:
            message = f"{whose}'s columns differ in {join_limited(changed)}; start afresh"
            raise SettingError(setting, message)
        self._require_known_classes(earlier, whose)
        if self._are_files_checked:
            return
        for (site, _), table in self._tables.items():
            for message in earlier.describe_unseen_levels(table):
                self._warn(RunWarning(WarningKind.UNSEEN_LEVELS, message, site))

    def _require_known_classes(self, earlier: TableEncoder, whose: str) -> None:
        for table in self._tables.values():
            if isinstance(labels := table.target, CategoricalColumn):
                known = set(map(str.casefold, earlier.target.levels or ()))
                if new := [label for label in labels.present() if label.casefold() not in known]:
                    raise DataError(
                        f"{table.path} has the classes {join_limited(map(repr, new))}, but "
                        f"{whose} had {join_limited(map(repr, earlier.target.levels or ()))}; "
                        "rename them under labels, or start afresh"
                    )

    def _require_named_sources(self) -> None:
        for part in self._training:
            assert part.table.sources
            if (empty := part.table.sources.codes[part.rows] < 0).any():
                row, name = part.table.row_numbers[part.rows[empty.argmax()]], self._settings.source
                raise DataError(f"{part.table.path}, row {row}, column '{name}': name a source")

    def require_sources_within(self, first: ColumnEncoder) -> None:
        if new := [
            name for name in self.sources().levels or () if name not in (first.levels or ())
        ]:
            raise SettingError(
                "data.source",
                f"no site had rows from {join_limited(map(repr, new))} in the run's first round, "
                "so x has no weight for them; start the run with such a site",
            )

    def _agree(self, summaries: Iterable[SummaryT]) -> SummaryT:
        return self._merge(join_all(summaries))

    def _refuse(self, findings: Iterable[TableIssue]) -> None:
        if found := list(findings):
            raise self._loader.disagreement(found)

    def _column(self, part: TableRows, name: str) -> Column:
        column = part.table.target if name == self._target else part.table.feature(name)
        assert column is not None
        return column

    def _field(self, name: str, outline: TableOutline, contents: ColumnContents) -> ColumnEncoder:
        column = outline.header.columns[name]
        shown, kinds = column.name, column.kinds
        if name in self._declared:
            return CategoryEncoder(shown, self._declared[name])
        if "text" in kinds:
            return CategoryEncoder(
                shown, ordered(list(contents.levels.get(name, Levels(())).names))
            )
        if kinds and name not in contents.moments and self._min_rows > NO_MINIMUM:
            return CategoryEncoder(shown, [])
        moments = contents.moments.get(name, Moments(count=1, mean=0.0, squared_deviations=0.0))
        statistics = ColumnStatistics(
            shown,
            "dates" if "dates" in kinds else "times" if "times" in kinds else "numbers",
            numbers=NumberStatistics(moments.count, moments.mean, moments.squared_deviations),
            has_hours=outline.cardinalities[name].has_hours,
        )
        return (NumberEncoder if statistics.kind == "numbers" else TimeEncoder).fit(
            statistics, standardize=self._is_scaled(name, column), allow_indicator=False
        )

    def _is_scaled(self, name: str, column: ColumnHeader) -> bool:
        """Say whether a numeric column is standardised. Times and the target always are."""
        is_time = column.kinds.keys() & {"dates", "times"}
        return bool(self._settings.standardize or is_time or name == self._target)
