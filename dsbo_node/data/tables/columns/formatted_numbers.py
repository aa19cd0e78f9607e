"""This module parses numbers as people write them: `$1,200.50`, `37%`, `(3.5)`, `72 kg` or `<60`.

Texts that differ only in their digits have one shape, and a column has few shapes. One example of
each shape is taken apart by a regular expression, and Arrow then parses all texts of that shape.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from dsbo_node.config.section import LARGEST_NUMBER
from dsbo_node.data.tables.arrow_arrays import from_numpy, get_bytes, to_numpy
from dsbo_node.data.tables.columns.cells import Cells
from dsbo_node.data.tables.columns.column_types import Mask, Numbers
from dsbo_node.data.tables.name_normalisation import clean_level, parse_numeric_markers

FULL_WIDTH_DIGIT = "[\uff10-\uff19]"
MAX_SHAPES = 5000  # A column with more shapes is free text, so the rest are not looked at.

_MINUS = r"\-\u2212\u2013"
_SEPARATORS = " \u00a0\u202f\u2009'\u2019"  # These separate thousands under either decimal mark.
_CURRENCY_SIGN = r"[A-Z]{0,2}\$|[€£¥₹₩₽₺₪฿₫₦₱₴]"
_CURRENCY_CODE = (
    "USD|EUR|GBP|CHF|JPY|CNY|RMB|CAD|AUD|NZD|INR|SEK|NOK|DKK|ISK|PLN|CZK|HUF|RON|BGN|RUB|UAH|TRY|"
    "BRL|MXN|ARS|CLP|COP|ZAR|NGN|KES|EGP|AED|SAR|ILS|PKR|HKD|SGD|TWD|KRW|THB|MYR|IDR|PHP|VND|"
    "Fr|kr|Rs|Rp|RM"
)
_CURRENCY = re.compile(f"{_CURRENCY_SIGN}|{_CURRENCY_CODE}")
_USUAL_CURRENCY_NAMES = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£"}
_UNIT_PART = r"[^\W\d_]|[°/%‰×]|10\^[0-9]{1,2}"
_NUMBER = re.compile(
    rf"""
    (?P<bound>[<>]=?|[≤≥])?\s*
    (?P<before>[+({_MINUS}]?)\s*
    (?:(?P<currency>{_CURRENCY_SIGN}|(?:{_CURRENCY_CODE})(?=[.\s])|USD|EUR|GBP|CHF)(?:\.?\s+)?
       (?P<after>[({_MINUS}]?))?
    (?P<digits>(?:[0-9](?:[0-9.,{_SEPARATORS}]*[0-9])?[.,]?|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?)
    (?P<last_minus>(?<=[.,][0-9][0-9])-)?
    (?:(?<=[0-9][.,])[{_MINUS}]{{1,2}})?  # Prices such as `12.-` have a dash for no cents.
    (?P<early_close>\))?\s*
    (?P<unit>{_CURRENCY_SIGN}|(?:{_UNIT_PART})(?:{_UNIT_PART}|[ .·]|(?<=m)[23]|1\.73){{0,15}})?
    (?P<close>\))?
    """,
    re.VERBOSE,
)
_ORDINAL_SUFFIXES = ("st", "nd", "rd", "th")


def _compile_digits(mark: str, other: str) -> re.Pattern[str]:
    """Return the pattern of a number with this decimal mark, whose thousands may be separated."""
    in_threes = rf"[1-9]\d{{0,2}}(?P<by>[{other}{_SEPARATORS}])\d{{3}}((?P=by)\d{{3}})*"
    in_lakhs = rf"[1-9]\d?([{other}]\d\d)+[{other}]\d{{3}}" if other == "," else "(?!)"
    return re.compile(rf"(\d*|{in_threes}|{in_lakhs})([{mark}]\d*)?([eE][-+]?\d+)?")


_DIGITS_BY_MARK = {".": _compile_digits(".", ","), ",": _compile_digits(",", ".")}


@dataclass(frozen=True)
class NumberShape:
    """This is how the texts of one shape write their number.

    Attributes:
        digits: The position of the digits in the text, with their separators.
        marks: The decimal marks under which the digits are a number.
        doubtful_mark: The point of `4.249`, or the comma of `4,249`, and otherwise "".
        is_limit: Whether the text only bounds the value, as `<60` does.
        is_bare: Whether the text is only a sign and digits, with at most a decimal mark.
    """

    digits: tuple[int, int]
    marks: frozenset[str]
    doubtful_mark: str
    is_negative: bool
    is_limit: bool
    is_bare: bool
    unit: str


class FormattedNumbers:
    """This finds which of a column's texts are numbers, and parses them under a decimal mark."""

    def __init__(self, cells: Cells) -> None:
        self._cells = cells
        # Only these are normalised, since a footnote's superscript would become a digit too.
        self._texts = cells.texts
        if (is_wide := cells.match(FULL_WIDTH_DIGIT)).any():
            narrow = compute.utf8_normalize(cells.texts, "NFKC")
            self._texts = compute.if_else(from_numpy(is_wide), narrow, cells.texts)
        self._shape_of_text, examples = _group_by_shape(self._texts)
        self._shapes = [_parse_shape(text) for text in examples[:MAX_SHAPES].to_pylist()]
        self.is_number = self.find(lambda shape: True)
        self.shapes = self._list_shapes(self.is_number)
        # Numbers that come from the run file say nothing about the file's decimal mark.
        self._shapes_in_file = self._list_shapes(self.is_number & ~cells.is_replaced)

    def find(self, condition: Callable[[NumberShape], bool]) -> Mask:
        """Return which texts are numbers whose shape meets the condition."""
        meets = [shape is not None and condition(shape) for shape in self._shapes]
        by_text = np.array([*meets, False]).take(self._shape_of_text, mode="clip")
        return np.asarray(by_text & self._cells.is_known)

    @property
    def proven_marks(self) -> set[str]:
        """The decimal marks that some text needs in order to be a number."""
        return {min(shape.marks) for shape in self._shapes_in_file if len(shape.marks) == 1}

    @property
    def doubtful_marks(self) -> set[str]:
        """The marks of the texts whose value depends on which mark is the decimal one."""
        return {shape.doubtful_mark for shape in self._shapes_in_file} - {""}

    def parse(self, mark: str) -> Numbers:
        """Return each text's value. It is NaN if the text is missing, or is no number."""
        cells = self._cells
        values = np.full(len(cells.texts), np.nan)
        for start, stop in {shape.digits for shape in self.shapes}:
            is_chosen = self._find_digits_at(start, stop, mark)
            chosen = self._texts.filter(from_numpy(is_chosen))
            digits = compute.utf8_slice_codeunits(chosen, start, stop)
            for separator in self._list_separators(digits, mark):
                digits = compute.replace_substring(digits, separator, "")
            digits = compute.replace_substring(digits, ",", ".")
            values[is_chosen] = to_numpy(digits.cast(pa.float64()))
        values[self.find(lambda shape: shape.is_negative)] *= -1
        is_marker = np.isin(values, parse_numeric_markers(cells.markers))
        values[is_marker & ~cells.is_replaced] = np.nan
        values[self.find(lambda shape: shape.unit == "%")] /= 100
        if (is_huge := np.abs(values) > LARGEST_NUMBER).any():
            advice = "list it under missing if it stands for unknown"
            raise cells.build_error(is_huge, "is too large", advice)
        return values

    def _list_shapes(self, texts: Mask) -> list[NumberShape]:
        positions = np.unique(self._shape_of_text[texts])
        return [shape for position in positions if (shape := self._shapes[position])]

    def _find_digits_at(self, start: int, stop: int, mark: str) -> Mask:
        return self.find(lambda shape: shape.digits == (start, stop) and mark in shape.marks)

    @staticmethod
    def _list_separators(digits: Any, mark: str) -> list[str]:
        """Return the separators of thousands that these texts have."""
        joined = get_bytes(digits)[1].tobytes()
        return [each for each in f".,{_SEPARATORS}" if each != mark and each.encode() in joined]


def is_currency(unit: str) -> bool:
    return bool(_CURRENCY.fullmatch(unit))


def _group_by_shape(texts: Any) -> tuple[NDArray[np.int32], Any]:
    """Return the number of each text's shape, and the first text of each shape."""
    offsets, data = get_bytes(texts)
    is_digit = (data >= ord("0")) & (data <= ord("9"))
    # A zero that starts a run of digits is kept, since it shows that 0.249 has no thousands.
    follows_digit = np.concatenate([[False], is_digit])
    follows_digit[offsets] = False
    is_masked = is_digit & ((data != ord("0")) | follows_digit[:-1])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(np.where(is_masked, ord("9"), data))]
    shapes = pa.Array.from_buffers(pa.string(), len(texts), buffers).dictionary_encode()
    shape_of_text = to_numpy(shapes.indices)
    first_texts = np.unique(shape_of_text, return_index=True)[1]
    return shape_of_text, texts.take(from_numpy(first_texts))


def _parse_shape(text: str) -> NumberShape | None:
    """Take a text apart, or return None if it is no number."""
    found = _NUMBER.fullmatch(text) if len(text) < 400 else None
    if not found or (found["currency"] and found["unit"]):
        return None
    signs = found["before"] + (found["after"] or "") + (found["last_minus"] or "")
    closings = bool(found["early_close"]) + bool(found["close"])
    unit = clean_level(found["currency"] or found["unit"] or "").rstrip(".")
    unit = _USUAL_CURRENCY_NAMES.get(unit, unit)
    if len(signs) > 1 or closings != signs.count("(") or unit.lower() in _ORDINAL_SUFFIXES:
        return None

    digits = found["digits"]
    marks = {mark for mark, pattern in _DIGITS_BY_MARK.items() if pattern.fullmatch(digits)}
    if not marks:
        return None
    doubtful_mark = next((mark for mark in marks if len(marks) == 2 and mark in digits), "")
    if doubtful_mark == "," and unit in ("$", "£"):
        marks, doubtful_mark = {"."}, ""
    return NumberShape(
        digits=found.span("digits"),
        marks=frozenset(marks),
        doubtful_mark=doubtful_mark,
        is_negative=signs not in ("", "+"),
        is_limit=bool(found["bound"]),
        is_bare=bool(re.fullmatch(r"[-+]?\d*[.,]?\d*([eE][-+]?\d+)?", text)),
        unit=unit,
    )
