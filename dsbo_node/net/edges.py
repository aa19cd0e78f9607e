"""Makes a node's links: dials some neighbours, admits the others, and checks every handshake."""

import asyncio
import json
from collections.abc import Callable
from typing import Any

import grpc

from dsbo_node.errors import DsboError, InputError
from dsbo_node.folders import RunFolder, read_json
from dsbo_node.net.frames import WIRE_VERSION, BadFrame, parse
from dsbo_node.net.gen import mixing_pb2
from dsbo_node.net.gen.mixing_pb2 import Frame, Hello
from dsbo_node.net.link import BROKEN, Stream
from dsbo_node.net.mesh import Mesh
from dsbo_node.net.refusals import log_refusal
from dsbo_node.net.security import Guard, open_channel
from dsbo_node.plan import Plan, difference

SERVICE = mixing_pb2.DESCRIPTOR.services_by_name["Mixing"].full_name
FIRST_PAUSE, LONGEST_PAUSE = 0.02, 1.0


class Refused(Exception):
    """The other end is not let in."""


def dials(plan: Plan, a: int, b: int) -> bool:
    """Whether a dials b: the end that is harder to reach dials, else the earlier one."""

    def reach(agent: int) -> tuple[bool, bool, int]:
        node = plan.run.topology.nodes[plan.graph.names[agent]]
        return node.inbound, node.address is not None, agent

    return reach(a) < reach(b)


class Edges:
    def __init__(
        self,
        plan: Plan,
        agent: int,
        folder: RunFolder,
        mesh: Mesh,
        guard: Guard,
        fail: Callable[[DsboError], None],
    ) -> None:
        self._plan, self._folder, self._mesh = plan, folder, mesh
        self._guard, self._fail = guard, fail
        self._name, self._identity = plan.graph.names[agent], plan.identity()
        self._silence = plan.run.timeouts.silence
        self.dialled = [peer for peer in mesh.peers if dials(plan, agent, peer)]
        self._admitted = {
            name: peer for peer, name in mesh.peers.items() if peer not in self.dialled
        }
        self.trouble = dict.fromkeys(mesh.peers, "it has not dialled in")

    def handler(self) -> grpc.GenericRpcHandler:
        # No serialisers: frames travel as the bytes that `frames.encode` made.
        link: Any = grpc.stream_stream_rpc_method_handler(self._admit)
        return grpc.method_handlers_generic_handler(SERVICE, {"Link": link})

    async def dial(self, peer: int) -> None:
        """For ever. Each try has a new channel, so no stale DNS answer or backoff is kept."""
        name, pause = self._mesh.peers[peer], FIRST_PAUSE
        while True:
            self.trouble[peer] = f"it has no address, and no {self._folder.node(name).card} exists"
            if address := self._address(name):
                self.trouble[peer] = f"{address} does not answer"
                if await self._dial_once(peer, address):
                    pause = FIRST_PAUSE
            await asyncio.sleep(pause)
            pause = min(pause * 1.2, LONGEST_PAUSE)

    def _address(self, name: str) -> str | None:
        address = self._plan.run.topology.nodes[name].address
        return address or (read_json(self._folder.node(name).card) or {}).get("address")

    async def _dial_once(self, peer: int, address: str) -> bool:
        name = self._mesh.peers[peer]
        async with open_channel(address, name, self._guard.credentials, self._silence) as channel:
            call: Any = channel.stream_stream(f"/{SERVICE}/Link")()
            try:
                async with asyncio.timeout(self._silence):
                    await self._greet(call, name)
                    frame = await _read_hello(call)
                if doubt := self._guard.doubt_token(frame.hello.token):
                    raise Refused(doubt)
                self._require_same_run(peer, frame.hello)
            except (*BROKEN, Refused, BadFrame, TimeoutError) as error:
                cause = await call.details() if call.done() and not call.cancelled() else error
                self.trouble[peer] = f"{address} gave: {cause or str(error) or 'no answer'}"
                return False
            await self._mesh.hold(peer, call, frame.epoch)
            return True

    async def _admit(self, _requests: Any, context: Any) -> None:
        try:
            async with asyncio.timeout(self._silence):
                frame = await _read_hello(context)
            sender = frame.hello.sender[:64]
            if sender not in self._admitted:
                raise Refused(f"{sender!r} is not a neighbour that dials {self._name}")
            if doubt := self._guard.doubt(context, sender, frame.hello.token):
                self.trouble[self._admitted[sender]] = f"it was turned away: {doubt}"
                raise Refused(doubt)
            await self._greet(context, sender)
            self._require_same_run(self._admitted[sender], frame.hello)
        except (*BROKEN, Refused, BadFrame, TimeoutError) as error:
            cause = str(error) or "it sent no hello"
            log_refusal(context.peer(), cause)
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, cause)
        await self._mesh.hold(self._admitted[sender], context, frame.epoch)

    async def _greet(self, stream: Stream, name: str) -> None:
        hello = Hello(
            version=WIRE_VERSION,
            sender=self._name,
            recipient=name,
            identity=json.dumps(self._identity),
            token="" if self._guard.credentials else self._folder.node(name).read_token(),
        )
        await stream.write(Frame(epoch=self._mesh.epoch.number, hello=hello).SerializeToString())

    def _require_same_run(self, peer: int, hello: Hello) -> None:
        name = self._mesh.peers[peer]
        if (hello.sender, hello.recipient) != (name, self._name):
            raise Refused(f"{hello.sender[:64]!r} wanted {hello.recipient[:64]!r}; check addresses")
        try:
            theirs = {**json.loads(hello.identity), "the wire version": hello.version}
        except (ValueError, TypeError, RecursionError):
            raise BadFrame("an identity that is not JSON") from None
        ours = {"the wire version": WIRE_VERSION, **self._identity}
        if change := difference(ours, f"at {self._name}", theirs, f"at {name}"):
            # A stray process of another run must not end one that is under way.
            if peer not in self._mesh.ever_linked:
                self._fail(InputError(f"{change}; give every node the same files and dsbo"))
            self.trouble[peer] = change
            raise Refused(change)


async def _read_hello(stream: Stream) -> Frame:
    raw = await stream.read()
    if not isinstance(raw, bytes) or not (frame := parse(raw)[0]).HasField("hello"):
        raise BadFrame("it sent no hello")
    return frame
