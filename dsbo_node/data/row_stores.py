"""A row store keeps one split of several agents, and copies blocks of rows out of it.

Rows are dense, expanded, sparse or lazy, and each kind has a store.
`StackedSplit` chooses the rows.
"""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from dsbo_node.common.devices import to_device_non_blocking
from dsbo_node.data.agent_data import Rows, move_rows_to_device
from dsbo_node.data.basis.expansion import BasisExpansion
from dsbo_node.data.counter_rng import Hashes, fold_in
from dsbo_node.data.global_rng_seeding import seeded
from dsbo_node.data.partition import Indices
from dsbo_node.data.sparse_tensors import SparseBatch, from_csr, get_storage_tensors, to_csr

RowLoader = Callable[[Rows], Rows]
T = TypeVar("T")


@dataclass(frozen=True)
class MultiAgentRowBlock:
    """A block holds equally many rows of consecutive agents, as tensors (agents, rows, ...).

    A block with a sparse tensor has one agent, and that tensor lacks the agent axis.

    Attributes:
        agents: The agents' positions among those that this process holds.
        rows: The number of each row within its agent's split, with the shape (agents, rows).
        gather: A function that returns the tensors, so that they are copied only when needed.
        gather_arrays: A function that returns `arrays`, if that is quicker without the tensors.
        gather_targets: A function that returns `targets`, if that is quicker without the tensors.
    """

    agents: slice
    rows: Tensor
    gather: Callable[[], Rows]
    gather_arrays: Callable[[], tuple[Any, ...]] | None = None
    gather_targets: Callable[[], Tensor] | None = None

    @property
    def tensors(self) -> Rows:
        return self.gather()

    @property
    def targets(self) -> Tensor:
        return self.gather_targets() if self.gather_targets else self.gather()[-1]

    @property
    def arrays(self) -> tuple[Any, ...]:
        """These are the rows for closed-form gradients, which work in NumPy."""
        if self.gather_arrays:
            return self.gather_arrays()
        return tuple(
            SparseBatch(to_csr(tensor)) if tensor.is_sparse else tensor.numpy()
            for tensor in self.gather()
        )

    def by_agent(self) -> Iterator[Rows]:
        """Yield each agent's rows, without the agent axis."""
        columns = [(tensor,) if tensor.is_sparse else tensor.unbind() for tensor in self.gather()]
        return zip(*columns, strict=True)


class RowStore(Protocol):
    """A store has the rows of all agents, with one agent's after another's.

    Attributes:
        stacks_agents: Whether a block may have several agents.
        gives_views: Whether a block may be a view of what `slice_rows` returns.
    """

    stacks_agents: bool
    gives_views: bool

    def slice_rows(self, start: int, stop: int) -> Rows:
        """Return the stored rows from one position to another."""

    def make_block(
        self, agents: slice, rows: Tensor, positions: Indices, *, draw: int, is_whole_batch: bool
    ) -> MultiAgentRowBlock:
        """Return the block of the stored rows at `positions`, of the shape (agents, rows).

        `draw` seeds whatever is random in loading them. A block that is not the whole batch may
        be copied anew at each use, so that a large fleet's rows stay in the processor's cache.
        """


class DenseRows:
    """This store has dense tensors."""

    stacks_agents = gives_views = True

    def __init__(self, tensors: Rows) -> None:
        self._tensors = tensors
        # NumPy gathers a small batch with much less overhead than torch.
        self._arrays = [tensor.numpy() for tensor in tensors] if tensors[0].is_cpu else None

    def slice_rows(self, start: int, stop: int) -> Rows:
        return tuple(tensor[start:stop] for tensor in self._tensors)

    def make_block(
        self, agents: slice, rows: Tensor, positions: Indices, *, draw: int, is_whole_batch: bool
    ) -> MultiAgentRowBlock:
        if not (is_whole_batch and self._arrays):
            gather = (_call_once if is_whole_batch else partial)(self._gather, positions)
            return MultiAgentRowBlock(agents, rows, gather)
        arrays = tuple([array.take(positions, axis=0) for array in self._arrays])
        return MultiAgentRowBlock(
            agents, rows, lambda: tuple(map(torch.from_numpy, arrays)), lambda: arrays
        )

    def _gather(self, positions: Indices) -> Rows:
        if self._arrays:
            return tuple(torch.from_numpy(array.take(positions, axis=0)) for array in self._arrays)
        on_device = to_device_non_blocking(torch.from_numpy(positions), self._tensors[0].device)
        return tuple(tensor[on_device] for tensor in self._tensors)


class ExpandingRows:
    """This store has a table's features, and gives each block a basis's functions of them.

    There may be a hundred times as many functions as features, so only small tables store those.
    """

    stacks_agents = True
    gives_views = False

    def __init__(self, tensors: Rows, expansion: BasisExpansion) -> None:
        self._features = DenseRows(tensors)
        self._expansion = expansion

    def slice_rows(self, start: int, stop: int) -> Rows:
        return self._features.slice_rows(start, stop)

    def make_block(
        self, agents: slice, rows: Tensor, positions: Indices, *, draw: int, is_whole_batch: bool
    ) -> MultiAgentRowBlock:
        stored = self._features.make_block(
            agents, rows, positions, draw=draw, is_whole_batch=is_whole_batch
        )
        gather = (_call_once if is_whole_batch else partial)(self._expand, stored)
        return MultiAgentRowBlock(agents, rows, gather, gather_targets=lambda: stored.targets)

    def _expand(self, stored: MultiAgentRowBlock) -> Rows:
        features, *others = stored.tensors
        functions = self._expansion.expand(features.flatten(0, 1))
        return (functions.unflatten(0, features.shape[:2]), *others)


class SparseRows:
    """This store has at least one sparse tensor, whose rows it selects from a CSR array."""

    stacks_agents = gives_views = False

    def __init__(self, tensors: Rows) -> None:
        self._tensors = tensors
        self._device = tensors[0].device
        self._matrices = {
            column: to_csr(tensor) for column, tensor in enumerate(tensors) if tensor.is_sparse
        }

    def slice_rows(self, start: int, stop: int) -> Rows:
        return tuple(
            self._take_sparse(column, np.arange(start, stop))
            if column in self._matrices
            else tensor[start:stop]
            for column, tensor in enumerate(self._tensors)
        )

    def make_block(
        self, agents: slice, rows: Tensor, positions: Indices, *, draw: int, is_whole_batch: bool
    ) -> MultiAgentRowBlock:
        gather = _call_once(self._gather, positions)
        return MultiAgentRowBlock(agents, rows, gather, _call_once(self._gather_arrays, positions))

    def _gather(self, positions: Indices) -> Rows:
        on_device = to_device_non_blocking(torch.from_numpy(positions), self._device)
        return tuple(
            self._take_sparse(column, positions[0])
            if column in self._matrices
            else tensor[on_device]
            for column, tensor in enumerate(self._tensors)
        )

    def _gather_arrays(self, positions: Indices) -> tuple[Any, ...]:
        return tuple(
            SparseBatch(self._matrices[column][positions[0]])
            if column in self._matrices
            else tensor.numpy().take(positions, axis=0)
            for column, tensor in enumerate(self._tensors)
        )

    def _take_sparse(self, column: int, positions: Indices) -> Tensor:
        row_shape = self._tensors[column].shape[1:]
        rows = from_csr(self._matrices[column][positions], row_shape)
        return to_device_non_blocking(rows, self._device)


class LazyRows:
    """This store has tensors that only say which rows to load, and a loader for each agent.

    Args:
        ends: The position after each agent's last row.
        random_keys: Each agent's key for random numbers.
        prefetches: Whether the loaders run in another thread. Those of a user's Dataset must
            not, since they may draw from the global generators, which all threads share.
    """

    stacks_agents = gives_views = False

    def __init__(
        self,
        tensors: Rows,
        loaders: Sequence[RowLoader],
        ends: Indices,
        random_keys: Hashes,
        prefetches: bool,
    ) -> None:
        self._tensors = tensors
        self._on_host = move_rows_to_device(tensors, "cpu")  # Loading must not wait for a GPU.
        self._loaders = loaders
        self._ends = ends
        self._random_keys = random_keys
        self._prefetches = prefetches
        # These have each agent's latest two minibatches, by their positions.
        self._loading: list[dict[bytes, Future[Rows]]] = [{} for _ in loaders]

    def slice_rows(self, start: int, stop: int) -> Rows:
        return tuple(tensor[start:stop] for tensor in self._tensors)

    def make_block(
        self, agents: slice, rows: Tensor, positions: Indices, *, draw: int, is_whole_batch: bool
    ) -> MultiAgentRowBlock:
        return MultiAgentRowBlock(agents, rows, _call_once(self._load, positions[0], draw))

    def prefetch(self, positions_by_agent: Indices) -> None:
        """Begin to load the rows at these positions, which a later block will ask for."""
        for positions in positions_by_agent:
            loading = self._loading[self._find_agent(positions)]
            if len(loading) > 1:
                loading.pop(next(iter(loading))).cancel()
            loading[positions.tobytes()] = _get_loading_thread().submit(self._read, positions)

    def _load(self, positions: Indices, draw: int) -> Rows:
        agent = self._find_agent(positions)
        if self._prefetches:
            begun = self._loading[agent].pop(positions.tobytes(), None)
            loaded = (begun or _get_loading_thread().submit(self._read, positions)).result()
        else:
            with seeded(int(fold_in(self._random_keys[agent], draw)[0])):
                loaded = self._read(positions)
        return add_agent_axis(move_rows_to_device(loaded, self._tensors[0].device))

    def _read(self, positions: Indices) -> Rows:
        chosen = torch.from_numpy(positions)
        stored = tuple(tensor[chosen] for tensor in self._on_host)
        return self._loaders[self._find_agent(positions)](stored)

    def _find_agent(self, positions: Indices) -> int:
        return int(np.searchsorted(self._ends, positions[0], side="right"))


@cache
def _get_loading_thread() -> ThreadPoolExecutor:
    """Return the one thread that loads rows, since a tokenizer cannot serve two at once."""
    return ThreadPoolExecutor(1, thread_name_prefix="rows")


os.register_at_fork(after_in_child=_get_loading_thread.cache_clear)  # A fork has no threads.


def add_agent_axis(rows: Rows) -> Rows:
    """Return one agent's rows as a block holds them."""
    return tuple(tensor if tensor.is_sparse else tensor[None] for tensor in rows)


def count_values_in_a_row(tensor: Tensor) -> int:
    """Return the number of values that a tensor stores for a row, on average."""
    if tensor.is_sparse:
        return math.ceil(get_storage_tensors(tensor)[-1].numel() / max(len(tensor), 1))
    return math.prod(tensor.shape[1:])


def _call_once(function: Callable[..., T], *arguments: object) -> Callable[[], T]:
    """Return a function that remembers its result. It is much quicker to make than a `cache`."""
    results: list[T] = []

    def call() -> T:
        if not results:
            results.append(function(*arguments))
        return results[0]

    return call
