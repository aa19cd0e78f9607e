"""The launcher's end of the pipes to one host process."""

import os
import queue
import signal
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

from dsbo_node.lifecycle.supervisor import HostReport
from dsbo_node.messages import Command, HostLost, KillNodes, MessageDecoder, encode_message

# -P keeps the working directory off the path, where a user's launcher.py would shadow ours.
HOST_ARGUMENTS = ("-P", "-m", "launcher.backends.host")


class HostPipe:
    """Owns the process. A thread for each direction keeps a frozen host from blocking us."""

    def __init__(
        self,
        label: str,
        command: Sequence[str],
        nodes: Sequence[str],
        reports: "queue.SimpleQueue[HostReport]",
        environment: Mapping[str, str],
    ) -> None:
        self.label, self.nodes = label, nodes
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `_read`)
        # A session of its own: Ctrl-C must reach only the launcher, which stops the run in order.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=os.environ | dict(environment),
            start_new_session=True,
        )
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        threading.Thread(target=self._read, args=(reports,), daemon=True).start()
        threading.Thread(target=self._write, daemon=True).start()

    def tell(self, command: Command) -> None:
        self._outbox.put(encode_message(command))

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def dismiss(self) -> None:
        self.tell(KillNodes())
        self._outbox.put(None)

    def close(self, patience: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        if self._process.returncode != 0:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def _write(self) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError), self._process.stdin as pipe:  # `_read` reports the loss
            for line in iter(self._outbox.get, None):
                pipe.write(line)
                pipe.flush()

    def _read(self, reports: "queue.SimpleQueue[HostReport]") -> None:
        assert self._process.stdout
        decoder = MessageDecoder()
        with self._process.stdout as lines, self._errors:
            for line in lines:
                for message, node in decoder.feed(line):
                    reports.put(
                        HostReport(node if node and node in self.nodes else self.nodes[0], message)
                    )
            with suppress(subprocess.TimeoutExpired):  # It closes its output just before it exits.
                self._process.wait(timeout=1)
            loss = HostLost(self._stderr_tail(), exit_code=self._process.returncode)
            reports.put(HostReport(self.nodes[0], loss))

    def _stderr_tail(self) -> str:
        self._errors.seek(0)
        lines = self._errors.read().decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else "it gave no reason"
