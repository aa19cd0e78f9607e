"""This module calls the Control service of a run's nodes, to get their status or to stop them."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from pathlib import Path
from typing import Any, Literal, Self

import grpc

from dsbo_node.common.errors import RunError, SettingError, as_user_error
from dsbo_node.files.durable_storage import read_json
from dsbo_node.net.channels import accepts_connections, open_channel
from dsbo_node.net.control_reply_encoding import CONTROL_SERVICE
from dsbo_node.net.gen.control_pb2 import StatusReply, StopRequest
from dsbo_node.net.security import TlsCredentials
from dsbo_node.net.tokens import Tokens
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder, locate_run
from launcher.cross_validation.fold_folders import find_running_fold
from launcher.results.summary_file import SummaryFile, read_summary_file

STATUS_TIMEOUT = 3.0  # This is in seconds.

_Method = Literal["Status", "Stop"]


class NoReplyKind(IntEnum):
    """These are the reasons why a node gives no reply. The most telling one comes first."""

    NOT_ADMITTED = auto()  # It may be running, but cannot be asked in this way.
    NOT_RUNNING = auto()
    NOT_ASKED = auto()


@dataclass(frozen=True)
class NoReply:
    """This class says why a node has not replied. `cause` is for the user."""

    kind: NoReplyKind
    cause: str


RepliesByNode = dict[str, StatusReply | NoReply]


@dataclass(frozen=True)
class ControlClient:
    """This class calls the nodes of one run, all at the same time."""

    plan: Plan
    folder: RunFolder

    @classmethod
    def from_path(cls, path: Path, overrides: Mapping[str, Any]) -> Self:
        """Find the run by its directory or, for nodes on other machines, by its run file."""
        if not path.is_dir():
            return cls(Plan.read(path, overrides), RunFolder(Path("runs", path.stem)))
        folder, _ = locate_run(path)
        folder = find_running_fold(folder) or folder
        return cls(Plan.stored_in(folder.furthest()), folder)

    def read_summary(self) -> SummaryFile:
        """Return the run's summary, which is empty until the run has ended."""
        return read_summary_file(self.folder.furthest())

    async def ask_status(self, names: Sequence[str] | None = None) -> RepliesByNode:
        """Ask these nodes for their status. By default, all are asked."""
        return await self._call_nodes("Status", names or self.plan.graph.names)

    async def stop(self, names: Sequence[str]) -> RepliesByNode:
        """Ask these nodes to stop at a checkpoint, and wait until they have."""
        return await self._call_nodes("Stop", names)

    async def _call_nodes(self, method: _Method, names: Sequence[str]) -> RepliesByNode:
        credentials = self._read_credentials(method)
        calls = [self._call_node(method, name, credentials) for name in names]
        return dict(zip(names, await asyncio.gather(*calls), strict=True))

    def _read_credentials(self, method: _Method) -> dict[str, TlsCredentials | None]:
        """Return the credentials for each node that we may call. Without TLS, they are None.

        The operator's key is good for every call. A site's own is good for its node's status.
        """
        tls = self.plan.run.tls
        names = self.plan.graph.names
        if not tls:
            return dict.fromkeys(names)
        own_nodes = [name for name in names if (tls.path / f"{name}.key").exists()]
        is_operator = (tls.path / f"{tls.operator}.key").exists()
        try:
            if method == "Status" and own_nodes and not is_operator:
                return {name: TlsCredentials.read(tls, name) for name in own_nodes}
            return dict.fromkeys(names, TlsCredentials.read(tls, tls.operator))
        except SettingError as error:
            raise as_user_error(error, self.plan.source) from None

    async def _call_node(
        self, method: _Method, name: str, credentials: Mapping[str, TlsCredentials | None]
    ) -> StatusReply | NoReply:
        """Try the node's addresses in turn, and return the first reply or the last failure."""
        if name not in credentials:
            return NoReply(NoReplyKind.NOT_ASKED, "only its own site and the operator may ask")
        card = read_json(self.folder.node(name).card) or {}
        settings = self.plan.run.topology.nodes[name]
        address = settings.address or card.get("address")
        if credentials[name] and card.get("listen"):
            # A site often cannot reach its own public address. TLS makes sure of who answers here.
            local_address = re.sub(r"^(\[::\]|0\.0\.0\.0):", "127.0.0.1:", card["listen"])
            reply = await self._call_address(method, name, local_address, credentials[name])
            if isinstance(reply, StatusReply) or local_address == address:
                return reply
        if address:
            return await self._call_address(method, name, address, credentials[name])
        if settings.inbound:
            return NoReply(NoReplyKind.NOT_RUNNING, "no known address")
        return NoReply(NoReplyKind.NOT_ADMITTED, "it only dials out")

    async def _call_address(
        self, method: _Method, name: str, address: str, credentials: TlsCredentials | None
    ) -> StatusReply | NoReply:
        if method == "Stop":
            request = StopRequest(wait=True).SerializeToString()
            # A stop takes as long as the rounds do. Keepalive notices a node that dies meanwhile.
            timeout = None
        else:
            request = b""
            timeout = STATUS_TIMEOUT
        silence = self.plan.run.timeouts.silence
        metadata = Tokens.for_recipient(self.plan, self.folder, name).to_metadata()
        async with open_channel(address, name, credentials, silence) as channel:
            call: Any = channel.unary_unary(f"/{CONTROL_SERVICE}/{method}")
            try:
                reply = await call(request, timeout=timeout, metadata=metadata)
            except grpc.aio.AioRpcError as error:
                return await _diagnose_failure(error, method, address)
        return StatusReply.FromString(reply)


def select_answers(replies: RepliesByNode) -> list[StatusReply]:
    """Return the replies of those nodes that have given one."""
    return [reply for reply in replies.values() if isinstance(reply, StatusReply)]


def require_answers(replies: RepliesByNode) -> list[StatusReply]:
    """Return the nodes' replies. If there are none, raise an error with the most telling cause."""
    if answers := select_answers(replies):
        return answers
    failures = {name: reply for name, reply in replies.items() if isinstance(reply, NoReply)}
    name = min(failures, key=lambda each: failures[each].kind)
    message = f"no node answers ({name}: {failures[name].cause})"
    if failures[name].kind == NoReplyKind.NOT_RUNNING:
        message += "; if the run was killed, resume it"
    raise RunError(message)


async def _diagnose_failure(error: grpc.aio.AioRpcError, method: _Method, address: str) -> NoReply:
    if error.code() == grpc.StatusCode.PERMISSION_DENIED:
        return NoReply(NoReplyKind.NOT_ADMITTED, f"refused us: {error.details()}")
    is_unavailable = method == "Status" and error.code() == grpc.StatusCode.UNAVAILABLE
    if is_unavailable and await accepts_connections(address, STATUS_TIMEOUT):
        cause = (
            f"{address} is open, but the handshake failed, probably on TLS; "
            "give the nodes' own `tls` setting and authority"
        )
        return NoReply(NoReplyKind.NOT_ADMITTED, cause)
    return NoReply(NoReplyKind.NOT_RUNNING, f"no answer at {address}")
