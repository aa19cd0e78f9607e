"""What `dsbo init --data` took each column for."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from dsbo_node.data.tables.cells import Categories
from dsbo_node.data.tables.fields import Field, quantities
from dsbo_node.data.tables.source import TableSource
from dsbo_node.data.tables.spelling import key
from dsbo_node.errors import some
from launcher import formatting

MOST_COLUMNS = 200
_KINDS = {"numbers": "a number", "dates": "a date", "times": "a time of day"}


def describe_columns(source: TableSource) -> Iterator[str]:
    schema, sheets = source.schema, list(source.sheets.values())
    for (node, _), sheet in source.sheets.items():
        yield f"Site {node}: {formatting.counted(len(sheet.numbers), 'row')} of {sheet.path}"
    meanings = {key(field.name): _meaning(field, source) for field in schema.fields}
    meanings[key(schema.target.name)] = _target(source)
    for role in ("id", "site", "source", "trusted"):
        if name := getattr(source.settings, role):
            meanings[key(name)] = f"data.{role}"
    names = {key(field.name): field.name for field in schema.fields if sheets[0].indexed}
    names |= {name: shown for sheet in sheets for name, shown in sheet.names.items()}
    width = min(max(map(len, names.values())), 30)
    yield "Columns:"
    for name, shown in list(names.items())[:MOST_COLUMNS]:
        yield f"  {shown:<{width}}  {meanings.get(name, 'left out, under data.ignore')}"
    if len(names) > MOST_COLUMNS:
        yield f"  and {len(names) - MOST_COLUMNS:,} more"
    if schema.indexed:
        yield f"  and {len(schema.indexed.indices):,} numbers by index, kept sparse"


def _meaning(field: Field, source: TableSource) -> str:
    missing = 0
    for sheet in source.sheets.values():
        column = sheet.feature(key(field.name))
        rows = np.arange(len(sheet.numbers))
        is_missing = (
            column.codes < 0
            if isinstance(column, Categories)
            else np.isnan(quantities(column, rows))
        )
        missing += int(is_missing.sum())
    what = f"a category: {some(field.levels)}" if field.levels else _KINDS.get(field.kind, "empty")
    return what + f"; missing in {formatting.counted(missing, 'row')}" * bool(missing)


def _target(source: TableSource) -> str:
    if not (classes := source.schema.target.levels):
        return "the target, a quantity"
    counts = Counter[int]()
    for sheet in source.sheets.values():
        assert sheet.target is not None
        counts.update(
            source.schema.target.encode(sheet.target, np.arange(len(sheet.numbers))).tolist()
        )
    return f"the target: {formatting.classes({name: counts[i] for i, name in enumerate(classes)})}"
