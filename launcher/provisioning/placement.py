"""Which host each node runs on."""

from collections.abc import Mapping, Sequence

from dsbo_node.config.addresses import is_loopback, split_address
from dsbo_node.config.topology import NodeSettings


def host_of(node: NodeSettings) -> str | None:
    if node.host or not node.address or is_loopback(node.address):
        return node.host
    return split_address(node.address)[0]


def spread(names: Sequence[str], slots: Mapping[str, int]) -> dict[str, list[str]]:
    """Consecutive nodes, which are often neighbours, share a host in proportion to its slots."""
    places = [host for host, count in slots.items() for _ in range(count)]
    hosts: dict[str, list[str]] = {}
    for index, name in enumerate(names):
        hosts.setdefault(places[index * len(places) // len(names)], []).append(name)
    return hosts
