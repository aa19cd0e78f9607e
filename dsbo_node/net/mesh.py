"""A node's links and its epoch. Runs on the event loop, except where a method says otherwise."""

import asyncio
import threading
import time
from collections.abc import Iterable
from functools import partial
from typing import Protocol

import structlog

from dsbo_node.net.epoch import Epoch
from dsbo_node.net.frames import BadFrame, parse
from dsbo_node.net.gen.mixing_pb2 import Frame, Goodbye, Stop
from dsbo_node.net.link import Link, Stream

log = structlog.get_logger()


class Listener(Protocol):
    def heard_stop(self) -> None: ...

    def heard_goodbye(self, goodbye: Goodbye) -> None: ...

    def heard_nonsense(self, peer: int, error: BadFrame) -> None: ...


class Mesh:
    """Any change of a link starts a new epoch, and the highest epoch spreads to every node.

    So within an epoch every message arrives once and in order, and none is ever sent again.
    """

    def __init__(self, peers: dict[int, str], listener: Listener) -> None:
        self.peers, self._listener = peers, listener
        self.epoch = Epoch(0, list(peers))
        self.down_since = dict.fromkeys(peers, time.monotonic())
        self.ever_linked: set[int] = set()
        self._links: dict[int, Link] = {}
        self._loop = asyncio.get_running_loop()
        self._changed = threading.Condition()
        self._usable = None if peers else self.epoch
        self._standing: list[bytes] = []  # what a neighbour who links later must hear too
        self._leaving = False

    def usable_epoch(self) -> Epoch:
        """For the engine's thread: blocks until every link is up. The node watches the deadline."""
        with self._changed:
            while not self._usable:
                self._changed.wait()
            return self._usable

    def send(self, epoch: Epoch, messages: list[tuple[int, list[bytes], float]]) -> None:
        """For the engine's thread: peer, frames, and the time before which to hold them."""
        self._loop.call_soon_threadsafe(self._post, epoch, messages)

    async def hold(self, peer: int, stream: Stream, their_epoch: int) -> None:
        """Use a stream whose handshake is done, until it ends."""
        if peer in self._links:
            self._links[peer].drop()
        link = self._links[peer] = Link(stream, partial(self._deliver, peer))
        self.down_since.pop(peer, None)
        self.ever_linked.add(peer)
        log.info("linked", peer=self.peers[peer])
        self._advance(max(self.epoch.number, their_epoch) + 1)
        if self._leaving:
            link.post(self._standing)
        try:
            await link.hold()
        except BadFrame as error:
            self._listener.heard_nonsense(peer, error)
        finally:
            if self._links.get(peer) is link:
                del self._links[peer]
                self.down_since[peer] = time.monotonic()
                if not self._leaving:
                    log.warning("link lost", peer=self.peers[peer])
                self._advance(self.epoch.number + 1)

    def spread_stop(self) -> None:
        self._announce(Frame(stop=Stop()))

    async def leave(self, goodbye: Goodbye, patience: float) -> None:
        """Say goodbye, also to neighbours that first link within `patience` seconds."""
        self._leaving = True
        self._retire(self._links.values())
        self._announce(Frame(goodbye=goodbye))
        deadline = time.monotonic() + patience
        while self.ever_linked != self.peers.keys() and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        if self._links:
            partings = [asyncio.create_task(link.parted()) for link in self._links.values()]
            await asyncio.wait(partings, timeout=2)

    def _announce(self, frame: Frame) -> None:
        self._standing.append(frame.SerializeToString())
        for link in self._links.values():
            link.post(self._standing[-1:])

    def _post(self, epoch: Epoch, messages: list[tuple[int, list[bytes], float]]) -> None:
        if not epoch.abandoned:
            for peer, frames, due in messages:
                self._links[peer].post(frames, due)

    def _retire(self, links: Iterable[Link]) -> None:
        with self._changed:
            self._usable = None
        self.epoch.abandon()
        for link in links:
            link.discard_unsent()

    def _advance(self, number: int) -> None:
        if self._leaving:
            return
        self._retire(self._links.values())
        self.epoch = Epoch(number, list(self.peers))
        for link in self._links.values():
            link.post([Frame(epoch=number).SerializeToString(), *self._standing])
        if not self.down_since:
            with self._changed:
                self._usable = self.epoch
                self._changed.notify()

    async def _deliver(self, peer: int, raw: bytes) -> None:
        frame, data = parse(raw)
        if frame.epoch > self.epoch.number:
            self._advance(frame.epoch)
        epoch = self.epoch
        match frame.WhichOneof("body"):
            case "chunk" if frame.epoch == epoch.number and not epoch.abandoned:
                epoch.inboxes[peer].put((frame.chunk, data), len(raw))
                while epoch.is_full(peer):  # not reading makes gRPC hold the sender back
                    await asyncio.sleep(0.005)
            case "stop":
                self._listener.heard_stop()
            case "goodbye":
                self._links[peer].heard_goodbye.set()
                self._listener.heard_goodbye(frame.goodbye)
            case "hello":
                raise BadFrame("a second hello")
