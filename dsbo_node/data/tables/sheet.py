"""A table whose columns have their roles and types."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsbo_node.config.data import Dialect, TableData
from dsbo_node.data.partition import Indices
from dsbo_node.data.tables.cells import Categories, Cells, key
from dsbo_node.data.tables.readers import DIALECT_HINT, Table, read_table
from dsbo_node.errors import DataError, some, suggest

Column = NDArray[np.float64] | Categories
_YES, _NO = ("1", "true", "yes", "y", "x"), ("0", "false", "no", "n")


@dataclass(frozen=True)
class Field:
    """A number, used as (value − shift) / scale and `fill` when empty, or one of `levels`."""

    name: str
    levels: list[str] | None = None
    shift: float = 0.0
    scale: float = 1.0
    fill: float = 0.0

    def encode(self, column: Column, rows: Indices) -> np.ndarray:
        """Numbers, or each level's position; -1 for an empty or unknown one."""
        if isinstance(column, Categories):
            position = {level.casefold(): number for number, level in enumerate(self.levels or [])}
            positions = [position.get(level.casefold(), -1) for level in column.levels]
            return np.array([*positions, -1])[column.codes[rows]]
        if self.levels is not None:  # this file has nothing in the column
            return np.full(len(rows), -1)
        return (np.nan_to_num(column[rows], nan=self.fill) - self.shift) / self.scale


@dataclass(frozen=True)
class Sheet:
    path: Path
    numbers: NDArray[np.int64]
    sparse: bool
    names: dict[str, str]  # of the features and the target, by key
    features: dict[str, Column]
    target: Column | None
    ids: Any  # an Arrow array of text, or None
    sites: Categories | None
    sources: Categories | None
    trusted: NDArray[np.bool_] | None


class SheetReader:
    def __init__(self, path: Path, dialect: Dialect, settings: TableData) -> None:
        self._table = read_table(path, dialect, settings.target)
        self._settings, self._decimal = settings, dialect.decimal or "."
        self._levels = {key(name): levels for name, levels in settings.levels.items()}
        self._numbers, self.columns = _filled_cells(self._table)

    def for_training(self, is_train: bool) -> Sheet:
        given = self._settings
        target = self.require(given.target, "data.target")
        if is_train:
            for setting in ("id", "site", "source", "trusted", "categorical", "levels"):
                named = getattr(given, setting) or []
                for name in [named] if isinstance(named, str) else named:
                    self.require(name, f"data.{setting}")
        roles = [given.target, given.id, given.site, given.source, given.trusted, *given.ignore]
        unused = {key(name) for name in roles if name is not None}
        declared = {key(name) for name in given.categorical} | self._levels.keys()
        features = {}
        for name, cells in self.columns.items():
            if name not in unused:
                if not name:
                    raise DataError(
                        f"{self._table.path}: a column has no header; "
                        "name it, or add '' to data.ignore"
                    )
                numeric = name not in declared and (cells.looks_numeric() or all(cells.missing()))
                features[name] = self._column(name, numeric)
        if not features:
            raise DataError(f"{self._table.path} has no column left to learn from")
        return self._sheet(features, self._target(target))

    def for_predicting(self, fields: Sequence[Field]) -> Sheet:
        """Only the model's columns are read, and as they were in training."""
        features: dict[str, Column] = {}
        for field in fields:
            if key(field.name) in self.columns or not self._table.sparse:
                cells = self.require(field.name, "the model")
                features[key(field.name)] = (
                    cells.as_numbers(self._decimal, "empty it")
                    if field.levels is None
                    else cells.as_categories(field.levels, only=False)
                )
        return self._sheet(features, None)

    def require(self, name: str, user: str) -> Cells:
        if key(name) not in self.columns:
            headers = [cells.name[:40] for cells in self.columns.values()]
            fix = suggest(name, headers)
            if not fix.endswith("?"):
                fix = f"its header is {some(map(repr, headers))}; {DIALECT_HINT}"
            raise DataError(f"{self._table.path} has no column '{name}', which {user} needs; {fix}")
        return self.columns[key(name)]

    def _column(self, name: str, numeric: bool) -> Column:
        if numeric:
            fix = "list the column under data.categorical or data.ignore"
            return self.columns[name].as_numbers(self._decimal, fix)
        return self.columns[name].as_categories(self._levels.get(name, []))

    def _target(self, cells: Cells) -> Column:
        if self._settings.task == "regression":
            values = cells.as_numbers(self._decimal, "use task: classification")
            column: Column = values
            missing = np.isnan(values)
        else:
            column = labels = cells.as_categories(self._levels.get(key(cells.name), []))
            missing = labels.codes < 0
        if missing.any():
            raise cells.error(missing, "is no target; fill it in or remove the row")
        return column

    def _sheet(self, features: dict[str, Column], target: Column | None) -> Sheet:
        given = self._settings
        ids, sites, sources, trusted = (
            self.columns.get(key(name)) if name is not None else None
            for name in (given.id, given.site, given.source, given.trusted)
        )
        training = target is not None
        return Sheet(
            self._table.path,
            self._numbers,
            self._table.sparse,
            {name: cells.name for name, cells in self.columns.items()},
            features,
            target,
            ids.text() if ids else None,
            sites.as_categories([]) if sites and training else None,
            sources.as_categories(self._levels.get(key(sources.name), []))
            if sources and training
            else None,
            _flags(trusted) if trusted and training else None,
        )


def _filled_cells(table: Table) -> tuple[NDArray[np.int64], dict[str, Cells]]:
    """Without the empty rows and unnamed empty columns that spreadsheets leave behind."""
    empty, kept = np.ones(len(table.numbers), dtype=bool), []
    for name, array in table.columns:
        blank = Cells(table.path, name, array, table.numbers).blank()
        empty &= blank
        if name.strip() or not blank.all():
            kept.append((name, array))
    if empty.all():
        raise DataError(f"{table.path} has no rows below its header; {DIALECT_HINT}")
    numbers, columns = table.numbers[~empty], dict[str, Cells]()
    for name, array in kept:
        if key(name) in columns:
            what = f"two columns are called '{name}'" if name.strip() else "columns have no header"
            raise DataError(f"{table.path}: {what}; rename them, or {DIALECT_HINT}")
        columns[key(name)] = Cells(
            table.path, name, array.filter(~empty) if empty.any() else array, numbers
        )
    return numbers, columns


def _flags(cells: Cells) -> NDArray[np.bool_]:
    found = cells.as_categories([])
    words = np.array([level.casefold() for level in found.levels])
    filled = found.codes >= 0
    if (wrong := filled & ~np.isin(words, _YES + _NO)[found.codes]).any():
        raise cells.error(wrong, "is neither yes nor no; write yes, no, 1, 0 or nothing")
    flags: NDArray[np.bool_] = filled & np.isin(words, _YES)[found.codes]
    return flags
