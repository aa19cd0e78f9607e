"""Makes a node's links: dials some neighbours, admits the others, and checks every handshake."""

import asyncio
import json
import secrets
from collections.abc import Callable
from typing import Any

import grpc

from dsbo_node.config.roles import difference
from dsbo_node.folders import RunFolder
from dsbo_node.lifecycle.vocabulary import Input, NotLinked
from dsbo_node.net.frames import WIRE_VERSION, BadFrame, parse
from dsbo_node.net.gen import mixing_pb2
from dsbo_node.net.gen.mixing_pb2 import Frame, Hello
from dsbo_node.net.link import BROKEN, Stream
from dsbo_node.net.mesh import Mesh
from dsbo_node.net.refusals import log_refusal
from dsbo_node.net.security import Authenticator, open_channel
from dsbo_node.net.tokens import tokens_for
from dsbo_node.plan import Plan
from dsbo_node.storage import read_json

SERVICE = mixing_pb2.DESCRIPTOR.services_by_name["Mixing"].full_name
FIRST_PAUSE, LONGEST_PAUSE = 0.02, 1.0


class TurnedAway(Exception):
    """The other end is not let in."""

    def __init__(
        self, cause: str, status: grpc.StatusCode = grpc.StatusCode.PERMISSION_DENIED
    ) -> None:
        super().__init__(cause)
        self.status = status


def dials(plan: Plan, a: int, b: int) -> bool:
    """Whether a dials b: the end that is harder to reach dials, else the earlier one."""

    def reach(agent: int) -> tuple[bool, bool, int]:
        node = plan.run.topology.nodes[plan.graph.names[agent]]
        return node.inbound, node.address is not None, agent

    return reach(a) < reach(b)


class Edges:
    """Hands the mesh each stream whose other end has proved its name and its settings."""

    def __init__(
        self,
        plan: Plan,
        name: str,
        folder: RunFolder,
        mesh: Mesh,
        authenticator: Authenticator,
        tell: Callable[[Input], None],
        refuses: Callable[[str], bool],
    ) -> None:
        """`refuses` says whether the lifecycle keeps a neighbour out for now."""
        self._refuses = refuses
        self._plan, self._name, self._folder = plan, name, folder
        self._mesh, self._authenticator, self._tell = mesh, authenticator, tell
        self._identity, self._instance = plan.identity(), secrets.token_hex(8)
        self._silence = plan.run.silence
        self.dialled = [
            peer for peer in mesh.peers if dials(plan, plan.index(name), plan.index(peer))
        ]

    def handler(self) -> grpc.GenericRpcHandler:
        # No serialisers: frames travel as the bytes that `frames.encode` made.
        link: Any = grpc.stream_stream_rpc_method_handler(self._admit)
        return grpc.method_handlers_generic_handler(SERVICE, {"Link": link})

    async def dial(self, peer: str) -> None:
        """For ever. Each try has a new channel, so no stale DNS answer or backoff is kept."""
        pause = FIRST_PAUSE
        while True:
            if not (address := self._address(peer)):
                card = self._folder.node(peer).card
                self._tell(NotLinked(peer, f"it has no address, and no {card} exists"))
            elif not self._refuses(peer) and await self._dial_once(peer, address):
                pause = FIRST_PAUSE
            await asyncio.sleep(pause)
            pause = min(pause * 1.2, LONGEST_PAUSE)

    def _address(self, name: str) -> str | None:
        address = self._plan.run.topology.nodes[name].address
        return address or (read_json(self._folder.node(name).card) or {}).get("address")

    async def _dial_once(self, peer: str, address: str) -> bool:
        credentials, proxy = (
            self._authenticator.credentials,
            self._plan.run.topology.nodes[self._name].proxy,
        )
        async with open_channel(address, peer, credentials, self._silence, proxy) as channel:
            call: Any = channel.stream_stream(f"/{SERVICE}/Link")()
            try:
                async with asyncio.timeout(self._silence):
                    await self._greet(call, peer)
                    frame = await _read_hello(call)
                if rejection := self._authenticator.token_rejection(frame.hello.token):
                    raise TurnedAway(rejection)
                self._require_same_run(peer, frame.hello)
            except (*BROKEN, TurnedAway, BadFrame, TimeoutError) as error:
                has_status = call.done() and not call.cancelled()
                cause = await call.details() if has_status else str(error)
                is_duplicate = has_status and await call.code() == grpc.StatusCode.ALREADY_EXISTS
                trouble = f"{address} gave: {cause or str(error) or 'no answer'}"
                self._tell(
                    NotLinked(peer, trouble, "we are a duplicate" if is_duplicate else "no answer")
                )
                return False
            await self._mesh.hold(peer, call, frame.epoch, frame.hello.instance)
            return True

    async def _admit(self, _requests: Any, context: Any) -> None:
        try:
            async with asyncio.timeout(self._silence):
                frame = await _read_hello(context)
            sender, instance = frame.hello.sender[:64], frame.hello.instance
            if sender not in self._mesh.peers or sender in self.dialled:
                raise TurnedAway(f"{sender!r} is not a neighbour that dials {self._name}")
            if rejection := self._authenticator.rejection(context, sender, frame.hello.token):
                self._tell(NotLinked(sender, f"it was turned away: {rejection}"))
                raise TurnedAway(rejection)
            if self._refuses(sender):
                raise TurnedAway(f"the link to {sender} kept breaking, so it must wait a while")
            # A node that died with its machine leaves a link that only looks alive, so ask.
            link = self._mesh.links.get(sender)
            if link and link.instance != instance and await link.answers():
                raise TurnedAway(f"{sender} is already running", grpc.StatusCode.ALREADY_EXISTS)
            await self._greet(context, sender)
            self._require_same_run(sender, frame.hello)
        except (*BROKEN, TurnedAway, BadFrame, TimeoutError) as error:
            cause = str(error) or "it sent no hello"
            log_refusal(context.peer(), cause)
            await context.abort(getattr(error, "status", grpc.StatusCode.PERMISSION_DENIED), cause)
        await self._mesh.hold(sender, context, frame.epoch, instance)

    async def _greet(self, stream: Stream, name: str) -> None:
        hello = Hello(
            version=WIRE_VERSION,
            sender=self._name,
            recipient=name,
            identity=json.dumps(self._identity),
            token=tokens_for(self._plan, self._folder, name),
            instance=self._instance,
        )
        await stream.write(Frame(epoch=self._mesh.epoch.number, hello=hello).SerializeToString())

    def _require_same_run(self, name: str, hello: Hello) -> None:
        if (hello.sender, hello.recipient) != (name, self._name):
            raise TurnedAway(
                f"{hello.sender[:64]!r} wanted {hello.recipient[:64]!r}; check addresses"
            )
        try:
            theirs = {**json.loads(hello.identity), "the wire version": hello.version}
        except (ValueError, TypeError, RecursionError):
            raise BadFrame("an identity that is not JSON") from None
        ours = {"the wire version": WIRE_VERSION, **self._identity}
        if change := difference(ours, f"at {self._name}", theirs, f"at {name}"):
            self._tell(NotLinked(name, change, "other settings"))
            raise TurnedAway(change)


async def _read_hello(stream: Stream) -> Frame:
    raw = await stream.read()
    if not isinstance(raw, bytes) or not (frame := parse(raw)[0]).HasField("hello"):
        raise BadFrame("it sent no hello")
    return frame
