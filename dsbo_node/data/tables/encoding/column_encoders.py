"""Each kind of column has an encoder, which turns its cells into features.

An encoder is a frozen dataclass, and results store its fields by name. A new field needs a default
under which a stored encoder gives the same features as before. `launcher.prediction.onnx_encoding`
computes the same features with torch, and must follow any change here.
"""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from dsbo_node.data.minimum_row_counts import MIN_ROWS
from dsbo_node.data.partition import Indices
from dsbo_node.data.tables.columns.column_types import (
    CYCLES,
    CategoricalColumn,
    Column,
    as_categories,
    as_numbers,
    find_cycle_positions,
)
from dsbo_node.data.tables.encoding.wild_cells import Bounds, Floats, Mask
from dsbo_node.data.tables.name_normalisation import match_levels
from dsbo_node.summaries.table_statistics import ColumnKind, ColumnStatistics

INDICATOR_SUFFIX = " is missing"
# A deviation below this share of the mean is only the rounding error of a constant column.
SMALLEST_RELATIVE_DEVIATION = 1e-12


class EncodedColumn(NamedTuple):
    """These are one column's features for some rows. Any feature that is not set here is zero.

    Attributes:
        numbers: The values of the column's first feature, if that is a number.
        ones: Arrays that give, for each row, the position of a feature that is 1, or else -1.
            Positions count from the column's first feature.
    """

    numbers: Floats | None
    ones: list[Indices]


@dataclass(frozen=True)
class NumberEncoder:
    """A number becomes the feature (value − shift) / scale.

    Attributes:
        fill: The value that stands in for a missing one. A cell is missing if it is empty or wild.
        bounds: A cell outside these is wild. Without them, none is.
        has_indicator: Whether a last feature is 1 where the cell is missing.
    """

    name: str
    shift: float = 0.0
    scale: float = 1.0
    fill: float = 0.0
    bounds: Bounds | None = None
    has_indicator: bool = False

    @classmethod
    def fit(cls, statistics: ColumnStatistics, *, standardize: bool, allow_indicator: bool) -> Self:
        numbers = statistics.numbers
        encoder = cls(
            statistics.name,
            fill=numbers.mean,
            bounds=Bounds.around(*statistics.ordinary_range) if statistics.ordinary_range else None,
            # A weight that only a few rows decide would add more noise than it explains.
            has_indicator=allow_indicator and numbers.missing >= MIN_ROWS,
        )
        if not standardize:
            return encoder
        varies = numbers.deviation > SMALLEST_RELATIVE_DEVIATION * abs(numbers.mean)
        return replace(encoder, shift=numbers.mean, scale=numbers.deviation if varies else 1.0)

    @property
    def kind(self) -> ColumnKind:
        return "numbers"

    @property
    def levels(self) -> None:
        return None

    @cached_property
    def feature_names(self) -> list[str]:
        indicator = [self.name + INDICATOR_SUFFIX] if self.has_indicator else []
        return [self.name, *indicator]

    def find_wild_cells(self, column: Column, rows: Indices) -> Mask:
        if self.bounds is None:
            return np.zeros(len(rows), bool)
        return self.bounds.find_wild_cells(get_numbers(column, rows))

    def get_ordinary_numbers(self, column: Column, rows: Indices) -> Floats:
        """Return the rows' values in the column's units, with NaN for the missing ones."""
        numbers = get_numbers(column, rows)
        if self.bounds is not None:
            numbers[self.bounds.find_wild_cells(numbers)] = np.nan
        return numbers

    def transform(self, column: Column, rows: Indices) -> EncodedColumn:
        numbers = self.get_ordinary_numbers(column, rows)
        is_missing = np.isnan(numbers)
        ones = self._find_places_in_cycles(numbers)
        if self.has_indicator:
            ones.append(np.where(is_missing, len(self.feature_names) - 1, -1))
        numbers[is_missing] = self.fill
        return EncodedColumn((numbers - self.shift) / self.scale, ones)

    def _find_places_in_cycles(self, numbers: Floats) -> list[Indices]:
        return []


@dataclass(frozen=True)
class TimeEncoder(NumberEncoder):
    """A date or a time of day is a number of seconds, and also has a place in each of `cycles`."""

    cycles: list[str] = field(default_factory=list)

    @classmethod
    def fit(cls, statistics: ColumnStatistics, *, standardize: bool, allow_indicator: bool) -> Self:
        cycles = ["month", "weekday"] if statistics.kind == "dates" else []
        if statistics.kind == "times" or statistics.has_hours:
            cycles.append("hour")
        # Seconds since 1970 are of no use to a model as they are, so they are always standardised.
        encoder = super().fit(statistics, standardize=True, allow_indicator=allow_indicator)
        return replace(encoder, cycles=cycles)

    @property
    def kind(self) -> ColumnKind:
        return "dates" if "month" in self.cycles else "times"

    @cached_property
    def feature_names(self) -> list[str]:
        trend, *indicator = super().feature_names
        places = [f"{trend}.{cycle}={place}" for cycle in self.cycles for place in CYCLES[cycle]]
        return [trend, *places, *indicator]

    def _find_places_in_cycles(self, numbers: Floats) -> list[Indices]:
        ones, start = [], 1
        for cycle in self.cycles:
            places = find_cycle_positions(cycle, numbers)
            ones.append(np.where(places < 0, -1, start + places))
            start += len(CYCLES[cycle])
        return ones


@dataclass(frozen=True)
class CategoryEncoder:
    """A category has a feature for each level. All are zero for an empty cell or a new level."""

    name: str
    levels: list[str]

    @property
    def kind(self) -> ColumnKind:
        return "text"

    @cached_property
    def feature_names(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels]

    def find_positions(self, column: Column, rows: Indices) -> Indices:
        """Return the position of each row's level, or -1 for an empty cell or a new level."""
        if isinstance(column, CategoricalColumn):
            levels, codes = column.levels, column.codes[rows]
        else:  # This file has nothing in the column, or says no and yes with 0 and 1.
            categories = as_categories(get_numbers(column, rows))
            levels, codes = categories.levels, categories.codes
        return np.append(match_levels(levels, self.levels), -1)[codes]

    def find_unseen(self, column: Column) -> Mask:
        """Return which of all the column's rows have a level that this encoder lacks."""
        if not isinstance(column, CategoricalColumn):
            return np.zeros(0, bool)
        positions = self.find_positions(column, np.arange(len(column.codes)))
        is_unseen: Mask = (positions < 0) & (column.codes >= 0)
        return is_unseen

    def transform(self, column: Column, rows: Indices) -> EncodedColumn:
        return EncodedColumn(None, [self.find_positions(column, rows)])


ColumnEncoder = NumberEncoder | CategoryEncoder


def column_encoder_to_json(encoder: ColumnEncoder) -> dict[str, Any]:
    """Return the encoder's fields, and those that are stored for every kind of column."""
    return {"levels": None, "shift": 0.0, "scale": 1.0, "fill": 0.0} | asdict(encoder)


def column_encoder_from_json(stored: dict[str, Any]) -> ColumnEncoder:
    fields = dict(stored)
    if (levels := fields.pop("levels")) is not None:
        return CategoryEncoder(fields["name"], levels)
    if fields.get("bounds"):
        fields["bounds"] = Bounds(**fields["bounds"])
    return TimeEncoder(**fields) if "cycles" in fields else NumberEncoder(**fields)


def get_numbers(column: Column, rows: Indices) -> Floats:
    """Return a copy of the rows' numbers, or of their seconds, with NaN for an empty cell."""
    if isinstance(column, CategoricalColumn) and column.numbers is None:
        return as_numbers(replace(column, codes=column.codes[rows]))
    return as_numbers(column)[rows]
