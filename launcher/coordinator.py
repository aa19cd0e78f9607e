"""Sees a run through on its hosts: spawns nodes, issues gates and restarts the dead."""

import math
import queue
import signal
import time
from dataclasses import asdict

from dsbo_node.ending import Ending
from dsbo_node.errors import RunError
from dsbo_node.lines import Message
from launcher.backends.hosts import Backend
from launcher.display import Display

STOP_DEADLINE = 8.0  # seconds; nodes give up on an orderly stop after 5
END_DEADLINE = 3.0
HEARTBEAT = 1.0  # tells hosts that the launcher lives


class Coordinator:
    def __init__(self, backend: Backend, display: Display) -> None:
        plan, self._backend, self._display = backend.plan, backend, display
        self._run, self._folder, self._root = plan.run, backend.folder, plan.graph.names[0]
        self._host_of = {name: host for host in backend.hosts for name in host.nodes}
        self._rounds = dict.fromkeys(plan.graph.names, 0)
        self._gate = 0
        self._running: set[str] = set()
        self._endings: dict[str, Ending] = {}
        self._restarts = 0
        self._stopping = False
        self._deadline = math.inf

    def run(self) -> Ending:
        interrupts, beat = self._backend.interrupts, time.monotonic()
        for name in self._host_of:
            self._spawn(name)
        while self._running and time.monotonic() < self._deadline and interrupts.count < 2:
            if time.monotonic() > beat + HEARTBEAT:
                beat = time.monotonic()
                self._tell_all({})
            try:
                event = self._backend.events.get(timeout=0.1)
            except queue.Empty:
                event = None
            if interrupts.count:
                self._stop()
            if event and (handle := getattr(self, f"_on_{event['event'].replace('-', '_')}", None)):
                handle(event["node"], event)
        return self._outcome()

    def _outcome(self) -> Ending:
        endings = list(self._endings.values())
        failures = sorted((e for e in endings if e.status == "failed"), key=lambda e: e.hearsay)
        finished = any(ending.status == "finished" for ending in endings)
        return failures[0] if failures else Ending("finished" if finished else "stopped")

    def _spawn(self, name: str) -> None:
        self._running.add(name)
        self._host_of[name].tell({"spawn": name})

    def _tell_all(self, command: Message) -> None:
        for host in self._backend.hosts:
            host.tell(command)

    def _stop(self) -> None:
        if self._stopping:
            return
        self._stopping = True
        self._display.note("Stopping at a checkpoint. Press Ctrl-C again to stop at once.")
        self._tell_all({"stop": True})
        self._end_within(STOP_DEADLINE)

    def _end_within(self, seconds: float) -> None:
        self._deadline = min(self._deadline, time.monotonic() + seconds)

    def _on_started(self, name: str, event: Message) -> None:
        if name == self._root:
            self._display.started(event["round"], event)
            if not self._backend.shares_folder:
                self._folder.rewind(event["round"] or -1)
                self._folder.summary.unlink(missing_ok=True)
        self._gate = -1  # after a recovery the same gate may have to be sent again
        self._on_progress(name, event)

    def _on_progress(self, name: str, event: Message) -> None:
        self._rounds[name] = event["round"]
        slowest = min(self._rounds.values())
        if slowest + self._run.lead != self._gate:
            self._gate = slowest + self._run.lead
            self._tell_all({"gate": self._gate})
            self._display.reached(slowest)

    def _on_metrics(self, name: str, event: Message) -> None:
        self._display.evaluated(event["metrics"])
        if not self._backend.shares_folder:
            self._folder.append_metrics(event["metrics"])

    def _on_interrupted(self, name: str, event: Message) -> None:
        self._stop()

    def _on_warning(self, name: str, event: Message) -> None:
        self._display.warn(event["message"])

    def _on_ended(self, name: str, event: Message) -> None:
        self._record(name, Ending(**event["ending"]))

    def _record(self, name: str, ending: Ending) -> None:
        if ending.status == "failed":
            self._tell_all({"abort": asdict(ending.for_others())})
        self._endings[name] = ending
        # One node finishes only when all have written their outputs.
        self._end_within(END_DEADLINE)

    def _on_exited(self, name: str, event: Message) -> None:
        self._running.discard(name)
        if self._endings or self._stopping:
            return
        code = event["code"]
        how = (
            f"was killed by {signal.Signals(-code).name}"
            if code < 0
            else f"exited with code {code}"
        )
        if self._restarts < self._run.max_restarts:
            self._restarts += 1
            self._display.warn(
                f"{name} {how}; restart {self._restarts} of {self._run.max_restarts}"
            )
            self._spawn(name)
        else:
            cause = (
                f"{name} {how}, and max_restarts ({self._run.max_restarts}) is spent; "
                f"see {self._folder.node(name).log}, then use --resume"
            )
            self._record(name, Ending.of(RunError(cause)))

    def _on_host_lost(self, name: str, event: Message) -> None:
        host = self._host_of[name]
        lost = self._running & set(host.nodes)
        self._running -= lost
        if lost and not self._endings and not self._stopping:
            cause = f"lost the nodes on {host.label} ({host.last_words()}); use --resume"
            self._record(name, Ending.of(RunError(cause)))
