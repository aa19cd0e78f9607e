"""Real TCP through relays that delay and throttle it, so it needs neither root nor netem."""

import asyncio
import multiprocessing
import re
import socket
import time
from contextlib import contextmanager, suppress
from datetime import datetime

import uvloop

LATENCY, RATE = 0.05, 100e6 / 8  # one way, in seconds; bytes a second in each direction of a link


async def _pump(reader, writer, sent):
    on_the_way, free_at = asyncio.Queue(), 0.0

    async def deliver():
        while item := await on_the_way.get():
            await asyncio.sleep(item[0] - time.monotonic())
            writer.write(item[1])
        writer.close()

    delivery = asyncio.create_task(deliver())
    with suppress(OSError):
        while data := await reader.read(2**16):
            if sent is not None:
                sent.value += len(data)
            free_at = max(free_at, time.monotonic()) + len(data) / RATE
            on_the_way.put_nowait((free_at + LATENCY, data))
    on_the_way.put_nowait(None)
    await delivery


async def _relay(listeners, ports, sent):
    async def serve(listener, port):
        async def connect(reader, writer):
            try:
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            except OSError:
                return writer.close()
            await asyncio.gather(_pump(reader, far_writer, sent), _pump(far_reader, writer, sent))
            return None

        await (await asyncio.start_server(connect, sock=listener)).serve_forever()

    await asyncio.gather(*map(serve, listeners, ports))


@contextmanager
def slow_nodes(count, sent=None):
    """Yield the `nodes` of a topology, each reached through a relay.

    The relays add the bytes that they pass to `sent`, which is a `multiprocessing.Value`.
    """
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(2 * count)]
    outer, inner = ([each.getsockname()[1] for each in sockets[half::2]] for half in range(2))
    for each in sockets[1::2]:
        each.close()
    relays = multiprocessing.get_context("fork").Process(
        target=lambda: uvloop.run(_relay(sockets[::2], inner, sent)), daemon=True
    )
    relays.start()
    try:
        yield {
            f"node-{index}": {"address": f"127.0.0.1:{address}", "listen": f"127.0.0.1:{listen}"}
            for index, (address, listen) in enumerate(zip(outer, inner, strict=True))
        }
    finally:
        relays.kill()


def find_last_time(folder, event):
    """Return when the last node logged this event."""
    lines = "".join(log.read_text() for log in folder.path.glob("nodes/*/private/node.log"))
    stamps = re.findall(rf"timestamp=(\S+) level=info event={event}\b", lines)
    return max(map(datetime.fromisoformat, stamps)).timestamp()


def find_ready_time(folder):
    """Return when all nodes were linked and had read their files."""
    return max(find_last_time(folder, "linked"), find_last_time(folder, "loaded"))
