"""This module samples the discrete Gaussian, fast enough to do so at every step.

The distribution is that of Canonne, Kamath and Steinke (arXiv:2004.00010): a whole number z has
a probability in proportion to exp(−z² / 2σ²). Their sampler draws one number at a time, so this
one uses rejection from a staircase instead, which works on whole arrays.

The whole numbers are cut into blocks of equal width. Over each block stand just enough tiles of
equal height to cover the density. A draw picks a tile and a number in its block, both uniformly.
Most tiles lie wholly under the density, and their numbers are accepted at once. For the others, a
uniform height within the tile is compared with the density.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

RandomWords = Callable[[int, type[np.unsignedinteger]], NDArray[Any]]

TILES = 2**16  # Sixteen random bits pick a tile.
BLOCKS_IN_A_DEVIATION = 32
LARGEST_SIGMA = BLOCKS_IN_A_DEVIATION * 2**32  # Thirty-two bits pick a number in a block.
TAIL = 13  # The chance of a number beyond so many deviations is below 1e-37.


class DiscreteGaussian:
    """This draws whole numbers around zero. `sigma` is a power of two, up to `LARGEST_SIGMA`."""

    def __init__(self, sigma: int) -> None:
        self.sigma = sigma
        self._width = max(sigma // BLOCKS_IN_A_DEVIATION, 1)
        reach = TAIL * sigma // self._width
        blocks = np.arange(-reach, reach)
        first_numbers = blocks * self._width
        at_ends = self._compute_density(np.stack([first_numbers, first_numbers + self._width - 1]))
        # Each block needs at most one tile more than its share, so `TILES` are enough.
        self._height = at_ends.max(0).sum() / (TILES - len(blocks))
        stacked = np.ceil(at_ends.max(0) / self._height).astype(np.int64)
        block_of_tile = np.repeat(np.arange(len(blocks)), stacked)
        floors = np.concatenate([np.arange(count) for count in stacked])
        is_covered = (floors + 1) * self._height <= at_ends.min(0)[block_of_tile]

        # The tiles under the density come first. Those that are left over never accept a number.
        order = np.argsort(~is_covered, kind="stable")
        unused = (0, TILES - len(floors))
        self._covered_tiles = int(is_covered.sum())
        self._blocks = np.pad(blocks[block_of_tile][order], unused).astype(np.int16)
        self._floors = np.pad(floors[order].astype(float), unused, constant_values=np.inf)

    def sample(self, count: int, words: RandomWords) -> NDArray[np.float64]:
        """Draw `count` numbers. They are whole, and small enough for a double to hold exactly."""
        numbers = self._draw_accepted(count + count // 25 + 16, words)
        while len(numbers) < count:
            numbers = np.concatenate([numbers, self._draw_accepted(count, words)])
        return numbers[:count]

    def _draw_accepted(self, tries: int, words: RandomWords) -> NDArray[np.float64]:
        """Propose so many numbers, and return those that are accepted."""
        tiles = words(tries, np.uint16)
        numbers = self._blocks.take(tiles) * float(self._width)
        numbers += words(tries, np.uint32) & np.uint32(self._width - 1)
        is_accepted = tiles < self._covered_tiles
        (doubtful,) = (~is_accepted).nonzero()
        # With 128 bits, a height keeps a double's precision even under the far tails.
        high, low = words(2 * len(doubtful), np.uint64).reshape(2, -1) * 2.0**-64
        heights = (self._floors.take(tiles[doubtful]) + (high + low * 2.0**-64)) * self._height
        is_accepted[doubtful] = heights < self._compute_density(numbers[doubtful])
        return np.asarray(numbers[is_accepted], np.float64)

    def _compute_density(self, numbers: NDArray[Any]) -> NDArray[np.float64]:
        """Return the probabilities of the numbers, relative to that of zero."""
        density: NDArray[np.float64] = np.exp(np.square(numbers / self.sigma) / -2)
        return density
