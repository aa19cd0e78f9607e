"""This module encodes the features that a LIBSVM file gives by index."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from dsbo_node.data.partition import Indices
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.encoding.wild_cells import Bounds, Floats
from dsbo_node.data.tables.readers.sparse_cells import look_up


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

    def transform(self, table: TypedTable, rows: Indices, dtype: DTypeLike) -> Any:
        """Return the rows' features as a `csr_array`. A missing or wild value is zero."""
        from scipy import sparse

        assert table.indexed is not None
        cells = table.indexed.take(rows)
        indices, scales = self._arrays
        positions = look_up(indices, cells.indices)
        kept = (positions >= 0) & ~np.isnan(cells.values)
        if self.bounds:
            kept &= ~self.bounds.find_wild_cells(cells.values)
        positions = positions[kept]
        values = (cells.values[kept] / scales[positions]).astype(dtype)
        starts = np.concatenate([[0], np.cumsum(kept)])[cells.starts]
        return sparse.csr_array((values, positions, starts), (len(rows), len(indices)))

    @cached_property
    def _arrays(self) -> tuple[Indices, Floats]:
        return np.array(self.indices, np.int64), np.array(self.scales)
