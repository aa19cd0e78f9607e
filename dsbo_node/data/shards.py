"""One split of several agents on a leading agent axis, and the batches drawn from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.data.hashing import Stream, absorb, hashed, uniform
from dsbo_node.data.rows import Rows


@dataclass(frozen=True)
class Block:
    """Equally many rows of consecutive agents: tensors of shape (agents, rows, ...)."""

    agents: slice
    rows: Tensor  # each row's number within its agent's split
    tensors: Rows


class Shards:
    def __init__(
        self, splits: Sequence[Rows], agents: Sequence[int], seed: int, stream: Stream
    ) -> None:
        self.counts = np.array([len(split[0]) for split in splits])
        self.tensors = tuple(_join(column) for column in zip(*splits, strict=True))
        self._starts = np.cumsum(self.counts) - self.counts
        self._keys = hashed(seed, stream, np.array(agents))[:, None]
        self._device = self.tensors[0].device

    def sample(self, draw: int, size: int) -> Block:
        """One row from each of `size` equal slices of every agent's rows.

        That is unbiased like drawing with replacement, and never noisier.
        """
        slices = np.arange(size)
        within = uniform(absorb(self._keys, (draw << 24) + slices))
        position = (slices + within) * (self.counts[:, None] / size)
        rows = np.minimum(position.astype(np.int64), self.counts[:, None] - 1)
        picked = self._tensor((rows + self._starts[:, None]).ravel())
        tensors = tuple(
            tensor.index_select(0, picked).view(-1, size, *tensor.shape[1:])
            for tensor in self.tensors
        )
        return Block(slice(0, len(rows)), self._tensor(rows), tensors)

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
                yield Block(slice(first, first + agents), rows, tuple(tensors))
            first += agents

    def _tensor(self, numbers: NDArray[np.int64]) -> Tensor:
        return torch.from_numpy(numbers).to(self._device)


def _join(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0].contiguous() if len(tensors) == 1 else torch.cat(list(tensors))
