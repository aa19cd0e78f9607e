"""These functions divide rows among agents and among splits.

A division depends only on the seed, so every node computes the same one by itself.
"""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from dsbo_node.common.errors import SettingError
from dsbo_node.config.data import DataSettings
from dsbo_node.data.counter_rng import RandomStreamId, hash_counters
from dsbo_node.data.minimum_row_counts import NO_MINIMUM, adjust_holdout_size

Indices = NDArray[np.int64]
Split = Literal["train", "val", "test", "holdout"]
# A source of data gives these splits. The held-out rows are taken from them later.
SPLITS: tuple[Split, ...] = ("train", "val", "test")
_HOLDOUT_SALT = len(SPLITS) + 1


def partition(
    labels: NDArray[np.generic], split: Split, settings: DataSettings, agents: int, seed: int
) -> list[Indices]:
    """Return the numbers of the rows that each agent gets, as `data.partition` asks.

    Test rows are always divided at random, so that each agent's own model is judged on all classes.
    Validation rows need not reach every agent.
    """
    has_too_few_rows = len(labels) < agents
    if has_too_few_rows and split == "train":
        raise SettingError(
            "data", f"{len(labels)} {split} rows cannot give {agents} agents one each; use fewer"
        )
    order = make_permutation(len(labels), seed, SPLITS.index(split))
    if settings.partition == "iid" or split == "test" or has_too_few_rows:
        return np.array_split(order, agents)
    order = order[np.argsort(labels[order], kind="stable")]
    if settings.partition == "by-label":
        return np.array_split(order, agents)
    return _partition_by_dirichlet(order, labels[order], settings.concentration, agents, seed)


def hold_out(
    count: int, fraction: float, seed: int, min_rows: int = NO_MINIMUM
) -> tuple[Indices, Indices]:
    """Return the rows that stay, and the `fraction` that is held out."""
    return draw_rows(count, count_held_out(count, fraction, min_rows), seed)


def count_held_out(count: int, fraction: float, min_rows: int = NO_MINIMUM) -> int:
    """Return how many of `count` rows are held out. At least one row stays."""
    held = min(round(fraction * count), max(count - 1, 0))
    return adjust_holdout_size(count, held, min_rows)


def draw_rows(count: int, drawn: int, seed: int) -> tuple[Indices, Indices]:
    """Return the rows that stay, and the `drawn` rows that are chosen at random, both in order."""
    chosen, staying = np.split(make_permutation(count, seed, _HOLDOUT_SALT), [drawn])
    return np.sort(staying), np.sort(chosen)


def make_permutation(count: int, seed: int, salt: int) -> Indices:
    """Return a random permutation. Each `salt` gives another one for the same seed."""
    return np.argsort(hash_counters(seed, RandomStreamId.PARTITION, salt, np.arange(count)))


def _partition_by_dirichlet(
    order: Indices, labels: NDArray[np.generic], concentration: float, agents: int, seed: int
) -> list[Indices]:
    """Divide each class among the agents in shares from a Dirichlet distribution.

    The training and the validation rows get the same shares. `order` has the rows sorted by label,
    and `labels` has their labels in that order.
    """
    random = np.random.default_rng([seed, RandomStreamId.PARTITION])
    owners = np.empty(len(order), dtype=np.int64)
    _, starts, sizes = np.unique(labels, return_index=True, return_counts=True)
    for start, size in zip(starts, sizes, strict=True):
        bounds = np.cumsum(random.dirichlet(np.full(agents, concentration)))[:-1]
        owners[start : start + size] = np.searchsorted(bounds, (np.arange(size) + 0.5) / size)
    counts = np.bincount(owners, minlength=agents)
    rows_by_agent = np.split(order[np.argsort(owners, kind="stable")], np.cumsum(counts)[:-1])
    for empty in np.flatnonzero(counts == 0):  # No agent may be left without rows.
        largest = counts.argmax()
        rows_by_agent[empty] = rows_by_agent[largest][-1:]
        rows_by_agent[largest] = rows_by_agent[largest][:-1]
        counts[largest] -= 1
    return rows_by_agent
