"""This module assembles one node: its gRPC server, its links, its engine's thread and its clock."""

import asyncio
import os
import secrets
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import grpc
import structlog
from grpc_health.v1 import health, health_pb2_grpc

from dsbo_node.common.errors import InputError
from dsbo_node.engine.job import JobFactory
from dsbo_node.engine.start.numerics import describe_numerics
from dsbo_node.files.durable_storage import read_json, write_atomically, write_json
from dsbo_node.lifecycle import time_limits
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.engine_events import EventSink, combine_sinks
from dsbo_node.lifecycle.inputs import Tick
from dsbo_node.net.connector import LinkConnector
from dsbo_node.net.grpc_options import server_options
from dsbo_node.net.security import Authenticator, TlsCredentials
from dsbo_node.net.tokens import UserSecret, uses_user_secret
from dsbo_node.node.control_service import ControlService
from dsbo_node.node.engine_thread import EngineThread
from dsbo_node.node.finished_run import FinishMarker
from dsbo_node.node.launcher_pipe import LauncherClient, LauncherPipe
from dsbo_node.node.lifecycle_driver import LifecycleDriver
from dsbo_node.node.logs import log_event
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder

log = structlog.get_logger()


class Node:
    """A node connects its parts on the event loop and starts them. Its lifecycle does the rest."""

    def __init__(
        self,
        plan: Plan,
        name: str,
        folder: RunFolder,
        pipe: LauncherPipe | None,
        sink: EventSink | None,
        build_job: JobFactory | None,
    ) -> None:
        self._plan = plan
        self._name = name
        self._own_folder = folder.node(name)
        self._has_launcher = pipe is not None
        self._tasks: list[asyncio.Task[None]] = []

        marker = FinishMarker(self._own_folder.private / "finished.json", plan)
        self.driver = LifecycleDriver(plan, name, marker.read())
        self._authenticator = self._make_authenticator()
        self._connector = LinkConnector(
            plan,
            folder,
            mesh=self.driver.mesh,
            authenticator=self._authenticator,
            notify=self.driver.notify,
            is_refused=self.driver.lifecycle.refuses,
        )
        self._control = ControlService(plan, self._authenticator, self.driver)
        sinks: list[EventSink] = [log_event, self._control.record_event]
        if sink:
            sinks.append(sink)
        if pipe:
            sinks.append(LauncherClient(pipe, plan, self.driver))
        self._engine_thread = EngineThread(
            plan,
            folder,
            marker=marker,
            driver=self.driver,
            sink=combine_sinks(*sinks),
            has_launcher=self._has_launcher,
            build_job=build_job,
            credentials=self._authenticator.credentials,
        )

    async def run(self) -> Ending:
        """Run until the run has ended for this node. Call `leave` next."""
        await self._start_server()
        for peer in self._connector.peers_to_dial:
            self._start_task(self._connector.keep_dialling(peer))
        self._start_task(self._keep_ticking())
        self._engine_thread.start()
        return await self.driver.ending

    async def leave(self, ending: Ending) -> None:
        """Tell the neighbours, and any caller that waits, how the run has ended."""
        linger = 0.0
        # Neighbours that start late must hear of a failure too. A launcher tells them itself.
        if ending.failure and not ending.failure.is_local and not self._has_launcher:
            linger = time_limits.LINGER_AFTER_FAILURE - self.driver.age
        await asyncio.gather(self.driver.mesh.say_goodbye(ending, linger), self._control.flush())

    def _make_authenticator(self) -> Authenticator:
        run = self._plan.run
        if run.tls:
            return Authenticator(TlsCredentials.read(run.tls, self._name))
        # Without addresses, or under a launcher, all nodes share the run directory.
        has_addresses = any(node.address for node in run.topology.nodes.values())
        shares_folder = self._has_launcher or not has_addresses
        run_token = secrets.token_hex(16) if shares_folder else ""
        write_atomically(self._own_folder.token, run_token.encode(), mode=0o600)
        user_secret = None
        if not shares_folder and uses_user_secret(self._plan):
            user_secret = UserSecret(self._plan, self._name)
        return Authenticator(credentials=None, run_token=run_token, user_secret=user_secret)

    async def _start_server(self) -> None:
        # gRPC shuts down a server that is garbage-collected, so this one is kept in an attribute.
        self._server = grpc.aio.server(options=server_options(self._plan.run.silence_timeout))
        self._server.add_generic_rpc_handlers(
            [self._connector.rpc_handler(), self._control.rpc_handler()]
        )
        health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), self._server)
        port = self._bind_port()
        if self._authenticator.user_secret:
            self._authenticator.user_secret.accept_from_now_on()
        await self._server.start()
        self._publish_address(port)

    def _bind_port(self) -> int:
        bind = self._plan.run.topology.nodes[self._name].bind_address
        credentials = self._authenticator.credentials
        try:
            if credentials:
                return self._server.add_secure_port(bind, credentials.for_server())
            return self._server.add_insecure_port(bind)
        except RuntimeError:
            raise InputError(
                f"{self._plan.source}: topology.nodes.{self._name}.address: cannot listen on "
                f"{bind}; the port is taken or the address is not this machine's. "
                f"If {self._name} is not running already, choose another port"
            ) from None

    def _publish_address(self, port: int) -> None:
        """Write `node.json`, by which neighbours and `dsbo status` find this node."""
        settings = self._plan.run.topology.nodes[self._name]
        listen = f"{settings.bind_address.rpartition(':')[0]}:{port}"
        numerics = describe_numerics(self._plan.run)
        card = {
            "name": self._name,
            "pid": os.getpid(),
            "address": settings.address if settings.address and settings.inbound else listen,
            "listen": listen,
            "numerics": numerics,
            "restarts": self._count_restarts(),
        }
        write_json(self._own_folder.card, card)
        neighbours = ",".join(self.driver.mesh.peers)
        log.info("listening", address=listen, neighbours=neighbours, **numerics)

    def _count_restarts(self) -> int:
        """Count this node's starts that followed a process which died, and so left no summary."""
        with suppress(InputError):  # A damaged file must not keep the node from starting.
            earlier = read_json(self._own_folder.card)
            if earlier and not self._own_folder.copy.summary.exists():
                return int(earlier.get("restarts", 0)) + 1
        return 0

    def _start_task(self, work: Coroutine[Any, Any, None]) -> None:
        """Run a coroutine in the background, and fail the run if it raises an exception."""

        async def report_exceptions() -> None:
            try:
                await work
            except Exception as error:
                self.driver.report_exception(error)

        self._tasks.append(asyncio.create_task(report_exceptions()))

    async def _keep_ticking(self) -> None:
        """Let the lifecycle check its deadlines, and show neighbours and probes that we live."""
        heartbeat_interval = (
            self._plan.run.silence_timeout / 6
        )  # This is twice as often as gRPC pings.
        while True:
            await asyncio.sleep(min(time_limits.TICK_INTERVAL, heartbeat_interval / 2))
            self.driver.notify(Tick(self.driver.activity.busy_for))
            for link in self.driver.mesh.links.values():
                link.send_heartbeat(heartbeat_interval)
            with suppress(OSError):
                os.utime(self._own_folder.card)  # The probe in `dsbo_node.health` reads this time.
