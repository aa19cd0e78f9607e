"""A profile holds the few plain facts about one site's column by which sites are compared.

Profiles stay in their process. A run sends sums that are made from them, and `dsbo describe`
writes them to a file. The comparison needs no number to be exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from dsbo_node.summaries.table_statistics import ColumnKind


@dataclass(frozen=True)
class NumberProfile:
    """This describes a column's values, without the empty and the wild ones.

    A change of units adds a constant to the logarithms of the values, and leaves their deviation
    as it is. Zeros have no logarithm, and are the same in all units.

    Attributes:
        mean: The mean of the values.
        deviation: Their standard deviation.
        nonzero_rows: How many values went into the two numbers below.
        log_mean: The mean natural logarithm of the sizes of the values that are not zero.
        log_deviation: The standard deviation of those logarithms. It is 0 if they are all alike,
            or too few to tell of.
        has_few_values: Whether there are so few different values that they may be codes or grades.
    """

    mean: float
    deviation: float
    nonzero_rows: int = 0
    log_mean: float = 0.0
    log_deviation: float = 0.0
    has_few_values: bool = False


@dataclass(frozen=True)
class ColumnProfile:
    """This describes one column of one file.

    Attributes:
        name: The name as the file spells it, after any `rename`.
        kind: What it holds, or None if it is empty. "codes" are whole numbers that are stored as
            text, which the other sites' files may show to be quantities.
        filled_rows: The number of cells that are not empty.
        level_count: The number of different levels, also the rare ones.
        levels: The rows of each level that is common enough to be named.
        numbers: The values' profile, unless the column is constant in all but a few rows.
        is_yes_or_no: Whether it holds only 0 and 1, or only words for yes and no.
        has_hours: Whether any of its dates has a time of day.
        clock: Whether its times say that they are in UTC. It is None if it holds no time of day.
        unit: The unit or currency that its cells are written with, if any.
        is_identifier: Whether it seems to hold row numbers or record ids.
    """

    name: str
    kind: ColumnKind | Literal["codes"] | None
    filled_rows: int = 0
    level_count: int = 0
    levels: dict[str, int] = field(default_factory=dict)
    numbers: NumberProfile | None = None
    is_yes_or_no: bool = False
    has_hours: bool = False
    clock: Literal["utc", "local"] | None = None
    unit: str | None = None
    is_identifier: bool = False

    @classmethod
    def of_levels(cls, name: str, levels: Sequence[str]) -> "ColumnProfile":
        """Profile a column of which only some levels' names are known, with one row for each."""
        return cls(name, "text", len(levels), len(levels), dict.fromkeys(levels, 1))


@dataclass(frozen=True)
class TableProfile:
    """This describes one site's table.

    Attributes:
        site: The site's name.
        columns: The profiles of the features and the target, by their normalised names.
        ignored: The normalised names under `data.ignore` that the table has.
    """

    site: str
    columns: dict[str, ColumnProfile]
    ignored: tuple[str, ...] = ()
