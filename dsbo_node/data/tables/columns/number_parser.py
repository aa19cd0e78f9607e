"""This module reads a file's columns as numbers, and settles what their points and commas mean.

`4.249` is about four in one file and about four thousand in another. The column's other cells
decide, or else the file's other columns, or else the site's training file, or else the commas
between its cells.
"""

from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from dsbo_node.common.errors import join_limited
from dsbo_node.config.data import TableData
from dsbo_node.config.table_files import EVERY_COLUMN
from dsbo_node.data.tables.columns.cell_formats import CellFormats
from dsbo_node.data.tables.columns.cells import BUILT_IN_MARKERS, Cells
from dsbo_node.data.tables.columns.column_types import FEW_LEVELS, Mask, Numbers
from dsbo_node.data.tables.columns.file_columns import FileColumns
from dsbo_node.data.tables.columns.formatted_numbers import FormattedNumbers, is_currency
from dsbo_node.data.tables.columns.notes import ColumnNotes
from dsbo_node.data.tables.columns.plain_numbers import PlainNumbers, parse_plain_numbers
from dsbo_node.data.tables.issues import TableError
from dsbo_node.data.tables.name_normalisation import parse_numeric_markers

MAX_SUGGESTED_MARKERS = 3

# This keeps the result of the slowest step, by a column's name and its number of rows.
PlainNumbersCache = dict[tuple[str, int], PlainNumbers | None]


class NumberParser:
    """This parses the numeric columns of one file, and applies the site's `scale` and `offset`.

    Args:
        candidates: The columns that may hold numbers. Only they show the file's decimal mark.
        protects_each_row: Under `privacy`, one row must not decide how the others are read. Decimal
            commas then need the key `decimal`.
        known: What the site's training file has shown, if this is another file.
    """

    def __init__(
        self,
        columns: FileColumns,
        candidates: Collection[str],
        settings: TableData,
        *,
        protects_each_row: bool,
        notes: ColumnNotes,
        cache: PlainNumbersCache,
        known: CellFormats | None,
    ) -> None:
        self._columns = columns
        self._file = columns.table.file
        self._candidates = candidates
        self._settings = settings
        self._protects_each_row = protects_each_row
        self._notes = notes
        self._formatted: dict[str, FormattedNumbers] = {}
        self._plain = self._parse_plain_columns(cache)
        self._known = known
        self.units: dict[str, str] = {}
        self.used_marks: set[str] = set()

    def is_plain(self, name: str) -> bool:
        """Say whether a column has nothing but bare numbers and missing cells."""
        return name in self._plain

    def get_formatted(self, name: str) -> FormattedNumbers:
        if name not in self._formatted:
            self._formatted[name] = FormattedNumbers(self._columns.get_cells(name))
        return self._formatted[name]

    def is_mostly_numbers(self, name: str) -> bool:
        cells = self._columns.get_cells(name)
        numbers = cells.count_rows(self.get_formatted(name).is_number)
        return 2 * numbers >= cells.count_rows(cells.is_known) > 0

    def parse(self, name: str, other_fix: str, may_be_categories: bool = False) -> Numbers:
        """Return a column in the run's units. `other_fix` ends the advice for a wrong cell."""
        plain = self._plain.get(name)
        if plain and self._has_decimal_mark(name, plain):
            values = plain.values
            self.used_marks.update(plain.mark)
            if plain.mark == "," and not self._file.decimal:
                self._notes.add(name, "commas are decimal marks")
            if markers := parse_numeric_markers(self._columns.list_markers(name)):
                values = np.where(np.isin(values, markers), np.nan, values)
        else:
            values = self._parse_formatted(name, other_fix, may_be_categories)
        if name in self._columns.scales or name in self._columns.offsets:
            self.units.pop(name, None)
            values = values * self._columns.scales.get(name, 1) + self._columns.offsets.get(name, 0)
        return values

    def _parse_plain_columns(self, cache: PlainNumbersCache) -> dict[str, PlainNumbers]:
        columns = self._columns
        rows = len(columns.table.row_numbers)
        names = [name for name in self._candidates if not columns.has_replacements(name)]
        new = {name: columns.arrays[name] for name in names if (name, rows) not in cache}
        parsed = parse_plain_numbers(new, [*BUILT_IN_MARKERS, *self._file.missing_everywhere])
        cache.update({(name, rows): parsed.get(name) for name in new})
        return {name: plain for name in names if (plain := cache[name, rows])}

    def _has_decimal_mark(self, name: str, plain: PlainNumbers) -> bool:
        """Say whether a column's mark, if it has one, is known to be the decimal mark."""
        if not plain.mark or self._file.decimal:
            return plain.mark in ("", self._file.decimal)
        if plain.mark == "," and self._protects_each_row:
            return False
        return plain.is_mark_proven or self._settle_doubt(name, plain.mark) == plain.mark

    @cached_property
    def _marks_of_file(self) -> set[str]:
        """The decimal marks that the cells of all numeric columns prove."""
        marks = {plain.mark for plain in self._plain.values() if plain.is_mark_proven} - {""}
        for name in self._candidates:
            is_text = _is_text(self._columns.arrays[name])
            if name not in self._plain and is_text and self.is_mostly_numbers(name):
                marks |= self.get_formatted(name).proven_marks
        return marks

    def _settle_doubt(self, name: str, doubtful_mark: str) -> str | None:
        """Return the mark for a column whose own cells leave it open, if the file shows one."""
        if doubtful_mark == "." and not self._settings.infer_formats:
            return "."
        if len(self._marks_of_file) == 1:
            return next(iter(self._marks_of_file))
        if self._marks_of_file:
            return None
        delimiter = self._file.delimiter
        if delimiter and self._known:
            return self._known.decimal_marks.get(delimiter)
        if doubtful_mark == "." and self._has_hundreds_without_mark(name):
            return None
        # A format with types has points in the numbers that share a column with text.
        return "." if delimiter == "," or (doubtful_mark == "." and not delimiter) else None

    def _has_hundreds_without_mark(self, name: str) -> bool:
        """Say whether a column has such as `950` beside `1.250`, which then may be thousands."""
        if self._protects_each_row:
            return False
        cells = self._columns.get_cells(name)
        return bool((cells.match(r"^[^\d.,]*[1-9]\d\d[^\d.,]*$") & cells.is_known).any())

    def _choose_mark(self, name: str) -> str:
        """Return a column's decimal mark, or refuse a column that leaves it open."""
        cells, numbers = self._columns.get_cells(name), self.get_formatted(name)
        if not _is_text(cells.array):
            return "."
        if self._file.decimal:
            return self._file.decimal
        needs_comma = numbers.find(lambda shape: shape.marks == {","})
        if len(numbers.proven_marks) == 2:
            needs_point = numbers.find(lambda shape: shape.marks == {"."})
            rarer = min(needs_comma, needs_point, key=cells.count_rows)
            cause = "is not a number like the others, which have the other decimal mark"
            raise cells.build_error(rarer, cause, "fix the cell, or list it under missing")
        if not numbers.proven_marks and not numbers.doubtful_marks:
            return "."

        is_doubtful = numbers.find(lambda shape: bool(shape.doubtful_mark))
        mark = min(numbers.proven_marks, default=None)
        mark = mark or self._settle_doubt(name, min(numbers.doubtful_marks))
        if mark is None:
            raise cells.build_error(
                is_doubtful,
                "is ambiguous, since its mark may separate thousands or decimals",
                "set decimal: ',' or decimal: '.' for this file, whichever is its decimal mark",
            )
        if mark == "," and self._protects_each_row:
            advice = "under privacy that is not inferred, so set decimal: ','"
            cause = "seems to be from a file with decimal commas"
            raise cells.build_error(needs_comma | is_doubtful, cause, advice, decimal=",")
        if mark == ",":
            self._notes.add(name, "commas are decimal marks")
        return mark

    def _parse_formatted(self, name: str, other_fix: str, may_be_categories: bool) -> Numbers:
        cells, numbers = self._columns.get_cells(name), self.get_formatted(name)
        has_unit = numbers.find(lambda shape: bool(shape.unit) and not is_currency(shape.unit))
        is_wrong = cells.is_known & ~numbers.is_number
        if 2 * cells.count_rows(has_unit) < cells.count_rows(numbers.is_number):
            is_wrong |= has_unit  # Among bare numbers, `6O` is a slip and has no unit.
        if is_wrong.any():
            raise self._explain_text(name, is_wrong, other_fix, may_be_categories)

        mark = self._choose_mark(name)
        is_misfit = numbers.find(lambda shape: mark not in shape.marks) & ~cells.is_replaced
        if is_misfit.any():
            other = "," if mark == "." else "."
            advice = f"fix the cell, or set decimal: '{other}' if that is the file's decimal mark"
            raise cells.build_error(is_misfit, f"is not a number with decimal: '{mark}'", advice)
        values = numbers.parse(mark)
        if numbers.proven_marks or numbers.doubtful_marks:
            self.used_marks.add(mark)
        if cells.is_replaced.any():  # The run file writes its numbers with points.
            values = np.where(cells.is_replaced, numbers.parse("."), values)
        self._record_unit(name, values, may_be_categories)
        self._note_formats(name, mark)
        return values[cells.codes]

    def _record_unit(self, name: str, values: Numbers, may_be_categories: bool) -> None:
        """Keep the unit that all of a column's numbers have, and refuse a mixture."""
        cells, numbers = self._columns.get_cells(name), self.get_formatted(name)
        units = {_simplify_unit(shape.unit): shape.unit for shape in numbers.shapes if shape.unit}
        if not units:
            return
        simple, unit = next(iter(units.items()))
        if len(units) > 1:
            is_other = numbers.find(lambda shape: _simplify_unit(shape.unit) not in ("", simple))
            # Texts such as 1a and 2b are more likely codes than quantities.
            are_codes = may_be_categories and all(len(u) == 1 and u.isalpha() for u in units)
            raise cells.build_error(
                is_other,
                f"has another unit than '{unit}'",
                "convert the column to one unit, or list it under categorical if it holds codes",
                **({"categorical": [cells.name]} if are_codes else {}),
            )
        is_bare = numbers.find(lambda shape: not shape.unit) & (np.abs(values) > 0)
        if (is_bare & ~cells.is_replaced).any() and not is_currency(unit):
            cause = f"has no unit, but the other numbers have '{unit}'"
            raise cells.build_error(is_bare, cause, "add the unit, or list the cell under missing")
        if unit == "%":
            self._notes.add(name, "percentages are read as shares, so 37% is 0.37")
        else:
            self.units[name] = unit
            self._notes.add(name, f"the numbers are in {unit}")

    def _note_formats(self, name: str, mark: str) -> None:
        cells, numbers = self._columns.get_cells(name), self.get_formatted(name)
        separator, plural = (",", "commas") if mark == "." else (".", "points")
        if (numbers.is_number & cells.match(rf"\d[{separator}]\d{{3}}") & ~cells.is_replaced).any():
            self._notes.add(name, f"{plural} separate thousands")
        if (numbers.is_number & cells.match(r"\(")).any():
            self._notes.add(name, "numbers in brackets are negative")
        if limits := cells.list_texts(numbers.find(lambda shape: shape.is_limit), limit=1):
            self._notes.add(name, f"a limit such as {limits[0]!r} counts as its number")
        self._notes.add_unknown_cells(name, cells)

    def _explain_text(
        self, name: str, is_wrong: Mask, other_fix: str, may_be_categories: bool
    ) -> TableError:
        """Build the error for text among numbers, with its likely fix."""
        cells = self._columns.get_cells(name)
        is_number = self.get_formatted(name).is_number & ~is_wrong
        wrong_rows, wrong_texts = cells.count_rows(is_wrong), int(is_wrong.sum())
        has_many_numbers = is_number.sum() > FEW_LEVELS
        are_words = not (is_wrong & cells.match(r"\d")).any()
        if has_many_numbers and are_words and wrong_texts <= MAX_SUGGESTED_MARKERS:
            words = cells.list_texts(is_wrong)
            advice = f"list {join_limited(map(repr, words))} under missing if that means unknown"
            fix = self._suggest_markers(cells, words)
            return cells.build_error(is_wrong, "is not a number", advice, missing=fix)

        is_mostly_text = wrong_rows > cells.count_rows(is_number)
        are_slips = not is_mostly_text and (has_many_numbers or wrong_rows < 2 * wrong_texts)
        if are_slips or not may_be_categories:
            advice = f"fix the cell, list it under missing, or {other_fix}"
            return cells.build_error(is_wrong, "is not a number", advice)
        shown, cause = is_wrong, "is text among numbers"
        if is_mostly_text and is_number.any():
            shown, cause = is_number, "is a number, but most other cells are text"
        if cells.is_filled.sum() > self._settings.max_levels:
            advice = "write the cells alike, or list the column under ignore"
            return cells.build_error(shown, cause, advice, ignore=[cells.name])
        advice = "list the column under categorical"
        return cells.build_error(shown, cause, advice, categorical=[cells.name])

    def _suggest_markers(self, cells: Cells, words: list[str]) -> dict[str, list[str]]:
        """Return the value of `missing` that adds these words for one column only."""
        if isinstance(self._file.missing, list):
            return {EVERY_COLUMN: self._file.missing, cells.name: words}
        return {cells.name: words}


def _is_text(array: Any) -> bool:
    kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _simplify_unit(unit: str) -> str:
    """Return the same text for `Years` and `year`."""
    simple = unit.casefold()
    return simple.removesuffix("s") if len(simple) > 2 else simple
