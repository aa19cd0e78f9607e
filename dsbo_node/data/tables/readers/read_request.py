"""This module defines what a reader is told: the file, and which columns to expect in it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from dsbo_node.config.data import TableData
from dsbo_node.config.table_files import Dialect, TableFile
from dsbo_node.data.tables.issues import TableError
from dsbo_node.data.tables.name_normalisation import normalise_name


@dataclass(frozen=True)
class ReadRequest:
    """A request holds the arguments of `read_table`, which describes them.

    With `in_pieces`, a reader may give the file as several tables of consecutive rows.
    """

    file: TableFile
    settings: TableData
    model_columns: Sequence[str] | None = None
    assume_last_target: bool = False
    protects_each_row: bool = False
    training: Dialect = field(default_factory=Dialect)
    in_pieces: bool = False

    @property
    def label(self) -> str:
        return self.file.label

    @property
    def quote(self) -> str:
        """The character that may enclose a cell of text, if any does."""
        return "" if self.file.quote == "none" else self.file.quote or '"'

    @property
    def is_for_predicting(self) -> bool:
        return self.model_columns is not None

    @cached_property
    def _new_names(self) -> dict[str, str]:
        renamed = (self.file.rename or {}).items()
        return {normalise_name(old): normalise_name(new) for old, new in renamed}

    @cached_property
    def expected_names(self) -> set[str]:
        """The names by which the header can be recognised. A number could as well be a value."""
        names = [self.settings.target, *(self.model_columns or ())]
        return {normalise_name(name) for name in names if not name.isdecimal()}

    @cached_property
    def markers(self) -> set[str]:
        """The texts that `missing` lists for any column, in lower case."""
        lists = self.file.missing_by_column.values()
        return {marker.strip().lower() for markers in lists for marker in markers}

    def translate_name(self, header: str) -> str:
        """Return the normalised name that the run has for one of the file's columns."""
        name = normalise_name(header)
        return self._new_names.get(name, name)

    def is_target(self, header: str) -> bool:
        return self.translate_name(header) == normalise_name(self.settings.target)

    def find_expected_names(self, cells: Iterable[str]) -> set[str]:
        return self.expected_names.intersection(map(self.translate_name, cells))

    def uses_column(self, header: str) -> bool:
        """Say whether the cells of this column can matter to the run or the prediction."""
        name = self.translate_name(header)
        if self.model_columns:
            is_duration = name == normalise_name(self.settings.duration or "")
            return is_duration or (name in self.expected_names and not self.is_target(header))
        return name not in map(normalise_name, self.settings.ignore)

    def build_privacy_error(self, symptom: str, **fix: str) -> TableError:
        """Build the error that asks for keys which a run without `privacy` would infer."""
        keys = ", ".join(f"{key}: {value}" for key, value in fix.items())
        return TableError.of(
            f"{self.label}: {symptom}; under privacy that is not inferred, so set {keys}", **fix
        )

    def fill_in(self, **inferred: Any) -> Self:
        """Return the request with these keys of the file's settings replaced."""
        return replace(self, file=self.file.model_copy(update=inferred))
