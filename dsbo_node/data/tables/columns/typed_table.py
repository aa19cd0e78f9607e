"""A `TypedTable` is one file whose columns have their roles and types."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsbo_node.data.tables.columns.cell_formats import CellFormats
from dsbo_node.data.tables.columns.column_types import (
    CategoricalColumn,
    Column,
    Mask,
    Numbers,
)
from dsbo_node.data.tables.readers.sparse_cells import (
    CsrArray,
    count_indices,
    index_of,
    make_column_reader,
    name_of,
)


@dataclass(frozen=True)
class TypedTable:
    """This is a file's rows in the run's names and units, with a type for each column.

    Columns are looked up by their `normalise_name`.

    Attributes:
        row_numbers: Each row's number, as a spreadsheet or an editor shows it.
        names: The spelling of every column's name after `rename`, also of ignored columns.
        features: The columns that a model may learn from, in the file's order. A column under
            `data.optional` that the file lacks is here too, with every cell missing. So is the
            `duration`, which sites compare like any number, but of which no feature is made.
        indexed: The features of a LIBSVM file, beside any named ones.
        states_first_index: Whether the run file says from which number that file counts.
        target: It is None in a file that is read for predicting.
        ids: The `id` column, as an Arrow array of text, with null where a cell is missing.
        groups: The `group` column, in the same form.
        times: The `time` column, as seconds or as the numbers that it holds. NaN is a missing cell.
        media: An Arrow array of the texts, or of the images' whole paths.
        identifiers: The features that look like row numbers or record ids in this file. They stay
            among `features`, since all sites must leave out the same ones, and a stored model may
            use them.
        formats: How the cells were written. It has no unit for a column that the site converts.
        label: The name of the table in messages.
        notes: What was inferred about the file and its columns. It is private to the site.
    """

    path: Path
    row_numbers: NDArray[np.int64]
    names: dict[str, str]
    features: dict[str, Column]
    indexed: CsrArray | None = None
    states_first_index: bool = False
    target: Column | None = None
    ids: Any = None
    sites: CategoricalColumn | None = None
    sources: CategoricalColumn | None = None
    trusted: Mask | None = None
    media: Any = None
    groups: Any = None
    times: Numbers | None = None
    identifiers: frozenset[str] = frozenset()
    formats: CellFormats = field(default_factory=CellFormats)
    label: str = ""
    notes: tuple[str, ...] = ()
    _dense_columns: dict[str, Column] = field(default_factory=dict)

    @property
    def units(self) -> Mapping[str, str]:
        return self.formats.units

    @cached_property
    def index_counts(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """These are the indices that any row lists, in ascending order, and their counts."""
        if self.indexed is None:
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        return count_indices(self.indexed)

    @cached_property
    def _read_indexed_column(self) -> Callable[[int], Numbers]:
        assert self.indexed is not None  # Any other file has all the agreed columns.
        return make_column_reader(self.indexed)

    def dense_names(self, min_rows: int) -> list[str]:
        """Return all features' names, with one for each index that at least `min_rows` rows use."""
        if self.indexed is None:
            return list(self.features)
        indices, counts = self.index_counts
        names = [*self.features, *map(name_of, indices[counts >= min_rows].tolist())]
        return sorted(names, key=lambda name: index_of(name) or 0)

    def feature(self, name: str) -> Column:
        """Return a feature. An indexed one becomes dense, and is zero if no row lists it."""
        if name in self.features:
            return self.features[name]
        if name not in self._dense_columns:
            index = index_of(name)
            self._dense_columns[name] = self._read_indexed_column(-1 if index is None else index)
        return self._dense_columns[name]
