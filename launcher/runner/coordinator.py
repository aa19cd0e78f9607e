"""The launcher's main loop, which sees a run through on its hosts."""

import queue
import time
from contextlib import suppress

from dsbo_node.events import Evaluated, Event, Reached, Sink, Started, Warned, to_all
from dsbo_node.folders import RESULT, RunFolder
from dsbo_node.history import History
from dsbo_node.lifecycle import time_limits
from dsbo_node.lifecycle.actions import EndRun, TellUser
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.inputs import StopRequested, Tick
from dsbo_node.lifecycle.supervisor import HostReport, Supervisor, SupervisorInput
from dsbo_node.messages import AbortRun, Command, Heartbeat, LimitRounds, SpawnNode, StopRun
from dsbo_node.run_warnings import RunWarning, WarningKind
from dsbo_node.tensor_headers import result_round
from launcher.backends.local import Backend
from launcher.sinks.launcher_warnings import LauncherWarnings
from launcher.terminal.progress import ProgressDisplay


class Coordinator:
    """Feeds the supervisor with the hosts' reports, and carries out its actions.

    It also merges the nodes' events into one stream for the launcher's sinks, and limits how far
    any node gets ahead of the slowest.
    """

    def __init__(
        self, backend: Backend, display: ProgressDisplay, warnings: LauncherWarnings, sink: Sink
    ) -> None:
        plan = backend.plan
        self._backend = backend
        self._display = display
        self._warnings = warnings
        self._host_of = {name: host for host in backend.hosts for name in host.nodes}
        # Nodes that see the result check it themselves, and may repeat its rounds after damage.
        nodes_check_result = plan.run.absence and backend.shares_folder
        self._supervisor = Supervisor(
            plan.run,
            hosts={host.label: host.nodes for host in backend.hosts},
            result_round=0 if nodes_check_result else result_round(backend.folder.path / RESULT),
            timetable=plan.timetable if plan.run.absence else None,
            is_new_run=not backend.folder.furthest().progress().has_rounds,
        )
        self._emit = sink
        if not backend.shares_folder:
            self._emit = to_all(_FolderMirror(backend.folder, plan.run.algorithm.rounds), sink)
        self._max_lead = plan.run.lead
        self._rounds_done = dict.fromkeys(plan.graph.names, 0)
        self._last_allowed_round = 0

    def run(self) -> Ending:
        """Start every node, and return once the run has ended."""
        clock = time_limits.AwakeClock(time.monotonic())
        for name, host in self._host_of.items():
            host.tell(self._supervisor.spawn_command(name))
        next_heartbeat = 0.0
        while True:
            inputs = self._wait_for_inputs()
            now = clock.read(time.monotonic())
            if now > next_heartbeat:
                next_heartbeat = now + time_limits.HEARTBEAT_INTERVAL
                self._tell_all(Heartbeat())
            for each in inputs:
                for action in self._supervisor.handle(each, now):
                    if isinstance(action, EndRun):
                        return action.ending
                    self._carry_out(action)
                if isinstance(each, HostReport) and isinstance(each.message, Event):
                    self._pass_on(each.node, each.message)

    def _wait_for_inputs(self) -> list[SupervisorInput]:
        """Wait briefly for a host's report. A Ctrl-C comes before that, and a tick after it."""
        inputs: list[SupervisorInput] = [Tick()]
        with suppress(queue.Empty):
            inputs.insert(0, self._backend.reports.get(timeout=0.1))
        if interrupts := self._backend.interrupts.count:
            inputs.insert(0, StopRequested(at_once=interrupts > 1))
        return inputs

    def _carry_out(self, action: TellUser | SpawnNode | StopRun | AbortRun) -> None:
        match action:
            case TellUser(is_warning=True):
                warning = RunWarning(WarningKind.NODE_LOST, action.text)
                self._warnings.warn(warning, full_text=action.private_text)
            case TellUser():
                self._display.note(action.text)
            case SpawnNode(name=name):
                self._host_of[name].tell(action)
            case _:
                self._tell_all(action)

    def _pass_on(self, name: str, event: Event) -> None:
        """Give the sinks the root's events, every node's warnings, and the slowest one's round."""
        if self._supervisor.has_failed:  # Hosts that have lost their folders must not rewind ours.
            return
        if isinstance(event, Started):
            self._last_allowed_round = -1  # After a recovery, the same limit must be sent again.
            if event.members:
                # A node that someone has started by hand reports nothing, and heeds no limit.
                ours = self._supervisor.running.intersection(event.members)
                self._rounds_done = {
                    each: self._rounds_done.get(each, event.round) for each in ours
                }
                self._backend.root = event.members[0]
        if isinstance(event, Started | Reached) and name in self._rounds_done:
            self._note_round(name, event.round)
        is_from_root = name == self._backend.root and not isinstance(event, Reached)
        if is_from_root or isinstance(event, Warned):
            self._emit(event)

    def _note_round(self, name: str, done: int) -> None:
        self._rounds_done[name] = done
        slowest = min(self._rounds_done.values())
        if slowest + self._max_lead != self._last_allowed_round:
            self._last_allowed_round = slowest + self._max_lead
            self._tell_all(LimitRounds(self._last_allowed_round))
            self._emit(Reached(slowest))

    def _tell_all(self, command: Command) -> None:
        for host in self._backend.hosts:
            host.tell(command)


class _FolderMirror:
    """Keeps the launcher's folder up to date, where the root's engine writes into another one."""

    def __init__(self, folder: RunFolder, rounds: int) -> None:
        self._folder = folder
        self._rounds = rounds
        self._history = History(folder.metrics)

    def __call__(self, event: Event) -> None:
        match event:
            case Started(round=done, achieved=achieved):
                self._history.truncate(achieved or -1)
                self._folder.summary.unlink(missing_ok=True)
                if done < self._rounds:
                    self._folder.discard_report()
            case Evaluated(metrics=metrics):
                self._history.add(metrics)
