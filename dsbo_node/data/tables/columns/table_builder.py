"""This module has the base class that builds a `TypedTable`, and collects its columns' problems."""

import os
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from pyarrow import compute

from dsbo_node.config.data import TableData
from dsbo_node.data.tables.arrow_arrays import from_numpy, from_texts
from dsbo_node.data.tables.columns.column_parser import ColumnParser
from dsbo_node.data.tables.columns.column_types import (
    Column,
    Numbers,
)
from dsbo_node.data.tables.columns.file_columns import FileColumns
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.issues import TableError, TableIssue
from dsbo_node.data.tables.name_normalisation import normalise_name

T = TypeVar("T")


class TableBuilder:
    """This has what files for training and for predicting share.

    Attributes:
        issues: The problems that were found so far, each with its column.
    """

    def __init__(self, columns: FileColumns, settings: TableData, parser: ColumnParser) -> None:
        self.columns = columns
        self._settings = settings
        self._parser = parser
        self._optional = {normalise_name(name): name for name in settings.optional}
        self._notes: list[str] = []
        self.issues: list[tuple[str, TableIssue]] = []

    def _attempt(self, name: str, parse: Callable[..., T], *arguments: object) -> T | None:
        """Call `parse` for a column, and keep any problem for `_finish` to raise."""
        try:
            return parse(name, *arguments)
        except TableError as error:
            self.issues += [(name, issue) for issue in error.issues]
            return None

    def _parse_role(self, role: str, parse: Callable[[str], T]) -> T | None:
        """Parse the column with this role, if the settings name one and the file has it."""
        name = getattr(self._settings, role)
        if name is None or normalise_name(name) not in self.columns.names:
            return None
        return self._attempt(normalise_name(name), parse)

    def _check_site_settings(self, may_lack: Collection[str | None]) -> None:
        names = [*self._optional, *self._settings.ignore, *filter(None, may_lack)]
        issues = self.columns.check_site_settings(set(map(normalise_name, names)))
        self.issues += [("", issue) for issue in issues]

    def _make_empty_column(self) -> Numbers:
        return np.full(len(self.columns.table.row_numbers), np.nan)

    def _parse_ids(self, name: str) -> Any:
        cells = self.columns.get_id_cells(name)
        texts = compute.if_else(
            from_numpy(cells.is_missing), pa.nulls(1, pa.string())[0], cells.texts
        )
        return texts.take(from_numpy(cells.codes))

    def _parse_media(self, column: str) -> Any:
        """Return each row's text, or the whole path of its image."""
        setting = "data.text" if self._settings.text else "data.image"
        cells = self.columns.get_cells(self.columns.require(column, setting))
        if self._settings.text:
            return cells.texts.take(from_numpy(cells.codes))
        path = self.columns.table.file.file
        folder = path if path.is_dir() else path.parent
        paths = [os.path.join(folder, item) for item in cells.texts.to_pylist()]  # noqa: PTH118
        is_absent = ~np.array([*map(os.path.isfile, paths)]) & (cells.counts > 0)
        if is_absent.any():
            raise cells.build_error(is_absent, "is no file", f"paths start at {folder}")
        return from_texts(paths).take(from_numpy(cells.codes))

    def _finish(self, features: Mapping[str, Column | None]) -> TypedTable:
        """Add the columns that every file may have, and raise all problems that were found."""
        raw, media = self.columns.table, self._settings.media
        table = TypedTable(
            path=raw.file.file,
            row_numbers=raw.row_numbers,
            names=self.columns.names,
            features={name: column for name, column in features.items() if column is not None},
            indexed=raw.sparse_cells,
            states_first_index=raw.file.first_index is not None,
            ids=self._parse_role("id", self._parse_ids),
            media=self._attempt(media, self._parse_media) if media else None,
            formats=self._parser.collect_formats(),
            label=raw.label,
            notes=(*raw.notes, *self._notes, *self._parser.notes.list_clauses()),
        )
        if self.issues:
            raise TableError([issue for _, issue in self.issues])
        return table
