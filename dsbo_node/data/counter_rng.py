"""This is a counter-based random number generator.

Each number is a hash of the run's seed, of its purpose, and of counters such as the agent and the
round. So there is no state to save in a checkpoint or to share between nodes.
"""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]


class RandomStreamId(IntEnum):
    """Each use of the run's seed has its own stream of random numbers.

    Changing one of these values changes every run's result.
    """

    TRAIN = 1
    VAL = 2
    MASK = 3
    PARTITION = 4
    SYNTHETIC = 5
    LOAD = 6
    LABEL_NOISE = 7
    LOSS = 8
    JITTER = 10
    ALGORITHM = 11
    AUGMENT = 12
    AVAILABLE = 13
    SPARSIFY = 14


def fold_in(state: Hashes, counter: int | NDArray[np.integer]) -> Hashes:
    """Mix a counter into a hash, with the finaliser of SplitMix64. Arrays broadcast."""
    bits: Hashes = (state + np.asarray(counter).astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def hash_counters(
    seed: int, purpose: RandomStreamId, *counters: int | NDArray[np.integer]
) -> Hashes:
    """Return 64 random bits for each combination of the counters, which broadcast."""
    state = np.ones(1, dtype=np.uint64)
    for counter in (seed, purpose, *counters):
        state = fold_in(state, counter)
    return state


def to_uniform(hashes: Hashes) -> NDArray[np.float64]:
    """Turn hashes into numbers that are uniform in [0, 1)."""
    return (hashes >> np.uint64(32)) * 2.0**-32
