"""A link is one live gRPC stream to a neighbour."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any, Protocol

import grpc

from dsbo_node.net.gen.mixing_pb2 import Frame

PING = Frame(ping=True).SerializeToString()
PONG = Frame(pong=True).SerializeToString()
_HEARTBEAT = Frame().SerializeToString()

# gRPC reports a broken stream in all of these ways.
STREAM_ERRORS = (grpc.RpcError, grpc.aio.BaseError, asyncio.InvalidStateError)


class Stream(Protocol):
    """A stream is either end of a two-way gRPC call: the client's call or the server's context."""

    async def read(self) -> Any: ...

    async def write(self, message: bytes, /) -> None: ...


class Link:
    """A link writes queued frames to a neighbour, and passes each that arrives to `deliver`.

    gRPC allows only one writer for a stream, and cancelling a read ends the call. So one task does
    all the writing, and another does all the reading.

    Attributes:
        instance: The random name of the process at the other end.
        last_heard_at: When the last frame arrived, by `time.monotonic`.
    """

    def __init__(
        self, stream: Stream, deliver: Callable[[bytes], Awaitable[None]], instance: str
    ) -> None:
        self.instance = instance
        self.last_heard_at = time.monotonic()
        self.goodbye_received = asyncio.Event()
        self.pong_received = asyncio.Event()
        self._stream = stream
        self._deliver = deliver
        self._last_heartbeat_at = self.last_heard_at
        self._outbox: asyncio.Queue[tuple[bytes, float]] = asyncio.Queue()
        self._writer = asyncio.create_task(self._write_frames())
        self._reader = asyncio.create_task(self._read_frames())

    def send(self, frames: Iterable[bytes], not_before: float = 0.0) -> None:
        """Queue frames, which are written no earlier than `not_before` by `time.monotonic`."""
        for frame in frames:
            self._outbox.put_nowait((frame, not_before))

    def send_heartbeat(self, interval: float) -> None:
        """Send an empty frame if nothing is queued and the last one is `interval` seconds old.

        A neighbour that is sending us much data then hears something, so its gRPC sends no
        keepalive ping. That ping would queue behind the data, and would time out on a slow link.
        """
        if self._outbox.empty() and time.monotonic() > self._last_heartbeat_at + interval:
            self._last_heartbeat_at = time.monotonic()
            self.send([_HEARTBEAT])

    async def ping(self) -> bool:
        """Return True once the other end answers, or False once the stream ends."""
        self.pong_received.clear()
        self.send([PING])
        return await self._wait_while_open(self.pong_received.wait())

    def discard_unsent(self) -> None:
        while not self._outbox.empty():
            self._outbox.get_nowait()
            self._outbox.task_done()

    async def wait_closed(self) -> None:
        """Wait until the stream ends or is closed. This raises what `deliver` has raised."""
        try:
            await asyncio.wait([self._reader])
            if not self._reader.cancelled():
                self._reader.result()
        finally:
            self.close()

    def close(self) -> None:
        self._reader.cancel()
        self._writer.cancel()

    async def wait_for_goodbye(self) -> None:
        """Wait until our frames are out and the neighbour has said goodbye too, or is gone."""
        if await self._wait_while_open(self._outbox.join()):
            await self._wait_while_open(self.goodbye_received.wait())

    async def _wait_while_open(self, work: Coroutine[Any, Any, Any]) -> bool:
        """Wait for `work` or for the end of the stream, and return whether that is still open."""
        task = asyncio.create_task(work)
        try:
            await asyncio.wait([task, self._reader], return_when=asyncio.FIRST_COMPLETED)
            return not self._reader.done()
        finally:
            task.cancel()

    async def _write_frames(self) -> None:
        # A failed write does not close the link, since the reader may still find a goodbye.
        with suppress(*STREAM_ERRORS):
            while True:
                frame, not_before = await self._outbox.get()
                if not_before:
                    await asyncio.sleep(not_before - time.monotonic())
                await self._stream.write(frame)
                self._outbox.task_done()

    async def _read_frames(self) -> None:
        with suppress(*STREAM_ERRORS):
            while isinstance(raw := await self._stream.read(), bytes):
                self.last_heard_at = time.monotonic()
                await self._deliver(raw)
