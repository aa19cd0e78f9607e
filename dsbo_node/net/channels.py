"""This module opens the client's side of a connection to a node, for neighbours and operators."""

import asyncio

import grpc

from dsbo_node.config.addresses import split_address
from dsbo_node.net.grpc_options import channel_options
from dsbo_node.net.security import TlsCredentials


def open_channel(
    address: str,
    name: str,
    credentials: TlsCredentials | None,
    silence: float,
    proxy: str | None = None,
) -> grpc.aio.Channel:
    """Open a gRPC channel. Under TLS the server must prove that it is `name`, at any address."""
    options = channel_options(silence, proxy)
    target = f"dns:///{address}"  # Otherwise a host called "unix" would be taken for a scheme.
    if credentials is None:
        return grpc.aio.insecure_channel(target, options)
    options.append(("grpc.ssl_target_name_override", name))
    return grpc.aio.secure_channel(target, credentials.for_client(), options)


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
