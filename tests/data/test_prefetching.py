"""Lazy rows that need no random numbers are loaded while the batch before them is in use."""

import threading

import pytest
import torch

from dsbo_node.data.counter_rng import RandomStreamId
from dsbo_node.data.stacked_split import StackedSplit


def make_split(load, prefetches):
    rows = [(torch.arange(50),), (torch.arange(50, 90),)]
    example = (torch.zeros(2),)
    return StackedSplit(
        rows, [0, 1], 0, RandomStreamId.TRAIN, [load, load], example, prefetches=prefetches
    )


def test_a_batch_is_loaded_once_before_it_is_asked_for_and_is_the_same():
    loads = threading.Semaphore(0)

    def load(stored):
        loads.release()
        return (stored[0] * 2.0,)

    split = make_split(load, prefetches=True)
    split.prefetch(draw=3, size=8)
    assert loads.acquire(timeout=30) and loads.acquire(timeout=30)
    found = [block.tensors[0] for block in split.sample(3, 8)]
    assert not loads.acquire(blocking=False)
    expected = [block.tensors[0] for block in make_split(load, prefetches=False).sample(3, 8)]
    torch.testing.assert_close(found, expected)


def test_a_loaders_error_is_raised_where_its_rows_are_used():
    def load(stored):
        raise OSError("no such image")

    split = make_split(load, prefetches=True)
    split.prefetch(draw=1, size=8)
    with pytest.raises(OSError, match="no such image"):
        _ = split.sample(1, 8)[0].tensors
