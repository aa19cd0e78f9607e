"""Dense, sparse and lazy rows give the same batches."""

import numpy as np
import pytest
import torch

from dsbo_node.data.counter_rng import RandomStreamId
from dsbo_node.data.stacked_split import StackedSplit


def make_sites(row_shape, density=0.3):
    random = np.random.default_rng(0)
    sites = []
    for count in (7, 12, 9):
        shape = (count, *row_shape)
        values = random.normal(size=shape) * (random.random(shape) < density)
        sites.append((torch.tensor(values, dtype=torch.float32), torch.arange(count)))
    return sites


def stack(sites, kind):
    stored, loaders = sites, []
    if kind == "sparse":
        stored = [(features.to_sparse(), targets) for features, targets in sites]
    if kind == "lazy":
        stored = [(targets,) for _, targets in sites]
        loaders = [lambda rows, site=site: (site[0][rows[0]], rows[0]) for site in sites]
    return StackedSplit(stored, [0, 1, 2], 0, RandomStreamId.TRAIN, loaders)


@pytest.mark.parametrize("row_shape", [(), (5,), (2, 3, 4)])
@pytest.mark.parametrize("kind", ["dense", "sparse", "lazy"])
def test_a_block_has_the_rows_that_it_names(kind, row_shape):
    sites = make_sites(row_shape)
    split = stack(sites, kind).select_agents(np.array([0, 2]))
    for blocks in (split.sample(3, 20), split.blocks(4), split.blocks(budget=5)):
        seen = set()
        for block in blocks:
            agents = [0, 2][block.agents]
            for agent, rows, tensors in zip(agents, block.rows, block.by_agent(), strict=True):
                assert torch.equal(tensors[0].to_dense(), sites[agent][0][rows])
                assert torch.equal(tensors[1], rows)
                seen.add(agent)
        assert seen == {0, 2}


@pytest.mark.parametrize(("width", "density"), [(5, 0.5), (500, 0.01)], ids=["narrow", "wide"])
def test_sparse_arrays_multiply_as_dense_ones(width, density):
    sites = make_sites((width,), density)
    block = stack(sites, "sparse").sample(0, 16)[1]
    sparse, dense = block.arrays[0], sites[1][0][block.rows].numpy()
    random = np.random.default_rng(1)
    weights, slopes = random.normal(size=(1, 3, width)), random.normal(size=(1, 3, 16))
    assert sparse.shape == dense.shape
    np.testing.assert_allclose(weights @ sparse.mT, weights @ dense.mT, atol=1e-12)
    np.testing.assert_allclose(slopes @ sparse, slopes @ dense, atol=1e-12)


@pytest.mark.parametrize("rows", [96, 101])
def test_a_pass_of_batches_has_every_row_about_once(rows):
    split = StackedSplit(
        [(torch.arange(rows),)], [0], 0, RandomStreamId.TRAIN, draws_in_passes=True
    )
    draws = -(-rows // 8)
    first, second = (
        torch.cat([split.sample(draw, 8)[0].rows[0] for draw in range(start, start + draws)])
        for start in (draws, 2 * draws)
    )
    assert len(first.unique()) >= (rows if rows % 8 == 0 else rows - 4)
    assert first.bincount().max() <= 2 and not first.equal(second)
