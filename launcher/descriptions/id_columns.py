"""This module chooses `id` and `group` among the columns that a model cannot learn from.

Merely leaving out a column of patients would let one person's rows land in several splits.
"""

import re
from collections.abc import Sequence

import numpy as np

from dsbo_node.config.data import TableData
from dsbo_node.data.tables.columns.column_types import as_numbers
from dsbo_node.data.tables.columns.table_typing import InferredSetting
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.name_normalisation import normalise_name
from dsbo_node.data.tables.readers.raw_table import RawTable

_PERSON = (
    "patient|pat|subject|subj|person|participant|respondent|customer|client|user|member|student"
)
_HEADER_OF_PEOPLE = re.compile(
    rf"id|pid|mrn|u?subjid|({_PERSON}|employee)[\W_]?(id|no|nr|nbr|num|number|code|key|name)?"
)
_CODE = re.compile(r"[\w./#:-]{1,64}")
CELLS_EXAMINED = 100


def choose_id_columns(
    raw: RawTable, table: TypedTable, data: TableData, inferred: Sequence[InferredSetting]
) -> dict[str, str]:
    """Return the columns for whichever of `id` and `group` the user has not given.

    A column that names people is the `id`, or the `group` if another column names the rows.
    """
    identifiers = [table.names[key] for key in table.features if key in table.identifiers]
    unusable = [each for each in inferred if "ignore" in each.keys]
    candidates = [*identifiers, *(each.column for each in unusable)]
    people = [name for name in candidates if _HEADER_OF_PEOPLE.fullmatch(normalise_name(name))]
    # Beside `patient_id`, a bare `id` names the rows.
    person = max(people, key=len, default=None)

    rows = [name for name in identifiers if not _has_repeats(table, name)]
    rows += [each.column for each in unusable if each.is_unique and _has_codes(raw, each.column)]
    row = next((name for name in rows if name != person), None)

    chosen = {}
    if not data.id and (name := row or person):
        chosen["id"] = name
    if not data.group and person and chosen.get("id") != person:
        chosen["group"] = person
    return chosen


def _has_repeats(table: TypedTable, name: str) -> bool:
    values = as_numbers(table.features[normalise_name(name)])
    filled = values[~np.isnan(values)]
    return len(np.unique(filled)) < len(filled)


def _has_codes(raw: RawTable, name: str) -> bool:
    """Say whether a column starts with codes such as P-017, and not with names or sentences."""
    if name not in raw.column_names:  # It has been renamed.
        return False
    cells = raw.cells[name].slice(0, CELLS_EXAMINED).to_pylist()
    return all(isinstance(cell, str) and _CODE.fullmatch(cell.strip()) for cell in cells)
