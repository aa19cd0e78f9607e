"""Directed and changing graphs, as they are read."""

from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsbo import InputError
from dsbo_node.planning.plan import Plan
from tests.support.answers import push_pull_weights
from tests.support.builders import LOPSIDED, among_five, small

R, C = push_pull_weights(LOPSIDED["edges"])
RING = {"kind": "ring", "nodes": 5, "directed": True}


def graph(topology, **settings):
    return Plan.read(small(topology=topology, **settings)).graph


def matrices(built):
    """R and C of each phase."""
    return [
        [np.column_stack([p.mix(unit, pushed) for unit in np.eye(len(built))]) for pushed in (0, 1)]
        for p in built.schedule.phases
    ]


def test_edges_and_every_kind_of_file_give_the_same_weights():
    source = nx.DiGraph([["abcde".index(end) for end in edge] for edge in LOPSIDED["edges"]])
    nx.write_edgelist(source, "g.edgelist")
    nx.write_gml(source, "g.gml")
    nx.write_graphml(source, "g.graphml")
    np.savetxt("g.csv", R, delimiter=",")
    np.save("g.npy", R)
    files = [{"file": str(path), "directed": True} for path in Path().glob("g.*")]
    assert len(files) == 5
    for topology in [LOPSIDED, *files]:
        np.testing.assert_allclose(matrices(graph(topology)), [[R, C]], atol=1e-15)
    # Directions count only where the run file says so.
    assert graph("g.gml").schedule.is_static_undirected
    nx.write_gml(source.to_undirected(), "g.gml")
    with pytest.raises(InputError, match="says that its graph is undirected"):
        graph({"file": "g.gml", "directed": True})


def test_a_doubly_stochastic_matrix_serves_as_both():
    weights = 0.7 * np.eye(5) + 0.3 * np.roll(np.eye(5), 1, axis=0)
    built = graph(RING | {"weights": weights.tolist()})
    np.testing.assert_allclose(matrices(built), [[weights, weights]], atol=1e-15)
    assert built.schedule.is_balanced


@pytest.mark.parametrize("nodes", [2, 8, 11])
def test_one_peer_sends_one_message_and_a_turn_gives_the_mean(nodes):
    product = np.eye(nodes)
    for turn, (r, c) in enumerate(
        matrices(graph({"kind": "one-peer-exponential", "nodes": nodes}))
    ):
        expected = (np.eye(nodes) + np.roll(np.eye(nodes), 2**turn, axis=0)) / 2
        np.testing.assert_allclose([r, c], [expected, expected])
        product = r @ product
    assert np.allclose(product, 1 / nodes) == (nodes != 11)


def test_rho_of_a_directed_graph_is_its_second_eigenvalue():
    expected = sorted(abs(np.linalg.eigvals(R)))[-2]
    assert graph(LOPSIDED).spectrum.rho == pytest.approx(expected, rel=0.05)


_PAIRS = [a + b for a in "abcde" for b in "abcde" if a != b]


@given(st.lists(st.lists(st.sampled_from(_PAIRS), max_size=6), min_size=2, max_size=4))
def test_a_sequence_is_taken_if_strongly_connected_and_news_needs_no_more_than_its_hops(lists):
    topology = among_five(*map(" ".join, lists), directed=True)
    union = nx.DiGraph([tuple(pair) for pairs in lists for pair in pairs])
    if len(union) < 5 or not nx.is_strongly_connected(union):
        with pytest.raises(InputError, match="connected"):
            graph(topology)
        return
    for first in range(len(lists)):
        heard = np.eye(5)
        for turn in range(first, first + graph(topology).hops):
            heard = push_pull_weights(lists[turn % len(lists)])[0] @ heard
        assert heard.all()


@pytest.mark.parametrize(
    ("topology", "settings", "message"),
    [
        (among_five("ab bc cd de", directed=True), {}, "no way leads from b, c, d.* to a"),
        (among_five("ba bc cd de eb", directed=True), {}, "no way leads from a to b"),
        (among_five("ab", "cd de"), {}, "sequence: the graph is disconnected"),
        (among_five("ab", "bq"), {}, r"sequence.1.0: 'q' is not among"),
        (among_five("ab", "bc", kind="ring"), {}, "either kind or sequence"),
        (among_five("ab", "bc", weights=R.tolist()), {}, "one matrix cannot fit"),
        ({"kind": "star", "nodes": 3, "directed": True}, {}, "star has no directions"),
        (LOPSIDED | {"weights": R.T.tolist()}, {}, "no edge leads from the second to the first"),
        (RING | {"weights": np.roll(np.eye(5), 1, 0).tolist()}, {}, "no weight on itself"),
        (RING, {"absence": {"after": "5s"}}, "a directed graph cannot go on without"),
        (RING | {"links": {"loss": 0.1}}, {"algorithm": {"name": "dsgda-local"}}, "loses links"),
        (LOPSIDED | {"edges": [["a", "b", "lan"], ["b", "a", "wan"]]}, {}, "share one link"),
        (RING, {"algorithm": {"name": "dsgda-fast"}}, "dsgda-fast needs one symmetric W"),
        (LOPSIDED, {"algorithm": {"name": "dsgda-local"}}, "dsgda-local needs doubly stochastic"),
        (
            LOPSIDED,
            {"algorithm": {"name": "d-soba", "eta_x": 1, "eta_y": 1}},
            "use correction: tracking",
        ),
    ],
)
def test_refuses_with_names(topology, settings, message):
    with pytest.raises(InputError, match=message):
        graph(topology, **settings)
