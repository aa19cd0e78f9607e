"""This is a node's end of the socket to the host process that a launcher has started it under."""

import asyncio
import math
import socket
import threading
import time
from contextlib import suppress

from dsbo_node.common.errors import RunError
from dsbo_node.common.run_warnings import RunWarning, WarningKind
from dsbo_node.lifecycle import time_limits
from dsbo_node.lifecycle.engine_events import (
    Event,
    ModelEvaluated,
    RoundReached,
    RunStarted,
    WarningIssued,
)
from dsbo_node.lifecycle.inputs import FailureReported, StopRequested
from dsbo_node.lifecycle.launcher_messages import (
    AbortRun,
    LimitRounds,
    Message,
    MessageDecoder,
    StopRun,
    encode_message,
)
from dsbo_node.lifecycle.state_machine import Phase
from dsbo_node.net.connection_epoch import ConnectionEpochEnded
from dsbo_node.node.lifecycle_driver import LifecycleDriver
from dsbo_node.planning.plan import Plan


class LauncherPipe:
    """This class sends messages to the launcher.

    It exists first, so that a failure to start can be told.
    """

    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self._write_lock = threading.Lock()

    def send(self, message: Message) -> None:
        """Send a message from any thread. If the launcher is dead, the reader will notice that."""
        with self._write_lock, suppress(OSError):
            self.socket.sendall(encode_message(message))


class LauncherClient:
    """This client reports the engine's events to the launcher, and obeys its commands.

    It is a sink of the engine's events. As such it can block the engine between two rounds, which
    keeps this node from getting more than `max_lead` rounds ahead of the slowest one.
    """

    def __init__(self, pipe: LauncherPipe, plan: Plan, driver: LifecycleDriver) -> None:
        self._pipe = pipe
        self._driver = driver
        self._max_lead = plan.run.effective_max_lead
        self._timeout = time_limits.neighbour_timeout(plan.run.timeouts)
        self._last_allowed_round = math.inf
        self._limit_raised = threading.Event()
        self._last_reported_round = 0
        self._decoder = MessageDecoder()
        self._loop = asyncio.get_running_loop()
        driver.on_wait = self._report_wait
        self._loop.add_reader(pipe.socket, self._read_commands)
        pipe.socket.setblocking(True)  # uvloop's `add_reader` has turned that off.

    def __call__(self, event: Event) -> None:
        match event:
            case RoundReached(round=done):
                # Two reports within each lead let the limit move on before any node reaches it.
                if done - self._last_reported_round >= max(self._max_lead // 2, 1):
                    self._last_reported_round = done
                    self._pipe.send(event)
                if done >= self._last_allowed_round:
                    self._wait_for_higher_limit(done)
            case RunStarted(round=done):
                # All nodes start from this round together, so none is slower yet.
                self._last_reported_round = done
                self._last_allowed_round = done + self._max_lead
                self._pipe.send(event)
            case ModelEvaluated() if not self._driver.lifecycle.is_root:
                pass  # The root reports the same metrics.
            case _:
                self._pipe.send(event)

    def _report_wait(self, reason: str) -> None:
        self._pipe.send(WarningIssued(RunWarning(WarningKind.WAITING, reason)))

    def _wait_for_higher_limit(self, done: int) -> None:
        lifecycle = self._driver.lifecycle
        deadline = time.monotonic() + self._timeout
        with self._driver.activity.waiting_for("the launcher's gate"):
            while done >= self._last_allowed_round and not lifecycle.is_stopping:
                if lifecycle.phase != Phase.RUNNING:
                    raise ConnectionEpochEnded
                if time.monotonic() > deadline:
                    raise RunError(
                        f"the launcher held round {done + 1} back for too long", public=True
                    )
                self._limit_raised.wait(0.05)
                self._limit_raised.clear()

    def _read_commands(self) -> None:
        data = b""
        with suppress(ConnectionError):
            data = self._pipe.socket.recv(65536)
        if not data:  # The launcher has died, so the run stops at a checkpoint.
            self._loop.remove_reader(self._pipe.socket)
            self._driver.notify(StopRequested())
        for command, _ in self._decoder.feed(data):
            match command:
                case LimitRounds(last_round=last_round):
                    self._last_allowed_round = last_round
                    self._limit_raised.set()
                case StopRun():
                    self._driver.notify(StopRequested())
                case AbortRun(failure=failure):
                    self._driver.notify(FailureReported(failure))
