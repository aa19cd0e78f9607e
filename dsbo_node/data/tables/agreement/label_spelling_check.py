"""Classes that are one class spelt in two ways. Sites may also really hold different classes."""

import difflib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from dsbo_node.common.errors import join_limited
from dsbo_node.data.minimum_row_counts import MIN_ROWS
from dsbo_node.data.partition import Indices
from dsbo_node.data.tables.columns.column_parser import CategoricalColumn, common_levels
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.issues import TableIssue
from dsbo_node.data.tables.name_normalisation import ordered
from dsbo_node.summaries.tables import MOST_LABEL_SETS, FileLabels, LabelCounts

RARE = 0.02  # of the rows of a label that is spelt nearly alike
# Ways to say no and yes. Where two meet, the later one is renamed.
_YES_AND_NO = [
    ("no", "yes"), ("false", "true"), ("negative", "positive"), ("neg", "pos"), ("n", "y"),
    ("f", "t"), ("0", "1"), ("-1", "1"),
]  # fmt: skip
_ESCAPE = "or, if they really are different classes, list all of them under data.levels"


def classes_sent(columns: Sequence[CategoricalColumn], min_rows: int) -> list[str]:
    """The common classes, and those whose names, such as `yes` or `3`, can tell of nobody."""
    words = {word for pair in _YES_AND_NO for word in pair}
    present = (label for column in columns for label in column.present())
    plain = [x for x in present if x.casefold() in words or re.fullmatch(r"-?\d\d?", x)]
    return ordered([*common_levels(columns, min_rows), *plain])


def has_unsent_classes(tables: Iterable[TypedTable]) -> bool:
    """Whether some class is so rare that none of these sites, with a table each, would name it."""
    columns = [table.target for table in tables if isinstance(table.target, CategoricalColumn)]
    sent = {name.casefold() for each in columns for name in classes_sent([each], MIN_ROWS)}
    return any(name.casefold() not in sent for each in columns for name in each.present())


def labels_of(owner: str, table: TypedTable, is_test: bool, counted: Indices) -> LabelCounts:
    """The labels are those of the whole file, since that is what one person wrote.

    Only the rows in `counted` are counted, and a label that they lack counts as one row.
    """
    target = table.target
    assert isinstance(target, CategoricalColumn)
    counts, present = Counter[str](), target.present()
    rows = np.bincount(target.codes[counted]).tolist()
    for level, count in zip(target.levels, rows, strict=False):
        counts[level.casefold()] += count
    counts |= Counter(map(str.casefold, present))
    return LabelCounts(dict(counts), (FileLabels(owner, is_test, tuple(present)),))


def named_labels(owner: str, labels: Sequence[str]) -> LabelCounts:
    """For classes of which only the names are known."""
    counts = Counter(map(str.casefold, labels))
    return LabelCounts(dict(counts), (FileLabels(owner, is_test=False, labels=tuple(labels)),))


def _likely_meant(label: str, common: Sequence[str]) -> str | None:
    """The common label of which this one may be a misspelling. Numbered labels are all alike."""
    close = difflib.get_close_matches(label, common, 1, 0.75)
    return close[0] if close and not label[-1:].isdigit() else None


@dataclass(frozen=True)
class _FileLabels:
    owner: str
    is_test: bool
    labels: Sequence[str]

    @property
    def folded(self) -> set[str]:
        return set(map(str.casefold, self.labels))

    @property
    def is_numeric(self) -> bool:
        return all(re.fullmatch(r"-?\d+", label) for label in self.labels)

    def __str__(self) -> str:
        return f"{self.owner} has {join_limited(map(repr, self.labels), 12)}"


class LabelSpellingCheck:
    """Over all sites' files. What is surely a mistake is refused, and what may be is a warning."""

    def __init__(self, agreed: LabelCounts, target: str) -> None:
        self._target, self._counts = target, agreed.counts
        self._sides = [_FileLabels(file.owner, file.is_test, file.labels) for file in agreed.files]
        self._spelling = {label.casefold(): label for s in self._sides for label in s.labels}

    def mistakes(self) -> list[TableIssue]:
        return [*self._punctuated()] or [*self._other_words()][:1] or [*self._only_tested()][:1]

    def doubts(self) -> Iterator[str]:
        trained = [side for side in self._sides if not side.is_test]
        for a, b in combinations(trained, 2):
            if (
                min(len(a.labels), len(b.labels)) > 1
                and a.folded - b.folded
                and b.folded - a.folded
            ):
                yield (
                    f"the sites' classes differ: {a}, and {b}; "
                    "if these are other names for the same classes, rename them under labels"
                )
                break
        for label, count in self._counts.items():
            common = [other for other, many in self._counts.items() if count <= RARE * many]
            if meant := _likely_meant(label, common):
                yield (
                    f"the class {self._shown(label)!r} has only {count:,} of the rows; if it is "
                    f"meant to be {self._shown(meant)!r}, rename it under labels"
                )

    def too_rare(self, rare: Sequence[str], common: Sequence[str], min_rows: int) -> TableIssue:
        """For classes that no site may name. They are either misspelt, or must be declared."""
        cause = (
            f"the target '{self._target}' has {join_limited(map(repr, rare))} in fewer than "
            f"{min_rows} rows of each site, too few for a site to name a class to the others"
        )
        folded = [label.casefold() for label in common]
        meant = {label: _likely_meant(label.casefold(), folded) for label in rare}
        if names := {label: self._shown(usual) for label, usual in meant.items() if usual}:
            return TableIssue(f"{cause}; rename what is misspelt, {_ESCAPE}", {"labels": names})
        fix = {"levels": {self._target: ordered([*common, *rare])}}
        return TableIssue(f"{cause}; list all classes under data.levels", fix)

    def _shown(self, label: str) -> str:
        return self._spelling.get(label, label)

    def _finding(
        self, cause: str, sides: Sequence[_FileLabels], names: dict[str, str]
    ) -> TableIssue:
        shown = ", and ".join(map(str, {id(side): side for side in sides}.values()))
        example = json.dumps({sides[-1].labels[0]: sides[0].labels[0]}, ensure_ascii=False)
        advice = "rename them under labels" + ("" if names else f", as in labels: {example}")
        message = f"the target '{self._target}' {cause}: {shown}; {advice}, {_ESCAPE}"
        return TableIssue(message, {"labels": names} if names else {})

    def _side_with(self, *labels: str) -> _FileLabels:
        return max(self._sides, key=lambda side: len(side.folded & {*labels}))

    def _punctuated(self) -> Iterator[TableIssue]:
        """As `worn.` beside `worn`. Signs count, as in A+ and -1."""
        groups: dict[str, list[str]] = {}
        for label in self._counts:
            bare = label.strip("'\"`").rstrip(".,;:! ")
            groups.setdefault(re.sub(r"(?<=[^\W\d])[-_ ](?=[^\W\d])", "", bare), []).append(label)
        names: dict[str, str] = {}
        for labels in groups.values():
            usual = max(labels, key=lambda label: (self._counts[label], -len(label)))
            names |= {label: usual for label in labels if label != usual}
        if names:
            sides = [self._side_with(*names.values()), self._side_with(*names)]
            shown = {self._shown(label): self._shown(usual) for label, usual in names.items()}
            yield self._finding("spells a class in two ways", sides, shown)

    def _other_words(self) -> Iterator[TableIssue]:
        cause = "names its classes in two ways"
        for first, second in combinations(_YES_AND_NO, 2):
            if {*first, *second} != self._counts.keys():
                continue
            sides = [self._side_with(*first), self._side_with(*second)]
            # -1, 0 and 1 are three classes wherever one file has them all.
            if not (sides[0].is_numeric and len(sides[0].labels) > 2):
                pairs = zip(second, first, strict=True)
                yield self._finding(
                    cause, sides, {self._shown(a): self._shown(b) for a, b in pairs if a != b}
                )
        for a, b in combinations(self._sides, 2):
            words, numbers = (b, a) if a.is_numeric else (a, b)
            if numbers.is_numeric and not any(re.fullmatch(r"-?\d+", x) for x in words.labels):
                yield self._finding(cause, [words, numbers], {})

    def _only_tested(self) -> Iterator[TableIssue]:
        trained = [label for side in self._sides if not side.is_test for label in side.labels]
        learnt = _FileLabels("the other rows' file", False, ordered(trained))
        for side in self._sides if len(self._sides) < MOST_LABEL_SETS else ():
            if new := [label for label in side.labels if label.casefold() not in learnt.folded]:
                cause = f"has {join_limited(map(repr, new))} only in test rows"
                yield self._finding(
                    cause,
                    [
                        learnt,
                        _FileLabels(
                            side.owner, True, [*new, *(x for x in side.labels if x not in new)]
                        ),
                    ],
                    {},
                )
