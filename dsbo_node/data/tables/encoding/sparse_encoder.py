"""This module encodes the features that a LIBSVM file gives by index."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from dsbo_node.data.minimum_row_counts import MIN_ROWS
from dsbo_node.data.partition import Indices
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.encoding.wild_cells import Bounds, Floats, measure_ranges
from dsbo_node.data.tables.readers.sparse_cells import (
    CsrArray,
    count_indices,
    find_positions,
    make_csr_array,
)


@dataclass(frozen=True)
class SparseEncoder:
    """Each index is a feature. It is scaled but not centred, so that its zeros stay zeros.

    Attributes:
        indices: The indices that the model uses, in ascending order. Any other is left out.
        scales: What the values of each index are divided by.
        counts: How many rows list each index. They show up a file that counts from another number.
        bounds: A value outside these is wild, whatever its index. Without them, none is.
    """

    indices: list[int]
    scales: list[float]
    counts: list[int]
    bounds: Bounds | None = None

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        bounds = Bounds(**stored["bounds"]) if stored.get("bounds") else None
        return cls(stored["indices"], stored["scales"], stored["counts"], bounds)

    def to_json(self) -> dict[str, Any]:
        bounds = asdict(self.bounds) if self.bounds else None
        return {
            "indices": self.indices,
            "scales": self.scales,
            "counts": self.counts,
            "bounds": bounds,
        }

    def transform(self, table: TypedTable, rows: Indices, dtype: DTypeLike) -> CsrArray:
        """Return the rows' features as a `csr_array`. A missing or wild value is zero."""
        assert table.indexed is not None
        cells = table.indexed[rows]
        indices, scales = self._arrays
        positions = find_positions(indices, cells.indices)
        kept = (positions >= 0) & ~np.isnan(cells.data)
        if self.bounds:
            kept &= ~self.bounds.find_wild_cells(cells.data)
        positions = positions[kept]
        values = (cells.data[kept] / scales[positions]).astype(dtype)
        starts = np.concatenate([[0], np.cumsum(kept)])[cells.indptr]
        return make_csr_array(values, positions, starts, len(indices))

    @cached_property
    def _arrays(self) -> tuple[Indices, Floats]:
        return np.array(self.indices, np.int64), np.array(self.scales)


def measure_value_range(cells: CsrArray, min_rows: int) -> tuple[float, float, float] | None:
    """Return the `low`, `high` and `reach` of one range for the values of all indices.

    Most indices have too few values for a range of their own. A common index whose values are
    mostly far from the others', such as a year among words, has its own unit and widens the range.
    """
    ranges = measure_ranges(cells.data[None], min_rows)
    while (is_wild := ranges.to_bounds().find_wild_cells(cells.data[None])[0]).any():
        indices, counts = count_indices(cells)
        wild_counts = np.bincount(
            np.searchsorted(indices, cells.indices[is_wild]), None, len(counts)
        )
        own_units = indices[(counts >= MIN_ROWS) & (2 * wild_counts > counts)]
        values = cells.data[np.isin(cells.indices, own_units)]
        wider = ranges.join(measure_ranges(values[None], min_rows))
        if np.array_equal((wider.low, wider.high), (ranges.low, ranges.high)):
            break
        ranges = wider
    if np.isnan(ranges.reach[0]):
        return None
    return min(ranges.low.item(), 0.0), max(ranges.high.item(), 0.0), ranges.reach.item()
