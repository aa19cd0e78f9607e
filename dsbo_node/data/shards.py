"""One split of several agents on a leading agent axis, and the batches drawn from it."""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.data.hashing import Purpose, absorb, hashed, uniform
from dsbo_node.data.rows import Rows, placed
from dsbo_node.data.seeding import seeded
from dsbo_node.data.sparse import SparseArray, SparseRows, joined, row_range, stored

VALUES_AT_ONCE = 2**20
ROWS_AHEAD = 4096  # row numbers hashed at once


@dataclass(frozen=True)
class Block:
    """Equally many rows of consecutive agents: tensors of shape (agents, rows, ...).

    A block with a sparse tensor has one agent, and that tensor lacks the agent axis.
    """

    agents: slice
    rows: Tensor  # each row's number within its agent's split
    gather: Callable[[], Rows]
    gathered: tuple[NDArray[Any], ...] | None = None  # a small batch on the CPU, as NumPy took it

    @property
    def tensors(self) -> Rows:
        return self.gather()

    @property
    def arrays(self) -> tuple[Any, ...]:
        return self.gathered or tuple(map(_as_array, self.gather()))

    def by_agent(self) -> Iterator[Rows]:
        columns = ((tensor,) if tensor.is_sparse else tensor.unbind() for tensor in self.gather())
        return zip(*columns, strict=True)


class Shards:
    """Owns the rows. A batch is a function of the seed, the agent and the draw's number.

    With `loaders`, one for each agent, `tensors` only stand for the rows, and `example` shows
    what they load.
    """

    def __init__(
        self,
        splits: Sequence[Rows],
        agents: Sequence[int],
        seed: int,
        purpose: Purpose,
        loaders: Sequence[Callable[[Rows], Rows]] = (),
        example: Rows = (),
    ) -> None:
        self._identity, self._loaders = (agents, seed, purpose), loaders
        self.counts = np.array([len(split[0]) for split in splits])
        self.tensors = tuple(_join(column) for column in zip(*splits, strict=True))
        self.example, self.is_lazy = example or self.tensors, bool(loaders)
        self._starts = np.cumsum(self.counts) - self.counts
        self._keys = hashed(seed, purpose, np.array(agents))[:, None]
        self._sparse = {i: SparseRows(t) for i, t in enumerate(self.tensors) if t.is_sparse}
        self.is_sparse = bool(self._sparse)
        self.row_size = sum(map(_values_in_a_row, self.example)) or 1
        self._device = self.tensors[0].device
        # NumPy gathers a small batch with much less overhead.
        self._arrays = (
            [t.numpy() for t in self.tensors]
            if self._device.type == "cpu" and not self.is_sparse
            else None
        )
        self._drawn: dict[tuple[int, int], tuple[Tensor, NDArray[np.int64]]] = {}

    def among(self, held: NDArray[np.int64]) -> "Shards":
        """Some agents' rows, without a copy. `tensors` still holds everyone's."""
        part, (agents, seed, purpose) = copy(self), self._identity
        part._identity = [agents[each] for each in held], seed, purpose
        part._loaders = [self._loaders[each] for each in held] if self._loaders else ()
        part.counts, part._starts, part._keys = (
            self.counts[held],
            self._starts[held],
            self._keys[held],
        )
        part._drawn = {}
        return part

    def with_at_least(self, min_rows: int) -> "Shards":
        """The same rows, without a copy, except that an agent with fewer has none."""
        if not self.counts[self.counts < min_rows].any():
            return self
        part = copy(self)
        part.counts, part._drawn = self.counts * (self.counts >= min_rows), {}
        return part

    def filled_from(self, other: "Shards") -> "Shards":
        """An agent without rows gets a stand-in from `other`, so that all can draw alike."""
        if self.counts.all():
            return self
        splits = [
            self._rows(agent, count) if count else other._rows(agent, 1)
            for agent, count in enumerate(self.counts.tolist())
        ]
        pairs = zip(self._loaders, other._loaders, self.counts, strict=False)
        loaders = [own if count else theirs for own, theirs, count in pairs]
        return Shards(splits, *self._identity, loaders, self.example if loaders else ())

    def rows_of(self, agent: int) -> Rows:
        start, stop = int(self._starts[agent]), int(self._starts[agent] + self.counts[agent])
        return tuple(
            self._sparse[i].take(np.arange(start, stop)) if tensor.is_sparse else tensor[start:stop]
            for i, tensor in enumerate(self.tensors)
        )

    def _rows(self, agent: int, count: int) -> Rows:
        start = int(self._starts[agent])
        return tuple(row_range(tensor, start, start + count) for tensor in self.tensors)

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
        if self.is_sparse or self.is_lazy:
            return [
                self._block_of_one(agent, rows[agent, None], picked[agent, None], draw)
                for agent in range(count)
            ]
        if step >= count and self._arrays:
            arrays = tuple([array.take(picked, axis=0) for array in self._arrays])
            return [
                Block(slice(0, count), rows, lambda: tuple(map(torch.from_numpy, arrays)), arrays)
            ]
        spans = (slice(first, min(first + step, count)) for first in range(0, count, step))
        return [Block(span, rows[span], partial(self._gather, picked[span])) for span in spans]

    def _block_of_one(
        self, agent: int, rows: Tensor, picked: NDArray[np.int64], draw: int
    ) -> Block:
        def gather() -> Rows:
            if not self.is_lazy:
                return self._gather(picked)
            with seeded(int(absorb(self._keys[agent], draw)[0])):  # a Dataset may draw at random
                loaded = self._loaders[agent](tuple(tensor[0] for tensor in self._gather(picked)))
            return with_agent_axis(placed(loaded, self._device))

        return Block(slice(agent, agent + 1), rows, cache(gather))

    def _gather(self, picked: NDArray[np.int64]) -> Rows:
        if self._arrays is None:
            return tuple(
                self._sparse[i].take(picked[0])
                if tensor.is_sparse
                else tensor[self._tensor(picked)]
                for i, tensor in enumerate(self.tensors)
            )
        return tuple(torch.from_numpy(array.take(picked, axis=0)) for array in self._arrays)

    def _draw_ahead(self, first: int, size: int) -> None:
        draws = range(first, first + max(1, ROWS_AHEAD // (size * len(self.counts))))
        slices, counts = np.arange(size), self.counts[:, None]
        within = uniform(absorb(self._keys, (np.array(draws)[:, None, None] << 24) + slices))
        rows = np.minimum(((slices + within) * (counts / size)).astype(np.int64), counts - 1)
        pairs = zip(self._tensor(rows), rows + self._starts[:, None], strict=True)
        self._drawn = {(draw, size): pair for draw, pair in zip(draws, pairs, strict=True)}

    def blocks(self, most_rows: int | None = None, budget: int | None = None) -> Iterator[Block]:
        """Every row once, or the same `budget` rows of each agent at every call."""
        if self.is_sparse or self.is_lazy or (budget and self.counts.max() > budget):
            return self._gathered_blocks(most_rows, self.counts_within(budget))
        return self._dense_blocks(most_rows)

    def counts_within(self, budget: int | None) -> NDArray[np.int64]:
        return np.minimum(self.counts, budget) if budget else self.counts

    def _gathered_blocks(self, most_rows: int | None, counts: NDArray[np.int64]) -> Iterator[Block]:
        for agent, count in enumerate(counts.tolist()):
            chosen, step = self._spread(agent, count), most_rows or max(count, 1)
            for first in range(0, count, step):
                rows = chosen[None, first : first + step]
                yield self._block_of_one(
                    agent, self._tensor(rows), rows + self._starts[agent], first
                )

    def _spread(self, agent: int, count: int) -> NDArray[np.int64]:
        """One row from each of so many slices. Equal strides could meet only one class."""
        bounds = np.arange(count + 1) * self.counts[agent] // max(count, 1)
        within = uniform(absorb(self._keys[agent], np.arange(count)))
        rows: NDArray[np.int64] = bounds[:-1] + (within * np.diff(bounds)).astype(np.int64)
        return rows

    def _dense_blocks(self, most_rows: int | None) -> Iterator[Block]:
        """They are views."""
        first, skipped = 0, self._starts - (np.cumsum(self.counts) - self.counts)
        for (count, _), run in groupby(zip(self.counts.tolist(), skipped.tolist(), strict=True)):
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


def with_agent_axis(rows: Rows) -> Rows:
    """One agent's rows as a block has them."""
    return tuple(tensor if tensor.is_sparse else tensor[None] for tensor in rows)


def _as_array(tensor: Tensor) -> Any:
    return SparseArray.of(tensor) if tensor.is_sparse else tensor.numpy()


def _join(tensors: Sequence[Tensor]) -> Tensor:
    if len(tensors) > 1:
        return joined(tensors)
    return tensors[0].coalesce() if tensors[0].is_sparse else tensors[0].contiguous()


def _values_in_a_row(tensor: Tensor) -> int:
    """Those that are stored."""
    if tensor.is_sparse:
        return math.ceil(stored(tensor)[-1].numel() / max(len(tensor), 1))
    return math.prod(tensor.shape[1:])
