import os
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

from dsbo import InputError
from dsbo_node.planning.plan import Plan
from tests.support.answers import dense
from tests.support.builders import (
    ridge,
    small,
)
from tests.support.user_code.ridge import FIXTURE

SAMPLES = Path(os.environ.get("DSBO_DATA_DIR", "unset"), "topologies")


def graph(topology):
    return Plan.read(small(topology=topology)).graph


def test_every_format_gives_the_fixtures_matrix():
    source = nx.Graph(FIXTURE["edges"])
    nx.set_edge_attributes(source, 2.5, "length")
    nx.write_edgelist(source, "g.edgelist")
    nx.write_gml(source, "g.gml")
    nx.write_graphml(source.to_directed(), "g.graphml")
    Path("g.edges").write_bytes(
        b"\xef\xbb\xbf5\r\n" + b"".join(b"%d %d\r\n" % e for e in source.to_directed().edges)
    )
    np.savetxt("g.csv", FIXTURE["weights"], delimiter=",")
    np.save("g.npy", FIXTURE["weights"])
    for path in Path().glob("g.*"):
        np.testing.assert_allclose(dense(graph(str(path))), FIXTURE["weights"], err_msg=path.name)
    assert len(list(Path().glob("g.*"))) == 6
    lazy = graph({"file": "g.gml", "weights": "lazy", "nodes": {"node-1": {"device": "phone"}}})
    assert lazy.spectrum.second == pytest.approx((1 + Plan.read(ridge()).graph.spectrum.second) / 2)
    assert lazy.fleet.presets == ["", "phone", "", "", ""]


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="needs $DSBO_DATA_DIR/topologies")
def test_files_from_other_projects():
    assert len(graph(str(SAMPLES / "36_nodes.edges"))) == 36
    attributes = {"latency": ["distance", "5us"], "bandwidth": ["capacity", "bit/s"]}
    gaia = graph({"file": str(SAMPLES / "gaia.gml"), "attributes": attributes})
    assert gaia.names[-1] == "Sao-Paulo"
    assert (gaia.fleet.latency[0], gaia.fleet.bandwidth[0]) == pytest.approx((0.0178043, 1e9 / 8))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("g.edges", "0 1\n\n1,2\n", "g.edges, line 3: expected two nodes"),
        ("g.edges", "0 1\n1 2 three\n", "line 2"),
        ("g.edges", "3\n0 1\n1 3\n", "line 3: nodes run from 0 to 2"),
        ("g.edges", "3\n0 1\n", "node-0 cannot reach node-2"),
        ("g.edges", "999999999\n", "more than the limit"),
        ("g.edges", "0\n0 1\n", "line 1: expected two nodes"),
        ("g.edges", "# a comment\n\n2\n0 1\n5\n", "line 5: expected two nodes"),
        ("g.edges", "", "holds no nodes"),
        ("g.gml", "graph [\n node [ id 0 ]\n node [ id ? ]\n]", "g.gml, line 3"),
        ("g.gml", "graph [\n node [ id 0 ]\n edge [ source 0 target 7 ]\n]", "g.gml, line 3"),
        pytest.param("g.gml", "graph [ " + "a [ " * 50_000, "not a valid graph", id="deep"),
        ("g.graphml", "<graphml>\n<graph>\n</grahp>", "g.graphml, line 3"),
        ("g.csv", "0.5,0.5\n0,5;0,5\n", "g.csv, line 2"),
        ("g.csv", "0.5,0.5\n0.5,0.6\n", "g.csv.*row of node-1 sums to 1.1"),
        ("g.npy", "text", "not a matrix"),
        ("g.dot", "", "unknown kind of graph file"),
    ],
)
def test_a_malformed_file_names_its_line(name, content, message):
    Path(name).write_text(content)
    with pytest.raises(InputError, match=message):
        graph(name)


def test_an_edge_list_keeps_the_order_of_its_names_and_its_directions():
    Path("g.txt").write_text("south north 2.5\nnorth east {'km': 3}  # slow\n\neast south\n")
    built = graph({"file": "g.txt", "directed": True})
    assert built.names == ("south", "north", "east")
    (phase,) = built.schedule.phases
    assert (phase.senders.tolist(), phase.receivers.tolist()) == ([2, 0, 1], [0, 1, 2])


def test_geometric_graphs_join_exactly_the_near_points():
    points = np.random.default_rng(0).random((60, 2))
    near = np.linalg.norm(points[:, None] - points, axis=2) <= 0.3
    built = graph({"kind": "geometric", "nodes": 60, "radius": 0.3})
    assert built.edges.tolist() == np.argwhere(np.triu(near, 1)).tolist()


def bandwidths(name, content, **more):
    Path(name).write_text(content)
    attributes = {"bandwidth": ["speed", "B/s"]} | more
    return graph({"file": name, "attributes": attributes, "links": "wan"}).fleet


NODES = 'graph [ node [ id 0 label "1e5 graph [" ] node [ id 1 ] node [ id 2 ] '


def test_parallel_links_become_one_edge():
    edges = "edge [ source 0 target 1 ] edge [ source 1 target 0 ] edge [ source 1 target 2 ] ]"
    Path("g.gml").write_text(NODES + "multigraph 0\n" + edges)
    assert graph("g.gml").edges.tolist() == [[0, 1], [1, 2]]
    assert graph("g.gml").names[0] == "1e5-graph"


def test_an_edge_without_an_attribute_has_the_usual_link():
    edges = "edge [ source 0 target 1 speed 1e+09 km 7 ] edge [ source 1 target 2 {} ] ]"
    wan = 100e6 / 8
    assert bandwidths("g.gml", NODES + edges.format("")).bandwidth.tolist() == [1e9, wan]
    fleet = bandwidths("g.gml", NODES + edges.format("km 2"), latency=["km", "ms"])
    assert (fleet.bandwidth.tolist(), fleet.latency.tolist()) == ([1e9, wan], [0.007, 0.002])
    with pytest.raises(InputError, match="no edge has the attribute 'kms'; did you mean 'km'"):
        bandwidths("g.gml", NODES + edges.format(""), latency=["kms", "ms"])


def test_graphmls_defaults_are_used():
    content = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
        <key id="s" for="edge" attr.name="speed" attr.type="double"><default>500</default></key>
        <graph edgedefault="undirected"><node id="a"/><node id="b"/><node id="c"/>
        <edge source="a" target="b"><data key="s">9</data></edge><edge source="b" target="c"/>
        </graph></graphml>"""
    assert bandwidths("g.graphml", content).bandwidth.tolist() == [9, 500]
