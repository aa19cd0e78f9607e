"""This module opens a workbook with python-calamine, and chooses the sheet that holds the table."""

import zipfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import python_calamine as calamine

from dsbo_node.common.errors import DataError, join_limited, suggest_choice
from dsbo_node.data.tables.issues import TableError
from dsbo_node.data.tables.readers.header_detection import SAMPLE_ROWS
from dsbo_node.data.tables.readers.limits import require_bytes
from dsbo_node.data.tables.readers.python_cells import format_cell
from dsbo_node.data.tables.readers.read_request import ReadRequest
from dsbo_node.data.tables.readers.typical_rows import count_filled
from dsbo_node.data.tables.readers.workbook_xml import (
    Cell,
    SheetScan,
    require_few_cells,
    scan_ods_sheets,
    scan_xlsx_sheet,
)

MAX_BYTES = 512 * 2**20


@dataclass(frozen=True)
class Sheet:
    """This is one sheet of a workbook, as Python objects.

    Attributes:
        rows: The rows that are not empty, by their position from 0. An empty cell is None.
        merged: The first and last cell of each merged range.
    """

    name: str
    rows: dict[int, list[Any]]
    merged: Sequence[tuple[Cell, Cell]]
    unsaved_formulas: Sequence[Cell]

    @cached_property
    def first_rows(self) -> list[list[str]]:
        return [list(map(format_cell, row)) for row in islice(self.rows.values(), SAMPLE_ROWS)]

    @cached_property
    def usual_width(self) -> int:
        """The number of filled cells that three in four of its first rows do not exceed."""
        counts = sorted(map(count_filled, self.first_rows))
        return counts[3 * len(counts) // 4] if counts else 0


def load_sheet(request: ReadRequest) -> tuple[Sheet, tuple[str, ...]]:
    """Return the sheet that the settings name, or else the one with the table, and any notes."""
    with ExitStack() as stack:
        try:
            return _Workbook(request, stack).choose_sheet()
        except (calamine.CalamineError, KeyError, StopIteration, SyntaxError) as error:
            raise ValueError(f"it is not a workbook ({error}); save it as .xlsx again") from None


class _Workbook:
    """This is an open workbook. Its format is told by its content, as suffixes often mislead."""

    def __init__(self, request: ReadRequest, stack: ExitStack) -> None:
        self._request = request
        path, label = request.file.file, request.label
        require_bytes(label, path.stat().st_size, MAX_BYTES, unpacked=False)
        self._xlsx: zipfile.ZipFile | None = None
        self._ods_scans: dict[str, SheetScan] | None = None
        with path.open("rb") as file:
            is_zip = file.read(2) == b"PK"
        if is_zip:
            archive = stack.enter_context(zipfile.ZipFile(path))
            require_bytes(label, sum(member.file_size for member in archive.infolist()), MAX_BYTES)
            if "content.xml" in archive.namelist():
                self._ods_scans = scan_ods_sheets(archive, label)
            else:
                self._xlsx = archive
        file = stack.enter_context(path.open("rb"))
        self._book = stack.enter_context(calamine.CalamineWorkbook.from_filelike(file))

    def choose_sheet(self) -> tuple[Sheet, tuple[str, ...]]:
        request = self._request
        listed = [
            each
            for each in self._book.sheets_metadata
            if each.typ == calamine.SheetTypeEnum.WorkSheet
        ]
        names = [each.name for each in listed]
        given = request.file.sheet
        if given is None and request.training.sheet in names:
            given = request.training.sheet
        if given is not None:
            if given not in names:
                advice = suggest_choice(given, names)
                raise DataError(f"{request.label} has no sheet '{given}'; {advice}")
            return self._load(given), ()

        visible = [each for each in listed if each.visible == calamine.SheetVisibleEnum.Visible]
        filled = [sheet for each in visible or listed if (sheet := self._load(each.name)).rows]
        if not filled:
            raise DataError(f"{request.label} has no rows; save it again")
        if len(filled) == 1:
            return filled[0], ()
        tables = self._find_tables(filled)
        if len(tables) != 1:
            found = join_limited(repr(sheet.name) for sheet in filled)
            raise TableError.of(
                f"{request.label} has the sheets {found}; set sheet to the one to "
                "read, or copy all rows into one",
                sheet=(tables or filled)[0].name,
            )
        others = join_limited(repr(sheet.name) for sheet in filled if sheet is not tables[0])
        return tables[0], (f"read the sheet '{tables[0].name}', and not {others}",)

    def _find_tables(self, sheets: list[Sheet]) -> list[Sheet]:
        """Return the sheets that could hold rows of the table, unlike notes or a list of codes."""
        named = [sheet for sheet in sheets if self._starts_with_expected_names(sheet)]
        if not named:
            return [sheet for sheet in sheets if sheet.usual_width > 1]
        # A sheet that is as wide may go on with the table, under other names or none.
        narrowest = max(min(sheet.usual_width for sheet in named) - 1, 2)
        return named + [
            sheet
            for sheet in sheets
            if all(sheet is not each for each in named)
            and sheet.usual_width >= narrowest
            and any(isinstance(cell, int | float) for row in sheet.rows.values() for cell in row)
        ]

    def _starts_with_expected_names(self, sheet: Sheet) -> bool:
        wide = (row for row in sheet.first_rows if count_filled(row) >= sheet.usual_width)
        return bool(self._request.find_expected_names(next(wide)))

    def _load(self, name: str) -> Sheet:
        label = self._request.label
        if self._xlsx:
            scan = scan_xlsx_sheet(self._xlsx, name, label)
        else:
            scan = (self._ods_scans or {}).get(name, SheetScan())
        knows_merges = self._ods_scans is None
        sheet = self._book.get_sheet_by_name(name, load_merged_cells=knows_merges)
        last_row, last_column = sheet.end or (0, 0)
        require_few_cells(label, last_row + 1, last_column + 1)
        cells = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
        rows = {
            position: [cell.value if type(cell) is calamine.CellError else cell for cell in row]
            for position, row in enumerate(cells)
            if row.count(None) < len(row)
        }
        merged = sheet.merged_cell_ranges if knows_merges else scan.merged
        return Sheet(name, rows, merged, scan.unsaved_formulas)
