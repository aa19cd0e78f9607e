"""Where a table's header is, and advice for a file that has it elsewhere or not at all."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from dsbo_node.data.tables.name_normalisation import key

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
    for number, row in enumerate(rows):
        if _names(row, target) and len(row) == width - 1:
            names, below = [cell.strip() for cell in row], {"skip_rows": skipped + number + 1}
            if not any(other[-1].strip() for other in rows if len(other) == width):
                return below | {"columns": [*names, ""]}  # each row ends in a separator
            return below | {"columns": ["row_name", *names], "ignore": ["row_name"]}  # as R writes
        if _names(row, target) and len(row) == width:
            return {"skip_rows": skipped + number} if number else {}
    whole = [[cell.strip() for cell in row] for row in rows[first:] if len(row) == width]
    if len(rows[first]) == width and _starts_with_values(whole):
        return skip | {"columns": _numbered(width, target)}
    return skip


def _starts_with_values(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the first row is like the others: in the last column, and in half of all."""
    counted = [int(cell) for cell in rows[0] if cell.isdecimal()]
    numbers = sum(1 for cell in rows[0] if _NUMBER.fullmatch(cell))
    if numbers > 1 and counted and counted == [*range(counted[0], counted[0] + numbers)]:
        return False  # years, or the columns' own numbers
    alike = [
        cell in below or bool(_NUMBER.fullmatch(cell)) for cell, *below in zip(*rows, strict=True)
    ]
    is_quoted_number = bool(_NUMBER.fullmatch(rows[0][-1].strip("'")))
    return (alike[-1] or is_quoted_number) and 2 * sum(alike) >= len(alike)


def advice(fix: Mapping[str, Any]) -> str:
    """A suggestion in words."""
    if "format" in fix:
        return "it looks like a LIBSVM file, so set format"
    if "delimiter" in fix:
        return f"its cells seem to be separated by {fix['delimiter']!r}, so set delimiter"
    if "ignore" in fix:
        return "its rows seem to start with a name, as R writes them, so name all under columns"
    if fix.get("columns", [None])[-1] == "":
        return "its rows end in a separator, so give columns one more, without a name"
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
