"""Runs one machine's nodes for a launcher: `python -m launcher.backends.host`.

Commands arrive on standard input and events leave on standard output, as JSON lines. Nodes are
forks of this process, so they share one copy of torch and restart in milliseconds. The end of
standard input means that the launcher is gone, and the nodes stop.
"""

import base64
import gc
import json
import math
import os
import selectors
import signal
import socket
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from dsbo_node.errors import DsboError
from dsbo_node.folders import RunFolder
from dsbo_node.lifecycle import time_limits
from dsbo_node.messages import (
    FetchComplete,
    FetchOutputs,
    Heartbeat,
    Hello,
    HostInterrupted,
    KillNodes,
    Message,
    MessageDecoder,
    NodeExited,
    OutputFile,
    PrepareRun,
    ProbeHost,
    ProbeResult,
    SpawnNode,
    StopRun,
    encode_message,
)
from dsbo_node.node.main import run_node
from dsbo_node.plan import Plan
from dsbo_node.private_files import protect_run
from dsbo_node.public_files import list_public_files
from dsbo_node.storage import make_private_folder, read_json, write_atomically
from launcher.terminal.console import Console

# macOS's system libraries do not survive a fork, so there each node is a fresh interpreter.
FRESH_INTERPRETERS = sys.platform != "linux" or "DSBO_NO_FORK" in os.environ


@dataclass(frozen=True)
class NodeArguments:
    """What a node that runs in a fresh interpreter reads from its standard input, as JSON."""

    plan: dict[str, Any]
    name: str
    out: str
    pipe_fd: int
    is_new_run: bool


@dataclass
class Child:
    name: str
    pid: int
    pipe: socket.socket
    decoder: MessageDecoder = field(default_factory=MessageDecoder)


class Host:
    """Owns its nodes' processes. It must never run a torch operation or start gRPC: it forks."""

    def __init__(self) -> None:
        self._selector = selectors.PollSelector()
        self._selector.register(0, selectors.EVENT_READ)
        self._commands = MessageDecoder()
        self._children: dict[str, Child] = {}
        self._clock = time_limits.AwakeClock(time.monotonic())
        self._now = self._heard_at = 0.0
        self._lease = self._kill_at = math.inf
        self._is_orphan = False
        self._patience = 0.0

    def run(self) -> None:
        interrupts: list[int] = []  # a handler that wrote could cut another line in two
        for number in (signal.SIGTERM, signal.SIGUSR1):  # from Slurm, at or before its time limit
            signal.signal(number, lambda number, _: interrupts.append(number))
        _emit(Hello(version("dsbo")))
        beat = 0.0
        while not self._is_orphan or self._children:
            ready = self._selector.select(timeout=0.1)
            self._now = self._clock.read(time.monotonic())
            if interrupts:
                interrupts.clear()
                _emit(HostInterrupted())
            for key, _ in ready:
                if key.data:
                    self._relay(key.data)
                else:
                    self._read_commands()
            self._reap()
            if self._now > beat:
                beat = self._now + time_limits.HEARTBEAT_INTERVAL
                _emit(Heartbeat())
            if not self._is_orphan and self._now > self._heard_at + self._lease:
                self._lose_launcher()  # a dead network closes no pipe
            if self._now > self._kill_at:
                self._obey(KillNodes())

    def _read_commands(self) -> None:
        data = os.read(0, 2**20)
        self._heard_at = self._now
        for command, _ in self._commands.feed(data):
            self._obey(command)
        if not data:
            self._lose_launcher()

    def _lose_launcher(self) -> None:
        self._selector.unregister(0)
        self._is_orphan, self._kill_at = True, self._now + self._patience
        self._obey(StopRun())

    def _prepare(self, command: PrepareRun) -> None:
        self._folder, self._lease = (
            RunFolder(Path(command.out).absolute()),
            command.lease or math.inf,
        )
        if command.files is not None:  # the plan names them from inside the run directory
            make_private_folder(self._folder.private)
            for name, content in command.files.items():
                write_atomically(self._folder.path / name, base64.b64decode(content), mode=0o600)
            protect_run(self._folder)
            os.chdir(self._folder.path)
        self._plan = Plan.from_json(command.plan)
        self._patience = time_limits.neighbour_timeout(self._plan.run.timeouts)
        self._plan.graph.spectrum  # noqa: B018 (computed once, before the forks)
        gc.freeze()  # or each node's collector would copy the pages that they share

    def _send_output(self, names: list[str], root: str) -> None:
        for name in list_public_files(self._folder):
            parts = name.split("/")
            if (parts[1] if len(parts) > 1 else root) in names:
                content = (self._folder.path / name).read_bytes()
                _emit(OutputFile(name, base64.b64encode(content).decode()))
        self._write_reports(names)
        _emit(FetchComplete())

    def _write_reports(self, names: list[str]) -> None:
        """The launcher cannot, since private files stay here. No node is forked after this."""
        summary = read_json(self._folder.furthest().summary) or {}
        if self._plan.run.report and summary.get("status") == "finished":
            from launcher.report.command import write_site_reports

            with Console().tolerating("no report"):
                write_site_reports(self._folder, names)

    def _obey(self, command: Message) -> None:
        match command:
            case ProbeHost(paths=paths, port_count=port_count):
                missing = [path for path in paths if not Path(path).exists()]
                _emit(ProbeResult(missing, _free_ports(port_count)))
            case PrepareRun():
                self._prepare(command)
            case FetchOutputs(names=names, root=root):
                self._send_output(names, root)
            case SpawnNode():
                self._spawn(command)
            case KillNodes():
                for child in self._children.values():
                    os.kill(child.pid, signal.SIGKILL)
            case Heartbeat():
                pass
            case _:
                for child in self._children.values():
                    with suppress(OSError):  # a frozen or dead node must not block the others
                        child.pipe.send(encode_message(command))

    def _spawn(self, order: SpawnNode) -> None:
        name, (ours, theirs) = order.name, socket.socketpair()
        if (pid := os.fork()) == 0:
            try:
                for other in (ours, *(child.pipe for child in self._children.values())):
                    other.close()
                self._become_node(name, theirs.detach(), order.is_new_run)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        theirs.close()
        ours.setblocking(False)
        self._children[name] = Child(name, pid, ours)
        self._selector.register(ours, selectors.EVENT_READ, self._children[name])

    def _become_node(self, name: str, pipe: int, is_new_run: bool) -> NoReturn:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        with suppress(OSError, DsboError):  # the node will say what is wrong with its folder
            own = self._folder.node(name)
            make_private_folder(own.private)
            log = os.open(own.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            os.dup2(log, 1)
            os.dup2(log, 2)
        if sys.platform == "linux":
            # A waking thread no longer preempts a computing one: fewer switches, warmer caches.
            with suppress(OSError):
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        if FRESH_INTERPRETERS:
            out = str(self._folder.path)
            arguments = NodeArguments(self._plan.to_json(), name, out, pipe, is_new_run)
            file = tempfile.TemporaryFile()  # noqa: SIM115 (the new interpreter reads it)
            file.write(json.dumps(asdict(arguments)).encode())
            file.seek(0)
            os.dup2(file.fileno(), 0)
            os.set_inheritable(pipe, True)
            os.execv(sys.executable, [sys.executable, "-P", "-m", __spec__.name, "--node"])
        run_node(self._plan, name, self._folder, pipe, is_new_run=is_new_run)

    def _relay(self, child: Child) -> None:
        """Pass on all that the node has said."""
        with suppress(BlockingIOError):
            try:
                while data := child.pipe.recv(2**16):
                    for message, _ in child.decoder.feed(data):
                        _emit(message, child.name)
            except ConnectionError:
                pass
            self._forget_pipe(child)

    def _forget_pipe(self, child: Child) -> None:
        with suppress(KeyError):
            self._selector.unregister(child.pipe)

    def _reap(self) -> None:
        while self._children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            child = next(child for child in self._children.values() if child.pid == ended[0])
            self._relay(child)
            self._forget_pipe(child)
            child.pipe.close()
            del self._children[child.name]
            _emit(NodeExited(os.waitstatus_to_exitcode(ended[1])), child.name)
            if self._is_orphan:  # the stop is over, or cannot be completed
                self._kill_at = min(self._kill_at, self._now + time_limits.ORPHAN_GRACE)


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("", 0))).getsockname()[1]
            for _ in range(count)
        ]


def _emit(message: Message, node: str | None = None) -> None:
    line = encode_message(message, node)
    with suppress(BrokenPipeError):
        while line:
            line = line[os.write(1, line) :]


def _run_node_from_stdin() -> NoReturn:
    arguments = NodeArguments(**json.load(sys.stdin))
    run_node(
        Plan.from_json(arguments.plan),
        arguments.name,
        RunFolder(Path(arguments.out)),
        pipe_fd=arguments.pipe_fd,
        is_new_run=arguments.is_new_run,
    )


if __name__ == "__main__":
    if sys.argv[1:] == ["--node"]:
        _run_node_from_stdin()
    Host().run()
    os._exit(0)  # unloading torch takes longer than some runs
