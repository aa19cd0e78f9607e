"""Features that a file gives by index, where one that a row does not list is zero."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dsbo_node.data.partition import Indices, find_row_entries


def name_of(index: int) -> str:
    return f"x{index}"


def index_of(name: str) -> int | None:
    return int(name[1:]) if re.fullmatch(r"x(0|[1-9]\d{0,14})", name, re.ASCII) else None


@dataclass(frozen=True)
class SparseCells:
    """Row r has the entries from `starts[r]` up to `starts[r + 1]`, by rising index."""

    starts: Indices
    indices: Indices
    values: NDArray[np.float64]
    first_index: int | None = None  # of the file, as the run file states it

    def rows(self) -> Indices:
        """Of each entry."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    @cached_property
    def used(self) -> tuple[Indices, Indices]:
        """The indices that appear, rising, and how often each does."""
        return np.unique(self.indices, return_counts=True)

    def sorted(self) -> "SparseCells":
        rows = self.rows()
        if not ((np.diff(self.indices) < 0) & (np.diff(rows) == 0)).any():
            return self
        order = np.lexsort((self.indices, rows))
        return replace(self, indices=self.indices[order], values=self.values[order])

    def renumbered(self, lowest: int) -> "SparseCells":
        if self.first_index in (None, lowest):
            return self
        return replace(self, indices=self.indices + (1 if lowest else -1))

    def take(self, rows: Indices) -> "SparseCells":
        positions, counts = find_row_entries(self.starts, rows)
        starts = np.concatenate([[0], np.cumsum(counts)])
        return SparseCells(
            starts, self.indices[positions], self.values[positions], self.first_index
        )

    def without(self, indices: Iterable[int]) -> "SparseCells":
        kept = ~np.isin(self.indices, list(indices))
        if kept.all():
            return self
        starts = np.concatenate([[0], np.cumsum(kept)])[self.starts]
        return SparseCells(starts, self.indices[kept], self.values[kept], self.first_index)

    def column(self, index: int) -> NDArray[np.float64]:
        """For all rows."""
        order, rising = self._by_index
        entries = order[slice(*np.searchsorted(rising, [index, index + 1]))]
        column = np.zeros(len(self.starts) - 1)
        column[np.searchsorted(self.starts, entries, "right") - 1] = self.values[entries]
        return column

    @cached_property
    def _by_index(self) -> tuple[Indices, Indices]:
        order = np.argsort(self.indices, kind="stable")
        return order, self.indices[order]


def look_up(known: Indices, indices: Indices) -> Indices:
    """Each index's position among the rising `known` ones, or -1."""
    if not len(known):
        return np.full(len(indices), -1)
    positions = np.searchsorted(known, indices).clip(max=len(known) - 1)
    return np.where(known[positions] == indices, positions, -1)


def evidence_of_shift(cells: SparseCells, known: Indices, counts: Indices) -> float:
    """How much likelier the cells' indices are among the `known`, if each is lowered by one.

    It is a log-likelihood ratio in standard errors, so it is negative where they fit as they are.
    """
    used, times = cells.used
    logs = np.log(np.append(counts, 0) + 0.5)
    gains = logs[look_up(known, used - 1)] - logs[look_up(known, used)]
    return float(times @ gains / max(np.sqrt(times @ gains**2), 1e-9))
