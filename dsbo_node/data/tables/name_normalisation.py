"""This module decides when two headers, or two levels of a category, are the same.

Letter case and spacing never matter. Some levels are also synonyms: `1` and `1.0`, or `yes` and
`true`. Synonyms are one level, unless a file or a model shows that they are different codes, by
having both `250` and `250.0`.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from dsbo_node.data.tables.yes_no import find_level_positions

_SPACING = re.compile(r"[\s_]+")
_WHOLE_NUMBER = re.compile(r"\+?(-?)0*(\d+)(?:[.,]0{1,2})?", re.ASCII)


def normalise_name(name: str) -> str:
    """Return the form of a header under which tables and settings look up its column."""
    return _SPACING.sub("_", unicodedata.normalize("NFKC", name).casefold().strip())


def clean_level(level: str) -> str:
    """Return a level as it is shown, in Unicode's normal form and with single spaces."""
    return " ".join(unicodedata.normalize("NFKC", level).split())


def simplify_level(level: str) -> str:
    """Return a level in lower case, and a whole number such as `01` or `1.0` in its plain form."""
    level = clean_level(level)
    whole = _WHOLE_NUMBER.fullmatch(level)
    return whole[1] + whole[2] if whole else level.casefold()


def sort_levels(levels: Iterable[str]) -> list[str]:
    """Sort the levels, whole numbers by value, and keep one letter case of each."""

    def rank(level: str) -> tuple[float, str]:
        whole = _WHOLE_NUMBER.fullmatch(level)
        return float(whole[1] + whole[2]) if whole else math.inf, level.casefold()

    return sorted({level.casefold(): level for level in sorted(levels)}.values(), key=rank)


def has_look_alike_codes(levels: Iterable[str]) -> bool:
    """Say whether one file's levels write a number in two ways, which makes those two codes."""
    distinct = {level.casefold() for level in levels}
    return len({simplify_level(level) for level in distinct}) < len(distinct)


def unify_levels(levels: Iterable[str], keep_look_alike_codes: bool) -> list[str]:
    """Return the sorted levels of several files, with one spelling for each whole number.

    Args:
        levels: The union of the files' levels.
        keep_look_alike_codes: Whether `has_look_alike_codes` holds for any one of the files.
    """
    distinct = sort_levels(levels)
    if keep_look_alike_codes:
        return distinct
    # Exports add decimals and lose leading zeros, so `01` is preferred to `1`, and `1` to `1.0`.
    preferred = sorted(distinct, key=lambda level: (not level.isdigit(), -len(level)))
    return sort_levels({simplify_level(level): level for level in reversed(preferred)}.values())


def match_levels(levels: Iterable[str], known: Sequence[str]) -> NDArray[np.int64]:
    """Return the position of each level among the `known` ones, or -1.

    A level that is not known itself matches another way to write its number, if exactly one is
    known, or another word for yes or no.
    """
    exact = find_level_positions([clean_level(level) for level in known])
    counts = Counter(map(simplify_level, exact))
    synonyms = {
        simplify_level(level): position
        for level, position in exact.items()
        if counts[simplify_level(level)] == 1
    }
    positions = []
    for level in levels:
        position = exact.get(clean_level(level).casefold())
        positions.append(synonyms.get(simplify_level(level), -1) if position is None else position)
    return np.array(positions, np.int64)


def parse_numeric_markers(markers: Iterable[str]) -> list[float]:
    """Return the markers of missing values that are numbers, so that -999 also matches -999.0."""
    values = []
    for marker in markers:
        with suppress(ValueError):
            values.append(float(marker.replace(",", ".")))
    return values
