"""How one column, or all the indexed ones, become a model's features."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dsbo_node.data.partition import Indices
from dsbo_node.data.tables.columns.column_parser import CategoricalColumn
from dsbo_node.data.tables.columns.time_columns import CYCLES, TimeColumn, place_in
from dsbo_node.data.tables.columns.typed_table import Column
from dsbo_node.data.tables.readers.sparse_cells import SparseCells, look_up

Entries = tuple[Indices, Indices, NDArray[np.float64]]  # rows, features and values


@dataclass(frozen=True)
class ColumnEncoding:
    """A number, used as (value − shift) / scale and `fill` when empty, or one of `levels`.

    A time is such a number of seconds, and also one place in each of its `cycles`.
    """

    name: str
    levels: list[str] | None = None
    shift: float = 0.0
    scale: float = 1.0
    fill: float = 0.0
    cycles: list[str] | None = None

    @property
    def kind(self) -> str:
        if self.cycles is not None:
            return "dates" if "month" in self.cycles else "times"
        return "numbers" if self.levels is None else "text"

    @property
    def feature_names(self) -> list[str]:
        if self.levels is not None:
            return [f"{self.name}={level}" for level in self.levels]
        places = (f"{self.name}.{c}={place}" for c in self.cycles or () for place in CYCLES[c])
        return [self.name, *places]

    def encode(self, column: Column, rows: Indices) -> np.ndarray:
        """Numbers, or each level's position; -1 for an empty or unknown one."""
        if isinstance(column, CategoricalColumn) and self.levels is not None:
            position = {level.casefold(): number for number, level in enumerate(self.levels)}
            positions = [position.get(level.casefold(), -1) for level in column.levels]
            return np.array([*positions, -1])[column.codes[rows]]
        if self.levels is not None:  # this file has nothing in the column
            return np.full(len(rows), -1)
        return (np.nan_to_num(quantities(column, rows), nan=self.fill) - self.shift) / self.scale

    def unseen(self, column: Column) -> NDArray[np.bool_]:
        """For each row, whether it has a level that this field lacks."""
        if not isinstance(column, CategoricalColumn) or self.levels is None:
            return np.zeros(0, bool)
        return (self.encode(column, np.arange(len(column.codes))) < 0) & (column.codes >= 0)

    def entries(self, column: Column, rows: Indices) -> Iterator[Entries]:
        """Rows count within `rows`, and features within this field. The rest is zero."""
        encoded = self.encode(column, rows)
        if self.levels is not None:
            yield _one_hot(encoded, 0)
            return
        yield np.arange(len(rows)), np.zeros(len(rows), np.int64), encoded
        start = 1
        for cycle in self.cycles or ():
            yield _one_hot(place_in(cycle, quantities(column, rows)), start)
            start += len(CYCLES[cycle])


@dataclass(frozen=True)
class SparseEncoding:
    """Each is divided by its `scales` entry, and not centred, so that its zeros stay zeros."""

    indices: list[int]
    scales: list[float]
    counts: list[int]  # of the rows that list each, by which a file that counts otherwise shows

    def entries(self, cells: SparseCells) -> Entries:
        """An index that is not among ours is left out, and a value that is missing is zero."""
        indices, scales = self._as_arrays
        positions = look_up(indices, cells.indices)
        kept = (positions >= 0) & ~np.isnan(cells.values)
        positions = positions[kept]
        return cells.rows()[kept], positions, cells.values[kept] / scales[positions]

    @cached_property
    def _as_arrays(self) -> tuple[Indices, NDArray[np.float64]]:
        return np.array(self.indices, np.int64), np.array(self.scales)


def quantities(column: Column, rows: Indices) -> NDArray[np.float64]:
    if isinstance(column, CategoricalColumn):
        assert column.numbers is not None  # or the sites would not have agreed on numbers
        return column.numbers[rows]
    return (column.seconds if isinstance(column, TimeColumn) else column)[rows]


def _one_hot(positions: Indices, start: int) -> Entries:
    rows = np.flatnonzero(positions >= 0)
    return rows, start + positions[rows], np.ones(len(rows))
