"""Where a table's header is, and advice for a file that has it elsewhere or not at all."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from dsbo_node.data.tables.spelling import key

ROWS = 50  # that are looked at
HINT = (
    "for another separator set delimiter (and decimal: ',' for decimal commas), for lines above "
    "the header set skip_rows, and for a file without a header set columns"
)
_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")


def is_header(row: Sequence[str], columns: Sequence[str]) -> bool:
    """Sites share `columns`, and some of their files may start with those names all the same."""
    names = {*map(key, row)}
    return len(row) == len(names) >= len(columns) - 1 and {*map(key, columns)} >= names > set()


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    widths = Counter(len(row) for row in rows if any(map(str.strip, row)))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def suggest_header(
    rows: Sequence[Sequence[str]], skipped: int, columns: Sequence[str] | None, target: str
) -> dict[str, Any]:
    """`skip_rows` and `columns`, from the first rows after those that are skipped already."""
    width = usual_width(rows)
    if width < 2:
        return {}
    filled = (sum(map(bool, map(str.strip, row))) for row in rows)
    first = next((number for number, count in enumerate(filled) if count > max(width // 2, 1)), 0)
    skip = {"skip_rows": skipped + first} if first else {}
    if columns:
        return skip
    names = [cell.strip() for cell in rows[first]]
    if len(names) == width and any(map(_NUMBER.fullmatch, names)) and not _names(names, target):
        return skip | {"columns": _numbered(width, target)}
    for number, row in enumerate(rows):
        if _names(row, target) and len(row) == width - 1:  # R leaves the row names without one
            added = ["row_name", *(cell.strip() for cell in row)]
            return {"skip_rows": skipped + number + 1, "columns": added, "ignore": ["row_name"]}
        if _names(row, target) and len(row) == width:
            return {"skip_rows": skipped + number} if number else {}
    if len(names) == width == 2 and names[1] in {
        row[-1].strip() for row in rows[first + 1 :] if row
    }:
        return skip | {"columns": _numbered(width, target)}  # a text and its label
    return skip


def advice(fix: Mapping[str, Any]) -> str:
    """A suggestion in words."""
    if "format" in fix:
        return "it looks like a LIBSVM file, so set format"
    if "delimiter" in fix:
        return f"its cells seem to be separated by {fix['delimiter']!r}, so set delimiter"
    if "ignore" in fix:
        return "its rows seem to start with a name, as R writes them, so name all under columns"
    if "columns" in fix:
        return "it seems to have no header, so name its columns in order, under columns"
    return "it seems to start with a title, so set skip_rows"


def _names(row: Sequence[str], target: str) -> bool:
    return key(target) in map(key, row) and not _NUMBER.fullmatch(target)


def _numbered(width: int, target: str) -> list[str]:
    """The target comes last, unless it is given by its number."""
    names = [f"x{number}" for number in range(1, width + 1)]
    if target not in names:
        names[int(target) - 1 if f"x{target}" in names else -1] = target
    return names
