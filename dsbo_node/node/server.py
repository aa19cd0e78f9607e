"""This is the gRPC server of a site or a hub, and the file by which others find it."""

import os
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import grpc
import structlog
from grpc_health.v1 import health, health_pb2_grpc

from dsbo_node.common.errors import InputError
from dsbo_node.files.durable_storage import write_atomically, write_json
from dsbo_node.net.channels import to_local_address
from dsbo_node.net.grpc_options import server_options
from dsbo_node.net.security import Authenticator, TlsCredentials
from dsbo_node.net.tokens import UserSecret, uses_user_secret
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import NodeFolder

log = structlog.get_logger()


class NodeServer:
    """A server listens on its node's port, and has the `authenticator` for those who call.

    Attributes:
        local_address: Where this machine reaches the server, once it has started.
    """

    def __init__(self, plan: Plan, name: str, folder: NodeFolder, has_launcher: bool) -> None:
        self._plan = plan
        self._name = name
        self._folder = folder
        self._settings = plan.run.topology.get_node(name)
        self.authenticator = self._make_authenticator(has_launcher)
        self.local_address = ""

    def _make_authenticator(self, has_launcher: bool) -> Authenticator:
        run = self._plan.run
        if run.tls:
            return Authenticator(TlsCredentials.read(run.tls, self._name))
        # Without addresses, or under a launcher, all nodes share the run directory.
        shares_folder = has_launcher or not run.topology.has_addresses
        run_token = secrets.token_hex(16) if shares_folder else ""
        write_atomically(self._folder.token, run_token.encode(), mode=0o600)
        user_secret = None
        if not shares_folder and uses_user_secret(self._plan):
            user_secret = UserSecret(self._plan, self._name)
        return Authenticator(credentials=None, run_token=run_token, user_secret=user_secret)

    async def start(
        self, services: Sequence[grpc.GenericRpcHandler], about: Mapping[str, Any]
    ) -> None:
        """Listen, and write `node.json` with what else there is to say `about` the node."""
        # gRPC shuts down a server that is garbage-collected, so this one is kept in an attribute.
        self._server = grpc.aio.server(options=server_options(self._plan.run.silence_timeout))
        self._server.add_generic_rpc_handlers(services)
        health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), self._server)
        settings = self._settings
        listen = f"{settings.bind_address.rpartition(':')[0]}:{self._bind_port()}"
        if self.authenticator.user_secret:
            self.authenticator.user_secret.accept_from_now_on()
        await self._server.start()

        self.local_address = to_local_address(listen)
        address = settings.address if settings.address and settings.inbound else listen
        card = {"name": self._name, "pid": os.getpid(), "address": address, "listen": listen}
        write_json(self._folder.card, card | dict(about))
        if settings.inbound:
            log.info("listening", address=listen)
        else:
            log.info("dialling out only", status_address=listen)

    def _bind_port(self) -> int:
        bind, credentials = self._settings.bind_address, self.authenticator.credentials
        try:
            if credentials:
                return self._server.add_secure_port(bind, credentials.for_server())
            return self._server.add_insecure_port(bind)
        except RuntimeError:
            raise InputError(
                f"{self._plan.source}: topology.nodes.{self._name}.address: cannot listen on "
                f"{bind}; the port is taken, needs special rights, or the address is not this "
                f"machine's. If {self._name} is not running already, choose another port"
            ) from None

    def show_life(self) -> None:
        """Touch `node.json`, whose time the probe in `dsbo_node.health` reads."""
        with suppress(OSError):
            os.utime(self._folder.card)
