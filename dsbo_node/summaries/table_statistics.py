"""These are the statistics of all sites' columns together, to which an encoder is fitted."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

from dsbo_node.summaries.base import Sum
from dsbo_node.summaries.encoding import LongInteger

UNIT_BITS = 192  # `NumberSums` count in units of two to the power of minus this.

ColumnKind = Literal["numbers", "text", "dates", "times"]


@dataclass(frozen=True)
class NumberStatistics:
    """These statistics describe the training rows of a column of numbers, dates or times.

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


@dataclass(frozen=True)
class NumberSums(Sum):
    """These sums of a column's values and squares give the `NumberStatistics` of all sites.

    They are whole numbers of a tiny unit, since floats would lose the variance where the mean is
    far larger than the deviations.
    """

    count: int
    missing: int
    total: LongInteger
    squares: LongInteger

    @classmethod
    def of(cls, statistics: NumberStatistics) -> Self:
        count, mean = statistics.count, round(math.ldexp(statistics.mean, UNIT_BITS))
        deviations = round(math.ldexp(statistics.squared_deviations, 2 * UNIT_BITS))
        return cls(count, statistics.missing, count * mean, count * mean * mean + deviations)

    def to_statistics(self) -> NumberStatistics:
        count = max(self.count, 1)
        deviations = max(self.squares * count - self.total**2, 0)
        return NumberStatistics(
            count=self.count,
            mean=self.total / (count << UNIT_BITS),
            squared_deviations=deviations / (count << 2 * UNIT_BITS),
            missing=self.missing,
        )


def sum_numbers(by_column: Mapping[str, NumberStatistics]) -> dict[str, NumberSums]:
    return {name: NumberSums.of(statistics) for name, statistics in by_column.items()}


def read_number_sums(by_column: Mapping[str, NumberSums]) -> dict[str, NumberStatistics]:
    return {name: sums.to_statistics() for name, sums in by_column.items()}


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
