"""These types say which rows of which tables a site has in each split."""

from dataclasses import dataclass, field, replace

import numpy as np

from dsbo_node.data.agent_data import Agent, RowIdentifiers
from dsbo_node.data.earlier_splits import SplitRecord
from dsbo_node.data.minimum_row_counts import ROWS_FOR_ANY_FEATURES, SiteSize
from dsbo_node.data.partition import Indices, Split
from dsbo_node.data.tables.columns.typed_table import TypedTable


@dataclass(frozen=True)
class TableRows:
    """These are some rows of a table, given by their positions in it."""

    table: TypedTable
    rows: Indices

    @classmethod
    def whole(cls, table: TypedTable) -> "TableRows":
        return cls(table, np.arange(len(table.row_numbers)))


@dataclass(frozen=True)
class SiteSplits:
    """These are one site's rows, by split.

    Attributes:
        trusted: Whether the user chose the validation rows, with a file or a column.
        record: Which split each row is in, for a later run that starts from this one.
        groups: By split, the group of each row of its whole table, if any of those belong together.
        training_parts: In a fold of a cross-validation, the parts of the usual training rows. Each
            fold trains on a part whole or not at all.
    """

    agent: Agent
    parts: dict[Split, TableRows]
    trusted: bool
    record: SplitRecord | None = None
    groups: dict[Split, Indices] = field(default_factory=dict)
    training_parts: list[Indices] = field(default_factory=list)

    @property
    def size(self) -> SiteSize:
        train, val = self.parts["train"], self.parts["val"]
        return SiteSize(
            self.agent.name, len(train.rows), len(val.rows), count_features(train.table)
        )

    @property
    def has_trusted_rows(self) -> bool:
        return self.trusted and len(self.parts["val"].rows) > 0

    def with_rows(self, table: TypedTable, rows: dict[Split, Indices]) -> "SiteSplits":
        """Return a copy in which the given splits hold these rows of `table`."""
        changed = {split: TableRows(table, own) for split, own in rows.items()}
        return replace(self, parts=self.parts | changed)

    def identify_unchecked_rows(self) -> dict[str, RowIdentifiers]:
        """Return, by split, the rows of the training file whose labels nobody vouches for."""
        table = self.parts["train"].table
        identifiers: dict[str, RowIdentifiers] = {}
        for split, part in self.parts.items():
            is_checked = self.trusted and split in ("val", "holdout")
            if part.table is table and not is_checked:
                ids = None if table.ids is None else table.ids.take(part.rows)
                identifiers[split] = RowIdentifiers(table.row_numbers[part.rows], ids)
        return identifiers


def count_features(table: TypedTable) -> int:
    """Return the number of features by which the rule for small numbers judges a site."""
    if table.media is not None:
        return ROWS_FOR_ANY_FEATURES
    return len(table.features) + len(table.index_counts[0])
