"""A block is a part of y that one update rule moves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dsbo_node.problems.models.baseline_hazard import BASELINE
from dsbo_node.problems.variable_layout import LayoutEntry, VariableLayout


@dataclass(frozen=True)
class ParameterGroup:
    """A block holds neighbouring entries of the flat vector y.

    Attributes:
        span: Where the block lies in y.
        entries: Each of its entries, with the span that the entry has inside the block.
    """

    span: slice
    entries: tuple[tuple[LayoutEntry, slice], ...]

    @classmethod
    def from_entries(cls, entries: Sequence[LayoutEntry], start: int = 0) -> "ParameterGroup":
        """Return the block of these entries, of which the first lies at `start` in y."""
        placed = []
        size = 0
        for entry in entries:
            end = size + math.prod(entry.shape)
            placed.append((entry, slice(size, end)))
            size = end
        return cls(slice(start, start + size), tuple(placed))

    @classmethod
    def from_layout(cls, layout: VariableLayout) -> "ParameterGroup":
        """Return the block that holds all of y."""
        return cls.from_entries(layout.entries)

    @property
    def size(self) -> int:
        return int(self.span.stop - self.span.start)

    @property
    def shared_size(self) -> int:
        """The number of values that are not local. They come first."""
        return sum(math.prod(entry.shape) for entry, _ in self.entries if not entry.local)

    @property
    def model_entries(self) -> list[tuple[LayoutEntry, slice]]:
        """These leave out a baseline hazard, which is as stiff as a bias of any shape."""
        return [(entry, span) for entry, span in self.entries if entry.name != BASELINE]

    def find_linear_weight(self, features: int) -> slice | None:
        """Return the weight's span, if the block is a shared linear model of so many features.

        Such a block has a weight whose last axis is the features, and at most a bias beside it.
        """
        entries = self.model_entries
        if self.shared_size < self.size or not 1 <= len(entries) <= 2:
            return None
        (weight, span), *biases = sorted(entries, key=lambda each: -math.prod(each[0].shape))
        if weight.shape[-1:] != (features,):
            return None
        outputs = math.prod(weight.shape[:-1])
        if any(math.prod(bias.shape) != outputs for bias, _ in biases):
            return None
        return span
