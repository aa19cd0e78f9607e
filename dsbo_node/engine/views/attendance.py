"""Who took part in which rounds. Every checkpoint holds it, which is what commits a view."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from dsbo_node.engine.saving.state import Snapshot
from dsbo_node.graph.timetable import Pair, View

Entry = dict[str, Any]  # as `config.membership.RecordedView` reads it


@dataclass
class Attendance:
    """The current members, and a compact list of every earlier view."""

    members: list[str]
    # Whose state the run goes on with. They are the members, unless there are none.
    active: list[str]
    cut: list[list[str]] = field(default_factory=list)
    graph: str = ""  # the digest of the active ones' graph
    views: list[Entry] = field(default_factory=list)
    term: int = 0  # see `lifecycle.view_decision`
    attempt: int = 0  # drawn at round 0, to tell apart two tries with the same settings

    @property
    def edges_cut(self) -> tuple[Pair, ...]:
        return tuple((a, b) for a, b in self.cut)

    @classmethod
    def of(cls, saved: Snapshot | None, first_roster: Sequence[str]) -> "Attendance":
        """Read the attendance of a checkpoint. At round 0, the first roster is all there."""
        found = cls(list(first_roster), list(first_roster))
        if saved and "attendance" in saved.parts:
            saved.get("attendance", found)
        return found

    def note(self, done: int, view: View, fresh: Collection[str] = ()) -> None:
        """`view` begins after so many rounds."""
        before, after, cut = set(self.members), set(view.members), [list(e) for e in view.cut]
        changes = {
            "left": [name for name in self.members if name not in after],
            "joined": [name for name in view.members if name not in before],
            "fresh": [name for name in view.members if name in fresh],
            "cut": cut,
        }
        if before != after or fresh or cut != self.cut:
            self.views.append({"from": done + 1} | {k: v for k, v in changes.items() if v})
        self.members, self.cut = list(view.members), cut

    def last_round_of(self, name: str) -> int:
        """For a node that is absent. It is 0 if the node has never taken part."""
        left = (view["from"] - 1 for view in reversed(self.views) if name in view.get("left", ()))
        return int(next(left, 0))

    def follows(self, earlier: "Attendance", done: int) -> bool:
        """Whether a checkpoint of that round lies on this run's way, and not on one given up."""
        return earlier.views == [view for view in self.views if view["from"] <= done]

    def empty_rounds(self, done: int) -> int:
        """How many rounds had no member."""
        empty, until, count = 0, done + 1, len(self.members)
        for view in reversed(self.views):
            empty += 0 if count else until - view["from"]
            until, count = (
                view["from"],
                count - len(view.get("joined", ())) + len(view.get("left", ())),
            )
        return empty
