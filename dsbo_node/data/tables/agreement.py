"""Sites agree on a schema in two rounds, and so say no category aloud before all is checked.

First the columns' names, kinds and counts of distinct values; then the levels and the moments.
"""

import math
import re
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from dsbo_node.config.data import TableData
from dsbo_node.data.partition import Indices
from dsbo_node.data.rows import Merge
from dsbo_node.data.tables.cells import Categories, key, ordered, spelling
from dsbo_node.data.tables.holdings import Holding, Part
from dsbo_node.data.tables.schema import Schema
from dsbo_node.data.tables.sheet import Column, Field
from dsbo_node.errors import DataError, InputError, SettingError

FEW_LEVELS = 8  # so few are never taken for a column of names

Outline = dict[str, Any]
Contents = dict[str, Any]  # by column: a list of levels, or [count, mean, sum of squared gaps]


def agree_on_schema(holdings: Sequence[Holding], settings: TableData, merge: Merge) -> Schema:
    parts = [
        (holding.agent.name + ("" if split == "train" else f" ({split})"), split == "train", part)
        for holding in holdings
        for split, part in sorted(holding.parts.items(), key=lambda item: item[0] != "train")
        if len(part.rows)
    ]

    def agree(documents: list[Any], combine: Callable[[Any, Any], Any]) -> Any:
        return merge(reduce(combine, documents), combine)

    outline = agree([_outline(owner, part, settings) for owner, _, part in parts], _join_outlines)
    columns, target = outline["columns"], key(settings.target)
    declared = {key(name): [*map(spelling, levels)] for name, levels in settings.levels.items()}
    for name, column in columns.items():
        if column["kind"] == "text" and name not in declared:
            _refuse_too_many(column["name"], column["most"], column["largest"], settings)
    secret = declared.keys()  # what is declared need not be sent
    contents = agree(
        [_contents(p, columns, secret, train, target) for _, train, p in parts], _join_contents
    )
    fields = {
        name: _field(column, declared.get(name), contents.get(name), settings, name == target)
        for name, column in columns.items()
    }
    goal = fields.pop(target)
    if goal.levels is not None and len(goal.levels) < 2:
        raise SettingError(
            "data.target", f"every row has the same '{goal.name}'; nothing can be learnt"
        )
    features = list(fields.values())
    if outline["sparse"]:
        features.sort(key=lambda field: int(re.sub(r"\D", "", field.name) or 0))
    return Schema(features, goal)


def agree_on_sources(holdings: Sequence[Holding], settings: TableData, merge: Merge) -> Field:
    """The values of the `source` column in all sites' training rows."""
    name, own = settings.source or "", set()
    for part in (holding.parts["train"] for holding in holdings):
        assert part.sheet.sources
        if (empty := part.sheet.sources.codes[part.rows] < 0).any():
            row = part.sheet.numbers[part.rows[empty.argmax()]]
            raise DataError(f"{part.sheet.path}, row {row}, column '{name}': name a source")
        present = _present(part.sheet.sources, part.rows)
        if key(name) not in map(key, settings.levels):
            _refuse_too_many(name, len(present), [len(part.rows), len(present)], settings)
        own.update(present)
    return Field(name, merge(ordered(sorted(own)), lambda a, b: ordered(a + b)))


def _columns(part: Part, target: str) -> dict[str, Column]:
    assert part.sheet.target is not None
    return part.sheet.features | {target: part.sheet.target}


def _present(column: Categories, rows: Indices) -> list[str]:
    codes = np.unique(column.codes[rows])
    return [column.levels[code] for code in codes[codes >= 0]]


def _outline(owner: str, part: Part, settings: TableData) -> Outline:
    columns = {}
    for name, column in _columns(part, key(settings.target)).items():
        if isinstance(column, Categories):
            distinct = len({level.casefold() for level in _present(column, part.rows)})
            kind, filled = "text", int((column.codes[part.rows] >= 0).sum())
        else:
            kind, distinct, filled = (
                "empty" if np.isnan(column[part.rows]).all() else "numbers",
                0,
                0,
            )
        columns[name] = {
            "name": part.sheet.names[name],
            "kind": kind,
            "at": owner,
            "most": distinct,
            "largest": [filled, distinct],
        }
    return {"at": owner, "sparse": part.sheet.sparse, "columns": columns}


def _join_outlines(a: Outline, b: Outline) -> Outline:
    for has, lacks in ((a, b), (b, a)):
        for name, column in has["columns"].items():
            if name not in lacks["columns"] and not lacks["sparse"]:
                raise InputError(
                    f"{column['at']} has the column '{column['name']}' but {lacks['at']} does not; "
                    "add it there, even empty, or list it under data.ignore"
                )
    columns = dict(a["columns"])
    for name, theirs in b["columns"].items():
        ours = columns.setdefault(name, theirs)
        if {ours["kind"], theirs["kind"]} == {"text", "numbers"}:
            raise InputError(
                f"column '{ours['name']}' holds {ours['kind']} at {ours['at']} but "
                f"{theirs['kind']} at {theirs['at']}; write it alike, or list it under "
                "data.categorical"
            )
        greatest = {count: max(ours[count], theirs[count]) for count in ("most", "largest")}
        columns[name] = (
            (theirs if ours["kind"] == "empty" else ours) | greatest | {"name": ours["name"]}
        )
    return {"at": a["at"], "sparse": a["sparse"] and b["sparse"], "columns": columns}


def _refuse_too_many(name: str, levels: int, largest: list[int], settings: TableData) -> None:
    filled, distinct = largest  # at the site with the most such cells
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
        fix = "set task: regression if it is a quantity"
    else:
        fix = "if they are names or ids, give the column as data.id or under data.ignore"
    raise SettingError(
        "data", f"column '{name}' {cause}; {fix}; else list them under data.levels{more}"
    )


def _contents(part: Part, outline: Outline, secret: Any, train: bool, target: str) -> Contents:
    contents: Contents = {}
    columns, zeros = _columns(part, target), np.zeros(len(part.sheet.numbers))
    for name in outline:
        column = columns.get(name, zeros)
        if isinstance(column, Categories):
            if name not in secret:
                contents[name] = {"levels": ordered(_present(column, part.rows))}
        elif train and len(values := column[part.rows][~np.isnan(column[part.rows])]):
            contents[name] = {"moments": [len(values), values.mean(), values.var() * len(values)]}
    return contents


def _join_contents(a: Contents, b: Contents) -> Contents:
    joined = a | b
    for name in a.keys() & b.keys():
        if "levels" in a[name]:
            joined[name] = {"levels": ordered(a[name]["levels"] + b[name]["levels"])}
        else:
            (m, mean, squares), (n, other, more) = a[name]["moments"], b[name]["moments"]
            gap = other - mean
            total = [m + n, mean + gap * n / (m + n), squares + more + gap * gap * m * n / (m + n)]
            joined[name] = {"moments": total}
    return joined


def _field(
    column: Outline,
    declared: list[str] | None,
    found: Contents | None,
    settings: TableData,
    is_target: bool,
) -> Field:
    name = column["name"]
    if declared is not None:
        return Field(name, declared)
    if column["kind"] == "text":
        levels = found["levels"] if found else []
        _refuse_too_many(name, len(levels), [0, 0], settings)
        if is_target and any(re.fullmatch(r"[-+]?\d*[.,]\d+", level) for level in levels):
            raise SettingError(
                "data.task", f"'{name}' has fractions; set task: regression, or data.levels"
            )
        return Field(name, levels)
    count, mean, squares = map(float, found["moments"] if found else (1, 0, 0))
    spread = math.sqrt(squares / count)
    if not settings.standardize and not is_target:
        return Field(name, fill=mean)
    return Field(name, shift=mean, scale=spread if spread > 1e-12 * abs(mean) else 1.0, fill=mean)
