"""This is the one search of a graph, so that all nodes and the simulator find the same trees."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from dsbo_node.graph.array_types import IntArray

Node = TypeVar("Node", bound=Hashable)


def spanning_tree(root: Node, neighbours: Callable[[Node], Iterable[Node]]) -> dict[Node, Node]:
    """Return the parent of every other node that `root` can reach, in breadth-first order."""
    parents: dict[Node, Node] = {}
    queue = [root]
    for node in queue:
        for peer in neighbours(node):
            if peer != root and peer not in parents:
                parents[peer] = node
                queue.append(peer)
    return parents


def spanning_tree_of_edges(agents: int, edges: IntArray) -> dict[int, int]:
    """Return the parent of every agent that agent 0 can reach. Agent 0 comes first, and has -1."""
    neighbours: list[list[int]] = [[] for _ in range(agents)]
    for a, b in edges.tolist():
        neighbours[a].append(b)
        neighbours[b].append(a)
    return {0: -1} | spanning_tree(0, neighbours.__getitem__)
