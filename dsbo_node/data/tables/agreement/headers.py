"""This module compares the names and kinds of the sites' columns, before any level is sent."""

import difflib
from collections.abc import Iterator, Mapping
from typing import cast

from dsbo_node.common.errors import find_close_match
from dsbo_node.config.data import TableData
from dsbo_node.config.table_files import DAY_NUMBERS
from dsbo_node.data.tables.agreement.profiles import ColumnProfile, TableProfile
from dsbo_node.data.tables.agreement.unit_conversions import normalise_unit
from dsbo_node.data.tables.columns.column_types import FEW_LEVELS
from dsbo_node.data.tables.name_normalisation import normalise_name
from dsbo_node.summaries.table_disagreements import Disagreement, DisagreementKind
from dsbo_node.summaries.table_outlines import (
    ColumnHeader,
    ColumnOutline,
    TableHeader,
    TableOutline,
    TextCounts,
)
from dsbo_node.summaries.table_statistics import ColumnKind

# Names are compared in pairs, so only this many of those that some site lacks are tried.
MOST_RENAMED_COLUMNS = 60


def outline_table(
    profile: TableProfile, min_rows: int, is_libsvm: bool = False, is_train: bool = True
) -> TableOutline:
    """Return the outline of one file. It counts nothing in a column that has too few values."""
    headers, outlines, files = {}, {}, int(not is_libsvm)
    for name, column in profile.columns.items():
        kinds: dict[str, str] = {column.kind: profile.site} if column.kind else {}
        headers[name] = ColumnHeader(column.name, kinds, files, column.is_identifier and is_train)
        outlines[name] = _outline_column(profile.site, column, min_rows)
    return TableOutline(TableHeader(headers, files, is_libsvm, profile.ignored), outlines)


def _outline_column(owner: str, column: ColumnProfile, min_rows: int) -> ColumnOutline:
    is_yes_or_no = column.is_yes_or_no or not column.filled_rows
    if column.filled_rows < min_rows:
        return ColumnOutline(is_yes_or_no=is_yes_or_no)
    return ColumnOutline(
        most_levels=column.level_count,
        text=TextCounts(column.filled_rows, column.level_count) if column.level_count else None,
        is_yes_or_no=is_yes_or_no,
        has_hours=column.has_hours,
        has_local_times=column.clock == "local",
        units={normalise_unit(column.unit): owner} if column.unit else {},
    )


class HeaderComparison:
    """This holds what follows from the joined outline of all files, which every site has.

    Attributes:
        identifiers: The columns that are no features, since they hold row numbers or record ids.
        kinds: The kind of each other column. One that is empty everywhere counts as numbers.
    """

    def __init__(
        self, outline: TableOutline, settings: TableData, stored_kinds: Mapping[str, str] = {}
    ) -> None:
        """`stored_kinds` are the kinds in an earlier encoder, which decide what codes are."""
        self.outline = outline
        self._header = outline.header
        self._settings = settings
        columns = outline.header.columns
        self.identifiers = [
            name for name in columns if columns[name].is_identifier and name not in stored_kinds
        ]
        self._kinds_by_owner = {
            name: self._settle_kinds(name, stored_kinds.get(name))
            for name in columns
            if name not in self.identifiers
        }
        self.kinds = {
            name: cast(ColumnKind, next(iter(kinds), "numbers"))
            for name, kinds in self._kinds_by_owner.items()
        }
        excused = set(map(normalise_name, [*settings.optional, *settings.ignore]))
        self._partial = [
            name
            for name in self.kinds
            if columns[name].files < self._header.files and name not in excused
        ]
        self._usual_names = self._pair_names()

    def spell(self, name: str) -> str:
        return self._header.columns[name].name

    def is_empty(self, name: str) -> bool:
        return not self._kinds_by_owner[name]

    @property
    def has_partial_columns(self) -> bool:
        """Whether some file lacks a column, so that its site will have a disagreement to tell."""
        return bool(self._partial)

    def _settle_kinds(self, name: str, stored_kind: str | None) -> dict[str, str]:
        """Take codes for text, unless they are numbers elsewhere or too many."""
        kinds, outline = dict(self._header.columns[name].kinds), self.outline.columns[name]
        if owner := kinds.pop("codes", None):
            are_many = _find_excess_of_levels(outline, self._settings.max_levels)
            usual = stored_kind or ("numbers" if are_many else "text")
            kinds.setdefault(next((k for k in ("text", "numbers") if k in kinds), usual), owner)
        if outline.is_yes_or_no and "numbers" in kinds and "text" in {*kinds, stored_kind}:
            kinds.setdefault("text", kinds.pop("numbers"))
        return kinds

    def _pair_names(self) -> dict[str, str]:
        """Map each name that seems to be another for a commoner column to that column's name."""
        columns = self._header.columns
        names = sorted(self._partial, key=lambda name: -columns[name].files)[:MOST_RENAMED_COLUMNS]
        candidates = []
        for position, usual in enumerate(names):
            alike = [name for name in names if self.kinds[name] == self.kinds[usual]]
            for other in names[position + 1 :]:
                files = columns[usual].files + columns[other].files
                if other not in alike or files > self._header.files:
                    continue
                similarity = difflib.SequenceMatcher(None, usual, other).ratio()
                is_only_choice = len(alike) == 2 and files == self._header.files
                if is_only_choice or similarity >= 0.5 or usual[:3] == other[:3]:
                    candidates.append((similarity, other, usual))

        usual_names: dict[str, str] = {}
        files_with = {name: columns[name].files for name in names}
        for _, other, usual in sorted(candidates, key=lambda candidate: -candidate[0]):
            is_free = not ({other, usual} & usual_names.keys() or other in usual_names.values())
            if is_free and files_with[usual] + files_with[other] <= self._header.files:
                usual_names[other] = usual
                files_with[usual] += files_with[other]
        return usual_names

    def compare_names(self, profile: TableProfile) -> Iterator[Disagreement]:
        """Yield the columns that one file lacks, or has under another name."""
        columns, renamed = self._header.columns, set()
        for other, usual in self._usual_names.items():
            if other in profile.columns and usual not in profile.columns:
                renamed.add(usual)
                ours, theirs = profile.columns[other].name, columns[usual].name
                yield Disagreement(
                    DisagreementKind.RENAMED,
                    ours,
                    problem=f"may be the column that other sites call '{theirs}'",
                    advice="if so, rename it; else list both under data.optional or data.ignore",
                    sites=(profile.site,),
                    site_settings={"rename": {ours: theirs}},
                )
        for name in self._partial:
            if not (name in profile.columns or name in renamed or name in self._usual_names):
                yield Disagreement(
                    DisagreementKind.LACKING,
                    columns[name].name,
                    problem="is absent, but other sites have it",
                    advice=(
                        "list it under data.optional to count it as missing there, or under "
                        "data.ignore to leave it out for all"
                    ),
                    sites=(profile.site,),
                    data_settings={"optional": [columns[name].name]},
                )

    def compare_clocks(self, profile: TableProfile) -> Iterator[Disagreement]:
        """Yield the columns whose times are in UTC in this file, and local in another."""
        for name, column in profile.columns.items():
            if column.clock == "utc" and self.outline.columns[name].has_local_times:
                yield Disagreement(
                    DisagreementKind.CLOCKS,
                    column.name,
                    problem="has times in UTC but other sites have local ones, so hours differ",
                    advice=(
                        "give that site's zone in its data, as in timezone: Europe/Berlin, or "
                        "list the column under data.differs if UTC is its local time"
                    ),
                    sites=(profile.site,),
                )

    def find_mixed_kinds(self) -> Iterator[Disagreement]:
        for name, kinds in self._kinds_by_owner.items():
            if len(kinds) > 1:
                (ours, here), (theirs, there), *_ = sorted(
                    kinds.items(), key=lambda pair: pair[0] != "text"
                )
                advice = (
                    "write it alike with a site's values, list a text that stands for unknown "
                    "under data.missing, or list the column under data.categorical"
                )
                if {ours, theirs} == {"dates", "numbers"}:
                    advice = (
                        f"at {kinds['numbers']}, list it under dates: as {DAY_NUMBERS} for a "
                        "spreadsheet's day numbers such as 45416, or as %Y%m%d for 20240504"
                    )
                yield Disagreement(
                    DisagreementKind.KINDS,
                    self.spell(name),
                    problem=f"holds {ours} at {here} but {theirs} at {there}",
                    advice=advice,
                )

    def find_mixed_units(self) -> Iterator[Disagreement]:
        for name in self.kinds:
            if len(units := self.outline.columns[name].units) > 1:
                (ours, here), (theirs, there), *_ = sorted(units.items())
                yield Disagreement(
                    DisagreementKind.WRITTEN_UNITS,
                    self.spell(name),
                    problem=f"is written in {ours!r} at {here} but in {theirs!r} at {there}",
                    advice=(
                        "convert it with scale in one site's data, or list it under data.differs "
                        "if the two mean the same"
                    ),
                )

    def find_unknown_ignored_names(self) -> Iterator[Disagreement]:
        """Yield the names under `ignore` that no file has. The intended column would train."""
        for name in self._settings.ignore:
            if normalise_name(name) not in self._header.ignored:
                meant = find_close_match(name, map(self.spell, self._header.columns))
                yield Disagreement(
                    DisagreementKind.UNKNOWN_NAME,
                    name,
                    problem="is listed under data.ignore, but no site has it",
                    advice=f"did you mean '{meant}'?" if meant else "correct or remove the name",
                )

    def find_excess_levels(self) -> Iterator[Disagreement]:
        declared = set(map(normalise_name, self._settings.levels))
        for name, kind in self.kinds.items():
            if kind == "text" and name not in declared:
                yield from check_level_count(
                    self.spell(name), self.outline.columns[name], self._settings
                )


def _find_excess_of_levels(outline: ColumnOutline, max_levels: int) -> str | None:
    if outline.most_levels > max_levels:
        return f"has more than {max_levels} different values"
    text = outline.text
    if text and outline.most_levels > FEW_LEVELS and text.levels > text.filled_cells / 2:
        return "has a different value in most rows"
    return None


def check_level_count(
    name: str, outline: ColumnOutline, settings: TableData
) -> Iterator[Disagreement]:
    """Yield a disagreement if the values are so many that they may be names, which are private."""
    if not (problem := _find_excess_of_levels(outline, settings.max_levels)):
        return
    advice = "if they are names or ids, give the column as data.id or under data.ignore"
    fix = {"ignore": [name]}
    if normalise_name(name) == normalise_name(settings.target):
        advice, fix = "set task: regression if it is a quantity", {}
    elif normalise_name(name) == normalise_name(settings.source or ""):
        fix = {}
    advice += "; else list them under data.levels"
    if outline.most_levels > settings.max_levels:
        advice += ", or raise data.max_levels"
    yield Disagreement(DisagreementKind.TOO_MANY_LEVELS, name, problem, advice, data_settings=fix)
