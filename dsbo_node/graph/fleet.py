"""Each node's device and each edge's link, as arrays."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from dsbo_node.config.fleet import DeviceProfile, LinkProfile, Offline, Profile
from dsbo_node.config.topology import Topology

P = TypeVar("P", bound=Profile)


class Fleet:
    """Times are in seconds and rates in bytes a second. What is not given costs nothing."""

    def __init__(self, topology: Topology, edges: NDArray[np.int64]) -> None:
        random = np.random.default_rng(topology.seed)
        own_devices = {
            i: node.device for i, node in enumerate(topology.nodes.values()) if node.device
        }
        devices, device_of = _assign(
            topology.devices or [DeviceProfile()], own_devices, len(topology.nodes), random
        )
        links, link_of = _assign(
            topology.links or [LinkProfile()], _own_links(topology, edges), len(edges), random
        )

        def column(
            profiles: Sequence[Profile], of: NDArray[np.int64], name: str, otherwise: float
        ) -> NDArray[np.float64]:
            return np.array([profile.value(name, otherwise) for profile in profiles])[of]

        self.step = column(devices, device_of, "step", 0.0)
        self.uplink = column(devices, device_of, "uplink", math.inf)
        self.downlink = column(devices, device_of, "downlink", math.inf)
        self.latency = column(links, link_of, "latency", 0.0)
        self.jitter = column(links, link_of, "jitter", 0.0)
        self.bandwidth = column(links, link_of, "bandwidth", math.inf)
        self.loss = column(links, link_of, "loss", 0.0)
        self.presets = [devices[kind].preset or "" for kind in device_of]
        self.offline: list[tuple[Offline, NDArray[np.int64]]] = [
            (period, np.flatnonzero(device_of == kind))
            for kind, device in enumerate(devices)
            for period in device.offline
        ]
        self.is_lossy = bool(self.loss.any() or self.offline)
        delays = (
            self.step,
            self.latency,
            self.jitter,
            1 / self.uplink,
            1 / self.downlink,
            1 / self.bandwidth,
        )
        self.is_timed = any(delay.any() for delay in delays)

    def losses(self) -> bytes:
        """What changes a run's result; speed does not."""
        periods = [
            (period.rounds, period.start, period.share, nodes.tolist())
            for period, nodes in self.offline
        ]
        return self.loss.astype("<f8").tobytes() + repr(periods).encode() if self.is_lossy else b""


def _assign(
    mix: Sequence[P], own: dict[int, P], count: int, random: np.random.Generator
) -> tuple[list[P], NDArray[np.int64]]:
    """The profiles, and which one each of `count` has: its own, or one of the mix by share."""
    bounds = np.cumsum([profile.share for profile in mix])
    kinds = np.searchsorted(bounds / bounds[-1], (random.permutation(count) + 0.5) / max(count, 1))
    kinds[list(own)] = len(mix) + np.arange(len(own))
    return [*mix, *own.values()], kinds


def _own_links(topology: Topology, edges: NDArray[np.int64]) -> dict[int, LinkProfile]:
    given = [(a, b, link) for a, b, link in topology.edges or [] if link]
    if not given:
        return {}
    node = {name: index for index, name in enumerate(topology.nodes)}
    edge = {frozenset(pair): index for index, pair in enumerate(edges.tolist())}
    return {edge[frozenset((node[a], node[b]))]: link for a, b, link in given}
