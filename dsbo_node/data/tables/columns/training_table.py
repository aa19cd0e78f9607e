"""This module gives each column of a file of examples its role."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dsbo_node.config.data import TableData
from dsbo_node.data.tables.columns.categories import parse_categories, parse_flags
from dsbo_node.data.tables.columns.cell_formats import CellFormats
from dsbo_node.data.tables.columns.column_parser import ColumnParser, list_declared_categories
from dsbo_node.data.tables.columns.column_types import (
    FEW_LEVELS,
    CategoricalColumn,
    Column,
    Mask,
    Numbers,
    as_numbers,
)
from dsbo_node.data.tables.columns.events import require_exposure_for_events
from dsbo_node.data.tables.columns.file_columns import ROLES, FileColumns, name_indexed_columns
from dsbo_node.data.tables.columns.identifiers import (
    Header,
    are_identifying_numbers,
    classify_header,
)
from dsbo_node.data.tables.columns.number_parser import PlainNumbersCache
from dsbo_node.data.tables.columns.numeric_dates import find_numeric_dates
from dsbo_node.data.tables.columns.table_builder import TableBuilder
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.issues import TableError, TableIssue
from dsbo_node.data.tables.name_normalisation import normalise_name
from dsbo_node.data.tables.readers.raw_table import RawTable


class TrainingTableBuilder(TableBuilder):
    """This builds the table of a file of examples, whose columns are features unless named."""

    def __init__(
        self,
        raw: RawTable,
        settings: TableData,
        *,
        protects_each_row: bool,
        cache: PlainNumbersCache,
        known: CellFormats | None = None,
        year: int | None = None,
    ) -> None:
        columns = FileColumns(
            name_indexed_columns(raw, settings, lowest_index=1), settings, protects_each_row
        )
        self._target = columns.require(settings.target, "data.target")
        self._duration = _find_duration(columns, settings)
        columns = columns.drop_unlabelled_rows()
        self._protects_each_row = protects_each_row

        others = [getattr(settings, role) for role in ROLES if role != "time"]
        others += [settings.target, *settings.ignore]
        unused = {normalise_name(name) for name in others if name is not None}
        self._features = [] if settings.media else [n for n in columns.names if n not in unused]
        categorical = list_declared_categories(settings)
        candidates = [name for name in self._features if name not in categorical]
        if settings.has_numeric_target:
            candidates.append(self._target)
        if self._duration:
            candidates.append(self._duration)
        parser = ColumnParser(
            columns,
            candidates,
            settings,
            protects_each_row=protects_each_row,
            cache=cache,
            known=known,
            year=year,
        )
        super().__init__(columns, settings, parser)

    def build(self, is_train: bool) -> TypedTable:
        settings = self._settings
        if is_train:
            self._require_named_columns()
        self._check_site_settings([] if is_train else [getattr(settings, role) for role in ROLES])

        features, identifiers = self._parse_features()
        if is_train:
            for name, column in features.items():
                is_in_file = name in self.columns.names
                if is_in_file and isinstance(column, np.ndarray) and name not in identifiers:
                    self._attempt(name, self._refuse_numeric_dates, column)
        roles: dict[str, Any] = {
            "target": self._attempt(self._target, self._parser.parse_target),
            "groups": self._parse_role("group", self._parse_ids),
            "times": self._parse_role("time", lambda name: self._parse_times(name, features)),
            "sites": self._parse_role("site", self._parse_sites),
            "sources": self._parse_role("source", self._parser.parse_known_categories),
            "trusted": self._parse_role("trusted", self._parse_flags),
        }
        if self._duration:
            durations = self._attempt(self._duration, self._parse_durations, roles["target"])
            features[self._duration] = durations
        return replace(self._finish(features), identifiers=identifiers, **roles)

    def is_unique(self, name: str) -> bool:
        """Say whether a column has another value in each row."""
        try:
            return self.columns.get_cells(name).are_all_different
        except TableError:  # Its cells are not text.
            return False

    def _parse_features(self) -> tuple[dict[str, Column | None], frozenset[str]]:
        """Return the features, with None for one that has a problem, and the identifiers."""
        features: dict[str, Column | None] = {}
        identifiers = set()
        for name in self._features:
            if not name:
                self._attempt(name, self._leave_out_row_index)
            elif self._holds_text_ids(name):
                features[name] = self._make_empty_column()
                identifiers.add(name)
            else:
                features[name] = self._attempt(name, self._parser.parse_feature)
        if len(features) > 1:  # A file's only feature is meant as one, whatever it looks like.
            for name, column in features.items():
                if column is not None and self._holds_numeric_ids(name, column):
                    identifiers.add(name)

        raw = self.columns.table
        has_indices = raw.sparse_cells is not None and len(raw.sparse_cells.indices) > 0
        if not (features.keys() - identifiers or self._settings.media or has_indices):
            self.issues.append(("", TableIssue(f"{raw.label} has no column left to learn from")))
        for name in self._list_absent_optional_columns():
            features[name] = self._make_empty_column()
            self._notes.append(f"it lacks the optional column '{self._optional[name]}'")
        return features, frozenset(identifiers)

    def _refuse_numeric_dates(self, name: str, values: Numbers) -> None:
        """Ask whether plain numbers are dates. Under `privacy`, no row may tip a refusal."""
        if not (self._is_left_to_inference(name) and self._parser.numbers.is_plain(name)):
            return
        header = self.columns.names[name]
        if not (dates := find_numeric_dates(header, values)):
            return
        message = (
            f"column '{header}' holds numbers that may be dates, as {dates.example}; set dates: "
            f'{{{header}: "{dates.form}"}} if they are, and else list it under data.numeric'
        )
        if not self._protects_each_row:
            fix = {"dates": {header: dates.form}} if dates.is_named else {}
            raise TableError.of(f"{self.columns.table.label}: {message}", **fix)
        self._notes.append(message)

    def _require_named_columns(self) -> None:
        for setting in (*ROLES, "categorical", "numeric", "levels"):
            named = getattr(self._settings, setting) or []
            for name in [named] if isinstance(named, str) else named:
                may_be_optional = setting in ("id", "group") or setting not in ROLES
                if not (may_be_optional and normalise_name(name) in self._optional):
                    self._attempt(name, self.columns.require, f"data.{setting}")

    def _list_absent_optional_columns(self) -> list[str]:
        settings = self._settings
        unused = set(map(normalise_name, filter(None, [settings.id, settings.group])))
        unused.update(map(normalise_name, settings.ignore))
        absent = [name for name in self._optional if name not in self.columns.names]
        return [name for name in absent if name not in unused]

    def _leave_out_row_index(self, name: str) -> None:
        """Accept a column without a header only as the row labels that pandas and R write."""
        if not self._protects_each_row and not self.is_unique(name):
            label = self.columns.table.label
            message = f"{label}: a column has no header; name it, or add '' to data.ignore"
            raise TableError.of(message, ignore=[""])
        self._notes.append("the column without a header labels the rows, and is left out")

    def _is_left_to_inference(self, name: str) -> bool:
        return self._settings.infer_formats and not self._parser.is_declared(name)

    def _holds_text_ids(self, name: str) -> bool:
        """Say whether a column's header and its texts both show that it names the rows.

        Under `privacy` only the header counts, also for numbers, since no row may tip the decision.
        """
        if self._protects_each_row:
            is_id = classify_header(self.columns.names[name]) is Header.ID
            return is_id and self._is_left_to_inference(name)
        if self._parser.numbers.is_plain(name) or not self._is_left_to_inference(name):
            return False
        header = classify_header(self.columns.names[name])
        if header not in (Header.ID, Header.POSSIBLE_ID) or not self.is_unique(name):
            return False
        if header is Header.POSSIBLE_ID:  # An `invoice` may be an amount, and an `order` a date.
            parser = self._parser
            if parser.numbers.is_mostly_numbers(name) or parser.times.is_mostly_times(name):
                return False
        return len(self.columns.table.row_numbers) > FEW_LEVELS

    def _holds_numeric_ids(self, name: str, column: Column) -> bool:
        if self._protects_each_row or not self._parser.numbers.is_plain(name):
            return False
        header = self.columns.names[name]
        is_id = are_identifying_numbers(header, as_numbers(column), self._settings.max_levels)
        return is_id and self._is_left_to_inference(name)

    def _parse_times(self, name: str, features: Mapping[str, Column | None]) -> Numbers | None:
        """Return the values by which the rows are ordered in time."""
        column = features.get(name)
        if column is None and name in features:  # Its problem has been reported.
            return None
        if column is None or isinstance(column, CategoricalColumn):
            column = self._parser.infer_column(name)
        if isinstance(column, CategoricalColumn) and column.numbers is None:
            cells = self.columns.get_cells(name)
            advice = "data.time needs one of those, so give the column's form under dates"
            raise cells.build_error(cells.is_filled, "is neither a date nor a number", advice)
        return as_numbers(column)

    def _parse_durations(self, name: str, target: Numbers | None) -> Numbers:
        durations = self._parser.parse_durations(name)
        if self._settings.task == "counts" and target is not None:
            require_exposure_for_events(self.columns.get_cells(name), durations, target)
        return durations

    def _parse_sites(self, name: str) -> CategoricalColumn:
        return parse_categories(self.columns.get_cells(name))

    def _parse_flags(self, name: str) -> Mask:
        return parse_flags(self.columns.get_cells(name))


def _find_duration(columns: FileColumns, settings: TableData) -> str | None:
    """Return the key of the `duration`, which every file needs, and which can have no other use."""
    if not settings.duration:
        return None
    duration = columns.require(settings.duration, "data.duration")
    for setting in ("target", *ROLES, "ignore", "optional", "categorical", "levels"):
        named = getattr(settings, setting) or []
        names = [named] if isinstance(named, str) else named
        if setting != "duration" and duration in map(normalise_name, names):
            raise TableError.of(
                f"column '{settings.duration}' is both data.duration and under data.{setting}; a "
                "duration belongs to the outcome and is never a feature, so name it only there"
            )
    return duration
