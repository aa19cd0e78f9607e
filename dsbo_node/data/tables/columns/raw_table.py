"""This module gives each column of a file a parser, by the column's normalised name."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from dsbo_node.config.data import TableData
from dsbo_node.data.tables.columns.column_parser import ColumnParser
from dsbo_node.data.tables.issues import TableError
from dsbo_node.data.tables.name_normalisation import folded, key
from dsbo_node.data.tables.readers import raw_table
from dsbo_node.data.tables.readers.sparse_cells import index_of

ROLES = ("id", "site", "source", "trusted")


class RawTable:
    """A LIBSVM file's `first_index`, if it is stated, becomes the index `lowest_index`."""

    def __init__(self, raw: raw_table.RawTable, settings: TableData, lowest_index: int) -> None:
        self._settings = settings
        if raw.sparse_cells:
            sparse, cells = raw.sparse_cells.renumbered(lowest_index), raw.cells
            names = [getattr(settings, role) or "" for role in (*ROLES, "group", "time")]
            names += [*settings.ignore, *settings.categorical, *settings.levels]
            named = {key(name): i for name in names if (i := index_of(key(name))) is not None}
            for position, (name, index) in enumerate(named.items()):
                cells = cells.add_column(position, name, pa.array(sparse.column(index)))
            raw = replace(raw, cells=cells, sparse_cells=sparse.without(named.values()))
        self._take(raw)

    def _take(self, raw: raw_table.RawTable) -> None:
        self._raw, self.numbers, self.indexed = raw, raw.row_numbers, raw.sparse_cells
        self.columns = {
            key(name): ColumnParser(
                raw.label, name, array, raw.stored_types.get(name), self.numbers, raw.file
            )
            for name, array in zip(raw.column_names, raw.cells.columns, strict=True)
        }

    def keep_only_examples(self) -> None:
        """Leave out the rows whose label is renamed to null."""
        target = self.require(self._settings.target, "data.target")
        labels = self._raw.file.labels or {}
        if dropped := {folded(label) for label, name in labels.items() if name is None}:
            texts = target.texts
            kept = np.array([folded(text) not in dropped for text in texts.values.to_pylist()])
            self._take(self._raw.filter(kept[texts.codes]))
            if not len(self.numbers):
                raise TableError.of(f"{self._raw.label}: `labels` leaves out every row; keep some")

    def require(self, name: str, user: str) -> ColumnParser:
        if key(name) not in self.columns:
            raise TableError.of(self._raw.describe_absent_column(name, user))
        return self.columns[key(name)]
