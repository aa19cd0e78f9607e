"""Gathers who sent, waited and computed how much, into devices.csv and links.csv."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dsbo_node.engine.comm.costs import Costs
from dsbo_node.engine.comm.link_times import LinkTimes
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.folders import RunFolder
from dsbo_node.graph.graph import Graph
from dsbo_node.spreadsheet import to_csv
from dsbo_node.storage import write_atomically
from dsbo_node.summaries.progress import LinkUsage, NodeUsage, Traffic


def gather_traffic(
    costs: Costs, everyone: Sequence[str], transport: Transport, with_times: bool
) -> Traffic:
    """Pool the costs of all links and nodes. Without `with_times`, every time is sent as zero."""
    links = []
    sources, targets = (ends.tolist() for ends in costs.ends)
    for source, target, (sent, waited) in zip(sources, targets, costs.by_arc.tolist(), strict=True):
        wait_seconds = waited if with_times else 0.0
        links.append(LinkUsage(everyone[source], everyone[target], int(sent), wait_seconds))
    nodes = []
    for node, (seconds, rounds) in zip(costs.nodes.tolist(), costs.by_node.tolist(), strict=True):
        nodes.append(NodeUsage(everyone[node], seconds if with_times else 0.0, int(rounds)))
    return transport.merge(Traffic(links=tuple(links), nodes=tuple(nodes)))


def write_traffic(
    graph: Graph, traffic: Traffic, own_accuracy: Mapping[str, float], folder: RunFolder
) -> None:
    """For today's nodes and edges."""
    names, fleet, arcs = graph.names, graph.fleet, graph.arcs(range(len(graph)))
    counted = {
        (link.source, link.target): (link.bytes_sent, link.wait_seconds) for link in traffic.links
    }
    pairs = [(names[a], names[b]) for a, b in zip(arcs.source, arcs.target, strict=True)]
    links = [[*pair, *counted.get(pair, (0, 0.0))] for pair in pairs]
    sent, waited = np.array([link[2:] for link in links]).reshape(-1, 2).T
    worked = {usage.node: (usage.compute_seconds, usage.rounds) for usage in traffic.nodes}
    seconds, rounds = np.array([worked.get(name, (0.0, 0)) for name in names]).T

    def by_node(values: np.ndarray, ends: np.ndarray = arcs.source) -> np.ndarray:
        return np.bincount(ends, values, len(graph))

    kinds = np.array([link.preset or "other" for link in fleet.links])[fleet.link_of[arcs.edge]]
    devices: dict[str, Any] = {
        "node": names,
        "preset": fleet.presets,
        "bytes_sent": map(int, by_node(sent)),
        "bytes_received": map(int, by_node(sent, arcs.target)),
        "wait_seconds": by_node(waited).tolist(),
        "compute_seconds": seconds.tolist(),
        "rounds": map(int, rounds),
    }
    if fleet.power.any() or fleet.energy.any():
        devices["compute_joules"] = (seconds * fleet.power).tolist()
        devices["send_joules"] = by_node(sent * fleet.energy[arcs.edge]).tolist()
    if (kinds != "other").any():
        for kind in np.unique(kinds):
            devices[f"bytes_sent_{kind}"] = map(int, by_node(sent * (kinds == kind)))
    if own_accuracy:
        devices["own_accuracy"] = [own_accuracy.get(name, "") for name in names]
    for path, header, rows in (
        (folder.devices, list(devices), zip(*devices.values(), strict=True)),
        (folder.links, ["from", "to", "bytes_sent", "wait_seconds"], links),
    ):
        write_atomically(path, to_csv(header, rows).encode())


def bottlenecks(graph: Graph, link_times: LinkTimes, size: int) -> dict[str, Any]:
    """The slowest device, and the link that is slowest for a message of `size` bytes."""
    if not graph.fleet.is_timed:
        return {}
    device = int(link_times.step.argmax())
    found: dict[str, Any] = {
        "slowest_device": {"node": graph.names[device], "seconds": float(link_times.step[device])}
    }
    if len(graph) > 1:
        used, delays = max(link_times.delays_by_phase(size), key=lambda phase: phase[1].max())
        arcs, arc = link_times.arcs, int(delays.argmax())
        parts = {name: times[arc] for name, times in link_times.transfer_times(size, used).items()}
        parts["latency"] = delays[arc] - max(parts.values())
        found["slowest_link"] = {
            "from": graph.names[arcs.source[arc]],
            "to": graph.names[arcs.target[arc]],
            "seconds": float(delays[arc]),
            "limit": max(parts, key=parts.__getitem__),
        }
    return found
