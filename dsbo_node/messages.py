"""What a launcher, its hosts and their nodes say over pipes, as one JSON object a line."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import Any, get_args

from pydantic import TypeAdapter

from dsbo_node.events import Event
from dsbo_node.lifecycle.ending import Ending


@dataclass(frozen=True)
class Heartbeat:
    """Both ways between a launcher and a host, because a frozen process closes no pipe."""


# From a launcher to a host.


@dataclass(frozen=True)
class Probe:
    paths: list[str]  # that the host's nodes will read
    ports: int  # how many free ones to find


@dataclass(frozen=True)
class Briefing:
    plan: dict[str, Any]
    out: str
    files: dict[str, str] | None = None  # in Base64, by their path in the run directory
    lease: float | None = None  # seconds of silence after which the launcher counts as gone


@dataclass(frozen=True)
class Spawn:
    name: str
    is_new_run: bool = False  # as `dsbo node --new-run`


@dataclass(frozen=True)
class Fetch:
    names: list[str]
    root: str  # the node that wrote the files at the top


@dataclass(frozen=True)
class Kill:
    pass


# From a launcher, through a host, to all its nodes.


@dataclass(frozen=True)
class Gate:
    round: int  # no node may begin a later one


@dataclass(frozen=True)
class Stop:
    pass


@dataclass(frozen=True)
class Abort:
    ending: Ending


# To a launcher. Nodes send the engine's events too.


@dataclass(frozen=True)
class Hello:
    """Every release must be able to read this one, so that a wrong version can be named."""

    version: str


@dataclass(frozen=True)
class Probed:
    missing: list[str]
    ports: list[int]


@dataclass(frozen=True)
class File:
    path: str
    content: str = field(repr=False)  # in Base64


@dataclass(frozen=True)
class Fetched:
    pass


@dataclass(frozen=True)
class Interrupted:
    """The host got a signal, as Slurm sends at or before its time limit."""


@dataclass(frozen=True)
class Ended:
    ending: Ending


@dataclass(frozen=True)
class Exited:
    code: int  # minus the signal's number, if one killed the node


@dataclass(frozen=True)
class HostLost:
    reason: str


Command = Heartbeat | Probe | Briefing | Spawn | Fetch | Kill | Gate | Stop | Abort
Report = Hello | Probed | File | Fetched | Interrupted | Ended | Exited | HostLost | Event
Message = Command | Report

_KINDS = {kind.__name__.lower(): kind for kind in get_args(Message)}
_adapter = cache(TypeAdapter)


def encode(message: Message, node: str | None = None) -> bytes:
    """`node` names the node that the message is from or about."""
    content = {"event": type(message).__name__.lower(), "node": node, **asdict(message)}
    return json.dumps(content).encode() + b"\n"


class Decoder:
    """Messages from a stream of bytes. Other lines, such as a login script's, are skipped."""

    def __init__(self) -> None:
        self._rest = bytearray()

    def feed(self, data: bytes) -> list[tuple[Message, str | None]]:
        self._rest += data
        if b"\n" not in data:
            return []
        *lines, self._rest = self._rest.split(b"\n")
        messages = []
        for line in lines:
            with suppress(ValueError, TypeError, KeyError):
                content = json.loads(line)
                message = _adapter(_KINDS[content["event"]]).validate_python(content)
                messages.append((message, content.get("node")))
        return messages
