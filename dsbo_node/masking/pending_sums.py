"""This module turns a site's summands into one masked message, and all sites' sum into totals.

A message begins with some counts: one of the sites, and for each summand the sites at which it does
not fit its format, and those at which it is not all zero. From the sum, every site sees alike which
totals need a wider format, and those are sent again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dsbo_node.common.errors import RunError
from dsbo_node.masking.fixed_point import COUNTS, NumberFormat, Numbers, Words, add_words
from dsbo_node.masking.pairwise_masks import PairwiseMasks


@dataclass(frozen=True)
class Summand:
    """These are one site's values, in a flat array, and the format to try first."""

    values: Numbers
    format: NumberFormat


def count_words(parts: Sequence[tuple[NumberFormat, int]]) -> int:
    """Return the length of a message whose summands have these formats and sizes."""
    return 1 + sum(2 + number_format.words * size for number_format, size in parts)


class PendingSums:
    """These are sums that all sites are working out together.

    Attributes:
        totals: The total of each summand, once it is known.
    """

    def __init__(self, summands: Sequence[Summand], masks: PairwiseMasks) -> None:
        self.totals: list[Numbers] = [np.zeros(0)] * len(summands)
        self._pending = dict(enumerate(summands))
        self._masks = masks

    @property
    def is_complete(self) -> bool:
        return not self._pending

    @property
    def word_count(self) -> int:
        """The length of the next message."""
        return count_words([(each.format, len(each.values)) for each in self._pending.values()])

    def build_message(self, layout: bytes = b"") -> Words:
        """Return this site's masked words. `layout` is as for `PairwiseMasks.draw_streams`."""
        message = np.empty(self.word_count, np.uint64)
        header, *blocks = self._split(message)
        counts = [1]
        for summand, block in zip(self._pending.values(), blocks, strict=True):
            block[:], fits = summand.format.encode(summand.values, self._masks.sites)
            counts += [not fits, bool(summand.values.any())]
        header[0] = counts
        for stream, subtract in self._masks.draw_streams(len(message), layout):
            self.add(message, stream, subtract)
        return message

    def add(self, total: Words, other: Words, subtract: bool = False) -> Words:
        """Add another message to `total` in place, and return that."""
        for own, theirs in zip(self._split(total), self._split(other), strict=True):
            add_words(own, theirs, subtract)
        return total

    def accept(self, total: Words) -> None:
        """Read the sum of all sites' messages."""
        header, *blocks = self._split(total)
        sites, *counts = COUNTS.decode(header).tolist()
        if sites != self._masks.sites:
            raise RunError(
                "the sites' masks do not cancel; check that all run the same, unchanged dsbo",
                public=True,
            )
        unsettled = {}
        for (position, summand), block, misfits, nonzero in zip(
            self._pending.items(), blocks, counts[::2], counts[1::2], strict=True
        ):
            values = self.totals[position] = summand.format.decode(block)
            wider = summand.format.wider
            if wider and (misfits or (nonzero and summand.format.is_too_coarse_for(values))):
                unsettled[position] = replace(summand, format=wider)
        self._pending = unsettled

    def _split(self, message: Words) -> Iterator[Words]:
        """Yield views of a message's counts, and of each summand's words."""
        start = 1 + 2 * len(self._pending)
        yield message[None, :start]
        for summand in self._pending.values():
            shape = summand.format.words, len(summand.values)
            yield message[start : (start := start + shape[0] * shape[1])].reshape(shape)
