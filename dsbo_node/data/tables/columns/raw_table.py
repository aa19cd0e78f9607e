"""A file's cells under its header, without the rows that are no examples."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dsbo_node.common.errors import find_close_match, join_limited, suggest_choice
from dsbo_node.config.data import Dialect, TableData
from dsbo_node.data.tables.columns.column_parser import ColumnParser, Mask
from dsbo_node.data.tables.issues import TableError, unreadable
from dsbo_node.data.tables.name_normalisation import folded, key
from dsbo_node.data.tables.readers import header_detection, read_columns
from dsbo_node.data.tables.readers.file_columns import RawColumn
from dsbo_node.data.tables.readers.sparse_cells import SparseCells, index_of

ROLES = ("id", "site", "source", "trusted")


class RawTable:
    """Owns one file's `columns`, by key. It raises `TableError` where the header is in doubt.

    A LIBSVM file's `first_index`, if it is stated, becomes the index `lowest_index`.
    """

    def __init__(
        self, path: Path, dialect: Dialect, settings: TableData, lowest_index: int
    ) -> None:
        self._path, self._dialect, self._settings = path, dialect, settings
        self._table = read_columns(path, dialect, settings.target)
        self._name_indexed_columns(lowest_index)
        self._index_columns()
        # In a format without a header row, an empty row is a record that may want a prediction.
        if self._table.layout is not None:
            self._leave_out_empty_rows()
        self._require_rows()

    @property
    def numbers(self) -> NDArray[np.int64]:
        return self._table.numbers

    @property
    def indexed(self) -> SparseCells | None:
        return self._table.indexed

    def keep_only_examples(self) -> None:
        """For training, which has no use for a row that is empty or left out under `labels`."""
        if self._table.layout is None:
            self._leave_out_empty_rows()
            self._require_rows()
        self._require_header()
        self._leave_out_unlabelled_rows()

    def require(self, name: str, user: str) -> ColumnParser:
        if key(name) in self.columns:
            return self.columns[key(name)]
        symptom = f"{self._path} has no column '{name}', which {user} needs"
        headers = [cells.name[:40] for cells in self.columns.values()]
        is_misspelt = find_close_match(name, headers) is not None and not name.isdecimal()
        if is_misspelt and "delimiter" not in (self._table.layout or {}):
            raise unreadable(f"{symptom}; {suggest_choice(name, headers)}")
        found = f"its header is {join_limited(map(repr, headers))}"
        raise self._misplaced_header(symptom, self._with_layout_hint(found))

    def _with_layout_hint(self, message: str) -> str:
        """Add advice on separators and headers, unless the file's format names its own columns."""
        return message if self._table.layout is None else f"{message}; {header_detection.HINT}"

    def _require_header(self) -> None:
        """A target that is given by its number may be found in a first row of data."""
        given, fix = self._settings, self._table.layout or {}
        if given.target.isdecimal() and "columns" in fix:
            raise self._misplaced_header(f"{self._path} starts with a row of values", "")

    def _leave_out_empty_rows(self) -> None:
        """As spreadsheets leave them behind."""
        if not self._table.indexed:
            blanks = (cells.blank() for cells in self.columns.values())
            self._keep(~np.logical_and.reduce([np.ones(len(self._table.numbers), bool), *blanks]))
            self._keep(~self._repeated_headers())

    def _leave_out_unlabelled_rows(self) -> None:
        target = self.require(self._settings.target, "data.target")
        labels = self._dialect.labels or {}
        if dropped := {folded(label) for label, name in labels.items() if name is None}:
            texts = target.texts
            kept = np.array([folded(text) not in dropped for text in texts.values.to_pylist()])
            self._keep(kept[texts.codes])
            if not len(self._table.numbers):
                raise unreadable(f"{self._path}: `labels` leaves out every row; keep some")

    def _require_rows(self) -> None:
        if not len(self._table.numbers):
            raise unreadable(self._with_layout_hint(f"{self._path} has no rows below its header"))

    def _name_indexed_columns(self, lowest_index: int) -> None:
        """Those of a LIBSVM file that the settings speak of become ordinary columns."""
        given, table = self._settings, self._table
        if not table.indexed:
            return
        cells = table.indexed.renumbered(lowest_index)
        spoken_of = [getattr(given, role) or "" for role in ROLES]
        spoken_of += [*given.ignore, *given.categorical, *given.levels]
        named = {key(name): i for name in spoken_of if (i := index_of(key(name))) is not None}
        columns = [RawColumn(n, pa.array(cells.column(i))) for n, i in named.items()]
        rest = cells.without(named.values())
        self._table = replace(table, columns=[*columns, *table.columns], indexed=rest)

    def _index_columns(self) -> None:
        self.columns: dict[str, ColumnParser] = {}
        for column in self._table.columns:
            cells = ColumnParser(self._path, column, self._table.numbers, self._dialect)
            if not cells.name and cells.blank().all():
                continue
            if key(cells.name) in self.columns:
                what = (
                    f"two columns are called '{cells.name}'"
                    if cells.name
                    else "columns have no header"
                )
                raise self._misplaced_header(
                    f"{self._path}: {what}", f"rename them, or {header_detection.HINT}"
                )
            self.columns[key(cells.name)] = cells

    def _repeated_headers(self) -> Mask:
        """As in files that were joined end to end."""
        rows = np.full(len(self._table.numbers), len(self.columns) > 1)
        for cells in self.columns.values():
            if not rows.any() or cells.declared or cells.is_typed or cells.is_temporal:
                return np.zeros_like(rows)
            rows &= cells.texts.equal_to(cells.name)
        return rows

    def _misplaced_header(self, symptom: str, otherwise: str) -> TableError:
        if not (fix := self._table.layout):
            return unreadable(f"{symptom}; {otherwise}")
        return unreadable(f"{symptom}; {header_detection.advice(fix)}", **fix)

    def _keep(self, rows: Mask) -> None:
        if rows.all():
            return
        table = self._table
        self._table = replace(
            table,
            columns=[replace(column, array=column.array.filter(rows)) for column in table.columns],
            numbers=table.numbers[rows],
            indexed=table.indexed and table.indexed.take(np.flatnonzero(rows)),
        )
        self._index_columns()
