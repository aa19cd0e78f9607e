"""These functions report who sent, waited and computed how much, in devices.csv and links.csv."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dsbo_node.engine.active_view import ActiveView
from dsbo_node.engine.comm.costs import Costs
from dsbo_node.files.durable_storage import write_atomically
from dsbo_node.files.spreadsheet_csv import to_csv
from dsbo_node.graph.array_types import FloatArray, IntArray
from dsbo_node.graph.graph import Graph
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.summaries.progress import LinkUsage, NodeUsage, Traffic


def gather_traffic(costs: Costs, everyone: Sequence[str], active_view: ActiveView) -> Traffic:
    """Pool the costs of all links and nodes. A process that keeps its times sends zeros."""
    sends_times = active_view.sends_times
    links = []
    sources, targets = (ends.tolist() for ends in costs.ends)
    for source, target, (sent, waited) in zip(sources, targets, costs.by_arc.tolist(), strict=True):
        wait_seconds = waited if sends_times else 0.0
        links.append(LinkUsage(everyone[source], everyone[target], int(sent), wait_seconds))
    nodes = []
    for node, (seconds, rounds) in zip(costs.nodes.tolist(), costs.by_node.tolist(), strict=True):
        nodes.append(NodeUsage(everyone[node], seconds if sends_times else 0.0, int(rounds)))
    return active_view.transport.merge(Traffic(links=tuple(links), nodes=tuple(nodes)))


def write_traffic(
    graph: Graph, traffic: Traffic, own_accuracies: Mapping[str, float], folder: RunFolder
) -> None:
    """Write a row for each node and each arc of the run file, leaving out any that were removed."""
    names, arcs = graph.names, graph.all_arcs
    usage_of = {(link.source, link.target): link for link in traffic.links}
    links = []
    for source, target in zip(arcs.source, arcs.target, strict=True):
        ends = (names[source], names[target])
        usage = usage_of.get(ends)
        links.append([*ends, usage.bytes_sent, usage.wait_seconds] if usage else [*ends, 0, 0.0])
    sent, waited = np.array([link[2:] for link in links]).reshape(-1, 2).T

    devices = _tabulate_devices(graph, traffic, sent, waited)
    if own_accuracies:
        devices["own_accuracy"] = [own_accuracies.get(name, "") for name in names]
    device_rows = zip(*devices.values(), strict=True)
    write_atomically(folder.devices, to_csv(list(devices), device_rows).encode())
    link_header = ["from", "to", "bytes_sent", "wait_seconds"]
    write_atomically(folder.links, to_csv(link_header, links).encode())


def _tabulate_devices(
    graph: Graph, traffic: Traffic, sent: FloatArray, waited: FloatArray
) -> dict[str, Any]:
    """Return the columns of devices.csv. `sent` and `waited` have an entry for each arc."""
    fleet, arcs = graph.fleet, graph.all_arcs
    work_of = {usage.node: (usage.compute_seconds, usage.rounds) for usage in traffic.nodes}
    seconds, rounds = np.array([work_of.get(name, (0.0, 0)) for name in graph.names]).T

    def sum_by_node(by_arc: FloatArray, ends: IntArray = arcs.source) -> np.ndarray:
        return np.bincount(ends, by_arc, len(graph))

    columns: dict[str, Any] = {
        "node": graph.names,
        "preset": fleet.presets,
        "bytes_sent": map(int, sum_by_node(sent)),
        "bytes_received": map(int, sum_by_node(sent, arcs.target)),
        "wait_seconds": sum_by_node(waited).tolist(),
        "compute_seconds": seconds.tolist(),
        "rounds": map(int, rounds),
    }
    if fleet.power.any() or fleet.energy.any():
        columns["compute_joules"] = (seconds * fleet.power).tolist()
        columns["send_joules"] = sum_by_node(sent * fleet.energy[arcs.edge]).tolist()
    presets = np.array([link.preset or "other" for link in fleet.links])[fleet.link_of[arcs.edge]]
    if (presets != "other").any():
        for preset in np.unique(presets):
            columns[f"bytes_sent_{preset}"] = map(int, sum_by_node(sent * (presets == preset)))
    return columns


def find_bottlenecks(active_view: ActiveView, exchanges: int) -> dict[str, Any]:
    """Return the summary's entries for the slowest device and link, by the run file's profiles."""
    graph, timing_model = active_view.graph, active_view.transport.timing_model
    if not graph.fleet.is_timed:
        return {}
    device = int(timing_model.step.argmax())
    entries: dict[str, Any] = {
        "slowest_device": {"node": graph.names[device], "seconds": float(timing_model.step[device])}
    }
    if len(graph) > 1:
        size = _estimate_message_bytes(active_view, exchanges)
        used, delays = max(timing_model.delays_by_phase(size), key=lambda phase: phase[1].max())
        arc = int(delays.argmax())
        limits = {
            name: times[arc] for name, times in timing_model.transfer_times(size, used).items()
        }
        limits["latency"] = delays[arc] - max(limits.values())
        entries["slowest_link"] = {
            "from": graph.names[timing_model.arcs.source[arc]],
            "to": graph.names[timing_model.arcs.target[arc]],
            "seconds": float(delays[arc]),
            "limit": max(limits, key=lambda name: limits[name]),
        }
    return entries


def _estimate_message_bytes(active_view: ActiveView, exchanges: int) -> int:
    """Return the mean size of an exchange's message on the busiest arc."""
    graph = active_view.graph
    phases = graph.schedule.phases
    arcs_of_phases = np.concatenate([graph.arc_indices(phase) for phase in phases])
    most_phases = max(int(np.bincount(arcs_of_phases, minlength=1).max()), 1)
    most_bytes = int(active_view.transport.meter.state.sent.max(initial=0))
    # On a changing graph, even the busiest arc may be used only in some of the phases.
    return most_bytes * len(phases) // most_phases // max(exchanges, 1)
