"""The one walk over a graph, so that all nodes and the simulator find the same trees."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def spanning_tree(root: Node, neighbours: Callable[[Node], Iterable[Node]]) -> dict[Node, Node]:
    """The parent of every other node that `root` can reach, breadth first."""
    parents: dict[Node, Node] = {}
    queue = [root]
    for node in queue:
        for peer in neighbours(node):
            if peer != root and peer not in parents:
                parents[peer] = node
                queue.append(peer)
    return parents
