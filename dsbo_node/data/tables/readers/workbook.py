"""This module reads the table in a sheet of Excel or LibreOffice. `sheets` opens the workbook."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from dsbo_node.data.tables.arrow_arrays import from_texts
from dsbo_node.data.tables.issues import TableError, TableIssue
from dsbo_node.data.tables.readers.header_detection import SAMPLE_ROWS, find_header
from dsbo_node.data.tables.readers.python_cells import build_column, format_cell, has_leading_zeros
from dsbo_node.data.tables.readers.raw_table import RawTable, StoredType, describe_rows
from dsbo_node.data.tables.readers.read_request import ReadRequest
from dsbo_node.data.tables.readers.stray_rows import drop_stray_rows
from dsbo_node.data.tables.readers.workbook_xml import Cell

Rows = Mapping[int, list[Any]]  # These are a sheet's filled rows, by their position from 0.
MergedRanges = Sequence[tuple[Cell, Cell]]


def read_workbook(request: ReadRequest) -> RawTable:
    """Read one sheet. A column of numbers keeps its type, and any other is given as text."""
    from dsbo_node.data.tables.readers.sheets import load_sheet  # This imports calamine.

    sheet, notes = load_sheet(request)
    file, is_inferring = request.file, request.settings.infer_formats
    merged = sheet.merged if is_inferring else []
    # Merges are filled to the right only later, so that titles and footnotes stay narrow.
    filled_rows = _fill_merges_down(sheet.rows, merged)
    table, first_column = _find_table(sheet.rows, request)
    positions = (table.row_numbers - 1).tolist()
    body = {position: sheet.rows[position] for position in positions}
    filled_rows |= _fill_merges_across(body, merged)
    names = dict(enumerate(table.column_names, start=first_column))
    if is_inferring:
        _require_saved_formulas(sheet.unsaved_formulas, body, names, request)

    decimal = file.decimal or "."
    columns = [build_column([row[n] for row in body.values()], decimal) for n in names]
    # Spreadsheets often hold numbers as text by accident, but a leading zero shows a code.
    stored_types: dict[str, StoredType] = {
        name: "text"
        for name, column in zip(names.values(), columns, strict=True)
        if has_leading_zeros(column)
    }
    notes += table.notes
    if in_body := sorted(position + 1 for position in filled_rows & body.keys()):
        notes += (f"merged cells give their value to {describe_rows(in_body)}",)
    cells = pa.Table.from_arrays(columns, table.column_names)
    return replace(table, cells=cells, stored_types=stored_types, notes=notes)


def _find_table(rows: Rows, request: ReadRequest) -> tuple[RawTable, int]:
    """Return the sheet's table as text, and the position of its first column in the sheet."""
    file = request.file
    texts = {
        position + 1: [format_cell(cell, file.decimal or ".") for cell in row]
        for position, row in rows.items()
        if position >= (file.skip_rows or 0)
    }
    numbers = [number for number, row in texts.items() if any(map(str.strip, row))]
    numbers = numbers[: max(len(numbers) - (file.skip_footer or 0), 0)]
    sample = [texts[number] for number in numbers[:SAMPLE_ROWS]]
    width = len(sample[0]) if sample else 0
    margin = 0
    if len(file.columns or ()) != width:
        filled = (n for n in range(width) if any(texts[number][n] for number in numbers))
        margin = next(filled, 0)
    header = find_header([row[margin:] for row in sample], numbers, request)
    if len(header.names) != width - margin:
        raise TableError.of(
            f"{request.label} has {width - margin:,} columns, but `columns` names "
            f"{len(header.names):,}; name each of them once"
        )
    if header.is_made_up:
        request = request.fill_in(columns=header.names)
    numbers = numbers[header.body_start :]
    columns = [from_texts([texts[number][n] for number in numbers]) for n in range(margin, width)]
    cells = pa.Table.from_arrays(columns, header.names)
    table = RawTable(request.file, cells, np.array(numbers, np.int64), notes=header.notes)
    return drop_stray_rows(table, request), margin


def _fill_merges_down(rows: Rows, merged: MergedRanges) -> set[int]:
    """Copy each merged range's value down its first column, and return the rows that got one."""
    changed = set()
    last_row = max(rows, default=0)
    for (top, left), (bottom, _) in merged:
        if top in rows and left < len(rows[top]) and rows[top][left] is not None:
            for position in rows.keys() & range(top + 1, min(bottom, last_row) + 1):
                rows[position][left] = rows[top][left]
                changed.add(position)
    return changed


def _fill_merges_across(rows: Rows, merged: MergedRanges) -> set[int]:
    """Copy the first column of each merged range to its others, and return the rows changed."""
    changed = set()
    last_row = max(rows, default=0)
    for (top, left), (bottom, right) in merged:
        for position in rows.keys() & range(top, min(bottom, last_row) + 1):
            row = rows[position]
            for column in range(left + 1, min(right + 1, len(row))):
                row[column] = row[left]
                changed.add(position)
    return changed


def _require_saved_formulas(
    formulas: Sequence[Cell], body: Rows, names: Mapping[int, str], request: ReadRequest
) -> None:
    """Refuse formulas that were never computed, where they stand in the rows of a used column."""
    rows_by_name: dict[str, list[int]] = {}
    for position, column in formulas:
        if position in body and column in names:
            rows_by_name.setdefault(names[column], []).append(position + 1)
    issues = [
        TableIssue(
            f"{request.label}, {describe_rows(numbers)}, column '{name}': a formula has no saved "
            "value; open the workbook in Excel or LibreOffice and save it, or ignore the column"
        )
        for name, numbers in rows_by_name.items()
        if request.uses_column(name)
    ]
    if issues:
        raise TableError(issues)
