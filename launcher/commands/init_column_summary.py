"""This module describes how `dsbo init --data` has understood each column of the user's tables."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from dsbo_node.common.errors import join_limited
from dsbo_node.data.tables.columns.column_types import CategoricalColumn
from dsbo_node.data.tables.encoding.column_encoders import (
    ColumnEncoder,
    get_numbers,
)
from dsbo_node.data.tables.name_normalisation import normalise_name
from dsbo_node.data.tables.pipeline import TablePipeline
from launcher.terminal.formatting import format_count
from launcher.terminal.run_descriptions import describe_class_counts

MAX_LISTED_COLUMNS = 200
MAX_NAME_WIDTH = 30
_KIND_TEXTS = {"numbers": "a number", "dates": "a date", "times": "a time of day"}


def describe_columns(source: TablePipeline) -> Iterator[str]:
    """Yield a line for each site's table, and then one for each column."""
    for (node, _), table in source.tables.items():
        yield f"Site {node}: {format_count(len(table.row_numbers), 'row')} of {table.path}"
    names = _collect_column_names(source)
    roles = _describe_roles(source)
    width = min(max(len(name) for name in names.values()), MAX_NAME_WIDTH)
    yield "Columns:"
    for column_key, name in list(names.items())[:MAX_LISTED_COLUMNS]:
        yield f"  {name:<{width}}  {roles.get(column_key, 'left out, under data.ignore')}"
    if len(names) > MAX_LISTED_COLUMNS:
        yield f"  and {len(names) - MAX_LISTED_COLUMNS:,} more"
    if source.encoder.indexed:
        yield f"  and {len(source.encoder.indexed.indices):,} numbers by index, kept sparse"


def _collect_column_names(source: TablePipeline) -> dict[str, str]:
    """Return each column's name as the files spell it, by the key that ignores spelling."""
    tables = list(source.tables.values())
    names = {}
    if tables[0].indexed:  # Such a file has no header, so only the schema names its features.
        names = {normalise_name(field.name): field.name for field in source.encoder.columns}
    for table in tables:
        names.update(table.names)
    return names


def _describe_roles(source: TablePipeline) -> dict[str, str]:
    """Say what each column that the run uses is used as, by the column's key."""
    roles = {
        normalise_name(field.name): _describe_feature(field, source)
        for field in source.encoder.columns
    }
    roles[normalise_name(source.encoder.target.name)] = _describe_target(source)
    for setting in ("id", "site", "source", "trusted"):
        if name := getattr(source.settings, setting):
            roles[normalise_name(name)] = f"data.{setting}"
    return roles


def _describe_feature(field: ColumnEncoder, source: TablePipeline) -> str:
    if field.levels:
        text = f"a category: {join_limited(field.levels)}"
    else:
        text = _KIND_TEXTS.get(field.kind, "empty")
    if missing := _count_missing(field, source):
        text += f"; missing in {format_count(missing, 'row')}"
    return text


def _count_missing(field: ColumnEncoder, source: TablePipeline) -> int:
    count = 0
    for table in source.tables.values():
        column = table.feature(normalise_name(field.name))
        if isinstance(column, CategoricalColumn):
            is_missing = column.codes < 0
        else:
            is_missing = np.isnan(get_numbers(column, np.arange(len(table.row_numbers))))
        count += int(is_missing.sum())
    return count


def _describe_target(source: TablePipeline) -> str:
    target = source.encoder.target
    if not target.levels:
        return "the target, a quantity"
    counts: Counter[int] = Counter()
    for table in source.tables.values():
        assert table.target is not None
        all_rows = np.arange(len(table.row_numbers))
        counts.update(source.encoder.transform_target(table, all_rows).tolist())
    rows_by_class = {name: counts[code] for code, name in enumerate(target.levels)}
    return f"the target: {describe_class_counts(rows_by_class)}"
