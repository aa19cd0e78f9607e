"""This module says how tensors are cut into masked messages, for nodes and for the simulator."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from dsbo_node.graph.graph import Graph
from dsbo_node.masking.fixed_point import (
    COUNTS,
    WORD_BYTES,
    FixedPointFormat,
    NumberFormat,
    choose_array_format,
)
from dsbo_node.masking.maxima import WORDS_FOR_MAXIMUM
from dsbo_node.masking.pending_sums import count_words

VALUES_IN_MESSAGE = 2**20  # Masking holds several copies of a message.
# Within these limits, each site sends its message to all others, which takes one hop and not two.
MOST_DIRECT_SITES = 8
MOST_DIRECT_BYTES = 2 * 2**20


@dataclass
class TensorMessage:
    """A message holds some spans of a flat tensor, and after them any maxima."""

    spans: list[tuple[slice, FixedPointFormat]] = field(default_factory=list)
    maxima: int = 0

    @property
    def byte_count(self) -> int:
        parts: list[tuple[NumberFormat, int]] = [
            (number_format, span.stop - span.start) for span, number_format in self.spans
        ]
        if self.maxima:
            parts.append((COUNTS, self.maxima * WORDS_FOR_MAXIMUM))
        return count_words(parts) * WORD_BYTES

    def goes_directly(self, graph: Graph) -> bool:
        """Say whether the message goes to every other site, and not up and down the tree."""
        others = len(graph) - 1
        is_small = len(graph) <= MOST_DIRECT_SITES and others * self.byte_count <= MOST_DIRECT_BYTES
        return is_small and bool(graph.degrees.min() == others)


def plan_messages(
    sizes: Sequence[int], item_bytes: int, maxima: int = 0
) -> Iterator[TensorMessage]:
    """Yield the messages for tensors of these sizes, which lie one after another."""
    message, room, start = TensorMessage(), VALUES_IN_MESSAGE, 0
    for size in sizes:
        number_format, end = choose_array_format(size, item_bytes), start + size
        while start < end:
            if not room:
                yield message
                message, room = TensorMessage(), VALUES_IN_MESSAGE
            taken = min(end - start, room)
            message.spans.append((slice(start, start + taken), number_format))
            start, room = start + taken, room - taken
    message.maxima = maxima
    yield message
