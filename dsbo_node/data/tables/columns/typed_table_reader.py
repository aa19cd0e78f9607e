"""From a file to a `TypedTable`, with all that is wrong with its columns told at once."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dsbo_node.config.data import TableData
from dsbo_node.data.tables.columns import type_inference
from dsbo_node.data.tables.columns.column_parser import (
    BUILT_IN_MARKERS,
    ColumnParser,
    NotNumbersError,
)
from dsbo_node.data.tables.columns.column_types import CategoricalColumn, Column
from dsbo_node.data.tables.columns.raw_table import ROLES, RawTable
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.issues import TableError, TableIssue
from dsbo_node.data.tables.name_normalisation import folded, key
from dsbo_node.data.tables.readers.raw_table import RawTable as ReadTable

T = TypeVar("T")


class ModelColumn(Protocol):
    """This is what a model knows of one of its columns."""

    @property
    def name(self) -> str: ...

    @property
    def kind(self) -> str:
        """This is "numbers", "text", "dates" or "times"."""

    @property
    def levels(self) -> list[str] | None: ...


_YES, _NO = ("1", "true", "yes", "y", "x"), ("0", "false", "no", "n")
FEWEST_SUMMED = 5


class TypedTableReader:
    """Gives each column of a `RawTable` its role and its kind. Its methods raise `TableError`."""

    def __init__(
        self,
        raw: ReadTable,
        settings: TableData,
        lowest_index: int = 1,
        limits_levels: bool = True,
    ) -> None:
        """Under `privacy`, no feature is refused for its number of levels.

        One row could tip that number, and neighbours would see the site fail. The noised threshold
        keeps names at the site instead.
        """
        self._limits_levels = limits_levels
        self._path, self._dialect, self._settings = raw.label, raw.file, settings
        self._raw, dialect = raw, raw.file
        self._levels = {key(name): levels for name, levels in settings.levels.items()}
        self._forms = {key(name): form for name, form in (dialect.dates or {}).items()}
        self._findings: list[TableIssue] = []
        self._uses_decimal_mark = cache(self._any_cell_has_the_mark)
        self.grid = RawTable(raw, settings, lowest_index)

    def for_training(self, is_train: bool) -> TypedTable:
        given = self._settings
        self.grid.keep_only_examples()
        if is_train:
            for setting in (*ROLES, "categorical", "levels"):
                named = getattr(given, setting) or []
                for name in [named] if isinstance(named, str) else named:
                    self._noting(self.grid.require, name, f"data.{setting}")
        roles = [given.target, *(getattr(given, role) for role in ROLES), *given.ignore]
        unused = {key(name) for name in roles if name is not None}
        left = [] if given.media else [name for name in self.grid.columns if name not in unused]
        features = {name: self._noting(self._feature, name) for name in left}
        if (
            not features
            and not given.media
            and not (self.grid.indexed and len(self.grid.indexed.indices))
        ):
            self._findings.append(TableIssue(f"{self._path} has no column left to learn from"))
        target = self._noting(self._target, self.grid.columns[key(given.target)])
        return self._table(features, target)

    def for_predicting(self, fields: Sequence[ModelColumn]) -> TypedTable:
        """Only the model's columns are read, and as they were in training."""

        def read(field: ModelColumn) -> Column:
            cells = self.grid.require(field.name, "the model")
            if field.levels is not None:
                return cells.as_categories(field.levels, only=False)
            if field.kind in ("dates", "times"):
                found = cells.as_times(self._forms.get(key(field.name)))
                if found.has_date != (field.kind == "dates") and not cells.missing.all():
                    raise cells.error(
                        ~cells.missing, "does not fit", f"the model learnt from {field.kind}"
                    )
                return found
            return self._numbers(cells, "empty it")

        named = [f for f in fields if key(f.name) in self.grid.columns or not self.grid.indexed]
        return self._table({key(field.name): self._noting(read, field) for field in named}, None)

    def _noting(self, read: Callable[..., T], *arguments: object) -> T | None:
        """Goes on after a problem, which `_table` raises with all the others."""
        try:
            return read(*arguments)
        except TableError as error:
            self._findings += error.issues
            return None

    def _feature(self, name: str) -> Column:
        cells, given = self.grid.columns[name], self._settings
        if not name:
            message = f"{self._path}: a column has no header; name it, or add '' to data.ignore"
            raise TableError.of(message, ignore=[""])
        if name in self._levels or name in map(key, given.categorical):
            return self._categories(cells)
        if cells.declared == "categories":
            return self._categories(cells)
        if cells.is_quantity and name not in self._forms:
            return self._numbers(cells, "list the column under data.ignore")
        if cells.is_temporal or name in self._forms or type_inference.holds_iso_times(cells):
            return cells.as_times(self._forms.get(name))
        is_numeric = type_inference.looks_numeric(cells)
        if is_numeric and type_inference.is_typed_as_category(cells, given.max_levels):
            numbers = np.where(cells.missing, np.nan, cells.parsed())
            are_all = (np.isnan(numbers) == cells.missing).all()
            return replace(self._categories(cells), numbers=numbers if are_all else None)
        if is_numeric or cells.missing.all():
            fix = "list the column under data.categorical or data.ignore"
            return self._numbers(cells, fix, given.max_levels)
        return self._categories(cells)

    def _numbers(
        self,
        cells: ColumnParser,
        other_fix: str,
        max_levels: int | None = None,
        names: dict[str, str] | None = None,
    ) -> NDArray[np.float64]:
        try:
            return cells.as_numbers(other_fix, names)
        except NotNumbersError as doubt:
            raise type_inference.explain(
                cells, doubt, max_levels, self._uses_decimal_mark
            ) from None

    def _any_cell_has_the_mark(self) -> bool:
        fraction = rf"^[-+]?\d*[{self._dialect.decimal or '.'}]\d+$"
        return any(cells.texts.matching(fraction).any() for cells in self.grid.columns.values())

    def _categories(self, cells: ColumnParser) -> CategoricalColumn:
        given, declared = self._settings, self._levels.get(key(cells.name), [])
        column = cells.as_categories(declared)
        if declared or len(column.present()) <= given.max_levels:
            return column
        if as_dates := type_inference.explain_dates(cells):
            raise as_dates
        if not self._limits_levels:
            return column
        raise TableError.of(
            f"{self._path}: column '{cells.name}' has more than {given.max_levels} different "
            "values; if they are names or ids, give the column as data.id or under data.ignore; "
            "else list them under data.levels, or raise data.max_levels",
            ignore=[cells.name],
        )

    def _target(self, cells: ColumnParser) -> Column:
        names = {folded(a): b for a, b in (self._dialect.labels or {}).items() if b is not None}
        if self._settings.is_regression:
            column: Column
            column = values = self._numbers(cells, "use task: classification", None, names)
            missing = np.isnan(values)
        else:
            column = self._classes(cells, names)
            missing = column.codes < 0
        if not self._settings.is_regression and missing.any():
            for marker in cells.texts.distinct_in(missing):
                if marker.lower() not in (*BUILT_IN_MARKERS, "?"):
                    raise cells.error(
                        missing,
                        "counts as missing, but may be a class",
                        f"give labels: {{'{marker}': null}} "
                        f"to leave such rows out, or {{'{marker}': '{marker}'}} to keep it",
                    )
        if missing.any():
            advice = "fill it in, or leave such rows out under labels"
            labels = dict.fromkeys(cells.texts.distinct_in(missing))
            raise cells.error(missing, "is no target", advice, labels=labels)
        return column

    def _classes(self, cells: ColumnParser, names: dict[str, str]) -> CategoricalColumn:
        given, declared = self._settings, self._levels.get(key(cells.name), [])
        labels = cells.as_categories(declared, names=names)
        present = [] if declared else labels.present()
        has_fractions = any(re.fullmatch(r"[-+]?\d*[.,]\d+", label) for label in present)
        if has_fractions:
            cause = "has fractions"
        elif len(present) > given.max_levels:
            cause = f"has more than {given.max_levels} different values"
        else:
            return labels
        is_numeric = 2 * np.isnan(cells.parsed()).sum() < len(labels.codes) or has_fractions
        raise TableError.of(
            f"{self._path}: the target '{cells.name}' {cause}; set task: regression if it is a "
            "quantity, else list its classes under data.levels",
            **({"task": "regression"} if is_numeric else {}),
        )

    def _media(self) -> Any:
        given = self._settings
        cells = self.grid.require(given.media or "", "data.text" if given.text else "data.image")
        items = cells.texts.values.take(cells.texts.codes)
        if given.text:
            return items
        path = self._raw.file.file
        folder = path if path.is_dir() else path.parent
        paths = [os.path.join(folder, item) for item in items.to_pylist()]  # noqa: PTH118 (faster)
        if (absent := ~np.array([*map(os.path.isfile, paths)])).any():
            raise cells.error(absent, "is no file", f"paths start at {folder}")
        return pa.array(paths)

    def _table(self, features: dict[str, Column | None], target: Column | None) -> TypedTable:
        def of_role(role: str, read: Callable[[ColumnParser], T]) -> T | None:
            name = getattr(self._settings, role)
            cells = None if name is None else self.grid.columns.get(key(name))
            is_needed = role == "id" or target is not None
            return self._noting(read, cells) if cells and is_needed else None

        table = TypedTable(
            self._raw.file.file,
            self.grid.numbers,
            {name: cells.name for name, cells in self.grid.columns.items()},
            {name: column for name, column in features.items() if column is not None},
            self.grid.indexed,
            target,
            of_role("id", ColumnParser.as_ids),
            of_role("site", lambda cells: cells.as_categories([])),
            of_role("source", lambda c: c.as_categories(self._levels.get(key(c.name), []))),
            of_role("trusted", _flags),
            self._noting(self._media) if self._settings.media else None,
            label=self._path,
            notes=self._raw.notes,
        )
        if self._findings:
            raise TableError(self._findings)
        return table


def _flags(cells: ColumnParser) -> NDArray[np.bool_]:
    found = cells.as_categories([])
    words = np.array([level.casefold() for level in found.levels])
    filled = found.codes >= 0
    if (wrong := filled & ~np.isin(words, _YES + _NO)[found.codes]).any():
        raise cells.error(wrong, "is neither yes nor no", "write yes, no, 1, 0 or nothing")
    flags: NDArray[np.bool_] = filled & np.isin(words, _YES)[found.codes]
    return flags
