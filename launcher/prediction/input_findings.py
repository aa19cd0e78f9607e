"""This module collects what a user should know of how a file of new rows was read."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from dsbo_node.common.errors import DataError
from dsbo_node.common.run_warnings import RunWarning, WarningKind
from dsbo_node.data.tables.columns.cell_formats import CellFormats
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.encoding.site_rows import find_wild_cells
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder
from dsbo_node.data.tables.encoding.unusable_cells import (
    UnusableCells,
    describe_unseen_levels,
    describe_wild_cells,
    join_by_column,
)
from dsbo_node.data.tables.loader import summarize_notes


@dataclass(frozen=True)
class InputFindings:
    """These are the findings in a file, or in its first pieces.

    Attributes:
        notes: What was inferred about the file.
        formats: How its cells are written.
        unseen_levels, wild_cells: The cells that the model cannot use.
    """

    label: str
    notes: tuple[str, ...]
    formats: CellFormats
    unseen_levels: list[UnusableCells]
    wild_cells: list[UnusableCells]

    @classmethod
    def of(cls, encoder: TableEncoder, table: TypedTable) -> Self:
        rows = np.arange(len(table.row_numbers))
        return cls(
            label=table.label,
            notes=table.notes,
            formats=table.formats,
            unseen_levels=list(encoder.find_unseen_levels(table)),
            wild_cells=list(find_wild_cells(encoder, table, rows)) if table.media is None else [],
        )

    def join(self, later: "InputFindings") -> "InputFindings":
        """Add the findings of the next piece, and refuse one that was read in another way."""
        if self.formats.contradicts(later.formats):
            raise DataError(
                f"{self.label}: its parts do not write their numbers or dates alike; write them "
                "in one way, or say which with --set decimal= or --set dates="
            )
        # Notes that differ only in their row numbers or example dates say the same.
        known = {re.sub(r"\d", "", note) for note in self.notes}
        new_notes = [note for note in later.notes if re.sub(r"\d", "", note) not in known]
        return InputFindings(
            label=self.label,
            notes=(*self.notes, *new_notes),
            formats=CellFormats.join([self.formats, later.formats]),
            unseen_levels=join_by_column([*self.unseen_levels, *later.unseen_levels]),
            wild_cells=join_by_column([*self.wild_cells, *later.wild_cells]),
        )

    def list_warnings(self, site: str | None = None) -> Iterator[RunWarning]:
        if self.notes:
            yield summarize_notes(self.label, self.notes, site)
        wild_cells = describe_wild_cells(self.wild_cells)
        for message in (*describe_unseen_levels(self.unseen_levels), *filter(None, [wild_cells])):
            yield RunWarning(WarningKind.UNUSABLE_CELLS, message, site)
