"""The socket between a node and its launcher's host. When it closes, the launcher has died."""

import asyncio
import math
import socket
import threading
import time
from contextlib import suppress

from dsbo_node.errors import RunError
from dsbo_node.events import Evaluated, Event, Reached, Started, Warned
from dsbo_node.lifecycle import times
from dsbo_node.lifecycle.machine import Phase
from dsbo_node.lifecycle.vocabulary import Failed, StopAsked
from dsbo_node.messages import Abort, Decoder, Gate, Message, Stop, encode
from dsbo_node.net.epoch import Abandoned
from dsbo_node.node.conductor import Conductor
from dsbo_node.plan import Plan
from dsbo_node.run_warnings import RunWarning, WarningKind

GATE = "the launcher's gate"


class LauncherPipe:
    """It exists before the node does, so that even a failure to start can be told."""

    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self._writing = threading.Lock()

    def tell(self, message: Message) -> None:
        """From any thread."""
        with self._writing, suppress(OSError):  # a dead launcher is noticed by the reader
            self.socket.sendall(encode(message))


class LauncherSink:
    """Reports the engine's events, holds it at the launcher's gate, and obeys the launcher."""

    def __init__(self, pipe: LauncherPipe, plan: Plan, conductor: Conductor) -> None:
        self._pipe, self._conductor = pipe, conductor
        self._lead, self._patience = plan.run.lead, times.for_neighbour(plan.run.timeouts)
        self._gate, self._gate_moved, self._reported = math.inf, threading.Event(), 0
        self._decoder, self._loop = Decoder(), asyncio.get_running_loop()
        conductor.on_wait = lambda reason: pipe.tell(
            Warned(RunWarning(WarningKind.WAITING, reason))
        )
        self._loop.add_reader(pipe.socket, self._read)
        pipe.socket.setblocking(True)  # uvloop's add_reader turned that off

    def __call__(self, event: Event) -> None:
        match event:
            case Reached(round=done):
                # Reporting twice a lead lets the gate move on before anyone reaches it.
                if done - self._reported >= max(self._lead // 2, 1):
                    self._reported = done
                    self._pipe.tell(event)
                if done >= self._gate:
                    self._wait_at_gate(done)
            case Started(round=done):
                self._reported, self._gate = done, done + self._lead  # all start here together
                self._pipe.tell(event)
            case Evaluated() if not self._conductor.lifecycle.is_root:
                pass  # the root's are the same
            case _:
                self._pipe.tell(event)

    def _wait_at_gate(self, done: int) -> None:
        deadline = time.monotonic() + self._patience
        with self._conductor.activity.waiting_for(GATE):
            while done >= self._gate and not self._conductor.lifecycle.is_stopping:
                if self._conductor.lifecycle.phase != Phase.RUNNING:
                    raise Abandoned
                if time.monotonic() > deadline:
                    raise RunError(
                        f"the launcher held round {done + 1} back for too long", public=True
                    )
                self._gate_moved.wait(0.05)
                self._gate_moved.clear()

    def _read(self) -> None:
        data = b""
        with suppress(ConnectionError):
            data = self._pipe.socket.recv(65536)
        if not data:
            self._loop.remove_reader(self._pipe.socket)
            self._conductor.tell(StopAsked())
        for command, _ in self._decoder.feed(data):
            match command:
                case Gate(round=through):
                    self._gate = through
                    self._gate_moved.set()
                case Stop():
                    self._conductor.tell(StopAsked())
                case Abort(ending=ending):
                    self._conductor.tell(Failed(ending))
