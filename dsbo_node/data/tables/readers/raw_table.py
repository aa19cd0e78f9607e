"""This module defines what reading a file gives, whatever its format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from dsbo_node.common.errors import find_close_match, join_limited, suggest_choice
from dsbo_node.config.table_files import TableFile
from dsbo_node.data.tables.arrow_arrays import from_numpy
from dsbo_node.data.tables.readers.sparse_cells import CsrArray

StoredType = Literal["text", "categories"]


@dataclass(frozen=True)
class RawTable:
    """A raw table holds a file's rows below its header, before its columns are given a meaning.

    Titles, footnotes, empty rows and repeats of the header are gone. No cell has been converted:
    every column of a text file is of Arrow's type `string`, with "" for an empty cell, and a file
    with types keeps them, with null for an empty cell. A column of mixed types is given as text.

    Attributes:
        file: The file's settings, in which the reader has filled in what it has worked out, such
            as `format` and `delimiter`, and `columns` if it has named the columns itself.
        cells: The Arrow table. Its column names are trimmed, and are all different.
        row_numbers: Each row's number, as a spreadsheet or an editor shows it.
        stored_types: What a file with types says of a column, by its name. "categories" makes it
            categorical, and "text" says that any numbers in it were stored as text on purpose.
        sparse_cells: The features of a LIBSVM file, whose `cells` hold only the target.
        notes: What the reader has inferred or left out, each as a clause that does not name the
            file, such as "it has no header". They may quote cells, and so are private.
        share_read: The share of the file that has been read, if the table is a piece of it.
    """

    file: TableFile
    cells: Any
    row_numbers: NDArray[np.int64]
    stored_types: Mapping[str, StoredType] = field(default_factory=dict)
    sparse_cells: CsrArray | None = None
    notes: tuple[str, ...] = ()
    share_read: float = 1.0

    @property
    def label(self) -> str:
        """The name of the table in messages."""
        return self.file.label

    @cached_property
    def column_names(self) -> list[str]:
        names: list[str] = self.cells.column_names
        return names

    def filter(self, keep: NDArray[np.bool_]) -> Self:
        """Return the table with only the rows for which `keep` is true."""
        if keep.all():
            return self
        return replace(
            self,
            cells=self.cells.filter(from_numpy(keep)),
            row_numbers=self.row_numbers[keep],
            sparse_cells=None if self.sparse_cells is None else self.sparse_cells[keep],
        )

    def slice(self, start: int, end: int) -> Self:
        """Return a dense table with only the rows from `start` up to `end`, without a copy."""
        if end - start == len(self.row_numbers):
            return self
        return replace(self, cells=self.cells[start:end], row_numbers=self.row_numbers[start:end])

    def add_note(self, note: str) -> Self:
        return replace(self, notes=(*self.notes, note))

    def describe_absent_column(self, name: str, needed_by: str) -> str:
        """Return the message for a column that a setting or a model needs and the file lacks."""
        symptom = f"{self.label} has no column '{name}', which {needed_by} needs"
        headers = [header[:40] for header in self.column_names]
        if not name.isdecimal() and find_close_match(name, headers):
            return f"{symptom}; {suggest_choice(name, headers)}"
        return f"{symptom}; its header is {join_limited(map(repr, headers))}"


def describe_rows(numbers: Sequence[int]) -> str:
    """Name rows in a message, as "row 3", "rows 3 to 9" or "rows 3, 5, 8 and 20 more"."""
    if len(numbers) == 1:
        return f"row {numbers[0]}"
    if numbers[-1] - numbers[0] == len(numbers) - 1:
        return f"rows {numbers[0]} to {numbers[-1]}"
    return f"rows {join_limited(numbers, 3)}"


def quote_row(cells: Sequence[str]) -> str:
    """Quote the start of a row's filled cells, for a message."""
    text = ", ".join(filter(None, map(str.strip, cells)))
    return repr(text if len(text) <= 40 else f"{text[:39]}…")
