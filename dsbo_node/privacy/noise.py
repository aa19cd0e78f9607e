"""This module draws samples and noise that nobody can know without a site's key."""

import math
from functools import cache
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from dsbo_node.common.errors import RunError
from dsbo_node.privacy.discrete_gaussian import LARGEST_SIGMA, DiscreteGaussian

# The noise is this much wider than the accountant assumes. Half of the margin pays for rounding to
# the grid, and the other half for the rounding errors in floating-point sums of rows.
NOISE_MARGIN = 1.002
_GRID_SHARE = 0.0009  # Rounding to the grid may add this share to the sensitivity.


class NoiseSource:
    """A noise source supplies one release's random numbers, from AES-256 in counter mode.

    Only `PrivacyBudget` creates one, after it has charged for the release.
    """

    def __init__(self, key: bytes) -> None:
        self._stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()

    def sample_rows(self, rows: int, rate: float) -> NDArray[np.int64]:
        """Return the positions of a Poisson sample, in which each row is with the chance `rate`.

        The gaps between such positions are geometric, which spares a random number for each row.
        """
        if rate == 1 or not rows:
            return np.arange(rows)
        positions = np.array([-1])
        while positions[-1] < rows:
            uniform = self._draw_uniform(math.ceil(1.3 * rate * rows) + 8)
            gaps = (np.log(uniform) / math.log1p(-rate)).astype(np.int64) + 1
            positions = np.concatenate([positions, positions[-1] + gaps.cumsum()])
        return positions[1 : positions.searchsorted(rows)]

    def add_noise(
        self, values: NDArray[Any], sensitivity: float, multiplier: float
    ) -> NDArray[Any]:
        """Round the values to a public grid, and add discrete Gaussian noise on that grid.

        `sensitivity` is the furthest that one row can move `values`, in the Euclidean norm. The
        noise's deviation is `multiplier` times that, with the `NOISE_MARGIN`. The answer is a
        function of the noised whole numbers alone, so its low bits say nothing about the values.
        """
        spacing = compute_grid_spacing(sensitivity, multiplier, values.size)
        steps = np.rint(np.divide(values, spacing, dtype=np.float64))
        steps += _get_sampler().sample(values.size, self._draw_words).reshape(values.shape)
        noised: NDArray[Any] = (steps * spacing).astype(values.dtype, copy=False)
        return noised

    def draw_seed(self) -> int:
        """Return a seed for a problem's own random numbers, such as dropout's."""
        return int(self._draw_words(1, np.uint64)[0]) >> 1

    def _draw_uniform(self, count: int) -> NDArray[np.float64]:
        """Return numbers that are above 0 and at most 1."""
        sizes: NDArray[np.float64] = np.abs(self._draw_words(count, np.int64).astype(np.float64))
        return (sizes + 1) * 2.0**-63

    def _draw_words(self, count: int, dtype: type[np.integer]) -> NDArray[Any]:
        return np.frombuffer(self._stream.update(bytes(count * np.dtype(dtype).itemsize)), dtype)


def compute_grid_spacing(sensitivity: float, multiplier: float, size: int) -> float:
    """Return the spacing at which the noise's deviation is `LARGEST_SIGMA` steps of the grid.

    Rounding moves two neighbouring releases apart by at most one step in each of `size` entries.
    That must fit the margin, which fails only for models of many millions under a tiny budget.
    """
    spacing = NOISE_MARGIN * multiplier * sensitivity / LARGEST_SIGMA
    if not (1e-20 < sensitivity < 1e20 and 0 < spacing * size**0.5 <= _GRID_SHARE * sensitivity):
        raise RunError(
            f"privacy cannot cover a release of {size:,} values with a sensitivity of "
            f"{sensitivity:.3g} and a noise multiplier of {multiplier:.3g}; check `weighting` and "
            "`class_weights`, or use a smaller model or fewer rounds"
        )
    return spacing


@cache
def _get_sampler() -> DiscreteGaussian:
    return DiscreteGaussian(LARGEST_SIGMA)
