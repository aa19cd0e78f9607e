"""Excel's workbooks, read by openpyxl."""

import re
import warnings
import zipfile
from contextlib import closing
from datetime import date, time, timedelta
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dsbo_node.common.errors import DataError, DsboError, join_limited, suggest_choice
from dsbo_node.config.data import Dialect
from dsbo_node.data.tables.issues import unreadable
from dsbo_node.data.tables.readers import header_detection
from dsbo_node.data.tables.readers.file_columns import FileColumns, RawColumn, require_bytes

# Each cell becomes a Python object, so the limits are lower than for other files.
MAX_BYTES, MAX_CELLS = 512 * 2**20, 20_000_000
EXCELS_ROWS = 2**20

Row = tuple[Any, ...]


def read_xlsx(path: Path, dialect: Dialect, target: str) -> FileColumns:
    with zipfile.ZipFile(path) as archive:
        require_bytes(path, sum(member.file_size for member in archive.infolist()), MAX_BYTES)
    try:
        rows = _rows(path, dialect.sheet)[dialect.skip_rows or 0 :]
    except (DsboError, MemoryError):
        raise
    except Exception as error:  # openpyxl lets many kinds through
        raise ValueError(f"not a workbook ({error}); save it as .xlsx again") from None
    if dialect.skip_footer:
        filled = [number for number, row in enumerate(rows) if row]
        rows = rows[: filled[-dialect.skip_footer :][0]] if filled else rows
    mark, skipped = dialect.decimal or ".", dialect.skip_rows or 0
    width = max(map(len, rows), default=0)
    start = [
        [_text(cell, ".") for cell in (*row, *[None] * width)[:width]]
        for row in rows[: header_detection.ROWS]
    ]
    header = start[0] if start else []
    has_header = not dialect.columns or header_detection.is_header(header, dialect.columns)
    names = header if has_header else dialect.columns or []
    if len(names) != width:
        raise DataError(f"{path} has {width} columns, but `columns` names {len(names)}; name each")
    first = int(has_header)
    by_column = zip_longest(names, *rows[first:])
    return FileColumns(
        [_column(name, cells, mark) for name, *cells in by_column],
        np.arange(first, len(rows)) + skipped + 1,
        layout=header_detection.suggest_header(start, skipped, dialect.columns, target),
    )


def _rows(path: Path, name: str | None) -> list[Row]:
    """From row 1, each without the empty cells at its end. Formulas give their saved values."""
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which are not read
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as workbook:
            sheet: Any = _choose_sheet(path, workbook, name)
            # Only for a sheet that says it is too large: some programs state a size of one cell.
            _require_few_cells(path, (sheet.max_row or 0) * (sheet.max_column or 0))
            sheet.reset_dimensions()
            rows, widest = list[Row](), 0
            for row in sheet.iter_rows(values_only=True):
                widest = max(widest, len(row))
                _require_few_cells(path, (len(rows) + 1) * widest)
                if len(rows) == EXCELS_ROWS:
                    raise ValueError("it has more rows than Excel allows")
                filled = next((n for n in range(len(row), 0, -1) if row[n - 1] is not None), 0)
                rows.append(tuple(row[:filled]))
    return rows


def _require_few_cells(path: Path, cells: int) -> None:
    if cells > MAX_CELLS:
        raise DataError(
            f"{path}: its sheet spans more than the limit of {MAX_CELLS:,} cells; "
            "save it as CSV, or delete its unused rows and columns"
        )


def _choose_sheet(path: Path, workbook: Any, name: str | None) -> Any:
    sheets = {sheet.title: sheet for sheet in workbook.worksheets}
    if name is not None:
        if name not in sheets:
            raise DataError(f"{path} has no sheet '{name}'; {suggest_choice(name, sheets)}")
        return sheets[name]
    filled = [
        title
        for title, sheet in sheets.items()
        if sheet.sheet_state == "visible"
        and any(
            cell is not None
            for row in sheet.iter_rows(max_row=header_detection.ROWS, values_only=True)
            for cell in row
        )
    ]
    if len(filled) > 1:
        message = (
            f"{path} has the sheets {join_limited(map(repr, filled))}; set sheet to the one to read"
        )
        raise unreadable(message, sheet=filled[0])
    return sheets[filled[0]] if filled else workbook.worksheets[0]


def _column(name: str, cells: list[Any], mark: str) -> RawColumn:
    """Each cell has a type of its own. A column that mixes them is read as a CSV file's."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds <= {int, float}:
        numbers = [None if cell is None else float(cell) for cell in cells]
        is_whole = kinds == {int} and all(abs(cell or 0) < 2**63 for cell in cells)
        return RawColumn(name, pa.array(cells) if is_whole else pa.array(numbers, pa.float64()))
    texts = pa.array([_text(cell, mark) for cell in cells], pa.string())
    # Spreadsheets often hold numbers as text by accident, but a leading zero shows a code.
    has_codes = kinds == {str} and any(re.fullmatch(r"0\d+", cell or "") for cell in cells)
    return RawColumn(name, texts, "text" if has_codes else None)


def _text(cell: Any, mark: str) -> str:
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):
        return repr(cell).replace(".", mark)
    return "" if cell is None else str(cell)
