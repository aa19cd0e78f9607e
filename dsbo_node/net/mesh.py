"""The mesh holds all of a node's links, and the epoch that it is in.

Any change of a link begins a new epoch, with a higher number than either end has seen. Every frame
carries its sender's epoch, so the highest one spreads to all nodes, and frames of earlier epochs
are dropped. Within an epoch, every message thus arrives once and in order, and is never resent.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import structlog

from dsbo_node.lifecycle import inputs, time_limits
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.failure import Failure
from dsbo_node.lifecycle.peer_messages import StopNotice
from dsbo_node.net.connection_epoch import ConnectionEpoch
from dsbo_node.net.frames import ProtocolError, parse_frame
from dsbo_node.net.gen.mixing_pb2 import Frame
from dsbo_node.net.lifecycle_frames import decode_goodbye, decode_peer_message, encode_goodbye
from dsbo_node.net.link import PONG, Link, Stream

log = structlog.get_logger()


class OutgoingFrames(NamedTuple):
    """These frames go to one neighbour, no earlier than `not_before` by `time.monotonic`."""

    peer: str
    frames: list[bytes]
    not_before: float = 0.0


class Mesh:
    """This class keeps a node's links, routes the frames that arrive, and begins new epochs.

    It decides nothing about the run, and only tells the lifecycle what happens, through `notify`.
    Its methods run on the event loop unless they say otherwise.
    """

    def __init__(
        self,
        name: str,
        peers: list[str],
        notify: Callable[[inputs.Input], None],
        needs_all_links: bool = True,
    ) -> None:
        self.name = name
        self.peers = peers
        self.epoch = ConnectionEpoch(0, peers)
        self.links: dict[str, Link] = {}
        self._notify = notify
        self._needs_all_links = needs_all_links
        self._ever_linked: set[str] = set()
        self._loop = asyncio.get_running_loop()
        self._usable_epoch = self.epoch if self._has_enough_links else None
        self._usable_epoch_changed = threading.Condition()
        self._goodbye: bytes | None = None  # This is set once the node is leaving.

    def wait_for_usable_epoch(self) -> ConnectionEpoch:
        """Block the engine's thread until the node has the links that it needs."""
        with self._usable_epoch_changed:
            while not self._usable_epoch:
                self._usable_epoch_changed.wait()
            return self._usable_epoch

    def send(self, epoch: ConnectionEpoch, outgoing: list[OutgoingFrames]) -> None:
        """Send frames, unless their epoch has ended by then. Any thread may call this."""
        self._loop.call_soon_threadsafe(self._send_now, epoch, outgoing)

    def end_epoch(self, epoch: ConnectionEpoch) -> None:
        """Begin the epoch after this one, unless it has ended already. Any thread may call this."""

        def begin_next() -> None:
            if not epoch.has_ended:
                self._begin_epoch(epoch.number + 1)

        self._loop.call_soon_threadsafe(begin_next)

    async def run_link(self, peer: str, stream: Stream, their_epoch: int, instance: str) -> None:
        """Use a stream whose handshake is done as the link to a neighbour, until it ends."""
        if peer in self.links:
            self.links[peer].close()
            self._notify(inputs.LinkDown(peer))
        link = Link(stream, partial(self._deliver, peer), instance)
        self.links[peer] = link
        self._ever_linked.add(peer)
        log.info("linked", peer=peer)
        self._notify(inputs.LinkUp(peer))
        self._begin_epoch(max(self.epoch.number, their_epoch) + 1)
        if self._goodbye:
            link.send([self._goodbye])
        try:
            await link.wait_closed()
        except ProtocolError as error:
            failure = Failure.from_error(error.as_run_error(peer), origin=self.name)
            self._notify(inputs.FailureReported(failure))
        finally:
            if self.links.get(peer) is link:  # Otherwise a newer stream has replaced this one.
                del self.links[peer]
                if not self._goodbye:
                    log.warning("link lost", peer=peer)
                self._notify(inputs.LinkDown(peer, time.monotonic() - link.last_heard_at))
                self._begin_epoch(self.epoch.number + 1)

    async def say_goodbye(self, ending: Ending, linger: float) -> None:
        """Tell the neighbours how the run has ended, even those that link in `linger` seconds."""
        self._goodbye = encode_goodbye(ending)
        self._close_epoch()
        for link in self.links.values():
            link.send([self._goodbye])
        deadline = time.monotonic() + linger
        while len(self._ever_linked) < len(self.peers) and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        if waits := [asyncio.create_task(link.wait_for_goodbye()) for link in self.links.values()]:
            await asyncio.wait(waits, timeout=time_limits.GOODBYE_WAIT)

    @property
    def _has_enough_links(self) -> bool:
        return len(self.links) == len(self.peers) or not self._needs_all_links

    def _send_now(self, epoch: ConnectionEpoch, outgoing: list[OutgoingFrames]) -> None:
        if not epoch.has_ended:
            for peer, frames, not_before in outgoing:
                self.links[peer].send(frames, not_before)

    def _close_epoch(self) -> None:
        with self._usable_epoch_changed:
            self._usable_epoch = None
        self.epoch.end()
        for link in self.links.values():
            link.discard_unsent()

    def _begin_epoch(self, number: int) -> None:
        if self._goodbye:
            return
        self._close_epoch()
        self.epoch = ConnectionEpoch(number, self.peers)
        for link in self.links.values():
            link.send([Frame(epoch=number).SerializeToString()])
        self._notify(inputs.ConnectionEpochBegan())
        if self._has_enough_links:
            with self._usable_epoch_changed:
                self._usable_epoch = self.epoch
                self._usable_epoch_changed.notify()

    async def _deliver(self, peer: str, raw: bytes) -> None:
        frame, data = parse_frame(raw)
        if frame.epoch > self.epoch.number:
            self._begin_epoch(frame.epoch)
        epoch = self.epoch
        is_current = frame.epoch == epoch.number and not epoch.has_ended
        match frame.WhichOneof("body"):
            case "chunk":
                if is_current:
                    epoch.inboxes[peer].put((frame.chunk, data), len(raw))
                    # While this link is not read, gRPC's flow control holds the sender back.
                    while epoch.is_inbox_full(peer):
                        await asyncio.sleep(0.005)
            case "ping":
                self.links[peer].send([PONG])
            case "pong":
                self.links[peer].pong_received.set()
            case "goodbye":
                self.links[peer].goodbye_received.set()
                self._notify(inputs.GoodbyeReceived(peer, decode_goodbye(frame.goodbye)))
            case "hello":
                raise ProtocolError("a second hello")
            case _:
                message = decode_peer_message(frame)
                # Only a request to stop still holds after its epoch has ended.
                if message and (is_current or isinstance(message, StopNotice)):
                    self._notify(inputs.MessageReceived(peer, message))
