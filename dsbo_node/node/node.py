"""This module assembles one node: its gRPC server, its links, its engine's thread and its clock."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import structlog

from dsbo_node.common.errors import InputError
from dsbo_node.engine.job import JobFactory
from dsbo_node.engine.start.numerics import describe_numerics
from dsbo_node.files.durable_storage import read_json
from dsbo_node.lifecycle import time_limits
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.engine_events import EventSink, combine_sinks
from dsbo_node.lifecycle.inputs import Tick
from dsbo_node.net.channels import Dialler
from dsbo_node.net.connector import LinkConnector
from dsbo_node.net.hub_client import HubClient
from dsbo_node.node.control_service import ControlService
from dsbo_node.node.engine_thread import EngineThread
from dsbo_node.node.finished_run import FinishMarker
from dsbo_node.node.launcher_pipe import LauncherClient, LauncherPipe
from dsbo_node.node.lifecycle_driver import LifecycleDriver
from dsbo_node.node.logs import log_event
from dsbo_node.node.server import NodeServer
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
        self._own_folder = folder.node(name)
        self._has_launcher = pipe is not None
        self._tasks: list[asyncio.Task[None]] = []

        marker = FinishMarker(self._own_folder.private / "finished.json", plan)
        self.driver = LifecycleDriver(plan, name, marker.read())
        self._server = NodeServer(plan, name, self._own_folder, self._has_launcher)
        authenticator = self._server.authenticator
        proxy = plan.run.topology.nodes[name].proxy
        dialler = Dialler(plan, folder, name, authenticator.credentials, proxy)
        self._hubs = [HubClient(dialler, hub) for hub in plan.hubs.list_hubs_of(name)]
        self._connector = LinkConnector(
            dialler,
            mesh=self.driver.mesh,
            authenticator=authenticator,
            notify=self.driver.notify,
            is_refused=self.driver.lifecycle.refuses,
        )
        self._control = ControlService(plan, authenticator, self.driver)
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
            credentials=authenticator.credentials,
        )

    async def run(self) -> Ending:
        """Run until the run has ended for this node. Call `leave` next."""
        numerics = describe_numerics(self._plan.run)
        services = [self._connector.rpc_handler(), self._control.rpc_handler()]
        about = {"numerics": numerics, "restarts": self._count_restarts()}
        await self._server.start(services, about)
        log.info("starting", neighbours=",".join(self.driver.mesh.peers), **numerics)
        for hub in self._hubs:
            self._start_task(hub.keep_accepting(self._server.local_address))
        for peer in self._connector.peers_to_dial:
            self._start_task(self._connector.keep_dialling(peer))
        self._start_task(self._keep_ticking())
        self._engine_thread.start()
        return await self.driver.ending

    async def leave(self, ending: Ending) -> None:
        """Tell the neighbours, the hubs and any caller that waits, how the run has ended."""
        linger = 0.0
        # Neighbours that start late must hear of a failure too. A launcher tells them itself.
        if ending.failure and not ending.failure.is_local and not self._has_launcher:
            linger = time_limits.LINGER_AFTER_FAILURE - self.driver.age
        await asyncio.gather(self.driver.mesh.say_goodbye(ending, linger), self._control.flush())
        if not ending.is_local_failure:
            await asyncio.gather(*(hub.leave(bool(ending.failure)) for hub in self._hubs))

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
        # This is twice as often as gRPC pings.
        heartbeat_interval = self._plan.run.silence_timeout / 6
        while True:
            await asyncio.sleep(min(time_limits.TICK_INTERVAL, heartbeat_interval / 2))
            self.driver.notify(Tick(self.driver.activity.busy_for))
            for link in self.driver.mesh.links.values():
                link.send_heartbeat(heartbeat_interval)
            self._server.show_life()
