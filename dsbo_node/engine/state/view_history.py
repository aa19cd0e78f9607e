"""This module records who took part in which rounds."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from dsbo_node.engine.state.state_registry import Snapshot
from dsbo_node.graph.graph import Graph
from dsbo_node.graph.membership_schedule import NamedEdge, View

ViewEntry = dict[str, Any]  # It has the form that `config.membership.RecordedView` reads.


@dataclass
class ViewHistory:
    """A view history has the current members, and a compact list of all changes so far.

    Every checkpoint holds it, so committing a checkpoint also commits the views before it.

    Attributes:
        members: The nodes that take part. In the simulator there may be none.
        active: The nodes whose state the run goes on with: the members, or else the last ones.
        cut: The edges among the members that are not used.
        graph_digest: The digest of the graph among the active nodes.
        views: An entry for each change, with its first round and who left or joined.
        term: The members' term; see `lifecycle.view_decision`.
        attempt: A number drawn at round 0, which tells apart two tries with the same settings.
    """

    PART: ClassVar[str] = "view_history"

    members: list[str]
    active: list[str]
    cut: list[list[str]] = field(default_factory=list)
    graph_digest: str = ""
    views: list[ViewEntry] = field(default_factory=list)
    term: int = 0
    attempt: int = 0

    @classmethod
    def from_snapshot(cls, saved: Snapshot | None, first_roster: Sequence[str]) -> "ViewHistory":
        """Read the history in a checkpoint. At round 0, the whole first roster counts as there."""
        history = cls(members=list(first_roster), active=list(first_roster))
        if saved and cls.PART in saved.parts:
            saved.get(cls.PART, history)
        return history

    @property
    def cut_edges(self) -> tuple[NamedEdge, ...]:
        return tuple((a, b) for a, b in self.cut)

    def record_view(self, done: int, view: View, fresh: Collection[str] = ()) -> None:
        """Record the view that follows `done` rounds. Its `fresh` members have lost their state."""
        before, after = set(self.members), set(view.members)
        cut = [list(edge) for edge in view.cut]
        if before != after or fresh or cut != self.cut:
            changes = {
                "left": [name for name in self.members if name not in after],
                "joined": [name for name in view.members if name not in before],
                "fresh": [name for name in view.members if name in fresh],
                "cut": cut,
            }
            nonempty = {kind: items for kind, items in changes.items() if items}
            self.views.append({"from": done + 1} | nonempty)
        self.members = list(view.members)
        self.cut = cut

    def record_active_graph(self, graph: Graph) -> None:
        """Record that the algorithm's state is now that of this graph's nodes."""
        self.active = list(graph.names)
        self.graph_digest = graph.digest()

    def record_term(self, term: int) -> None:
        self.term = max(self.term, term)

    def is_state_of(self, graph: Graph) -> bool:
        """Return whether the algorithm's state is that of this graph's nodes and edges."""
        return self.active == list(graph.names) and self.graph_digest == graph.digest()

    def fits_state(self, view: View) -> bool:
        """Return whether this view can go on with the algorithm's state as it is."""
        is_same = list(view.members) == self.active and view.cut == self.cut_edges
        return is_same and not view.fresh

    def last_round_of(self, name: str) -> int:
        """Return the last round of a node that is absent, or 0 if it has never taken part."""
        for view in reversed(self.views):
            if name in view.get("left", ()):
                return int(view["from"]) - 1
        return 0

    def continues(self, earlier: "ViewHistory", done: int) -> bool:
        """Return whether the run has passed through a checkpoint of round `done`.

        `earlier` is that checkpoint's history. It may be from rounds that were given up.
        """
        return earlier.views == [view for view in self.views if view["from"] <= done]

    def count_empty_rounds(self, done: int) -> int:
        """Return how many of the first `done` rounds had no member."""
        empty_rounds = 0
        next_view_from = done + 1
        members = len(self.members)
        for view in reversed(self.views):
            if not members:
                empty_rounds += next_view_from - view["from"]
            next_view_from = view["from"]
            members += len(view.get("left", ())) - len(view.get("joined", ()))
        return empty_rounds
