import functools
import gzip
import hashlib
import http.server
import struct
import threading

import numpy as np
import pytest
import torch

from dsbo import Agent, InputError
from dsbo_node.config.data import BenchmarkImageData, DataSettings, SyntheticData
from dsbo_node.data import mnist
from dsbo_node.data.counter_rng import RandomStreamId
from dsbo_node.data.partition import partition
from dsbo_node.data.stacked_split import StackedSplit
from dsbo_node.data.synthetic import load_synthetic
from tests.support.builders import (
    needs_mnist,
)

LABELS = np.arange(2000) % 10


def agents(count):
    return [Agent(index, count, str(index)) for index in range(count)]


def split(kind, count, which="train", **more):
    return partition(LABELS, which, DataSettings(name="", partition=kind, **more), count, seed=0)


@pytest.mark.parametrize("count", [1, 7, 900])
@pytest.mark.parametrize("kind", ["iid", "by-label", "dirichlet"])
def test_partitions_deal_every_row_once_and_leave_no_agent_empty(kind, count):
    shards = split(kind, count, concentration=0.05)
    assert sorted(np.concatenate(shards)) == list(range(2000))
    assert min(map(len, shards)) >= 1


def test_partitions_differ_in_skew_but_test_rows_never_skew():
    def classes(shards):
        return np.mean([len(set(LABELS[rows])) for rows in shards])

    assert classes(split("by-label", 10)) == 1
    assert 1 < classes(split("dirichlet", 10, concentration=0.1)) < 7
    assert classes(split("iid", 10)) == classes(split("by-label", 10, "test")) == 10


def test_sampling_is_unbiased_and_the_same_alone_or_among_others():
    splits = [(torch.arange(count),) for count in (3, 50)]
    both, alone = (
        StackedSplit(splits, [0, 1], 0, RandomStreamId.TRAIN),
        StackedSplit(splits[1:], [1], 0, RandomStreamId.TRAIN),
    )
    drawn = torch.stack([both.sample(draw, 8)[0].tensors[0] for draw in range(2000)])
    assert torch.equal(drawn[1234, 1], alone.sample(1234, 8)[0].tensors[0][0])
    for agent, count in enumerate((3, 50)):
        shares = drawn[:, agent].flatten().bincount() / 16_000
        torch.testing.assert_close(shares, torch.full((count,), 1 / count), rtol=0.2, atol=0)


def test_synthetic_agents_have_the_papers_spreads_and_one_truth():
    data = load_synthetic(SyntheticData(name="synthetic", features=5, rows=2000), agents(8), 0)
    assert [round(float(each.train[0].std())) for each in data] == list(range(1, 9))
    features, labels = data[0].train
    w = torch.linalg.lstsq(features, 2.0 * labels - 1).solution
    assert ((data[7].test[0] @ w > 0) == data[7].test[1]).float().mean() > 0.97


def idx_files(folder):
    random, contents = np.random.default_rng(0), []
    for name, shape in zip(mnist.FILES, [(30, 2, 2), (30,), (6, 2, 2), (6,)], strict=True):
        header = struct.pack(f">{len(shape) + 1}I", 0x800 + len(shape), *shape)
        contents.append(header + random.integers(10, size=shape, dtype=np.uint8).tobytes())
        (folder / f"{name}.gz").write_bytes(gzip.compress(contents[-1]))
    return contents


def test_idx_files_packed_unpacked_and_damaged(tmp_path):
    contents = idx_files(tmp_path)
    settings = BenchmarkImageData(name="fashion-mnist", path=tmp_path, train_rows=20, val_rows=10)
    (data,) = mnist.load_mnist(settings, agents(1), 0)
    assert float(data.val[0].sum() * 255) == pytest.approx(sum(contents[0][-40:]))
    (tmp_path / mnist.FILES[0]).write_bytes(contents[0])
    assert torch.equal(mnist.load_mnist(settings, agents(1), 0)[0].train[0], data.train[0])
    (tmp_path / mnist.FILES[0]).write_bytes(contents[0][:-1])
    with pytest.raises(InputError, match="train-images-idx3-ubyte is not a whole IDX file"):
        mnist.load_mnist(settings, agents(1), 0)


def test_download_keeps_only_files_whose_unpacked_bytes_are_right(tmp_path):
    sums = [hashlib.md5(content).hexdigest() for content in idx_files(tmp_path)]
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        mirror, cache = f"http://127.0.0.1:{server.server_port}/", tmp_path / "cache"
        with pytest.raises(InputError, match=r"checksum is wrong.*data.path"):
            mnist.download(mirror, [*sums[:3], "0" * 32], cache)
        assert len(list(cache.glob("t*"))) == 3
        mnist.download(mirror, sums, cache)
        server.shutdown()
    assert len(list(cache.glob("t*.gz"))) == 4


@needs_mnist
def test_mnist_has_the_papers_sizes():
    (data,) = mnist.load_mnist(BenchmarkImageData(name="mnist"), agents(1), 0)
    assert [len(rows[0]) for rows in (data.train, data.val, data.test)] == [50_000, 10_000, 10_000]
    assert (data.train[0].shape[1], data.train[0].max()) == (784, 1)
