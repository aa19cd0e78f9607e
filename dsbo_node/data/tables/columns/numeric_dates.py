"""This module finds the columns of plain numbers that may be dates.

A spreadsheet whose cells have lost their format saves 4 May 2024 as its day number, 45416, and many
databases write 20240504. Either could also be an amount, so only the user can tell. The more a
header speaks of a date, the less the values need to show.
"""

import re
from dataclasses import dataclass
from datetime import date

import numpy as np

from dsbo_node.config.table_files import DAY_NUMBERS
from dsbo_node.data.tables.columns.column_types import FEW_LEVELS, Numbers
from dsbo_node.data.tables.columns.identifiers import Header, classify_header, split_header
from dsbo_node.data.tables.columns.times import parse_moment

JOINED_DIGITS = "%Y%m%d"
ANY_DAY_NUMBERS = (10_000, 70_000)  # These are the years 1927 to 2091.
RECENT_DAY_NUMBERS = (29_000, 52_000)  # These are the years 1979 to 2042.

_DATE_HEADER = re.compile(
    r"(?<!to )\b(date|dob|born|dt|fecha|birth ?day)\b|datum\b|"
    r"(?<!candi|..man|..to )date$|ed (at|on)$"
)
_CODE_HEADER = re.compile(r"zip|post|plz|fips|code")


@dataclass(frozen=True)
class DateFormatGuess:
    """This says how a column's numbers would be read as dates.

    Attributes:
        form: The value for the column under `dates`.
        example: A sentence that gives one of the numbers with its date.
        is_named: Whether the header speaks of a date too. Only then may `init` choose the form.
    """

    form: str
    example: str
    is_named: bool


def find_numeric_dates(header: str, values: Numbers) -> DateFormatGuess | None:
    """Return how the numbers of a column with this header may be dates, or None if they are not."""
    if values[0] < ANY_DAY_NUMBERS[0]:  # This rules out most columns at once.
        return None
    words = split_header(header)
    is_named = bool(_DATE_HEADER.search(words))
    first, last = np.fmin.reduce(values), np.fmax.reduce(values)
    lowest, highest = ANY_DAY_NUMBERS if is_named else RECENT_DAY_NUMBERS
    are_day_numbers = lowest <= first and last <= highest
    if not (are_day_numbers or (_parse_joined_digits(first) and _parse_joined_digits(last))):
        return None

    distinct = np.unique(values[~np.isnan(values)])
    if not (is_named or (len(distinct) > FEW_LEVELS and _may_name_a_date(words))):
        return None
    if are_day_numbers:
        day = parse_moment(str(first), DAY_NUMBERS).date()
        example = f"{first:.10g} is a spreadsheet's {day}"
        return DateFormatGuess(DAY_NUMBERS, example, is_named)
    if all(map(_parse_joined_digits, distinct)):
        example = f"{first:.0f} is {_parse_joined_digits(first)}"
        return DateFormatGuess(JOINED_DIGITS, example, is_named)
    return None


def _may_name_a_date(words: str) -> bool:
    kind = classify_header(re.sub(r"\b(day|time)\b", "", words))
    return kind not in (Header.ID, Header.QUANTITY) and not _CODE_HEADER.search(words)


def _parse_joined_digits(number: float) -> date | None:
    if not 1900_01_01 <= number <= 2100_01_01 or number % 1:
        return None
    try:
        return parse_moment(f"{number:.0f}", JOINED_DIGITS).date()
    except ValueError:
        return None
