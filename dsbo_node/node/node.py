"""One agent's process: its server, its links, and the clock that its lifecycle goes by."""

import asyncio
import os
import secrets
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import grpc
import structlog

from dsbo_node.engine.numerics import describe_numerics
from dsbo_node.errors import InputError
from dsbo_node.events import Sink, to_all
from dsbo_node.folders import RunFolder
from dsbo_node.lifecycle import times
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.vocabulary import Tick
from dsbo_node.net.edges import Edges
from dsbo_node.net.options import server_options
from dsbo_node.net.security import Authenticator, Credentials
from dsbo_node.net.tokens import UserSecret, uses_user_secret
from dsbo_node.node.conductor import Conductor
from dsbo_node.node.control import Control
from dsbo_node.node.launcher_pipe import LauncherPipe, LauncherSink
from dsbo_node.node.logs import log_event
from dsbo_node.node.worker import FinishMarker, Worker
from dsbo_node.plan import Plan
from dsbo_node.storage import write_atomically, write_json

log = structlog.get_logger()


class Node:
    """Wires the parts together on the event loop. Its conductor's lifecycle decides the rest."""

    def __init__(
        self, plan: Plan, name: str, folder: RunFolder, pipe: LauncherPipe | None, sink: Sink | None
    ) -> None:
        self._plan, self._name, self._own = plan, name, folder.node(name)
        self._has_launcher = pipe is not None
        marker = FinishMarker(self._own.private / "finished.json", plan)
        self.conductor = conductor = Conductor(plan, plan.index(name), marker.read())
        self._authenticator = self._make_authenticator()
        self._edges = Edges(
            plan,
            name,
            folder,
            conductor.mesh,
            self._authenticator,
            conductor.tell,
            conductor.lifecycle.refuses,
        )
        self._control = Control(plan, self._authenticator, conductor)
        sinks: list[Sink] = [log_event, self._control.note, *([sink] if sink else [])]
        if pipe:
            sinks.append(LauncherSink(pipe, plan, conductor))
        self._worker = Worker(plan, folder, marker, conductor, to_all(*sinks), self._has_launcher)
        self._tasks: list[asyncio.Task[None]] = []

    def _make_authenticator(self) -> Authenticator:
        run = self._plan.run
        if run.tls:
            return Authenticator(Credentials.read(run.tls, self._name))
        # Without addresses, or under the launcher, all nodes share the run directory.
        shared = self._has_launcher or not any(node.address for node in run.topology.nodes.values())
        token = secrets.token_hex(16) if shared else ""
        write_atomically(self._own.token, token.encode(), mode=0o600)
        asks_for_secret = not shared and uses_user_secret(self._plan)
        user_secret = UserSecret(self._plan, self._name) if asks_for_secret else None
        return Authenticator(None, token, user_secret)

    async def run(self) -> Ending:
        """Until the run ends for this node. Call `leave` next."""
        await self._serve()
        for peer in self._edges.dialled:
            self._spawn(self._edges.dial(peer))
        self._spawn(self._tick())
        # A daemon, so that a stuck step cannot keep the process alive.
        threading.Thread(target=self._worker.run, name="engine", daemon=True).start()
        return await self.conductor.ending

    async def leave(self, ending: Ending) -> None:
        # A launcher tells late nodes of a failure by itself.
        lingers = ending.status == "failed" and not ending.contained and not self._has_launcher
        patience = times.LINGER - self.conductor.age if lingers else 0
        await asyncio.gather(self.conductor.mesh.leave(ending, patience), self._control.close())

    async def _serve(self) -> None:
        run = self._plan.run
        settings = run.topology.nodes[self._name]
        # The attribute keeps it alive: gRPC shuts down a server that is collected.
        self._server = server = grpc.aio.server(options=server_options(run.silence))
        server.add_generic_rpc_handlers([self._edges.handler()])
        self._control.add_to(server)
        try:
            if self._authenticator.credentials:
                port = server.add_secure_port(
                    settings.bind, self._authenticator.credentials.for_server()
                )
            else:
                port = server.add_insecure_port(settings.bind)
        except RuntimeError:
            raise InputError(
                f"{self._plan.source}: topology.nodes.{self._name}.address: cannot listen on "
                f"{settings.bind}; the port is taken or the address is not this machine's. "
                f"If {self._name} is not running already, choose another port"
            ) from None
        if self._authenticator.user_secret:
            self._authenticator.user_secret.accept_from_now_on()
        await server.start()
        listen = f"{settings.bind.rpartition(':')[0]}:{port}"
        address = settings.address if settings.address and settings.inbound else listen
        card = {"name": self._name, "pid": os.getpid(), "address": address, "listen": listen}
        numerics = describe_numerics(run)
        write_json(self._own.card, card | {"numerics": numerics})
        neighbours = ",".join(self.conductor.mesh.peers)
        log.info("listening", address=listen, neighbours=neighbours, **numerics)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        async def guarded() -> None:
            try:
                await work
            except Exception as error:
                self.conductor.fail(error)

        self._tasks.append(asyncio.create_task(guarded()))

    async def _tick(self) -> None:
        beat = self._plan.run.silence / 6  # twice as often as gRPC would ping
        while True:
            await asyncio.sleep(min(times.TICK, beat / 2))
            self.conductor.tell(Tick(self.conductor.activity.busy_for))
            for link in self.conductor.mesh.links.values():
                link.show_life(beat)
            with suppress(OSError):
                os.utime(self._own.card)  # see dsbo_node.health
