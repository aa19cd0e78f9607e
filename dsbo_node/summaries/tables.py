"""From these summaries of their tables, sites compare their columns and fit one encoder.

Mappings by column have the column's normalised name, which is without letter case and spacing. A
file's owner is its site's name, with the split unless it is the training file.
"""

from dataclasses import dataclass, field
from typing import Self

from dsbo_node.config.data import TableData
from dsbo_node.config.run import Run
from dsbo_node.summaries.base import Count, Sum, Summary, join_by_key
from dsbo_node.summaries.disclosure import Disclosure, ReleaseKind, Topic
from dsbo_node.summaries.rows import EXACT_CLASS_COUNTS, ROWS_IN_SPLITS
from dsbo_node.summaries.table_statistics import NumberSums

MOST_LABEL_SETS = 64  # No more different sets of labels are kept and compared.


def has_table(run: Run) -> bool:
    return isinstance(run.data, TableData)


_COMMON_LEVELS = Disclosure(
    Topic.LEVELS,
    plain="the classes, sources and levels that enough rows hold, unless `levels` lists them",
    applies_to=has_table,
)


@dataclass(frozen=True)
class Levels(Summary):
    """These are the categories of one column. Two of them may differ only in letter case.

    `has_look_alike_codes` says whether one site has both of two such as `250` and `250.0`.
    """

    names: tuple[str, ...] = ()
    has_look_alike_codes: bool = False

    def join(self, other: Self) -> "Levels":
        names = tuple(sorted({*self.names, *other.names}))
        return Levels(names, self.has_look_alike_codes or other.has_look_alike_codes)


@dataclass(frozen=True)
class LevelGroup:
    """These are the levels of some sites that are linked by sharing levels.

    Attributes:
        names: The levels in the simple form in which they are compared.
        spellings: The levels as the sites write them.
        sites: How many of the sites could name the levels of nearly all their rows.
    """

    names: tuple[str, ...]
    spellings: tuple[str, ...]
    sites: int


@dataclass(frozen=True)
class LevelGroups(Summary):
    """These groups of one column's levels share no name. Sites that agree form a single group."""

    groups: tuple[LevelGroup, ...]

    def join(self, other: Self) -> "LevelGroups":
        groups = list(self.groups)
        for new in other.groups:
            names = set(new.names)
            linked = [group for group in groups if not names.isdisjoint(group.names)]
            position = groups.index(linked[0]) if linked else len(groups)
            groups = [group for group in groups if group not in linked]
            linked.append(new)
            joined = LevelGroup(
                names=tuple(sorted({name for group in linked for name in group.names})),
                spellings=tuple(sorted({name for group in linked for name in group.spellings})),
                sites=sum(group.sites for group in linked),
            )
            groups.insert(position, joined)
        return LevelGroups(tuple(groups))


@dataclass(frozen=True)
class ProfileSums(Sum):
    """These are sums over the sites of their `NumberProfile`s for one column.

    Each site counts once, whatever its size, so that a large one cannot outvote the others.
    """

    sites: int
    means: float
    squared_means: float
    deviations: float
    log_means: float
    squared_log_means: float
    log_deviations: float
    inverse_rows: float


@dataclass(frozen=True)
class ProfileTotals(Summary):
    """Each site compares its own columns with these totals of all sites' profiles."""

    numbers: dict[str, ProfileSums] = field(default_factory=dict)
    levels: dict[str, LevelGroups] = field(default_factory=dict)

    def join(self, other: Self) -> "ProfileTotals":
        return ProfileTotals(
            join_by_key(self.numbers, other.numbers), join_by_key(self.levels, other.levels)
        )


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

    counts: dict[str, Count] = field(default_factory=dict)
    files: tuple[FileLabels, ...] = ()

    def join(self, other: Self) -> "LabelCounts":
        distinct: dict[tuple[bool, tuple[str, ...]], FileLabels] = {}
        for file in self.files + other.files:
            distinct.setdefault((file.is_test, tuple(map(str.casefold, file.labels))), file)
        return LabelCounts(
            counts=join_by_key(self.counts, other.counts),
            files=tuple(distinct.values())[:MOST_LABEL_SETS],
        )


@dataclass(frozen=True)
class TableContents(Summary):
    """These are the exact levels of the columns of text, and the exact statistics of the others."""

    disclosures = (
        _COMMON_LEVELS,
        Disclosure(
            Topic.MOMENTS,
            plain=(
                "each numeric column's count, mean and variance, and roughly those of its "
                "logarithms, if enough of its cells are filled"
            ),
            applies_to=has_table,
        ),
    )

    levels: dict[str, Levels] = field(default_factory=dict)
    numbers: dict[str, NumberSums] = field(default_factory=dict)
    profiles: ProfileTotals = ProfileTotals()
    labels: LabelCounts = LabelCounts()

    def join(self, other: Self) -> "TableContents":
        return TableContents(
            levels=join_by_key(self.levels, other.levels),
            numbers=join_by_key(self.numbers, other.numbers),
            profiles=self.profiles.join(other.profiles),
            labels=self.labels.join(other.labels),
        )


@dataclass(frozen=True)
class NoisedTableContents(Summary):
    """A private run sends these instead of `TableContents`. All is made from noised releases."""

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

    levels: dict[str, Levels]
    numbers: dict[str, NumberSums]
    profiles: ProfileTotals

    def join(self, other: Self) -> "NoisedTableContents":
        return NoisedTableContents(
            levels=join_by_key(self.levels, other.levels),
            numbers=join_by_key(self.numbers, other.numbers),
            profiles=self.profiles.join(other.profiles),
        )


@dataclass(frozen=True)
class SitesWithNoisedMoments(Sum):
    """This counts the sites that have enough rows to find the columns' scales through the noise."""

    disclosures = (ROWS_IN_SPLITS,)

    sites: int


@dataclass(frozen=True)
class SourceNames(Summary):
    """These are the values that the `source` column has in the training rows."""

    disclosures = (_COMMON_LEVELS,)

    levels: Levels

    def join(self, other: Self) -> "SourceNames":
        return SourceNames(self.levels.join(other.levels))
