"""A tunnel carries one TCP connection through a hub, as the segments of two gRPC calls.

What it carries is an ordinary connection to the callee's own server. So TLS and every check of a
caller hold from site to site, and a hub can neither read nor change anything.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from dsbo_node.net.gen import hub_pb2
from dsbo_node.net.link import STREAM_ERRORS

HUB_SERVICE = hub_pb2.DESCRIPTOR.services_by_name["Hub"].full_name
CALLER_KEY = "dsbo-caller"
CALLEE_KEY = "dsbo-callee"
SEGMENT_BYTES = 2**19


async def pump(call: Any, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Copy bytes both ways between a call to a hub and a local connection, until either ends."""

    async def send() -> None:
        with suppress(*STREAM_ERRORS):
            with suppress(OSError):
                while data := await reader.read(SEGMENT_BYTES):
                    await call.write(hub_pb2.Segment(data=data).SerializeToString())
            await call.done_writing()

    sender = asyncio.create_task(send())
    try:
        with suppress(*STREAM_ERRORS, OSError):
            while isinstance(raw := await call.read(), bytes) and not writer.is_closing():
                writer.write(hub_pb2.Segment.FromString(raw).data)
                await writer.drain()
    finally:
        sender.cancel()
        writer.close()
        call.cancel()


@asynccontextmanager
async def serve_on_loopback(call: Any) -> AsyncIterator[str]:
    """Yield an address on loopback, whose first connection goes through the call's tunnel."""
    pumps: list[asyncio.Task[None]] = []

    def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if pumps:
            writer.close()
        else:
            pumps.append(asyncio.create_task(pump(call, reader, writer)))

    server = await asyncio.start_server(connect, "127.0.0.1", 0, limit=SEGMENT_BYTES)
    try:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
        for task in pumps:
            task.cancel()
