"""This module makes a node's links: it dials some neighbours, and admits the others."""

import asyncio
import json
import secrets
from collections.abc import Callable
from contextlib import AsyncExitStack
from itertools import cycle
from typing import Any

import grpc
import structlog

from dsbo_node.config.settings_comparison import describe_first_difference
from dsbo_node.lifecycle.inputs import HandshakeFailed, HandshakeFailureKind, Input
from dsbo_node.net.channels import Dialler, NoAddressError, accepts_connections
from dsbo_node.net.frames import WIRE_VERSION, ProtocolError, parse_frame
from dsbo_node.net.gen import mixing_pb2
from dsbo_node.net.gen.mixing_pb2 import Frame, Hello, Setting
from dsbo_node.net.link import STREAM_ERRORS, Stream
from dsbo_node.net.mesh import Mesh
from dsbo_node.net.redialling import RedialTimer
from dsbo_node.net.refusal_log import log_refusal
from dsbo_node.net.security import Authenticator
from dsbo_node.net.tokens import Tokens
from dsbo_node.planning.plan import Plan

MIXING_SERVICE = mixing_pb2.DESCRIPTOR.services_by_name["Mixing"].full_name

log = structlog.get_logger()


class HandshakeRefused(Exception):
    """The other end is not admitted. If it has dialled, it gets this gRPC `status`."""

    def __init__(
        self, cause: str, status: grpc.StatusCode = grpc.StatusCode.PERMISSION_DENIED
    ) -> None:
        super().__init__(cause)
        self.status = status


_HANDSHAKE_ERRORS = (*STREAM_ERRORS, HandshakeRefused, ProtocolError, TimeoutError)


def is_dialler(plan: Plan, agent: int, peer: int) -> bool:
    """Return whether `agent` dials `peer`.

    The end that is harder to reach dials. Of two that are equally hard, the earlier one does.
    """

    def reachability(index: int) -> tuple[bool, bool, int]:
        node = plan.run.topology.nodes[plan.graph.names[index]]
        return node.inbound, node.address is not None, index

    return reachability(agent) < reachability(peer)


class LinkConnector:
    """A connector opens streams to the neighbours, and hands each to the mesh after its handshake.

    In a handshake each end sends a `Hello`, and checks the other's name, tokens and settings.

    Args:
        notify: Passes an input to the lifecycle.
        is_refused: Says whether the lifecycle keeps a neighbour out for now.
    """

    def __init__(
        self,
        dialler: Dialler,
        mesh: Mesh,
        authenticator: Authenticator,
        notify: Callable[[Input], None],
        is_refused: Callable[[str], bool],
    ) -> None:
        self._dialler = dialler
        self._plan = plan = dialler.plan
        self._name = mesh.name
        self._mesh = mesh
        self._authenticator = authenticator
        self._notify = notify
        self._is_refused = is_refused
        self._settings = plan.identity()
        self._instance = secrets.token_hex(8)
        self._timeout = plan.run.silence_timeout
        own_index = plan.index(self._name)
        self.peers_to_dial = [
            peer for peer in mesh.peers if is_dialler(plan, own_index, plan.index(peer))
        ]
        self._tls_failures = dict.fromkeys(self.peers_to_dial, 0)  # These are in a row.

    def rpc_handler(self) -> grpc.GenericRpcHandler:
        """Return the Mixing service, for the node's server."""
        # It has no serialisers, because frames travel as the bytes that `encode_chunks` makes.
        link: Any = grpc.stream_stream_rpc_method_handler(self._admit)
        return grpc.method_handlers_generic_handler(MIXING_SERVICE, {"Link": link})

    async def keep_dialling(self, peer: str) -> None:
        """Dial a neighbour whenever it is not linked, until this task is cancelled.

        A link that hubs carry tries them in turn.
        """
        timer = RedialTimer(self._timeout)
        hubs: list[str | None] = [*self._plan.hubs.find_hubs_between(self._name, peer)] or [None]
        for hub in cycle(hubs):
            try:
                if not self._is_refused(peer) and await self._dial(peer, hub):
                    timer.reset()
            except NoAddressError as error:
                self._notify(HandshakeFailed(peer, str(error)))
            await timer.wait()

    async def _dial(self, peer: str, hub: str | None) -> bool:
        """Try once to link to a neighbour, and use the link until it ends.

        Returns:
            Whether the handshake succeeded.
        """
        dialler = self._dialler
        address = dialler.find_address(hub or peer)
        call: Any = None
        async with AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(self._timeout):
                    route = dialler.dial_through(hub, peer) if hub else dialler.dial(peer, address)
                    channel = await stack.enter_async_context(route)
                    call = channel.stream_stream(f"/{MIXING_SERVICE}/Link")()
                    await self._send_hello(call, peer)
                    frame = await _read_hello(call)
                if rejection := self._authenticator.check_tokens(_tokens_in(frame.hello)):
                    raise HandshakeRefused(rejection)
                self._require_same_run(peer, frame.hello)
            except _HANDSHAKE_ERRORS as error:
                self._notify(await self._explain_failed_dial(peer, hub, address, call, error))
                return False
            self._tls_failures[peer] = 0
            await self._mesh.run_link(peer, call, frame.epoch, frame.hello.instance)
            return True

    async def _explain_failed_dial(
        self, peer: str, hub: str | None, address: str, call: Any, error: BaseException
    ) -> HandshakeFailed:
        """Describe a failed try by the call's status code. gRPC's own words are only quoted."""
        code = None
        details = ""
        if call and call.done() and not call.cancelled():
            code, details = await call.code(), await call.details()
        elif isinstance(error, grpc.aio.AioRpcError):
            code, details = error.code(), error.details() or ""
        if hub and call:  # The tunnel is open, so what has failed lies beyond the hub.
            return HandshakeFailed(
                peer, f"through {hub}, it gave: {details or error}", _kind_of(code)
            )
        cause = f"{address} gave: {details or str(error) or 'no answer'}"
        if code != grpc.StatusCode.UNAVAILABLE or not await self._suspects_tls(address):
            self._tls_failures[peer] = 0
            return HandshakeFailed(peer, cause, _kind_of(code))
        cause = (
            f"{address} accepts connections, but the TLS handshake failed; if {hub or peer} is "
            f"running there, give both the same ca.pem and check their clocks; gRPC says: {details}"
        )
        self._tls_failures[peer] += 1
        if self._tls_failures[peer] == 2:  # The first may have come just as the neighbour started.
            log.warning("cannot link", peer=peer, cause=cause)
        return HandshakeFailed(peer, cause)

    async def _suspects_tls(self, address: str) -> bool:
        """Return whether TLS is the likely reason why this address was UNAVAILABLE.

        gRPC gives that same code for a closed port and for a failed TLS handshake, and it tells the
        server's code nothing at all. So the dialler looks whether the port is open.
        """
        if not self._authenticator.credentials or self._dialler.proxy:
            return False
        return await accepts_connections(address, self._timeout)

    async def _admit(self, _requests: Any, context: Any) -> None:
        """Handle a call of the Link method: check the caller, and use the link until it ends."""
        try:
            async with asyncio.timeout(self._timeout):
                frame = await _read_hello(context)
            sender = frame.hello.sender[:64]
            await self._require_admissible(context, sender, frame.hello)
            # The caller gets our settings before they are compared, so both can name a difference.
            await self._send_hello(context, sender)
            self._require_same_run(sender, frame.hello)
        except _HANDSHAKE_ERRORS as error:
            cause = str(error) or "it sent no hello"
            log_refusal(context.peer(), cause)
            if isinstance(error, HandshakeRefused):
                await context.abort(error.status, cause)
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, cause)
        await self._mesh.run_link(sender, context, frame.epoch, frame.hello.instance)

    async def _require_admissible(self, context: Any, sender: str, hello: Hello) -> None:
        if sender not in self._mesh.peers or sender in self.peers_to_dial:
            raise HandshakeRefused(f"{sender!r} is not a neighbour that dials {self._name}")
        if rejection := self._authenticator.check_caller(context, sender, _tokens_in(hello)):
            self._notify(HandshakeFailed(sender, f"it was turned away: {rejection}"))
            raise HandshakeRefused(rejection)
        if self._is_refused(sender):
            raise HandshakeRefused(f"the link to {sender} kept breaking, so it must wait a while")
        # A node that died with its machine leaves a link that only looks alive, so ping it.
        link = self._mesh.links.get(sender)
        if link and link.instance != hello.instance and await link.ping():
            raise HandshakeRefused(f"{sender} is already running", grpc.StatusCode.ALREADY_EXISTS)

    async def _send_hello(self, stream: Stream, peer: str) -> None:
        tokens = Tokens.for_recipient(self._plan, self._dialler.folder, peer)
        hello = Hello(
            version=WIRE_VERSION,
            sender=self._name,
            recipient=peer,
            run_token=tokens.run,
            user_token=tokens.user,
            instance=self._instance,
            settings=encode_settings(self._settings),
        )
        await stream.write(Frame(epoch=self._mesh.epoch.number, hello=hello).SerializeToString())

    def _require_same_run(self, peer: str, hello: Hello) -> None:
        if (hello.sender, hello.recipient) != (peer, self._name):
            raise HandshakeRefused(
                f"{hello.sender[:64]!r} wanted {hello.recipient[:64]!r}; check addresses"
            )
        try:
            theirs = {setting.key: json.loads(setting.value) for setting in hello.settings}
        except (ValueError, RecursionError):
            raise ProtocolError("a setting that is not JSON") from None
        theirs["the wire version"] = hello.version
        ours = {"the wire version": WIRE_VERSION, **self._settings}
        if change := describe_first_difference(ours, f"at {self._name}", theirs, f"at {peer}"):
            self._notify(HandshakeFailed(peer, change, HandshakeFailureKind.SETTINGS_DIFFER))
            raise HandshakeRefused(change)


def encode_settings(settings: dict[str, Any]) -> list[Setting]:
    """Convert a run's identity into the settings of a `Hello`."""
    return [Setting(key=key, value=json.dumps(value)) for key, value in settings.items()]


def _kind_of(code: grpc.StatusCode | None) -> HandshakeFailureKind:
    is_duplicate = code == grpc.StatusCode.ALREADY_EXISTS
    return (
        HandshakeFailureKind.DUPLICATE_NODE if is_duplicate else HandshakeFailureKind.NOT_CONNECTED
    )


def _tokens_in(hello: Hello) -> Tokens:
    return Tokens(run=hello.run_token, user=hello.user_token)


async def _read_hello(stream: Stream) -> Frame:
    raw = await stream.read()
    if isinstance(raw, bytes):
        frame, _ = parse_frame(raw)
        if frame.HasField("hello"):
            return frame
    raise ProtocolError("it sent no hello")
