"""Calls to each node's Control service."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from dsbo_node.config.topology import split_address
from dsbo_node.errors import RunError, SettingError, explained, some
from dsbo_node.folders import RunFolder, locate
from dsbo_node.net.gen.control_pb2 import StatusReply, StopRequest
from dsbo_node.net.security import CONTROL_SERVICE, TOKEN_KEY, Credentials, open_channel
from dsbo_node.net.tokens import tokens_for
from dsbo_node.plan import Plan
from dsbo_node.storage import read_json

TIMEOUT = 3.0
NO_KEY = "only its own site and the operator may ask"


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

    async def ask(self, method: str, names: Sequence[str] = ()) -> dict[str, StatusReply | str]:
        """Each node's reply, or why there is none. By default, all are asked."""
        names, keys = names or self.plan.graph.names, self._keys(method)

        async def ask(name: str) -> StatusReply | str:
            reply: StatusReply | str = NO_KEY
            for address in self._addresses(name, keys[name]) if name in keys else ():
                reply = await self._ask(name, address, method, keys[name])
                if isinstance(reply, StatusReply):
                    break
            return reply

        return dict(zip(names, await asyncio.gather(*map(ask, names)), strict=True))

    def _keys(self, method: str) -> dict[str, Credentials | None]:
        """By node. Without the operator's key, a site's own is good for its node's status."""
        tls, names = self.plan.run.tls, self.plan.graph.names
        if not tls:
            return dict.fromkeys(names)
        own = [name for name in names if (tls.path / f"{name}.key").exists()]
        try:
            if own and method == "Status" and not (tls.path / f"{tls.operator}.key").exists():
                return {name: Credentials.read(tls, name) for name in own}
            return dict.fromkeys(names, Credentials.read(tls, tls.operator))
        except SettingError as error:
            raise explained(error, self.plan.source) from None

    def _addresses(self, name: str, credentials: Credentials | None) -> list[str | None]:
        card = read_json(self.folder.node(name).card) or {}
        address = self.plan.run.topology.nodes[name].address or card.get("address")
        # A site often cannot reach its own public address. TLS makes sure of who answers here.
        if credentials and (listen := card.get("listen")):
            here = re.sub(r"^(\[::\]|0\.0\.0\.0):", "127.0.0.1:", listen)
            return list(dict.fromkeys([here, address]))
        return [address]

    async def _ask(
        self, name: str, address: str | None, method: str, credentials: Credentials | None
    ) -> StatusReply | str:
        settings = self.plan.run.topology.nodes[name]
        if not address:
            return "no known address" if settings.inbound else "it only dials out"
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
                    metadata=[(TOKEN_KEY, tokens_for(self.plan, self.folder, name))],
                )
            except grpc.aio.AioRpcError as error:
                if error.code() == grpc.StatusCode.PERMISSION_DENIED:
                    return f"refused us: {error.details()}"
                is_cut_off = error.code() == grpc.StatusCode.UNAVAILABLE and not waits
                if is_cut_off and await _is_listening(address):
                    fix = "give the nodes' own `tls` setting and authority"
                    return f"{address} is open, but the handshake failed, probably on TLS; {fix}"
                return f"no answer at {address}"
        return StatusReply.FromString(reply)


async def _is_listening(address: str) -> bool:
    host, port = split_address(address)
    try:
        async with asyncio.timeout(TIMEOUT):
            _, writer = await asyncio.open_connection(host, port)
    except OSError:
        return False
    writer.close()
    return True


def activity(reply: StatusReply) -> str:
    waiting = f", waiting for {', '.join(reply.waiting_for)}" if reply.waiting_for else ""
    return reply.phase + (f": {reply.why}" if reply.why else waiting)


def require_answers(replies: Mapping[str, StatusReply | str]) -> list[StatusReply]:
    answers = [reply for reply in replies.values() if isinstance(reply, StatusReply)]
    if not answers:
        causes = {name: str(why) for name, why in replies.items()}
        name = min(causes, key=lambda n: (causes[n] == NO_KEY, causes[n].startswith("no ")))
        fix = "; if the run was killed, resume it" * causes[name].startswith("no ")
        raise RunError(f"no node answers ({name}: {causes[name]}){fix}")
    return answers


def describe_absent(answers: Sequence[StatusReply]) -> str | None:
    """As the node that is furthest on knows it."""
    absent = max(answers, key=lambda reply: (reply.phase == "running", reply.round)).absent
    return f"The run goes on without {some(absent, 12)}." if absent else None
