"""This module tells a table's rows from the remarks around them, by what its columns usually hold.

It works on a small sample of rows as lists of text, so that text files and workbooks share it.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Literal

Row = Sequence[str]

# Of a wide table, only so many columns at its left and at its right are looked at.
FIRST_COLUMNS, LAST_COLUMNS = 30, 10
USUALLY_FILLED = 0.9  # This is a share of the sampled rows.
PROSE_WORDS = 4  # A column of free text has at least so many words in most of its cells.

_STARTS_LIKE_A_NUMBER = re.compile(r"\W*\d")
_NUMBER = re.compile(r"\W?[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\W?")
_USUAL_MARKERS = ("na", "n/a", "#n/a", "nan", "null", "<na>", "?")


def count_filled(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))


def choose_columns(width: int) -> list[int]:
    """Return the positions of the columns by which rows are judged."""
    return [n for n in range(width) if n < FIRST_COLUMNS or n >= width - LAST_COLUMNS]


def _find_shape(cell: str) -> str:
    """Reduce a text to its pattern, so that `P-059` and `AB-7` are both `a-9`."""
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", cell[:100]))


class _TypicalCells:
    """This class describes one column of the sample.

    Attributes:
        kind: Dates count as `numbers`, `levels` repeat, and `names` are short and do not repeat.
    """

    def __init__(self, cells: Sequence[str], markers: Collection[str]) -> None:
        filled = [cell for cell in cells if cell]
        self._known = known = [cell for cell in filled if cell not in markers]
        self.is_usually_filled = len(filled) >= USUALLY_FILLED * len(cells)
        self.kind: Literal["numbers", "levels", "names", "prose"] = "names"
        if 2 * sum(1 for cell in known if _STARTS_LIKE_A_NUMBER.match(cell)) > len(known):
            self.kind = "numbers"
        elif 2 * len(set(known)) <= len(known) + 2:  # A header and a remark may be among them.
            self.kind = "levels"
        elif 2 * sum(cell.count(" ") >= PROSE_WORDS - 1 for cell in known) > len(known):
            self.kind = "prose"

    @cached_property
    def repeated(self) -> set[str]:
        """The levels, or for other kinds the shapes of the cells, that occur more than once."""
        counts = Counter(self._known if self.kind == "levels" else map(_find_shape, self._known))
        return {text for text, count in counts.items() if count > 1}

    def could_hold(self, cell: str) -> bool:
        if self.kind == "levels":
            return cell in self.repeated
        if self.kind == "numbers" and _NUMBER.fullmatch(cell):
            return True
        return self.kind == "prose" or _find_shape(cell) in self.repeated


class TypicalRows:
    """This class judges a row against a sample of the table's rows, which may include that row.

    Args:
        sample: Rows that are not empty.
        width: The table's number of columns.
        markers: Further texts that stand for a missing value, in lower case.
    """

    def __init__(self, sample: Sequence[Row], width: int, markers: Collection[str]) -> None:
        self._positions = choose_columns(width)
        self._markers = {*_USUAL_MARKERS, *markers}
        rows = [self._select_cells(row) for row in sample]
        counts = sorted(map(count_filled, rows))
        usual_count = counts[len(counts) // 2] if counts else 0
        # Remarks must not make the columns of a short table seem rarely filled.
        full = [row for row in rows if 2 * count_filled(row) > usual_count]
        self._columns = [
            _TypicalCells([row[n] for row in full], self._markers)
            for n in range(len(self._positions))
        ]

    def looks_like_values(self, row: Row) -> bool:
        """Say whether a row has numbers and levels where the others do, as no header would."""
        votes = []
        for column, cell in self._pair_filled_cells(row):
            if column.kind == "numbers":
                votes.append(cell in self._markers or column.could_hold(cell))
            elif column.kind == "levels" and column.repeated:
                votes.append(cell in self._markers or cell in column.repeated)
        return 2 * sum(votes) > len(votes)

    def has_only_words_over_numbers(self, row: Row) -> bool:
        """Say whether a row has text, and nothing else, in the columns of numbers."""
        pairs = [pair for pair in self._pair_filled_cells(row) if pair[0].kind == "numbers"]
        return bool(pairs) and not any(self._fits(column, cell) for column, cell in pairs)

    def is_remark(self, row: Row, is_set_apart: bool = False) -> bool:
        """Say whether a row is a title, a line of units or a footnote, and so is no example.

        None of its cells may suit its column. Less is asked of a row that an empty one sets apart
        from the table.
        """
        pairs = self._pair_filled_cells(row)
        misfits = [column for column, cell in pairs if not self._fits(column, cell)]
        if not pairs or len(self._columns) < 2:
            return False
        if is_set_apart and self._count_gaps(row) >= len(pairs):
            # Such a remark may hold a date or a count, and any text suits a column of prose.
            return bool(misfits) or all(column.kind == "prose" for column, _ in pairs)
        if len(misfits) < len(pairs):
            return False
        words_among_numbers = sum(column.kind == "numbers" for column in misfits)
        if words_among_numbers >= (1 if is_set_apart else 2):
            return True
        return self._count_gaps(row) >= min(len(pairs), 2)

    def is_out_of_place(self, row: Row, cell: str) -> bool:
        """Say whether this cell of a row does not suit its column, or the row has unusual gaps."""
        columns = [column for column, own in self._pair_filled_cells(row) if own == cell]
        if any(column.kind == "levels" and column.could_hold(cell) for column in columns):
            return False
        return self._count_gaps(row) > 0 or not all(each.could_hold(cell) for each in columns)

    def _fits(self, column: _TypicalCells, cell: str) -> bool:
        return cell in self._markers or column.could_hold(cell)

    def _count_gaps(self, row: Row) -> int:
        """Count the row's empty cells in columns that are usually filled."""
        pairs = zip(self._columns, self._select_cells(row), strict=True)
        return sum(column.is_usually_filled and not cell for column, cell in pairs)

    def _pair_filled_cells(self, row: Row) -> list[tuple[_TypicalCells, str]]:
        pairs = zip(self._columns, self._select_cells(row), strict=True)
        return [(column, cell) for column, cell in pairs if cell]

    def _select_cells(self, row: Row) -> list[str]:
        return [row[n].strip().lower() if n < len(row) else "" for n in self._positions]
