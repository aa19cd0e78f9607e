"""From a file to a `Sheet`, with all that is wrong with its columns told at once."""

import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dsbo_node.config.data import Dialect, TableData
from dsbo_node.data.tables import kinds
from dsbo_node.data.tables.cells import BUILT_IN_MARKERS, Categories, Cells, Mask, NotNumbers
from dsbo_node.data.tables.fields import Field
from dsbo_node.data.tables.findings import Finding, Unreadable, unreadable
from dsbo_node.data.tables.indexed import index_of
from dsbo_node.data.tables.readers import layout, read_table
from dsbo_node.data.tables.readers.table import RawColumn
from dsbo_node.data.tables.sheet import Column, Sheet
from dsbo_node.data.tables.spelling import folded, key
from dsbo_node.errors import some, suggest

T = TypeVar("T")
_YES, _NO = ("1", "true", "yes", "y", "x"), ("0", "false", "no", "n")
FEWEST_SUMMED = 5
_ROLES = ("id", "site", "source", "trusted")


class SheetReader:
    """Owns one file's cells. Its methods raise `Unreadable`.

    A LIBSVM file's `first_index`, if it is stated, becomes the index `lowest_index`.
    """

    def __init__(
        self, path: Path, dialect: Dialect, settings: TableData, lowest_index: int = 1
    ) -> None:
        self._path, self._dialect, self._settings = path, dialect, settings
        self._levels = {key(name): levels for name, levels in settings.levels.items()}
        self._forms = {key(name): form for name, form in (dialect.dates or {}).items()}
        self._findings: list[Finding] = []
        self._uses_decimal_mark = cache(self._any_cell_has_the_mark)
        self._table = read_table(path, dialect, settings.target)
        self._name_indexed_columns(lowest_index)
        self._index_columns()
        if self._table.layout is not None:  # in a file with types, an empty row may want an answer
            self._leave_out_empty_rows()
        self._require_rows()
        self.indexed = self._table.indexed

    def _leave_out_empty_rows(self) -> None:
        """As spreadsheets leave them behind."""
        if not self._table.indexed:
            blanks = (cells.blank() for cells in self.columns.values())
            self._keep(~np.logical_and.reduce([np.ones(len(self._table.numbers), bool), *blanks]))
            self._keep(~self._repeated_headers())

    def _require_rows(self) -> None:
        if not len(self._table.numbers):
            raise unreadable(f"{self._path} has no rows below its header; {layout.HINT}")

    def _name_indexed_columns(self, lowest_index: int) -> None:
        """Those of a LIBSVM file that the settings speak of become ordinary columns."""
        given, table = self._settings, self._table
        if not table.indexed:
            return
        cells = table.indexed.renumbered(lowest_index)
        spoken_of = [getattr(given, role) or "" for role in _ROLES]
        spoken_of += [*given.ignore, *given.categorical, *given.levels]
        named = {key(name): i for name in spoken_of if (i := index_of(key(name))) is not None}
        columns = [RawColumn(n, pa.array(cells.column(i))) for n, i in named.items()]
        rest = cells.without(named.values())
        self._table = replace(table, columns=[*columns, *table.columns], indexed=rest)

    def _index_columns(self) -> None:
        self.columns: dict[str, Cells] = {}
        for column in self._table.columns:
            cells = Cells(self._path, column, self._table.numbers, self._dialect)
            if not cells.name and cells.blank().all():
                continue
            if key(cells.name) in self.columns:
                what = (
                    f"two columns are called '{cells.name}'"
                    if cells.name
                    else "columns have no header"
                )
                raise self._misplaced_header(
                    f"{self._path}: {what}", f"rename them, or {layout.HINT}"
                )
            self.columns[key(cells.name)] = cells

    def _repeated_headers(self) -> Mask:
        """As in files that were joined end to end."""
        rows = np.full(len(self._table.numbers), len(self.columns) > 1)
        for cells in self.columns.values():
            if not rows.any() or cells.declared or cells.is_typed or cells.is_temporal:
                return np.zeros_like(rows)
            rows &= cells.texts.equal_to(cells.name)
        return rows

    def _misplaced_header(self, symptom: str, otherwise: str) -> Unreadable:
        if not (fix := self._table.layout):
            return unreadable(f"{symptom}; {otherwise}")
        return unreadable(f"{symptom}; {layout.advice(fix)}", **fix)

    def _keep(self, rows: Mask) -> None:
        if rows.all():
            return
        table = self._table
        self._table = replace(
            table,
            columns=[replace(column, array=column.array.filter(rows)) for column in table.columns],
            numbers=table.numbers[rows],
            indexed=table.indexed and table.indexed.take(np.flatnonzero(rows)),
        )
        self._index_columns()

    def for_training(self, is_train: bool) -> Sheet:
        given = self._settings
        if self._table.layout is None:
            self._leave_out_empty_rows()
            self._require_rows()
        self._require_header()
        self._leave_out_unlabelled_rows()
        if is_train:
            for setting in (*_ROLES, "categorical", "levels"):
                named = getattr(given, setting) or []
                for name in [named] if isinstance(named, str) else named:
                    self._noting(self.require, name, f"data.{setting}")
        roles = [given.target, *(getattr(given, role) for role in _ROLES), *given.ignore]
        unused = {key(name) for name in roles if name is not None}
        left = [] if given.media else [name for name in self.columns if name not in unused]
        features = {name: self._noting(self._feature, name) for name in left}
        if (
            not features
            and not given.media
            and not (self._table.indexed and len(self._table.indexed.indices))
        ):
            self._findings.append(Finding(f"{self._path} has no column left to learn from"))
        target = self._noting(self._target, self.columns[key(given.target)])
        return self._sheet(features, target)

    def for_predicting(self, fields: Sequence[Field]) -> Sheet:
        """Only the model's columns are read, and as they were in training."""

        def read(field: Field) -> Column:
            cells = self.require(field.name, "the model")
            if field.levels is not None:
                return cells.as_categories(field.levels, only=False)
            if field.cycles is not None:
                found = cells.as_times(self._forms.get(key(field.name)))
                if found.has_date != (field.kind == "dates") and not cells.missing.all():
                    raise cells.error(
                        ~cells.missing, f"does not fit; the model learnt from {field.kind}"
                    )
                return found
            return self._numbers(cells, "empty it")

        named = [f for f in fields if key(f.name) in self.columns or not self._table.indexed]
        return self._sheet({key(field.name): self._noting(read, field) for field in named}, None)

    def require(self, name: str, user: str) -> Cells:
        if key(name) in self.columns:
            return self.columns[key(name)]
        symptom = f"{self._path} has no column '{name}', which {user} needs"
        headers = [cells.name[:40] for cells in self.columns.values()]
        is_misspelt = (fix := suggest(name, headers)).endswith("?") and not name.isdecimal()
        if is_misspelt and "delimiter" not in (self._table.layout or {}):
            raise unreadable(f"{symptom}; {fix}")
        found = f"its header is {some(map(repr, headers))}; {layout.HINT}"
        raise self._misplaced_header(symptom, found)

    def _noting(self, read: Callable[..., T], *arguments: object) -> T | None:
        """Goes on after a problem, which `_sheet` raises with all the others."""
        try:
            return read(*arguments)
        except Unreadable as error:
            self._findings += error.findings
            return None

    def _require_header(self) -> None:
        """A target that is given by its number may be found in a first row of data."""
        given, fix = self._settings, self._table.layout or {}
        if given.strict and given.target.isdecimal() and "columns" in fix:
            raise self._misplaced_header(f"{self._path} starts with a row of values", "")

    def _leave_out_unlabelled_rows(self) -> None:
        target = self.require(self._settings.target, "data.target")
        labels = self._dialect.labels or {}
        if dropped := {folded(label) for label, name in labels.items() if name is None}:
            texts = target.texts
            kept = np.array([folded(text) not in dropped for text in texts.values.to_pylist()])
            self._keep(kept[texts.codes])
            if not len(self._table.numbers):
                raise unreadable(f"{self._path}: `labels` leaves out every row; keep some")

    def _feature(self, name: str) -> Column:
        cells, given = self.columns[name], self._settings
        if not name:
            message = f"{self._path}: a column has no header; name it, or add '' to data.ignore"
            raise unreadable(message, ignore=[""])
        if name in self._levels or name in map(key, given.categorical):
            return self._categories(cells)
        if given.strict and cells.declared == "categories":
            return self._categories(cells)
        if cells.is_quantity and name not in self._forms:
            return self._numbers(cells, "list the column under data.ignore")
        if cells.is_temporal or name in self._forms or kinds.holds_iso_times(cells):
            return cells.as_times(self._forms.get(name))
        is_numeric = kinds.looks_numeric(cells)
        if is_numeric and given.strict and kinds.is_typed_as_category(cells, given.max_levels):
            numbers = np.where(cells.missing, np.nan, cells.parsed())
            are_all = (np.isnan(numbers) == cells.missing).all()
            return replace(self._categories(cells), numbers=numbers if are_all else None)
        if is_numeric or cells.missing.all():
            fix = "list the column under data.categorical or data.ignore"
            return self._numbers(cells, fix, given.max_levels)
        return self._categories(cells)

    def _numbers(
        self,
        cells: Cells,
        other_fix: str,
        max_levels: int | None = None,
        names: dict[str, str] | None = None,
    ) -> NDArray[np.float64]:
        try:
            return cells.as_numbers(other_fix, names)
        except NotNumbers as doubt:
            raise kinds.explain(cells, doubt, max_levels, self._uses_decimal_mark) from None

    def _any_cell_has_the_mark(self) -> bool:
        fraction = rf"^[-+]?\d*[{self._dialect.decimal or '.'}]\d+$"
        return any(cells.texts.matching(fraction).any() for cells in self.columns.values())

    def _categories(self, cells: Cells) -> Categories:
        given, declared = self._settings, self._levels.get(key(cells.name), [])
        column = cells.as_categories(declared)
        if declared or len(column.present()) <= given.max_levels:
            return column
        raise kinds.explain_dates(cells) or unreadable(
            f"{self._path}: column '{cells.name}' has more than {given.max_levels} different "
            "values; if they are names or ids, give the column as data.id or under data.ignore; "
            "else list them under data.levels, or raise data.max_levels",
            ignore=[cells.name],
        )

    def _target(self, cells: Cells) -> Column:
        names = {folded(a): b for a, b in (self._dialect.labels or {}).items() if b is not None}
        if self._settings.task == "regression":
            column: Column
            column = values = self._numbers(cells, "use task: classification", None, names)
            missing = np.isnan(values)
            self._refuse_row_of_totals(cells, values)
        else:
            column = self._classes(cells, names)
            missing = column.codes < 0
        if self._settings.task != "regression" and missing.any():
            for marker in cells.texts.among(missing):
                if marker.lower() not in (*BUILT_IN_MARKERS, "?"):
                    raise cells.error(
                        missing,
                        f"counts as missing, but may be a class; give labels: {{'{marker}': null}} "
                        f"to leave such rows out, or {{'{marker}': '{marker}'}} to keep it",
                    )
        if missing.any():
            cause = "is no target; fill it in, or leave such rows out under labels"
            raise cells.error(missing, cause, labels=dict.fromkeys(cells.texts.among(missing)))
        return column

    def _refuse_row_of_totals(self, cells: Cells, values: NDArray[np.float64]) -> None:
        """A spreadsheet's last row may hold sums, which would pass for one more example."""
        *others, last = values.tolist()
        is_sum = np.count_nonzero(others) >= FEWEST_SUMMED and math.isclose(
            sum(others), last, rel_tol=1e-6
        )
        if self._settings.strict and is_sum and abs(last) > max(map(abs, others)):
            cause = "is the sum of the rows above; leave a row of totals out with skip_footer"
            is_last = np.arange(len(values)) == len(others)
            raise cells.error(is_last, cause, skip_footer=(self._dialect.skip_footer or 0) + 1)

    def _classes(self, cells: Cells, names: dict[str, str]) -> Categories:
        given, declared = self._settings, self._levels.get(key(cells.name), [])
        labels = cells.as_categories(declared, names=names)
        present = [] if declared else labels.present()
        if any(re.fullmatch(r"[-+]?\d*[.,]\d+", label) for label in present):
            cause = "has fractions"
        elif len(present) > given.max_levels:
            cause = f"has more than {given.max_levels} different values"
        else:
            return labels
        is_numeric = 2 * np.isnan(cells.parsed()).sum() < len(labels.codes) or "fractions" in cause
        raise unreadable(
            f"{self._path}: the target '{cells.name}' {cause}; set task: regression if it is a "
            "quantity, else list its classes under data.levels",
            **({"task": "regression"} if is_numeric else {}),
        )

    def _media(self) -> Any:
        given = self._settings
        cells = self.require(given.media or "", "data.text" if given.text else "data.image")
        items = cells.texts.values.take(cells.texts.codes)
        if given.text:
            return items
        folder = self._path if self._path.is_dir() else self._path.parent
        paths = [os.path.join(folder, item) for item in items.to_pylist()]  # noqa: PTH118 (faster)
        if (absent := ~np.array([*map(os.path.isfile, paths)])).any():
            raise cells.error(absent, f"is no file; paths start at {folder}")
        return pa.array(paths)

    def _sheet(self, features: dict[str, Column | None], target: Column | None) -> Sheet:
        def of_role(role: str, read: Callable[[Cells], T]) -> T | None:
            name = getattr(self._settings, role)
            cells = None if name is None else self.columns.get(key(name))
            is_needed = role == "id" or target is not None
            return self._noting(read, cells) if cells and is_needed else None

        sheet = Sheet(
            self._path,
            self._table.numbers,
            {name: cells.name for name, cells in self.columns.items()},
            {name: column for name, column in features.items() if column is not None},
            self._table.indexed,
            target,
            of_role("id", Cells.as_ids),
            of_role("site", lambda cells: cells.as_categories([])),
            of_role("source", lambda c: c.as_categories(self._levels.get(key(c.name), []))),
            of_role("trusted", _flags),
            self._noting(self._media) if self._settings.media else None,
        )
        if self._findings:
            raise Unreadable(self._findings)
        return sheet


def _flags(cells: Cells) -> NDArray[np.bool_]:
    found = cells.as_categories([])
    words = np.array([level.casefold() for level in found.levels])
    filled = found.codes >= 0
    if (wrong := filled & ~np.isin(words, _YES + _NO)[found.codes]).any():
        raise cells.error(wrong, "is neither yes nor no; write yes, no, 1, 0 or nothing")
    flags: NDArray[np.bool_] = filled & np.isin(words, _YES)[found.codes]
    return flags
