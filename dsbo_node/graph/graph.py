"""A connected graph of two-way links, and the weights with which agents mix over them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dsbo_node.config.section import BadKey
from dsbo_node.config.topology import Topology
from dsbo_node.errors import some
from dsbo_node.graph.cycle import Cycle, Phase
from dsbo_node.graph.fleet import Fleet
from dsbo_node.graph.generators import Pairs, candidates
from dsbo_node.graph.spanning import spanning_tree
from dsbo_node.graph.spectrum import Spectrum, spectrum
from dsbo_node.graph.timetable import View
from dsbo_node.graph.weights import Rule, directed_phase, edge_weights, symmetric_phase


@dataclass(frozen=True, eq=False)
class Arcs:
    """The edges that leave some agents, in the fixed order in which neighbours are summed."""

    source: NDArray[np.int64]
    target: NDArray[np.int64]
    edge: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.edge)


@dataclass(frozen=True, eq=False)
class Graph:
    """Agents are numbered by their place in `names`. Every node builds the same one.

    `weights` are a symmetric, doubly stochastic W over all links. Algorithms mix with it, unless
    the graph is directed or changes: then `cycle` has their arcs and weights.
    """

    names: tuple[str, ...]
    edges: NDArray[np.int64]  # (edges, 2), sorted, the lower node first
    weights: NDArray[np.float64]  # w_ij of each edge; w_ii is what remains of 1
    parents: tuple[int, ...]  # a breadth-first spanning tree; the root, node 0, has -1
    tree_order: tuple[int, ...]  # every parent before its children
    fleet: Fleet
    rule: str | None  # that gave the weights, unless a matrix did
    cycle: Cycle | None = None

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def spectrum(self) -> Spectrum:
        return self.cycle.spectrum if self.cycle else spectrum(len(self), self.edges, self.weights)

    @cached_property
    def all_links(self) -> Phase:
        return symmetric_phase(self.edges, np.arange(len(self.edges)), self.weights)

    @property
    def phases(self) -> Sequence[Phase]:
        return self.cycle.phases if self.cycle else [self.all_links]

    @cached_property
    def all_arcs(self) -> Arcs:
        """Both directions of every edge."""
        both = np.concatenate([self.edges, self.edges[:, ::-1]])
        order = np.lexsort(both.T[::-1])
        return Arcs(both[order, 0], both[order, 1], order % max(len(self.edges), 1))

    def span_of(self, agents: range) -> slice:
        """Of the arcs that leave them, among all."""
        return slice(*np.searchsorted(self.all_arcs.source, [agents.start, agents.stop]).tolist())

    def arcs(self, agents: range) -> Arcs:
        arcs, span = self.all_arcs, self.span_of(agents)
        return Arcs(arcs.source[span], arcs.target[span], arcs.edge[span])

    @cached_property
    def _arc_numbers(self) -> NDArray[np.int64]:
        """(edges, 2): each edge's places among all arcs, from its lower node and to it."""
        arcs, numbers = self.all_arcs, np.empty_like(self.edges)
        numbers[arcs.edge, (arcs.source > arcs.target).astype(int)] = np.arange(len(arcs))
        return numbers

    def numbers_of(self, phase: Phase, reverse: bool = False) -> NDArray[np.int64]:
        """The places of its arcs among all arcs."""
        is_from_higher = (phase.senders > phase.receivers) != reverse
        return np.asarray(self._arc_numbers[phase.edge, is_from_higher.astype(int)])

    @cached_property
    def degrees(self) -> NDArray[np.int64]:
        return np.bincount(self.edges.ravel(), minlength=len(self))

    @cached_property
    def is_balanced(self) -> bool:
        """Whether every mix is doubly stochastic. Losing a one-way arc upsets that."""
        cycle = self.cycle
        return not cycle or (cycle.is_balanced and not (cycle.is_directed and self.fleet.is_lossy))

    @cached_property
    def hops(self) -> int:
        """Enough exchanges for news to reach every agent: up the spanning tree and down again."""
        if self.cycle:
            return self.cycle.hops
        node, depth = self.tree_order[-1], 0
        while node:
            node, depth = self.parents[node], depth + 1
        return 2 * depth

    def among(self, view: View) -> "Graph":
        """The members' own graph, numbered afresh. A matrix keeps the weights that remain."""
        if view.members == self.names and not view.cut:
            return self
        nodes = np.array([self.number_of[name] for name in view.members])
        renumbered = np.full(len(self), -1)
        renumbered[nodes] = np.arange(len(nodes))
        is_kept = (renumbered[self.edges] >= 0).all(axis=1)
        for ends in view.cut:
            is_kept &= (self.edges != sorted(self.number_of[name] for name in ends)).any(axis=1)
        kept = np.flatnonzero(is_kept)
        edges = renumbered[self.edges[kept]]
        weights = edge_weights(self.rule, view.members, edges) if self.rule else self.weights[kept]
        parents = _parents(len(nodes), edges)
        tree = tuple(parents[node] for node in range(len(nodes)))
        fleet = self.fleet.among(nodes, kept)
        cycle = None
        if self.cycle and len(nodes) > 1:
            assert self.rule and not self.cycle.is_directed
            lists = [edges[np.isin(kept, phase.edge)] for phase in self.cycle.phases]
            cycle = _cycle(self.rule, view.members, edges, lists, is_directed=False)
        return Graph(view.members, edges, weights, tree, tuple(parents), fleet, self.rule, cycle)

    @cached_property
    def number_of(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names)}

    def digest(self) -> str:
        content = " ".join(self.names).encode() + self.edges.astype("<i8").tobytes()
        content += self.weights.astype("<f8").tobytes() + self.fleet.losses()
        content += self.cycle.as_bytes() if self.cycle else b""
        return hashlib.sha256(content).hexdigest()[:16]


def build_graph(topology: Topology) -> Graph:
    """Raises BadKey unless all agents can come to agree."""
    names, is_directed = tuple(topology.nodes), topology.is_directed
    key = "kind" if topology.kind else "sequence" if topology.sequence else "edges"
    for candidate in candidates(topology):
        lists = [_simple(pairs, is_directed) for pairs in candidate]
        is_one_w = len(names) == 1 or (len(lists) == 1 and not is_directed)
        edges = lists[0] if is_one_w else _simple(np.concatenate(lists), is_directed=False)
        parents = _parents(len(names), edges)
        if len(parents) == len(names):
            break
    else:
        cut_off = some(name for node, name in enumerate(names) if node not in parents)
        fix = "make the graph denser" if topology.kind else "add an edge between the parts"
        raise BadKey(key, f"the graph is disconnected: {names[0]} cannot reach {cut_off}; {fix}")
    _refuse_undiallable(topology, names, edges)
    cycle = None if is_one_w else _cycle(topology.weights, names, edges, lists, is_directed)
    if cycle and is_directed:
        _require_strongly_connected(cycle, names, key)
    rule = topology.weights if isinstance(topology.weights, str) else None
    weights = edge_weights(topology.weights if is_one_w else rule or "metropolis", names, edges)
    tree = tuple(parents[node] for node in range(len(names)))
    fleet = Fleet.of(topology, edges)
    graph = Graph(names, edges, weights, tree, tuple(parents), fleet, rule, cycle)
    if is_one_w and not rule and graph.spectrum.rho > 1 - 1e-9:
        raise BadKey(
            "weights",
            "W has the eigenvalue -1, so ρ = 1 and agents would swap values for ever; "
            f"give {names[0]} or another node some weight on itself",
        )
    return graph


def _simple(pairs: Pairs | NDArray[np.int64], is_directed: bool) -> NDArray[np.int64]:
    """Without loops or repeats, sorted. Unless they are directed, the lower node comes first."""
    edges = np.array(pairs if isinstance(pairs, np.ndarray) else list(pairs), np.int64)
    edges = edges.reshape(-1, 2) if is_directed else np.sort(edges.reshape(-1, 2), axis=1)
    return np.unique(edges[edges[:, 0] != edges[:, 1]], axis=0)


def _cycle(
    rule: Rule,
    names: tuple[str, ...],
    edges: NDArray[np.int64],
    lists: Sequence[NDArray[np.int64]],
    is_directed: bool,
) -> Cycle:
    """`edges` are the links, which join all that any of the `lists` does."""
    phases, keys = [], edges @ [len(names), 1]
    for pairs in lists:
        numbers = np.searchsorted(keys, np.sort(pairs, axis=1) @ [len(names), 1])
        phases.append(
            directed_phase(rule, names, pairs, numbers)
            if is_directed
            else symmetric_phase(pairs, numbers, edge_weights(rule, names, pairs))
        )
    return Cycle(len(names), phases, is_directed)


def _require_strongly_connected(cycle: Cycle, names: tuple[str, ...], key: str) -> None:
    for backwards in (False, True):
        if len(reached := cycle.arrivals(backwards)) < len(names):
            others = some(name for node, name in enumerate(names) if node not in reached)
            start, end = (others, names[0]) if backwards else (names[0], others)
            raise BadKey(
                key,
                f"the graph is not strongly connected: no way leads from {start} to {end}; "
                "add an edge that way (edges are [from, to])",
            )


def _parents(count: int, edges: NDArray[np.int64]) -> dict[int, int]:
    """The parent of every node that node 0 can reach."""
    adjacent: list[list[int]] = [[] for _ in range(count)]
    for a, b in edges.tolist():
        adjacent[a].append(b)
        adjacent[b].append(a)
    return {0: -1} | spanning_tree(0, adjacent.__getitem__)


def _refuse_undiallable(
    topology: Topology, names: tuple[str, ...], edges: NDArray[np.int64]
) -> None:
    inbound = np.array([node.inbound for node in topology.nodes.values()])
    if len(undiallable := edges[~inbound[edges].any(axis=1)]):
        a, b = undiallable[0]
        raise BadKey(
            ("nodes", names[b]),
            f"{names[a]} and {names[b]} share an edge but both have inbound: false; "
            "let one accept connections, or remove the edge",
        )
