"""This module says how a site's files write each column, so that an export can take the same."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from dsbo_node.config.table_files import Dialect
from dsbo_node.data.tables.encoding.column_encoders import ColumnEncoder
from dsbo_node.data.tables.name_normalisation import normalise_name, parse_numeric_markers

T = TypeVar("T")


@dataclass(frozen=True)
class InputColumn:
    """This is one of the model's columns, with the settings that `predict` applies to its cells.

    Attributes:
        name: Its name in the site's files.
        markers: The numbers that `missing` lists.
        replacements: Its `values`. A cell that becomes None is missing.
    """

    field: ColumnEncoder
    name: str
    markers: Sequence[float]
    replacements: Mapping[str, str | None]
    scale: float
    offset: float


def list_input_columns(fields: Sequence[ColumnEncoder], dialect: Dialect) -> list[InputColumn]:
    run_names = {normalise_name(field.name) for field in fields}
    renames = {normalise_name(old): new for old, new in (dialect.rename or {}).items()}
    file_names = {normalise_name(new): old for old, new in (dialect.rename or {}).items()}

    def key_by_column(setting: Mapping[str, T] | None) -> dict[str, T]:
        """A setting may call a column by the run's name, or by the file's."""
        by_column = {}
        for name, value in (setting or {}).items():
            key = normalise_name(name)
            by_column[key if key in run_names else normalise_name(renames.get(key, key))] = value
        return by_column

    markers, replacements = key_by_column(dialect.missing_by_column), key_by_column(dialect.values)
    scales, offsets = key_by_column(dialect.scale), key_by_column(dialect.offset)
    columns = []
    for field in fields:
        key = normalise_name(field.name)
        column = InputColumn(
            field=field,
            name=file_names.get(key, field.name),
            markers=parse_numeric_markers([*dialect.missing_everywhere, *markers.get(key, ())]),
            replacements=replacements.get(key, {}),
            scale=scales.get(key, 1.0),
            offset=offsets.get(key, 0.0),
        )
        columns.append(column)
    return columns
