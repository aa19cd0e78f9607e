"""The `topology` section, or a topology file, names the nodes and says how they are joined."""

import re
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    TypeAdapter,
    model_validator,
)

from dsbo_node.common.errors import suggest_choice
from dsbo_node.config.addresses import (
    Address,
    Proxy,
    SshHost,
    is_host_name,
    is_loopback,
    split_address,
)
from dsbo_node.config.data import NodeFiles
from dsbo_node.config.fleet import Devices, Links, OneDevice, OneLink
from dsbo_node.config.membership import AwayPeriods, RecordedView
from dsbo_node.config.privacy import NodePrivacyBudget
from dsbo_node.config.section import (
    FORMAT,
    BadKey,
    Count,
    Format,
    InGraphDigest,
    NotInIdentity,
    Number,
    Positive,
    Section,
    Whole,
)

MAX_NODES = 100_000
MAX_EDGES = 2_000_000
MAX_SEQUENCE = 1000

Kind = Literal[
    "ring",
    "path",
    "star",
    "complete",
    "torus",
    "exponential",
    "one-peer-exponential",
    "random-regular",
    "erdos-renyi",
    "geometric",
]
_DIRECTED_KINDS = ("ring", "exponential", "one-peer-exponential")
# Each of these keys is a parameter of one kind of graph.
_KIND_OF_KEY = {
    "degree": "random-regular",
    "p": "erdos-renyi",
    "rows": "torus",
    "radius": "geometric",
}


def check_node_name(name: str) -> str:
    """Refuse a name that could not also be a folder, and the identity in a certificate."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", name):
        raise ValueError(
            f"{name!r} cannot name a node; use up to 63 letters, digits, '-', '_' and '.'"
        )
    return name


_Matrix = Annotated[list[Annotated[list[Number], Field(fail_fast=True)]], Field(fail_fast=True)]


def _validate_weights(value: Any) -> Any:
    rules = ("metropolis", "lazy")
    if not isinstance(value, str):
        return TypeAdapter(_Matrix).validate_python(value)
    if value not in rules:
        raise ValueError(
            f"unknown rule '{value}'; {suggest_choice(value, rules)}, or give a matrix"
        )
    return str(value)


def _expand_edge(value: Any) -> Any:
    """Let an edge be written without a link's profile."""
    if not isinstance(value, list | tuple) or len(value) not in (2, 3):
        raise ValueError(f"expected [a, b], or with its link [a, b, wan]; got {value!r}")
    return tuple(value) if len(value) == 3 else (*value, None)


NodeName = Annotated[str, AfterValidator(check_node_name)]
Weights = Annotated[Any, PlainValidator(_validate_weights)]


class NodeSettings(Section):
    """These settings say where one node runs, which rows it has, and when it takes part."""

    role: Literal["site", "hub"] | None = None
    address: Address | None = None
    listen: Address | None = None
    inbound: bool = True
    proxy: Proxy | None = None
    host: SshHost | None = None
    data: NodeFiles | None = None
    device: OneDevice | None = None
    away: AwayPeriods | None = None
    privacy: NodePrivacyBudget | None = None

    @model_validator(mode="after")
    def _check_hub(self) -> Self:
        if self.role != "hub":
            return self
        for key in ("data", "device", "away", "privacy", "proxy"):
            if getattr(self, key):
                raise BadKey(key, "a hub only passes on the sites' messages; remove this")
        if not self.inbound:
            raise BadKey("inbound", "the sites must dial a hub; remove this")
        return self

    def list_paths(self) -> list[Path]:
        """Return the paths of the node's own files."""
        return [each.file for each in self.data.by_split(self.data).values()] if self.data else []

    @property
    def is_exposed(self) -> bool:
        """Whether other machines can reach the node."""
        return not all(is_loopback(where) for where in (self.address, self.listen) if where)

    @property
    def bind_address(self) -> str:
        """The address on which the node listens."""
        if self.listen:
            return self.listen
        if not self.address or not self.inbound:
            return "127.0.0.1:0"
        if not self.is_exposed:
            return self.address
        # A public name often belongs to a router in front of the machine, so it cannot be bound.
        _, port = split_address(self.address)
        return f"[::]:{port}"


def _expand_nodes(value: Any) -> Any:
    """Let nodes without settings be given as a count, as a list of names, or with empty values."""
    if isinstance(value, Mapping):
        return {name: {} if node is None else node for name, node in value.items()}
    if isinstance(value, list):
        names = [str(name) for name in value]
        if len(set(names)) < len(names):
            raise ValueError("a name appears twice; keep one")
        return {name: {} for name in names}
    if type(value) is not int or not 1 <= value <= MAX_NODES:
        raise ValueError(f"expected a count from 1 to {MAX_NODES:,} or named nodes, got {value!r}")
    return {f"node-{index}": {} for index in range(value)}


Nodes = Annotated[
    dict[NodeName, NodeSettings],
    Field(min_length=1, max_length=MAX_NODES),
    BeforeValidator(_expand_nodes),
]
Edge = Annotated[tuple[str, str, OneLink | None], BeforeValidator(_expand_edge)]
Edges = Annotated[list[Edge], Field(fail_fast=True)]
EdgeLists = Annotated[list[Edges], Field(min_length=1, max_length=MAX_SEQUENCE, fail_fast=True)]


class Topology(Section):
    """A topology names the nodes, and joins them by a `kind`, by `edges` or by a `sequence`.

    Nodes with `role: hub` are moved to `hubs`, so that `nodes` has only those with rows.
    """

    format: Format = FORMAT
    # Names, edges and losses count through the graph's digest, however they were written.
    nodes: NotInIdentity[Nodes]
    hubs: NotInIdentity[dict[NodeName, NodeSettings]] = Field(default_factory=dict)
    kind: NotInIdentity[Kind | None] = None
    edges: NotInIdentity[Edges | None] = None
    sequence: NotInIdentity[EdgeLists | None] = None
    directed: InGraphDigest[bool] = False
    weights: InGraphDigest[Weights] = "metropolis"
    degree: InGraphDigest[Count | None] = None
    p: InGraphDigest[Annotated[Number, Field(gt=0, le=1)] | None] = None
    rows: InGraphDigest[Count | None] = None
    radius: InGraphDigest[Positive | None] = None
    seed: InGraphDigest[Whole] = 0
    devices: NotInIdentity[Devices | None] = None
    links: NotInIdentity[Links | None] = None
    views: NotInIdentity[Annotated[list[RecordedView], Field(fail_fast=True)] | None] = None

    @property
    def is_directed(self) -> bool:
        return self.directed or self.kind == "one-peer-exponential"

    @property
    def nodes_and_hubs(self) -> dict[str, NodeSettings]:
        return self.nodes | self.hubs

    @property
    def has_addresses(self) -> bool:
        return any(node.address for node in self.nodes_and_hubs.values())

    def get_node(self, name: str) -> NodeSettings:
        """Return the settings of a site or a hub."""
        return self.hubs.get(name) or self.nodes[name]

    def find_own_host_name(self, name: str) -> str | None:
        """Return the host name in a node's address, if that stands for no other node."""
        hosts = {
            each: split_address(node.address)[0].lower()
            for each, node in self.nodes_and_hubs.items()
            if node.address
        }
        host = hosts.pop(name, None)
        taken = {*hosts.values(), *map(str.lower, self.nodes_and_hubs)}
        return host if host and is_host_name(host) and host not in taken else None

    @property
    def plans_membership_changes(self) -> bool:
        """Whether `views` or any node's `away` say that the members change."""
        return bool(self.views) or any(node.away for node in self.nodes.values())

    @property
    def listed_edges(self) -> Iterator[tuple[tuple[str | int, ...], Edge]]:
        """The edges that are listed one by one, each with its key in the topology."""
        for index, edge in enumerate(self.edges or []):
            yield ("edges", index), edge
        for phase, edges in enumerate(self.sequence or []):
            for index, edge in enumerate(edges):
                yield ("sequence", phase, index), edge

    @model_validator(mode="after")
    def _set_hubs_apart(self) -> Self:
        if any(hub.role != "hub" for hub in self.hubs.values()):
            raise BadKey("hubs", "list a hub under nodes, with role: hub")
        for name in [name for name, node in self.nodes.items() if node.role == "hub"]:
            self.hubs[name] = self.nodes.pop(name)
        if not self.nodes:
            raise BadKey("nodes", "all are hubs; add the sites that have rows")
        return self

    @model_validator(mode="after")
    def _check_kind_of_graph(self) -> Self:
        given = [key for key in ("kind", "edges", "sequence") if getattr(self, key) is not None]
        if len(given) > 1:
            raise BadKey(given[1], f"give either {given[0]} or {given[1]}, not both")
        if not given and len(self.nodes) > 1 and not self.hubs:
            raise BadKey("edges", "missing; list the edges, or give a kind such as ring")
        for key, kind in _KIND_OF_KEY.items():
            if getattr(self, key) is not None and self.kind != kind:
                raise BadKey(key, f"applies only to kind {kind}; remove it")
        if self.directed and self.kind not in (None, *_DIRECTED_KINDS):
            raise BadKey(
                "directed",
                f"kind {self.kind} has no directions; list the edges, or use ring or exponential",
            )
        changes = self.sequence or self.kind == "one-peer-exponential"
        if changes and isinstance(self.weights, list):
            raise BadKey("weights", "one matrix cannot fit a graph that changes; remove it")
        return self

    @model_validator(mode="after")
    def _check_ends_of_edges(self) -> Self:
        for place, edge in self.listed_edges:
            for name in edge[:2]:
                if name not in self.nodes and name not in self.hubs:
                    fix = suggest_choice(name, self.nodes_and_hubs)
                    raise BadKey(place, f"'{name}' is not among the nodes; {fix}")
            if edge[0] == edge[1]:
                raise BadKey(place, f"joins '{edge[0]}' to itself; remove it")
            if hubs := [name for name in edge[:2] if name in self.hubs]:
                self._check_edge_to_hub(place, edge, hubs)
        return self

    def _check_edge_to_hub(self, place: tuple[str | int, ...], edge: Edge, hubs: list[str]) -> None:
        if len(hubs) > 1:
            raise BadKey(place, "hubs do not link to each other; join each site to both")
        if self.directed or self.sequence:
            raise BadKey(
                place,
                f"an edge to a hub has no direction or turn; list the edges between the sites, "
                f"which {hubs[0]} then carries",
            )
        if edge[2]:
            raise BadKey(place, "an edge to a hub has no profile; give all links one, as `links`")

    @model_validator(mode="after")
    def _check_link_profiles(self) -> Self:
        if not (self.directed or self.sequence):
            return self
        given: dict[frozenset[str], object] = {}
        for place, (a, b, link) in self.listed_edges:
            if link and given.setdefault(frozenset((a, b)), link) != link:
                cause = f"all edges between '{a}' and '{b}' share one link; describe it once"
                raise BadKey(place, cause)
        return self

    @model_validator(mode="after")
    def _check_views(self) -> Self:
        earlier = 0
        for index, view in enumerate(self.views or []):
            if view.first <= earlier:
                raise BadKey(("views", index, "from"), "must be later than the entry before it")
            earlier = view.first
            for name in chain(view.left, view.joined, view.fresh, *view.cut):
                if name not in self.nodes:
                    fix = suggest_choice(name, self.nodes)
                    raise BadKey(("views", index), f"'{name}' is not among the nodes; {fix}")
        return self

    @model_validator(mode="after")
    def _check_nodes_are_distinct(self) -> Self:
        owners: dict[str, str] = {}
        for name, node in self.nodes_and_hubs.items():
            # Folders on macOS and names in certificates ignore letter case.
            for taken in (name.lower(), node.address):
                if taken and (owner := owners.setdefault(taken, name)) != name:
                    raise BadKey(("nodes", name), f"'{owner}' already uses {taken}; change one")
        return self
