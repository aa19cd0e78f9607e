from typing import get_args

import networkx as nx
import numpy as np
import pytest

from dsbo import InputError
from dsbo_node.config.topology import Kind
from dsbo_node.graph import spectrum
from dsbo_node.planning.plan import Plan
from tests.support.answers import dense
from tests.support.builders import (
    ridge,
    small,
)
from tests.support.user_code.ridge import FIXTURE

KINDS = [kind for kind in get_args(Kind) if kind != "one-peer-exponential"]


def graph(**topology):
    return Plan.read(small(topology=topology)).graph


@pytest.mark.parametrize("weights", ["metropolis", "lazy"])
@pytest.mark.parametrize("nodes", [1, 2, 3, 8, 13])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_meets_assumption_3(kind, nodes, weights):
    built = graph(kind=kind, nodes=nodes, weights=weights)
    assert (dense(built) >= 0).all()
    rho = np.linalg.norm(dense(built) - 1 / nodes, 2)
    assert rho < 1
    assert built.spectrum.rho == pytest.approx(rho, abs=1e-9)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("ring", nx.cycle_graph(12)),
        ("path", nx.path_graph(12)),
        ("star", nx.star_graph(11)),
        ("complete", nx.complete_graph(12)),
        ("torus", nx.grid_2d_graph(3, 4, periodic=True)),
        ("exponential", nx.circulant_graph(12, [1, 2, 4, 8])),
    ],
)
def test_kinds_are_the_graphs_they_name(kind, expected):
    assert nx.is_isomorphic(nx.Graph(graph(kind=kind, nodes=12).edges.tolist()), expected)


@pytest.mark.parametrize("degree", [3, 17])
def test_random_regular_has_its_degree(degree):
    assert set(graph(kind="random-regular", nodes=20, degree=degree).degrees) == {degree}


def test_metropolis_and_given_weights_match_the_fixture():
    topology = ridge()["topology"]
    np.testing.assert_allclose(dense(graph(**topology)), FIXTURE["weights"])
    lazy = (np.eye(5) * 3 + FIXTURE["weights"]) / 4
    np.testing.assert_allclose(dense(graph(**topology, weights=lazy.tolist())), lazy)


@pytest.mark.parametrize("kind", ["random-regular", "star", "torus"])
def test_large_graphs_get_their_spectrum_without_a_dense_matrix(kind):
    built = graph(kind=kind, nodes=spectrum.MAX_DENSE_AGENTS + 100)
    exact = np.linalg.eigvalsh(dense(built))
    assert (built.spectrum.second, built.spectrum.smallest) == pytest.approx(
        exact[[-2, 0]], abs=1e-6
    )


PATH = {"nodes": ["a", "b", "c"], "edges": [["a", "b"], ["b", "c"]]}


@pytest.mark.parametrize(
    ("topology", "message"),
    [
        (PATH | {"edges": [["a", "b"]]}, "disconnected: a cannot reach c"),
        (
            PATH | {"edges": [["a", "b"], ["b", "cc"]]},
            "'cc' is not among the nodes; did you mean 'c'",
        ),
        (PATH | {"edges": [["a", "a"]]}, "joins 'a' to itself"),
        (
            PATH | {"weights": [[0.5, 0.5, 0], [0.4, 0.3, 0.3], [0, 0.3, 0.7]]},
            r"W\[a, b\].*symmetric",
        ),
        (
            PATH | {"weights": [[0.5, 0.5, 0], [0.5, 0.3, 0.3], [0, 0.3, 0.7]]},
            "row of b sums to 1.1",
        ),
        (PATH | {"weights": [[0.4, 0.3, 0.3]] * 3}, "symmetric"),
        (PATH | {"weights": (np.ones((3, 3)) / 3).tolist()}, r"W\[a, c\].*share no edge"),
        (
            PATH | {"weights": [[0.4, 0.6, 0], [0.6, -0.2, 0.6], [0, 0.6, 0.4]]},
            r"W\[b, b\].*negative",
        ),
        (PATH | {"weights": [[1]]}, "expected 3 rows"),
        ({"kind": "path", "nodes": 2, "weights": [[0, 1], [1, 0]]}, "ρ = 1"),
        ({"kind": "erdos-renyi", "nodes": 50, "p": 0.001}, "disconnected"),
        ({"kind": "random-regular", "nodes": 5, "degree": 3}, "must be even"),
        ({"kind": "complete", "nodes": 50_000}, "pass the limit"),
        ({"kind": "ring", "nodes": ["a", "A"]}, "already uses"),
        ({"kind": "ring", "nodes": ["../a"]}, "cannot name a node"),
        (
            {"kind": "ring", "nodes": {n: {"inbound": False} for n in "ab"}},
            "both have inbound: false",
        ),
    ],
)
def test_refuses_with_names(topology, message):
    with pytest.raises(InputError, match=message):
        graph(**topology)
