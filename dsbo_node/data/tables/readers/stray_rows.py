"""This module leaves out the rows below a header that are no examples, and notes each of them.

These are empty rows, repeats of the header, a row of units below it, and footnotes and totals at
the end. A row in the middle of a table is never taken for a remark.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from dsbo_node.data.tables.arrow_arrays import from_numpy, from_texts, to_numpy
from dsbo_node.data.tables.readers.raw_table import RawTable, describe_rows, quote_row
from dsbo_node.data.tables.readers.read_request import ReadRequest
from dsbo_node.data.tables.readers.typical_rows import Row, TypicalRows, choose_columns

SAMPLE_ROWS = 100  # So many are taken from each end of the table.
MAX_FOOTER_ROWS = 30
NEAREST_ROWS = SAMPLE_ROWS - MAX_FOOTER_ROWS
MIN_BODY_ROWS = 3  # Fewer rows do not show what is typical.
MIN_SUMMED_CELLS = 5  # The last of fewer cells may be their sum by chance.

_BLANKS = " \t\r\n\xa0\x1a\0\ufeff"
_NAME_OF_A_TOTAL = re.compile(
    r"\W*((grand|sub|overall)\W?)?(total[se]?|totaal|sum|summe|somme|gesamt|insgesamt|mean|average"
    r"|median|sd|st(d|andard)\W*(dev|deviation)?|stdev|count|minimum|maximum|合計|合计|итого)\W*"
)
_PLAIN_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def drop_stray_rows(
    table: RawTable, request: ReadRequest, *, is_first: bool = True, is_last: bool = True
) -> RawTable:
    """Return a table of text without the rows that are no examples.

    If the table is a piece of a file, then `is_first` and `is_last` say which.
    """
    table = _drop_empty_rows_and_headers(table)
    if len(table.row_numbers) <= MIN_BODY_ROWS or not request.settings.infer_formats:
        return table
    if not (is_first or is_last):
        return table
    return _RemarkFinder(table, request, is_first).drop_remarks(is_last)


def drop_empty_records(table: RawTable) -> RawTable:
    """Return a table with types without the rows in which every cell is empty."""
    is_empty = np.ones(len(table.row_numbers), bool)
    for column in table.cells.itercolumns():
        is_empty &= find_empty_cells(column)
        if not is_empty.any():
            return table
    return table.filter(~is_empty)


def find_empty_cells(column: Any) -> NDArray[np.bool_]:
    if pa.types.is_dictionary(column.type):
        # The texts are not spelt out for each row, since one may be long and often repeated.
        masks = [
            np.append(find_empty_cells(chunk.dictionary), True)[
                to_numpy(chunk.indices.cast(pa.int64()), null=-1)
            ]
            for chunk in column.chunks
        ]
        return np.concatenate([np.zeros(0, bool), *masks])
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return ~to_numpy(compute.binary_length(compute.utf8_trim(column, _BLANKS))).astype(bool)
    return to_numpy(compute.is_null(column, nan_is_null=True))


def _drop_empty_rows_and_headers(table: RawTable) -> RawTable:
    """Drop empty rows, and the repeats of the header that joining files end to end leaves."""
    cells, names = table.cells, table.column_names
    if not len(cells):
        return table
    # Two columns rule out nearly all rows, so only the rest are looked at in full.
    rows = np.flatnonzero(_is_blank_or(cells.column(0), names[0]))
    rows = rows[_is_blank_or(cells.column(len(names) - 1).take(from_numpy(rows)), names[-1])]
    if not len(rows):
        return table
    columns = cells.take(from_numpy(rows)).columns
    joined = compute.binary_join_element_wise(*columns, from_texts([""])[0])
    joined = compute.replace_substring_regex(joined, r"[\s\x{a0}\x{1a}\x{0}\x{feff}]+", "")
    is_empty = to_numpy(compute.binary_length(joined)) == 0
    header = from_texts(["".join("".join(names).split())])
    is_header = to_numpy(compute.is_in(joined, header)) & ~is_empty & (len(names) > 1)
    if is_header.any():
        repeats = describe_rows(table.row_numbers[rows[is_header]].tolist())
        table = table.add_note(f"skipped the repeated header in {repeats}")
    keep = np.ones(len(cells), bool)
    keep[rows[is_empty | is_header]] = False
    return table.filter(keep)


def _is_blank_or(column: Any, text: str) -> NDArray[np.bool_]:
    return to_numpy(compute.is_in(compute.utf8_trim(column, _BLANKS), from_texts(["", text])))


class _RemarkFinder:
    """This class judges the first row and the last ones against a sample from both ends."""

    def __init__(self, table: RawTable, request: ReadRequest, is_first: bool) -> None:
        self._table, self._request, self._is_first = table, request, is_first
        count = len(table.row_numbers)
        self._columns = table.cells.select(choose_columns(table.cells.num_columns))
        tail_start = max(count - SAMPLE_ROWS, SAMPLE_ROWS)
        ends = pa.concat_tables([self._columns[:SAMPLE_ROWS], self._columns[tail_start:]])
        rows = list(zip(*(cells.to_pylist() for cells in ends.columns), strict=True))
        positions = [*range(min(SAMPLE_ROWS, count)), *range(tail_start, count)]
        self._rows: dict[int, Row] = dict(zip(positions, rows, strict=True))
        self._typical = TypicalRows(rows, self._columns.num_columns, request.markers)

    def drop_remarks(self, is_last: bool) -> RawTable:
        table, first_row = self._table, self._rows[0]
        count = len(table.row_numbers)
        has_units = self._is_first and (
            self._is_remark(first_row, is_set_apart=False) or self._is_named_total(first_row)
        )
        may_have_footer = is_last and self._request.file.skip_footer != 0
        footer_start = self._find_footer() if may_have_footer else count
        start = int(has_units and self._may_drop(0))
        end = count
        while end > footer_start and self._may_drop(end - 1):
            end -= 1

        if start:
            table = table.add_note(
                self._describe("skipped", [0], "below the header, as no example")
            )
        if end < count:
            reason = "below the table, as notes or totals"
            table = table.add_note(self._describe("skipped", range(end, count), reason))
        if doubtful := [*range(start, int(has_units)), *range(footer_start, end)]:
            reason = "under privacy; cut any that is no example, as with skip_footer"
            table = table.add_note(self._describe("kept the unusual", doubtful, reason))
        return table.slice(start, end)

    def _may_drop(self, position: int) -> bool:
        """Say whether a remark may go. Under `privacy`, only one without a target may."""
        if not self._request.protects_each_row:
            return True
        columns = zip(self._table.column_names, self._table.cells.columns, strict=True)
        targets = [column for name, column in columns if self._request.is_target(name)]
        return not any(column[position].as_py().strip() for column in targets)

    def _find_footer(self) -> int:
        """Return the position of the first row below the table."""
        end = len(self._table.row_numbers)
        earliest = max(end - MAX_FOOTER_ROWS, MIN_BODY_ROWS)
        gap = self._find_gap(earliest)
        while end > earliest:
            row = self._rows[end - 1]
            is_remark = self._is_remark(row, is_set_apart=end > gap)
            if not (is_remark or self._is_named_total(row) or self._holds_sums(end - 1)):
                break
            end -= 1
        return end

    def _find_gap(self, earliest: int) -> int:
        """Return the position of the first row from `earliest` on that follows an empty row."""
        numbers = self._table.row_numbers
        after_gaps = np.flatnonzero(np.diff(numbers) > 1) + 1
        late = after_gaps[after_gaps >= earliest]
        is_double_spaced = 2 * len(after_gaps) > len(numbers)
        return int(late[0]) if len(late) and not is_double_spaced else len(numbers)

    def _is_remark(self, row: Row, is_set_apart: bool) -> bool:
        # A new row may hold only a level that the others lack, and still wants a prediction.
        is_predictable = not is_set_apart and not self._typical.has_only_words_over_numbers(row)
        if self._request.is_for_predicting and is_predictable:
            return False
        return self._typical.is_remark(row, is_set_apart)

    def _is_named_total(self, row: Row) -> bool:
        cells = [cell.strip().lower() for cell in row if cell.strip()]
        words = [cell for cell in cells if any(map(str.isalpha, cell))]
        # A row with further words, such as its levels, is an example that mentions a total.
        if len(words) != 1 or not _NAME_OF_A_TOTAL.fullmatch(words[0]):
            return False
        return words[0] == cells[0] and self._typical.is_out_of_place(row, words[0])

    def _holds_sums(self, position: int) -> bool:
        """Say whether the row's target, or most of its numbers, are the sums of the rows above."""
        last_rows = [self._rows[n] for n in range(max(position - NEAREST_ROWS, 0), position + 1)]
        block = self._parse_numbers(from_texts(cell for row in last_rows for cell in row))
        *nearest, values = block.reshape(len(last_rows), -1)
        # The nearest rows rule out almost every cell, without a pass over its whole column.
        is_largest = np.isfinite(values) & ~(np.abs(nearest) >= abs(values)).any(axis=0)
        if not self._are_enough_for_totals(is_largest, values):
            return False
        is_sum = np.zeros(len(values), bool)
        for column in np.flatnonzero(is_largest).tolist():
            cells, value = self._columns.column(column), values[column]
            above = np.nan_to_num(self._parse_numbers(cells[:position]))
            if np.count_nonzero(above) < MIN_SUMMED_CELLS:
                continue
            if self._is_first:
                is_sum[column] = math.isclose(above.sum(), value, rel_tol=1e-6, abs_tol=0.0051)
            else:  # The earlier pieces are gone, but no example outweighs all rows of this one.
                is_sum[column] = abs(value) > np.abs(above).sum()
        return self._are_enough_for_totals(is_sum, values)

    def _are_enough_for_totals(
        self, is_sum: NDArray[np.bool_], values: NDArray[np.float64]
    ) -> bool:
        """Say whether sums in these columns would make a row with these values one of totals."""
        names = self._columns.column_names
        is_target = self._request.settings.has_numeric_target and any(
            self._request.is_target(names[column]) for column in np.flatnonzero(is_sum)
        )
        return is_target or 2 * int(is_sum.sum()) > int(np.count_nonzero(np.nan_to_num(values)))

    def _parse_numbers(self, cells: Any) -> NDArray[np.float64]:
        """Return NaN for a cell that is no number. Currencies and thousands marks are ignored."""
        file = self._table.file
        if (file.decimal or ("," if file.delimiter == ";" else ".")) == ",":
            cells = compute.replace_substring_regex(cells, r"\.(\d{3})\b", r"\1")
            cells = compute.replace_substring(cells, ",", ".")
        cells = compute.replace_substring_regex(cells, r"[\s\pZ\p{Sc},']", "")
        is_number = compute.match_substring_regex(cells, _PLAIN_NUMBER)
        values = np.full(len(cells), np.nan)
        values[to_numpy(is_number)] = to_numpy(cells.filter(is_number).cast(pa.float64()))
        return values

    def _describe(self, verb: str, positions: Sequence[int], reason: str) -> str:
        rows = describe_rows(self._table.row_numbers[list(positions)].tolist())
        return f"{verb} {rows} {reason} ({quote_row(self._rows[positions[0]])})"
