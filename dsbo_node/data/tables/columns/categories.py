"""This module reads a column as categories, whose levels stay as the file spells them."""

import re
from collections.abc import Sequence

import numpy as np

from dsbo_node.data.tables.arrow_arrays import get_bytes
from dsbo_node.data.tables.columns.cells import Cells
from dsbo_node.data.tables.columns.column_types import CategoricalColumn, Mask
from dsbo_node.data.tables.name_normalisation import clean_level, match_levels, simplify_level
from dsbo_node.data.tables.yes_no import PAIRS

LONGEST_CATEGORY = 10_000  # This is in bytes.
MIN_SHARE_OF_NA = 0.05  # A rarer `NA` is more likely a gap than a level.

_YES = (*(yes for _, yes in PAIRS), "x")
_NO = tuple(no for no, _ in PAIRS)


def parse_categories(
    cells: Cells, known: Sequence[str] = (), allow_unknown: bool = False
) -> CategoricalColumn:
    """Return the column, with the spelling of the `known` levels for the texts that match them.

    A known level is never missing, even if it is called NA. If any levels are known, another one is
    refused unless `allow_unknown` is set.
    """
    _require_short_texts(cells)
    levels = [clean_level(text) for text in cells.texts.to_pylist()]
    is_missing = cells.is_missing
    if known:
        simple = set(map(simplify_level, known))
        is_missing = is_missing & np.array([simplify_level(each) not in simple for each in levels])
        positions = match_levels(levels, known)
        is_unknown = (positions < 0) & cells.is_filled
        if is_unknown.any() and not allow_unknown:
            advice = "fix the cell, add it there, or rename it under values"
            raise cells.build_error(is_unknown, "is not among data.levels", advice)
        for text in np.flatnonzero(positions >= 0):
            levels[text] = clean_level(known[positions[text]])
    code_of_text = np.where(is_missing, -1, np.arange(len(levels))).astype(np.int32)
    return CategoricalColumn(levels, code_of_text[cells.codes])


def has_too_many_levels(cells: Cells, max_levels: int) -> bool:
    """Say whether a column has more than `max_levels` levels, whatever their letter case."""
    if cells.is_filled.sum() <= max_levels:
        return False
    first_texts = cells.list_texts(cells.is_filled, limit=100 * max_levels)
    return len({clean_level(text).casefold() for text in first_texts}) > max_levels


def has_level_called_na(cells: Cells) -> bool:
    """Say whether `NA` is a code like the column's others, as it is beside `EU` and `APAC`."""
    if not cells.counts[cells.is_missing].any() or "na" in map(str.lower, cells.markers):
        return False
    if cells.count_rows(cells.match("^NA$")) < MIN_SHARE_OF_NA * len(cells.codes):
        return False
    others = cells.list_texts(cells.is_filled, limit=1000)
    codes = [text for text in others if re.fullmatch("[A-Z]{2}", text)]
    return bool(codes) and not {*codes} <= {"NO", "OK"}


def parse_flags(cells: Cells) -> Mask:
    """Return which rows say yes. An empty cell says no."""
    words = [simplify_level(text) for text in cells.texts.to_pylist()]
    if (wrong := cells.is_filled & ~np.isin(words, _YES + _NO)).any():
        raise cells.build_error(wrong, "is neither yes nor no", "write yes, no, 1, 0 or nothing")
    flags: Mask = (cells.is_filled & np.isin(words, _YES))[cells.codes]
    return flags


def _require_short_texts(cells: Cells) -> None:
    is_used = cells.counts > 0
    is_too_long = is_used & (np.diff(get_bytes(cells.texts)[0]) > LONGEST_CATEGORY)
    if is_too_long.any():
        cause = f"passes the limit of {LONGEST_CATEGORY:,} bytes for a category"
        raise cells.build_error(is_too_long, cause, "ignore the column", ignore=[cells.name])
