"""This module parses dates and times of day, in their usual spellings or in a given form."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from dsbo_node.config.table_files import DAY_NUMBERS
from dsbo_node.data.tables.arrow_arrays import from_numpy, from_texts, join_chunks, to_numpy
from dsbo_node.data.tables.columns.cells import Cells
from dsbo_node.data.tables.columns.column_types import DAY, Mask, Numbers, TimeColumn

AGE_OF_HISTORY = (
    30  # No column has both dates that are so many years old, and plans for the future.
)

_DAY_ZERO = datetime(1899, 12, 30)  # Spreadsheets count their days from here.
_TICKS_IN_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_NAMES_OF_UTC = ("UTC", "ETC/UTC", "GMT", "Z", "+00:00")
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?|\d\d?:\d\d(:\d\d(\.\d+)?)?")
_MONTH_NAME = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# Only a column in which one of the first texts matches this is parsed as times.
_SIGN_OF_A_TIME = re.compile(
    rf"\d:\d\d|\d[-/.年] ?\d\d?[-/.月] ?\d|^\d{{4}}[-/]\d\d$|^\d\d?/\d{{4}}$|{_MONTH_NAME}\W*\d",
    re.IGNORECASE,
)
_DATE_AND_CLOCK = (
    r"(?i)^(?P<date>.*?)(?:(?:^|[T:_]|,?\s+(?:at\s+)?)"
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"(?:[\s\x{202f}]*(?P<half>[ap])\.?m\.?)?\s*(?:(?P<utc>Z|UTC|GMT)|[A-Z]{1,3}T)?"
    r"(?:(?P<offset_hours>[-+]\d\d?):?(?P<offset_minutes>\d\d)?)?)?$"
)
# These turn a date into lower-case words and numbers, with one space between them.
_TIDYING = (
    (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|\bof\b", ""),
    (r"(\d)(?:st|nd|rd|th)\b", r"\1"),
    (r"(\d)([a-z])", r"\1 \2"),
    (r"([a-z])(\d)", r"\1 \2"),
    (r"\bsept\b", "sep"),
    (r"[^a-z0-9]+", " "),
)
_DAY, _MONTH, _NAMED_MONTH = r"(?P<day>\d\d?)", r"(?P<month>\d\d?)", f"(?P<month>{_MONTH_NAME})"
_YEAR, _FULL_YEAR, _NO_DAY = r"(?P<year>\d{4}|\d\d)", r"(?P<year>\d{4})", "(?P<day>)"
# Each layout has the `strptime` code of its month.
_CLEAR_LAYOUTS = (
    (f"{_FULL_YEAR} {_MONTH} {_DAY}", "%m"),
    (f"{_FULL_YEAR} {_MONTH}{_NO_DAY}", "%m"),
    (f"{_NO_DAY}{_MONTH} {_FULL_YEAR}", "%m"),
    (f"{_FULL_YEAR} {_NAMED_MONTH} {_DAY}", "%b"),
    (f"{_DAY} {_NAMED_MONTH} {_YEAR}", "%b"),
    (f"{_NAMED_MONTH} {_DAY} {_YEAR}", "%b"),
    (f"{_NO_DAY}{_NAMED_MONTH} {_FULL_YEAR}", "%b"),
)
DAY_FIRST, MONTH_FIRST = "day", "month"
_LAYOUTS_BY_ORDER = {DAY_FIRST: f"{_DAY} {_MONTH} {_YEAR}", MONTH_FIRST: f"{_MONTH} {_DAY} {_YEAR}"}


@dataclass(frozen=True)
class _Clocks:
    """These are texts' times of day in seconds, and their zones' offsets, or NaN without a zone."""

    seconds: Numbers
    offsets: Numbers


class WrittenTimes:
    """This finds which of a column's texts are dates or times, and parses them.

    Args:
        form: The column's form under `dates`. Without one, the usual spellings are recognised.
        latest_year: The latest year that two digits can stand for.
    """

    def __init__(self, cells: Cells, form: str | None, latest_year: int) -> None:
        self._cells = cells
        self._latest_year = latest_year
        self.short_years: set[int] = set()  # These are the years that were written with two digits.
        texts = cells.texts if form is None else self._rewrite_as_iso(form)
        parts = compute.extract_regex(texts, _DATE_AND_CLOCK)
        self._clocks = _parse_clocks(parts)

        dates = _get_group(parts, "date").dictionary_encode()
        self._date_of_text = to_numpy(dates.indices)
        self._dates = _tidy_dates(dates.dictionary)
        self.has_date = to_numpy(compute.binary_length(dates.dictionary))[self._date_of_text] > 0
        self._clear_dates = np.fmax.reduce([self._parse_dates(*each) for each in _CLEAR_LAYOUTS])
        self._dates_by_order = {
            order: self._parse_dates(layout, "%m") for order, layout in _LAYOUTS_BY_ORDER.items()
        }

    @cached_property
    def is_time(self) -> Mask:
        """Which texts are dates or times, under either order of day and month."""
        either = np.fmax(self._find_seconds(DAY_FIRST), self._find_seconds(MONTH_FIRST))
        return ~np.isnan(either) & self._cells.is_known

    @cached_property
    def needs_order(self) -> Mask:
        """Which texts mean something else, or nothing, if day and month change places."""
        differs: Mask = self._find_seconds(DAY_FIRST) != self._find_seconds(MONTH_FIRST)
        return self.is_time & differs

    @cached_property
    def proven_order(self) -> str | None:
        """The order under which more of the cells are dates, if there is one."""
        day_first, month_first = (
            self._cells.count_rows(self.is_time & ~np.isnan(self._find_seconds(order)))
            for order in (DAY_FIRST, MONTH_FIRST)
        )
        if day_first == month_first:
            return None
        return DAY_FIRST if day_first > month_first else MONTH_FIRST

    def may_start_with_years(self) -> bool:
        """Say whether dates such as `21-03-15` vary as years, months and days would."""
        parts = compute.extract_regex(self._dates, r"^(?P<first>\d\d) \d\d? (?P<last>\d\d?)$")
        first, last = (np.unique(_get_numbers(parts.drop_null(), end)) for end in ("first", "last"))
        if len(last) < 10 or last[0] < 1 or last[-1] > 31:
            return False
        # Months would vary little too, and so would the first days of months.
        return bool(first[0] > 12 and 2 * len(first) <= len(last))

    def parse(self, order: str, timezone: str | None, expected: str) -> TimeColumn:
        """Return the column, or refuse a cell that is not what is `expected`."""
        cells = self._cells
        seconds = np.where(cells.is_known, self._find_seconds(order), np.nan)
        has_date = bool(self.has_date[self.is_time].any())
        if (wrong := cells.is_known & (np.isnan(seconds) | (self.has_date != has_date))).any():
            advice = "fix the cell, list it under missing, or give the column's form under dates"
            raise cells.build_error(wrong, f"is not {expected}", advice)

        offsets = self._clocks.offsets
        seconds = _blank_markers(seconds, cells.markers)
        has_zone = ~np.isnan(offsets + seconds)
        if timezone:
            seconds[has_zone] = _to_local_clock((seconds - offsets)[has_zone], timezone)
        is_utc = not timezone and has_zone.any() and not offsets[has_zone].any()
        if not has_date:
            seconds %= DAY
        return TimeColumn(seconds[cells.codes], has_date, bool(is_utc))

    def _find_seconds(self, order: str) -> Numbers:
        """Return each text's seconds on its own clock, or NaN if it is no time."""
        dates = np.fmax(self._clear_dates, self._dates_by_order[order])[self._date_of_text]
        clocks = self._clocks.seconds
        has_clock = clocks != -1
        without_date = np.where(has_clock, clocks, np.nan)
        with_date = (dates * 1e6 + np.round(np.where(has_clock, clocks, 0) * 1e6)) / 1e6
        return np.where(self.has_date, with_date, without_date)

    def _parse_dates(self, layout: str, month_code: str) -> Numbers:
        """Return the start of each distinct date that has this layout, and NaN for the others."""
        seconds = np.full(len(self._dates), np.nan)
        parts = compute.extract_regex(self._dates, f"^{layout}$")
        fits = to_numpy(parts.is_valid())
        if not fits.any():
            return seconds
        parts = parts.drop_null()
        days = np.nan_to_num(_get_numbers(parts, "day"), nan=1).astype(np.int64)
        years = _get_numbers(parts, "year").astype(np.int64)
        is_short = to_numpy(compute.binary_length(_get_group(parts, "year"))) == 2
        years = np.where(is_short, self._add_century(years), years)

        year_texts, day_texts = (from_numpy(each).cast(pa.string()) for each in (years, days))
        space = from_texts([" "])[0]
        joined = compute.binary_join_element_wise(
            year_texts, _get_group(parts, "month"), day_texts, space
        )
        moments = compute.strptime(joined, f"%Y {month_code} %d", "s", error_is_null=True)
        # Arrow reads February 30 as a day in March.
        exists = to_numpy(compute.day(moments), null=-1) == days
        seconds[fits] = np.where(exists, to_numpy(moments.cast(pa.int64())), np.nan)

        is_used = np.isin(np.flatnonzero(fits), self._date_of_text[self._cells.is_known])
        self.short_years.update(years[is_short & exists & is_used].tolist())
        return seconds

    def _add_century(self, years: Any) -> Any:
        return self._latest_year - (self._latest_year - years) % 100

    def _rewrite_as_iso(self, form: str) -> Any:
        """Return the texts in ISO 8601, or empty where they do not have the form.

        Python parses them, since Arrow's `strptime` lacks some of its codes. Texts that are in ISO
        8601 already stay, as a spreadsheet's own dates do beside those that were typed as text.
        """
        has_date = form == DAY_NUMBERS or re.search("%[YymdbBjcx]", form)
        rewritten = []
        for text, is_known in zip(self._cells.texts.to_pylist(), self._cells.is_known, strict=True):
            iso = text if _ISO.fullmatch(text) else ""
            with suppress(ValueError, OverflowError):
                moment = parse_moment(text, form)
                if "%y" in form and is_known:
                    moment = moment.replace(year=self._add_century(moment.year))
                    self.short_years.add(moment.year)
                iso = moment.isoformat() if has_date else moment.timetz().isoformat()
            rewritten.append(iso)
        return from_texts(rewritten)


def parse_moment(text: str, form: str) -> datetime:
    """Read a text in one of the forms that `dates` takes, or raise `ValueError`."""
    if form == DAY_NUMBERS:
        return _DAY_ZERO + timedelta(seconds=round(float(text.replace(",", ".")) * DAY))
    return datetime.strptime(text, form)


def may_hold_times(cells: Cells) -> bool:
    """Say cheaply whether a column is worth parsing as times."""
    return any(_SIGN_OF_A_TIME.search(text[:80]) for text in cells.list_texts(cells.is_known, 20))


def is_century_unclear(ages: Sequence[int]) -> bool:
    """Say whether years that two digits have put so far back could as well be in the near future.

    1935 could be 2035, unless years from the middle of the last hundred show that it is history.
    """
    return any(age >= 70 for age in ages) and not any(AGE_OF_HISTORY <= age < 70 for age in ages)


def find_order_of_form(form: str) -> str | None:
    """Return whether a form under `dates` starts with the day or with the month, if with either."""
    return {"%d": DAY_FIRST, "%m": MONTH_FIRST}.get(form[:2])


def suggest_form(text: str, order: str) -> str:
    """Return the form under `dates` of a text such as `3/4/2031 14:30`, in this order."""
    codes = ["%d", "%m"] if order == DAY_FIRST else ["%m", "%d"]
    has_half = re.search(r"(?i)[ap]m\b", text)
    has_full_year = re.match(r"\D*\d+\D+\d+\D+\d{4}", text)
    codes += ["%Y" if has_full_year else "%y", "%I" if has_half else "%H", "%M", "%S", "%f"]
    remaining = iter(codes)
    return re.sub(r"(?i)[ap]m\b", "%p", re.sub(r"\d+", lambda _: next(remaining, ""), text))


def cast_iso_times(cells: Cells) -> Any:
    """Return the rows as timestamps if all are in ISO 8601, without a zone or in UTC, or else None.

    This is a shortcut for the usual case, many times quicker than `WrittenTimes`.
    """
    texts = cells.select(cells.is_filled)
    is_utc = compute.all(compute.ends_with(texts, "Z")).as_py()
    kind = pa.timestamp("us", "UTC" if is_utc else None)
    try:
        texts[:100].cast(kind)  # Arrow goes on to the end of an array after an error.
        moments = texts.cast(kind)
    except pa.ArrowInvalid:
        return None
    positions = np.where(cells.is_filled, np.cumsum(cells.is_filled) - 1, len(texts))
    with_null = pa.concat_arrays([moments, pa.nulls(1, kind)])
    return with_null.take(from_numpy(positions[cells.codes]))


def convert_typed_times(array: Any, markers: Iterable[str], timezone: str | None) -> TimeColumn:
    """Return a column that its file stores as dates, times or timestamps."""
    array = join_chunks(array)
    if pa.types.is_time(array.type):
        return TimeColumn(count_seconds(array.cast(pa.time64("ns"))), has_date=False)
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    zone = array.type.tz
    if zone and timezone:
        array = array.cast(pa.timestamp(array.type.unit, timezone))
    seconds = _blank_markers(count_seconds(compute.local_timestamp(array)), markers)
    is_utc = not timezone and str(zone).upper() in _NAMES_OF_UTC
    return TimeColumn(seconds, has_date=True, is_utc=is_utc)


def count_seconds(array: Any) -> Numbers:
    """Return an Arrow array of timestamps, times or durations in seconds."""
    ticks: Numbers = to_numpy(array.cast(pa.int64()).cast(pa.float64(), safe=False), null=np.nan)
    return ticks / _TICKS_IN_A_SECOND[array.type.unit]


def _blank_markers(seconds: Numbers, markers: Iterable[str]) -> Numbers:
    """Make the moments missing that a marker gives in ISO 8601, however the cells write them."""
    for marker in filter(_ISO.fullmatch, markers):
        with suppress(ValueError):
            moment = datetime.fromisoformat(marker).replace(tzinfo=None)
            is_marker = seconds == (moment - datetime(1970, 1, 1)).total_seconds()
            seconds = np.where(is_marker, np.nan, seconds)
    return seconds


def _to_local_clock(utc_seconds: Numbers, timezone: str) -> Numbers:
    ticks = from_numpy(np.round(utc_seconds * 1e6).astype(np.int64))
    return count_seconds(compute.local_timestamp(ticks.cast(pa.timestamp("us", timezone))))


def _tidy_dates(dates: Any) -> Any:
    dates = compute.ascii_lower(dates)
    for pattern, replacement in _TIDYING:
        dates = compute.replace_substring_regex(dates, pattern, replacement)
    return compute.ascii_trim_whitespace(dates)


def _parse_clocks(parts: Any) -> _Clocks:
    """Read the clocks from `_DATE_AND_CLOCK`. A text without one gets -1, and a wrong one NaN."""
    hours, minutes = _get_numbers(parts, "hour"), _get_numbers(parts, "minute")
    seconds = np.nan_to_num(_get_numbers(parts, "second"))
    half = _get_group(parts, "half")
    has_half = to_numpy(compute.binary_length(half)) > 0
    is_afternoon = to_numpy(compute.starts_with(compute.ascii_lower(half), "p"))
    is_valid = (hours < np.where(has_half, 13, 24)) & (minutes < 60) & (seconds < 60)
    hours = np.where(has_half, hours % 12 + 12 * is_afternoon, hours)
    clocks = np.where(is_valid, 3600 * hours + 60 * minutes + seconds, np.nan)

    offset_hours = _get_numbers(parts, "offset_hours")
    offset_minutes = np.copysign(np.nan_to_num(_get_numbers(parts, "offset_minutes")), offset_hours)
    offsets = 3600 * offset_hours + 60 * offset_minutes
    says_utc = to_numpy(compute.binary_length(_get_group(parts, "utc"))) > 0
    offsets[says_utc & np.isnan(offsets)] = 0
    return _Clocks(np.where(np.isnan(hours), -1, clocks), offsets)


def _get_group(parts: Any, name: str) -> Any:
    """Return a group of `extract_regex`, which is empty where it or the whole has not matched."""
    return compute.struct_field(parts, name).fill_null(from_texts([""])[0])


def _get_numbers(parts: Any, name: str) -> Numbers:
    """Return a group of digits as numbers, with NaN where it is empty."""
    group = _get_group(parts, name)
    is_filled = to_numpy(compute.binary_length(group)) > 0
    digits = compute.replace_substring(group.filter(from_numpy(is_filled)), ",", ".")
    numbers = np.full(len(group), np.nan)
    numbers[is_filled] = to_numpy(digits.cast(pa.float64()))
    return numbers
