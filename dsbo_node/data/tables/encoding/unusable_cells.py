"""These functions word the warnings about cells that a model takes as missing."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dsbo_node.common.errors import join_limited


class UnusableCells(NamedTuple):
    """These are such cells of one column, in a table or in a part of one."""

    table_label: str
    column_name: str
    first_row: int
    cell_count: int

    @property
    def place(self) -> str:
        return f"{self.table_label}, row {self.first_row}, column '{self.column_name}'"


def join_by_column(found: Iterable[UnusableCells]) -> list[UnusableCells]:
    """Add up what was found in the parts of one table, which must come in their order."""
    by_column: dict[str, UnusableCells] = {}
    for cells in found:
        if earlier := by_column.get(cells.column_name):
            cells = earlier._replace(cell_count=earlier.cell_count + cells.cell_count)
        by_column[cells.column_name] = cells
    return list(by_column.values())


def describe_unseen_levels(found: Iterable[UnusableCells]) -> Iterator[str]:
    """Yield a warning for each column that has new levels. It does not quote them."""
    for cells in found:
        yield (
            f"{cells.place}: a value that training never saw, taken as empty "
            f"({cells.cell_count:,} in all)"
        )


def describe_wild_cells(found: Sequence[UnusableCells]) -> str | None:
    """Return one sentence about all wild cells, if there are any."""
    if not found:
        return None
    message = f"{found[0].place} is far outside the range of all other values"
    if others := sum(cells.cell_count for cells in found) - 1:
        names = join_limited(dict.fromkeys(repr(cells.column_name) for cells in found))
        message += f" (likewise {others:,} more in {names})"
    return f"{message}, and counts as missing"
