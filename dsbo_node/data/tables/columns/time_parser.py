"""This module reads a file's columns as times, and settles their order of day and month."""

import re
from collections.abc import Collection
from functools import cached_property
from typing import Any

import pyarrow as pa

from dsbo_node.config.data import TableData
from dsbo_node.data.tables.columns.cell_formats import CellFormats
from dsbo_node.data.tables.columns.column_types import TimeColumn
from dsbo_node.data.tables.columns.file_columns import FileColumns
from dsbo_node.data.tables.columns.notes import ColumnNotes
from dsbo_node.data.tables.columns.times import (
    AGE_OF_HISTORY,
    DAY_FIRST,
    MONTH_FIRST,
    WrittenTimes,
    cast_iso_times,
    convert_typed_times,
    find_order_of_form,
    is_century_unclear,
    may_hold_times,
    suggest_form,
)
from dsbo_node.data.tables.issues import TableError

LATEST_YEAR_OF_STRPTIME = 2068


class TimeParser:
    """This parses the dates and times of one file.

    Args:
        candidates: The columns that may hold dates. Only they show the file's order.
        protects_each_row: Under `privacy`, one row must not decide how the others are read. Dates
            whose day and month could change places then need their form under `dates`, and years of
            two digits need `latest_year`.
        known: What the site's training file has shown, for where this one shows nothing.
        year: The year from which years of two digits count back.

    Attributes:
        orders, centuries: What the parsed columns have shown, as `CellFormats` keeps it.
    """

    def __init__(
        self,
        columns: FileColumns,
        candidates: Collection[str],
        settings: TableData,
        *,
        protects_each_row: bool,
        notes: ColumnNotes,
        known: CellFormats,
        year: int,
    ) -> None:
        self._columns = columns
        self._file = columns.table.file
        self._candidates = candidates
        self._protects_each_row = protects_each_row
        self._notes = notes
        self._known = known
        self._year = year
        self.orders: dict[str, str] = {}
        self.centuries: dict[str, str] = {}
        self._latest_year = self._file.latest_year
        if self._latest_year is None and not settings.infer_formats:
            self._latest_year = LATEST_YEAR_OF_STRPTIME
        self._written: dict[str, WrittenTimes] = {}
        self._iso_times: dict[str, Any] = {}

    def is_declared(self, name: str) -> bool:
        """Say whether the run file, or the file's own types, make this a column of times."""
        is_typed = pa.types.is_temporal(self._columns.arrays[name].type)
        return is_typed or name in self._columns.date_forms

    def is_mostly_times(self, name: str) -> bool:
        """Say whether most cells are times. That is enough, so that a mistyped date is named."""
        cells = self._columns.get_cells(name)
        if not may_hold_times(cells):
            return False
        if self._get_iso_times(name) is not None:
            return True
        times = cells.count_rows(self._get_written(name).is_time)
        return 2 * times > cells.count_rows(cells.is_known)

    def parse(self, name: str) -> TimeColumn:
        columns, timezone = self._columns, self._file.timezone
        array = columns.arrays[name]
        if pa.types.is_temporal(array.type) and not columns.has_replacements(name):
            return convert_typed_times(array, columns.list_markers(name), timezone)

        form = columns.date_forms.get(name)
        if form is None and (moments := self._get_iso_times(name)) is not None:
            return convert_typed_times(moments, columns.list_markers(name), timezone)

        expected = f"of the form {form}" if form else "a date or time like the column's others"
        column = self._get_written(name).parse(self._choose_order(name), timezone, expected)
        self._check_century(name)
        cells = columns.get_cells(name)
        if form is None and (examples := cells.list_texts(cells.is_known, limit=1)):
            self._notes.add(name, f"{examples[0]!r} is a {'date' if column.has_date else 'time'}")
        self._notes.add_unknown_cells(name, cells)
        return column

    def _get_iso_times(self, name: str) -> Any:
        if name not in self._iso_times:
            self._iso_times[name] = cast_iso_times(self._columns.get_cells(name))
        return self._iso_times[name]

    def _get_written(self, name: str) -> WrittenTimes:
        if name not in self._written:
            self._written[name] = WrittenTimes(
                self._columns.get_cells(name),
                form=self._columns.date_forms.get(name),
                latest_year=self._latest_year or self._year,
            )
        return self._written[name]

    @cached_property
    def _order_of_file(self) -> str | None:
        """The order that the file's columns prove, unless they prove none or both."""
        orders = {
            self._get_written(name).proven_order
            for name in self._candidates
            if not self.is_declared(name) and self.is_mostly_times(name)
            if self._get_iso_times(name) is None
        }
        orders.discard(None)
        return orders.pop() if len(orders) == 1 else None

    def _choose_order(self, name: str) -> str:
        """Return whether days or months come first, or refuse the column if that is open."""
        cells, times = self._columns.get_cells(name), self._get_written(name)
        form = self._columns.date_forms.get(name, "")
        if order := find_order_of_form(form):
            self.orders[f"{name} {form[2:3]}"] = order
        if not times.needs_order.any():
            return DAY_FIRST
        example = cells.list_texts(times.needs_order, limit=1)[0]
        if not self._protects_each_row and times.may_start_with_years():
            form = suggest_form(example, DAY_FIRST)
            reversed_form = "%y" + form[2:].replace("%y", "%d")
            advice = f'set dates: {{{cells.name}: "{reversed_form}"}} if so, and else its own form'
            raise cells.build_error(times.needs_order, "may have its year first", advice)
        # A file with `04.03.2031` need not have the order of one with `3/4/2031`.
        separator = re.findall(r"\d(\D)", example)[0]
        spelling = f"{name} {separator}"
        order = times.proven_order or self._order_of_file or self._known.date_orders.get(spelling)
        if order and not self._protects_each_row:
            self.orders[spelling] = order
            self._notes.add(name, f"dates have the {order} first")
            return order

        if order:
            advice = "under privacy the order of day and month is not inferred, so give its form"
            fix = {cells.name: suggest_form(example, order)}
            raise cells.build_error(times.needs_order, "is a date", advice, dates=fix)
        choices = " or ".join(
            f'{{{cells.name}: "{suggest_form(example, each)}"}}'
            for each in (DAY_FIRST, MONTH_FIRST)
        )
        cause = "is a date that can be read in two ways"
        raise cells.build_error(times.needs_order, cause, f"set dates: {choices}")

    def _check_century(self, name: str) -> None:
        """Note how years of two digits were read, or refuse them if they may lie in the future."""
        years = self._get_written(name).short_years
        if not years or self._latest_year:
            return
        if self._protects_each_row:
            raise TableError.of(
                f"{self._columns.table.label}, column '{self._columns.names[name]}': its years "
                "have two digits; under privacy their century is not inferred, so set latest_year "
                "to the latest year that the file can have",
                latest_year=self._year,
            )
        ages = [self._year - year for year in years]
        if name not in self._known.centuries and is_century_unclear(ages):
            raise TableError.of(
                f"{self._columns.table.label}, column '{self._columns.names[name]}': its years "
                f"have two digits, and the century is unclear, since {min(years)} could be "
                f"{min(years) + 100}; set latest_year to the latest year that the file can have, "
                f"such as latest_year: {self._year}"
            )
        if max(ages) >= AGE_OF_HISTORY:
            self.centuries[name] = "past"
        self._notes.add(name, "years of two digits are taken to be in the past")
