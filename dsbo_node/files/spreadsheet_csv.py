"""CSV output that a spreadsheet can open safely."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

_CELL_START = r"(^|[;\t\r\n])"  # spreadsheets set to semicolons start a new cell after one
_FORMULA = r"(?=[\s\"]*[=+\-@])"


def to_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, float):
        return repr(float(value))  # the fewest digits that read back as the same number
    if not isinstance(value, str) or re.fullmatch(r"[-+]?\d+(\.\d+)?", value):
        return value
    return re.sub(_CELL_START + _FORMULA, r"\1'", value)  # an apostrophe makes it text


def remove_formula_guard(cell: str) -> str:
    """A text as it was before `to_csv`."""
    return re.sub(f"{_CELL_START}'{_FORMULA}", r"\1", cell)
