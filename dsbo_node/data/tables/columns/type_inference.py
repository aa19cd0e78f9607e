"""Whether a column holds numbers, times or categories, and what is meant where it mixes them.

A guess never decides a result: where the cells leave doubt, the column is refused with the fix.
"""

import re
from collections.abc import Callable

import numpy as np

from dsbo_node.data.tables.columns import time_columns
from dsbo_node.data.tables.columns.column_parser import ColumnParser, Mask, NotNumbersError
from dsbo_node.data.tables.columns.column_types import FEW_LEVELS as FEW_LEVELS
from dsbo_node.data.tables.issues import TableError

MOST_MARKERS = 3
_STARTS_LIKE_A_NUMBER = r"^[^\pL\d]*\d"
_WITH_A_MARK = r"^[^\pL\d]*\d[\d ]*,\d[\d.,]*\PL*$"  # such as 1,5 and $1,200
_WITH_THOUSANDS = r"[-+]?[1-9]\d{0,2}([.,]\d{3})+"


def holds_iso_times(cells: ColumnParser) -> bool:
    """Most cells are enough, so that a mistyped date is named."""
    return 2 * int(cells.texts.matching(time_columns.ISO).sum()) > int((~cells.missing).sum())


def looks_numeric(cells: ColumnParser) -> bool:
    """One such cell is enough: a typo or a decimal comma must not turn numbers into text."""
    return bool((cells.texts.matching(_STARTS_LIKE_A_NUMBER) & ~cells.missing).any())


def is_typed_as_category(cells: ColumnParser, max_levels: int) -> bool:
    """By a file that has types. Dates, fractions and many different numbers are none."""
    if cells.declared != "text" or cells.texts.matching(_WITH_A_MARK).any() or explain_dates(cells):
        return False
    numbers = np.where(cells.missing, np.nan, cells.parsed())
    distinct = np.unique(numbers[~np.isnan(numbers)])
    return len(distinct) <= max_levels and not (distinct % 1).any()


def explain(
    cells: ColumnParser,
    doubt: NotNumbersError,
    max_levels: int | None,
    file_uses_mark: Callable[[], bool],
) -> TableError:
    """The doubt with its likely fix. `max_levels` is None for a column that must be numbers."""
    wrong, others = doubt.wrong, cells.texts.distinct_in(doubt.wrong)
    numbers = np.unique(doubt.values[~np.isnan(doubt.values)])
    mark = "," if cells.decimal == "." else "."
    if (with_mark := wrong & ~np.isnan(cells.parsed(mark))).any():
        is_ambiguous = all(
            re.fullmatch(_WITH_THOUSANDS, t) for t in cells.texts.distinct_in(with_mark)
        )
        if is_ambiguous or file_uses_mark():
            return doubt
        advice = f"set decimal: '{mark}' if that is the file's decimal mark"
        return cells.error(with_mark, "is not a number", advice, decimal=mark)
    are_signs = not any(character.isalnum() for text in others for character in text)
    are_words = len(numbers) > FEW_LEVELS and all(_is_word(text) for text in others)
    if len(others) <= MOST_MARKERS and (are_signs or are_words):
        advice = "list it under missing if it stands for an unknown value"
        return cells.error(wrong, "is not a number", advice, missing=others)
    if max_levels is None:
        return doubt
    if as_dates := explain_dates(cells):
        return as_dates
    is_mostly_text = 2 * int(wrong.sum()) > int((~cells.missing).sum())
    if not is_mostly_text and (len(numbers) > FEW_LEVELS or wrong.sum() < 2 * len(others)):
        return doubt
    shown, what = wrong, "is text among numbers"
    if is_mostly_text:
        shown = cells.texts.matching(_STARTS_LIKE_A_NUMBER) & ~cells.missing
        what = "starts like a number, but other cells are text"
    if len(numbers) + len(others) > max_levels:
        advice = "remove units and signs from numbers, or list the column under ignore"
        return cells.error(shown, what, advice, ignore=[cells.name])
    return cells.error(shown, what, "list the column under categorical", categorical=[cells.name])


def explain_dates(cells: ColumnParser) -> TableError | None:
    """For dates in another form than ISO 8601's."""
    filled: Mask = ~cells.missing & ~cells.texts.matching(time_columns.ISO)
    texts = cells.texts.distinct_in(filled)
    forms = time_columns.fitting_formats(texts[:: len(texts) // 1000 + 1]) if texts else []
    if len(forms) > 1:
        choices = " or ".join(f'{{{cells.name}: "{form}"}}' for form in forms)
        return cells.error(
            filled, "is a date that can be read in two ways", f"set dates: {choices}"
        )
    if not forms:
        return None
    advice = "give its form under dates"
    return cells.error(filled, "is a date or time", advice, dates={cells.name: forms[0]})


def _is_word(text: str) -> bool:
    """Excel's errors, such as #DIV/0!, count too."""
    return text.startswith("#") or not any(map(str.isdigit, text))
