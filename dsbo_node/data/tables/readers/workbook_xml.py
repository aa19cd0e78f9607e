"""This module looks into a workbook's XML for what python-calamine tells too late or not at all.

Calamine allocates the whole rectangle that a sheet's values span, and ends the process if it
cannot, so the size must be known first. It gives a formula without a saved value as an empty cell.
"""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO
from xml.etree import ElementTree
from xml.parsers import expat

from dsbo_node.common.errors import DataError

# Each cell becomes a Python object, so the limit is lower than for other files.
MAX_CELLS = 20_000_000
PIECE_BYTES = 4 * 2**20

Cell = tuple[int, int]  # This is a row and a column, both from 0.

_CELL_START = rb"<(?:\w+:)?c\s(?:[^>]*?\s)?r=[\"']([A-Z]+)(\d+)[\"']"
_FILLED_CELL = re.compile(_CELL_START + rb"[^>]*(?<!/)>(?!</)")
_FORMULA_CELL = re.compile(
    _CELL_START + rb"([^>]*)>\s*<(?:\w+:)?f\b[^>]*?(?:/>|>[^<]*</[^>]*>)\s*"
    rb"(?:<(?:\w+:)?v(?:\s[^>]*)?>([^<]*))?"
)
_ROW_END = re.compile(rb".*</(?:\w+:)?row>", re.DOTALL)


@dataclass
class SheetScan:
    """This is what a sheet's XML shows.

    Attributes:
        unsaved_formulas: The cells with a formula whose value was never computed.
        merged: The first and last cell of each merged range, where calamine cannot tell them.
    """

    unsaved_formulas: list[Cell] = field(default_factory=list)
    merged: list[tuple[Cell, Cell]] = field(default_factory=list)


def require_few_cells(label: str, rows: int, columns: int) -> None:
    if rows * columns > MAX_CELLS:
        raise DataError(
            f"{label}: a sheet spans more than the limit of {MAX_CELLS:,} cells; "
            "save it as CSV, or delete its unused rows and columns"
        )


def scan_xlsx_sheet(archive: zipfile.ZipFile, sheet: str, label: str) -> SheetScan:
    """Refuse a sheet whose values span too many cells. Cells with only a format do not count."""
    workbook = archive.read("xl/workbook.xml")
    height = width = 0
    empty: list[Cell] = []
    zeros: list[Cell] = []
    has_other_values = False
    with archive.open(_find_sheet_member(archive, workbook, sheet)) as member:
        for piece in _iterate_whole_rows(member):
            if cells := _FILLED_CELL.findall(piece):
                letters, numbers = map(set, zip(*cells, strict=True))
                height = max(height, *map(int, numbers))
                width = max(width, *map(_parse_column_letters, letters))
                require_few_cells(label, height, width)
            if not re.search(rb"[<:]f[\s>/]", piece):
                continue
            for letter, number, attributes, value in _FORMULA_CELL.findall(piece):
                cell = int(number) - 1, _parse_column_letters(letter) - 1
                if value == b"0":
                    zeros.append(cell)
                elif value or re.search(rb"t=[\"']str", attributes):
                    has_other_values = True
                else:
                    empty.append(cell)
    # XlsxWriter saves 0 for every formula, and asks for them all to be computed on opening.
    are_placeholders = not has_other_values and re.search(rb'fullCalcOnLoad="(1|true)', workbook)
    return SheetScan(sorted(empty + zeros) if are_placeholders else empty)


def _find_sheet_member(archive: zipfile.ZipFile, workbook: bytes, sheet: str) -> str:
    sheets = ElementTree.fromstring(workbook).iterfind(".//{*}sheet")
    attributes = next(each.attrib for each in sheets if each.get("name") == sheet)
    relation = next(value for name, value in attributes.items() if name.endswith("}id"))
    relations = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(each.attrib["Target"] for each in relations if each.get("Id") == relation)
    return posixpath.normpath(posixpath.join("xl", target)).lstrip("/")


def _iterate_whole_rows(member: IO[bytes]) -> Iterator[bytes]:
    """Yield a sheet's XML in pieces that do not end within a cell."""
    pending: list[bytes] = []
    while piece := member.read(PIECE_BYTES):
        if rows := _ROW_END.match(piece):
            yield b"".join([*pending, rows[0]])
            pending = [piece[rows.end() :]]
        else:
            pending.append(piece)
    yield b"".join(pending)


def _parse_column_letters(letters: bytes) -> int:
    """Return 1 for A, and 27 for AA."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number


def scan_ods_sheets(archive: zipfile.ZipFile, label: str) -> dict[str, SheetScan]:
    """Scan all sheets of an OpenDocument file, since calamine loads them all at once."""
    scanner = _OdsScanner(label)
    parser = expat.ParserCreate()
    parser.StartElementHandler = scanner.enter_element
    with archive.open("content.xml") as member:
        parser.ParseFile(member)
    return scanner.scans


class _OdsScanner:
    """This class follows the position in a sheet, whose rows and cells may each stand for many."""

    def __init__(self, label: str) -> None:
        self.scans: dict[str, SheetScan] = {}
        self._label = label
        self._scan = SheetScan()
        self._row = self._row_end = self._column = self._width = 0

    def enter_element(self, name: str, attributes: dict[str, str]) -> None:
        if name == "table:table":
            self._scan = self.scans[attributes.get("table:name", "")] = SheetScan()
            self._row_end = self._width = 0
        elif name == "table:table-row":
            self._row, self._column = self._row_end, 0
            self._row_end += int(attributes.get("table:number-rows-repeated", 1))
        elif name in ("table:table-cell", "table:covered-table-cell"):
            self._enter_cell(attributes)

    def _enter_cell(self, attributes: dict[str, str]) -> None:
        row, column = self._row, self._column
        self._column += int(attributes.get("table:number-columns-repeated", 1))
        has_value = "office:value-type" in attributes
        if has_value or "table:formula" in attributes:
            self._width = max(self._width, self._column)
            require_few_cells(self._label, self._row_end, self._width)
            if not has_value and "calcext:value-type" not in attributes:
                self._scan.unsaved_formulas.append((row, column))
        height = int(attributes.get("table:number-rows-spanned", 1))
        width = int(attributes.get("table:number-columns-spanned", 1))
        if height * width > 1:
            self._scan.merged.append(((row, column), (row + height - 1, column + width - 1)))
