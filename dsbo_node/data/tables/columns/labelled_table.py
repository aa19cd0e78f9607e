"""This module reads a file as the columns that a model has, together with the rows' outcomes."""

from dataclasses import replace

import numpy as np

from dsbo_node.common.errors import join_limited
from dsbo_node.config.data import TableData
from dsbo_node.data.tables.columns.categories import parse_categories
from dsbo_node.data.tables.columns.column_types import CategoricalColumn, Column
from dsbo_node.data.tables.columns.events import require_exposure_for_events
from dsbo_node.data.tables.columns.file_columns import FileColumns
from dsbo_node.data.tables.columns.prediction_table import PredictionTableBuilder
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.issues import TableError
from dsbo_node.data.tables.name_normalisation import match_levels, normalise_name
from dsbo_node.data.tables.readers.raw_table import RawTable


def keep_labelled_rows(raw: RawTable, settings: TableData) -> RawTable:
    """Leave out the rows whose target is missing. A class of the model never is."""
    columns = FileColumns(raw, settings)
    cells = columns.get_cells(columns.require(settings.target, "scoring"))
    if settings.has_numeric_target:
        is_labelled = cells.is_known[cells.codes]
    else:
        classes = settings.levels[settings.target]
        is_labelled = parse_categories(cells, classes, allow_unknown=True).codes >= 0
    if not is_labelled.any():
        raise TableError.of(
            f"{raw.label}: no row has a value of '{settings.target}', so none can be scored; "
            "`dsbo predict` needs none"
        )
    return raw.filter(is_labelled)


class LabelledTableBuilder(PredictionTableBuilder):
    """This builds the table of rows that a model is scored on. Every row must have a target.

    For a model of classes, the settings list those under the target's `levels`.
    """

    def build(self) -> TypedTable:
        settings = self._settings
        target = self._attempt(normalise_name(settings.target), self._parse_target)
        durations = {}
        if settings.duration:
            name = self.columns.require(settings.duration, "scoring")
            durations[name] = self._attempt(name, self._parse_durations, target)
        groups = self._parse_role("group", self._parse_ids)
        sites = self._parse_role("site", self._parse_sites)
        table = super().build()
        table.features.update((name, each) for name, each in durations.items() if each is not None)
        return replace(table, target=target, groups=groups, sites=sites)

    def _list_numeric_outcome(self, settings: TableData) -> list[str]:
        if not settings.has_numeric_target:
            return []
        return list(filter(None, [settings.target, settings.duration]))

    def _parse_sites(self, name: str) -> CategoricalColumn:
        return parse_categories(self.columns.get_cells(name))

    def _parse_target(self, name: str) -> Column:
        if self._settings.has_numeric_target:
            return self._parser.parse_target(name)
        cells, classes = self.columns.get_cells(name), self._settings.levels[self._settings.target]
        column = parse_categories(cells, classes, allow_unknown=True)
        is_unknown = cells.is_filled & (match_levels(column.levels, classes) < 0)
        if is_unknown.any():
            raise cells.build_error(
                is_unknown,
                f"is none of the model's classes, {join_limited(map(repr, classes))}",
                "give its class under labels, or null there to leave such rows out",
            )
        return column

    def _parse_durations(self, name: str, target: Column | None) -> Column:
        durations = self._parser.parse_durations(name)
        if self._settings.task == "counts" and isinstance(target, np.ndarray):
            require_exposure_for_events(self.columns.get_cells(name), durations, target)
        return durations
