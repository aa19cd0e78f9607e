"""Reads one column's cells as numbers, times or categories, and says where it cannot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from dsbo_node.config.data import Dialect
from dsbo_node.data.tables.columns import time_columns
from dsbo_node.data.tables.columns.column_types import CategoricalColumn as CategoricalColumn
from dsbo_node.data.tables.columns.column_types import TimeColumn, list_common_levels
from dsbo_node.data.tables.issues import TableError
from dsbo_node.data.tables.name_normalisation import folded, marker_values, spelling

common_levels = list_common_levels
Mask = NDArray[np.bool_]

LONGEST_CATEGORY = 10_000  # bytes
BUILT_IN_MARKERS = ["", "na", "n/a", "#n/a", "nan", "null", "<na>"]
_NUMBER = r"^[-+]?(\d+D?\d*|D\d+)([eE][-+]?\d+)?$"
_IN_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


@dataclass(frozen=True)
class DistinctTexts:
    """A column's different texts, and which one each row has. Each is judged only once."""

    values: Any  # an Arrow array
    codes: NDArray[np.int32]

    def matching(self, pattern: str) -> Mask:
        """For each row."""
        return _mask(compute.match_substring_regex(self.values, pattern))[self.codes]

    def equal_to(self, text: str) -> Mask:
        return _mask(compute.is_in(self.values, pa.array([text, f"\ufeff{text}"])))[self.codes]

    def distinct_in(self, rows: Mask) -> list[str]:
        found: list[str] = self.values.take(np.unique(self.codes[rows])).to_pylist()
        return found


class ColumnParser:
    """One column of a file. `numbers` are its rows' numbers, for messages."""

    def __init__(
        self,
        path: str,
        name: str,
        array: Any,
        declared: str | None,
        numbers: NDArray[np.int64],
        dialect: Dialect,
    ) -> None:
        self._path, self._numbers, self._array = path, numbers, array
        self.name, self.declared = name, declared
        self.decimal, self._markers = dialect.decimal or ".", dialect.missing_everywhere
        kind = self._array.type
        self.is_typed = pa.types.is_integer(kind) or pa.types.is_floating(kind)
        self.is_temporal = pa.types.is_temporal(kind)
        self.is_quantity = self.is_typed or pa.types.is_duration(kind)

    def describe(self, wrong: Mask) -> str:
        """The first wrong cell."""
        row = int(wrong.argmax())
        value = str(self.texts.values[self.texts.codes[row]])[:40]
        return f"{self._path}, row {self._numbers[row]}, column '{self.name}': {value!r}"

    def error(self, wrong: Mask, cause: str, advice: str, **fix: Any) -> TableError:
        """Build the error that names the first wrong cell, its `cause`, and what to do about it."""
        count = int(wrong.sum())
        more = f" ({count:,} such cells)" if count > 1 else ""
        return TableError.of(f"{self.describe(wrong)} {cause}{more}; {advice}", **fix)

    @cached_property
    def texts(self) -> DistinctTexts:
        array = self._array
        if isinstance(array.type, pa.BaseExtensionType):  # such as UUIDs
            array = pa.array([cell and str(cell) for cell in array.to_pylist()], pa.string())
        elif pa.types.is_nested(array.type):
            array = pa.array([str(cell) for cell in array.to_pylist()], pa.string())
        coded = compute.dictionary_encode(array)
        coded = coded.combine_chunks() if isinstance(coded, pa.ChunkedArray) else coded
        try:
            values = compute.cast(coded.dictionary, pa.string()).fill_null("")
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            message = f"{self._path}: column '{self.name}' holds no text or numbers; ignore it"
            raise TableError.of(message, ignore=[self.name]) from None
        trimmed = compute.utf8_trim_whitespace(compute.utf8_rtrim(values, "\0"))  # of fixed widths
        values = pa.concat_arrays([trimmed, pa.array([""])])
        codes = np.asarray(coded.indices.cast(pa.int32()).fill_null(len(values) - 1))
        return DistinctTexts(values, codes)

    def as_ids(self) -> Any:
        return pa.DictionaryArray.from_arrays(self.texts.codes, self.texts.values)

    def blank(self) -> Mask:
        kind = getattr(self._array.type, "value_type", self._array.type)
        is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
        if is_text and not pa.types.is_nested(self._array.type):
            return self.texts.matching("^$")
        return _mask(compute.is_null(self._array, nan_is_null=True))

    @cached_property
    def missing(self) -> Mask:
        if self.is_typed or self.is_temporal:
            missing = self.blank()
        else:
            markers = compute.utf8_lower(
                pa.array([*BUILT_IN_MARKERS, *map(str.strip, self._markers)])
            )
            lower = compute.utf8_lower(self.texts.values)
            missing = _mask(compute.is_in(lower, markers))[self.texts.codes]
        if not self._markers:
            return missing
        if self.is_temporal and not self.is_quantity:
            moments = [time_columns.seconds_of(marker, None) for marker in self._markers]
            return missing | np.isin(_typed_times(self._array).seconds, moments)
        return missing | np.isin(self.parsed(), marker_values(self._markers))

    def parsed(self, decimal: str = "") -> NDArray[np.float64]:
        """NaN wherever a cell is no number."""
        if pa.types.is_duration(self._array.type):
            return _in_seconds(self._array)
        if self.is_typed:
            return np.asarray(compute.cast(self._array, pa.float64(), safe=False), np.float64)
        return _parsed(self.texts.values, decimal or self.decimal)[self.texts.codes]

    def as_numbers(
        self, other_fix: str, names: Mapping[str, str] | None = None
    ) -> NDArray[np.float64]:
        """NaN where a cell is missing. `names` is as for `as_categories`."""
        values = np.where(self.missing, np.nan, self.parsed())
        if names:
            new = [names.get(folded(text), "") for text in self.texts.values.to_pylist()]
            renamed = _parsed(pa.array(new), ".")[self.texts.codes]
            values = np.where(np.isnan(renamed), values, renamed)
        if (wrong := np.isnan(values) & ~self.missing).any():
            raise NotNumbersError(self, values, wrong, other_fix)
        if (huge := abs(values) > 1e30).any():
            raise self.error(huge, "is too large", "list it under missing if it stands for unknown")
        return values

    def as_times(self, form: str | None) -> TimeColumn:
        """Text is read by a `strptime` format, or else as ISO 8601."""
        if self.is_temporal:
            typed = _typed_times(self._array)
            return TimeColumn(np.where(self.missing, np.nan, typed.seconds), typed.has_date)
        texts, codes = self.texts.values.to_pylist(), self.texts.codes
        dated = np.array([time_columns.has_date(text, form) for text in texts])[codes]
        has_date = bool(dated[~self.missing].any())
        seconds = np.array([time_columns.seconds_of(text, form) for text in texts])[codes]
        if form:  # a spreadsheet's own dates arrive as ISO 8601, beside those typed as text
            seconds = np.where(
                self.texts.matching(time_columns.ISO) & np.isnan(seconds), self._iso(texts), seconds
            )
        if (wrong := (np.isnan(seconds) | (dated != has_date)) & ~self.missing).any():
            expected = f"of the form {form}" if form else "a date or time like the column's others"
            advice = "fix the cell, list it under missing, or give the column's form under dates"
            raise self.error(wrong, f"is not {expected}", advice)
        return TimeColumn(np.where(self.missing, np.nan, seconds), has_date)

    def _iso(self, texts: Sequence[str]) -> NDArray[np.float64]:
        return np.array([time_columns.seconds_of(text, None) for text in texts])[self.texts.codes]

    def as_categories(
        self, declared: Sequence[str], only: bool = True, names: Mapping[str, str] | None = None
    ) -> CategoricalColumn:
        """With `only`, no other level than those declared, if any are, may appear.

        `names` renames levels, by their `folded` spelling.
        """
        texts, names = self.texts, names or {}
        too_long = _mask(compute.greater(compute.binary_length(texts.values), LONGEST_CATEGORY))
        if (wrong := too_long[texts.codes]).any():
            cause = f"passes the limit of {LONGEST_CATEGORY:,} bytes for a category"
            raise self.error(wrong, cause, "ignore the column", ignore=[self.name])
        if (broken := texts.matching("\n")).any():
            advice = 'close its quote ("), or ignore the column'
            raise self.error(broken, "spans lines", advice, ignore=[self.name])
        spelt = [spelling(text) for text in texts.values.to_pylist()]
        renamed = np.array([level.casefold() in names for level in spelt])[texts.codes]
        levels = (
            [spelling(names.get(level.casefold(), level)) for level in spelt] if names else spelt
        )
        known = set(map(folded, declared))
        listed = np.array([level.casefold() in known for level in levels])[texts.codes]
        missing = self.missing & ~listed & ~renamed  # NA may be a real category
        if only and declared and (unknown := ~listed & ~missing).any():
            raise self.error(unknown, "is not among data.levels", "fix the cell, or add it there")
        return CategoricalColumn(levels, np.where(missing, -1, texts.codes))


class NotNumbersError(TableError):
    """`values` has NaN for the `wrong` cells. A caller may know better what they mean."""

    def __init__(
        self, cells: ColumnParser, values: NDArray[np.float64], wrong: Mask, other_fix: str
    ) -> None:
        other = "," if cells.decimal == "." else "."
        advice = (
            f"fix the cell (no thousands separators), set decimal: '{other}' if "
            f"that is its decimal mark, list it under missing, or {other_fix}"
        )
        super().__init__(cells.error(wrong, "is not a number", advice).issues)
        self.values, self.wrong = values, wrong


def _parsed(texts: Any, decimal: str) -> NDArray[np.float64]:
    valid = compute.match_substring_regex(texts, _NUMBER.replace("D", f"[{decimal}]"))
    numbers = compute.if_else(valid, compute.replace_substring(texts, ",", "."), None)
    return np.asarray(compute.cast(numbers, pa.float64(), safe=False), np.float64)


def _typed_times(array: Any) -> TimeColumn:
    if pa.types.is_time(array.type):
        return TimeColumn(_in_seconds(array.cast(pa.time64("ns"))), has_date=False)
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    return TimeColumn(_in_seconds(compute.local_timestamp(array)), has_date=True)


def _in_seconds(array: Any) -> NDArray[np.float64]:
    ticks = np.asarray(array.cast(pa.int64()).cast(pa.float64(), safe=False), np.float64)
    return ticks / _IN_A_SECOND[array.type.unit]


def _mask(array: Any) -> Mask:
    return np.asarray(array, dtype=bool)
