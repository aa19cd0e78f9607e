"""One agent's process: serves, watches the deadlines, and decides how the run ends."""

import asyncio
import json
import os
import secrets
import threading
import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import Any

import grpc
import structlog

from dsbo_node.ending import STOP_GRACE, Ending
from dsbo_node.errors import InputError, RunError, explained
from dsbo_node.folders import RunFolder, write_atomically, write_json
from dsbo_node.lines import Message
from dsbo_node.net.edges import Edges
from dsbo_node.net.frames import BadFrame
from dsbo_node.net.gen.control_pb2 import StatusReply
from dsbo_node.net.gen.mixing_pb2 import Goodbye
from dsbo_node.net.mesh import Mesh
from dsbo_node.net.options import server_options
from dsbo_node.net.security import Credentials, Guard
from dsbo_node.net.transport import refusal
from dsbo_node.node.control import add_control
from dsbo_node.node.progress import Progress
from dsbo_node.node.tether import Tether
from dsbo_node.node.worker import Worker, patience
from dsbo_node.plan import Plan

FINISHED_GRACE = 3.0  # seconds to wait for peers once all are known to hold their outputs
LINGER = 10.0  # seconds to wait for late neighbours, to tell them of a failure

log = structlog.get_logger()


class Node:
    def __init__(self, plan: Plan, name: str, folder: RunFolder, tether: Tether | None) -> None:
        self._plan, self._name, self._tether = plan, name, tether
        self._own = folder.node(name)
        self._loop = asyncio.get_running_loop()
        self._ending: asyncio.Future[Ending] = self._loop.create_future()
        self._tasks: list[asyncio.Task[None]] = []
        agent = plan.index(name)
        peers = plan.graph.arcs(range(agent, agent + 1)).target.tolist()
        self._mesh = Mesh({peer: plan.graph.names[peer] for peer in peers}, self)
        self._guard = self._make_guard()
        self._edges = Edges(plan, agent, folder, self._mesh, self._guard, self.fail)
        self._progress = Progress(plan.run.lead, patience(plan), agent == 0, tether)
        self._worker = Worker(plan, agent, folder, self._mesh, self._progress)

    def _make_guard(self) -> Guard:
        run = self._plan.run
        if run.tls:
            return Guard(Credentials.read(run.tls, self._name), "")
        # Without addresses, or under the launcher, all nodes share the run directory.
        shared = self._tether or not any(node.address for node in run.topology.nodes.values())
        token = secrets.token_hex(16) if shared else ""
        write_atomically(self._own.token, token.encode(), mode=0o600)
        return Guard(None, token)

    async def run(self) -> Ending:
        """Until the run ends for this node. Call `leave` next."""
        await self._serve()
        if self._tether:
            self._tether.listen(self._obey)
        for peer in self._edges.dialled:
            self._spawn(self._edges.dial(peer))
        self._spawn(self._watch())
        # A daemon, so that a stuck step cannot keep the process alive.
        threading.Thread(target=self._work, name="engine", daemon=True).start()
        return await self._ending

    async def leave(self, ending: Ending) -> None:
        goodbye = Goodbye(
            status=ending.status.upper(),
            origin=ending.origin,
            cause=ending.for_others().cause,
            exit_code=ending.exit_code,
        )
        linger = ending.status == "failed" and not self._tether  # a launcher ends the rest itself
        born = min(self._mesh.down_since.values(), default=0.0)
        await self._mesh.leave(goodbye, born + LINGER - time.monotonic() if linger else 0)

    async def _serve(self) -> None:
        run = self._plan.run
        settings = run.topology.nodes[self._name]
        self._server = server = grpc.aio.server(options=server_options(run.timeouts.silence))
        server.add_generic_rpc_handlers([self._edges.handler()])
        operator = run.tls.operator if run.tls else ""
        add_control(server, self._guard, operator, self._status, self.stop)
        try:
            if self._guard.credentials:
                port = server.add_secure_port(settings.bind, self._guard.credentials.for_server())
            else:
                port = server.add_insecure_port(settings.bind)
        except RuntimeError:
            raise InputError(
                f"{self._plan.source}: topology.nodes.{self._name}.address: cannot listen on "
                f"{settings.bind}; the port is taken or the address is not this machine's. "
                "Choose another port, or stop what uses it"
            ) from None
        await server.start()
        listen = f"{settings.bind.rpartition(':')[0]}:{port}"
        address = settings.address if settings.address and settings.inbound else listen
        card = {"name": self._name, "pid": os.getpid(), "address": address, "listen": listen}
        write_json(self._own.card, card)
        log.info("listening", address=listen, neighbours=",".join(self._mesh.peers.values()))

    def _work(self) -> None:
        try:
            self._loop.call_soon_threadsafe(self._end, Ending(self._worker.run()))
        except BaseException as error:
            self._loop.call_soon_threadsafe(self.fail, error)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        async def guarded() -> None:
            try:
                await work
            except Exception as error:
                self.fail(error)

        self._tasks.append(asyncio.create_task(guarded()))

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(0.25)
            self._check_links()
            with suppress(OSError):
                os.utime(self._own.card)  # see dsbo_node.health
            self._check_engine()

    def _check_links(self) -> None:
        for peer, since in self._mesh.down_since.items():
            key = "reconnect" if peer in self._mesh.ever_linked else "start"
            limit, waited = getattr(self._plan.run.timeouts, key), time.monotonic() - since
            written = self._worker.written
            if (written == "everywhere" and waited > FINISHED_GRACE) or (
                written == "here" and waited > limit
            ):
                self._end(Ending("finished"))
            elif waited > limit:
                state = "is frozen or unreachable" if key == "reconnect" else "did not appear"
                raise RunError(
                    f"{self._mesh.peers[peer]} {state} after {limit:g} s "
                    f"({self._edges.trouble[peer]}); start it, or raise timeouts.{key}"
                )

    def _check_engine(self) -> None:
        epoch, limit = self._mesh.epoch, self._plan.run.timeouts.step
        if self._worker.phase == "connecting" or self._waiting_for_peer_or_gate():
            return
        if time.perf_counter() - max(epoch.busy_since, self._progress.moved_at) > limit:
            what = (
                "loading" if self._worker.phase == "loading" else f"round {self._progress.done + 1}"
            )
            raise RunError(
                f"{what} has taken over {limit:g} s; raise timeouts.step if that is normal"
            )

    def _waiting_for_peer_or_gate(self) -> bool:
        return self._mesh.epoch.waiting_for is not None or self._progress.at_gate

    def _status(self) -> StatusReply:
        mesh, progress = self._mesh, self._progress
        awaited = mesh.down_since or {mesh.epoch.waiting_for}
        names = [name for peer, name in mesh.peers.items() if peer in awaited]
        return StatusReply(
            name=self._name,
            phase="stopping" if progress.stop_requested else self._worker.phase,
            round=progress.done,
            rounds=self._plan.run.algorithm.rounds,
            waiting_for=["the launcher's gate"] if progress.at_gate else names,
            metrics=json.dumps(progress.metrics),
        )

    def _obey(self, command: Message) -> None:
        if "gate" in command:
            self._progress.open_gate(command["gate"])
        if "stop" in command:
            self.stop()
        if "abort" in command:
            self._end(Ending(**command["abort"]))

    def stop(self) -> None:
        """Stop the whole run at a checkpoint."""
        if not self._progress.stop_requested:
            log.info("stopping")
            self._progress.stop_requested = True
            self._mesh.spread_stop()
            self._loop.call_later(STOP_GRACE, self._end, Ending("stopped"))

    def fail(self, error: BaseException) -> None:
        ending = Ending.of(explained(error, self._plan.source), self._name)
        self._end(replace(ending, censored=explained(error, "the run file").for_neighbours))

    def _end(self, ending: Ending) -> None:
        if not self._ending.done():
            self._ending.set_result(ending)

    heard_stop = stop

    def heard_goodbye(self, goodbye: Goodbye) -> None:
        if goodbye.status == Goodbye.FINISHED:
            self._end(Ending("finished"))
        elif goodbye.status == Goodbye.STOPPED:
            self._end(Ending("stopped"))
        else:
            code = InputError.exit_code if goodbye.exit_code == InputError.exit_code else 1
            self._end(Ending("failed", goodbye.origin, goodbye.cause, code, hearsay=True))

    def heard_nonsense(self, peer: int, error: BadFrame) -> None:
        self.fail(refusal(self._mesh.peers[peer], error))
