"""`dsbo init` asks here whether a run would need the classes to be listed."""

from collections.abc import Iterable

from dsbo_node.data.minimum_row_counts import MIN_ROWS
from dsbo_node.data.tables.agreement.classes import is_harmless_class
from dsbo_node.data.tables.agreement.measuring import count_levels
from dsbo_node.data.tables.columns.column_types import CategoricalColumn
from dsbo_node.data.tables.columns.typed_table import TypedTable


def has_unsent_classes(tables: Iterable[TypedTable]) -> bool:
    own = [count_levels(t.target) for t in tables if isinstance(t.target, CategoricalColumn)]
    rows = [(label.casefold(), count) for counts in own for label, count in counts.items()]
    sent = {label for label, count in rows if count >= MIN_ROWS or is_harmless_class(label)}
    return any(label not in sent for label, _ in rows)
