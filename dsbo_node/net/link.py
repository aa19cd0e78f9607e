"""One live stream to a neighbour."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any, Protocol

import grpc


class Stream(Protocol):
    """A client's call or a server's context."""

    async def read(self) -> Any: ...

    async def write(self, message: bytes, /) -> None: ...


# gRPC reports a broken stream in all of these ways.
BROKEN = (grpc.RpcError, grpc.aio.BaseError, asyncio.InvalidStateError)


class Link:
    """gRPC allows one writer for a stream, and cancelling a read kills it: hence a task each."""

    def __init__(self, stream: Stream, deliver: Callable[[bytes], Awaitable[None]]) -> None:
        self._stream, self._deliver = stream, deliver
        self._outbox: asyncio.Queue[tuple[bytes, float]] = asyncio.Queue()
        self._writer = asyncio.create_task(self._write())
        self._reader = asyncio.create_task(self._read())
        self.heard_goodbye = asyncio.Event()

    def post(self, frames: Iterable[bytes], due: float = 0.0) -> None:
        for frame in frames:
            self._outbox.put_nowait((frame, due))

    def discard_unsent(self) -> None:
        while not self._outbox.empty():
            self._outbox.get_nowait()
            self._outbox.task_done()

    async def hold(self) -> None:
        """Until the stream ends or is dropped. Raises BadFrame."""
        try:
            await asyncio.wait([self._reader])
            if not self._reader.cancelled():
                self._reader.result()
        finally:
            self.drop()

    def drop(self) -> None:
        self._reader.cancel()
        self._writer.cancel()

    async def parted(self) -> None:
        """Until our frames are out and the neighbour has said goodbye too, or is gone."""

        async def both_ways() -> None:
            await self._outbox.join()
            await self.heard_goodbye.wait()

        parting = asyncio.create_task(both_ways())
        await asyncio.wait([parting, self._reader], return_when=asyncio.FIRST_COMPLETED)

    async def _write(self) -> None:
        with suppress(*BROKEN):  # the reader may still have a goodbye to find
            while True:
                frame, due = await self._outbox.get()
                if due:
                    await asyncio.sleep(due - time.monotonic())
                await self._stream.write(frame)
                self._outbox.task_done()

    async def _read(self) -> None:
        with suppress(*BROKEN):
            while isinstance(raw := await self._stream.read(), bytes):
                await self._deliver(raw)
