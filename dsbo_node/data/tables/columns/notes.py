"""This module collects what was inferred about a file's columns, so that each is said once."""

from collections.abc import Mapping

from dsbo_node.common.errors import join_limited
from dsbo_node.data.tables.columns.cells import Cells


class ColumnNotes:
    """These notes list together the columns that have the same one.

    Args:
        names: The spelling of each column's name.
    """

    def __init__(self, names: Mapping[str, str]) -> None:
        self._names = names
        self._columns_by_note: dict[str, dict[str, None]] = {}

    def add(self, name: str, note: str) -> None:
        self._columns_by_note.setdefault(note, {})[self._names[name]] = None

    def add_unknown_cells(self, name: str, cells: Cells) -> None:
        """Note which signs or words among a column's numbers or times were taken as missing."""
        if texts := sorted(cells.list_texts(cells.is_unknown)):
            verb = "count" if len(texts) > 1 else "counts"
            self.add(name, f"{join_limited(map(repr, texts))} {verb} as missing")

    def list_clauses(self) -> list[str]:
        return [
            f"in {join_limited(map(repr, names))}, {note}"
            for note, names in self._columns_by_note.items()
        ]
