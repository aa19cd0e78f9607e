"""This module takes the numbers out of a summary, and puts all sites' totals back in.

The numbers are the fields of each `Sum` in it, and the value of each `Maximum`. What remains is the
skeleton: the same summary with zeros. It travels as it is, and is joined in the usual way.

Sites may differ in which numbers they have, as where only one has test rows. They can add their
words only under one layout, which lists the numbers of all of them.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields
from enum import Enum, auto
from functools import cache
from itertools import chain
from typing import Any, NamedTuple, get_args, get_type_hints

import numpy as np

from dsbo_node.masking import fixed_point
from dsbo_node.masking.fixed_point import Numbers
from dsbo_node.masking.maxima import read_maxima, spread_over_grid
from dsbo_node.masking.pending_sums import Summand, count_words
from dsbo_node.summaries.base import Sum, Summary, SummaryT
from dsbo_node.summaries.encoding import (
    LONG_INTEGER,
    Float32Array,
    FloatArray,
    IntArray,
    encode_summary,
)
from dsbo_node.summaries.mask_keys import FEWEST_MASKED_SITES
from dsbo_node.summaries.maximum import Maximum

Path = tuple[str, ...]  # These are the fields and keys that lead to a value.


class NumberKind(Enum):
    """A field's annotation gives its kind, so that it is the same at every site."""

    INTEGER = auto()
    LONG_INTEGER = auto()
    FLOAT = auto()
    FLOAT32_ARRAY = auto()
    FLOAT64_ARRAY = auto()
    MAXIMUM = auto()


class LayoutEntry(NamedTuple):
    """This is the place of one field's numbers in a layout."""

    kind: NumberKind
    size: int


Layout = dict[Path, LayoutEntry]

_KINDS_BY_ANNOTATION = (
    (LONG_INTEGER, NumberKind.LONG_INTEGER),
    (IntArray, NumberKind.INTEGER),
    (Float32Array, NumberKind.FLOAT32_ARRAY),
    (FloatArray, NumberKind.FLOAT64_ARRAY),
    (int, NumberKind.INTEGER),
    (float, NumberKind.FLOAT),
)


def _walk_annotation(annotation: Any) -> Iterator[Any]:
    yield annotation
    for inner in get_args(annotation):
        yield from _walk_annotation(inner)


@cache
def _list_parts(summary_type: type) -> dict[str, NumberKind | None]:
    """Return the fields that are numbers with their kinds, and with None those that hold some."""
    if summary_type is Maximum:
        return {"value": NumberKind.MAXIMUM}
    annotations = get_type_hints(summary_type, include_extras=True)
    parts: dict[str, NumberKind | None] = {}
    for field in fields(summary_type):
        inner = list(_walk_annotation(annotations[field.name]))
        if any(map(holds_numbers, inner)):
            parts[field.name] = None
        elif issubclass(summary_type, Sum):
            parts[field.name] = next(kind for each, kind in _KINDS_BY_ANNOTATION if each in inner)
    return parts


def holds_numbers(annotation: Any) -> bool:
    """Say whether this is a type of summary that has anything to mask."""
    is_summary = isinstance(annotation, type) and issubclass(annotation, Summary)
    return is_summary and bool(_list_parts(annotation))


def is_masked_among(summary: Summary, sites: int) -> bool:
    """Say whether so many sites mask this summary when they join it."""
    return sites >= FEWEST_MASKED_SITES and holds_numbers(type(summary))


def _replace_numbers(value: Any, change: Callable[[Path, NumberKind, Any], Any], path: Path) -> Any:
    """Return a copy of a summary, or of a dict of them, in which `change` has given each number."""
    if isinstance(value, dict):
        return {key: _replace_numbers(each, change, (*path, key)) for key, each in value.items()}
    content = dict(vars(value))
    summary_type: type = type(value)
    for name, kind in _list_parts(summary_type).items():
        if (part := content[name]) is not None:
            place = (*path, name)
            content[name] = (
                change(place, kind, part) if kind else _replace_numbers(part, change, place)
            )
    return summary_type(**content)


class SummaryNumbers:
    """These are the numbers of one summary.

    Attributes:
        skeleton: The summary with zeros in their place.
        layout: The kind and size of each, by its path.
    """

    def __init__(self, summary: Summary) -> None:
        self.layout: Layout = {}
        self._values: dict[Path, Any] = {}
        self.skeleton = _replace_numbers(summary, self._take, ())

    def _take(self, path: Path, kind: NumberKind, value: Any) -> Any:
        is_sequence = isinstance(value, tuple | np.ndarray)
        self._values[path] = value if is_sequence else (value,)
        self.layout[path] = LayoutEntry(kind, len(self._values[path]))
        if isinstance(value, np.ndarray):
            return np.zeros_like(value)
        zero = 0.0 if kind in (NumberKind.FLOAT, NumberKind.MAXIMUM) else 0
        return (zero,) * len(value) if is_sequence else zero

    def to_summands(self, layout: Layout) -> list[Summand]:
        """Return the numbers in a layout that covers their own. Those that are lacking are zero."""
        summands = []
        for kind, paths in _group_paths(layout):
            pieces = [self._values.get(path, (0,) * layout[path].size) for path in paths]
            summands.append(_make_summand(kind, pieces))
        return summands


def _group_paths(layout: Layout) -> list[tuple[NumberKind, list[Path]]]:
    """Return the paths of each summand. An array of floats is one by itself, for its own format."""
    arrays, others = [], defaultdict(list)
    for path, (kind, _) in sorted(layout.items()):
        if kind in (NumberKind.FLOAT32_ARRAY, NumberKind.FLOAT64_ARRAY):
            arrays.append((kind, [path]))
        else:
            others[kind].append(path)
    return [*others.items(), *arrays]


def _make_summand(kind: NumberKind, pieces: Sequence[Any]) -> Summand:
    if kind is NumberKind.LONG_INTEGER:
        return Summand(np.array(list(chain(*pieces)), object), fixed_point.LONG_INTEGERS)
    if kind is NumberKind.INTEGER:
        values = np.concatenate([np.asarray(piece, np.int64) for piece in pieces])
        return Summand(values, fixed_point.COUNTS)
    values = np.concatenate(pieces, dtype=np.float64)
    if kind is NumberKind.MAXIMUM:
        return Summand(spread_over_grid(values), fixed_point.COUNTS)
    if kind is NumberKind.FLOAT:
        return Summand(values, fixed_point.FULL)
    item_bytes = 4 if kind is NumberKind.FLOAT32_ARRAY else 8
    return Summand(values, fixed_point.choose_array_format(len(values), item_bytes))


def count_sent_bytes(summary: Summary, sites: int) -> int:
    """Return the size of a summary on its way between two of so many sites."""
    if not is_masked_among(summary, sites):
        return len(encode_summary(summary))
    numbers = SummaryNumbers(summary)
    summands = numbers.to_summands(numbers.layout)
    words = count_words([(each.format, len(each.values)) for each in summands])
    return words * fixed_point.WORD_BYTES + len(encode_summary(numbers.skeleton))


def digest_layout(layout: Mapping[Path, LayoutEntry]) -> bytes:
    listed = sorted((path, slot.kind.value, slot.size) for path, slot in layout.items())
    return hashlib.sha256(repr(listed).encode()).digest()


def fill_in_totals(skeleton: SummaryT, layout: Layout, totals: Sequence[Numbers]) -> SummaryT:
    """Return the skeleton with the totals of the layout's summands in place of its zeros."""
    by_path = {}
    for (kind, paths), total in zip(_group_paths(layout), totals, strict=True):
        values = read_maxima(total) if kind is NumberKind.MAXIMUM else total
        start = 0
        for path in paths:
            by_path[path] = values[start : (start := start + layout[path].size)]

    def fill(path: Path, kind: NumberKind, zero: Any) -> Any:
        if isinstance(zero, np.ndarray):
            return by_path[path].astype(zero.dtype)
        values = by_path[path].tolist()
        return tuple(values) if isinstance(zero, tuple) else values[0]

    filled: SummaryT = _replace_numbers(skeleton, fill, ())
    return filled
