"""The host process's main loop obeys the launcher, and relays what the nodes report."""

import base64
import gc
import math
import os
import selectors
import signal
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from dsbo_node.common.local_rank import LOCAL_RANK
from dsbo_node.files.durable_storage import make_private_folder, read_json, write_atomically
from dsbo_node.lifecycle import time_limits
from dsbo_node.lifecycle.launcher_messages import (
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
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.run_directory.owner_only_permissions import protect_run
from dsbo_node.run_directory.public_files import list_public_files
from launcher.backends.host.node_process import (
    USES_FRESH_INTERPRETERS,
    NodeProcess,
    start_node_process,
)
from launcher.backends.host.port_reservations import PortReservations
from launcher.backends.host.preloading import preload_for_nodes
from launcher.terminal.console import Console

_STDIN = 0
_STDOUT = 1


class HostServer:
    """A host server owns the node processes of one machine.

    The launcher counts as lost when standard input ends, or when it has been silent for longer
    than its lease. The host then asks its nodes to stop at a checkpoint, kills those that take too
    long, and exits.

    This process forks its nodes, so it must never run a torch operation or start gRPC.
    """

    # `PrepareRun` sets these, and comes before any command that needs them.
    _plan: Plan
    _folder: RunFolder

    def __init__(self) -> None:
        self._selector = selectors.PollSelector()
        self._selector.register(_STDIN, selectors.EVENT_READ)
        self._command_decoder = MessageDecoder()
        self._nodes: dict[str, NodeProcess] = {}
        self._local_ranks: dict[str, int] = {}  # A node keeps its rank when it is restarted.
        self._ports = PortReservations()
        self._pending_signals: list[int] = []
        self._has_lost_launcher = False

        # These are times on the clock, in seconds.
        self._clock = time_limits.AwakeClock(time.monotonic())
        self._now = 0.0
        self._last_command_at = 0.0
        self._next_heartbeat_at = 0.0
        self._kill_nodes_at = math.inf

        # These are durations, which `PrepareRun` sets.
        self._lease = math.inf
        self._stop_timeout = 0.0

    def serve(self) -> None:
        """Handle commands and the nodes' messages, until the launcher and all nodes are gone."""
        # Slurm sends these signals at or before its time limit. The handler only records them,
        # because a report that it wrote could cut another line in two.
        for number in (signal.SIGTERM, signal.SIGUSR1):
            signal.signal(number, lambda number, _: self._pending_signals.append(number))
        _send_to_launcher(Hello(version("dsbo")))
        while self._nodes or not self._has_lost_launcher:
            ready = self._selector.select(timeout=0.1)
            self._now = self._clock.read(time.monotonic())
            if self._pending_signals:
                self._pending_signals.clear()
                _send_to_launcher(HostInterrupted())
            for key, _ in ready:
                if key.fd == _STDIN:
                    self._read_commands()
                else:
                    self._relay_messages(key.data)
            self._reap_exited_nodes()
            self._check_timers()

    def _check_timers(self) -> None:
        if self._now > self._next_heartbeat_at:
            self._next_heartbeat_at = self._now + time_limits.HEARTBEAT_INTERVAL
            _send_to_launcher(Heartbeat())
        # A dead network closes no pipe, so only silence shows it.
        if not self._has_lost_launcher and self._now > self._last_command_at + self._lease:
            self._handle_lost_launcher()
        if self._now > self._kill_nodes_at:
            self._kill_nodes()

    def _read_commands(self) -> None:
        data = os.read(_STDIN, 2**20)
        self._last_command_at = self._now
        for command, _ in self._command_decoder.feed(data):
            self._handle_command(command)
        if not data:
            self._handle_lost_launcher()

    def _handle_lost_launcher(self) -> None:
        self._selector.unregister(_STDIN)
        self._has_lost_launcher = True
        self._kill_nodes_at = self._now + self._stop_timeout
        self._send_to_nodes(StopRun())

    def _handle_command(self, command: Message) -> None:
        match command:
            case ProbeHost(paths=paths, port_count=port_count):
                missing = [path for path in paths if not Path(path).exists()]
                _send_to_launcher(ProbeResult(missing, self._ports.reserve(port_count)))
            case PrepareRun():
                self._prepare_run(command)
            case SpawnNode():
                self._spawn_node(command)
            case FetchOutputs(names=names, root=root):
                self._send_public_files(names, root)
                self._write_site_reports(names)
                _send_to_launcher(FetchComplete())
            case KillNodes():
                self._kill_nodes()
            case Heartbeat():
                pass
            case _:
                self._send_to_nodes(command)

    def _prepare_run(self, command: PrepareRun) -> None:
        self._folder = RunFolder(Path(command.out).absolute())
        self._lease = command.lease or math.inf
        if command.files is not None:
            make_private_folder(self._folder.private)
            for name, content in command.files.items():
                write_atomically(self._folder.path / name, base64.b64decode(content), mode=0o600)
            protect_run(self._folder)
            os.chdir(self._folder.path)  # The plan names these files from the run directory.
        self._plan = Plan.from_json(command.plan)
        self._stop_timeout = time_limits.neighbour_timeout(self._plan.run.timeouts)
        if not USES_FRESH_INTERPRETERS:
            preload_for_nodes(self._plan)
        gc.freeze()  # Otherwise each node's collector would copy the pages that they share.

    def _spawn_node(self, command: SpawnNode) -> None:
        rank = self._local_ranks.setdefault(command.name, len(self._local_ranks))
        os.environ[LOCAL_RANK] = str(rank)  # The node inherits it.
        node = start_node_process(self._plan, self._folder, command, self._nodes.values())
        self._nodes[node.name] = node
        self._selector.register(node.pipe, selectors.EVENT_READ, data=node)

    def _send_public_files(self, names: list[str], root: str) -> None:
        """Send the public files of these nodes. Those outside `nodes/` belong to `root`."""
        for path in list_public_files(self._folder):
            parts = path.split("/")  # A node's file is at nodes/NAME/FILE.
            owner = parts[1] if len(parts) > 1 else root
            if owner in names:
                content = (self._folder.path / path).read_bytes()
                _send_to_launcher(OutputFile(path, base64.b64encode(content).decode()))

    def _write_site_reports(self, names: list[str]) -> None:
        """Write the sites' own reports, which need private files that the launcher never gets.

        This may run torch operations, because no node is forked afterwards.
        """
        summary = read_json(self._folder.furthest().summary) or {}
        if self._plan.run.report and summary.get("status") == "finished":
            from launcher.report.writer import write_site_reports  # Only SSH hosts need this.

            with Console().warn_on_error("no report"):
                write_site_reports(self._folder, names)

    def _kill_nodes(self) -> None:
        for node in self._nodes.values():
            os.kill(node.pid, signal.SIGKILL)

    def _send_to_nodes(self, command: Message) -> None:
        for node in self._nodes.values():
            with suppress(OSError):  # A frozen or dead node must not block the others.
                node.pipe.send(encode_message(command))

    def _relay_messages(self, node: NodeProcess) -> None:
        """Pass all that the node has sent so far on to the launcher."""
        try:
            while data := node.pipe.recv(2**16):
                for message, _ in node.decoder.feed(data):
                    _send_to_launcher(message, node.name)
        except BlockingIOError:
            return  # The socket is still open, and more may come.
        except ConnectionError:
            pass
        self._stop_listening(node)

    def _stop_listening(self, node: NodeProcess) -> None:
        with suppress(KeyError):
            self._selector.unregister(node.pipe)

    def _reap_exited_nodes(self) -> None:
        while self._nodes:
            pid, wait_status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                return
            node = next(each for each in self._nodes.values() if each.pid == pid)
            self._relay_messages(node)
            self._stop_listening(node)
            node.pipe.close()
            del self._nodes[node.name]
            _send_to_launcher(NodeExited(os.waitstatus_to_exitcode(wait_status)), node.name)
            if self._has_lost_launcher:
                # With one node gone, the stop is either over or cannot be completed.
                self._kill_nodes_at = min(self._kill_nodes_at, self._now + time_limits.ORPHAN_GRACE)


def _send_to_launcher(message: Message, node: str | None = None) -> None:
    unsent = encode_message(message, node)
    with suppress(BrokenPipeError):
        while unsent:
            written = os.write(_STDOUT, unsent)
            unsent = unsent[written:]
