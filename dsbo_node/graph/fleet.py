"""A fleet gives each node of a graph its device, and each edge its link, as arrays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from dsbo_node.config.fleet import DeviceProfile, LinkProfile, Profile
from dsbo_node.config.topology import Topology
from dsbo_node.graph.array_types import BoolArray, FloatArray, IntArray

P = TypeVar("P", bound=Profile)


@dataclass(frozen=True, eq=False)
class Fleet:
    """A fleet holds the speed, reliability and energy use of a graph's devices and links.

    The units are seconds, bytes a second, watts, and joules a byte. What the run file does not give
    costs nothing.
    """

    devices: Sequence[DeviceProfile]
    links: Sequence[LinkProfile]
    median_step: float  # It is over all nodes of the run file, also in a subset.

    # These have an entry for each node.
    numbers: IntArray  # This is its place in the run file.
    device_of: IntArray  # This is its index into `devices`.
    step: FloatArray
    uplink: FloatArray
    downlink: FloatArray
    power: FloatArray

    # These have an entry for each edge.
    link_of: IntArray  # This is its index into `links`.
    latency: FloatArray
    jitter: FloatArray
    bandwidth: FloatArray
    loss: FloatArray
    energy: FloatArray

    @classmethod
    def from_topology(cls, topology: Topology, edges: IntArray) -> "Fleet":
        """Assign the topology's profiles to its nodes and to these edges, by its seed."""
        random = np.random.default_rng(topology.seed)
        nodes = topology.nodes.values()
        devices, device_of = _assign_profiles(
            topology.devices or [DeviceProfile()],
            own={index: node.device for index, node in enumerate(nodes) if node.device},
            count=len(nodes),
            random=random,
        )
        links, link_of = _assign_profiles(
            topology.links or [LinkProfile()],
            own=_own_links(topology, edges),
            count=len(edges),
            random=random,
        )
        step = _values_of(devices, "step", default=0.0)[device_of]
        return cls(
            devices=devices,
            links=links,
            median_step=float(np.median(step)),
            numbers=np.arange(len(nodes)),
            device_of=device_of,
            step=step,
            uplink=_values_of(devices, "uplink", default=math.inf)[device_of],
            downlink=_values_of(devices, "downlink", default=math.inf)[device_of],
            power=_values_of(devices, "power", default=0.0)[device_of],
            link_of=link_of,
            latency=_values_of(links, "latency", default=0.0)[link_of],
            jitter=_values_of(links, "jitter", default=0.0)[link_of],
            bandwidth=_values_of(links, "bandwidth", default=math.inf)[link_of],
            loss=_values_of(links, "loss", default=0.0)[link_of],
            energy=_values_of(links, "energy", default=0.0)[link_of],
        )

    def subset(self, nodes: IntArray, edges: IntArray) -> "Fleet":
        """Return the fleet of the nodes and edges with these indices."""
        return replace(
            self,
            numbers=self.numbers[nodes],
            device_of=self.device_of[nodes],
            step=self.step[nodes],
            uplink=self.uplink[nodes],
            downlink=self.downlink[nodes],
            power=self.power[nodes],
            link_of=self.link_of[edges],
            latency=self.latency[edges],
            jitter=self.jitter[edges],
            bandwidth=self.bandwidth[edges],
            loss=self.loss[edges],
            energy=self.energy[edges],
        )

    @cached_property
    def presets(self) -> list[str]:
        """The name of each node's preset, which is empty if it has none."""
        return [self.devices[index].preset or "" for index in self.device_of]

    @cached_property
    def has_preset_step(self) -> BoolArray:
        """Whether each node's step time is a preset's, which is scaled to the model's size.

        A step time that the user gave is the time for their own model.
        """
        by_device = [device.step is None and bool(device.preset) for device in self.devices]
        return np.array(by_device)[self.device_of]

    @cached_property
    def relative_speed(self) -> FloatArray:
        """The share of the median device's steps that each takes in the same time, up to 1."""
        speed = np.ones(len(self.step))
        is_slow = (self.step > self.median_step) & (self.median_step > 0)
        return np.divide(self.median_step, self.step, out=speed, where=is_slow)

    @cached_property
    def is_lossy(self) -> bool:
        """Whether any link loses messages."""
        return bool(self.loss.any())

    @cached_property
    def is_timed(self) -> bool:
        """Whether any step or message takes time."""
        has_delay = any(delay.any() for delay in (self.step, self.latency, self.jitter))
        rates = (self.uplink, self.downlink, self.bandwidth)
        return has_delay or any(np.isfinite(rate).any() for rate in rates)

    @property
    def has_profiles(self) -> bool:
        """Whether the run file describes devices, each of which ends with a model of its own."""
        return any(device != DeviceProfile() for device in self.devices)

    @property
    def has_availability_patterns(self) -> bool:
        """Whether any device is available only at some times of the simulator's clock."""
        return any(device.available for device in self.devices)

    def identity_bytes(self) -> bytes:
        """Return what the fleet adds to its graph's digest. Only losses change a run's result."""
        return self.loss.astype("<f8").tobytes() if self.is_lossy else b""


def _values_of(profiles: Sequence[Profile], name: str, default: float) -> FloatArray:
    return np.array([profile.value(name, default) for profile in profiles], dtype=float)


def _assign_profiles(
    common: Sequence[P], *, own: dict[int, P], count: int, random: np.random.Generator
) -> tuple[list[P], IntArray]:
    """Return all profiles, and the index of the one that each of `count` nodes or edges gets.

    Each gets its `own` if it has one. The others get the `common` ones at random, by their shares.
    """
    bounds = np.cumsum([profile.share for profile in common])
    quantiles = (random.permutation(count) + 0.5) / max(count, 1)
    indices = np.searchsorted(bounds / bounds[-1], quantiles)
    indices[list(own)] = len(common) + np.arange(len(own))
    return [*common, *own.values()], indices


def _own_links(topology: Topology, edges: IntArray) -> dict[int, LinkProfile]:
    """Return the profiles that the topology lists with single edges, by the edge's index."""
    listed = [(a, b, link) for _, (a, b, link) in topology.listed_edges if link]
    if not listed:
        return {}
    number_of = {name: number for number, name in enumerate(topology.nodes)}
    index_of = {frozenset(pair): index for index, pair in enumerate(edges.tolist())}
    return {index_of[frozenset((number_of[a], number_of[b]))]: link for a, b, link in listed}
