"""Gathers who sent and waited how much, into devices.csv and links.csv."""

from typing import Any

import numpy as np

from dsbo_node.engine.comm.link_times import LinkTimes
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.folders import RunFolder
from dsbo_node.graph.graph import Graph
from dsbo_node.spreadsheet import to_csv
from dsbo_node.storage import write_atomically


def gather_traffic(transport: Transport) -> list[list[Any]]:
    """[from, to, bytes, seconds waited for `to`] for every arc."""
    meter = transport.meter
    columns = (meter.arcs.source, meter.arcs.target, meter.state.sent, meter.state.waited)
    own = [list(row) for row in zip(*(column.tolist() for column in columns), strict=True)]
    return sorted(transport.merge(own, lambda a, b: [*a, *b]))


def write_traffic(graph: Graph, arcs: list[list[Any]], folder: RunFolder) -> None:
    names, table = graph.names, np.array(arcs).reshape(-1, 4)
    sources, targets = table[:, :2].astype(np.int64).T
    sent, received, waited = (
        np.bincount(ends, table[:, column], len(graph))
        for ends, column in ((sources, 2), (targets, 2), (sources, 3))
    )
    devices = zip(
        names, graph.fleet.presets, map(int, sent), map(int, received), waited.tolist(), strict=True
    )
    links = ([names[a], names[b], *rest] for a, b, *rest in arcs)
    for path, header, rows in (
        (
            folder.devices,
            ["node", "preset", "bytes_sent", "bytes_received", "wait_seconds"],
            devices,
        ),
        (folder.links, ["from", "to", "bytes_sent", "wait_seconds"], links),
    ):
        write_atomically(path, to_csv(header, rows).encode())


def bottlenecks(graph: Graph, link_times: LinkTimes, size: int) -> dict[str, Any]:
    """The slowest device, and the link that is slowest for a message of `size` bytes."""
    if not graph.fleet.is_timed:
        return {}
    device = int(graph.fleet.step.argmax())
    found: dict[str, Any] = {
        "slowest_device": {"node": graph.names[device], "seconds": float(graph.fleet.step[device])}
    }
    if len(graph) > 1:
        arcs, everyone = link_times.arcs, np.ones(len(link_times.arcs), dtype=bool)
        delays = link_times.delays(size, everyone, None)
        arc = int(delays.argmax())
        parts = {
            name: times[arc] for name, times in link_times.transfer_times(size, everyone).items()
        }
        parts["latency"] = delays[arc] - max(parts.values())
        found["slowest_link"] = {
            "from": graph.names[arcs.source[arc]],
            "to": graph.names[arcs.target[arc]],
            "seconds": float(delays[arc]),
            "limit": max(parts, key=parts.__getitem__),
        }
    return found
