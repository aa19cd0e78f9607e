"""These functions hide the cells that a fold of a cross-validation must not measure."""

from dataclasses import replace

import numpy as np

from dsbo_node.data.tables.agreement.measuring import Columns
from dsbo_node.data.tables.columns.column_types import CategoricalColumn, Mask, as_numbers
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.splits.site_splits import SiteSplits


def hide_levels_of_other_rows(table: TypedTable, is_fitted: Mask) -> TypedTable:
    """Return the table in which only the fitted rows have categories.

    Otherwise a test row could be the one that makes a level common enough to get a feature.
    """
    features = dict(table.features)
    for name, column in table.features.items():
        if isinstance(column, CategoricalColumn):
            features[name] = replace(column, codes=np.where(is_fitted, column.codes, -1))
    return replace(table, features=features)


def hide_cells_that_differences_reveal(
    columns: Columns, site: SiteSplits, min_rows: int
) -> Columns:
    """Return columns whose moments differ from those of any other fold by none or enough cells.

    The usual run's sums minus a fold's are those of some of the `training_parts`. A part has enough
    rows, but may have only a few filled cells in a column. Such parts are joined into blocks that
    have enough, and a fold measures only the blocks that it trains on whole.
    """
    parts = site.training_parts
    if not parts:
        return columns
    trains_on = np.isin([part[0] for part in parts], site.parts["train"].rows)
    measured = dict(columns)
    for name, column in columns.items():
        values = as_numbers(column)
        filled = np.array([np.count_nonzero(~np.isnan(values[rows])) for rows in parts])
        if ((filled == 0) | (filled >= min_rows)).all():
            continue
        kept = np.full(len(values), np.nan)
        for block in _join_into_blocks(filled.tolist(), min_rows):
            if trains_on[block].all():
                rows = np.concatenate([parts[number] for number in block])
                kept[rows] = values[rows]
        measured[name] = kept
    return measured


def _join_into_blocks(filled_cells: list[int], min_cells: int) -> list[list[int]]:
    """Return the numbers of each block's parts. The last block also takes those that are left."""
    blocks: list[list[int]] = [[]]
    cells, remaining = 0, sum(filled_cells)
    for number, count in enumerate(filled_cells):
        if cells >= min_cells and remaining >= min_cells:
            blocks.append([])
            cells = 0
        blocks[-1].append(number)
        cells += count
        remaining -= count
    return blocks
