"""This module gives a file's columns the run's names, and finds the site's settings for each."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from dsbo_node.config.data import TableData
from dsbo_node.config.table_files import EVERY_COLUMN
from dsbo_node.data.tables.arrow_arrays import from_numpy
from dsbo_node.data.tables.columns.cells import Cells
from dsbo_node.data.tables.columns.times import count_seconds
from dsbo_node.data.tables.issues import TableError, TableIssue
from dsbo_node.data.tables.name_normalisation import normalise_name
from dsbo_node.data.tables.readers.raw_table import RawTable
from dsbo_node.data.tables.readers.sparse_cells import (
    filter_entries,
    index_of,
    make_column_reader,
    renumber_indices,
)

T = TypeVar("T")

# These keys of `data` each name a column that is not only a feature.
ROLES = ("duration", "id", "group", "time", "site", "source", "trusted")


class FileColumns:
    """These are a file's columns, by the `normalise_name` of their names after `rename`.

    Args:
        protects_each_row: Under `privacy`, no cell decides which other cells a key of `values`
            replaces.

    Attributes:
        names: The spelling of each column's name.
        arrays: Each column's cells, as a chunked Arrow array.
        scales, offsets, date_forms: The site's settings for the columns that have them.
    """

    def __init__(
        self, table: RawTable, settings: TableData, protects_each_row: bool = False
    ) -> None:
        self.table = table
        self._protects_each_row = protects_each_row
        self._settings = settings
        self._target = normalise_name(settings.target)
        file = table.file
        self._renames = {normalise_name(old): new for old, new in (file.rename or {}).items()}
        self.names: dict[str, str] = {}
        self.arrays: dict[str, Any] = {}
        self.stored_types: dict[str, str | None] = {}
        for header, array in zip(table.column_names, table.cells.columns, strict=True):
            self._add_column(header, array)

        self.scales = self._key_by_column(file.scale)
        self.offsets = self._key_by_column(file.offset)
        self.date_forms = self._key_by_column(file.dates)
        self._markers = self._key_by_column(file.missing_by_column)
        self._replacements = self._key_by_column(file.values)
        if file.labels:
            values = self._replacements.get(self._target, {})
            self._replacements[self._target] = values | file.labels
        self._cells: dict[str, Cells] = {}

    def get_cells(self, name: str) -> Cells:
        if name not in self._cells:
            self._cells[name] = Cells(
                table=self.table,
                name=self.names[name],
                array=self.arrays[name],
                markers=self.list_markers(name),
                replacements=self._replacements.get(name, {}),
                keeps_codes_apart=self._settings.infer_formats and not self._protects_each_row,
            )
        return self._cells[name]

    def get_id_cells(self, name: str) -> Cells:
        """Return a column of ids, in which a marker for all columns, such as 999, is just an id."""
        return replace(self.get_cells(name), markers=self._markers.get(name, []))

    def list_markers(self, name: str) -> list[str]:
        return [*self._markers.get(EVERY_COLUMN, ()), *self._markers.get(name, ())]

    def has_replacements(self, name: str) -> bool:
        return name in self._replacements

    def require(self, name: str, needed_by: str) -> str:
        """Return the key of the column with this name, or refuse a file without it."""
        if normalise_name(name) not in self.names:
            raise TableError.of(self.table.describe_absent_column(name, needed_by))
        return normalise_name(name)

    def check_site_settings(self, may_lack: Collection[str]) -> list[TableIssue]:
        """Find the names in the site's own settings that are none of the file's columns.

        A file need not be renamed if it has the new name already.
        """
        file = self.table.file
        settings: dict[str, Iterable[str]] = {
            "rename": file.rename or {},
            "scale": file.scale or {},
            "offset": file.offset or {},
            "values": file.values or {},
            "missing": file.missing_by_column.keys() - {EVERY_COLUMN},
        }
        issues = []
        for setting, names in settings.items():
            for name in sorted(names):
                column = self._find_column(name)
                if column not in self.names and column not in may_lack:
                    issues.append(TableIssue(self.table.describe_absent_column(name, setting)))
        return issues

    def drop_unlabelled_rows(self) -> "FileColumns":
        """Return the columns without the rows whose target is renamed to null."""
        replacements = self._replacements.get(self._target, {})
        if None not in replacements.values():
            return self
        cells = self.get_cells(self._target)
        is_kept = cells.counts > 0
        for position, replacement in cells.replacement_by_text.items():
            is_kept[position] &= replacement is not None
        if not is_kept.any():
            raise TableError.of(f"{self.table.label}: `labels` leaves out every row; keep some")
        return FileColumns(
            self.table.filter(is_kept[cells.codes]), self._settings, self._protects_each_row
        )

    def _add_column(self, header: str, array: Any) -> None:
        name = normalise_name(header)
        spelling = self._renames.get(name, header)
        if name in self._renames:
            name = normalise_name(spelling)
        if name in self.names:
            raise TableError.of(
                f"{self.table.label}: two columns are called '{spelling}'; give one of them "
                "another name, in the file or under rename"
            )
        if pa.types.is_duration(array.type):
            array = pa.chunked_array([from_numpy(count_seconds(array))])
        self.names[name] = spelling
        self.arrays[name] = array
        self.stored_types[name] = self.table.stored_types.get(header)

    def _find_column(self, name: str) -> str:
        """Return the key of a column that a setting calls by the run's name, or by the file's."""
        key = normalise_name(name)
        if key in self.names or key not in self._renames:
            return key
        return normalise_name(self._renames[key])

    def _key_by_column(self, setting: Mapping[str, T] | None) -> dict[str, T]:
        return {self._find_column(name): value for name, value in (setting or {}).items()}


def name_indexed_columns(table: RawTable, settings: TableData, lowest_index: int) -> RawTable:
    """Turn the features of a LIBSVM file that the settings speak of into ordinary columns.

    If the file's `first_index` is stated, that index becomes `lowest_index`.
    """
    if table.sparse_cells is None:
        return table
    file = table.file
    sparse_cells = renumber_indices(table.sparse_cells, file.first_index, lowest_index)
    names = [getattr(settings, role) or "" for role in ROLES]
    names += [*settings.ignore, *settings.categorical, *settings.levels, *file.missing_by_column]
    for setting in (file.rename, file.scale, file.offset, file.values):
        names += setting or ()
    indices = {
        name: index for name in map(normalise_name, names) if (index := index_of(name)) is not None
    }
    if not indices:
        return replace(table, sparse_cells=sparse_cells)
    cells, read_column = table.cells, make_column_reader(sparse_cells)
    for position, (name, index) in enumerate(indices.items()):
        column = pa.chunked_array([from_numpy(read_column(index))])
        cells = cells.add_column(position, name, column)
    is_named = np.isin(sparse_cells.indices, list(indices.values()))
    return replace(table, cells=cells, sparse_cells=filter_entries(sparse_cells, ~is_named))
