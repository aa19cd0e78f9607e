import numpy as np
import pytest
import torch

from dsbo_node.data.basis.basis import Basis, BasisColumn, BasisPair
from dsbo_node.data.basis.expansion import BasisExpansion
from dsbo_node.data.counter_rng import RandomStreamId
from dsbo_node.data.stacked_split import StackedSplit

KNOTS, RANKS, SHARES = [-1.0, 0.0, 3.0], [0.1, 0.6, 0.9], [0.3, 0.5, 0.2]
LEVEL_SHARES = [0.2, 0.7, 0.1]
BASIS = Basis(
    columns=[
        BasisColumn("size", "size", [0], True, SHARES, KNOTS, RANKS, degree=2),
        BasisColumn("kind", "kind", [1, 2, 3], False, LEVEL_SHARES),
    ],
    pairs=[BasisPair(0, 1, first_factors=2, second_factors=1)],
)


def make_features(rows):
    random = np.random.default_rng(rows)
    features = np.column_stack(
        [3 * random.normal(size=rows), np.eye(3)[random.choice(3, size=rows)]]
    )
    return torch.tensor(features, dtype=torch.float32)


def test_the_functions_are_those_of_the_formulas():
    features = make_features(300)
    score, levels = features[:, 0].double().numpy(), features[:, 1:].numpy() - LEVEL_SHARES
    rank = np.interp(score, KNOTS, RANKS)
    cosines = [
        2**0.5 * (np.cos(np.pi * k * rank) - np.cos(np.pi * k * np.array(RANKS)) @ SHARES)
        for k in (1, 2)
    ]
    commonest = levels[:, 1] / (0.7 * 0.3 + 0.02) ** 0.5
    clipped = score / (1 + (score / 5) ** 2) ** 0.5
    expected = [np.ones(300), clipped, *cosines, *levels.T, *(c * commonest for c in cosines)]
    found = BasisExpansion(Basis.from_json(BASIS.to_json())).expand(features)
    assert found.numpy() == pytest.approx(np.column_stack(expected), abs=1e-5)
    assert [term.name for term in BASIS.terms] == ["intercept", "size", "kind", "size × kind"]


def test_a_linear_basis_only_adds_an_intercept():
    columns = [
        BasisColumn("size", "size", [0], True),
        BasisColumn("kind", "kind", [1, 2, 3], False),
    ]
    features = make_features(20)
    found = BasisExpansion(Basis(columns, is_linear=True)).expand(features)
    assert torch.equal(found, torch.cat([torch.ones(20, 1), features], 1))


def test_rows_that_are_expanded_on_demand_are_the_stored_ones():
    sites = [(make_features(rows), torch.arange(rows)) for rows in (300, 300, 0, 41)]
    other = [(make_features(2), torch.arange(2))] * 4

    def list_tensors(stores_expansion):
        options = {"expansion": BasisExpansion(BASIS), "stores_expansion": stores_expansion}
        split, filler = (
            StackedSplit(rows, range(4), 0, RandomStreamId.TRAIN, **options)
            for rows in (sites, other)
        )
        filled = split.fill_empty_agents_from(filler)
        blocks = [*split.blocks(128), *split.blocks(16, budget=50), *filled.sample(1, 32)]
        blocks += [*filled.sample(2, 32, most_agents=3), *split.select_agents([1, 3]).blocks()]
        assert all(block.tensors[0].shape[2] == BASIS.size for block in blocks)
        assert all(torch.equal(block.targets, block.rows) for block in blocks)
        assert torch.equal(split.rows_of(3)[0], sites[3][0])
        taken = torch.from_numpy(split.take_arrays(3, np.array([40, 2]))[0])
        assert torch.equal(taken, options["expansion"].expand(sites[3][0][[40, 2]]))
        return [tensor for block in blocks for tensor in block.tensors]

    for stored, computed in zip(list_tensors(True), list_tensors(False), strict=True):
        assert torch.equal(stored, computed)
