"""This is the launcher's end of the pipes to one host process."""

import os
import queue
import signal
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

from dsbo_node.lifecycle.launcher_messages import (
    Command,
    HostLost,
    KillNodes,
    MessageDecoder,
    encode_message,
)
from dsbo_node.lifecycle.supervisor import HostMessageReceived


class HostConnection:
    """This starts a host process, sends it commands, and puts its messages on `reports`.

    Each direction has a thread of its own, so that a frozen host cannot block the launcher. A
    message that is about the host as a whole is reported under the name of its first node.

    Attributes:
        label: The host's name in messages for the user.
        nodes: The names of the nodes that run on this host.
    """

    def __init__(
        self,
        *,
        label: str,
        command: Sequence[str],
        nodes: Sequence[str],
        reports: queue.SimpleQueue[HostMessageReceived],
        environment: Mapping[str, str],
    ) -> None:
        self.label = label
        self.nodes = nodes
        self.has_answered = threading.Event()  # It is set by the first message, or by the exit.
        self._reports = reports
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 (`_read_reports` closes it)
        # The process gets a session of its own, because Ctrl-C must reach only the launcher, which
        # then stops the run in order.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            env=os.environ | dict(environment),
            start_new_session=True,
        )
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()  # None closes the pipe.
        threading.Thread(target=self._read_reports, daemon=True).start()
        threading.Thread(target=self._write_commands, daemon=True).start()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send(self, command: Command) -> None:
        """Queue a command for the host. This never blocks."""
        self._outbox.put(encode_message(command))

    def request_exit(self) -> None:
        """Have the host kill its nodes, and close its input, after which it exits."""
        self.send(KillNodes())
        self._outbox.put(None)

    def wait_or_kill(self, timeout: float) -> None:
        """Wait for the host to exit. Unless it does so cleanly, kill its whole process group."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout)
        if self._process.returncode != 0:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def _write_commands(self) -> None:
        assert self._process.stdin
        # If the pipe breaks, `_read_reports` reports the loss of the host.
        with suppress(BrokenPipeError), self._process.stdin as pipe:
            while (line := self._outbox.get()) is not None:
                pipe.write(line)
                pipe.flush()

    def _read_reports(self) -> None:
        assert self._process.stdout
        decoder = MessageDecoder()
        with self._process.stdout as lines, self._stderr:
            for line in lines:
                self.has_answered.set()
                for message, node in decoder.feed(line):
                    if node is None or node not in self.nodes:
                        node = self.nodes[0]
                    self._reports.put(HostMessageReceived(node, message))
            self.has_answered.set()
            with suppress(subprocess.TimeoutExpired):  # It closes its output just before it exits.
                self._process.wait(timeout=1)
            loss = HostLost(self._read_last_error_line(), exit_code=self._process.returncode)
            self._reports.put(HostMessageReceived(self.nodes[0], loss))

    def _read_last_error_line(self) -> str:
        self._stderr.seek(0)
        lines = self._stderr.read().decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else "it gave no reason"
