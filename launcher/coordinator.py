"""Sees a run through on its hosts: carries out the supervisor's decisions, and issues gates."""

import queue
import time
from contextlib import suppress
from dataclasses import replace

from dsbo_node.events import Evaluated, Event, Reached, Sink, Started, Warned, to_all
from dsbo_node.folders import RESULT, RunFolder
from dsbo_node.history import History
from dsbo_node.lifecycle import times
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.supervisor import Reported, Supervisor
from dsbo_node.lifecycle.vocabulary import End, Note, StopAsked, Tick
from dsbo_node.messages import Command, Ended, Gate, Heartbeat, HostLost, Spawn
from dsbo_node.run_warnings import RunWarning, WarningKind
from dsbo_node.tensor_headers import result_round
from launcher.backends.local import Backend
from launcher.display import Display
from launcher.run_warnings import LauncherWarnings


class Coordinator:
    """The supervisor's I/O. The launcher's sinks get one stream of events for the whole run.

    What the supervisor says goes into shared files, so it hears only the public form of a cause.
    The full cause goes to the terminal.
    """

    def __init__(
        self, backend: Backend, display: Display, warnings: LauncherWarnings, sink: Sink
    ) -> None:
        self._warnings = warnings
        self._failures: dict[str, Ending] = {}  # as their nodes have reported them
        self._full_causes: dict[str, str] = {}  # by their public form, which names the node or host
        plan, self._backend, self._display = backend.plan, backend, display
        self._lead = plan.run.lead
        self._host_of = {name: host for host in backend.hosts for name in host.nodes}
        hosts = {host.label: host.nodes for host in backend.hosts}
        # Nodes that see the result check it themselves, and may repeat its rounds after damage.
        is_checked = plan.run.absence and backend.shares_folder
        self._supervisor = Supervisor(
            plan.run,
            hosts,
            0 if is_checked else result_round(backend.folder.path / RESULT),
            plan.timetable if plan.run.absence else None,
            is_new_run=not backend.folder.furthest().progress().has_rounds,
        )
        mirror = [] if backend.shares_folder else [_Mirror(backend.folder)]
        self._emit: Sink = to_all(*mirror, sink)
        self._rounds, self._gate = dict.fromkeys(plan.graph.names, 0), 0

    def run(self) -> Ending:
        clock, interrupts = times.WakingClock(time.monotonic()), self._backend.interrupts
        for name, host in self._host_of.items():
            host.tell(self._supervisor.spawn(name))
        beat = 0.0
        while True:
            heard: list[Tick | StopAsked | Reported] = []
            with suppress(queue.Empty):
                heard.append(self._backend.reports.get(timeout=0.1))
            if interrupts.count:
                heard.insert(0, StopAsked(at_once=interrupts.count > 1))
            if (now := clock.read(time.monotonic())) > beat:
                beat = now + times.HEARTBEAT
                self._tell_all(Heartbeat())
            for each in [*heard, Tick()]:
                for decision in self._supervisor.handle(self._censored(each), now):
                    match decision:
                        case End(ending=ending):
                            return self._with_full_cause(ending)
                        case Note(text=text, is_warning=True):
                            warning = RunWarning(WarningKind.NODE_LOST, text)
                            self._warnings.warn(warning, self._in_full(text))
                        case Note(text=text):
                            self._display.note(text)
                        case Spawn(name=name):
                            self._host_of[name].tell(decision)
                        case _:
                            self._tell_all(decision)
                if isinstance(each, Reported) and isinstance(each.message, Event):
                    self._pass_on(each.node, each.message)

    def _censored(self, heard: Tick | StopAsked | Reported) -> Tick | StopAsked | Reported:
        match heard:
            case Reported(node=name, message=Ended(ending=ending)) if ending.censored:
                public = replace(ending, cause=ending.censored, censored="")
                self._full_causes[public.message] = ending.message
                self._failures[public.origin] = ending
                return Reported(name, Ended(public))
            case Reported(node=name, message=HostLost(reason=reason)):
                # The reason is the host's last line of standard error, which may be anything.
                public_reason = f"the process for {name} has ended"
                self._full_causes[public_reason] = reason
                return Reported(name, HostLost(public_reason))
        return heard

    def _in_full(self, text: str) -> str:
        for public, full in self._full_causes.items():
            text = text.replace(public, full)
        return text

    def _with_full_cause(self, ending: Ending) -> Ending:
        own = self._failures.get(ending.origin)
        is_its_own = own and own.censored == ending.cause
        cause = own.cause if own and is_its_own else self._in_full(ending.cause)
        return replace(ending, cause=cause, censored=ending.cause)

    def _pass_on(self, name: str, event: Event) -> None:
        if self._supervisor.has_failed:  # hosts that lost their folders must not rewind ours
            return
        if isinstance(event, Started):
            self._gate = -1  # after a recovery the same gate may have to be sent again
            if event.members:
                # A node that someone has started by hand tells us nothing, and heeds no gate.
                ours = self._supervisor.running.intersection(event.members)
                self._rounds = {each: self._rounds.get(each, event.round) for each in ours}
                self._backend.root = event.members[0]
        if isinstance(event, Started | Reached) and name in self._rounds:
            self._move_gate(name, event.round)
        is_ours = name == self._backend.root and not isinstance(event, Reached)
        if is_ours or isinstance(event, Warned):
            self._emit(event)

    def _move_gate(self, name: str, done: int) -> None:
        self._rounds[name] = done
        slowest = min(self._rounds.values())
        if slowest + self._lead != self._gate:
            self._gate = slowest + self._lead
            self._tell_all(Gate(self._gate))
            self._emit(Reached(slowest))

    def _tell_all(self, command: Command) -> None:
        for host in self._backend.hosts:
            host.tell(command)


class _Mirror:
    """Keeps the launcher's metrics up to date where the root writes into another folder."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._history = folder, History(folder.metrics)

    def __call__(self, event: Event) -> None:
        match event:
            case Started(achieved=achieved):
                self._history.truncate(achieved or -1)
                self._folder.summary.unlink(missing_ok=True)
            case Evaluated(metrics=metrics):
                self._history.add(metrics)
