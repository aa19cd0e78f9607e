"""Reads one column's cells as numbers or as categories, and says where it cannot."""

import math
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from dsbo_node.errors import DataError

_MISSING = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "<na>"])
_NUMBER = r"^[-+]?(\d+D?\d*|D\d+)([eE][-+]?\d+)?$"
_STARTS_LIKE_A_NUMBER = r"^[^\pL\d]*\d"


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


@dataclass(frozen=True)
class Categories:
    levels: list[str]
    codes: NDArray[np.int32]  # into `levels`; -1 where the cell is empty


class Cells:
    def __init__(self, path: Path, name: str, array: Any, numbers: NDArray[np.int64]) -> None:
        self._path, self.name, self._numbers = path, name.strip(), numbers
        self._is_typed = pa.types.is_integer(array.type) or pa.types.is_floating(array.type)
        if pa.types.is_nested(array.type):  # read as text, so that it can be ignored by name
            array = pa.array([str(cell) for cell in array.to_pylist()], pa.string())
        self._array = array
        if not self._is_typed:
            self._array = compute.utf8_trim_whitespace(compute.cast(array, pa.string())).fill_null(
                ""
            )

    def error(self, wrong: NDArray[np.bool_], cause: str) -> DataError:
        """About the first wrong cell."""
        row = int(wrong.argmax())
        value = str(self.text()[row])[:40]
        return DataError(
            f"{self._path}, row {self._numbers[row]}, column '{self.name}': {value!r} {cause}"
        )

    def text(self) -> Any:
        return compute.cast(self._array, pa.string()).fill_null("")

    def blank(self) -> NDArray[np.bool_]:
        if self._is_typed:
            return _mask(compute.is_null(self._array, nan_is_null=True))
        return _mask(compute.equal(self._array, ""))

    def missing(self) -> NDArray[np.bool_]:
        if self._is_typed:
            return self.blank()
        return _mask(compute.is_in(compute.ascii_lower(self._array), _MISSING))

    def looks_numeric(self) -> bool:
        """One such cell is enough: a typo or a decimal comma must not turn numbers into text."""
        return self._is_typed or bool(
            _mask(compute.match_substring_regex(self._array, _STARTS_LIKE_A_NUMBER)).any()
        )

    def as_numbers(self, decimal: str, other_fix: str) -> NDArray[np.float64]:
        """NaN where a cell is missing."""
        array = self._array
        if not self._is_typed:
            valid = compute.match_substring_regex(array, _NUMBER.replace("D", f"[{decimal}]"))
            if not _mask(valid).all() and (wrong := ~_mask(valid) & ~self.missing()).any():
                other = "," if decimal == "." else "."
                raise self.error(
                    wrong,
                    f"is not a number; fix the cell (no thousands separators), set decimal: "
                    f"'{other}' if that is its decimal mark, "
                    f"or {other_fix}",
                )
            array = compute.if_else(valid, compute.replace_substring(array, ",", "."), None)
        values = np.asarray(compute.cast(array, pa.float64(), safe=False), dtype=np.float64)
        if (huge := abs(values) > 1e30).any():
            raise self.error(huge, "is too large; leave the cell empty if it is unknown")
        return values

    def as_categories(self, declared: list[str], only: bool = True) -> Categories:
        """With `only`, no other level than those declared, if any are, may appear."""
        text = self.text()
        if (broken := _mask(compute.match_substring(text, "\n"))).any():
            raise self.error(broken, 'spans lines; close its quote ("), or ignore the column')
        distinct = compute.unique(text)
        levels = [spelling(level) for level in distinct.to_pylist()]
        codes = np.array(compute.index_in(text, distinct), dtype=np.int32)
        known = {spelling(level).casefold() for level in declared}
        listed = np.array([level.casefold() in known for level in levels], dtype=bool)[codes]
        missing = self.missing() & ~listed  # NA may be declared as a real category
        if only and declared and (unknown := ~listed & ~missing).any():
            raise self.error(unknown, "is not among data.levels; fix the cell, or add it there")
        return Categories(levels, np.where(missing, -1, codes))


def _mask(array: Any) -> NDArray[np.bool_]:
    return np.asarray(array, dtype=bool)
