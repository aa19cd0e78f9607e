"""These helpers compare made-up sites without a run."""

from pathlib import Path

import numpy as np

from dsbo_node.config.data import TableData
from dsbo_node.data.minimum_row_counts import MIN_ROWS
from dsbo_node.data.tables.agreement.comparison import compare_sites
from dsbo_node.data.tables.agreement.measuring import profile_table
from dsbo_node.data.tables.columns.column_types import CategoricalColumn, TimeColumn
from dsbo_node.data.tables.columns.typed_table import TypedTable


def make_table(columns, **attributes):
    """Type lists of text as categories. The target `y` is constant unless it is given."""
    typed = {}
    for name, cells in columns.items():
        if isinstance(cells, TimeColumn) or not isinstance(cells[0], str):
            typed[name] = cells
        else:
            levels, codes = np.unique(cells, return_inverse=True)
            typed[name] = CategoricalColumn(levels.tolist(), codes.astype(np.int32))
    first = next(iter(columns.values()))
    rows = len(getattr(first, "seconds", first))
    names = {name: name for name in typed}
    target = typed.pop("y", np.zeros(rows))
    return TypedTable(Path(), np.arange(rows), names, typed, target=target, **attributes)


def compare(*tables, **data):
    """Return the disagreements of the sites a, b, c and so on. A table may be its columns."""
    settings = TableData(name="table", **data)
    typed = [make_table(table) if isinstance(table, dict) else table for table in tables]
    profiles = [
        profile_table(site, table, settings, MIN_ROWS)
        for site, table in zip("abcdefgh", typed, strict=False)
    ]
    return compare_sites(profiles, settings)
