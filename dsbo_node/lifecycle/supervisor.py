"""A launcher runs this state machine over all its nodes.

Each node's own lifecycle decides how the run ends for it. A launcher adds what no node can do: it
restarts nodes that have crashed, notices hosts that are lost, tells every node of a failure, and
picks the one ending that the user is shown. Like `Lifecycle`, the supervisor does no I/O.
"""

import math
import signal
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from dsbo_node.common.errors import ErrorKind
from dsbo_node.config.run import Run
from dsbo_node.graph.membership_schedule import MembershipSchedule
from dsbo_node.lifecycle import time_limits
from dsbo_node.lifecycle.actions import EndRun, TellUser
from dsbo_node.lifecycle.ending import Ending, SavedProgress
from dsbo_node.lifecycle.engine_events import CheckpointCommitted, RunStarted
from dsbo_node.lifecycle.failure import Failure
from dsbo_node.lifecycle.inputs import StopRequested, Tick
from dsbo_node.lifecycle.launcher_messages import (
    AbortRun,
    HostInterrupted,
    HostLost,
    Message,
    NodeEnded,
    NodeExited,
    SpawnNode,
    StopRun,
)

STOPPING_NOTE = "Stopping at a checkpoint, once the round is over. Ctrl-C again ends at once."


@dataclass(frozen=True)
class HostMessageReceived:
    """A host has sent a message about `node`. Its own messages bear its first node's name."""

    node: str
    message: Message


SupervisorInput = Tick | StopRequested | HostMessageReceived
SupervisorAction = SpawnNode | StopRun | AbortRun | TellUser | EndRun


class Supervisor:
    """This class decides what a launcher does about its nodes. It begins with every node spawned.

    Args:
        run: The run's settings.
        hosts: The names of each host's nodes, by the host's label.
        result_round: The round of the result in the launcher's own folder, if the nodes cannot see
            that one themselves.
        membership_schedule: The run's graph. With it, and under `absence`, nodes that are lost for
            good end the run only if the others can never be a majority.
        is_new_run: Whether the run directory holds no round yet.
    """

    def __init__(
        self,
        run: Run,
        hosts: Mapping[str, Sequence[str]],
        result_round: int = 0,
        membership_schedule: MembershipSchedule | None = None,
        is_new_run: bool = False,
    ) -> None:
        self._run = run
        self._hosts = hosts
        self._result_round = result_round
        self._membership_schedule = membership_schedule if run.absence else None
        self._is_new_run = is_new_run
        self._host_of = {name: label for label, names in hosts.items() for name in names}
        self._lease = time_limits.host_lease(run.timeouts)

        self.running = set(self._host_of)
        self._host_deadlines = dict.fromkeys(hosts, max(self._lease, run.timeouts.start))
        self._restarts: Counter[str] = Counter()
        self._saved = SavedProgress()
        self._endings: list[Ending] = []
        self._is_stopping = False
        self._now = 0.0
        self._end_at = math.inf

    @property
    def has_failed(self) -> bool:
        return any(ending.failure for ending in self._endings)

    def spawn_command(self, name: str) -> SpawnNode:
        """Return the command that starts a node. A run is new only until the nodes have started."""
        return SpawnNode(name, is_new_run=self._is_new_run and not self._saved.has_started)

    def handle(self, event: SupervisorInput, now: float) -> list[SupervisorAction]:
        """Take one input, and return what to do. `now` counts seconds from this object's birth."""
        self._now = now
        actions: list[SupervisorAction] = []
        match event:
            case Tick():
                actions = self._check_hosts()
            case StopRequested(at_once=True):
                self._end_at = now
            case StopRequested():
                actions = self._request_stop()
            case HostMessageReceived(node=node, message=message):
                self._host_deadlines[self._host_of[node]] = now + self._lease
                actions = self._on_report(node, message)
        if not self.running or now >= self._end_at:
            actions.append(EndRun(self._choose_ending()))
        return actions

    def _request_stop(self) -> list[SupervisorAction]:
        if self._is_stopping:
            return []
        self._is_stopping = True
        return [TellUser(STOPPING_NOTE), StopRun()]

    def _on_report(self, node: str, message: Message) -> list[SupervisorAction]:
        match message:
            case HostInterrupted():
                return self._request_stop()
            case RunStarted(achieved=achieved) if achieved < self._result_round:
                cause = (
                    f"cannot resume: the result here is of round {self._result_round:,}, but the "
                    "hosts hold none of its checkpoints; put their folders back, or use init_from"
                )
                return self._record(Ending.failed(Failure(ErrorKind.INPUT, cause, is_local=True)))
            case RunStarted() | CheckpointCommitted():
                self._saved = SavedProgress.after(message)
            case NodeEnded(ending=Ending(failure=Failure() as failure)) if self._can_spare(failure):
                self.running.discard(node)
                public_cause = None if failure.is_public else failure.public_message
                fix = "mend that, then use --resume"
                return self._go_on_or_fail(failure.message, fix, public_cause)
            case NodeEnded(ending=ending):
                return self._record(ending)
            case NodeExited(code=code):
                return self._on_node_exit(node, code)
            case HostLost(last_error_line=reason):
                host = self._host_of[node]
                if not self._is_stopping:
                    return self._on_host_lost(host, reason, f"the process for {node} has ended")
                # Slurm ends the hosts with the same signal that asks the launcher to stop.
                self.running.difference_update(self._hosts[host])
        return []

    def _can_spare(self, failure: Failure) -> bool:
        """Return whether the run may go on without a node that has failed in this way.

        Before the run is under way, a mistake is better mended than worked around.
        """
        is_under_way = self._saved.has_started and not self._endings
        return self._membership_schedule is not None and failure.is_local and is_under_way

    def _record(self, ending: Ending) -> list[SupervisorAction]:
        """Note an ending, and tell all nodes if it is a failure that has just begun."""
        self._endings.append(ending)
        # A node ends only when all have written their outputs, or when none will.
        self._end_at = min(self._end_at, self._now + time_limits.END_GRACE)
        if ending.failure and not ending.failure.is_relayed:
            return [AbortRun(ending.failure.for_others())]
        return []

    def _on_node_exit(self, name: str, code: int) -> list[SupervisorAction]:
        """Restart a node that has exited without an ending, if restarts are left."""
        was_running = name in self.running
        self.running.discard(name)
        if self._endings or not was_running:
            return []
        how = f"was killed by {_signal_name(-code)}" if code < 0 else f"exited with code {code}"
        limit = self._run.max_restarts
        # Where the others can go on without a node, it must not use up their restarts.
        used = self._restarts[name] if self._membership_schedule else self._restarts.total()
        if used < limit:
            self._restarts[name] += 1
            self.running.add(name)
            warning = TellUser(f"{name} {how}; restart {used + 1} of {limit}", is_warning=True)
            actions: list[SupervisorAction] = [warning, self.spawn_command(name)]
            if self._is_stopping:  # The node comes back only in order to get its result.
                actions.append(StopRun())
            return actions
        if self._is_stopping:
            return []
        cause = f"{name} {how}, and max_restarts ({limit}) is spent"
        return self._go_on_or_fail(cause, f"see nodes/{name}/private/node.log, then use --resume")

    def _check_hosts(self) -> list[SupervisorAction]:
        actions = []
        for host, deadline in self._host_deadlines.items():
            if self._now > deadline:
                reason = f"silent for {self._lease:g} s, so frozen or unreachable"
                actions += self._on_host_lost(host, reason)
        return actions

    def _on_host_lost(
        self, host: str, reason: str, public_reason: str | None = None
    ) -> list[SupervisorAction]:
        """Give up a host's nodes. `public_reason` replaces a private reason in shared files."""
        lost = self.running.intersection(self._hosts[host])
        self.running -= lost
        if not lost or self._endings:
            return []
        loss = f"lost the nodes on {host}"
        public_cause = f"{loss} ({public_reason})" if public_reason else None
        return self._go_on_or_fail(f"{loss} ({reason})", "use --resume", public_cause)

    def _go_on_or_fail(
        self, cause: str, fix: str, public_cause: str | None = None
    ) -> list[SupervisorAction]:
        """Go on after nodes are lost for good if a majority is left, and otherwise fail the run.

        `public_cause` replaces a private cause in shared files and at other sites.
        """
        sequel = f"; {fix}"
        if self._membership_schedule:
            largest_group = self._membership_schedule.largest_connected_view(self.running).members
            if 2 * len(largest_group) > len(self._host_of):
                text = f"{public_cause or cause}; the others go on"
                return [TellUser(text, is_warning=True, private_text=f"{cause}; the others go on")]
            sequel = f", and no majority is left together; {fix}"
        failure = Failure(ErrorKind.RUN, cause + sequel)
        if public_cause:
            failure = replace(failure, redacted_cause=public_cause + sequel)
        return self._record(Ending.failed(failure))

    def _choose_ending(self) -> Ending:
        """Return the first cause of a failure, or else the ending that has saved the most."""

        def rank(ending: Ending) -> tuple[bool, ...]:
            has_failed = ending.failure is not None
            is_first_cause = ending.failure is not None and not ending.failure.is_relayed
            has_finished = ending.status == "finished"
            is_current = not ending.saved.is_outdated
            return has_failed, is_first_cause, has_finished, is_current, ending.saved.has_result

        return max(self._endings, key=rank, default=Ending("stopped", self._saved))


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
