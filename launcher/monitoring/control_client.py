"""This module calls the Control service of a run's nodes, to get their status or to stop them."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from pathlib import Path
from typing import Any, Literal, Self

import grpc

from dsbo_node.common.errors import RunError, SettingError, as_user_error
from dsbo_node.config.addresses import is_loopback
from dsbo_node.files.durable_storage import read_json
from dsbo_node.net.channels import (
    Dialler,
    NoAddressError,
    accepts_connections,
    is_connected,
    to_local_address,
)
from dsbo_node.net.control_reply_encoding import CONTROL_SERVICE
from dsbo_node.net.gen.control_pb2 import StatusReply, StopRequest
from dsbo_node.net.proxies import read_environment_proxy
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
class _Route:
    """This is one way to a node. With a `hub`, the address is the hub's."""

    dialler: Dialler
    address: str
    hub: str | None = None

    @property
    def timeout(self) -> float:
        return 2 * STATUS_TIMEOUT if self.hub else STATUS_TIMEOUT

    def open(self, name: str) -> AbstractAsyncContextManager[grpc.aio.Channel]:
        if self.hub:
            return self.dialler.dial_through(self.hub, name)
        return self.dialler.dial(name, self.address)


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
        diallers = self._make_diallers(method)
        calls = [self._call_node(method, name, diallers.get(name)) for name in names]
        return dict(zip(names, await asyncio.gather(*calls), strict=True))

    def _make_diallers(self, method: _Method) -> dict[str, Dialler]:
        """Return a dialler for each node that we may call.

        The operator's key is good for every call. A site's own is good for its node's status.
        """
        tls, names = self.plan.run.tls, self.plan.graph.names
        if not tls:
            return dict.fromkeys(names, Dialler(self.plan, self.folder, "", credentials=None))

        def dial_as(caller: str) -> Dialler:
            return Dialler(self.plan, self.folder, caller, TlsCredentials.read(tls, caller))

        own_nodes = [name for name in names if (tls.path / f"{name}.key").exists()]
        is_operator = (tls.path / f"{tls.operator}.key").exists()
        try:
            if method == "Status" and own_nodes and not is_operator:
                return {name: dial_as(name) for name in own_nodes}
            return dict.fromkeys(names, dial_as(tls.operator))
        except SettingError as error:
            raise as_user_error(error, self.plan.source) from None

    async def _call_node(
        self, method: _Method, name: str, dialler: Dialler | None
    ) -> StatusReply | NoReply:
        """Try each way to the node in turn, and return the first reply or the likeliest cause."""
        if not dialler:
            return NoReply(NoReplyKind.NOT_ASKED, "only its own site and the operator may ask")
        failures = []
        for route in self._list_routes(name, dialler):
            reply = await self._call_over(route, method, name)
            if isinstance(reply, StatusReply):
                return reply
            failures.append(reply)
        if failures:
            return min(reversed(failures), key=lambda failure: failure.kind)
        if self.plan.run.topology.nodes[name].inbound:
            return NoReply(NoReplyKind.NOT_RUNNING, "no known address")
        return NoReply(NoReplyKind.NOT_ADMITTED, "it only dials out")

    def _list_routes(self, name: str, dialler: Dialler) -> Iterator[_Route]:
        """Yield the node's own address and then its hubs', each directly and then by any proxy."""
        card = read_json(self.folder.node(name).card) or {}
        # A site often cannot reach its own public address. TLS makes sure of who answers here.
        local_address = to_local_address(card.get("listen", "")) if dialler.credentials else ""
        if local_address:
            yield _Route(dialler, local_address)
        for hub in (None, *self.plan.hubs.list_hubs_of(name)):
            with suppress(NoAddressError):
                address = dialler.find_address(hub or name)
                if address != local_address:
                    yield _Route(dialler, address, hub)
                if not is_loopback(address) and (proxy := self._find_proxy()):
                    yield _Route(replace(dialler, proxy=proxy), address, hub)

    def _find_proxy(self) -> str | None:
        """Return the `proxy` of a site that is on this machine, or else the machine's own."""
        tls = self.plan.run.tls
        for name, node in self.plan.run.topology.nodes.items():
            has_key = tls and (tls.path / f"{name}.key").exists()
            is_here = has_key or self.folder.node(name).card.exists()
            if is_here and node.proxy not in (None, "environment"):
                return node.proxy
        _, url = read_environment_proxy() or ("", "")
        return "environment" if url.startswith("http://") else None

    async def _call_over(self, route: _Route, method: _Method, name: str) -> StatusReply | NoReply:
        request = StopRequest(wait=True).SerializeToString() if method == "Stop" else b""
        metadata = Tokens.for_recipient(self.plan, self.folder, name).to_metadata()
        try:
            async with asyncio.timeout(route.timeout) as deadline, route.open(name) as channel:
                call: Any = channel.unary_unary(f"/{CONTROL_SERVICE}/{method}")
                pending = call(request, metadata=metadata)
                # A stop takes as long as a round. Keepalive notices a node that dies meanwhile.
                if method == "Stop" and await is_connected(channel):
                    deadline.reschedule(None)
                return StatusReply.FromString(await pending)
        except grpc.aio.AioRpcError as error:
            return await _diagnose_failure(error, method, route)
        except TimeoutError:
            return NoReply(NoReplyKind.NOT_RUNNING, f"no answer at {route.address}")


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


async def _diagnose_failure(error: grpc.aio.AioRpcError, method: _Method, route: _Route) -> NoReply:
    if error.code() == grpc.StatusCode.PERMISSION_DENIED:
        return NoReply(NoReplyKind.NOT_ADMITTED, f"refused us: {error.details()}")
    if error.code() == grpc.StatusCode.NOT_FOUND:
        return NoReply(NoReplyKind.NOT_RUNNING, f"it has not connected to {route.hub}")
    is_unavailable = method == "Status" and error.code() == grpc.StatusCode.UNAVAILABLE
    if is_unavailable and await accepts_connections(route.address, STATUS_TIMEOUT):
        cause = (
            f"{route.address} is open, but the handshake failed, probably on TLS; "
            "give the nodes' own `tls` setting and authority"
        )
        return NoReply(NoReplyKind.NOT_ADMITTED, cause)
    return NoReply(NoReplyKind.NOT_RUNNING, f"no answer at {route.address}")
