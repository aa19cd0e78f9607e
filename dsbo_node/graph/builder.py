"""This module builds the graph that a topology describes, and refuses one that cannot mix."""

import numpy as np

from dsbo_node.common.errors import join_limited
from dsbo_node.config.section import BadKey
from dsbo_node.config.topology import Topology
from dsbo_node.graph.array_types import IntArray
from dsbo_node.graph.fleet import Fleet
from dsbo_node.graph.generators import Pairs, generate_candidates
from dsbo_node.graph.graph import Graph
from dsbo_node.graph.hubs import HubRoutes
from dsbo_node.graph.schedule import GraphSchedule
from dsbo_node.graph.spanning_trees import spanning_tree_of_edges
from dsbo_node.graph.weights import build_schedule, edge_weights, static_schedule


def build_graph(topology: Topology) -> Graph:
    """Build the topology's graph. Raise `BadKey` unless all agents can come to agree on it."""
    names = tuple(topology.nodes)
    pairs_by_phase, edges, tree = _first_connected_candidate(topology)
    _require_diallable(topology, edges)

    rule = topology.weights if isinstance(topology.weights, str) else None
    if len(names) == 1 or (len(pairs_by_phase) == 1 and not topology.is_directed):
        weights = edge_weights(topology.weights, names, edges)
        schedule = static_schedule(len(names), edges, weights)
        if rule is None:
            _require_aperiodic(schedule, names)
    else:
        weights = edge_weights(rule or "metropolis", names, edges)
        schedule = build_schedule(
            topology.weights, names, edges, pairs_by_phase, topology.is_directed
        )
        if topology.is_directed:
            _require_strongly_connected(schedule, topology)

    return Graph(
        names=names,
        edges=edges,
        weights=weights,
        schedule=schedule,
        weight_rule=rule,
        parents=tuple(tree[agent] for agent in range(len(names))),
        tree_order=tuple(tree),
        fleet=Fleet.from_topology(topology, edges),
    )


def _first_connected_candidate(
    topology: Topology,
) -> tuple[list[IntArray], IntArray, dict[int, int]]:
    """Return the pairs of each phase, the edges that they use, and a spanning tree of those."""
    names = list(topology.nodes)
    for candidate in generate_candidates(topology):
        pairs_by_phase = [_distinct_pairs(pairs, topology.is_directed) for pairs in candidate]
        edges = pairs_by_phase[0]
        if topology.is_directed or len(pairs_by_phase) > 1:
            edges = _distinct_pairs(np.concatenate(pairs_by_phase), is_directed=False)
        tree = spanning_tree_of_edges(len(names), edges)
        if len(tree) == len(names):
            return pairs_by_phase, edges, tree

    unreached = join_limited(name for agent, name in enumerate(names) if agent not in tree)
    fix = "make the graph denser" if topology.kind else "add an edge between the parts"
    raise BadKey(
        _key_of_edges(topology),
        f"the graph is disconnected: {names[0]} cannot reach {unreached}; {fix}",
    )


def _distinct_pairs(pairs: Pairs | IntArray, is_directed: bool) -> IntArray:
    """Sort the pairs, and drop loops and repeats. An undirected pair has its lower agent first."""
    listed = pairs if isinstance(pairs, np.ndarray) else list(pairs)
    array = np.array(listed, np.int64).reshape(-1, 2)
    if not is_directed:
        array = np.sort(array, axis=1)
    return np.unique(array[array[:, 0] != array[:, 1]], axis=0)


def _key_of_edges(topology: Topology) -> str:
    """Return the key by which the topology gives its edges, for an error to point at."""
    if topology.kind:
        return "kind"
    return "sequence" if topology.sequence else "edges"


def _require_diallable(topology: Topology, edges: IntArray) -> None:
    """Refuse an edge of which neither end accepts connections, unless a hub carries it."""
    names = list(topology.nodes)
    accepts = np.array([node.inbound for node in topology.nodes.values()])
    hubs = HubRoutes(topology)
    for a, b in edges[~accepts[edges].any(axis=1)]:
        if not hubs.find_hubs_between(names[a], names[b]):
            raise BadKey(
                ("nodes", names[b]),
                f"{names[a]} and {names[b]} share an edge but both have inbound: false; let one "
                "accept connections, add a node with role: hub that both dial, or remove the edge",
            )


def _require_aperiodic(schedule: GraphSchedule, names: tuple[str, ...]) -> None:
    if schedule.spectrum.rho > 1 - 1e-9:
        raise BadKey(
            "weights",
            "W has the eigenvalue -1, so ρ = 1 and agents would swap values for ever; "
            f"give {names[0]} or another node some weight on itself",
        )


def _require_strongly_connected(schedule: GraphSchedule, topology: Topology) -> None:
    names = list(topology.nodes)
    for backwards in (False, True):
        reached = schedule.arrival_times(backwards)
        if len(reached) < len(names):
            others = join_limited(name for agent, name in enumerate(names) if agent not in reached)
            start, end = (others, names[0]) if backwards else (names[0], others)
            raise BadKey(
                _key_of_edges(topology),
                f"the graph is not strongly connected: no way leads from {start} to {end}; "
                "add an edge that way (edges are [from, to])",
            )
