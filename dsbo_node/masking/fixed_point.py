"""Masks cancel only in exact arithmetic, so numbers travel as integers of one or more words.

An integer is in two's complement. Several of them form an array of the shape (words, values), with
the lowest word first.
"""

import math
import secrets
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint64]
Numbers = NDArray[Any]

WORD_BYTES = 8
# A format is too coarse for a total if even its largest value keeps fewer bits than a float32 has.
FEWEST_BITS = 24


def add_words(total: Words, other: Words, subtract: bool = False) -> None:
    """Add or subtract integers in place, modulo two to the power of their bits."""
    operation = np.subtract if subtract else np.add
    carry = None
    for own, theirs in zip(total[:-1], other, strict=False):
        overflows = own < theirs if subtract else own > ~theirs
        operation(own, theirs, out=own)
        if carry is not None:
            overflows |= carry & (own == (0 if subtract else 2**64 - 1))
            operation(own, carry, out=own)
        carry = overflows
    operation(total[-1], other[-1], out=total[-1])
    if carry is not None:
        operation(total[-1], carry, out=total[-1])


def draw_words(*shape: int) -> Words:
    """Return words that nobody can predict."""
    count = math.prod(shape)
    return np.frombuffer(secrets.token_bytes(count * WORD_BYTES), np.uint64).reshape(shape)


@dataclass(frozen=True)
class IntegerFormat:
    """This writes whole numbers exactly: int64 in one word, and Python's in several."""

    words: int
    wider = None

    def encode(self, values: Numbers, sites: int) -> tuple[Words, bool]:
        if self.words == 1:
            return values.view(np.uint64)[None], True
        size = self.words * WORD_BYTES
        content = b"".join(value.to_bytes(size, "little", signed=True) for value in values)
        return np.frombuffer(content, np.uint64).reshape(-1, self.words).T, True

    def decode(self, words: Words) -> Numbers:
        if self.words == 1:
            return np.asarray(words[0]).view(np.int64)
        values = [int.from_bytes(each.tobytes(), "little", signed=True) for each in words.T]
        return np.array(values, object)

    def is_too_coarse_for(self, total: Numbers) -> bool:
        return False


@dataclass(frozen=True)
class FixedPointFormat:
    """This writes floats as multiples of a fixed unit.

    Attributes:
        fraction_bits: The unit is two to the power of minus this.
        wider: The format to use if this one does not fit. The widest keeps its top word spare, so
            that a total which a misfit has spoilt can be told, and becomes NaN.
    """

    words: int
    fraction_bits: int
    wider: "FixedPointFormat | None" = None

    def encode(self, values: Numbers, sites: int) -> tuple[Words, bool]:
        """Return the words, and whether all values fit, with room for so many sites' sum.

        A value that does not fit becomes random words. Zeros would show the other sites' sum.
        """
        used_words = self.words if self.wider else self.words - 1
        with np.errstate(all="ignore"):
            scaled = np.rint(np.multiply(values, 2.0**self.fraction_bits, dtype=np.float64))
        misfits = np.flatnonzero(~(np.abs(scaled) < 2.0 ** (64 * used_words - 2) / sites))
        scaled[misfits] = 0
        words = self._split_into_words(scaled)
        words[:, misfits] = draw_words(self.words, len(misfits))
        return words, not len(misfits)

    def _split_into_words(self, whole_numbers: NDArray[np.float64]) -> Words:
        if self.words == 1:
            return whole_numbers.astype(np.int64).view(np.uint64)[None]
        words = np.empty((self.words, len(whole_numbers)), np.uint64)
        rest = np.abs(whole_numbers)
        for position in reversed(range(self.words)):
            digit = np.floor(rest * 2.0 ** (-64 * position))
            rest -= digit * 2.0 ** (64 * position)
            words[position] = digit
        return _negate_where(whole_numbers < 0, words)

    def decode(self, words: Words) -> Numbers:
        if self.words == 1:
            return np.asarray(words[0].view(np.int64) * 2.0**-self.fraction_bits)
        is_negative = words[-1].view(np.int64) < 0
        digits = _negate_where(is_negative, words)
        sizes = np.zeros(words.shape[1])
        for position, digit in enumerate(digits):
            sizes += digit * 2.0 ** (64 * position - self.fraction_bits)
        if not self.wider:
            sizes[digits[-1] > 0] = np.nan
        return np.where(is_negative, -sizes, sizes)

    def is_too_coarse_for(self, total: Numbers) -> bool:
        return bool(np.abs(total).max(initial=0) < 2.0 ** (FEWEST_BITS - self.fraction_bits))


def _negate_where(is_negated: NDArray[np.bool_], words: Words) -> Words:
    negated = np.zeros_like(words)
    add_words(negated, words, subtract=True)
    return np.where(is_negated, negated, words)


NumberFormat = IntegerFormat | FixedPointFormat

COUNTS = IntegerFormat(words=1)
LONG_INTEGERS = IntegerFormat(words=16)
# These hold sizes from about 1e-77 to 1e95, from 1e-22 to 1e15, and from 1e-12 to 1e5.
FULL = FixedPointFormat(words=10, fraction_bits=256)
WIDE = FixedPointFormat(words=2, fraction_bits=72, wider=FULL)
NARROW = FixedPointFormat(words=1, fraction_bits=40, wider=WIDE)

# A shorter array costs little in any format, and often holds statistics of very different sizes.
FEWEST_NARROW_VALUES = 4096


def choose_array_format(size: int, item_bytes: int) -> FixedPointFormat:
    """Return the format to try first for an array of floats."""
    return NARROW if item_bytes <= 4 and size >= FEWEST_NARROW_VALUES else WIDE
