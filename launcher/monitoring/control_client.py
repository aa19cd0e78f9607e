"""Calls to each node's Control service."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from pathlib import Path
from typing import Any

import grpc

from dsbo_node.errors import RunError, SettingError, explained, some
from dsbo_node.folders import RunFolder, locate
from dsbo_node.net.channels import accepts_connections, open_channel
from dsbo_node.net.control_messages import CONTROL_SERVICE
from dsbo_node.net.gen.control_pb2 import StatusReply, StopRequest
from dsbo_node.net.security import TlsCredentials
from dsbo_node.net.tokens import Tokens
from dsbo_node.plan import Plan
from dsbo_node.storage import read_json

TIMEOUT = 3.0


class NoReplyKind(IntEnum):
    """The reasons why a node gives no reply, with the one that tells the user most first."""

    NOT_ADMITTED = auto()  # It may be running, but cannot be asked in this way.
    NOT_RUNNING = auto()
    NOT_ASKED = auto()


@dataclass(frozen=True)
class NoReply:
    """Says why a node has not replied. `cause` is for the user."""

    kind: NoReplyKind
    cause: str


_NO_KEY = NoReply(NoReplyKind.NOT_ASKED, "only its own site and the operator may ask")


@dataclass(frozen=True)
class LiveRun:
    """A run, named by its directory or, for nodes on other machines, by its run file."""

    plan: Plan
    folder: RunFolder

    @classmethod
    def find(cls, path: Path, overrides: Mapping[str, Any]) -> "LiveRun":
        if not path.is_dir():
            return cls(Plan.read(path, overrides), RunFolder(Path("runs", path.stem)))
        folder, _ = locate(path)
        return cls(Plan.stored_in(folder.furthest()), folder)

    @property
    def summary(self) -> dict[str, Any] | None:
        return read_json(self.folder.furthest().summary)

    async def ask(self, method: str, names: Sequence[str] = ()) -> dict[str, StatusReply | NoReply]:
        """Each node's reply, or why there is none. By default, all are asked."""
        names, keys = names or self.plan.graph.names, self._keys(method)

        async def ask(name: str) -> StatusReply | NoReply:
            reply: StatusReply | NoReply = _NO_KEY
            for address in self._addresses(name, keys[name]) if name in keys else ():
                reply = await self._ask(name, address, method, keys[name])
                if isinstance(reply, StatusReply):
                    break
            return reply

        return dict(zip(names, await asyncio.gather(*map(ask, names)), strict=True))

    def _keys(self, method: str) -> dict[str, TlsCredentials | None]:
        """By node. Without the operator's key, a site's own is good for its node's status."""
        tls, names = self.plan.run.tls, self.plan.graph.names
        if not tls:
            return dict.fromkeys(names)
        own = [name for name in names if (tls.path / f"{name}.key").exists()]
        try:
            if own and method == "Status" and not (tls.path / f"{tls.operator}.key").exists():
                return {name: TlsCredentials.read(tls, name) for name in own}
            return dict.fromkeys(names, TlsCredentials.read(tls, tls.operator))
        except SettingError as error:
            raise explained(error, self.plan.source) from None

    def _addresses(self, name: str, credentials: TlsCredentials | None) -> list[str | None]:
        card = read_json(self.folder.node(name).card) or {}
        address = self.plan.run.topology.nodes[name].address or card.get("address")
        # A site often cannot reach its own public address. TLS makes sure of who answers here.
        if credentials and (listen := card.get("listen")):
            here = re.sub(r"^(\[::\]|0\.0\.0\.0):", "127.0.0.1:", listen)
            return list(dict.fromkeys([here, address]))
        return [address]

    async def _ask(
        self, name: str, address: str | None, method: str, credentials: TlsCredentials | None
    ) -> StatusReply | NoReply:
        settings = self.plan.run.topology.nodes[name]
        if not address and settings.inbound:
            return NoReply(NoReplyKind.NOT_RUNNING, "no known address")
        if not address:
            return NoReply(NoReplyKind.NOT_ADMITTED, "it only dials out")
        async with open_channel(
            address, name, credentials, self.plan.run.timeouts.silence
        ) as channel:
            call: Any = channel.unary_unary(f"/{CONTROL_SERVICE}/{method}")
            # A stop takes as long as the rounds do. Keepalive notices a node that dies meanwhile.
            waits = method == "Stop"
            request = StopRequest(wait=True).SerializeToString() if waits else b""
            try:
                reply = await call(
                    request,
                    timeout=None if waits else TIMEOUT,
                    metadata=Tokens.for_recipient(self.plan, self.folder, name).to_metadata(),
                )
            except grpc.aio.AioRpcError as error:
                if error.code() == grpc.StatusCode.PERMISSION_DENIED:
                    return NoReply(NoReplyKind.NOT_ADMITTED, f"refused us: {error.details()}")
                is_cut_off = error.code() == grpc.StatusCode.UNAVAILABLE and not waits
                if is_cut_off and await accepts_connections(address, TIMEOUT):
                    cause = (
                        f"{address} is open, but the handshake failed, probably on TLS; "
                        "give the nodes' own `tls` setting and authority"
                    )
                    return NoReply(NoReplyKind.NOT_ADMITTED, cause)
                return NoReply(NoReplyKind.NOT_RUNNING, f"no answer at {address}")
        return StatusReply.FromString(reply)


def describe_activity(reply: StatusReply) -> str:
    phase = describe_phase(reply)
    if reply.wait_reason:
        return f"{phase}: {reply.wait_reason}"
    if reply.waiting_for:
        return f"{phase}, waiting for {', '.join(reply.waiting_for)}"
    return phase


def describe_phase(reply: StatusReply) -> str:
    return StatusReply.Phase.Name(reply.phase).lower()


def require_answers(replies: Mapping[str, StatusReply | NoReply]) -> list[StatusReply]:
    """Return the nodes' replies. If there are none, raise an error with the most telling cause."""
    if answers := [reply for reply in replies.values() if isinstance(reply, StatusReply)]:
        return answers
    failures = {name: reply for name, reply in replies.items() if isinstance(reply, NoReply)}
    name = min(failures, key=lambda each: failures[each].kind)
    message = f"no node answers ({name}: {failures[name].cause})"
    if failures[name].kind == NoReplyKind.NOT_RUNNING:
        message += "; if the run was killed, resume it"
    raise RunError(message)


def describe_absent(answers: Sequence[StatusReply]) -> str | None:
    """Say which nodes are absent, as the node that is furthest on knows it."""
    furthest = max(answers, key=lambda reply: (reply.phase == StatusReply.RUNNING, reply.round))
    return f"The run goes on without {some(furthest.absent, 12)}." if furthest.absent else None
