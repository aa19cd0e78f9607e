"""This module decides whether each of a file's columns holds numbers, times or categories."""

import re
from collections.abc import Collection
from dataclasses import replace
from datetime import date

import numpy as np
import pyarrow as pa

from dsbo_node.config.data import TableData
from dsbo_node.data.tables.arrow_arrays import get_bytes
from dsbo_node.data.tables.columns import events
from dsbo_node.data.tables.columns.categories import (
    has_level_called_na,
    has_too_many_levels,
    parse_categories,
)
from dsbo_node.data.tables.columns.cell_formats import CellFormats
from dsbo_node.data.tables.columns.cells import BUILT_IN_MARKERS, Cells
from dsbo_node.data.tables.columns.column_types import (
    FEW_LEVELS,
    CategoricalColumn,
    Column,
    Numbers,
    as_numbers,
)
from dsbo_node.data.tables.columns.file_columns import FileColumns
from dsbo_node.data.tables.columns.formatted_numbers import FULL_WIDTH_DIGIT
from dsbo_node.data.tables.columns.notes import ColumnNotes
from dsbo_node.data.tables.columns.number_parser import NumberParser, PlainNumbersCache
from dsbo_node.data.tables.columns.time_parser import TimeParser
from dsbo_node.data.tables.issues import TableError
from dsbo_node.data.tables.name_normalisation import normalise_name, simplify_level
from dsbo_node.data.tables.yes_no import are_yes_or_no

_DIGIT = f"[0-9]|{FULL_WIDTH_DIGIT}"
_STARTS_LIKE_A_NUMBER = r"^[^\pL\d]*\d"


class ColumnParser:
    """This parses the columns of one file. Its methods raise `TableError`.

    Args:
        candidates: The columns that will be parsed, and are not known to be categories.
        protects_each_row: Under `privacy`, one row must not decide how the others are read, nor tip
            a refusal that neighbours would see. So no column is refused for its number of levels.
        known: What the site's training file has shown, if this is another file.
        year: The year from which years of two digits count back. The default is the present one.
    """

    def __init__(
        self,
        columns: FileColumns,
        candidates: Collection[str],
        settings: TableData,
        *,
        protects_each_row: bool,
        cache: PlainNumbersCache,
        known: CellFormats | None = None,
        year: int | None = None,
    ) -> None:
        self._columns = columns
        self._settings = settings
        self._protects_each_row = protects_each_row
        self._infers_levels = settings.infer_formats and not protects_each_row
        self._levels = {normalise_name(name): each for name, each in settings.levels.items()}
        self._categorical = list_declared_categories(settings)
        self._numeric = {*map(normalise_name, settings.numeric), *columns.scales, *columns.offsets}
        self.notes = ColumnNotes(columns.names)
        self.numbers = NumberParser(
            columns,
            candidates,
            settings,
            protects_each_row=protects_each_row,
            notes=self.notes,
            cache=cache,
            known=known,
        )
        not_plain = [name for name in candidates if not self.numbers.is_plain(name)]
        self.times = TimeParser(
            columns,
            not_plain,
            settings,
            protects_each_row=protects_each_row,
            notes=self.notes,
            known=known or CellFormats(),
            year=year or date.today().year,
        )

    def collect_formats(self) -> CellFormats:
        """Return how the columns that have been parsed so far are written."""
        formats = CellFormats(
            date_orders=self.times.orders, centuries=self.times.centuries, units=self.numbers.units
        )
        delimiter, marks = self._columns.table.file.delimiter, self.numbers.used_marks
        if delimiter and len(marks) == 1:
            return replace(formats, decimal_marks={**formats.decimal_marks, delimiter: min(marks)})
        return formats

    def is_declared(self, name: str) -> bool:
        """Say whether the run file states what kind of column this is."""
        return name in self._categorical or name in self._numeric or self.times.is_declared(name)

    def parse_feature(self, name: str) -> Column:
        if name in self._categorical:
            self._refuse_conversion(name)
            return self._parse_limited_categories(name)
        if self._columns.stored_types[name] == "categories" and not self.is_declared(name):
            return self._parse_limited_categories(name)
        return self.infer_column(name)

    def infer_column(self, name: str) -> Column:
        """Parse a column as what its cells show, unless the run file makes it numbers or times."""
        other_fix = "list the column under data.categorical or data.ignore"
        if self.times.is_declared(name):
            self._refuse_conversion(name)
            return self.times.parse(name)
        if name in self._numeric:
            return self.parse_numbers(name, other_fix)
        is_stored_as_text = self._columns.stored_types[name] == "text" and _holds_text(
            self._columns.arrays[name].type
        )
        if self.numbers.is_plain(name) and not is_stored_as_text:
            return self.numbers.parse(name, other_fix)

        cells = self._columns.get_cells(name)
        if not cells.is_filled.any():
            return np.full(len(cells.codes), np.nan)
        if not self._may_hold_quantities(cells):
            column = self._parse_limited_categories(name)
            if cells.is_filled.sum() > 1 or cells.is_known.any():
                return column
            # A column of nothing but `?` fits whatever the other sites have there.
            return replace(column, numbers=np.full(len(cells.codes), np.nan))
        if self.times.is_mostly_times(name):
            return self.times.parse(name)
        if is_stored_as_text and self._holds_codes(name):
            return self._parse_codes(name)
        if self._holds_labels(name):
            return self._parse_limited_categories(name)
        return self.numbers.parse(name, other_fix, may_be_categories=True)

    def parse_numbers(self, name: str, other_fix: str) -> Numbers:
        """Parse a column that must be numbers. Yes and no are 1 and 0."""
        if not self.numbers.is_plain(name):
            cells = self._columns.get_cells(name)
            words = cells.list_texts(cells.is_filled, limit=FEW_LEVELS + 1)
            if are_yes_or_no(words) and not words[0].isdigit() and name not in self._columns.scales:
                return as_numbers(parse_categories(cells))
        return self.numbers.parse(name, other_fix)

    def parse_target(self, name: str) -> Column:
        """Parse the target, which every row must have."""
        column: Column
        if self._settings.has_numeric_target:
            column = self._parse_numeric_target(name)
            is_empty = np.isnan(column)
        else:
            column = self._parse_classes(name)
            is_empty = column.codes < 0
        if is_empty.any():
            raise self._explain_empty_targets(name, is_empty)
        return column

    def parse_durations(self, name: str, allows_empty: bool = False) -> Numbers:
        """Parse the times for which rows were followed, or their exposures."""
        durations = self.numbers.parse(name, "give the length of time as a number, such as of days")
        if not (durations >= 0).all():
            events.require_durations(self._columns.get_cells(name), durations, allows_empty)
        return durations

    def parse_known_categories(self, name: str) -> CategoricalColumn:
        """Parse a column as categories, among its `levels` if it has them, with no limit."""
        return parse_categories(self._columns.get_cells(name), self._levels.get(name, ()))

    def _parse_numeric_target(self, name: str) -> Numbers:
        if self._settings.task == "survival":
            return events.parse_events(self._columns.get_cells(name))
        numbers = self.parse_numbers(name, "use task: classification")
        if self._settings.task == "counts":
            events.require_counts(self._columns.get_cells(name), numbers)
        return numbers

    def _may_hold_quantities(self, cells: Cells) -> bool:
        if not re.search(_DIGIT, get_bytes(cells.texts)[1].tobytes().decode()):
            return False  # This spares most categories the time that Arrow takes for a pattern.
        pattern = _DIGIT if self._settings.infer_formats else _STARTS_LIKE_A_NUMBER
        return bool((cells.match(pattern) & cells.is_known).any())

    def _holds_codes(self, name: str) -> bool:
        """Say whether the numbers in a column that is stored as text are few, whole and bare."""
        cells, numbers = self._columns.get_cells(name), self.numbers.get_formatted(name)
        is_bare = numbers.find(lambda shape: shape.is_bare)
        values = np.unique(cells.plain_numbers[is_bare])
        are_formatted = (numbers.is_number & ~is_bare).any() and self.numbers.is_mostly_numbers(
            name
        )
        if are_formatted and self._settings.infer_formats:
            return False
        if self._protects_each_row and self._settings.infer_formats and is_bare.any():
            advice = (
                "under privacy its column's kind is not inferred, so list that under data.numeric "
                "or data.categorical"
            )
            raise cells.build_error(is_bare, "is a number that is stored as text", advice)
        return len(values) <= self._settings.max_levels and bool((values % 1 == 0).all())

    def _parse_codes(self, name: str) -> CategoricalColumn:
        cells = self._columns.get_cells(name)
        column = self._parse_limited_categories(name)
        values = np.where(cells.is_known, cells.plain_numbers, np.nan)
        if np.isnan(values[cells.is_known]).any():
            return column
        self.notes.add(name, "whole numbers are stored as text, and so may be codes")
        return replace(column, numbers=values[cells.codes])

    def _holds_labels(self, name: str) -> bool:
        """Say whether texts with digits are levels, as `18-25`, `A1` and `<=50K` are."""
        cells, numbers = self._columns.get_cells(name), self.numbers.get_formatted(name)
        is_number = numbers.find(lambda shape: not shape.is_limit)
        if not is_number.any():
            if (cells.match(r"^[-+<>]?=?\d") & cells.is_known).any():
                self.notes.add(name, "the cells are categories, though some start like numbers")
            return True
        has_fractions = (is_number & cells.match(r"[.,]\d*[1-9]")).any()
        are_few = is_number.sum() <= FEW_LEVELS and not has_fractions
        if are_few and self._infers_levels and not self.numbers.is_mostly_numbers(name):
            self.notes.add(name, "the cells are categories, though some start like numbers")
            return True
        return False

    def _parse_limited_categories(self, name: str) -> CategoricalColumn:
        cells, max_levels = self._columns.get_cells(name), self._settings.max_levels
        if name in self._levels:
            return parse_categories(cells, self._levels[name])
        if not self._protects_each_row and has_too_many_levels(cells, max_levels):
            raise TableError.of(
                f"{cells.table.label}: column '{cells.name}' has more than {max_levels} different "
                "values; if they are names or ids, give the column as data.id or data.group, or "
                "list it under data.ignore; else list them under data.levels, or raise "
                "data.max_levels",
                ignore=[cells.name],
            )
        return self._parse_undeclared_categories(name)

    def _parse_undeclared_categories(self, name: str) -> CategoricalColumn:
        cells = self._columns.get_cells(name)
        if self._infers_levels and has_level_called_na(cells):
            self.notes.add(name, "'NA' is a level like the other codes, and is not missing")
            return parse_categories(cells, ["NA"], allow_unknown=True)
        return parse_categories(cells)

    def _parse_classes(self, name: str) -> CategoricalColumn:
        self._refuse_conversion(name)
        if name in self._levels:
            return self.parse_known_categories(name)
        cells, max_levels = self._columns.get_cells(name), self._settings.max_levels
        labels = map(simplify_level, cells.list_texts(cells.is_filled, limit=100 * max_levels))
        has_fractions = name not in self._categorical and any(
            re.fullmatch(r"[-+]?\d*[.,]\d+", label) for label in labels
        )
        if has_fractions:
            cause = "has fractions"
        elif has_too_many_levels(cells, max_levels):
            cause = f"has more than {max_levels} different values"
        else:
            return self._parse_undeclared_categories(name)
        is_numeric = has_fractions or self.numbers.is_mostly_numbers(name)
        raise TableError.of(
            f"{cells.table.label}: the target '{cells.name}' {cause}; set task: regression if it "
            "is a quantity, else list its classes under data.levels",
            **({"task": "regression"} if is_numeric else {}),
        )

    def _explain_empty_targets(self, name: str, is_empty_row: np.ndarray) -> TableError:
        cells = self._columns.get_cells(name)
        is_empty = np.bincount(cells.codes[is_empty_row], minlength=len(cells.texts)) > 0
        texts, has_classes = cells.list_texts(is_empty), not self._settings.has_numeric_target
        for text in texts:
            if has_classes and text.lower() not in (*BUILT_IN_MARKERS, "?"):
                advice = (
                    f"give labels: {{'{text}': null}} to leave such rows out, or "
                    f"{{'{text}': '{text}'}} to keep it"
                )
                return cells.build_error(is_empty, "counts as missing, but may be a class", advice)
        advice = "fill it in, or leave such rows out under labels"
        if "NA" in texts and has_classes:
            advice += "; if it is a class, give labels: {NA: NA}"
        return cells.build_error(is_empty, "is no target", advice, labels=dict.fromkeys(texts))

    def _refuse_conversion(self, name: str) -> None:
        """Refuse `scale` and `offset` for a column that does not hold numbers."""
        if name in self._columns.scales or name in self._columns.offsets:
            raise TableError.of(
                f"{self._columns.table.label}: column '{self._columns.names[name]}' is not read as "
                "numbers, so it can have no scale or offset; rename its levels under values instead"
            )


def list_declared_categories(settings: TableData) -> set[str]:
    return set(map(normalise_name, [*settings.categorical, *settings.levels]))


def _holds_text(kind: pa.DataType) -> bool:
    return not (
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )
