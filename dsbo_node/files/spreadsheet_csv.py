"""This module writes CSV in which a spreadsheet cannot mistake any text for a formula."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence

# A spreadsheet that is set to another delimiter starts a new cell after each of these characters.
_CELL_START = r"(^|[;\t\r\n])"
_FORMULA = r"(?=[\s\"]*[=+\-@])"
# A text that this pattern is not found in is written as it is. Arrow understands the pattern too.
MAY_NEED_ESCAPING = _CELL_START + r'\W*[=+\-@]|[",\r\n]'


def to_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return the rows as CSV, with an apostrophe before any text that looks like a formula."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_format_cell, header))
    writer.writerows(map(_format_cell, row) for row in rows)
    return text.getvalue()


def dicts_to_csv(rows: Sequence[Mapping[str, object]], first_columns: Sequence[str] = ()) -> str:
    """Return a table with a column for every key of any row. A missing value is an empty cell."""
    names = [name for row in rows for name in row]
    header = list(dict.fromkeys([*first_columns, *names]))
    return to_csv(header, ([row.get(name, "") for name in header] for row in rows))


def _format_cell(value: object) -> object:
    """Return what is written for a value. Numbers, also those given as text, get no apostrophe."""
    if isinstance(value, float):
        return repr(float(value))  # These are the fewest digits that read back as this number.
    if not isinstance(value, str) or re.fullmatch(r"[-+]?\d+(\.\d+)?", value):
        return value
    return re.sub(_CELL_START + _FORMULA, r"\1'", value)  # An apostrophe makes it text.


def remove_formula_guard(cell: str) -> str:
    """Return a cell's text as it was before `to_csv` guarded it."""
    return re.sub(f"{_CELL_START}'{_FORMULA}", r"\1", cell)
