"""A hub is no part of the graph. It only carries the links between the sites that dial it.

An edge to a hub therefore stands for edges to all other sites at that hub. So a hub has no weight,
counts in no mean and in no majority, and may be replaced without changing a result.
"""

from collections.abc import Iterator
from itertools import combinations

from dsbo_node.config.topology import Topology


class HubRoutes:
    """This says which sites each hub serves, and which links go through a hub."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._listed_sites: dict[str, list[str]] = {hub: [] for hub in topology.hubs}
        for a, b, _ in topology.edges or ():
            for hub, site in ((a, b), (b, a)):
                if hub in topology.hubs:
                    self._listed_sites[hub].append(site)

    @property
    def join_all_sites(self) -> bool:
        """Whether the topology asks for nothing but an edge from every site to every hub."""
        topology = self._topology
        has_no_edges = topology.edges is None and topology.sequence is None
        return bool(topology.hubs) and has_no_edges and topology.kind in (None, "star")

    def list_joined_pairs(self) -> Iterator[tuple[str, str]]:
        """Yield the pairs of sites that have listed edges to the same hub."""
        for sites in self._listed_sites.values():
            yield from combinations(sites, 2)

    def list_hubs_of(self, site: str) -> list[str]:
        """Return the hubs that a site dials. One without any listed edge serves all sites."""
        return [hub for hub, sites in self._listed_sites.items() if site in sites or not sites]

    def find_hubs_between(self, dialler: str, callee: str) -> list[str]:
        """Return the hubs that can carry this link, or none if it is a direct one."""
        shared = [hub for hub in self.list_hubs_of(dialler) if hub in self.list_hubs_of(callee)]
        settings = self._topology.nodes[callee]
        if not shared or (
            settings.address and settings.inbound and self._is_direct(dialler, callee)
        ):
            return []
        return shared

    def _is_direct(self, a: str, b: str) -> bool:
        if self._topology.edges is None:
            return not self.join_all_sites
        return any({a, b} == {first, second} for first, second, _ in self._topology.edges)
