"""A view says which nodes take part in a round. The run file may plan when the view changes.

Nodes go by their names in this module. The roster is all nodes of the run file, in its order.
"""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import dataclass

from dsbo_node.config.topology import Topology
from dsbo_node.graph.spanning_trees import spanning_tree

NamedEdge = tuple[str, str]


@dataclass(frozen=True)
class View:
    """A view says who computes, and over which edges.

    Its members are connected, and the first of them is the root.
    """

    members: tuple[str, ...]  # They stand in the roster's order.
    cut: tuple[NamedEdge, ...] = ()  # These edges among them are not used.
    fresh: tuple[str, ...] = ()  # These members must not use what they held before.


class MembershipSchedule:
    """This class gives the view that the topology's `away` and `views` plan for each round.

    It depends on the run file alone, so every node knows whom to expect.
    """

    def __init__(self, topology: Topology, edges: Iterable[NamedEdge], rounds: int) -> None:
        self.roster = tuple(topology.nodes)
        self._rounds = rounds
        self._edges = list(edges)
        self.neighbours: dict[str, list[str]] = {name: [] for name in self.roster}
        for a, b in self._edges:
            self.neighbours[a].append(b)
            self.neighbours[b].append(a)

        self._away = [
            (name, period) for name, node in topology.nodes.items() for period in node.away or ()
        ]
        self._recorded = topology.views or []
        self._first_rounds = self._find_first_rounds()
        self._added_later = self._find_nodes_added_later()
        self._cached_view: tuple[int, View] | None = None  # The number is its first round.

    def _find_first_rounds(self) -> list[int]:
        """List the rounds, counted from 1, with which a planned view begins."""
        departures = {period.first for _, period in self._away}
        returns = {period.last + 1 for _, period in self._away if period.last is not None}
        within_run = {first for first in departures | returns if 1 < first <= self._rounds}
        return sorted({1} | within_run | {view.first for view in self._recorded})

    def _find_nodes_added_later(self) -> set[str]:
        """Find the nodes that the recorded views first mention as joining. They were added then."""
        added, mentioned = set[str](), set[str]()
        for view in self._recorded:
            added |= set(view.joined) - mentioned
            mentioned.update(view.joined, view.left)
        return added

    @property
    def rounds_done_at_changes(self) -> list[int]:
        """For each planned view, the number of rounds that are done when it begins."""
        return [first - 1 for first in self._first_rounds]

    def changes_after(self, done: int) -> bool:
        """Say whether a planned view, other than the first, begins after `done` rounds."""
        return done > 0 and self._first_round_of_view_after(done) == done + 1

    def has_recorded_view_after(self, done: int) -> bool:
        """Say whether an entry of `views` begins after exactly `done` rounds."""
        return any(view.first == done + 1 for view in self._recorded)

    def view_after(self, done: int) -> View:
        """Return the planned view for the round that follows `done` others.

        Nodes that an absence cuts off from the largest group are absent too.
        """
        first = self._first_round_of_view_after(done)
        if self._cached_view is None or self._cached_view[0] != first:
            self._cached_view = first, self._build_view(first)
        _, view = self._cached_view
        if first == done + 1:
            return view
        return View(view.members, view.cut)  # Members are fresh only in a view's first round.

    def largest_connected_view(
        self, names: Collection[str], cut: Iterable[NamedEdge] = (), needed: Set[str] | None = None
    ) -> View:
        """Return the view of the largest group of these nodes that is connected without `cut`.

        Of equal groups, the earliest in the roster wins. With `needed`, only groups count that have
        one of those nodes.
        """
        down = {frozenset(edge) for edge in cut}
        unseen = set(names)
        largest: list[str] = []
        for name in self.roster:
            if name not in unseen:
                continue
            group = [name, *self.spanning_tree(name, unseen, down)]
            unseen.difference_update(group)
            counts = needed is None or not needed.isdisjoint(group)
            if counts and len(group) > len(largest):
                largest = group

        inside = set(largest)
        members = tuple(name for name in self.roster if name in inside)
        if not down:
            return View(members)
        return View(members, tuple(e for e in self.edges_among(inside) if frozenset(e) in down))

    def spanning_tree(
        self, root: str, names: Set[str], down: Set[frozenset[str]]
    ) -> dict[str, str]:
        """Return the parents of the nodes that `root` reaches through `names`, avoiding `down`."""

        def usable_neighbours(node: str) -> list[str]:
            return [
                peer
                for peer in self.neighbours[node]
                if peer in names and not (down and frozenset((node, peer)) in down)
            ]

        return spanning_tree(root, usable_neighbours)

    def edges_among(self, names: Collection[str]) -> list[NamedEdge]:
        return [(a, b) for a, b in self._edges if a in names and b in names]

    def _first_round_of_view_after(self, done: int) -> int:
        return self._first_rounds[bisect_right(self._first_rounds, done + 1) - 1]

    def _build_view(self, first_round: int) -> View:
        present = set(self.roster) - self._added_later
        cut: Sequence[NamedEdge] = ()
        fresh: Collection[str] = ()
        for recorded in self._recorded:
            if recorded.first <= first_round:
                present.difference_update(recorded.left)
                present.update(recorded.joined)
                cut = recorded.cut
                fresh = recorded.fresh if recorded.first == first_round else ()
        for name, period in self._away:
            # A recorded view may begin after the last round, whose absences then still hold.
            if period.includes(min(first_round, self._rounds)):
                present.discard(name)
        view = self.largest_connected_view(present, cut)
        return View(view.members, view.cut, tuple(name for name in view.members if name in fresh))
