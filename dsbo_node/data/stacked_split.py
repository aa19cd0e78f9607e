"""This module stacks one split of several agents, and draws their minibatches from it."""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.common.devices import scale_block_size, to_device_non_blocking
from dsbo_node.data.agent_data import Rows
from dsbo_node.data.basis.expansion import BasisExpansion
from dsbo_node.data.counter_rng import RandomStreamId, fold_in, hash_counters, to_uniform
from dsbo_node.data.partition import Indices
from dsbo_node.data.row_stores import (
    DenseRows,
    ExpandingRows,
    LazyRows,
    MultiAgentRowBlock,
    RowLoader,
    RowStore,
    SparseRows,
    count_values_in_a_row,
)
from dsbo_node.data.sparse_tensors import concatenate_rows

MAX_VALUES_IN_A_BLOCK = 2**20
ROWS_DRAWN_AHEAD = 4096  # So many row numbers are drawn at once, for this batch and later ones.


class StackedSplit:
    """This holds one split of several agents, with one agent's rows after another's.

    `sample` draws a minibatch for every agent, and `blocks` goes through all rows. A minibatch
    depends only on the seed, the agent and the number of the draw. This class chooses the rows, and
    a `RowStore` copies them.

    Lazy rows come with `loaders`, one for each agent. The stored tensors then only say which rows
    to load, and `example` shows what loaded rows look like. With `prefetches`, a thread loads each
    minibatch while the one before is in use.

    With an `expansion`, the stored tensors have a table's features, and blocks have a basis's
    functions of them. `stores_expansion` spends the memory to compute those only once.

    Minibatches are independent, as the paper assumes. With `draws_in_passes`, successive ones go
    through all rows instead, so that their noise cancels in a model's running average.

    Attributes:
        counts: The number of rows of each agent.
        tensors: The stored rows of all agents.
        example: Some rows as a problem gets them, which show the shapes and types.
        row_size: The number of values in a row of `example`, on average.
    """

    def __init__(
        self,
        splits: Sequence[Rows],
        agents: Sequence[int],
        seed: int,
        purpose: RandomStreamId,
        loaders: Sequence[RowLoader] = (),
        example: Rows = (),
        *,
        prefetches: bool = False,
        expansion: BasisExpansion | None = None,
        stores_expansion: bool = False,
        draws_in_passes: bool = False,
    ) -> None:
        self._agents = agents
        self._seed = seed
        self._purpose = purpose
        self._loaders = loaders
        self._prefetches = prefetches
        self.is_lazy = bool(loaders)
        self.counts = np.array([len(split[0]) for split in splits])
        self.tensors = tuple(concatenate_rows(column) for column in zip(*splits, strict=True))
        self.expansion = expansion
        self._stores_expansion = stores_expansion
        self._draws_in_passes = draws_in_passes
        self.example = example or self.tensors
        if expansion:
            self.example = self._expand(tuple(tensor[:2] for tensor in self.tensors))
        self.row_size = sum(map(count_values_in_a_row, self.example)) or 1
        self._starts = np.cumsum(self.counts) - self.counts
        self._random_keys = hash_counters(seed, purpose, np.array(agents))[:, None]
        self._device = self.tensors[0].device
        self.is_sparse = any(tensor.is_sparse for tensor in self.tensors)
        self._store: RowStore
        if self.is_lazy:
            ends = np.cumsum(self.counts)
            self._store = LazyRows(self.tensors, loaders, ends, self._random_keys, prefetches)
        elif self.is_sparse:
            self._store = SparseRows(self.tensors)
        elif expansion and not stores_expansion:
            self._store = ExpandingRows(self.tensors, expansion)
        else:
            self._store = DenseRows(self._expand(self.tensors))
        # By draw and size, this has a batch's row numbers and their positions in `tensors`.
        self._drawn_ahead: dict[tuple[int, int], tuple[Tensor, Indices]] = {}

    def select_agents(self, held: Indices) -> "StackedSplit":
        """Return the split of only the agents at these positions. It shares all of `tensors`."""
        subset = copy(self)
        subset._agents = [self._agents[position] for position in held]
        if self._loaders:
            subset._loaders = [self._loaders[position] for position in held]
        subset.counts = self.counts[held]
        subset._starts = self._starts[held]
        subset._random_keys = self._random_keys[held]
        subset._drawn_ahead = {}
        return subset

    def without_agents_below(self, min_rows: int) -> "StackedSplit":
        """Return the same split, except that an agent with fewer than `min_rows` rows has none."""
        is_too_small = self.counts < min_rows
        if not self.counts[is_too_small].any():
            return self
        reduced = copy(self)
        reduced.counts = np.where(is_too_small, 0, self.counts)
        reduced._drawn_ahead = {}
        return reduced

    def fill_empty_agents_from(self, other: "StackedSplit") -> "StackedSplit":
        """Return a split in which each agent without rows has one row from `other`.

        All agents can then draw batches alike. The caller must give those rows no weight.
        """
        if self.counts.all():
            return self
        splits = []
        loaders = []
        for agent, count in enumerate(self.counts.tolist()):
            source = self if count else other
            splits.append(source._get_first_rows(agent, max(count, 1)))
            if self._loaders and other._loaders:
                loaders.append(source._loaders[agent])
        example = self.example if loaders else ()
        return StackedSplit(
            splits,
            agents=self._agents,
            seed=self._seed,
            purpose=self._purpose,
            loaders=loaders,
            example=example,
            prefetches=self._prefetches,
            expansion=self.expansion,
            stores_expansion=self._stores_expansion,
            draws_in_passes=self._draws_in_passes,
        )

    def rows_of(self, agent: int) -> Rows:
        """Return all stored rows of the agent at this position."""
        return self._get_first_rows(agent, int(self.counts[agent]))

    def take_arrays(self, agent: int, numbers: Indices) -> tuple[NDArray[Any], ...]:
        """Return some of an agent's dense rows as a problem gets them, but in NumPy."""
        positions = numbers[None] + self._starts[agent]
        block = self._store.make_block(
            slice(agent, agent + 1),
            self._to_tensor(numbers[None]),
            positions,
            draw=0,
            is_whole_batch=False,
        )
        return tuple(tensor[0].numpy(force=True) for tensor in block.tensors)

    def sample(
        self, draw: int, size: int, most_agents: int | None = None
    ) -> list[MultiAgentRowBlock]:
        """Return a minibatch with one row from each of `size` equal slices of every agent's rows.

        Such a stratified sample is unbiased, like drawing with replacement, and never noisier. A
        large fleet comes in several blocks. Each is gathered only when it is used, so that its
        rows stay in the processor's cache.
        """
        rows, positions = self._choose_rows(draw, size)
        agent_count = len(self.counts)
        agents_in_a_block = 1
        if self._store.stacks_agents:
            most_values = scale_block_size(MAX_VALUES_IN_A_BLOCK, self._device)
            agents_in_a_block = most_agents or most_values // (size * self.row_size) or 1
        make_block = self._store.make_block
        if agents_in_a_block >= agent_count:
            agents = slice(0, agent_count)
            return [make_block(agents, rows, positions, draw=draw, is_whole_batch=True)]
        blocks = []
        for first in range(0, agent_count, agents_in_a_block):
            agents = slice(first, min(first + agents_in_a_block, agent_count))
            blocks.append(
                make_block(agents, rows[agents], positions[agents], draw=draw, is_whole_batch=False)
            )
        return blocks

    def prefetch(self, draw: int, size: int) -> None:
        """Begin to load the rows that `sample` will give, if they are lazy and that is safe."""
        if isinstance(self._store, LazyRows) and self._prefetches:
            self._store.prefetch(self._choose_rows(draw, size)[1])

    def blocks(
        self, most_rows: int | None = None, budget: int | None = None
    ) -> Iterator[MultiAgentRowBlock]:
        """Yield every row once, in blocks that have at most `most_rows` rows of an agent.

        With a `budget`, an agent gives at most that many rows, and the same ones at every call.
        """
        exceeds_budget = budget and self.counts.max() > budget
        if exceeds_budget or not self._store.stacks_agents:
            return self._iterate_gathered_blocks(most_rows, self.count_rows_within_budget(budget))
        return self._iterate_stacked_blocks(most_rows)

    def count_rows_within_budget(self, budget: int | None) -> Indices:
        """Return how many rows of each agent `blocks` yields under this budget."""
        return np.minimum(self.counts, budget) if budget else self.counts

    def _get_first_rows(self, agent: int, count: int) -> Rows:
        start = int(self._starts[agent])
        if self.expansion:
            return tuple(tensor[start : start + count] for tensor in self.tensors)
        return self._store.slice_rows(start, start + count)

    def _expand(self, rows: Rows) -> Rows:
        return (self.expansion.expand(rows[0]), *rows[1:]) if self.expansion else rows

    def _choose_rows(self, draw: int, size: int) -> tuple[Tensor, Indices]:
        """Return a minibatch's row numbers, and their positions in `tensors`."""
        if (draw, size) not in self._drawn_ahead:
            self._draw_ahead(draw, size)
        return self._drawn_ahead[draw, size]

    def _draw_ahead(self, first_draw: int, size: int) -> None:
        """Choose the rows of this draw and of the next ones, since one large hash costs less."""
        draw_count = max(1, ROWS_DRAWN_AHEAD // (size * len(self.counts)))
        draws = range(first_draw, first_draw + draw_count)
        slices = np.arange(size)
        counts = self.counts[:, None]
        # The arrays from here on have the shape (draws, agents, size).
        draws_in_pass = -(-counts // size) if self._draws_in_passes else 1
        passes, steps = np.divmod(np.array(draws)[:, None, None], draws_in_pass)
        starts = to_uniform(fold_in(self._random_keys, (passes << 24) + slices))
        offsets = (starts + steps / draws_in_pass) % 1
        rows = np.minimum(((slices + offsets) * (counts / size)).astype(np.int64), counts - 1)
        batches = zip(self._to_tensor(rows), rows + self._starts[:, None], strict=True)
        self._drawn_ahead = {
            (draw, size): batch for draw, batch in zip(draws, batches, strict=True)
        }

    def _iterate_gathered_blocks(
        self, most_rows: int | None, counts: Indices
    ) -> Iterator[MultiAgentRowBlock]:
        """Yield blocks of one agent each, which together hold `counts` of each agent's rows."""
        for agent, count in enumerate(counts.tolist()):
            chosen = self._choose_fixed_rows(agent, count)
            step = most_rows or max(count, 1)
            for first in range(0, count, step):
                rows = chosen[None, first : first + step]
                positions = rows + self._starts[agent]
                yield self._store.make_block(
                    slice(agent, agent + 1),
                    self._to_tensor(rows),
                    positions,
                    draw=first,
                    is_whole_batch=False,
                )

    def _choose_fixed_rows(self, agent: int, count: int) -> Indices:
        """Return one row from each of `count` slices of the agent's rows.

        The rows lie at random within their slices, because equal strides could meet only one class.
        """
        bounds = np.arange(count + 1) * self.counts[agent] // max(count, 1)
        offsets = to_uniform(fold_in(self._random_keys[agent], np.arange(count)))
        rows: Indices = bounds[:-1] + (offsets * np.diff(bounds)).astype(np.int64)
        return rows

    def _iterate_stacked_blocks(self, most_rows: int | None) -> Iterator[MultiAgentRowBlock]:
        """Yield all rows, as views of the stored tensors if the store gives those.

        Consecutive agents share a block if they have equally many rows, and if no rows that
        `select_agents` or `without_agents_below` has left out lie between theirs.
        """
        rows_left_out_before = self._starts - (np.cumsum(self.counts) - self.counts)
        keys = zip(self.counts.tolist(), rows_left_out_before.tolist(), strict=True)
        first_agent = 0
        for (count, _), group in groupby(keys):
            agent_count = len(list(group))
            agents = slice(first_agent, first_agent + agent_count)
            start = self._starts[first_agent]
            stacked = [
                tensor.view(agent_count, count, *tensor.shape[1:])
                for tensor in self._store.slice_rows(start, start + agent_count * count)
            ]
            row_numbers = torch.arange(count, device=self._device).expand(agent_count, count)
            step = most_rows or max(count, 1)
            for first_row in range(0, count, step):
                rows = slice(first_row, first_row + step)
                numbers = row_numbers[:, rows]
                if self._store.gives_views:
                    views = [tensor[:, rows] for tensor in stacked]
                    yield MultiAgentRowBlock(agents, numbers, partial(tuple, views))
                else:
                    positions = self._starts[agents, None] + numbers.numpy(force=True)
                    yield self._store.make_block(
                        agents, numbers, positions, draw=0, is_whole_batch=False
                    )
            first_agent += agent_count

    def _to_tensor(self, numbers: Indices) -> Tensor:
        return to_device_non_blocking(torch.from_numpy(numbers), self._device)
