"""This module says where a node stands in the spanning tree that barriers travel along."""

from collections.abc import Sequence
from dataclasses import dataclass

from dsbo_node.graph.membership_schedule import MembershipSchedule, View


@dataclass(frozen=True)
class TreePosition:
    """A position names a node and its neighbours, and among those its parent and children.

    The root has no parent.
    """

    name: str
    neighbours: Sequence[str] = ()
    parent: str | None = None
    children: Sequence[str] = ()

    def in_view(self, view: View, membership_schedule: MembershipSchedule) -> "TreePosition":
        """Return the node's position in a tree over the members and edges of a view.

        Its neighbours remain all those that the run file gives it.
        """
        unused_edges = {frozenset(edge) for edge in view.cut}
        parents = membership_schedule.spanning_tree(
            view.members[0], set(view.members), unused_edges
        )
        children = [peer for peer in self.neighbours if parents.get(peer) == self.name]
        return TreePosition(self.name, self.neighbours, parents.get(self.name), children)
