"""These functions turn a `RawTable` into a `TypedTable`, for a run and for `init`.

Each raises one `TableError` with all the problems of the file's columns.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from dsbo_node.config.data import TableData
from dsbo_node.config.table_files import Dialect
from dsbo_node.data.tables.columns.cell_formats import CellFormats
from dsbo_node.data.tables.columns.number_parser import PlainNumbersCache
from dsbo_node.data.tables.columns.training_table import TrainingTableBuilder
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.issues import TableError, apply_fix
from dsbo_node.data.tables.readers.raw_table import RawTable

MAX_ROUNDS_OF_FIXES = 4  # A fix can uncover the next problem, but only a few times.


@dataclass(frozen=True)
class InferredSetting:
    """This is a fix that `infer_settings` has applied to a column.

    Attributes:
        reason: The message with which a run would refuse the column without the fix.
        keys: The keys of `data` that the fix sets, or adds to.
        is_unique: Whether the column is left out, and has another value in each row.
    """

    column: str
    reason: str
    keys: Mapping[str, Any]
    is_unique: bool


def type_table(
    raw: RawTable,
    settings: TableData,
    *,
    is_train: bool = True,
    protects_each_row: bool = False,
    known: CellFormats | None = None,
    year: int | None = None,
) -> TypedTable:
    """Type a file of examples. Only a training file needs the columns that have other roles.

    See `ColumnParser` for `protects_each_row`, `known` and `year`.
    """
    builder = TrainingTableBuilder(
        raw, settings, protects_each_row=protects_each_row, cache={}, known=known, year=year
    )
    return builder.build(is_train)


def infer_settings(raw: RawTable, settings: TableData) -> tuple[TypedTable, list[InferredSetting]]:
    """Type a training file, and apply each fix that a run would only suggest."""
    inferred: list[InferredSetting] = []
    cache: PlainNumbersCache = {}
    for _ in range(MAX_ROUNDS_OF_FIXES):
        builder = TrainingTableBuilder(raw, settings, protects_each_row=False, cache=cache)
        try:
            return builder.build(is_train=True), inferred
        except TableError:
            if not (fixes := _list_fixes(builder, settings)):
                raise
        inferred += fixes
        for fix in fixes:
            if fix.keys.keys() <= Dialect.model_fields.keys():
                file = raw.file.model_copy(update=apply_fix(dict(raw.file), fix.keys))
                raw = replace(raw, file=file)
            else:
                settings = settings.model_copy(update=apply_fix(dict(settings), fix.keys))
    return type_table(raw, settings), inferred


def _list_fixes(builder: TrainingTableBuilder, settings: TableData) -> list[InferredSetting]:
    """Return the fixes of the builder's issues, except one that would undo the user's `task`."""
    fixes = []
    for name, issue in builder.issues:
        if issue.fix and not ("task" in issue.fix and "task" in settings.model_fields_set):
            is_unique = "ignore" in issue.fix and builder.is_unique(name)
            column = builder.columns.names[name]
            fixes.append(InferredSetting(column, issue.message, issue.fix, is_unique))
    return fixes
