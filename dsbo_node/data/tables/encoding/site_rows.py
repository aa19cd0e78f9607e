"""This module looks at a site's own rows through the agreed encoder, before they become tensors.

What it finds tells of single rows, so its messages must stay at the site.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from dsbo_node.data.partition import Indices
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.encoding.column_encoders import NumberEncoder
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder
from dsbo_node.data.tables.encoding.unusable_cells import UnusableCells
from dsbo_node.data.tables.encoding.wild_cells import Mask
from dsbo_node.data.tables.name_normalisation import normalise_name
from dsbo_node.data.tables.readers.sparse_cells import name_of


def find_wild_cells(
    encoder: TableEncoder, table: TypedTable, rows: Indices
) -> Iterator[UnusableCells]:
    """Yield the wild cells among these rows, for each column that has any."""

    def count(name: str, at_rows: Indices) -> UnusableCells:
        return UnusableCells(table.label, name, table.row_numbers[at_rows.min()], len(at_rows))

    columns = [*encoder.pair_with_columns(table), *encoder.pair_with_outcome(table)]
    for column_encoder, column in columns:
        if isinstance(column_encoder, NumberEncoder):
            is_wild = column_encoder.find_wild_cells(column, rows)
            if is_wild.any():
                yield count(column_encoder.name, rows[is_wild])
    if encoder.indexed and encoder.indexed.bounds and table.indexed is not None:
        cells = table.indexed[rows]
        entries = np.flatnonzero(encoder.indexed.bounds.find_wild_cells(cells.data))
        at_rows = rows[np.searchsorted(cells.indptr, entries, "right") - 1]
        indices = cells.indices[entries]
        for index in np.unique(indices):
            yield count(name_of(index), at_rows[indices == index])


def find_wild_targets(encoder: TableEncoder, table: TypedTable, rows: Indices) -> Mask:
    """Return which of these rows have a wild target or a wild duration."""
    is_wild = np.zeros(len(rows), bool)
    for column_encoder, column in encoder.pair_with_outcome(table):
        if isinstance(column_encoder, NumberEncoder):
            is_wild |= column_encoder.find_wild_cells(column, rows)
    return is_wild


def find_nearly_empty_columns(
    encoder: TableEncoder, table: TypedTable, rows: Indices, min_rows: int
) -> list[str]:
    """Name the columns that have so few numbers in these rows that a gradient would reveal them."""
    names = []
    for column_encoder, column in encoder.pair_with_columns(table):
        if (
            isinstance(column_encoder, NumberEncoder)
            and normalise_name(column_encoder.name) in table.features
        ):
            numbers = column_encoder.get_ordinary_numbers(column, rows)
            if 0 < np.count_nonzero(~np.isnan(numbers)) < min_rows:
                names.append(column_encoder.name)
    return names


def empty_columns(table: TypedTable, names: Iterable[str]) -> TypedTable:
    """Return the table with every cell of these numeric columns empty."""
    empty = np.full(len(table.row_numbers), np.nan)
    return replace(
        table, features=table.features | dict.fromkeys(map(normalise_name, names), empty)
    )
