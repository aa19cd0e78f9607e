"""This is a site's standing connection to a hub, over which other sites' tunnels arrive."""

import asyncio
from contextlib import suppress
from typing import Any

import grpc
import structlog

from dsbo_node.config.addresses import split_address
from dsbo_node.net.channels import Dialler, NoAddressError
from dsbo_node.net.gen.hub_pb2 import Departure
from dsbo_node.net.link import STREAM_ERRORS
from dsbo_node.net.redialling import RedialTimer
from dsbo_node.net.tunnels import HUB_SERVICE, SEGMENT_BYTES, pump

WAITING_CALLS = 4  # So many tunnels can be opened within one round trip.
LEAVE_TIMEOUT = 2.0  # seconds

log = structlog.get_logger()


class HubClient:
    """A client keeps calls waiting at one hub, and joins each tunnel to the site's own server."""

    def __init__(self, dialler: Dialler, hub: str) -> None:
        self._dialler = dialler
        self._hub = hub
        self._channel: grpc.aio.Channel | None = None  # This is set while the hub admits us.
        self._timer = RedialTimer(dialler.plan.run.silence_timeout)

    async def keep_accepting(self, own_address: str) -> None:
        """Stay connected to the hub, until this task is cancelled."""
        last_cause = None
        while True:
            cause = "it has closed the connection"
            try:
                await self._accept_tunnels(own_address)
            except* grpc.aio.AioRpcError as errors:
                first: Any = errors.exceptions[0]
                cause = first.details()
            except* (*STREAM_ERRORS, NoAddressError, OSError) as errors:
                cause = str(errors.exceptions[0]) or cause
            if self._channel:
                self._channel, last_cause = None, None
                self._timer.reset()
            if cause != last_cause:
                log.info("no hub", hub=self._hub, cause=cause)
            last_cause = cause
            await self._timer.wait()

    async def _accept_tunnels(self, own_address: str) -> None:
        address = self._dialler.find_address(self._hub)
        async with self._dialler.dial(self._hub, address) as channel, asyncio.TaskGroup() as tasks:

            async def keep_one_waiting() -> None:
                while True:
                    call = await self._wait_for_tunnel(channel)
                    own = await asyncio.open_connection(
                        *split_address(own_address), limit=SEGMENT_BYTES
                    )
                    tasks.create_task(pump(call, *own))

            for _ in range(WAITING_CALLS):
                tasks.create_task(keep_one_waiting())

    async def _wait_for_tunnel(self, channel: grpc.aio.Channel) -> Any:
        metadata = self._dialler.describe_caller(self._hub)
        call: Any = channel.stream_stream(f"/{HUB_SERVICE}/Accept")(metadata=metadata)
        await call.wait_for_connection()
        if not (self._channel or call.done()):
            self._channel = channel
            log.info("connected", hub=self._hub)
        if not isinstance(await call.read(), bytes):
            raise ConnectionResetError
        return call

    async def leave(self, has_failed: bool) -> None:
        """Tell the hub that the run has ended here, so that it can exit too."""
        if self._channel:
            leave: Any = self._channel.unary_unary(f"/{HUB_SERVICE}/Leave")
            request = Departure(has_failed=has_failed).SerializeToString()
            metadata = self._dialler.describe_caller(self._hub)
            with suppress(*STREAM_ERRORS):
                await leave(request, metadata=metadata, timeout=LEAVE_TIMEOUT)
