"""This module finds one class that is spelt in two ways. Sites may also hold different classes."""

import difflib
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product

from dsbo_node.common.errors import join_limited
from dsbo_node.data.tables import yes_no
from dsbo_node.data.tables.name_normalisation import simplify_level, sort_levels
from dsbo_node.summaries.base import Count
from dsbo_node.summaries.table_disagreements import Disagreement, DisagreementKind
from dsbo_node.summaries.tables import MOST_LABEL_SETS, FileLabels, LabelCounts

# A class may be a misspelling if it has at most this share of the rows of one that looks alike.
RARE_SHARE = 0.02
# The further pairs may mean no and yes too, but not surely. Where two meet, the later is renamed.
_OPPOSITES = (*yes_no.PAIRS, ("negative", "positive"), ("neg", "pos"), ("f", "t"), ("-1", "1"))
_OR_DECLARE = "or, if they really are different classes, list all of them under data.levels"


def is_harmless_class(label: str) -> bool:
    """Say whether a class's name, such as `yes` or `3`, tells of nobody, however rare it is."""
    is_word = any(label.casefold() in pair for pair in _OPPOSITES)
    return is_word or bool(re.fullmatch(r"-?\d\d?", simplify_level(label)))


def count_labels(owner: str, rows_by_label: dict[str, int], is_test: bool = False) -> LabelCounts:
    """Return the summary of one file's labels. A label without training rows counts as one row."""
    counts = {label.casefold(): Count(max(rows, 1)) for label, rows in rows_by_label.items()}
    return LabelCounts(counts, (FileLabels(owner, is_test, tuple(sort_levels([*rows_by_label]))),))


class ClassComparison:
    """This compares the labels of all files. What is surely a mistake is a disagreement."""

    def __init__(self, labels: LabelCounts, target: str) -> None:
        self._target = target
        self._spelling = {x.casefold(): x for file in labels.files for x in file.labels}
        self._synonyms = yes_no.find_synonyms([*map(simplify_level, labels.counts)])
        self._files = labels.files
        self._counts = Counter[str]()
        for label, count in labels.counts.items():
            self._counts[self._fold(label)] += count.value

    def find_mistakes(self) -> list[Disagreement]:
        """Return the first mistake, if there is one. It would usually cause the others."""
        for find in (self._find_punctuation, self._find_other_words, self._find_untrained_classes):
            if mistake := next(find(), None):
                return [mistake]
        return []

    def find_warnings(self) -> Iterator[str]:
        """Yield a message for each thing that may be a mistake, but need not be."""
        trained = [file for file in self._files if not file.is_test and len(file.labels) > 1]
        for first, second in combinations(trained, 2):
            ours, theirs = self._fold_all(first), self._fold_all(second)
            if ours - theirs and theirs - ours:
                yield (
                    f"the sites' classes differ: {_describe(first)}, and {_describe(second)}; "
                    "if these are other names for the same classes, rename them under labels"
                )
                break
        largest = max(self._counts.values(), default=0)
        for label, count in self._counts.items():
            if count > RARE_SHARE * largest:
                continue
            common = [other for other, rows in self._counts.items() if count <= RARE_SHARE * rows]
            if meant := _find_meant_label(label, common):
                yield (
                    f"the class {self._spell(label)!r} has only {count:,} of the rows; if it is "
                    f"meant to be {self._spell(meant)!r}, rename it under labels"
                )

    def describe_rare_classes(
        self, rare: Sequence[str], common: Sequence[str], min_rows: int
    ) -> Disagreement:
        """Explain classes that no site may name. They are either misspelt, or must be declared."""
        disagreement = Disagreement(
            DisagreementKind.CLASSES,
            self._target,
            problem=(
                f"has {join_limited(map(repr, rare))} in fewer than {min_rows} rows of each site, "
                "too few for a site to name a class to the others"
            ),
            advice="list all classes under data.levels",
            data_settings={"levels": {self._target: sort_levels([*common, *rare])}},
        )
        folded = [label.casefold() for label in common]
        meant = {label: _find_meant_label(label.casefold(), folded) for label in rare}
        if names := {label: self._spell(usual) for label, usual in meant.items() if usual}:
            advice = f"rename what is misspelt, {_OR_DECLARE}"
            return replace(disagreement, advice=advice, data_settings={"labels": names})
        return disagreement

    def _fold(self, label: str) -> str:
        return self._synonyms.get(simplify_level(label), simplify_level(label))

    def _fold_all(self, file: FileLabels) -> set[str]:
        return set(map(self._fold, file.labels))

    def _spell(self, label: str) -> str:
        return self._spelling.get(label, label)

    def _find_file_with(self, *labels: str) -> FileLabels:
        return max(self._files, key=lambda file: len(self._fold_all(file) & {*labels}))

    def _describe_mistake(
        self, cause: str, usual: FileLabels, other: FileLabels, names: dict[str, str]
    ) -> Disagreement:
        """`names` maps the labels of the `other` file to the `usual` ones, if that is known."""
        files = ", and ".join(map(_describe, dict.fromkeys([usual, other])))
        advice = "rename them under labels"
        if not names:
            example = json.dumps({other.labels[0]: usual.labels[0]}, ensure_ascii=False)
            advice += f", as in labels: {example}"
        spelt = {self._spell(label): self._spell(meant) for label, meant in names.items()}
        return Disagreement(
            DisagreementKind.CLASSES,
            self._target,
            problem=f"{cause}: {files}",
            advice=f"{advice}, {_OR_DECLARE}",
            data_settings={"labels": spelt} if spelt else {},
        )

    def _find_punctuation(self) -> Iterator[Disagreement]:
        """Find such as `worn.` beside `worn`. Signs count, as in A+ and -1."""
        groups: dict[str, list[str]] = {}
        for label in self._counts:
            bare = label.strip("'\"`").rstrip(".,;:! ")
            groups.setdefault(re.sub(r"(?<=[^\W\d])[-_ ](?=[^\W\d])", "", bare), []).append(label)
        names: dict[str, str] = {}
        for labels in groups.values():
            meant = max(labels, key=lambda label: (self._counts[label], -len(label)))
            names |= {label: meant for label in labels if label != meant}
        if names:
            usual, other = self._find_file_with(*names.values()), self._find_file_with(*names)
            yield self._describe_mistake("spells a class in two ways", usual, other, names)

    def _find_other_words(self) -> Iterator[Disagreement]:
        """Find two pairs of opposites, or words beside numbers."""
        cause = "names its classes in two ways"
        for first, second in combinations(_OPPOSITES, 2):
            if {*first, *second} != self._counts.keys():
                continue
            usual, other = self._find_file_with(*first), self._find_file_with(*second)
            # -1, 0 and 1 are three classes wherever one file has them all.
            if not (_count_numbers(usual) == len(usual.labels) > 2):
                names = {a: b for a, b in zip(second, first, strict=True) if a != b}
                yield self._describe_mistake(cause, usual, other, names)
        worded = [file for file in self._files if file.labels and not _count_numbers(file)]
        numbered = [file for file in self._files if _count_numbers(file) == len(file.labels) > 0]
        for words, numbers in product(worded, numbered):
            if not yes_no.are_yes_or_no(self._fold_all(words) | self._fold_all(numbers)):
                yield self._describe_mistake(cause, words, numbers, {})

    def _find_untrained_classes(self) -> Iterator[Disagreement]:
        if len(self._files) >= MOST_LABEL_SETS:
            return  # The training file that has a class may be among those that were dropped.
        labels = [label for file in self._files if not file.is_test for label in file.labels]
        trained = FileLabels(
            "the other rows' file", is_test=False, labels=tuple(sort_levels(labels))
        )
        known = self._fold_all(trained)
        for file in self._files:
            new = [label for label in file.labels if self._fold(label) not in known]
            if new and known:
                cause = f"has {join_limited(map(repr, new))} only in test rows"
                new_first = replace(file, labels=tuple(dict.fromkeys([*new, *file.labels])))
                yield self._describe_mistake(cause, trained, new_first, {})


def _describe(file: FileLabels) -> str:
    return f"{file.owner} has {join_limited(map(repr, file.labels), 12)}"


def _count_numbers(file: FileLabels) -> int:
    return sum(bool(re.fullmatch(r"-?\d+", simplify_level(label))) for label in file.labels)


def _find_meant_label(label: str, common: Sequence[str]) -> str | None:
    """Return the common label of which this may be a misspelling. Numbered ones are all alike."""
    if label[-1:].isdigit():
        return None
    return next(iter(difflib.get_close_matches(label, common, n=1, cutoff=0.75)), None)
