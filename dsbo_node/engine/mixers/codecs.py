"""Codecs turn messages into fewer bytes, and back. Each row of a tensor is one message.

A message is made of vectors with given `widths`. The sizes of their entries differ much, so each
vector is compressed by itself.
"""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

BLOCK = 128  # So many entries share one scale.


class Codec(Protocol):
    """A codec is a lossy encoding whose payloads all have the same length."""

    def encode(self, messages: Tensor) -> Tensor:
        """Return a row of bytes for each message."""

    def decode(self, payloads: Tensor, dtype: torch.dtype) -> Tensor:
        """Return the messages. A payload that is malformed gives values that are not finite."""


class Quantiser:
    """A quantiser rounds each entry to an integer of 8 or 4 bits, with a scale for each block.

        scale = bf16(max |a| / max_level);   level = round(a / scale)

    A payload holds the scales, and then the levels.
    """

    def __init__(self, widths: Sequence[int], bits: int, device: torch.device) -> None:
        self._bits = bits
        self._max_level = 2 ** (bits - 1) - 1
        # Each vector is padded to whole blocks, so that no two vectors share a scale.
        is_entry = torch.cat([torch.arange(width + -width % BLOCK) < width for width in widths])
        self._padded_indices = is_entry.nonzero()[:, 0].to(device)
        self._blocks = len(is_entry) // BLOCK
        self._block_of_entry = self._padded_indices // BLOCK

    def encode(self, messages: Tensor) -> Tensor:
        rows, max_level = len(messages), self._max_level
        padded = messages.new_zeros(rows, self._blocks * BLOCK)
        padded.index_copy_(1, self._padded_indices, messages)
        scales = (padded.view(rows, self._blocks, BLOCK).abs().amax(2) / max_level).bfloat16()
        signed = (messages / self._scale_of_entries(scales, messages.dtype)).nan_to_num_().round_()
        levels = signed.clamp_(-max_level, max_level).add_(max_level).to(torch.uint8)
        if self._bits == 4:
            low, high = functional.pad(levels, (0, levels.shape[1] % 2)).chunk(2, dim=1)
            levels = low | high << 4
        return torch.cat([scales.view(torch.uint8), levels], dim=1)

    def decode(self, payloads: Tensor, dtype: torch.dtype) -> Tensor:
        scales = _from_bytes(payloads[:, : 2 * self._blocks], torch.bfloat16)
        levels = payloads[:, 2 * self._blocks :]
        if self._bits == 4:
            levels = torch.cat([levels & 15, levels >> 4], dim=1)[:, : len(self._padded_indices)]
        return levels.to(dtype).sub_(self._max_level).mul_(self._scale_of_entries(scales, dtype))

    def _scale_of_entries(self, scales: Tensor, dtype: torch.dtype) -> Tensor:
        return scales.to(dtype).gather(1, self._block_of_entry.expand(len(scales), -1))


def kept_counts(widths: Sequence[int], share: float) -> list[int]:
    """Count the entries that a share of each vector has, rounding up so that none is left out."""
    return [math.ceil(round(share * width, 9)) for width in widths]


class TopK:
    """Top-k keeps a `share` of each vector's entries: those with the largest absolute values.

    A payload holds the values, and then each one's index within its vector.
    """

    def __init__(self, widths: Sequence[int], share: float, device: torch.device) -> None:
        self._widths = list(widths)
        self._counts = kept_counts(widths, share)
        self._index_dtype = torch.int16 if max(widths) <= 2**15 else torch.int32
        # For each entry that is kept, these say where its vector starts and how long it is.
        starts = np.cumsum(widths) - widths
        self._starts = torch.tensor(np.repeat(starts, self._counts), device=device)
        self._lengths = torch.tensor(np.repeat(widths, self._counts), device=device)

    def encode(self, messages: Tensor) -> Tensor:
        vectors = messages.abs().split(self._widths, dim=1)
        largest = [
            vector.topk(count, sorted=False).indices
            for vector, count in zip(vectors, self._counts, strict=True)
        ]
        indices = torch.cat(largest, dim=1)
        values = messages.gather(1, indices + self._starts)
        return torch.cat([_to_bytes(values), _to_bytes(indices.to(self._index_dtype))], dim=1)

    def decode(self, payloads: Tensor, dtype: torch.dtype) -> Tensor:
        boundary = len(self._starts) * dtype.itemsize
        values = _from_bytes(payloads[:, :boundary], dtype)
        indices = _from_bytes(payloads[:, boundary:], self._index_dtype).long()
        # An index outside its vector puts a NaN into the vector's first entry.
        is_outside = (indices < 0) | (indices >= self._lengths)
        columns = indices.masked_fill(is_outside, 0) + self._starts
        messages = values.new_zeros(len(values), sum(self._widths))
        return messages.scatter_add_(1, columns, values.masked_fill(is_outside, math.nan))


def _to_bytes(values: Tensor) -> Tensor:
    as_bytes = values.contiguous().view(-1).view(torch.uint8)
    return as_bytes.view(len(values), values.shape[1] * values.element_size())


def _from_bytes(payloads: Tensor, dtype: torch.dtype) -> Tensor:
    aligned = payloads.clone(memory_format=torch.contiguous_format)
    return aligned.view(-1).view(dtype).view(len(payloads), payloads.shape[1] // dtype.itemsize)
