"""One split of several agents on a leading agent axis, and the batches drawn from it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.data.hashing import Purpose, absorb, hashed, uniform
from dsbo_node.data.rows import Rows

VALUES_AT_ONCE = 2**20
ROWS_AHEAD = 4096  # row numbers hashed at once


@dataclass(frozen=True)
class Block:
    """Equally many rows of consecutive agents: tensors of shape (agents, rows, ...)."""

    agents: slice
    rows: Tensor  # each row's number within its agent's split
    gather: Callable[[], Rows]
    gathered: tuple[NDArray[Any], ...] | None = None  # a small batch on the CPU, as NumPy took it

    @property
    def tensors(self) -> Rows:
        return self.gather()

    @property
    def arrays(self) -> tuple[NDArray[Any], ...]:
        return self.gathered or tuple(tensor.numpy() for tensor in self.gather())


class Shards:
    """Owns the rows. A batch is a function of the seed, the agent and the draw's number."""

    def __init__(
        self, splits: Sequence[Rows], agents: Sequence[int], seed: int, purpose: Purpose
    ) -> None:
        self._identity = agents, seed, purpose
        self.counts = np.array([len(split[0]) for split in splits])
        self.tensors = tuple(_join(column) for column in zip(*splits, strict=True))
        self._starts = np.cumsum(self.counts) - self.counts
        self._keys = hashed(seed, purpose, np.array(agents))[:, None]
        self.row_size = sum(math.prod(tensor.shape[1:]) for tensor in self.tensors) or 1
        self._device = self.tensors[0].device
        # NumPy gathers a small batch with much less overhead.
        self._arrays = [t.numpy() for t in self.tensors] if self._device.type == "cpu" else None
        self._drawn: dict[tuple[int, int], tuple[Tensor, NDArray[np.int64]]] = {}

    def filled_from(self, other: "Shards") -> "Shards":
        """An agent without rows gets a stand-in from `other`, so that all can draw alike."""
        if self.counts.all():
            return self
        splits = [
            self._rows(agent, count) if count else other._rows(agent, 1)
            for agent, count in enumerate(self.counts.tolist())
        ]
        return Shards(splits, *self._identity)

    def _rows(self, agent: int, count: int) -> Rows:
        return tuple(tensor[self._starts[agent] :][:count] for tensor in self.tensors)

    def sample(self, draw: int, size: int, most_agents: int | None = None) -> list[Block]:
        """One row from each of `size` equal slices of every agent's rows.

        That is unbiased like drawing with replacement, and never noisier. A large fleet comes in
        several blocks, each gathered when it is used, so that its rows stay in the cache.
        """
        if (draw, size) not in self._drawn:
            self._draw_ahead(draw, size)
        rows, picked = self._drawn[draw, size]
        count = len(self.counts)
        step = most_agents or max(1, VALUES_AT_ONCE // (size * self.row_size))
        if step >= count and self._arrays:
            arrays = tuple([array.take(picked, axis=0) for array in self._arrays])
            return [
                Block(slice(0, count), rows, lambda: tuple(map(torch.from_numpy, arrays)), arrays)
            ]
        spans = (slice(first, min(first + step, count)) for first in range(0, count, step))
        return [Block(span, rows[span], partial(self._gather, picked[span])) for span in spans]

    def _gather(self, picked: NDArray[np.int64]) -> Rows:
        if self._arrays is None:
            return tuple(tensor[self._tensor(picked)] for tensor in self.tensors)
        return tuple(torch.from_numpy(array.take(picked, axis=0)) for array in self._arrays)

    def _draw_ahead(self, first: int, size: int) -> None:
        draws = range(first, first + max(1, ROWS_AHEAD // (size * len(self.counts))))
        slices, counts = np.arange(size), self.counts[:, None]
        within = uniform(absorb(self._keys, (np.array(draws)[:, None, None] << 24) + slices))
        rows = np.minimum(((slices + within) * (counts / size)).astype(np.int64), counts - 1)
        pairs = zip(self._tensor(rows), rows + self._starts[:, None], strict=True)
        self._drawn = {(draw, size): pair for draw, pair in zip(draws, pairs, strict=True)}

    def blocks(self, most_rows: int | None = None) -> Iterator[Block]:
        """Every row once, without copies."""
        first = 0
        for count, run in groupby(self.counts.tolist()):
            agents, start = sum(1 for _ in run), self._starts[first]
            whole = [
                tensor[start : start + agents * count].view(agents, count, *tensor.shape[1:])
                for tensor in self.tensors
            ]
            numbers = torch.arange(count, device=self._device).expand(agents, count)
            step = most_rows or max(count, 1)
            for row in range(0, count, step):
                rows, *tensors = (tensor[:, row : row + step] for tensor in (numbers, *whole))
                yield Block(slice(first, first + agents), rows, partial(tuple, tensors))
            first += agents

    def _tensor(self, numbers: NDArray[np.int64]) -> Tensor:
        return torch.from_numpy(numbers).to(self._device)


def _join(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0].contiguous() if len(tensors) == 1 else torch.cat(list(tensors))
