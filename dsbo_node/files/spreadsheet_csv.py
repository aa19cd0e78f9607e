"""CSV output that a spreadsheet can open safely."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence

_CELL_START = r"(^|[;\t\r\n])"  # spreadsheets set to semicolons start a new cell after one
_FORMULA = r"(?=[\s\"]*[=+\-@])"


def to_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def dicts_to_csv(rows: Sequence[Mapping[str, object]], first_columns: Sequence[str] = ()) -> str:
    """Return a table with a column for every key of any row. A missing value is an empty cell."""
    names = [name for row in rows for name in row]
    header = list(dict.fromkeys([*first_columns, *names]))
    return to_csv(header, ([row.get(name, "") for name in header] for row in rows))


def _cell(value: object) -> object:
    if isinstance(value, float):
        return repr(float(value))  # the fewest digits that read back as the same number
    if not isinstance(value, str) or re.fullmatch(r"[-+]?\d+(\.\d+)?", value):
        return value
    return re.sub(_CELL_START + _FORMULA, r"\1'", value)  # an apostrophe makes it text


def remove_formula_guard(cell: str) -> str:
    """Return a cell's text as it was before `to_csv` guarded it."""
    return re.sub(f"{_CELL_START}'{_FORMULA}", r"\1", cell)
