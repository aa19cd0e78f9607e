"""The launcher's end of the pipes to its host processes."""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

from dsbo_node.environment import node_environment
from dsbo_node.folders import RunFolder
from dsbo_node.lines import Message, encode_line
from dsbo_node.plan import Plan

# -P keeps the working directory off the path, where a user's launcher.py would shadow ours.
HOST_ARGUMENTS = ("-P", "-m", "launcher.backends.host")


class HostProcess:
    def __init__(
        self,
        command: Sequence[str],
        nodes: Sequence[str],
        events: "queue.SimpleQueue[Message]",
        environment: Mapping[str, str],
    ) -> None:
        self.nodes = nodes
        # A session of its own: Ctrl-C must reach only the launcher, which stops the run in order.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | dict(environment),
            start_new_session=True,
        )
        threading.Thread(target=self._read, args=(events,), daemon=True).start()

    def tell(self, command: Message) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `_read` reports the loss
            self._process.stdin.write(encode_line(command))
            self._process.stdin.flush()

    def close(self) -> None:
        assert self._process.stdin
        self.tell({"kill": True})
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        if self._process.returncode != 0:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def _read(self, events: "queue.SimpleQueue[Message]") -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                with suppress(ValueError):  # something imported there may print
                    events.put(json.loads(line))
        events.put({"event": "host-lost", "node": self.nodes[0]})


def start_local(
    plan: Plan, folder: RunFolder, events: "queue.SimpleQueue[Message]"
) -> list[HostProcess]:
    command = [sys.executable, *HOST_ARGUMENTS]
    host = HostProcess(command, plan.graph.names, events, node_environment(plan.run))
    host.tell({"plan": plan.to_json(), "out": str(folder.path.absolute())})
    return [host]
