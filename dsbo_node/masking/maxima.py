"""A maximum is no sum, but it can be found from one, and then nothing else is told.

A site has one word for each step of the grid in `summaries.maximum`. It makes those up to its own
value random, and leaves the others zero. In the total, the last word that is not zero marks the
maximum. The words below it are random, however many sites have reached them.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dsbo_node.masking.fixed_point import draw_words
from dsbo_node.summaries.maximum import GRID

WORDS_FOR_MAXIMUM = len(GRID) - 1


def spread_over_grid(values: ArrayLike) -> NDArray[np.int64]:
    """Return the summand that stands for these values, which must be on the grid."""
    is_reached = np.reshape(values, (-1, 1)) >= GRID[1:]
    return (draw_words(*is_reached.shape) * is_reached).view(np.int64).ravel()


def read_maxima(total: NDArray[np.int64]) -> NDArray[np.float64]:
    is_reached = total.reshape(-1, WORDS_FOR_MAXIMUM) != 0
    return np.asarray((is_reached * GRID[1:]).max(1))
