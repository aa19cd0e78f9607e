"""This module opens the client's side of a connection to a node, for neighbours and operators."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import grpc

from dsbo_node.config.addresses import split_address
from dsbo_node.files.durable_storage import read_json
from dsbo_node.net.grpc_options import channel_options
from dsbo_node.net.proxies import resolve_proxy
from dsbo_node.net.security import TlsCredentials
from dsbo_node.net.tokens import Tokens
from dsbo_node.net.tunnels import CALLEE_KEY, CALLER_KEY, HUB_SERVICE, serve_on_loopback
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder

_SETTLED_STATES = (grpc.ChannelConnectivity.READY, grpc.ChannelConnectivity.TRANSIENT_FAILURE)


class NoAddressError(Exception):
    """Neither the run file nor the run directory says where a node is."""


def open_channel(
    address: str,
    name: str,
    credentials: TlsCredentials | None,
    silence: float,
    proxy_url: str | None = None,
) -> grpc.aio.Channel:
    """Open a gRPC channel. Under TLS the server must prove that it is `name`, at any address."""
    options = channel_options(silence, proxy_url)
    target = f"dns:///{address}"  # Otherwise a host called "unix" would be taken for a scheme.
    if credentials is None:
        return grpc.aio.insecure_channel(target, options)
    options.append(("grpc.ssl_target_name_override", name))
    return grpc.aio.secure_channel(target, credentials.for_client(), options)


@dataclass(frozen=True)
class Dialler:
    """A dialler reaches the nodes of one run, directly or through a hub.

    Each channel is new, so that it inherits no stale DNS answer and no backoff.

    Attributes:
        caller: The site or the operator that dials.
        proxy: The setting `proxy` of that site.
    """

    plan: Plan
    folder: RunFolder
    caller: str
    credentials: TlsCredentials | None
    proxy: str | None = None

    def find_address(self, name: str) -> str:
        """Return a node's address in the run file, or else the one in its `node.json`."""
        card = self.folder.node(name).card
        address = self.plan.run.topology.get_node(name).address
        if address := address or (read_json(card) or {}).get("address"):
            return str(address)
        raise NoAddressError(f"{name} has no address, and no {card} exists")

    @asynccontextmanager
    async def dial(self, name: str, address: str) -> AsyncIterator[grpc.aio.Channel]:
        """Yield a channel to a site or a hub.

        Under TLS this asks for the node's name. An ingress may know only the host's name, so if
        that fails it asks for this, provided that no other node has the same.
        """
        proxy_url = resolve_proxy(self.proxy, address)
        silence = self.plan.run.silence_timeout
        host_name = self.plan.run.topology.find_own_host_name(name) if self.credentials else None
        async with open_channel(address, name, self.credentials, silence, proxy_url) as channel:
            if not host_name or await is_connected(channel):
                yield channel
                return
        async with open_channel(
            address, host_name, self.credentials, silence, proxy_url
        ) as channel:
            yield channel

    @asynccontextmanager
    async def dial_through(self, hub: str, name: str) -> AsyncIterator[grpc.aio.Channel]:
        """Yield a channel to a site, or raise the hub's `AioRpcError` if there is no tunnel."""
        async with self.dial(hub, self.find_address(hub)) as to_hub:
            metadata = [*self.describe_caller(hub), (CALLEE_KEY, name)]
            call: Any = to_hub.stream_stream(f"/{HUB_SERVICE}/Connect")(metadata=metadata)
            await call.read()
            silence = self.plan.run.silence_timeout
            async with (
                serve_on_loopback(call) as address,
                open_channel(address, name, self.credentials, silence) as channel,
            ):
                yield channel

    def describe_caller(self, hub: str) -> list[tuple[str, str]]:
        """Return the metadata that a hub asks of every call."""
        tokens = Tokens.for_recipient(self.plan, self.folder, hub)
        return [(CALLER_KEY, self.caller), *tokens.to_metadata()]


async def is_connected(channel: grpc.aio.Channel) -> bool:
    """Wait until a channel's attempt to connect is over, and say whether it has succeeded."""
    while (state := channel.get_state(try_to_connect=True)) not in _SETTLED_STATES:
        await channel.wait_for_state_change(state)
    return state == grpc.ChannelConnectivity.READY


def to_local_address(listen: str) -> str:
    """Return the address at which this machine reaches a server that is bound to `listen`."""
    return re.sub(r"^(\[::\]|0\.0\.0\.0):", "127.0.0.1:", listen)


async def accepts_connections(address: str, timeout: float) -> bool:
    """Return whether a plain TCP connection to this address succeeds."""
    host, port = split_address(address)
    try:
        async with asyncio.timeout(timeout):
            _, writer = await asyncio.open_connection(host, port)
    except OSError:
        return False
    writer.close()
    return True
