"""This module takes a column apart into its distinct texts, so that each is judged only once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from dsbo_node.data.tables.arrow_arrays import (
    cast_if_needed,
    from_numpy,
    from_texts,
    get_bytes,
    join_chunks,
    to_numpy,
)
from dsbo_node.data.tables.columns.column_types import Mask, Numbers
from dsbo_node.data.tables.issues import TableError
from dsbo_node.data.tables.name_normalisation import (
    clean_level,
    parse_numeric_markers,
    simplify_level,
)
from dsbo_node.data.tables.readers.raw_table import RawTable

# These are missing in every column, in any letter case.
BUILT_IN_MARKERS = ("", "na", "n/a", "#n/a", "nan", "null", "<na>")
# These are missing among numbers and dates. Among categories they are levels like any other.
_UNKNOWN = (
    r"^([-?.*_/\x{2013}\x{2014}\x{2212}\x{2026}]+|#[A-Z/0]+[!?]|\\N|\.[a-z]|None|NaT|(?i:unknown|unk"
    r"|missing|n\.a\.?|k\. ?a\.|no data|\((null|blank|empty|missing)\)"
    r"|not (available|applicable|known|recorded|measured|done|stated|reported)))$"
)
_EMPTY = from_texts([""])


@lru_cache(64)
def _make_lower_markers(markers: tuple[str, ...]) -> Any:
    """Return these markers and the built-in ones. A wide file's columns mostly share them."""
    return compute.utf8_lower(from_texts([*BUILT_IN_MARKERS, *map(str.strip, markers)]))


@dataclass(frozen=True)
class Cells:
    """These are one column's cells. Every mask has an entry for each of the distinct `texts`.

    Attributes:
        table: The column's file, which messages name.
        name: The column's name in the run.
        array: The cells as the reader gave them.
        markers: The texts that the run file lists as missing for this column.
        replacements: The column's `values` or `labels`. A text that becomes None is missing.
        keeps_codes_apart: Whether a key that the file has, such as `250`, leaves `250.0` as it is.
    """

    table: RawTable
    name: str
    array: Any
    markers: Sequence[str]
    replacements: Mapping[str, str | None]
    keeps_codes_apart: bool

    @property
    def texts(self) -> Any:
        """The trimmed texts after replacement, as an Arrow array. A few of them may be equal."""
        return self._replaced[0]

    @property
    def is_replaced(self) -> Mask:
        return self._replaced[1]

    @property
    def codes(self) -> NDArray[np.int32]:
        """Each row's position in `texts`."""
        return self._encoded[1]

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        """The number of rows that have each text."""
        return np.bincount(self.codes, minlength=len(self.texts))

    @cached_property
    def is_missing(self) -> Mask:
        """Which texts are markers. What the run file replaces by a text is never one."""
        texts, is_replaced = self._replaced
        markers = _make_lower_markers(tuple(self.markers))
        is_marker = to_numpy(compute.is_in(compute.utf8_lower(texts), markers))
        if numeric_markers := parse_numeric_markers(self.markers):
            is_marker |= np.isin(self.plain_numbers, numeric_markers)
        if is_replaced.any():
            return np.where(is_replaced, self.match("^$"), is_marker)
        return is_marker

    @cached_property
    def is_filled(self) -> Mask:
        """Which texts some row has, and are not missing."""
        return ~self.is_missing & (self.counts > 0)

    @cached_property
    def is_unknown(self) -> Mask:
        """Which filled texts are signs or words for an unknown value, such as `?`."""
        return self.is_filled & self.match(_UNKNOWN)

    @cached_property
    def is_known(self) -> Mask:
        """Which texts must be parsed, if the column holds numbers or times."""
        return self.is_filled & ~self.is_unknown

    @cached_property
    def plain_numbers(self) -> Numbers:
        """Each text's value if it is a bare number with no doubt about its mark, and else NaN."""
        is_plain = self.match(r"^[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$")
        is_plain &= ~self.match(r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$")
        values = np.full(len(is_plain), np.nan)
        with_points = compute.replace_substring(self.select(is_plain), ",", ".")
        values[is_plain] = to_numpy(with_points.cast(pa.float64()))
        return values

    @property
    def are_all_different(self) -> bool:
        """Whether every row has a value, and no two have the same."""
        return int(self.is_filled.sum()) == len(self.codes)

    @cached_property
    def replacement_by_text(self) -> dict[int, str | None]:
        """What the texts that are replaced become, by their positions.

        A key also stands for other ways to write its whole number, as 1 does for `1.0`.
        """
        texts = [clean_level(text).casefold() for text in self._encoded[0].to_pylist()]
        by_spelling = {clean_level(key).casefold(): new for key, new in self.replacements.items()}
        own_spellings = set(texts) if self.keeps_codes_apart else set()
        by_number = {
            simplify_level(key): new for key, new in by_spelling.items() if key not in own_spellings
        }
        found = {}
        for position, text in enumerate(texts):
            if text in by_spelling:
                found[position] = by_spelling[text]
            elif (number := simplify_level(text)) in by_number:
                found[position] = by_number[number]
        return found

    def match(self, pattern: str) -> Mask:
        """Return which texts contain a match of the RE2 pattern."""
        return to_numpy(compute.match_substring_regex(self.texts, pattern))

    def select(self, mask: Mask) -> Any:
        return self.texts.filter(from_numpy(mask))

    def list_texts(self, mask: Mask, limit: int | None = None) -> list[str]:
        """Return the first `limit` of these texts, or all, without repeats."""
        positions = np.flatnonzero(mask)[:limit]
        return list(dict.fromkeys(self.texts.take(from_numpy(positions)).to_pylist()))

    def count_rows(self, mask: Mask) -> int:
        return int(self.counts[mask].sum())

    def build_error(self, wrong: Mask, cause: str, advice: str, **fix: Any) -> TableError:
        """Build the error that names the first wrong cell, its `cause`, and what to do about it."""
        row = int(wrong[self.codes].argmax())
        text = self.texts[int(self.codes[row])].as_py()[:40]
        place = f"{self.table.label}, row {self.table.row_numbers[row]}, column '{self.name}'"
        count = self.count_rows(wrong)
        more = f" ({count:,} such cells)" if count > 1 else ""
        return TableError.of(f"{place}: {text!r} {cause}{more}; {advice}", **fix)

    @cached_property
    def _encoded(self) -> tuple[Any, NDArray[np.int32]]:
        """The texts before replacement, and each row's position. Nulls get a last, empty text."""
        array = self.array
        if isinstance(array.type, pa.BaseExtensionType) or pa.types.is_nested(array.type):
            # Arrow cannot write these as text. Examples are UUIDs and lists.
            array = from_texts("" if cell is None else str(cell) for cell in array.to_pylist())
        encoded = join_chunks(compute.dictionary_encode(array))
        try:
            texts = cast_if_needed(encoded.dictionary, pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            message = (
                f"{self.table.label}: column '{self.name}' holds no text or numbers; ignore it"
            )
            raise TableError.of(message, ignore=[self.name]) from None
        if texts.null_count:
            texts = texts.fill_null(_EMPTY[0])
        if not get_bytes(texts)[1].all():  # Formats with a fixed width pad texts with zero bytes.
            texts = compute.utf8_rtrim(texts, "\0")
        texts = compute.utf8_trim_whitespace(texts)
        codes = to_numpy(cast_if_needed(encoded.indices, pa.int32()), null=len(texts))
        return pa.concat_arrays([texts, _EMPTY]), codes

    @cached_property
    def _replaced(self) -> tuple[Any, Mask]:
        """The texts after replacement, and which of them were replaced."""
        original = self._encoded[0]
        if not self.replacements:
            return original, np.zeros(len(original), bool)
        texts = original.to_pylist()
        for position, replacement in self.replacement_by_text.items():
            texts[position] = (replacement or "").strip()
        return from_texts(texts), np.isin(np.arange(len(texts)), list(self.replacement_by_text))
