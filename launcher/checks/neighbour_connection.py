"""This module checks that a site can reach a node that it dials, and that the right one answers."""

import asyncio
import base64
import http.client
import socket
from contextlib import closing
from urllib.parse import unquote, urlsplit

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from dsbo_node.common.errors import RunError
from dsbo_node.config.addresses import split_address
from dsbo_node.net.channels import Dialler
from dsbo_node.net.proxies import resolve_proxy

TIMEOUT = 5.0  # This is in seconds.


class NotUpYetError(Exception):
    """Nothing answers at a node's address, which is how it should be before that node starts."""


def check_connection(dialler: Dialler, name: str) -> str:
    """Dial the site or hub `name` as a node would, and say how far the test got.

    The dialler has no credentials without TLS, and also if the site's could not be read.
    """
    address = dialler.plan.run.topology.get_node(name).address
    if not address:
        return "it has no address, and is found through the run directory"
    proxy_url = resolve_proxy(dialler.proxy, address)
    if proxy_url:
        _require_tunnel(proxy_url, address, name)
    else:
        _require_open_port(address, name)
    if dialler.plan.run.tls and not dialler.credentials:
        return f"{address} is reachable; TLS was not tried"
    asyncio.run(_call_health_service(dialler, address, name))
    return f"{address} answers through the proxy" if proxy_url else f"{address} answers"


def _require_open_port(address: str, name: str) -> None:
    """Connect by plain TCP, whose errors tell apart causes that gRPC's do not."""
    host, port = split_address(address)
    try:
        socket.create_connection((host, port), TIMEOUT).close()
    except socket.gaierror:
        raise NotUpYetError(f"the name {host} does not resolve; check the address or DNS") from None
    except ConnectionRefusedError:
        raise NotUpYetError(f"{address} refuses; if {name} is running, check its port") from None
    except OSError as error:
        cause = error.strerror or "no answer"
        raise NotUpYetError(
            f"{address}: {cause}; if {name} is running, open TCP {port} on the way"
        ) from None


def _require_tunnel(proxy_url: str, address: str, name: str) -> None:
    """Ask the proxy for a connection, to tell its own refusal from a node that is not there."""
    proxy, headers = urlsplit(proxy_url), {}
    if proxy.username:
        login = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(login).decode()}"
    proxy_address = proxy.netloc.rpartition("@")[2]
    with closing(http.client.HTTPConnection(proxy_address, timeout=TIMEOUT)) as connection:
        try:
            connection.connect()
        except OSError as error:
            cause = error.strerror or "no answer"
            raise RunError(f"the proxy {proxy_address} gives: {cause}; check `proxy`") from None
        try:
            connection.request("CONNECT", address, headers=headers | {"Host": address})
            reply = connection.getresponse()
            status, answer = reply.status, f"{reply.status} {reply.reason}"
        except (OSError, http.client.HTTPException):
            status, answer = http.HTTPStatus.GATEWAY_TIMEOUT, "no answer"
    if status >= http.HTTPStatus.INTERNAL_SERVER_ERROR:
        raise NotUpYetError(
            f"the proxy cannot reach {address} ({answer}); if {name} is running, check its port"
        )
    if status >= http.HTTPStatus.MULTIPLE_CHOICES:
        raise RunError(f"the proxy refuses {address} ({answer}); ask its owner to allow that")


async def _call_health_service(dialler: Dialler, address: str, name: str) -> None:
    async with dialler.dial(name, address) as channel:
        try:
            stub = health_pb2_grpc.HealthStub(channel)
            await stub.Check(health_pb2.HealthCheckRequest(), timeout=TIMEOUT)
        except grpc.aio.AioRpcError as error:
            raise RunError(
                f"{address} is there, but is not {name} under our authority ({error.details()})"
            ) from None
