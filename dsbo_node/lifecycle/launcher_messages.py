"""A launcher, its host processes and their nodes exchange these messages over pipes.

A launcher starts one host process on each machine, and that process starts the machine's nodes.
Commands flow from the launcher to the hosts, and reports flow back. Each message is one line of
JSON that has the fields of its class, the class's name as `event`, and the `node` that it is about.
"""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import Any, get_args

from pydantic import TypeAdapter

from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.engine_events import Event
from dsbo_node.lifecycle.failure import Failure


@dataclass(frozen=True)
class Heartbeat:
    """A launcher and a host send this to each other, because a frozen process closes no pipe."""


# A launcher sends these commands to a host.


@dataclass(frozen=True)
class ProbeHost:
    """This asks a host for free ports, and whether the `paths` that its nodes will read exist."""

    paths: list[str]
    port_count: int


@dataclass(frozen=True)
class PrepareRun:
    """This class gives a host all that it needs before it can start nodes.

    Attributes:
        plan: The run, in the format of `run.json`. `Plan.from_json` validates it.
        out: The run directory on the host.
        files: Files to write first, in Base64, by their paths in the run directory.
        lease: The seconds of silence after which the host takes the launcher for dead.
    """

    plan: dict[str, Any]
    out: str
    files: dict[str, str] | None = None
    lease: float | None = None


@dataclass(frozen=True)
class SpawnNode:
    """This class starts or restarts a node's process.

    `is_new_run` acts like `dsbo node --new-run`.
    """

    name: str
    is_new_run: bool = False


@dataclass(frozen=True)
class FetchOutputs:
    """This asks for the nodes' public files. Those at the top of the directory are `root`'s."""

    names: list[str]
    root: str


@dataclass(frozen=True)
class KillNodes:
    """This command ends the processes of all the host's nodes at once."""


# A host passes these commands on to all its nodes.


@dataclass(frozen=True)
class LimitRounds:
    """This forbids any node to begin a round after `last_round`, so that none gets far ahead."""

    last_round: int


@dataclass(frozen=True)
class StopRun:
    """This class asks the nodes to stop at a checkpoint."""


@dataclass(frozen=True)
class AbortRun:
    """This tells the nodes that the run has failed, which some cannot hear from a neighbour."""

    failure: Failure


# A host sends these reports to its launcher. It also passes on the events of its nodes' engines.


@dataclass(frozen=True)
class Hello:
    """The host has started, and runs this version of dsbo.

    Every release must be able to read this message, so that a wrong version can be named.
    """

    version: str


@dataclass(frozen=True)
class ProbeResult:
    """This is the answer to `ProbeHost`."""

    missing_paths: list[str]
    ports: list[int]


@dataclass(frozen=True)
class OutputFile:
    """This is one of the files that `FetchOutputs` has asked for. Its content is in Base64."""

    path: str
    content: str = field(repr=False)


@dataclass(frozen=True)
class FetchComplete:
    """The host has sent every `OutputFile`."""


@dataclass(frozen=True)
class HostInterrupted:
    """The host got a signal, such as Slurm sends at or before its time limit."""


@dataclass(frozen=True)
class NodeEnded:
    """The run has ended for a node, whose process is about to exit."""

    ending: Ending


@dataclass(frozen=True)
class NodeExited:
    """A node's process is gone. A negative `code` is minus the signal that killed it."""

    code: int


@dataclass(frozen=True)
class HostLost:
    """A host's pipe has closed. The launcher's end of the pipe makes up this report.

    Attributes:
        last_error_line: The end of the host's standard error. It may be anything, so it is private.
        exit_code: That of the command that started the host, if it has exited.
    """

    last_error_line: str
    exit_code: int | None = None


Command = (
    Heartbeat
    | ProbeHost
    | PrepareRun
    | SpawnNode
    | FetchOutputs
    | KillNodes
    | LimitRounds
    | StopRun
    | AbortRun
)
Report = (
    Hello
    | ProbeResult
    | OutputFile
    | FetchComplete
    | HostInterrupted
    | NodeEnded
    | NodeExited
    | HostLost
    | Event
)
Message = Command | Report

_CLASSES_BY_NAME = {each.__name__.lower(): each for each in get_args(Message)}
_validator_for = cache(TypeAdapter)


def encode_message(message: Message, node: str | None = None) -> bytes:
    """Serialise a message as one line. `node` names the node that it is from or about."""
    content = {"event": type(message).__name__.lower(), "node": node, **asdict(message)}
    return json.dumps(content).encode() + b"\n"


class MessageDecoder:
    """A decoder parses messages from bytes, and skips other lines, such as a login script's."""

    def __init__(self) -> None:
        self._unfinished_line = bytearray()

    def feed(self, data: bytes) -> list[tuple[Message, str | None]]:
        """Take more bytes, and return each message that they complete, with its node's name."""
        self._unfinished_line += data
        if b"\n" not in data:
            return []
        *lines, self._unfinished_line = self._unfinished_line.split(b"\n")
        messages = []
        for line in lines:
            with suppress(ValueError, TypeError, KeyError):
                content = json.loads(line)
                validator = _validator_for(_CLASSES_BY_NAME[content["event"]])
                messages.append((validator.validate_python(content), content.get("node")))
        return messages
