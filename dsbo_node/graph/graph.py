"""A run's graph holds its agents, their two-way links, and the schedule by which they mix."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dsbo_node.graph.array_types import FloatArray, IntArray
from dsbo_node.graph.fleet import Fleet
from dsbo_node.graph.membership_schedule import View
from dsbo_node.graph.schedule import GraphSchedule, Phase
from dsbo_node.graph.spanning_trees import spanning_tree_of_edges
from dsbo_node.graph.spectrum import Spectrum
from dsbo_node.graph.weights import build_schedule, edge_weights, static_schedule, symmetric_phase


@dataclass(frozen=True, eq=False)
class Arcs:
    """Arcs are the directions of edges, sorted by source and target.

    Neighbours' values are summed in this order, so that sums have the same bits everywhere.
    """

    source: IntArray
    target: IntArray
    edge: IntArray  # This is the index of the edge that each arc travels on.

    def __len__(self) -> int:
        return len(self.edge)


@dataclass(frozen=True, eq=False)
class Graph:
    """A graph is connected, and every node builds the same one from the run file.

    Agents are numbered by their place in `names`. Methods mix as the `schedule` says. Whatever the
    schedule, the engine's own exchanges use all edges both ways, with the symmetric `weights`.
    """

    names: tuple[str, ...]
    edges: IntArray  # It has the shape (edges, 2) and is sorted, with the lower agent first.
    weights: FloatArray  # These are w_ij in a doubly stochastic W. w_ii is what remains of 1.
    schedule: GraphSchedule
    weight_rule: str | None  # This rule gave the weights. It is None if the user's matrix did.
    parents: tuple[int, ...]  # They form a breadth-first tree, whose root, agent 0, has -1.
    tree_order: tuple[int, ...]  # This lists the agents, every parent before its children.
    fleet: Fleet

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def number_of(self) -> dict[str, int]:
        """The number of each agent, by its name."""
        return {name: number for number, name in enumerate(self.names)}

    @cached_property
    def degrees(self) -> IntArray:
        return np.bincount(self.edges.ravel(), minlength=len(self))

    @property
    def spectrum(self) -> Spectrum:
        """The extreme eigenvalues of one exchange."""
        return self.schedule.spectrum

    @cached_property
    def is_balanced(self) -> bool:
        """Whether every exchange is doubly stochastic. Losing a one-way arc upsets that."""
        loses_one_way_arcs = self.schedule.is_directed and self.fleet.is_lossy
        return self.schedule.is_balanced and not loses_one_way_arcs

    @cached_property
    def hops(self) -> int:
        """Enough exchanges for a value to get from any agent to every other."""
        if not self.schedule.is_static_undirected:
            return self.schedule.hops
        # The way up the spanning tree and down again has the same length, and needs no search.
        depth = 0
        agent = self.tree_order[-1]
        while agent != 0:
            agent = self.parents[agent]
            depth += 1
        return 2 * depth

    @cached_property
    def all_links(self) -> Phase:
        """The phase that uses every edge both ways, with the symmetric `weights`."""
        if self.schedule.is_static_undirected:
            return self.schedule.phases[0]
        return symmetric_phase(len(self), self.edges, np.arange(len(self.edges)), self.weights)

    @cached_property
    def all_arcs(self) -> Arcs:
        """Both directions of every edge."""
        both = np.concatenate([self.edges, self.edges[:, ::-1]])
        order = np.lexsort(both.T[::-1])
        return Arcs(both[order, 0], both[order, 1], order % max(len(self.edges), 1))

    def arc_slice(self, agents: range) -> slice:
        """Return the slice of `all_arcs` that holds the arcs that leave these agents."""
        start, stop = np.searchsorted(self.all_arcs.source, [agents.start, agents.stop]).tolist()
        return slice(start, stop)

    def arcs_from(self, agents: range) -> Arcs:
        """Return the arcs that leave these agents."""
        arcs = self.all_arcs
        leaving = self.arc_slice(agents)
        return Arcs(arcs.source[leaving], arcs.target[leaving], arcs.edge[leaving])

    def arc_indices(self, phase: Phase, reverse: bool = False) -> IntArray:
        """Return the indices in `all_arcs` of a phase's arcs, or of the arcs opposite to them."""
        is_from_higher = (phase.senders > phase.receivers) != reverse
        return np.asarray(self._arc_indices_by_edge[phase.edge, is_from_higher.astype(int)])

    @cached_property
    def _arc_indices_by_edge(self) -> IntArray:
        """For each edge, the indices of its arc from the lower agent and of its arc back."""
        arcs = self.all_arcs
        indices = np.empty_like(self.edges)
        indices[arcs.edge, (arcs.source > arcs.target).astype(int)] = np.arange(len(arcs))
        return indices

    def subgraph(self, view: View) -> "Graph":
        """Return the graph of a view's members, who are numbered afresh.

        A rule gives new weights for the new degrees. A matrix keeps the weights that remain.
        """
        if view.members == self.names and not view.cut:
            return self
        names = view.members
        members = np.array([self.number_of[name] for name in names])
        renumbered = np.full(len(self), -1)
        renumbered[members] = np.arange(len(members))
        is_kept = (renumbered[self.edges] >= 0).all(axis=1)
        for ends in view.cut:
            is_kept &= (self.edges != sorted(self.number_of[name] for name in ends)).any(axis=1)
        kept = np.flatnonzero(is_kept)
        edges = renumbered[self.edges[kept]]

        if self.weight_rule:
            weights = edge_weights(self.weight_rule, names, edges)
        else:
            weights = self.weights[kept]
        if self.schedule.is_static_undirected or len(names) == 1:
            schedule = static_schedule(len(names), edges, weights)
        else:
            # A directed graph cannot lose members, and a changing one cannot have a matrix.
            assert self.weight_rule and not self.schedule.is_directed
            by_phase = [edges[np.isin(kept, phase.edge)] for phase in self.schedule.phases]
            schedule = build_schedule(self.weight_rule, names, edges, by_phase, is_directed=False)

        tree = spanning_tree_of_edges(len(names), edges)
        return Graph(
            names=names,
            edges=edges,
            weights=weights,
            schedule=schedule,
            weight_rule=self.weight_rule,
            parents=tuple(tree[agent] for agent in range(len(names))),
            tree_order=tuple(tree),
            fleet=self.fleet.subset(members, kept),
        )

    def digest(self) -> str:
        """Return a checksum of all in the graph that decides a run's result."""
        parts = [
            " ".join(self.names).encode(),
            self.edges.astype("<i8").tobytes(),
            self.weights.astype("<f8").tobytes(),
            self.fleet.identity_bytes(),
            self.schedule.identity_bytes(),
        ]
        return hashlib.sha256(b"".join(parts)).hexdigest()[:16]
