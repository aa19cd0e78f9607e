"""The first thing that sites tell each other: their columns' names and kinds, and some counts."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from dsbo_node.config.data import TableData
from dsbo_node.data.minimum_row_counts import NO_MINIMUM
from dsbo_node.data.tables.columns.column_parser import CategoricalColumn
from dsbo_node.data.tables.columns.time_columns import TimeColumn
from dsbo_node.data.tables.columns.type_inference import FEW_LEVELS
from dsbo_node.data.tables.columns.typed_table import Column
from dsbo_node.data.tables.encoding.column_encoding import quantities
from dsbo_node.data.tables.issues import TableIssue
from dsbo_node.data.tables.name_normalisation import key
from dsbo_node.data.tables.splits.site_splits import TableRows
from dsbo_node.summaries.tables import ColumnCardinality, ColumnHeader, TableHeader, TableOutline


def summarise_columns(
    owner: str, part: TableRows, spreads_indices: bool, target: str, min_rows: int = NO_MINIMUM
) -> TableOutline:
    table = part.table
    assert table.target is not None
    names = table.dense_names(min_rows) if spreads_indices else table.features
    columns = {name: table.feature(name) for name in names} | {target: table.target}
    headers, cardinalities = {}, {}
    for name, column in columns.items():
        kinds, cardinalities[name] = _describe_column(owner, column, part, min_rows)
        headers[name] = ColumnHeader(table.names.get(name, name), owner, kinds)
    complete_owner = owner if table.indexed is None else None
    return TableOutline(TableHeader(headers, complete_owner, len(part.rows)), cardinalities)


def _describe_column(
    owner: str, column: Column, part: TableRows, min_rows: int
) -> tuple[dict[str, str], ColumnCardinality]:
    """Return the `kinds` of the column's header, and its cardinality."""
    distinct, has_hours = 0, False
    if isinstance(column, CategoricalColumn):
        kind = "text" if column.numbers is None else "codes"
        distinct = len(column.present(part.rows))
        filled = int((column.codes[part.rows] >= 0).sum())
    else:
        kind, filled = "numbers", int((~np.isnan(quantities(column, part.rows))).sum())
        if isinstance(column, TimeColumn):
            kind, has_hours = "dates" if column.has_date else "times", column.has_hours(part.rows)
    kinds = {kind: owner} if filled or kind == "text" else {}
    if filled < min_rows:
        return kinds, ColumnCardinality()
    if isinstance(column, CategoricalColumn):
        return kinds, ColumnCardinality(most_levels=distinct, filled_cells=filled, levels=distinct)
    return kinds, ColumnCardinality(has_hours=bool(has_hours))


def settle_codes(
    outline: TableOutline, settings: TableData, earlier: Mapping[str, str]
) -> TableOutline:
    """Take codes for categories, unless they are numbers elsewhere or too many.

    `earlier` has the columns' kinds in an earlier schema.
    """
    columns = dict(outline.header.columns)
    for name, column in outline.header.columns.items():
        kinds = dict(column.kinds)
        if owner := kinds.pop("codes", None):
            are_many = any(too_many_levels(name, outline.cardinalities[name], settings))
            usual = earlier.get(name, "numbers" if are_many else "text")
            kind = next((kind for kind in ("text", "numbers") if kind in kinds), usual)
            kinds.setdefault(kind, owner)
            columns[name] = replace(column, kinds=kinds)
    return replace(outline, header=replace(outline.header, columns=columns))


def conflicts(header: TableHeader) -> Iterator[TableIssue]:
    for column in header.columns.values():
        name = column.name
        if column.lacking_owner:
            yield TableIssue(
                f"{column.first_owner} has the column '{name}' but {column.lacking_owner} does "
                "not; call it alike with `columns`, or list it under data.ignore"
            )
        elif len(column.kinds) > 1:
            (ours, here), (theirs, there), *_ = sorted(
                column.kinds.items(), key=lambda pair: pair[0] != "text"
            )
            yield TableIssue(
                f"column '{name}' holds {ours} at {here} but {theirs} at {there}; write it alike, "
                "list a text that stands for unknown under data.missing, or list the column under "
                "data.categorical"
            )


def too_many_levels(
    name: str, cardinality: ColumnCardinality, settings: TableData
) -> Iterator[TableIssue]:
    """Such values may be names, which must not leave their site."""
    if cardinality.most_levels > settings.max_levels:
        cause, more = (
            f"has more than {settings.max_levels} different values",
            ", or raise data.max_levels",
        )
    elif cardinality.levels > max(FEW_LEVELS, cardinality.filled_cells / 2):
        cause, more = "has a different value in most rows", ""
    else:
        return
    if key(name) == key(settings.target):
        advice, fix = "set task: regression if it is a quantity", {}
    else:
        advice = "if they are names or ids, give the column as data.id or under data.ignore"
        fix = {} if key(name) == key(settings.source or "") else {"ignore": [name]}
    yield TableIssue(
        f"column '{name}' {cause}; {advice}; else list them under data.levels{more}", fix
    )
