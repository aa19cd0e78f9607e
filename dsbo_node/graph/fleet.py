"""Each node's device and each edge's link, as arrays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from dsbo_node.config.fleet import DeviceProfile, LinkProfile, Profile
from dsbo_node.config.topology import Topology

P = TypeVar("P", bound=Profile)
Numbers = NDArray[np.int64]
Values = NDArray[np.float64]

_BY_EDGE = ("link_of", "latency", "jitter", "bandwidth", "loss", "energy")


@dataclass(frozen=True, eq=False)
class Fleet:
    """In seconds, bytes a second, watts and joules a byte. What is not given costs nothing."""

    devices: Sequence[DeviceProfile]
    links: Sequence[LinkProfile]
    usual_step: float  # the median, over all nodes of the run file

    numbers: Numbers  # each node's place in the run file
    device_of: Numbers
    step: Values
    uplink: Values
    downlink: Values
    power: Values

    link_of: Numbers
    latency: Values
    jitter: Values
    bandwidth: Values
    loss: Values
    energy: Values

    @classmethod
    def of(cls, topology: Topology, edges: Numbers) -> "Fleet":
        random, count = np.random.default_rng(topology.seed), len(topology.nodes)
        own_devices = {
            i: node.device for i, node in enumerate(topology.nodes.values()) if node.device
        }
        devices, device_of = _assign(
            topology.devices or [DeviceProfile()], own_devices, count, random
        )
        links, link_of = _assign(
            topology.links or [LinkProfile()], _own_links(topology, edges), len(edges), random
        )
        step = _column(devices, device_of, "step", 0.0)
        return cls(
            devices,
            links,
            usual_step=float(np.median(step)),
            numbers=np.arange(count),
            device_of=device_of,
            step=step,
            uplink=_column(devices, device_of, "uplink", math.inf),
            downlink=_column(devices, device_of, "downlink", math.inf),
            power=_column(devices, device_of, "power", 0.0),
            link_of=link_of,
            latency=_column(links, link_of, "latency", 0.0),
            jitter=_column(links, link_of, "jitter", 0.0),
            bandwidth=_column(links, link_of, "bandwidth", math.inf),
            loss=_column(links, link_of, "loss", 0.0),
            energy=_column(links, link_of, "energy", 0.0),
        )

    def among(self, nodes: Numbers, edges: Numbers) -> "Fleet":
        kept: dict[str, Any] = {field.name: getattr(self, field.name) for field in fields(self)}
        for name, value in kept.items():
            if isinstance(value, np.ndarray):
                kept[name] = value[edges if name in _BY_EDGE else nodes]
        return Fleet(**kept)

    @cached_property
    def presets(self) -> list[str]:
        return [self.devices[kind].preset or "" for kind in self.device_of]

    @cached_property
    def has_preset_step(self) -> NDArray[np.bool_]:
        """A step that the user gave is the time for their own model, and is never scaled."""
        return np.array([d.step is None and bool(d.preset) for d in self.devices])[self.device_of]

    @cached_property
    def pace(self) -> Values:
        """The share of a usual device's steps that each can take in the same time, up to 1."""
        pace = np.ones(len(self.step))
        is_slow = (self.step > self.usual_step) & (self.usual_step > 0)
        return np.divide(self.usual_step, self.step, out=pace, where=is_slow)

    @cached_property
    def is_lossy(self) -> bool:
        return bool(self.loss.any())

    @cached_property
    def is_timed(self) -> bool:
        rates = (self.uplink, self.downlink, self.bandwidth)
        delays = (self.step, self.latency, self.jitter, *(1 / rate for rate in rates))
        return any(delay.any() for delay in delays)

    @property
    def has_profiles(self) -> bool:
        """Whether the run file describes devices, each of which ends with a model of its own."""
        return any(device != DeviceProfile() for device in self.devices)

    @property
    def comes_and_goes(self) -> bool:
        """By the simulator's clock."""
        return any(device.available for device in self.devices)

    def losses(self) -> bytes:
        """What a run's identity holds of its fleet."""
        return self.loss.astype("<f8").tobytes() if self.is_lossy else b""


def _column(profiles: Sequence[Profile], of: Numbers, name: str, otherwise: float) -> Values:
    return np.array([profile.value(name, otherwise) for profile in profiles], dtype=float)[of]


def _assign(
    mix: Sequence[P], own: dict[int, P], count: int, random: np.random.Generator
) -> tuple[list[P], NDArray[np.int64]]:
    """The profiles, and which one each of `count` has: its own, or one of the mix by share."""
    bounds = np.cumsum([profile.share for profile in mix])
    kinds = np.searchsorted(bounds / bounds[-1], (random.permutation(count) + 0.5) / max(count, 1))
    kinds[list(own)] = len(mix) + np.arange(len(own))
    return [*mix, *own.values()], kinds


def _own_links(topology: Topology, edges: NDArray[np.int64]) -> dict[int, LinkProfile]:
    given = [(a, b, link) for _, (a, b, link) in topology.listed_edges if link]
    if not given:
        return {}
    node = {name: index for index, name in enumerate(topology.nodes)}
    edge = {frozenset(pair): index for index, pair in enumerate(edges.tolist())}
    return {edge[frozenset((node[a], node[b]))]: link for a, b, link in given}
