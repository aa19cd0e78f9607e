"""A maximum over the sites is one site's own value, so only its rough size is told."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dsbo_node.summaries.base import Summary

# Zero, and then eight steps for each power of two. They are exact in float32 too.
GRID = np.append(0, np.ldexp(np.arange(8, 16), np.arange(-51, 45)[:, None]))


def round_up_to_grid(values: ArrayLike) -> NDArray[np.float64]:
    """Raise sizes by at most an eighth. Those beyond about 3e14 are lowered to that."""
    return np.asarray(GRID[GRID.searchsorted(np.asarray(values)).clip(max=len(GRID) - 1)])


@dataclass(frozen=True)
class Maximum(Summary):
    """This is the largest of some sizes, rounded up. Like a `Sum`, it is masked on its way."""

    value: float = 0.0

    @classmethod
    def of(cls, size: float) -> Self:
        return cls(float(round_up_to_grid(size)))

    def join(self, other: Self) -> Self:
        return self if self.value >= other.value else other
