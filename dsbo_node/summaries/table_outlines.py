"""An outline is the first thing that sites tell each other about their tables.

Mappings by column, and owners, are as in `tables`.
"""

from dataclasses import dataclass, field
from typing import Self

from dsbo_node.summaries.base import Sum, Summary, join_all, join_by_key
from dsbo_node.summaries.disclosure import Disclosure, Topic
from dsbo_node.summaries.maximum import Maximum
from dsbo_node.summaries.rows import ROWS_IN_SPLITS
from dsbo_node.summaries.tables import has_table


@dataclass(frozen=True)
class ColumnHeader(Summary):
    """A column's header says what it is called, and what kinds of value it holds at which site.

    Attributes:
        name: The name as the first file spells it.
        kinds: For each `ColumnProfile.kind` that the column has, the first owner that has it.
        files: The number of files that have the column.
        is_identifier: Whether some training file seems to have row numbers or record ids in it.
    """

    name: str
    kinds: dict[str, str]
    files: int
    is_identifier: bool = False

    def join(self, other: Self) -> "ColumnHeader":
        return ColumnHeader(
            name=self.name,
            kinds=other.kinds | self.kinds,
            files=self.files + other.files,
            is_identifier=self.is_identifier or other.is_identifier,
        )


@dataclass(frozen=True)
class TableHeader(Summary):
    """A table's header lists its columns, in the order of the first file.

    Attributes:
        columns: The features and the target.
        files: The number of files. LIBSVM files count neither here nor in the columns' headers,
            since a column that they never list holds zeros.
        has_libsvm_files: Whether there are any of those.
        ignored: The names under `data.ignore` that some file has.
        most_rows: The size of the largest split.
    """

    disclosures = (
        ROWS_IN_SPLITS,
        Disclosure(
            Topic.COLUMNS, plain="names and kinds", private="names and kinds", applies_to=has_table
        ),
    )

    columns: dict[str, ColumnHeader]
    files: int = 0
    has_libsvm_files: bool = False
    ignored: tuple[str, ...] = ()
    most_rows: Maximum = field(default_factory=Maximum)

    def join(self, other: Self) -> "TableHeader":
        return TableHeader(
            columns=join_by_key(self.columns, other.columns),
            files=self.files + other.files,
            has_libsvm_files=self.has_libsvm_files or other.has_libsvm_files,
            ignored=tuple(sorted({*self.ignored, *other.ignored})),
            most_rows=self.most_rows.join(other.most_rows),
        )


@dataclass(frozen=True)
class TextCounts(Sum):
    """These add up the files' filled cells in a column, and their numbers of different values."""

    filled_cells: int
    levels: int


@dataclass(frozen=True)
class ColumnOutline(Summary):
    """An outline tells what must be known of a column before any of its levels may be sent.

    Attributes:
        most_levels: The most different values of text in any one file.
        text: The counts of a column that has text in some file.
        is_yes_or_no: Whether each file has only 0 and 1, or only words for yes and no.
        has_hours: Whether any date has a time of day.
        has_local_times: Whether any file has times of day that are not marked as UTC.
        units: For each unit or currency that cells are written with, the first owner that has it.
    """

    disclosures = (
        Disclosure(
            Topic.COLUMNS,
            plain=(
                "each column's number of filled cells and of levels, whether it holds only yes "
                "and no, the unit that its cells name, and whether its times are in UTC"
            ),
            applies_to=has_table,
        ),
    )

    most_levels: int = 0
    text: TextCounts | None = None
    is_yes_or_no: bool = True
    has_hours: bool = False
    has_local_times: bool = False
    units: dict[str, str] = field(default_factory=dict)

    def join(self, other: Self) -> "ColumnOutline":
        counts = [each.text for each in (self, other) if each.text]
        return ColumnOutline(
            most_levels=max(self.most_levels, other.most_levels),
            text=join_all(counts) if counts else None,
            is_yes_or_no=self.is_yes_or_no and other.is_yes_or_no,
            has_hours=self.has_hours or other.has_hours,
            has_local_times=self.has_local_times or other.has_local_times,
            units=other.units | self.units,
        )


@dataclass(frozen=True)
class OrdinaryRange(Summary):
    """This is the range of one column's values that are not wild; see `encoding.wild_cells`."""

    disclosures = (
        Disclosure(
            Topic.MOMENTS,
            plain="a coarsely rounded range of each numeric column",
            applies_to=has_table,
        ),
    )

    low: float
    high: float
    reach: float

    def join(self, other: Self) -> "OrdinaryRange":
        return OrdinaryRange(
            min(self.low, other.low), max(self.high, other.high), max(self.reach, other.reach)
        )


@dataclass(frozen=True)
class TableOutline(Summary):
    """Sites send an outline first, so that they name no level before all columns are checked."""

    header: TableHeader
    columns: dict[str, ColumnOutline] = field(default_factory=dict)
    ranges: dict[str, OrdinaryRange] = field(default_factory=dict)

    def join(self, other: Self) -> "TableOutline":
        return TableOutline(
            header=self.header.join(other.header),
            columns=join_by_key(self.columns, other.columns),
            ranges=join_by_key(self.ranges, other.ranges),
        )
