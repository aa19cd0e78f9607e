"""The generators give the edges of each kind of graph, as pairs of node numbers."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations, product

import numpy as np

from dsbo_node.config.section import BadKey
from dsbo_node.config.topology import MAX_EDGES, Topology
from dsbo_node.graph.hubs import HubRoutes

Pairs = Iterable[tuple[int, int]]

RANDOM_DRAWS = 20  # A random graph is drawn up to so many times, until it is connected.


def generate_candidates(topology: Topology) -> Iterator[list[Pairs]]:
    """Yield graphs to try until one is connected: one for a fixed kind, several for a random one.

    Each graph is a list that has the pairs of each phase. A directed pair is (from, to).
    """
    count = len(topology.nodes)
    powers_of_two = [2**power for power in range((count - 1).bit_length())]
    hubs = HubRoutes(topology)
    match "complete" if hubs.join_all_sites else topology.kind:
        case None:
            number_of = {name: number for number, name in enumerate(topology.nodes)}
            phases = [
                [(a, b) for a, b, _ in edges if a in number_of and b in number_of]
                for edges in topology.sequence or [topology.edges or []]
            ]
            phases[0] += hubs.list_joined_pairs()
            yield [[(number_of[a], number_of[b]) for a, b in pairs] for pairs in phases]
        case "ring":
            yield [_circulant_edges(count, [1])]
        case "exponential":
            yield [_circulant_edges(count, powers_of_two)]
        case "one-peer-exponential":
            yield [_circulant_edges(count, [offset]) for offset in powers_of_two or [1]]
        case "path":
            yield [((node, node + 1) for node in range(count - 1))]
        case "star":
            yield [((0, node) for node in range(1, count))]
        case "complete":
            _refuse_too_many(count * (count - 1) / 2)
            yield [combinations(range(count), 2)]
        case "torus":
            yield [_torus_edges(count, topology.rows)]
        case _:
            for draw in range(RANDOM_DRAWS):
                yield [_random_edges(topology, count, seed=topology.seed * RANDOM_DRAWS + draw)]


def _refuse_too_many(edges: float) -> None:
    if edges > MAX_EDGES:
        raise BadKey("nodes", f"{edges:,.0f} edges pass the limit of {MAX_EDGES:,}; use fewer")


def _circulant_edges(count: int, offsets: list[int]) -> Pairs:
    """Join each node to those that are these offsets further round a circle."""
    return ((node, (node + offset) % count) for offset in offsets for node in range(count))


def _torus_edges(count: int, rows: int | None) -> Pairs:
    """Join the nodes in a grid that wraps round. Without `rows`, it is as square as it can be."""
    if rows is None:
        rows = max(size for size in range(1, math.isqrt(count) + 1) if count % size == 0)
    if count % rows:
        raise BadKey("rows", f"{count} nodes do not fill {rows} rows; choose a divisor of {count}")
    width = count // rows
    within_rows = [(node, node - node % width + (node + 1) % width) for node in range(count)]
    return [*within_rows, *_circulant_edges(count, [width])]


def _random_edges(topology: Topology, count: int, seed: int) -> Pairs:
    if topology.kind == "geometric":
        radius = topology.radius or math.sqrt(math.log(count + 1) / count)
        return _geometric_edges(count, radius, seed)
    import networkx  # It is slow to import, and most runs never need it.

    if topology.kind == "erdos-renyi":
        # The default is twice the probability at which such a graph becomes connected.
        p = topology.p or min(1.0, 2 * math.log(count) / count)
        _refuse_too_many(p * count * (count - 1) / 2)
        return list(networkx.fast_gnp_random_graph(count, p, seed).edges)

    degree = topology.degree or min(4, count - 1)
    if degree >= count or degree * count % 2:
        raise BadKey("degree", f"must be below {count}, and degree × nodes must be even")
    _refuse_too_many(degree * count / 2)
    if degree > count // 2:  # networkx takes very long to draw a dense regular graph.
        sparse = networkx.random_regular_graph(count - 1 - degree, count, seed)
        return list(networkx.complement(sparse).edges)
    return list(networkx.random_regular_graph(degree, count, seed).edges)


def _geometric_edges(count: int, radius: float, seed: int) -> Pairs:
    """Draw points in the unit square, and join those that lie within `radius` of each other.

    The square is cut into cells as wide as the radius, so only adjacent cells need comparing.
    """
    _refuse_too_many(min(1, math.pi * radius**2) * count * (count - 1) / 2)
    points = np.random.default_rng(seed).random((count, 2)).tolist()
    nodes_in: dict[tuple[int, int], list[int]] = defaultdict(list)
    for node, point in enumerate(points):
        column, row = (int(coordinate / radius) for coordinate in point)
        for cell in product(range(column - 1, column + 2), range(row - 1, row + 2)):
            for other in nodes_in.get(cell, ()):
                if math.dist(points[other], point) <= radius:
                    yield other, node
        nodes_in[column, row].append(node)
