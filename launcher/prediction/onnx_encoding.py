"""This module computes a table's features with torch, as the column encoders do with NumPy.

The exporter takes about 20 ms for each operation, so all columns of a kind go through as one block.
"""

from collections.abc import Sequence
from dataclasses import astuple

import numpy as np
import torch
from torch import Tensor

from dsbo_node.data.tables.columns.column_types import CYCLES, DAY
from dsbo_node.data.tables.encoding.column_encoders import (
    ColumnEncoder,
    NumberEncoder,
    TimeEncoder,
)
from dsbo_node.data.tables.encoding.wild_cells import MARKERS, Bounds

_NO_BOUNDS = Bounds(-np.inf, np.inf, -np.inf, np.inf)


def group_into_blocks(fields: Sequence[ColumnEncoder]) -> list[list[ColumnEncoder]]:
    """Return the numbers and times, and then the categories. A block that is empty is left out."""
    numbers: list[ColumnEncoder] = [field for field in fields if field.levels is None]
    categories: list[ColumnEncoder] = [field for field in fields if field.levels]
    return [block for block in (numbers, categories) if block]


class ColumnEncoding:
    """This takes a tensor for each of the fields' blocks: their values, or their one-hot levels."""

    def __init__(self, fields: Sequence[ColumnEncoder]) -> None:
        self._numbers = [field for field in fields if isinstance(field, NumberEncoder)]
        self._has_levels = any(field.levels for field in fields)
        self._columns_by_cycle: dict[str, list[int]] = {}
        # A key names a run of features: its kind, and the name of its column.
        wanted: list[tuple[str, str]] = []
        for field in fields:
            if isinstance(field, NumberEncoder):
                cycles = field.cycles if isinstance(field, TimeEncoder) else []
                kinds = ["value", *cycles, *(["indicator"] if field.has_indicator else [])]
                wanted += [(kind, field.name) for kind in kinds]
            else:
                wanted.append(("levels", field.name))
        for position, number in enumerate(self._numbers):
            for cycle in number.cycles if isinstance(number, TimeEncoder) else ():
                self._columns_by_cycle.setdefault(cycle, []).append(position)

        widths = {(k, field.name): 1 for k in ("value", "indicator") for field in self._numbers}
        for cycle, positions in self._columns_by_cycle.items():
            widths |= {(cycle, self._numbers[at].name): len(CYCLES[cycle]) for at in positions}
        widths |= {("levels", field.name): len(field.levels) for field in fields if field.levels}
        ends = dict(zip(widths, np.cumsum(list(widths.values())), strict=True))
        self._order = [at for key in wanted for at in range(ends[key] - widths[key], ends[key])]

    def encode(self, blocks: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
        computed = self._encode_numbers(blocks[0]) if self._numbers else []
        if self._has_levels:
            computed.append(blocks[-1])
        features = torch.cat([each.to(dtype) for each in computed], 1)
        return features.index_select(1, torch.tensor(self._order))

    def _encode_numbers(self, values: Tensor) -> list[Tensor]:
        """Return the scaled values, where they are missing, and the places in each cycle."""
        fields = self._numbers
        bounds = [field.bounds or _NO_BOUNDS for field in fields]
        is_missing = values.isnan() | find_wild_cells(values, bounds)
        # The exporter drops a subtraction of less than 1e-8, so the shift comes after the scale.
        fill, shift, scale = _make_constants([(f.fill, f.shift / f.scale, f.scale) for f in fields])
        filled = torch.where(is_missing, fill, values)
        computed = [filled / scale - shift, is_missing]
        for cycle, positions in self._columns_by_cycle.items():
            columns = torch.tensor(positions)
            places = _compute_position_in_cycle(cycle, filled.index_select(1, columns))
            one_hot = places[:, :, None] == torch.arange(len(CYCLES[cycle]), dtype=torch.float64)
            computed.append((one_hot & ~is_missing.index_select(1, columns)[:, :, None]).flatten(1))
        return computed


def find_wild_cells(values: Tensor, bounds: Sequence[Bounds]) -> Tensor:
    """Return what `Bounds.find_wild_cells` does, with the bounds of each column or one for all."""
    low, high, marker_low, marker_high = _make_constants([astuple(each) for each in bounds])
    values = values.double()
    is_wild = (values < low) | (values > high)
    # Only the markers that are wild although they lie within some column's bounds need a test.
    is_tested = np.zeros(len(MARKERS), bool)
    for each in bounds:
        is_tested |= each.find_wild_cells(MARKERS) & (each.low <= MARKERS) & (each.high >= MARKERS)
    if not is_tested.any():
        return is_wild
    markers = torch.tensor(MARKERS[is_tested].tolist(), dtype=torch.float64)
    is_marker = (values[..., None] == markers).any(-1)
    return is_wild | (is_marker & ((values < marker_low) | (values > marker_high)))


def _make_constants(rows: Sequence[tuple[float, ...]]) -> list[Tensor]:
    """Return each column as a tensor, because the exporter would round plain numbers to float32."""
    return [torch.tensor(column, dtype=torch.float64) for column in zip(*rows, strict=True)]


def _compute_position_in_cycle(cycle: str, seconds: Tensor) -> Tensor:
    """Return the hour, weekday or month from 0, as `find_cycle_positions` does, by arithmetic."""
    days = _floor_divide(seconds, DAY)
    if cycle == "weekday":
        return _remainder(days + 3, 7)  # The first day of 1970 was a Thursday.
    if cycle == "month":
        return _compute_month(days)
    return _remainder(_floor_divide(seconds, 3600), 24)


def _compute_month(days_since_1970: Tensor) -> Tensor:
    """Return the month, with 0 for January.

    The calendar repeats after an era of 400 years, or 146,097 days. Years are counted from March,
    so that a leap day comes last, and 1970 began 719,468 days after March of the year 0.
    """
    day_of_era = _remainder(days_since_1970 + 719_468, 146_097)
    day_without_leap_days = (
        day_of_era
        - _floor_divide(day_of_era, 1460)
        + _floor_divide(day_of_era, 36_524)
        - _floor_divide(day_of_era, 146_096)
    )
    year = _floor_divide(day_without_leap_days, 365)
    day_of_year = day_of_era - (365 * year + _floor_divide(year, 4) - _floor_divide(year, 100))
    # From March on, every five months have 153 days.
    months_since_march = _floor_divide(5 * day_of_year + 2, 153)
    return _remainder(months_since_march + 2, 12)


def _floor_divide(values: Tensor, divisor: int) -> Tensor:
    return (values / divisor).floor()


def _remainder(values: Tensor, divisor: int) -> Tensor:
    return values - divisor * _floor_divide(values, divisor)
