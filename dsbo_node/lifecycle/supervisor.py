"""What a launcher adds to its nodes' verdicts: restarts, and the faults that no node can see."""

import math
import signal
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from dsbo_node.config.run import Run
from dsbo_node.errors import InputError, RunError
from dsbo_node.events import Committed, Started
from dsbo_node.graph.timetable import Timetable
from dsbo_node.lifecycle import times
from dsbo_node.lifecycle.ending import Ending, Kept
from dsbo_node.lifecycle.vocabulary import End, Note, StopAsked, Tick
from dsbo_node.messages import Abort, Ended, Exited, HostLost, Interrupted, Message, Spawn, Stop

STOPPING = "Stopping at a checkpoint, once the round is over. Ctrl-C again ends at once."


@dataclass(frozen=True)
class Reported:
    """A host's own messages come under the name of its first node."""

    node: str
    message: Message


Decision = Spawn | Stop | Abort | Note | End


class Supervisor:
    """Inputs in and decisions out, like `Lifecycle`. It begins with every node spawned.

    `hosts` gives each host's nodes, and `result` is the round of the launcher's own result.
    With `absence` and a `timetable`, nodes that are lost for good end the run only if the rest can
    never be a majority. `is_new_run` says that the run directory holds no round yet.
    """

    def __init__(
        self,
        run: Run,
        hosts: Mapping[str, Sequence[str]],
        result: int = 0,
        timetable: Timetable | None = None,
        is_new_run: bool = False,
    ) -> None:
        self._is_new_run = is_new_run
        self._timetable = timetable if run.absence else None
        self._run, self._hosts, self._result = run, hosts, result
        self._host_of = {name: label for label, names in hosts.items() for name in names}
        self.running = set(self._host_of)
        lease = times.lease(run.timeouts)
        self._host_deadlines = dict.fromkeys(hosts, max(lease, run.timeouts.start))
        self._endings: list[Ending] = []
        self._kept = Kept()
        self._restarts: Counter[str] = Counter()
        self._is_stopping = False
        self._now, self._deadline = 0.0, math.inf

    @property
    def has_failed(self) -> bool:
        return any(ending.status == "failed" for ending in self._endings)

    def spawn(self, name: str) -> Spawn:
        """Give the order to start a node. Once the nodes have started, the run is no longer new."""
        return Spawn(name, self._is_new_run and self._kept.checkpoint is None)

    def handle(self, heard: Tick | StopAsked | Reported, now: float) -> list[Decision]:
        self._now = now
        decisions = self._react(heard)
        if not self.running or now >= self._deadline:
            decisions.append(End(self._verdict()))
        return decisions

    def _react(self, heard: Tick | StopAsked | Reported) -> list[Decision]:
        if isinstance(heard, Reported):
            host = self._host_of[heard.node]
            self._host_deadlines[host] = self._now + times.lease(self._run.timeouts)
        match heard:
            case Tick():
                return self._check_hosts()
            case StopAsked(at_once=True):
                self._deadline = self._now
            case StopAsked() | Reported(message=Interrupted()) if not self._is_stopping:
                self._is_stopping = True
                return [Note(STOPPING), Stop()]
            case Reported(message=Started(achieved=achieved)) if achieved < self._result:
                cause = (
                    f"cannot resume: the result here is of round {self._result:,}, but the hosts "
                    "hold none of its checkpoints; put their folders back, or use init_from"
                )
                return self._record(
                    replace(Ending.of(InputError(cause, public=True)), contained=True)
                )
            case Reported(message=Started() | Committed() as event):
                self._kept = self._kept.after(event)
            case Reported(node=name, message=Ended(ending=ending)) if self._can_spare(ending):
                self.running.discard(name)
                return self._go_on_or_fail(ending.message, "mend that, then use --resume")
            case Reported(message=Ended(ending=ending)):
                return self._record(ending)
            case Reported(node=name, message=Exited(code=code)):
                return self._replace_node(name, code)
            case Reported(message=HostLost(reason=reason)):
                # Slurm ends the hosts with the same signal that asks us to stop.
                return self._lose_host(host, reason, is_expected=self._is_stopping)
        return []

    def _can_spare(self, ending: Ending) -> bool:
        """Before the run is under way, a mistake is better mended than worked around."""
        is_under_way = self._kept.checkpoint is not None and not self._endings
        return bool(self._timetable and ending.contained and is_under_way)

    def _record(self, ending: Ending) -> list[Decision]:
        self._endings.append(ending)
        # A node ends only when all have written their outputs, or none will.
        self._deadline = min(self._deadline, self._now + times.END_GRACE)
        is_news = ending.status == "failed" and not ending.relayed
        return [Abort(ending.for_others())] if is_news else []

    def _replace_node(self, name: str, code: int) -> list[Decision]:
        was_needed = name in self.running
        self.running.discard(name)
        if self._endings or not was_needed:
            return []
        how = f"was killed by {_signal_name(-code)}" if code < 0 else f"exited with code {code}"
        most = self._run.max_restarts
        # Where the others can go on without a node, it must not use up their restarts.
        used = self._restarts[name] if self._timetable else self._restarts.total()
        if used < most:  # even while stopping, so that it gets its result
            self._restarts[name] += 1
            self.running.add(name)
            note = Note(f"{name} {how}; restart {used + 1} of {most}", is_warning=True)
            return [note, self.spawn(name), *([Stop()] if self._is_stopping else [])]
        if self._is_stopping:
            return []
        cause = f"{name} {how}, and max_restarts ({most}) is spent"
        return self._go_on_or_fail(cause, f"see nodes/{name}/private/node.log, then use --resume")

    def _go_on_or_fail(self, cause: str, fix: str) -> list[Decision]:
        if self._timetable:
            if 2 * len(self._timetable.among(self.running).members) > len(self._host_of):
                return [Note(f"{cause}; the others go on", is_warning=True)]
            cause += ", and no majority is left together"
        return self._record(Ending.of(RunError(f"{cause}; {fix}", public=True)))

    def _check_hosts(self) -> list[Decision]:
        silence = f"silent for {times.lease(self._run.timeouts):g} s, so frozen or unreachable"
        late = [host for host, deadline in self._host_deadlines.items() if self._now > deadline]
        return [each for host in late for each in self._lose_host(host, silence, False)]

    def _lose_host(self, host: str, reason: str, is_expected: bool) -> list[Decision]:
        lost = self.running.intersection(self._hosts[host])
        self.running -= lost
        if not lost or self._endings or is_expected:
            return []
        return self._go_on_or_fail(f"lost the nodes on {host} ({reason})", "use --resume")

    def _verdict(self) -> Ending:
        """The first cause of a failure, else the ending that kept the most."""

        def rank(ending: Ending) -> tuple[bool, ...]:
            failed = ending.status == "failed"
            finished = ending.status == "finished"
            is_current = not ending.kept.is_outdated
            first = failed and not ending.relayed
            return failed, first, finished, is_current, ending.kept.has_result

        return max(self._endings, key=rank, default=Ending("stopped", self._kept))


def _signal_name(number: int) -> str:
    known = {each.value: each.name for each in signal.Signals}
    return known.get(number, f"signal {number}")
