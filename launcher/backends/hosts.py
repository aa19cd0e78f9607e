"""The launcher's end of the pipes to its host processes."""

import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Self

from dsbo_node.environment import node_environment
from dsbo_node.folders import RunFolder
from dsbo_node.lines import Message, encode_line
from dsbo_node.plan import Plan
from launcher.interrupts import Interrupts

# -P keeps the working directory off the path, where a user's launcher.py would shadow ours.
HOST_ARGUMENTS = ("-P", "-m", "launcher.backends.host")


class HostProcess:
    def __init__(
        self,
        label: str,
        command: Sequence[str],
        nodes: Sequence[str],
        events: "queue.SimpleQueue[Message]",
        environment: Mapping[str, str],
    ) -> None:
        self.label, self.nodes = label, nodes
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (closed in `close`)
        # A session of its own: Ctrl-C must reach only the launcher, which stops the run in order.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=os.environ | dict(environment),
            start_new_session=True,
        )
        threading.Thread(target=self._read, args=(events,), daemon=True).start()

    def tell(self, command: Message) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `_read` reports the loss
            self._process.stdin.write(encode_line(command))
            self._process.stdin.flush()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def last_words(self) -> str:
        self._errors.seek(0)
        lines = self._errors.read().decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else "it gave no reason"

    def dismiss(self) -> None:
        assert self._process.stdin
        self.tell({"kill": True})
        with suppress(BrokenPipeError):
            self._process.stdin.close()

    def close(self, patience: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        if self._process.returncode != 0:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._errors.close()

    def _read(self, events: "queue.SimpleQueue[Message]") -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                with suppress(ValueError, TypeError, KeyError):  # a login script may print
                    event = json.loads(line)
                    events.put({"node": self.nodes[0], **event, "event": event["event"]})
        events.put({"event": "host-lost", "node": self.nodes[0]})


class Backend:
    """All nodes under one host process on this machine. Other backends change where hosts run."""

    shares_folder = True
    closing_patience = 1.0

    def __init__(self, plan: Plan, folder: RunFolder, interrupts: Interrupts) -> None:
        self.plan, self.folder, self.interrupts = plan, folder, interrupts
        self.events: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self.hosts: list[HostProcess] = []

    def start(self) -> None:
        self.plan.require_guarded()
        host = self._open("this machine", [sys.executable, *HOST_ARGUMENTS], self.plan.graph.names)
        host.tell({"plan": self.plan.to_json(), "out": str(self.folder.path.absolute())})

    def collect(self) -> None:
        """Bring the nodes' output into the run directory."""

    def _open(self, label: str, command: Sequence[str], nodes: Sequence[str]) -> HostProcess:
        environment = node_environment(self.plan.run)
        self.hosts.append(HostProcess(label, command, nodes, self.events, environment))
        return self.hosts[-1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for host in self.hosts:
            host.dismiss()
        for host in self.hosts:
            host.close(self.closing_patience)
