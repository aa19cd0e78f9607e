"""Both forms of the mixing formula, against a dense W."""

import pytest
import torch

from dsbo_node.engine.comm.mixing_matrix import MixingMatrices
from dsbo_node.planning.plan import Plan
from tests.support.answers import dense
from tests.support.builders import small


@pytest.mark.parametrize("exchange", range(5))
def test_both_forms_are_w_with_the_lost_edges_given_back(exchange):
    topology = {"kind": "erdos-renyi", "nodes": 9, "links": {"loss": 0.3}}
    graph = Plan.read(small(topology=topology)).graph
    schedule = MixingMatrices(graph, range(9), 0)
    matrix = schedule.at(exchange)
    w = dense(graph)
    for a, b in graph.edges[~schedule.edges_up(exchange)]:
        w[[a, b], [a, b]] += w[a, b]
        w[a, b] = w[b, a] = 0
    values = torch.randn(9, 4, generator=torch.Generator().manual_seed(exchange))
    expected = values + 0.5 * (torch.tensor(w).float() @ values - values)
    differences = values[matrix.sources] - values[matrix.receivers]
    matrix.add_differences(mixed := values.clone(), differences, 0.5)
    torch.testing.assert_close(mixed, expected)
    node, own = MixingMatrices(graph, range(3, 4), 0).at(exchange), values[3].numpy().copy()
    node.add_differences(own, [values[peer].numpy() - own for peer in node.sources], 0.5)
    assert own.tolist() == mixed[3].tolist()
    torch.testing.assert_close(matrix.mix_all(values, 0.5), expected)
