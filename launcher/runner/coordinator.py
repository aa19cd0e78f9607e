"""The launcher's main loop sees a run through on its hosts."""

import queue
import time
from contextlib import suppress
from dataclasses import replace

from dsbo_node.common.progress import WorkProgressed
from dsbo_node.common.run_warnings import RunWarning, WarningKind
from dsbo_node.lifecycle import time_limits
from dsbo_node.lifecycle.actions import EndRun, TellUser
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.engine_events import (
    Event,
    EventSink,
    ModelEvaluated,
    RoundReached,
    RunStarted,
    WarningIssued,
    combine_sinks,
)
from dsbo_node.lifecycle.inputs import StopRequested, Tick
from dsbo_node.lifecycle.launcher_messages import (
    AbortRun,
    Command,
    Heartbeat,
    LimitRounds,
    SpawnNode,
    StopRun,
)
from dsbo_node.lifecycle.supervisor import HostMessageReceived, Supervisor, SupervisorInput
from dsbo_node.run_directory.layout import RESULT, RunFolder
from dsbo_node.run_directory.metrics_file import MetricsFile
from dsbo_node.run_directory.result_header import result_round
from launcher.backends.base import Backend
from launcher.sinks.launcher_warnings import LauncherWarningRecorder
from launcher.terminal.console import Console


class Coordinator:
    """A coordinator feeds the supervisor with the hosts' reports, and carries out its actions.

    The supervisor decides about restarts and the ending, and does no I/O. The coordinator also
    merges the nodes' events into one stream for `sink`, and limits how far any node gets ahead of
    the slowest.
    """

    def __init__(
        self, backend: Backend, console: Console, warnings: LauncherWarningRecorder, sink: EventSink
    ) -> None:
        plan = backend.plan
        self._backend = backend
        self._console = console
        self._warnings = warnings
        self._host_by_node = {name: host for host in backend.hosts for name in host.nodes}
        self._supervisor = _build_supervisor(backend)
        self._sink = sink
        if not backend.shares_folder:
            mirror = _RunDirectoryMirror(backend.folder, plan.run.algorithm.rounds)
            self._sink = combine_sinks(mirror, sink)
        self._max_lead = plan.run.effective_max_lead
        self._rounds_done = dict.fromkeys(plan.graph.names, 0)
        self._last_allowed_round = 0

    def run(self) -> Ending:
        """Start every node, and return once the run has ended."""
        clock = time_limits.AwakeClock(time.monotonic())
        for name, host in self._host_by_node.items():
            host.send(self._supervisor.spawn_command(name))
        next_heartbeat_at = 0.0
        while True:
            inputs = self._wait_for_inputs()
            now = clock.read(time.monotonic())
            if now > next_heartbeat_at:
                next_heartbeat_at = now + time_limits.HEARTBEAT_INTERVAL
                self._send_to_all_hosts(Heartbeat())
            for each in inputs:
                for action in self._supervisor.handle(each, now):
                    if isinstance(action, EndRun):
                        return action.ending
                    self._carry_out(action)
                if isinstance(each, HostMessageReceived) and isinstance(each.message, Event):
                    self._handle_event(each.node, each.message)

    def _wait_for_inputs(self) -> list[SupervisorInput]:
        """Wait briefly for a host's report. A Ctrl-C comes before that, and a tick after it."""
        reports = []
        with suppress(queue.Empty):
            reports.append(self._backend.reports.get(timeout=0.1))
        if interrupts := self._backend.interrupts.count:
            return [StopRequested(at_once=interrupts > 1), *reports, Tick()]
        return [*reports, Tick()]

    def _carry_out(self, action: TellUser | SpawnNode | StopRun | AbortRun) -> None:
        match action:
            case TellUser(is_warning=True):
                warning = RunWarning(WarningKind.NODE_LOST, action.text)
                self._warnings.warn(warning, full_text=action.private_text)
            case TellUser():
                self._console.note(action.text)
            case SpawnNode(name=name):
                self._host_by_node[name].send(action)
            case _:
                self._send_to_all_hosts(action)

    def _handle_event(self, node: str, event: Event) -> None:
        """Give the sink the root's events, all warnings and progress, and the slowest round."""
        if self._supervisor.has_failed:  # Hosts that have lost their folders must not rewind ours.
            return
        if isinstance(event, RunStarted):
            self._last_allowed_round = -1  # After a recovery, the same limit must be sent again.
            if event.members:
                self._follow_members(event.members, event.round)
        if isinstance(event, RunStarted | RoundReached) and node in self._rounds_done:
            self._record_progress(node, event.round)
        is_from_root = node == self._backend.root
        if isinstance(event, WorkProgressed):
            self._sink(replace(event, task=f"{node} is {event.task}"))
        elif isinstance(event, WarningIssued) or (
            is_from_root and not isinstance(event, RoundReached)
        ):
            self._sink(event)

    def _follow_members(self, members: list[str], start_round: int) -> None:
        """Count only the rounds of these members from now on, and take the first as the root."""
        # A node that someone has started by hand reports nothing, and heeds no limit.
        supervised = self._supervisor.running.intersection(members)
        self._rounds_done = {name: self._rounds_done.get(name, start_round) for name in supervised}
        self._backend.root = members[0]

    def _record_progress(self, node: str, done: int) -> None:
        """Note a node's round, and move the limit of all nodes if the slowest has moved."""
        self._rounds_done[node] = done
        slowest = min(self._rounds_done.values())
        limit = slowest + self._max_lead
        if limit != self._last_allowed_round:
            self._last_allowed_round = limit
            self._send_to_all_hosts(LimitRounds(limit))
            self._sink(RoundReached(slowest))

    def _send_to_all_hosts(self, command: Command) -> None:
        for host in self._backend.hosts:
            host.send(command)


def _build_supervisor(backend: Backend) -> Supervisor:
    plan = backend.plan
    # Nodes that see the result check it themselves, and may repeat its rounds after damage.
    nodes_check_result = plan.run.absence and backend.shares_folder
    return Supervisor(
        plan.run,
        hosts={host.label: host.nodes for host in backend.hosts},
        result_round=0 if nodes_check_result else result_round(backend.folder.path / RESULT),
        membership_schedule=plan.membership_schedule if plan.run.absence else None,
        is_new_run=not backend.folder.furthest().progress().has_rounds,
    )


class _RunDirectoryMirror:
    """This sink keeps the launcher's folder up to date while the root writes on another host."""

    def __init__(self, folder: RunFolder, rounds: int) -> None:
        self._folder = folder
        self._rounds = rounds
        self._history = MetricsFile(folder.metrics)

    def __call__(self, event: Event) -> None:
        match event:
            case RunStarted(round=done, achieved=achieved):
                self._history.truncate(achieved or -1)
                self._folder.summary.unlink(missing_ok=True)
                if done < self._rounds:
                    self._folder.discard_report()
            case ModelEvaluated(metrics=metrics):
                self._history.add(metrics)
