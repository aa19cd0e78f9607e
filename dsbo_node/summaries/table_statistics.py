"""These are the statistics of all sites' columns together, to which an encoder is fitted."""

import math
from dataclasses import dataclass
from typing import Literal, Self

from dsbo_node.summaries.base import Summary

ColumnKind = Literal["numbers", "text", "dates", "times"]


@dataclass(frozen=True)
class NumberStatistics(Summary):
    """These statistics describe the training rows of a column of numbers, dates or times.

    They are not a `Sum`. They are joined by Chan's formula, which stays accurate where the mean is
    far larger than the deviations.

    Attributes:
        count: The number of ordinary cells, which are neither empty nor wild.
        mean: The mean of the ordinary cells.
        squared_deviations: The sum of their squared deviations from that mean.
        missing: The number of the other cells.
    """

    count: int = 0
    mean: float = 0.0
    squared_deviations: float = 0.0
    missing: int = 0

    @property
    def deviation(self) -> float:
        return math.sqrt(self.squared_deviations / max(self.count, 1))

    def join(self, other: Self) -> "NumberStatistics":
        count = self.count + other.count
        gap = other.mean - self.mean
        share = other.count / max(count, 1)
        between_sites = gap * gap * self.count * share
        return NumberStatistics(
            count=count,
            mean=self.mean + gap * share,
            squared_deviations=self.squared_deviations + other.squared_deviations + between_sites,
            missing=self.missing + other.missing,
        )


@dataclass(frozen=True)
class ColumnStatistics:
    """This is all that the sites have agreed on about one column.

    Attributes:
        name: The name as the first file spells it.
        kind: What the column holds.
        levels: For text, the levels in their final order. They are declared, or common enough.
        numbers: For the other kinds, the statistics. Their `count` is 0 if no site could tell any.
        has_hours: Whether any date has a time of day.
        ordinary_range: The joined `low`, `high` and `reach` of `wild_cells.Ranges`. Without them,
            no cell is wild.
    """

    name: str
    kind: ColumnKind
    levels: tuple[str, ...] = ()
    numbers: NumberStatistics = NumberStatistics()
    has_hours: bool = False
    ordinary_range: tuple[float, float, float] | None = None
