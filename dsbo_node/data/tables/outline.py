"""The first thing that sites tell each other: their columns' names and kinds, and some counts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dsbo_node.config.data import TableData
from dsbo_node.data.small_numbers import NO_MINIMUM
from dsbo_node.data.tables.cells import Categories
from dsbo_node.data.tables.fields import quantities
from dsbo_node.data.tables.findings import Finding
from dsbo_node.data.tables.holdings import Part
from dsbo_node.data.tables.kinds import FEW_LEVELS
from dsbo_node.data.tables.sheet import Column
from dsbo_node.data.tables.spelling import key
from dsbo_node.data.tables.times import Times

# For each column's key, in the first site's order:
#   name     as that site spells it
#   kinds    for text, numbers, dates and times, the first site where it holds them;
#            also for codes, which are whole numbers stored as text, until they are settled
#   at       the first site that has it, and `lacking` one that does not
#   most     its different values at any one site
#   largest  [filled cells, different values] at the site with the most such cells
#   hours    whether any of its times is not midnight
Outline = dict[str, Any]


def outline_of(
    owner: str, part: Part, spreads_indices: bool, target: str, min_rows: int = NO_MINIMUM
) -> Outline:
    sheet = part.sheet
    assert sheet.target is not None
    names = sheet.dense_names(min_rows) if spreads_indices else sheet.features
    columns = {name: sheet.feature(name) for name in names} | {target: sheet.target}
    return {
        "at": owner,
        "complete_at": owner if sheet.indexed is None else None,  # elsewhere absence means zeros
        "most_rows": len(part.rows),
        "columns": {
            name: {"name": sheet.names.get(name, name), "at": owner, "lacking": None}
            | _summary(owner, column, part, min_rows)
            for name, column in columns.items()
        },
    }


def _summary(owner: str, column: Column, part: Part, min_rows: int) -> Outline:
    distinct, has_hours = 0, False
    if isinstance(column, Categories):
        kind = "text" if column.numbers is None else "codes"
        distinct = len(column.present(part.rows))
        filled = int((column.codes[part.rows] >= 0).sum())
    else:
        kind, filled = "numbers", int((~np.isnan(quantities(column, part.rows))).sum())
        if isinstance(column, Times):
            kind, has_hours = "dates" if column.has_date else "times", column.has_hours(part.rows)
    kinds = {kind: owner} if filled or kind == "text" else {}
    if filled < min_rows:
        filled, distinct, has_hours = 0, 0, False
    return {
        "kinds": kinds,
        "most": distinct,
        "largest": [filled, distinct] if isinstance(column, Categories) else [0, 0],
        "hours": has_hours,
    }


def join_outlines(a: Outline, b: Outline) -> Outline:
    columns = {}
    for name in a["columns"] | b["columns"]:
        ours, theirs = a["columns"].get(name), b["columns"].get(name)
        if ours and theirs:
            columns[name] = ours | {
                "kinds": theirs["kinds"] | ours["kinds"],
                "lacking": ours["lacking"] or theirs["lacking"],
                **{
                    count: max(ours[count], theirs[count]) for count in ("most", "largest", "hours")
                },
            }
        else:
            column, without = (ours, b) if ours else (theirs, a)
            columns[name] = column | {"lacking": column["lacking"] or without["complete_at"]}
    return {
        "at": a["at"],
        "complete_at": a["complete_at"] or b["complete_at"],
        "most_rows": max(a["most_rows"], b["most_rows"]),
        "columns": columns,
    }


def settle_codes(outline: Outline, settings: TableData, earlier: Mapping[str, str]) -> None:
    """They are categories, unless they are numbers elsewhere or too many. `earlier` has kinds."""
    for name, column in outline["columns"].items():
        if owner := column["kinds"].pop("codes", None):
            are_many = any(too_many_levels(name, column["most"], column["largest"], settings))
            usual = earlier.get(name, "numbers" if are_many else "text")
            kind = next((kind for kind in ("text", "numbers") if kind in column["kinds"]), usual)
            column["kinds"].setdefault(kind, owner)


def conflicts(outline: Outline) -> Iterator[Finding]:
    for column in outline["columns"].values():
        name = column["name"]
        if column["lacking"]:
            yield Finding(
                f"{column['at']} has the column '{name}' but {column['lacking']} does not; "
                "call it alike with `columns`, or list it under data.ignore"
            )
        elif len(column["kinds"]) > 1:
            (ours, here), (theirs, there), *_ = sorted(
                column["kinds"].items(), key=lambda pair: pair[0] != "text"
            )
            yield Finding(
                f"column '{name}' holds {ours} at {here} but {theirs} at {there}; write it alike, "
                "list a text that stands for unknown under data.missing, or list the column under "
                "data.categorical"
            )


def too_many_levels(
    name: str, levels: int, largest: Sequence[int], settings: TableData
) -> Iterator[Finding]:
    """Such values may be names, which must not leave their site."""
    filled, distinct = largest
    if levels > settings.max_levels:
        cause, more = (
            f"has more than {settings.max_levels} different values",
            ", or raise data.max_levels",
        )
    elif distinct > max(FEW_LEVELS, filled / 2):
        cause, more = "has a different value in most rows", ""
    else:
        return
    if key(name) == key(settings.target):
        advice, fix = "set task: regression if it is a quantity", {}
    else:
        advice = "if they are names or ids, give the column as data.id or under data.ignore"
        fix = {} if key(name) == key(settings.source or "") else {"ignore": [name]}
    yield Finding(f"column '{name}' {cause}; {advice}; else list them under data.levels{more}", fix)
