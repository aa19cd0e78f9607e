"""This module checks that a site can reach a neighbour, and that the right node answers there."""

import asyncio
import socket

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from dsbo_node.common.errors import RunError
from dsbo_node.config.addresses import split_address
from dsbo_node.net.channels import open_channel
from dsbo_node.net.connector import is_dialler
from dsbo_node.net.security import TlsCredentials
from dsbo_node.planning.plan import Plan

TIMEOUT = 5.0  # This is in seconds.


def check_connection(plan: Plan, agent: int, peer: int, credentials: TlsCredentials | None) -> str:
    """Dial `peer` as the node of `agent` would, and say how far the test got.

    `credentials` is None without TLS, and also if the site's certificate could not be read.
    """
    nodes = plan.run.topology.nodes
    name = plan.graph.names[peer]
    address = nodes[name].address
    if not is_dialler(plan, agent, peer):
        return f"not tested here, because {name} dials; run this check there while this node runs"
    if not address:
        return "it has no address, and is found through the run directory"
    if proxy := nodes[plan.graph.names[agent]].proxy:
        asyncio.run(_call_health_service(address, name, credentials, proxy))
        return f"{address} answers through the proxy"
    _require_open_port(address, name)
    if plan.run.tls and not credentials:
        return f"{address} is reachable; TLS was not tried"
    asyncio.run(_call_health_service(address, name, credentials))
    return f"{address} answers"


def _require_open_port(address: str, name: str) -> None:
    """Connect by plain TCP, whose errors tell apart causes that gRPC's do not."""
    host, port = split_address(address)
    try:
        socket.create_connection((host, port), TIMEOUT).close()
    except socket.gaierror:
        raise RunError(f"the name {host} does not resolve; fix the address or DNS") from None
    except ConnectionRefusedError:
        raise RunError(f"{address} refuses; start {name}, or check its port") from None
    except OSError as error:
        raise RunError(
            f"{address}: {error.strerror or 'no answer'}; open TCP {port} on the way"
        ) from None


async def _call_health_service(
    address: str, name: str, credentials: TlsCredentials | None, proxy: str | None = None
) -> None:
    async with open_channel(address, name, credentials, 3 * TIMEOUT, proxy) as channel:
        try:
            stub = health_pb2_grpc.HealthStub(channel)
            await stub.Check(health_pb2.HealthCheckRequest(), timeout=TIMEOUT)
        except grpc.aio.AioRpcError as error:
            finding = "cannot be reached through the proxy, or" if proxy else "is there, but"
            raise RunError(
                f"{address} {finding} is not {name} under our authority ({error.details()})"
            ) from None
