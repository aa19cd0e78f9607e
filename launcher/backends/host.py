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
import time
import traceback
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from dsbo_node.folders import RunFolder, write_atomically
from dsbo_node.lines import LineSplitter, Message, encode_line
from dsbo_node.node.main import run_node
from dsbo_node.plan import Plan

ORPHAN_GRACE = 8.0  # seconds for nodes to stop by themselves
# macOS's system libraries do not survive a fork, so there each node is a fresh interpreter.
FRESH_INTERPRETERS = sys.platform != "linux" or "DSBO_NO_FORK" in os.environ


@dataclass
class Child:
    name: str
    pid: int
    tether: socket.socket
    lines: LineSplitter = field(default_factory=LineSplitter)


class Host:
    def __init__(self) -> None:
        self._selector = selectors.PollSelector()
        self._selector.register(0, selectors.EVENT_READ)
        self._commands = LineSplitter()
        self._children: dict[str, Child] = {}
        self._orphaned_at: float | None = None
        self._heard_at, self._lease = time.monotonic(), math.inf

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGUSR1):  # from Slurm, at or before its time limit
            signal.signal(number, lambda *_: _emit({"event": "interrupted"}))
        _emit({"event": "hello", "version": version("dsbo")})
        while self._orphaned_at is None or self._children:
            for key, _ in self._selector.select(timeout=0.1):
                if key.data:
                    self._relay(key.data)
                else:
                    self._read_commands()
            self._reap()
            if not self._orphaned_at and time.monotonic() > self._heard_at + self._lease:
                self._lose_launcher()  # a dead network closes no pipe
            if self._orphaned_at and time.monotonic() > self._orphaned_at + ORPHAN_GRACE:
                self._obey({"kill": True})

    def _read_commands(self) -> None:
        data = os.read(0, 2**20)
        self._heard_at = time.monotonic()
        for line in self._commands.feed(data):
            self._obey(json.loads(line))
        if not data:
            self._lose_launcher()

    def _lose_launcher(self) -> None:
        self._selector.unregister(0)
        self._orphaned_at = time.monotonic()
        self._obey({"stop": True})

    def _prepare(self, command: Message) -> None:
        self._folder, self._lease = (
            RunFolder(Path(command["out"]).absolute()),
            command.get("lease", math.inf),
        )
        if "files" in command:  # the plan names them from inside the run directory
            for name, content in command["files"].items():
                write_atomically(self._folder.path / name, base64.b64decode(content), mode=0o600)
            self._folder.path.mkdir(parents=True, exist_ok=True)
            os.chdir(self._folder.path)
        self._plan = Plan.from_json(command["plan"])
        self._plan.graph.spectrum  # noqa: B018 (computed once, before the forks)
        gc.freeze()  # or each node's collector would copy the pages that they share

    def _send_output(self, names: list[str]) -> None:
        for name in self._folder.public_files():
            parts = name.split("/")
            if (parts[1] if len(parts) > 1 else self._plan.graph.names[0]) in names:
                content = base64.b64encode((self._folder.path / name).read_bytes()).decode()
                _emit({"event": "file", "path": name, "content": content})
        _emit({"event": "fetched"})

    def _obey(self, command: Message) -> None:
        if "probe" in command:
            missing = [path for path in command["probe"] if not Path(path).exists()]
            _emit({"event": "probed", "missing": missing, "ports": _free_ports(command["ports"])})
        elif "plan" in command:
            self._prepare(command)
        elif "fetch" in command:
            self._send_output(command["fetch"])
        elif "spawn" in command:
            self._spawn(command["spawn"])
        elif "kill" in command:
            for child in self._children.values():
                os.kill(child.pid, signal.SIGKILL)
        else:
            for child in self._children.values():
                with suppress(OSError):  # a frozen or dead node must not block the others
                    child.tether.send(encode_line(command))

    def _spawn(self, name: str) -> None:
        ours, theirs = socket.socketpair()
        if (pid := os.fork()) == 0:
            try:
                for other in (ours, *(child.tether for child in self._children.values())):
                    other.close()
                self._become_node(name, theirs.detach())
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        theirs.close()
        ours.setblocking(False)
        self._children[name] = Child(name, pid, ours)
        self._selector.register(ours, selectors.EVENT_READ, self._children[name])

    def _become_node(self, name: str, tether: int) -> NoReturn:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        with suppress(OSError):  # the node will say what is wrong with its folder
            own = self._folder.node(name)
            own.path.mkdir(parents=True, exist_ok=True)
            log = os.open(own.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
            os.dup2(log, 1)
            os.dup2(log, 2)
        if sys.platform == "linux":
            # A waking thread no longer preempts a computing one: fewer switches, warmer caches.
            with suppress(OSError):
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        if FRESH_INTERPRETERS:
            self._plan.record(self._folder.node(name).settings)
            os.set_inheritable(tether, True)
            node = [name, str(self._folder.path), str(tether)]
            os.execv(sys.executable, [sys.executable, "-P", "-m", __spec__.name, *node])
        run_node(self._plan, name, self._folder, tether)

    def _relay(self, child: Child) -> None:
        """Pass on all that the node has said."""
        with suppress(BlockingIOError):
            try:
                while data := child.tether.recv(2**16):
                    for line in child.lines.feed(data):
                        _emit(json.loads(line) | {"node": child.name})
            except ConnectionError:
                pass
            self._forget_tether(child)

    def _forget_tether(self, child: Child) -> None:
        with suppress(KeyError):
            self._selector.unregister(child.tether)

    def _reap(self) -> None:
        while self._children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            child = next(child for child in self._children.values() if child.pid == ended[0])
            self._relay(child)
            self._forget_tether(child)
            child.tether.close()
            del self._children[child.name]
            _emit(
                {"event": "exited", "node": child.name, "code": os.waitstatus_to_exitcode(ended[1])}
            )


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("", 0))).getsockname()[1]
            for _ in range(count)
        ]


def _emit(event: Message) -> None:
    line = encode_line(event)
    with suppress(BrokenPipeError):
        while line:
            line = line[os.write(1, line) :]


if __name__ == "__main__":
    if sys.argv[1:]:
        name, out, tether = sys.argv[1:]
        folder = RunFolder(Path(out))
        run_node(
            Plan.from_json(json.loads(folder.node(name).settings.read_bytes())),
            name,
            folder,
            int(tether),
        )
    Host().run()
    os._exit(0)  # unloading torch takes longer than some runs
