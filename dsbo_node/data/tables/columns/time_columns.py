"""Dates and times of day, which a model gets as a trend and as their places in the calendar."""

import re
from collections.abc import Sequence
from datetime import datetime, time

import numpy as np

from dsbo_node.data.tables.columns.column_types import CYCLES as CYCLES
from dsbo_node.data.tables.columns.column_types import DAY as DAY
from dsbo_node.data.tables.columns.column_types import TimeColumn as TimeColumn
from dsbo_node.data.tables.columns.column_types import find_cycle_positions

place_in = find_cycle_positions

ISO = r"^(\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?|\d\d?:\d\d(:\d\d(\.\d+)?)?)$"
# To suggest. Day and month come in both orders, so a column that fits two is not guessed at.
_DATES = [
    *(
        mark.join([*order, year])
        for mark in "/.-"
        for order in (("%d", "%m"), ("%m", "%d"))
        for year in ("%Y", "%y")
    ),
    *("%Y/%m/%d", "%Y-%m-%d", "%Y-%m"),
    *("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
]
_CLOCKS = ["%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p"]
_FORMATS = [*_DATES, *(f"{day} {clock}" for day in _DATES for clock in _CLOCKS), *_CLOCKS[2:]]
_EPOCH = datetime(1970, 1, 1)


def has_date(text: str, form: str | None) -> bool:
    return bool(re.search("%[YymdbBjcx]", form) if form else re.match(r"\d{4}-", text))


def seconds_of(text: str, form: str | None) -> float:
    """By a `strptime` format, or else ISO 8601. NaN if the text is not of that form."""
    try:
        if form:
            moment = datetime.strptime(text, form)
        elif has_date(text, None):
            moment = datetime.fromisoformat(text.removesuffix(" UTC"))
        else:
            moment = datetime.combine(
                _EPOCH, time.fromisoformat(text.zfill(len(text) + (text[1:2] == ":")))
            )
    except ValueError:
        return np.nan
    seconds = (moment.replace(tzinfo=None) - _EPOCH).total_seconds()
    return seconds if has_date(text, form) else seconds % DAY


def fitting_formats(texts: Sequence[str]) -> list[str]:
    return [form for form in _FORMATS if not any(np.isnan(seconds_of(t, form)) for t in texts)]
