"""This module finds the rows that belong together, such as the visits of one patient.

A model that has seen some of a person's rows may know the others by heart, so a score on those
would say nothing about new people. Each group of rows therefore stays in one split.
"""

from typing import Any

import numpy as np
from pyarrow import compute

from dsbo_node.common.errors import DataError
from dsbo_node.config.data import TableData
from dsbo_node.data.partition import Indices
from dsbo_node.data.tables.arrow_arrays import to_numpy
from dsbo_node.data.tables.columns.typed_table import TypedTable

UNGROUP_IDS = "; if equal ids do not mean one person or thing, set data.group_by_id: false"


def get_grouping_columns(table: TypedTable, settings: TableData) -> dict[str, Any]:
    """Return, by name, the columns in which equal cells join rows. Empty cells are null."""
    columns = {}
    if settings.group and table.groups is not None:
        columns[settings.group] = table.groups
    if settings.id and settings.group_by_id and table.ids is not None:
        columns[settings.id] = table.ids
    return {name: normalise_ids(cells) for name, cells in columns.items()}


def normalise_ids(cells: Any) -> Any:
    """Write `7.0` as `7`. pandas saves whole numbers so in a column that has an empty cell."""
    if not compute.any(compute.ends_with(cells, ".0")).as_py():
        return cells
    return compute.replace_substring_regex(cells, r"^(\d+)\.0$", r"\1")


def find_groups(table: TypedTable, settings: TableData) -> Indices | None:
    """Return for each row the position of its group's first row, or None if all rows are alone.

    Two rows are in one group if they share a `group` or an `id`, directly or through other rows.
    """
    links = [_find_first_equal(cells) for cells in get_grouping_columns(table, settings).values()]
    alone = np.arange(len(table.row_numbers))
    groups = alone
    while any((groups != groups[first]).any() for first in links):
        for first in links:
            groups = _merge_groups(groups, first)
    return None if groups is alone else groups


def require_single_rows(table: TypedTable, settings: TableData) -> None:
    """Refuse a table that has several rows of one person, for a guarantee that is for each row."""
    for name, cells in get_grouping_columns(table, settings).items():
        first = _find_first_equal(cells)
        repeats = np.flatnonzero(first != np.arange(len(first)))
        if len(repeats):
            earlier, later = table.row_numbers[[first[repeats[0]], repeats[0]]]
            raise DataError(
                f"{table.label}, column '{name}': row {later} repeats the value of row {earlier} "
                f"({len(repeats):,} such in all). `privacy` protects each row, so a person with k "
                "rows would get about k times the epsilon; keep one row for each person, or "
                f"combine their rows into one{suggest_ungrouping(table, settings)}"
            )


def describe_grouping(table: TypedTable, settings: TableData) -> str:
    """Return the words by which a message names the rows of a group."""
    names = " or ".join(f"'{name}'" for name in get_grouping_columns(table, settings))
    return f"rows with one {names}"


def suggest_ungrouping(table: TypedTable, settings: TableData) -> str:
    """Return the last clause of a message about groups, if repeated ids are among their causes."""
    if table.ids is None or not settings.group_by_id or settings.id == settings.group:
        return ""
    first = _find_first_equal(normalise_ids(table.ids))
    return UNGROUP_IDS if (first != np.arange(len(first))).any() else ""


def _find_first_equal(cells: Any) -> Indices:
    """Return for each cell the position of the first equal one. An empty cell equals no other."""
    first = to_numpy(compute.index_in(cells, value_set=cells, skip_nulls=True), null=-1)
    return np.where(first < 0, np.arange(len(first)), first)


def _merge_groups(groups: Indices, linked: Indices) -> Indices:
    """Make one step of a union-find, in which each row's group joins that of its `linked` row."""
    parents = groups.copy()
    own, other = groups, groups[linked]
    np.minimum.at(parents, np.maximum(own, other), np.minimum(own, other))
    while not np.array_equal(grandparents := parents[parents], parents):
        parents = grandparents
    return parents
