"""What a site tells the others of its classes, and what it must judge by itself."""

from collections.abc import Mapping, Sequence

from dsbo_node.data.tables.agreement.label_spelling_check import (
    LabelSpellingCheck,
    labels_of,
    named_labels,
)
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.encoding.column_encoders import (
    ColumnEncoder,
)
from dsbo_node.data.tables.issues import FileKey, TableIssue, owner_of
from dsbo_node.data.tables.name_normalisation import ordered
from dsbo_node.data.tables.splits.site_splits import TableRows
from dsbo_node.summaries.base import join_all
from dsbo_node.summaries.tables import LabelCounts


def all_labels(tables: Mapping[FileKey, TypedTable]) -> LabelCounts:
    own = (
        labels_of(owner_of(node, split), table, split == "test", TableRows.whole(table).rows)
        for (node, split), table in tables.items()
    )
    return join_all(own)


def labels_to_send(
    tables: Mapping[FileKey, TypedTable], training: Sequence[TableRows], min_rows: int
) -> LabelCounts:
    """Files of too few rows are left out.

    Only training rows are counted, since their counts are sent later, and the difference between
    two counts would tell of a few other rows.
    """
    trained = {id(part.table): part.rows for part in training}
    own = (
        labels_of(
            owner_of(node, split),
            table,
            split == "test",
            trained.get(id(table), table.row_numbers[:0]),
        )
        for (node, split), table in tables.items()
        if len(table.row_numbers) >= min_rows
    )
    return join_all(own)


def unsent_classes(
    tables: Mapping[FileKey, TypedTable], target: ColumnEncoder, min_rows: int
) -> list[TableIssue]:
    """Find the classes that the agreed `target` lacks. The findings must stay at this site."""
    own, agreed = all_labels(tables), target.levels or []
    known = set(map(str.casefold, agreed))
    present = ordered([label for file in own.files for label in file.labels])
    if not (rare := [label for label in present if label.casefold() not in known]):
        return []
    both = named_labels("the run", agreed).join(own) if agreed else own
    check = LabelSpellingCheck(both, target.name)
    return check.mistakes() or [check.too_rare(rare, agreed, min_rows)]
