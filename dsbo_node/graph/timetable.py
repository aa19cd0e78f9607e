"""Views, and those that the run file plans. Nodes go by their names here."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import dataclass

from dsbo_node.config.topology import Topology
from dsbo_node.graph.spanning import spanning_tree

Pair = tuple[str, str]


@dataclass(frozen=True)
class View:
    """Who computes, and over which edges. The members are connected, and the first is the root."""

    members: tuple[str, ...]  # in the roster's order
    cut: tuple[Pair, ...] = ()  # edges among them that are not used
    fresh: tuple[str, ...] = ()  # members that must not use what they held before


class Timetable:
    """A function of the run file alone, so every node knows whom to expect in each round."""

    def __init__(self, topology: Topology, edges: Iterable[Pair], rounds: int) -> None:
        self.roster, self._rounds = tuple(topology.nodes), rounds
        self.neighbours: dict[str, list[str]] = {name: [] for name in self.roster}
        self._edges = list(edges)
        for a, b in self._edges:
            self.neighbours[a].append(b)
            self.neighbours[b].append(a)
        self._away = [(name, p) for name, node in topology.nodes.items() for p in node.away or ()]
        self._recorded = topology.views or []
        ends = {period.last + 1 for _, period in self._away if period.last is not None}
        starts = ends | {period.first for _, period in self._away}
        self._first_rounds = sorted(
            {1, *(first for first in starts if 1 < first <= rounds)}
            | {view.first for view in self._recorded}
        )
        # A node whose first mention is that it joins was added to the roster then.
        moves = ((view.joined, view.left) for view in reversed(self._recorded))
        joins_first = {name: name in joined for joined, left in moves for name in (*joined, *left)}
        self._added = {name for name, joins in joins_first.items() if joins}
        self._latest: tuple[int, View] | None = None

    @property
    def has_entries(self) -> bool:
        return bool(self._away or self._recorded)

    @property
    def changes(self) -> list[int]:
        """How many rounds are done where a planned view begins."""
        return [first - 1 for first in self._first_rounds]

    def changes_after(self, done: int) -> bool:
        return done > 0 and self._beginning(done) == done + 1

    def has_recorded_view_after(self, done: int) -> bool:
        return any(view.first == done + 1 for view in self._recorded)

    def view_after(self, done: int) -> View:
        """For the round that follows `done` others. Whom an absence cuts off is absent too."""
        first = self._beginning(done)
        if not self._latest or self._latest[0] != first:
            self._latest = first, self._view(first)
        view = self._latest[1]
        return view if first == done + 1 else View(view.members, view.cut)

    def among(
        self, names: Collection[str], cut: Iterable[Pair] = (), needed: Set[str] | None = None
    ) -> View:
        """The largest connected group of these nodes, and of equal ones the earliest.

        With `needed`, only groups count that have one of those.
        """
        down = {frozenset(edge) for edge in cut}
        unseen, largest = set(names), list[str]()
        for name in self.roster:
            if name not in unseen:
                continue
            group = [name, *self.tree(name, unseen, down)]
            unseen.difference_update(group)
            if needed is None or not needed.isdisjoint(group):
                largest = max(largest, group, key=len)
        inside = set(largest)
        edges = self.edges_among(inside) if down else []
        return View(
            tuple(name for name in self.roster if name in inside),
            tuple(edge for edge in edges if frozenset(edge) in down),
        )

    def tree(self, root: str, names: Set[str], down: Set[frozenset[str]]) -> dict[str, str]:
        """The parents of the nodes that `root` reaches through `names`, by edges not `down`."""

        def linked(node: str) -> list[str]:
            return [
                peer
                for peer in self.neighbours[node]
                if peer in names and not (down and frozenset((node, peer)) in down)
            ]

        return spanning_tree(root, linked)

    def edges_among(self, names: Collection[str]) -> list[Pair]:
        return [(a, b) for a, b in self._edges if a in names and b in names]

    def _beginning(self, done: int) -> int:
        return self._first_rounds[bisect_right(self._first_rounds, done + 1) - 1]

    def _view(self, first: int) -> View:
        there = set(self.roster) - self._added
        cut: Sequence[Pair] = ()
        fresh: Collection[str] = ()
        for recorded in self._recorded:
            if recorded.first <= first:
                there.difference_update(recorded.left)
                there.update(recorded.joined)
                cut, fresh = recorded.cut, recorded.fresh if recorded.first == first else ()
        now = min(first, self._rounds)
        for name, period in self._away:
            if period.first <= now <= (now if period.last is None else period.last):
                there.discard(name)
        view = self.among(there, cut)
        return View(view.members, view.cut, tuple(n for n in view.members if n in fresh))
