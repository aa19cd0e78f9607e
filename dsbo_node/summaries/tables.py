"""From these summaries of their tables, sites work out one schema.

Mappings by column have the column's key, which is its name without letter case and spacing. A
file's owner is its site's name, with the split unless it is the training file.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

from dsbo_node.config.data import TableData
from dsbo_node.config.run import Run
from dsbo_node.summaries.base import Summary, join_by_key
from dsbo_node.summaries.disclosure import Disclosure, ReleaseKind, Topic
from dsbo_node.summaries.rows import EXACT_CLASS_COUNTS, ROWS_IN_SPLITS

MOST_LABEL_SETS = 64  # No more different sets of labels are kept and compared.


def has_table(run: Run) -> bool:
    return isinstance(run.data, TableData)


_COMMON_LEVELS = Disclosure(
    Topic.LEVELS,
    plain="the classes, sources and levels that enough rows hold, unless `levels` lists them",
    applies_to=has_table,
)


@dataclass(frozen=True)
class ColumnHeader(Summary):
    """A column's header says what it is called, and what kinds of value it holds at which site.

    Attributes:
        name: The name as `first_owner` spells it.
        first_owner: The owner of the first file that has the column.
        kinds: For each of "text", "numbers", "dates" and "times" that the column holds, the first
            owner that has it. "codes" are whole numbers stored as text, which may be either.
        lacking_owner: The owner of a file that does not have the column, if there is one.
    """

    name: str
    first_owner: str
    kinds: dict[str, str]
    lacking_owner: str | None = None

    def join(self, other: Self) -> Self:
        return replace(
            self,
            kinds=other.kinds | self.kinds,
            lacking_owner=self.lacking_owner or other.lacking_owner,
        )


@dataclass(frozen=True)
class TableHeader(Summary):
    """A table's header lists its columns, in the order of the first file.

    `complete_owner` has a file that lists all its columns. It is None if all are LIBSVM files, in
    which a column that is absent holds zeros. `most_rows` is the size of the largest split.
    """

    disclosures = (
        ROWS_IN_SPLITS,
        Disclosure(
            Topic.COLUMNS, plain="names and kinds", private="names and kinds", applies_to=has_table
        ),
    )

    columns: dict[str, ColumnHeader]
    complete_owner: str | None
    most_rows: int

    def join(self, other: Self) -> "TableHeader":
        columns = join_by_key(self.columns, other.columns)
        for key in self.columns.keys() ^ other.columns.keys():
            without = other if key in self.columns else self
            if not columns[key].lacking_owner:
                columns[key] = replace(columns[key], lacking_owner=without.complete_owner)
        return TableHeader(
            columns=columns,
            complete_owner=self.complete_owner or other.complete_owner,
            most_rows=max(self.most_rows, other.most_rows),
        )


@dataclass(frozen=True)
class ColumnCardinality(Summary):
    """These counts tell whether a column of text holds categories, or names that must stay private.

    `most_levels` is the most different values at any one site. `filled_cells` and `levels` are
    both of the site with the most filled cells. `has_hours` says whether any time is not midnight.
    """

    disclosures = (
        Disclosure(
            Topic.COLUMNS,
            plain="each column's number of filled cells and of levels",
            applies_to=has_table,
        ),
    )

    most_levels: int = 0
    filled_cells: int = 0
    levels: int = 0
    has_hours: bool = False

    def join(self, other: Self) -> "ColumnCardinality":
        fullest = max(self, other, key=lambda each: (each.filled_cells, each.levels))
        return ColumnCardinality(
            most_levels=max(self.most_levels, other.most_levels),
            filled_cells=fullest.filled_cells,
            levels=fullest.levels,
            has_hours=self.has_hours or other.has_hours,
        )


@dataclass(frozen=True)
class TableOutline(Summary):
    """Sites send an outline first, so that they name no level before all columns are checked."""

    header: TableHeader
    cardinalities: dict[str, ColumnCardinality]

    def join(self, other: Self) -> "TableOutline":
        return TableOutline(
            header=self.header.join(other.header),
            cardinalities=join_by_key(self.cardinalities, other.cardinalities),
        )


@dataclass(frozen=True)
class Levels(Summary):
    """These are the categories of one column. Two of them may differ only in letter case."""

    names: tuple[str, ...]

    def join(self, other: Self) -> "Levels":
        return Levels(tuple(sorted({*self.names, *other.names})))


@dataclass(frozen=True)
class Moments(Summary):
    """These are the count, the mean and the summed squared deviations of one column's values.

    They are not a `Sum`. They are joined by Chan's formula, which stays accurate where the mean is
    far larger than the deviations.
    """

    count: int
    mean: float
    squared_deviations: float

    def join(self, other: Self) -> "Moments":
        count = self.count + other.count
        gap = other.mean - self.mean
        between_sites = gap * gap * self.count * other.count / count
        return Moments(
            count=count,
            mean=self.mean + gap * other.count / count,
            squared_deviations=self.squared_deviations + other.squared_deviations + between_sites,
        )


@dataclass(frozen=True)
class ColumnContents(Summary):
    """These are the exact levels of the columns of text, and the exact moments of the others."""

    disclosures = (
        _COMMON_LEVELS,
        Disclosure(
            Topic.MOMENTS,
            plain=(
                "each numeric column's count, mean and variance, if enough of its cells are filled"
            ),
            applies_to=has_table,
        ),
    )

    levels: dict[str, Levels]
    moments: dict[str, Moments]

    def join(self, other: Self) -> "ColumnContents":
        return ColumnContents(
            levels=join_by_key(self.levels, other.levels),
            moments=join_by_key(self.moments, other.moments),
        )


@dataclass(frozen=True)
class SourceNames(Summary):
    """These are the values that the `source` column has in the training rows."""

    disclosures = (_COMMON_LEVELS,)

    levels: Levels

    def join(self, other: Self) -> "SourceNames":
        return SourceNames(self.levels.join(other.levels))


@dataclass(frozen=True)
class FileLabels:
    """These are the classes of one file, as it spells them."""

    owner: str
    is_test: bool
    labels: tuple[str, ...]


@dataclass(frozen=True)
class LabelCounts(Summary):
    """Sites compare these to find a class that is spelt in two ways.

    `counts` has the training rows of each label, without letter case. Of the files that have the
    same labels, only the first is kept.
    """

    disclosures = (_COMMON_LEVELS, EXACT_CLASS_COUNTS)

    counts: dict[str, int]
    files: tuple[FileLabels, ...]

    def join(self, other: Self) -> "LabelCounts":
        distinct: dict[tuple[bool, tuple[str, ...]], FileLabels] = {}
        for file in self.files + other.files:
            distinct.setdefault((file.is_test, tuple(map(str.casefold, file.labels))), file)
        return LabelCounts(
            counts=dict(Counter(self.counts) + Counter(other.counts)),
            files=tuple(distinct.values())[:MOST_LABEL_SETS],
        )


@dataclass(frozen=True)
class NoisedMomentsRowShortfall(Summary):
    """This describes the site that comes nearest to having enough rows for `NoisedMoments`."""

    disclosures = (ROWS_IN_SPLITS,)

    rows: int
    rows_needed: int

    def join(self, other: Self) -> Self:
        return max(self, other, key=lambda site: site.rows / site.rows_needed)


@dataclass(frozen=True)
class NoisedLevels(Summary):
    """A private run sends these instead of the levels in `ColumnContents`."""

    disclosures = (
        Disclosure(
            Topic.LEVELS,
            private=(
                "a feature's levels whose noised count passes a threshold, "
                "unless `levels` lists them"
            ),
            paid_by=(ReleaseKind.LEVELS,),
            applies_to=has_table,
        ),
    )

    columns: dict[str, Levels]

    def join(self, other: Self) -> "NoisedLevels":
        return NoisedLevels(join_by_key(self.columns, other.columns))


@dataclass(frozen=True)
class NoisedMoments(Summary):
    """A private run sends these instead of the moments in `ColumnContents`."""

    disclosures = (
        Disclosure(
            Topic.MOMENTS,
            private=(
                "each numeric column's noised count, mean and variance, "
                "unless `ranges` has the column"
            ),
            paid_by=(ReleaseKind.RANGES,),
            applies_to=has_table,
        ),
    )

    columns: dict[str, Moments]

    def join(self, other: Self) -> "NoisedMoments":
        return NoisedMoments(join_by_key(self.columns, other.columns))
