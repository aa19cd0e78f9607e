"""A typed column holds numbers, categories or times. Numbers are a plain array, NaN if missing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dsbo_node.data.tables.name_normalisation import simplify_level, sort_levels
from dsbo_node.data.tables.yes_no import PAIRS

Numbers = NDArray[np.float64]
Mask = NDArray[np.bool_]
Rows = NDArray[np.int64] | slice

ALL_ROWS = slice(None)
FEW_LEVELS = 8  # So few different values are never taken for names, or for measurements.
DAY = 86400
CYCLES = {
    "month": "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(),  # noqa: SIM905
    "weekday": "Mon Tue Wed Thu Fri Sat Sun".split(),  # noqa: SIM905
    "hour": [str(hour) for hour in range(24)],
}


@dataclass(frozen=True)
class CategoricalColumn:
    """This column holds categories, as a list of levels and a code for each row.

    Attributes:
        levels: The texts as the file spells them. Some may be unused, or differ only in case.
        codes: Each row's position in `levels`, or -1 where the cell is missing.
        numbers: The same cells as numbers, if other sites' files may yet show them to be
            quantities. That holds for whole numbers which a file with types stores as text.
    """

    levels: list[str]
    codes: NDArray[np.int32]
    numbers: Numbers | None = None

    def count_levels(self, rows: Rows = ALL_ROWS) -> NDArray[np.int64]:
        """Return how many of these rows have each of `levels`."""
        return np.bincount(self.codes[rows] + 1, minlength=len(self.levels) + 1)[1:]

    def list_levels(self, rows: Rows = ALL_ROWS) -> list[str]:
        """Return the sorted levels that these rows have, each in one letter case."""
        return sort_levels(self.levels[code] for code in np.flatnonzero(self.count_levels(rows)))


@dataclass(frozen=True)
class TimeColumn:
    """This column holds dates, or times of day.

    Attributes:
        seconds: What the clock showed, since 1970 or else since midnight. NaN is a missing cell.
        has_date: Whether the cells have a date.
        is_utc: Whether the cells say that they are in UTC, and no `timezone` has turned them into
            local time. Their hours then differ from those of a site that records local time.
    """

    seconds: Numbers
    has_date: bool
    is_utc: bool = False

    def has_hours(self, rows: Rows = ALL_ROWS) -> bool:
        """Say whether any of these rows has a time other than midnight."""
        return bool((self.seconds[rows] % DAY > 0).any())


Column = Numbers | CategoricalColumn | TimeColumn


def as_numbers(column: Column) -> Numbers:
    """Return any column as numbers. Times give seconds, yes and no 1 and 0, other levels NaN."""
    if isinstance(column, TimeColumn):
        return column.seconds
    if not isinstance(column, CategoricalColumn):
        return column
    if column.numbers is not None:
        return column.numbers
    answers = {word: float(answer) for pair in PAIRS for answer, word in enumerate(pair)}
    values = [answers.get(simplify_level(level), np.nan) for level in column.levels]
    return np.array([*values, np.nan])[column.codes]


def as_categories(column: Column) -> CategoricalColumn:
    """Return any column as categories. It is meant for one that is empty, or has only 1 and 0."""
    if isinstance(column, CategoricalColumn):
        return column
    numbers = as_numbers(column)
    is_filled = ~np.isnan(numbers)
    values, positions = np.unique(numbers[is_filled], return_inverse=True)
    codes = np.full(len(numbers), -1, np.int32)
    codes[is_filled] = positions
    return CategoricalColumn([f"{value:.15g}" for value in values], codes)


def list_common_levels(columns: Sequence[CategoricalColumn], min_rows: int) -> list[str]:
    """Return the levels that at least `min_rows` rows of all these columns hold."""
    counts = Counter[str]()
    for column in columns:
        for level, count in zip(column.levels, column.count_levels().tolist(), strict=True):
            counts[level.casefold()] += count
    levels = (level for column in columns for level in column.list_levels())
    return sort_levels(level for level in levels if counts[level.casefold()] >= min_rows)


def find_cycle_positions(cycle: str, seconds: Numbers) -> NDArray[np.int64]:
    """Return each time's position in `CYCLES[cycle]`, or -1 if it is missing."""
    whole = np.floor(np.nan_to_num(seconds)).astype(np.int64)
    if cycle == "month":
        positions = whole.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64) % 12
    elif cycle == "weekday":
        positions = (whole // DAY + 3) % 7  # The year 1970 began on a Thursday.
    else:
        positions = whole // 3600 % 24
    return np.where(np.isnan(seconds), -1, positions)
