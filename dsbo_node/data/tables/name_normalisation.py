"""When two headers, or two categories, are the same."""

import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress


def key(name: str) -> str:
    """Headers match whatever their letter case and spacing."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).casefold().strip())


def spelling(level: str) -> str:
    """A category as it is shown: 1, 1.0 and +1 are one category."""
    level = " ".join(unicodedata.normalize("NFKC", level).split())
    whole = re.fullmatch(r"\+?(-?)0*(\d+)(?:[.,]0{1,2})?", level, re.ASCII)
    return whole[1] + whole[2] if whole else level


def ordered(levels: list[str]) -> list[str]:
    """One spelling for each category, whatever its letter case; numbers by value."""

    def rank(level: str) -> tuple[float, str]:
        return float(level) if re.fullmatch(r"-?\d+", level) else math.inf, level.casefold()

    return sorted({level.casefold(): level for level in sorted(levels)}.values(), key=rank)


def folded(level: str) -> str:
    """The same for all spellings of one category."""
    return spelling(level).casefold()


def marker_values(markers: Iterable[str]) -> list[float]:
    """A marker that is a number stands for it in any notation: -999 for -999.0 too."""
    values = []
    for marker in markers:
        with suppress(ValueError):
            values.append(float(marker.replace(",", ".")))
    return values
