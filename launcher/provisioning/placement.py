"""This module decides which host each node runs on."""

from collections.abc import Mapping, Sequence

from dsbo_node.config.addresses import is_loopback, split_address
from dsbo_node.config.topology import NodeSettings, Topology


def find_stated_host(node: NodeSettings) -> str | None:
    """Return the node's `host`, or else the host in its `address`, unless that is loopback."""
    if node.host:
        return node.host
    if node.address and not is_loopback(node.address):
        host, _ = split_address(node.address)
        return host
    return None


def remove_user(host: str) -> str:
    """Return the machine's name in a host such as `me@alpha`."""
    return host.rpartition("@")[2]


def find_local_rank(topology: Topology, name: str) -> int:
    """Return a node's place among those that the run file puts on the same host."""
    host = find_stated_host(topology.nodes[name])
    beside = [other for other, node in topology.nodes.items() if find_stated_host(node) == host]
    return beside.index(name)


def spread_nodes(names: Sequence[str], slots: Mapping[str, int]) -> dict[str, list[str]]:
    """Give each host a share of the nodes in proportion to its slots.

    Consecutive nodes stay together, because they are often neighbours.
    """
    host_of_slot = [host for host, count in slots.items() for _ in range(count)]
    nodes_by_host: dict[str, list[str]] = {}
    for index, name in enumerate(names):
        host = host_of_slot[index * len(host_of_slot) // len(names)]
        nodes_by_host.setdefault(host, []).append(name)
    return nodes_by_host
