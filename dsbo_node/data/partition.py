"""Divides one set of rows among agents. Every node computes the same division by itself."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from dsbo_node.config.data import DataSettings
from dsbo_node.data.hashing import Purpose, hashed
from dsbo_node.data.small_numbers import NO_MINIMUM, held_out_of_chosen_rows
from dsbo_node.errors import SettingError

Indices = NDArray[np.int64]
Split = Literal["train", "val", "test", "holdout"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")  # those that a source of data gives
_HOLDOUT_SALT = len(SPLITS) + 1


def partition(
    labels: NDArray[np.generic], split: Split, settings: DataSettings, agents: int, seed: int
) -> list[Indices]:
    """The rows of each agent.

    Test rows are always dealt evenly, so that each agent's own model is judged on all classes.
    Validation rows need not reach every agent.
    """
    are_few = len(labels) < agents
    if are_few and split == "train":
        raise SettingError(
            "data", f"{len(labels)} {split} rows cannot give {agents} agents one each; use fewer"
        )
    order = shuffled(len(labels), seed, SPLITS.index(split))
    if settings.partition == "iid" or split == "test" or are_few:
        return np.array_split(order, agents)
    order = order[np.argsort(labels[order], kind="stable")]
    if settings.partition == "by-label":
        return np.array_split(order, agents)
    return _dirichlet(order, labels[order], settings.concentration, agents, seed)


def hold_out(
    count: int, fraction: float, seed: int, min_rows: int = NO_MINIMUM
) -> tuple[Indices, Indices]:
    """Which of an agent's rows stay, and which are held out. At least one stays."""
    held = min(round(fraction * count), max(count - 1, 0))
    return draw_rows(count, held_out_of_chosen_rows(count, held, min_rows), seed)


def draw_rows(count: int, drawn: int, seed: int) -> tuple[Indices, Indices]:
    """The rows that stay, and those that are drawn at random."""
    out, staying = np.split(shuffled(count, seed, _HOLDOUT_SALT), [drawn])
    return np.sort(staying), np.sort(out)


def shuffled(count: int, seed: int, salt: int) -> Indices:
    return np.argsort(hashed(seed, Purpose.PARTITION, salt, np.arange(count)))


def positions_of_rows(starts: Indices, rows: Indices) -> tuple[Indices, Indices]:
    """Where these sparse rows' entries lie, and how many each has. Row r begins at `starts[r]`."""
    counts = starts[rows + 1] - starts[rows]
    ahead = np.repeat(starts[rows] - (np.cumsum(counts) - counts), counts)
    return np.arange(len(ahead)) + ahead, counts


def _dirichlet(
    order: Indices, labels: NDArray[np.generic], concentration: float, agents: int, seed: int
) -> list[Indices]:
    """Each class goes to the agents in shares drawn once, for training and validation alike."""
    random = np.random.default_rng([seed, Purpose.PARTITION])
    owners = np.empty(len(order), dtype=np.int64)
    _, starts, sizes = np.unique(labels, return_index=True, return_counts=True)
    for start, size in zip(starts, sizes, strict=True):
        bounds = np.cumsum(random.dirichlet(np.full(agents, concentration)))[:-1]
        owners[start : start + size] = np.searchsorted(bounds, (np.arange(size) + 0.5) / size)
    counts = np.bincount(owners, minlength=agents)
    shards = np.split(order[np.argsort(owners, kind="stable")], np.cumsum(counts)[:-1])
    for empty in np.flatnonzero(counts == 0):  # no agent may be left without rows
        richest = counts.argmax()
        shards[empty], shards[richest] = shards[richest][-1:], shards[richest][:-1]
        counts[richest] -= 1
    return shards
