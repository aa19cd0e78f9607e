"""CSV output that a spreadsheet can open safely."""

import csv
import io
import re
from collections.abc import Iterable, Sequence


def to_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.7g}"
    if not isinstance(value, str) or re.fullmatch(r"[-+]?\d+(\.\d+)?", value):
        return value
    # An apostrophe makes it text. Spreadsheets set to semicolons start a new cell after one.
    return re.sub(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])", r"\1'", value)
