"""This module reads a file of new rows as the columns that a model has."""

from collections.abc import Sequence
from functools import partial
from typing import Protocol

import numpy as np

from dsbo_node.config.data import TableData
from dsbo_node.data.tables.columns.categories import parse_categories
from dsbo_node.data.tables.columns.cell_formats import CellFormats
from dsbo_node.data.tables.columns.column_parser import ColumnParser
from dsbo_node.data.tables.columns.column_types import (
    Column,
)
from dsbo_node.data.tables.columns.file_columns import ROLES, FileColumns, name_indexed_columns
from dsbo_node.data.tables.columns.table_builder import TableBuilder
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.name_normalisation import normalise_name
from dsbo_node.data.tables.readers.raw_table import RawTable


class ModelColumn(Protocol):
    """This is what a model knows of one of its columns."""

    @property
    def name(self) -> str: ...

    @property
    def kind(self) -> str:
        """This is "numbers", "text", "dates" or "times"."""

    @property
    def levels(self) -> list[str] | None: ...


class PredictionTableBuilder(TableBuilder):
    """This builds the table of a file of new rows, whose columns' kinds the model knows."""

    def __init__(
        self,
        raw: RawTable,
        settings: TableData,
        model_columns: Sequence[ModelColumn],
        lowest_index: int,
        known: CellFormats | None,
    ) -> None:
        columns = FileColumns(name_indexed_columns(raw, settings, lowest_index), settings)
        self._model_columns = {normalise_name(each.name): each for each in model_columns}
        candidates = [
            name
            for name, column in self._model_columns.items()
            if name in columns.names and column.levels is None
        ]
        # A count is predicted for the row's own exposure, if the file has that.
        self._exposure = normalise_name(settings.duration or "")
        self._has_exposure = bool(
            settings.task == "counts" and settings.duration and self._exposure in columns.names
        )
        outcome = map(normalise_name, self._list_numeric_outcome(settings))
        candidates += [name for name in outcome if name in columns.names]
        parser = ColumnParser(
            columns, candidates, settings, protects_each_row=False, cache={}, known=known
        )
        super().__init__(columns, settings, parser)

    def build(self) -> TypedTable:
        settings = self._settings
        roles = [getattr(settings, role) for role in ROLES]
        self._check_site_settings([settings.target, *roles, *self._model_columns])
        is_indexed = self.columns.table.sparse_cells is not None
        features = {
            name: self._attempt(name, self._parse_feature)
            for name in self._model_columns
            if name in self.columns.names or not is_indexed
        }
        if self._has_exposure:
            parse = partial(self._parser.parse_durations, allows_empty=True)
            features[self._exposure] = self._attempt(self._exposure, parse)
        return self._finish(features)

    def _list_numeric_outcome(self, settings: TableData) -> list[str]:
        """Return the columns that are read as numbers, although they are no features."""
        return [self._exposure] if self._has_exposure else []

    def _parse_feature(self, name: str) -> Column:
        model_column = self._model_columns[name]
        if name in self._optional and name not in self.columns.names:
            return self._make_empty_column()
        self.columns.require(model_column.name, "the model")
        if model_column.levels is not None:
            cells = self.columns.get_cells(name)
            return parse_categories(cells, model_column.levels, allow_unknown=True)
        if model_column.kind == "numbers":
            return self._parser.parse_numbers(name, "empty it")
        column = self._parser.times.parse(name)
        if column.has_date != (model_column.kind == "dates") and not np.isnan(column.seconds).all():
            cells = self.columns.get_cells(name)
            advice = f"the model learnt from {model_column.kind}"
            raise cells.build_error(cells.is_filled, "does not fit", advice)
        return column
