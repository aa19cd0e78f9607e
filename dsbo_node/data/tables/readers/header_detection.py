"""This module finds the header among the first rows of a text file or a sheet.

The header is the row that names the target or the model's columns, and the rows above it are a
title. If no row does, the first row that is no title is either a header or a row of values.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from dsbo_node.common.errors import join_limited
from dsbo_node.data.tables.issues import TableError
from dsbo_node.data.tables.name_normalisation import normalise_name
from dsbo_node.data.tables.readers.raw_table import describe_rows, quote_row
from dsbo_node.data.tables.readers.read_request import ReadRequest
from dsbo_node.data.tables.readers.typical_rows import Row, TypicalRows, count_filled

SAMPLE_ROWS = 200


@dataclass(frozen=True)
class Header:
    """This is the start of a table.

    Attributes:
        names: The columns' names.
        body_start: The position among the sampled rows of the first one that may hold values.
        is_made_up: Whether the file has no header, and the settings give no names either.
    """

    names: list[str]
    body_start: int
    notes: tuple[str, ...]
    is_made_up: bool = False


def find_usual_width(rows: Sequence[Row]) -> int:
    """Return the commonest number of cells in a row that is not empty."""
    widths = Counter(len(row) for row in rows if any(map(str.strip, row)))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def find_target_position(target: str) -> int | None:
    """Return the column's number, from 1, if the target is given as `3` or `x3`."""
    match = re.fullmatch(r"x?([1-9]\d{0,4})", target, re.ASCII)
    return int(match[1]) if match else None


def number_columns(width: int, target: str) -> list[str]:
    """Name the columns x1, x2 and so on. The target comes last, unless it is given by number."""
    names = [f"x{number}" for number in range(1, width + 1)]
    position = find_target_position(target)
    names[position - 1 if position and position <= width else -1] = target
    return names


def find_header(rows: Sequence[Row], row_numbers: Sequence[int], request: ReadRequest) -> Header:
    """Find the header among a file's first rows, none of which is empty."""
    if not rows:
        raise TableError.of(f"{request.label} has no rows; check the file, and any skip_rows")
    return _HeaderFinder(rows, row_numbers, request).find()


class _HeaderFinder:
    """This class holds the sample while `find_header` tries each way in which a file can start."""

    def __init__(
        self, rows: Sequence[Row], row_numbers: Sequence[int], request: ReadRequest
    ) -> None:
        self._rows, self._row_numbers, self._request = rows, row_numbers, request
        self._width = find_usual_width(rows)
        self._typical = TypicalRows(rows, self._width, request.markers)
        self._filled = [count_filled(row) for row in rows]
        self._usually_filled = sorted(self._filled)[len(rows) // 2]
        # The user's `skip_rows` says where the table starts.
        self._searched = range(len(rows) if request.file.skip_rows is None else 1)

    def find(self) -> Header:
        position = self._find_named_row()
        if position is not None:
            return self._take_header(position)
        position = next((n for n in self._searched if not self._is_title(n)), 0)
        if self._request.file.columns:
            return self._apply_given_names(position, self._request.file.columns)
        if self._is_header(self._rows[position]):
            return self._take_header(position)
        return self._make_up_names(position)

    def _find_named_row(self) -> int | None:
        """Return the position of the first row that has the expected names, above any values."""
        for position in self._searched:
            row, filled = self._rows[position], self._filled[position]
            if self._has_expected_names(position):
                below = position + 1
                # A title or a row of group names may use the target's name too.
                is_bettered = (
                    below in self._searched
                    and self._filled[below] > filled
                    and self._has_expected_names(below)
                    and not self._typical.looks_like_values(self._rows[below])
                )
                is_title = filled == 1 < self._usually_filled and len(row) != self._width - 1
                if not is_bettered and not (is_title and len(self._searched) > 1):
                    return position
            elif filled >= self._usually_filled and self._typical.looks_like_values(row):
                break
        return None

    def _has_expected_names(self, position: int) -> bool:
        request, row = self._request, self._rows[position]
        found = request.find_expected_names(row)
        if given := request.file.columns:
            # Sites share `columns`, and some of their files may have that header all the same.
            names = {normalise_name(cell) for cell in row if cell.strip()}
            is_complete = self._filled[position] == len(names) >= len(given) - 1
            is_given = is_complete and names <= set(map(normalise_name, given))
            wanted = request.find_expected_names(request.model_columns or ())
            return is_given or bool(wanted and wanted <= found)
        if found and self._typical.looks_like_values(row):
            # A cell such as `y` is a value if its column has it again.
            columns = [n for n, cell in enumerate(row) if request.translate_name(cell) in found]
            others = [other for other in self._rows if other != row and len(other) == len(row)]
            return not all(any(other[n] == row[n] for other in others) for n in columns)
        return bool(found)

    def _is_title(self, position: int) -> bool:
        if not self._request.settings.infer_formats:
            return False
        if self._request.protects_each_row and self._filled[position] > 1:
            return False
        is_short = 2 * self._filled[position] <= self._usually_filled
        return is_short and self._typical.is_remark(self._rows[position])

    def _is_header(self, row: Row) -> bool:
        """Say whether a row without any expected name is a header all the same."""
        if not self._typical.looks_like_values(row):
            return True
        whole = [int(cell) for cell in row if cell.strip().isdecimal()]
        others = [cell for cell in row if re.fullmatch(r"\s*-?\d*[.,]\d+\s*|\s*-\d+\s*", cell)]
        if len(whole) > 1 and not others and whole == list(range(whole[0], whole[0] + len(whole))):
            return True  # These are years, or the columns' own numbers.
        target = self._request.settings.target
        return target.isdecimal() and int(target) > len(row) and int(target) in whole

    def _take_header(self, position: int) -> Header:
        row, notes = self._rows[position], self._describe_title(position)
        if self._typical.looks_like_values(row):
            number = self._row_numbers[position]
            notes += (f"row {number} was taken for the header, though it looks like values",)
        return Header([cell.strip() for cell in row], position + 1, notes)

    def _apply_given_names(self, position: int, given: list[str]) -> Header:
        request, row = self._request, self._rows[position]
        widest = max(map(len, self._rows[position:]))
        if request.is_for_predicting and widest == len(given) - 1:
            given = [name for name in given if not request.is_target(name)]
        if widest < len(given):
            raise TableError.of(
                f"{request.label} has {widest:,} columns, but `columns` names {len(given):,}; "
                "name each of them once"
            )
        notes, number = self._describe_title(position), self._row_numbers[position]
        if not self._typical.has_only_words_over_numbers(row):
            return Header(given, position, notes)
        if not request.is_for_predicting and request.file.skip_rows is not None:
            return Header(given, position, notes)
        if request.is_for_predicting and request.training.skip_rows:
            note = f"row {number} was taken for a header, which `columns` replaces"
            return Header(given, position + 1, (*notes, note))
        raise TableError.of(
            f"{request.label}, row {number}: {quote_row(row)} seems to be a header with other "
            "names than `columns`; if the columns are in that order, skip it with skip_rows",
            skip_rows=number,
        )

    def _make_up_names(self, position: int) -> Header:
        request, width = self._request, self._width
        target = request.settings.target
        notes = self._describe_title(position)
        if request.is_for_predicting and not request.model_columns:
            names = [f"x{number}" for number in range(1, width + 1)]
            return Header(names, position, (*notes, "it has no header"), is_made_up=True)

        symptom = f"{request.label} seems to have no header, as it starts with a row of values"
        if request.is_for_predicting:
            wanted = list(request.model_columns or ())
            fix = {"columns": wanted} if len(wanted) == width else {}
            advice = f"name its columns in order, under columns ({join_limited(wanted)})"
            raise TableError.of(f"{symptom}; {advice}", **fix)
        names = number_columns(width, target)
        is_placed = (find_target_position(target) or width + 1) <= width
        if not is_placed and not request.assume_last_target:
            advice = f"name its columns in order, under columns, with '{target}' in its place"
            raise TableError.of(f"{symptom}; {advice}", columns=names)
        note = f"it has no header, and column {names.index(target) + 1} was taken for the target"
        return Header(names, position, (*notes, note), is_made_up=True)

    def _describe_title(self, position: int) -> tuple[str, ...]:
        if not position:
            return ()
        rows = describe_rows(self._row_numbers[:position])
        return (f"skipped {rows} above the table ({quote_row(self._rows[0])})",)
