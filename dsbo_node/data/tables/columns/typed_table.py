"""A table whose columns have their roles and types."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsbo_node.data.tables.columns.column_parser import CategoricalColumn
from dsbo_node.data.tables.columns.time_columns import TimeColumn
from dsbo_node.data.tables.readers.sparse_cells import SparseCells, index_of, name_of

Column = NDArray[np.float64] | CategoricalColumn | TimeColumn


@dataclass(frozen=True)
class TypedTable:
    """Columns go by their `key`. A LIBSVM file's features are `indexed`, beside any named ones."""

    path: Path
    row_numbers: NDArray[np.int64]
    names: dict[str, str]  # as the header spells them
    features: dict[str, Column]
    indexed: SparseCells | None
    target: Column | None
    ids: Any  # an Arrow array of text, or None
    sites: CategoricalColumn | None
    sources: CategoricalColumn | None
    trusted: NDArray[np.bool_] | None
    media: Any = None  # an Arrow array of the texts, or of the images' whole paths
    label: str = ""  # This names the table in messages.
    notes: tuple[str, ...] = ()  # These say what was inferred about the file and its columns.
    _spread: dict[str, Column] = field(default_factory=dict)

    def dense_names(self, min_rows: int) -> list[str]:
        """Of all features, with one for each index that at least so many rows use."""
        if self.indexed is None:
            return list(self.features)
        indices, counts = self.indexed.used
        names = [*self.features, *map(name_of, indices[counts >= min_rows].tolist())]
        return sorted(names, key=lambda name: index_of(name) or 0)

    def feature(self, name: str) -> Column:
        """An indexed one becomes dense, and is zero if the file never lists it."""
        if name in self.features:
            return self.features[name]
        if name not in self._spread:
            assert self.indexed  # any other file has all the agreed columns
            index = index_of(name)
            self._spread[name] = self.indexed.column(-1 if index is None else index)
        return self._spread[name]
