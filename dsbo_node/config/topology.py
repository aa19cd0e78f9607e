"""The `topology` section and topology files."""

import ipaddress
import re
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    TypeAdapter,
    model_validator,
)

from dsbo_node.config.data import NodeFiles
from dsbo_node.config.fleet import Devices, Links, OneDevice, OneLink
from dsbo_node.config.membership import AwayPeriods, RecordedView
from dsbo_node.config.privacy import OwnBudget
from dsbo_node.config.section import (
    FORMAT,
    BadKey,
    Count,
    Format,
    Incidental,
    Number,
    Positive,
    Section,
    ShapesGraph,
    Whole,
)
from dsbo_node.errors import suggest

MAX_NODES = 100_000
MAX_EDGES = 2_000_000
MAX_SEQUENCE = 1000
HOST = r"([\w.-]+@)?[\w:][\w.:-]*"  # as ssh takes it; never an option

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
_WITH_DIRECTIONS = ("ring", "exponential", "one-peer-exponential")
_KIND_OF_KEY = {
    "degree": "random-regular",
    "p": "erdos-renyi",
    "rows": "torus",
    "radius": "geometric",
}


def node_name(name: str) -> str:
    # A name is also a folder and a certificate's identity.
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", name):
        raise ValueError(
            f"{name!r} cannot name a node; use up to 63 letters, digits, '-', '_' and '.'"
        )
    return name


def split_address(address: str) -> tuple[str, int]:
    found = re.fullmatch(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+):(\d{1,5})", address, re.ASCII)
    if not found or not 0 < int(found[2]) < 2**16:
        raise ValueError(f"{address!r} is not host:port; write site.example:7400 or '[::1]:7400'")
    return found[1].strip("[]"), int(found[2])


def is_loopback(address: str) -> bool:
    host = split_address(address)[0]
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _address(address: str) -> str:
    split_address(address)
    return address


def _host(host: str) -> str:
    if not re.fullmatch(HOST, host, re.ASCII) or host.startswith("-"):
        raise ValueError(f"{host!r} is no host; write a name, an IP address or user@name")
    return host


_Matrix = Annotated[list[Annotated[list[Number], Field(fail_fast=True)]], Field(fail_fast=True)]


def _weights(value: Any) -> Any:
    rules = ("metropolis", "lazy")
    if isinstance(value, str) and value not in rules:
        raise ValueError(f"unknown rule '{value}'; {suggest(value, rules)}, or give a matrix")
    return str(value) if value in rules else TypeAdapter(_Matrix).validate_python(value)


def _proxy(text: str) -> str:
    # Every site gets the run's settings, so they are no place for a password.
    if not re.fullmatch(r"environment|http://[^\s/@]+:\d{1,5}/?", text):
        raise ValueError("expected http://HOST:PORT, or for one with a password: environment")
    return text


def _edge(value: Any) -> Any:
    if not isinstance(value, list | tuple) or len(value) not in (2, 3):
        raise ValueError(f"expected [a, b], or with its link [a, b, wan]; got {value!r}")
    return (*value, None)[:3]


NodeName = Annotated[str, AfterValidator(node_name)]
Address = Annotated[str, AfterValidator(_address)]
Weights = Annotated[Any, PlainValidator(_weights)]


class NodeSettings(Section):
    address: Address | None = None
    listen: Address | None = None
    inbound: bool = True
    proxy: Annotated[str, AfterValidator(_proxy)] | None = None
    host: Annotated[str, AfterValidator(_host)] | None = None
    data: NodeFiles | None = None
    device: OneDevice | None = None
    away: AwayPeriods | None = None
    privacy: OwnBudget | None = None

    @property
    def exposed(self) -> bool:
        """Whether other machines can reach it."""
        return not all(is_loopback(where) for where in (self.address, self.listen) if where)

    @property
    def bind(self) -> str:
        if self.listen or not self.address or not self.inbound:
            return self.listen or "127.0.0.1:0"
        # A public name often belongs to a router in front of the machine.
        return f"[::]:{split_address(self.address)[1]}" if self.exposed else self.address


def _named_nodes(value: Any) -> Any:
    """Nodes with nothing to say may be a list of names, or have an empty value."""
    if isinstance(value, list):
        names = [str(name) for name in value]
        if len(set(names)) < len(names):
            raise ValueError("a name appears twice; keep one")
        return {name: {} for name in names}
    if isinstance(value, Mapping):
        return {name: {} if node is None else node for name, node in value.items()}
    return value


def _nodes(value: Any) -> Any:
    if isinstance(value, list | Mapping):
        return _named_nodes(value)
    if type(value) is not int or not 1 <= value <= MAX_NODES:
        raise ValueError(f"expected a count from 1 to {MAX_NODES:,} or named nodes, got {value!r}")
    return {f"node-{index}": {} for index in range(value)}


Nodes = Annotated[
    dict[NodeName, NodeSettings], Field(min_length=1, max_length=MAX_NODES), BeforeValidator(_nodes)
]
Edge = Annotated[tuple[str, str, OneLink | None], BeforeValidator(_edge)]
Edges = Annotated[list[Edge], Field(fail_fast=True)]
EdgeLists = Annotated[list[Edges], Field(min_length=1, max_length=MAX_SEQUENCE, fail_fast=True)]


class Topology(Section):
    """Who the nodes are, and a `kind` of graph over them, their `edges` or a `sequence`."""

    format: Format = FORMAT
    # Names, edges and lost rounds count through the graph's digest, however they were written.
    nodes: Incidental[Nodes]
    kind: Incidental[Kind | None] = None
    edges: Incidental[Edges | None] = None
    sequence: Incidental[EdgeLists | None] = None
    directed: ShapesGraph[bool] = False
    weights: ShapesGraph[Weights] = "metropolis"
    degree: ShapesGraph[Count | None] = None
    p: ShapesGraph[Annotated[Number, Field(gt=0, le=1)] | None] = None
    rows: ShapesGraph[Count | None] = None
    radius: ShapesGraph[Positive | None] = None
    seed: ShapesGraph[Whole] = 0
    devices: Incidental[Devices | None] = None
    links: Incidental[Links | None] = None
    views: Incidental[Annotated[list[RecordedView], Field(fail_fast=True)] | None] = None

    @property
    def is_directed(self) -> bool:
        return self.directed or self.kind == "one-peer-exponential"

    @property
    def plans_membership_changes(self) -> bool:
        """Whether `views` or any node's `away` say that the members change."""
        return bool(self.views) or any(node.away for node in self.nodes.values())

    @property
    def listed_edges(self) -> Iterator[tuple[tuple[str | int, ...], Edge]]:
        """Each with its place in the file."""
        yield from ((("edges", index), edge) for index, edge in enumerate(self.edges or []))
        for turn, edges in enumerate(self.sequence or []):
            yield from ((("sequence", turn, index), edge) for index, edge in enumerate(edges))

    @model_validator(mode="after")
    def _one_graph(self) -> Self:
        given = [key for key in ("kind", "edges", "sequence") if getattr(self, key) is not None]
        if len(given) > 1:
            raise BadKey(given[1], f"give either {given[0]} or {given[1]}, not both")
        if not given and len(self.nodes) > 1:
            raise BadKey("edges", "missing; list the edges, or give a kind such as ring")
        for key, kind in _KIND_OF_KEY.items():
            if getattr(self, key) is not None and self.kind != kind:
                raise BadKey(key, f"applies only to kind {kind}; remove it")
        if self.directed and self.kind not in (None, *_WITH_DIRECTIONS):
            raise BadKey(
                "directed",
                f"kind {self.kind} has no directions; list the edges, or use ring or exponential",
            )
        changes = self.sequence or self.kind == "one-peer-exponential"
        if changes and isinstance(self.weights, list):
            raise BadKey("weights", "one matrix cannot fit a graph that changes; remove it")
        for place, edge in self.listed_edges:
            for name in edge[:2]:
                if name not in self.nodes:
                    fix = suggest(name, self.nodes)
                    raise BadKey(place, f"'{name}' is not among the nodes; {fix}")
            if edge[0] == edge[1]:
                raise BadKey(place, f"joins '{edge[0]}' to itself; remove it")
        return self

    @model_validator(mode="after")
    def _one_profile_for_a_link(self) -> Self:
        given: dict[frozenset[str], object] = {}
        for place, (a, b, link) in self.listed_edges if self.directed or self.sequence else ():
            if link and given.setdefault(frozenset((a, b)), link) != link:
                cause = f"all edges between '{a}' and '{b}' share one link; describe it once"
                raise BadKey(place, cause)
        return self

    @model_validator(mode="after")
    def _views_are_of_these_nodes(self) -> Self:
        earlier = 0
        for index, view in enumerate(self.views or []):
            if view.first <= earlier:
                raise BadKey(("views", index, "from"), "must be later than the entry before it")
            earlier = view.first
            for name in chain(view.left, view.joined, view.fresh, *view.cut):
                if name not in self.nodes:
                    fix = suggest(name, self.nodes)
                    raise BadKey(("views", index), f"'{name}' is not among the nodes; {fix}")
        return self

    @model_validator(mode="after")
    def _distinct_nodes(self) -> Self:
        owners: dict[str, str] = {}
        for name, node in self.nodes.items():
            # Folders on macOS and names in certificates ignore letter case.
            for claim in filter(None, [name.lower(), node.address]):
                if (owner := owners.setdefault(claim, name)) != name:
                    raise BadKey(("nodes", name), f"'{owner}' already uses {claim}; change one")
        return self


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
