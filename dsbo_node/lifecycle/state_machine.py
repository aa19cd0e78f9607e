"""This state machine takes one node, or the simulator, from its start to the end of a run.

Theory of operation
-------------------

The machine does no I/O. Its process tells it everything that happens, as one of the inputs in
`inputs.py` together with the time, and carries out the actions of `actions.py` that it gets back.
So the tests can drive the real rules through thousands of random histories of faults.

A node is in one of four phases. `_TRANSITIONS` lists every move among the first three:

    LOADING ──DataLoaded──▶ CONNECTING ──Started──▶ RUNNING
                                ▲                      │
                                └──────ConnectionEpochBegan──────┘

An epoch is a stretch of time in which no link changes anywhere. When one ends, all nodes give up
their rounds since the last checkpoint, wait for their links, and choose a checkpoint to go on from
by the rules in `recovery.py`. So a first start, a crash and a resume all take the same path. While
it is RUNNING, the engine asks for a command between any two rounds. That is CONTINUE, at once,
unless the root has proposed a barrier (`round_barrier.py`) for a checkpoint or a stop.

Any phase can go to ENDED, in `_end`. The first ending counts, and later inputs are ignored.

    finished   All nodes hold their final outputs. The engine says so, or a neighbour's goodbye, or
               this node's own record, if it was restarted after its neighbours had left.
    stopped    Somebody has asked for a stop. All nodes write a checkpoint and a result at a
               barrier, however slow the rounds before it are. Only a missing neighbour, loading,
               or a second Ctrl-C makes a node stop without them.
    failed     An error has occurred here or at a neighbour, or a deadline has passed: for a
               neighbour to appear or return, for a step, or for a link to last until a checkpoint.

Most failures end the run everywhere. But a process with the wrong folder, or a second copy of a
node, must not end a run that is under way. Its failure is local, and its neighbours go on waiting
for the right process.

With `away` or `absence`, the members can change, and CONNECTING does not wait for every link. Each
epoch then begins with a view change (`view_change.py`), which picks the members. The other nodes
stay in CONNECTING, where they pass messages on, and they end when the members do.

`supervisor.py` has what a launcher adds to all this.
"""

from dataclasses import replace
from enum import StrEnum, auto

from dsbo_node.common.errors import ErrorKind, join_limited
from dsbo_node.config.run import Run
from dsbo_node.graph.membership_schedule import MembershipSchedule, View
from dsbo_node.lifecycle import inputs
from dsbo_node.lifecycle.actions import (
    Action,
    BeginConnectionEpoch,
    EndRun,
    EngineCommand,
    StartEngine,
    TellUser,
)
from dsbo_node.lifecycle.checkpoint_timer import CheckpointTimer
from dsbo_node.lifecycle.ending import Ending, SavedProgress
from dsbo_node.lifecycle.engine_events import CheckpointCommitted, ResultsWritten, RunStarted
from dsbo_node.lifecycle.failure import Failure
from dsbo_node.lifecycle.link_monitor import LinkMonitor
from dsbo_node.lifecycle.peer_messages import AbsenceReport, PeerMessage, PresenceReport, StopNotice
from dsbo_node.lifecycle.pending_stop import PendingStop
from dsbo_node.lifecycle.recovery import ResumeRefusal, Resumption
from dsbo_node.lifecycle.round_barrier import RoundBarrier
from dsbo_node.lifecycle.tree_position import TreePosition
from dsbo_node.lifecycle.view_decision import WaitForMembers
from dsbo_node.lifecycle.view_tracker import ViewTracker


class Phase(StrEnum):
    """A phase says how far a node has come. It is CONNECTING until all members have set up."""

    LOADING = auto()
    CONNECTING = auto()
    RUNNING = auto()
    ENDED = auto()


_TRANSITIONS: dict[tuple[Phase, type], Phase] = {
    (Phase.LOADING, inputs.DataLoaded): Phase.CONNECTING,
    (Phase.LOADING, RunStarted): Phase.RUNNING,  # The simulator has nobody to connect to.
    (Phase.CONNECTING, RunStarted): Phase.RUNNING,
    (Phase.RUNNING, inputs.ConnectionEpochBegan): Phase.CONNECTING,
}


class Lifecycle:
    """A lifecycle decides when a node's engine runs, saves and stops, and how its run ends.

    Args:
        position: The node's name and neighbours, and its place in the spanning tree.
        run: The run's settings.
        outputs: Where an earlier process of this node knew the final outputs to be.
        membership_schedule: The planned views. Give it only if the run may go on without some
            nodes.
    """

    def __init__(
        self,
        position: TreePosition,
        run: Run,
        outputs: inputs.OutputStatus = "nowhere",
        membership_schedule: MembershipSchedule | None = None,
    ) -> None:
        self.position = position
        self.phase = Phase.LOADING
        self.saved = SavedProgress()
        self._run = run
        self._outputs = outputs
        self._now = 0.0
        self._is_new_run = False
        self._is_in_round = False  # If it is, the engine has something new to save afterwards.
        self._has_newcomers = False

        self._links = LinkMonitor(position, run)
        self._barrier = RoundBarrier(position)
        self._timer = CheckpointTimer(periodic=not run.checkpoint_every)
        self._stop = PendingStop(self._links)
        self._views = (
            ViewTracker(position.name, run, membership_schedule, self._links)
            if membership_schedule
            else None
        )

    @property
    def view(self) -> View | None:
        """The latest view that this node has heard of, if the members may change."""
        return self._views.view if self._views else None

    @property
    def wait(self) -> WaitForMembers | None:
        """Why this node's group cannot go on, if the members may change."""
        return self._views.wait if self._views else None

    @property
    def is_root(self) -> bool:
        """Whether this node is the first member, so far as it knows."""
        if self._views:
            return self.view is not None and self.view.members[0] == self.position.name
        return self.position.parent is None

    @property
    def is_absent(self) -> bool:
        return self.view is not None and self.position.name not in self.view.members

    @property
    def is_stopping(self) -> bool:
        return self._stop.is_requested

    @property
    def is_holding_engine(self) -> bool:
        """Whether the engine may not begin another round until a barrier has been decided."""
        return self._barrier.is_polling

    @property
    def missing_neighbours(self) -> list[str]:
        """The neighbours without which this node cannot go on."""
        if self._views and not self.wait:
            return []
        return list(self._links.down_since)

    def refuses(self, peer: str) -> bool:
        """Return whether this neighbour may neither be dialled nor admitted just now."""
        return self._views is not None and peer in self._views.backoff.refused

    def handle(self, event: inputs.Input, now: float) -> list[Action]:
        """Take one input, and return what to do. `now` counts seconds from this object's birth."""
        if self.phase == Phase.ENDED:
            return []
        self._now = now
        phase_before = self.phase
        self.phase = _TRANSITIONS.get((phase_before, type(event)), phase_before)
        if phase_before == Phase.RUNNING and self.phase == Phase.CONNECTING:
            self._timer.note_rollback()

        actions = self._dispatch(event)
        if self._views and self.phase == Phase.CONNECTING:
            actions += self._advance_view_change(self._views)
        if self.phase != Phase.ENDED:
            actions += self._propose_barrier()
            if release := self._barrier.release_engine():
                self._is_in_round = release.command == EngineCommand.CONTINUE
                actions.append(release)
        return actions

    def _dispatch(self, event: inputs.Input) -> list[Action]:
        match event:
            # These come from the engine.
            case inputs.BoundaryReached(round=done):
                self._barrier.note_boundary(done)
            case inputs.DataLoaded() if self._views:
                return [
                    BeginConnectionEpoch()
                ]  # In this epoch the node has reported that it is loading.
            case inputs.LocalCheckpointsListed(inventory=inventory) if self._views:
                inventory = replace(inventory, is_new_run=self._is_new_run)
                return self._views.protocol.report_presence(inventory)
            case inputs.ResumeRefused(refusal=refusal):
                return self._on_refusal(refusal)
            case inputs.MembersInsufficient(reason=reason) if self._views and self.view:
                self._views.wait = WaitForMembers(reason, self.view)
            case RunStarted():
                self.saved = SavedProgress.after(event)
                self._timer.note_start(self._now)
                self._barrier.next_boundary = event.round
            case CheckpointCommitted():
                self._on_checkpoint(event)
            case ResultsWritten():
                self.saved = SavedProgress.after(event)
            case inputs.OutputsWritten(status=outputs):
                self._outputs = outputs
            case inputs.EngineDone(status=status):
                return self._end(Ending(status))

            # These come from the process.
            case inputs.Tick(busy_for=busy_for):
                return self._check_links() or self._check_step(busy_for) or self._check_stop()
            case inputs.StopRequested(at_once=True):
                return self._end(Ending("stopped"))
            case inputs.StopRequested():
                return self._stop.request()
            case inputs.FreshStartConfirmed():
                self._is_new_run = True
            case inputs.FinishedElsewhere(folder=folder):
                if self._views and self._views.is_left_out(self._now):
                    return self._finish_without_us(f"in {folder}")
            case inputs.FailureReported(failure=failure):
                # A site that cannot even join must not end the run for those that can.
                if self._run.absence and not self.saved.has_started:
                    failure = replace(failure, is_local=True)
                return self._end(Ending.failed(failure))

            # These come from the network.
            case inputs.LinkUp(peer=peer):
                self._links.note_link_up(peer)
            case inputs.LinkDown(peer=peer, silent_for=silent_for):
                return self._on_link_down(peer, silent_for)
            case inputs.ConnectionEpochBegan():
                return self._on_new_epoch()
            case inputs.HandshakeFailed():
                return self._on_failed_handshake(event)
            case inputs.MessageReceived(peer=peer, message=message):
                return self._on_message(peer, message)
            case inputs.GoodbyeReceived(peer=peer, ending=ending):
                return self._on_goodbye(peer, ending)
        return []

    # These methods end the run.

    def _end(self, ending: Ending) -> list[Action]:
        self.phase = Phase.ENDED
        is_cut_off = bool(self._run.absence and self.wait and not self.wait.is_brief)
        saved = replace(self.saved, is_outdated=self.is_absent or is_cut_off)
        return [EndRun(replace(ending, saved=saved))]

    def _fail_locally(self, cause: str) -> list[Action]:
        """End this process as the wrong one for its node, and let the others wait for another."""
        return self._end(Ending.failed(Failure(ErrorKind.INPUT, cause, is_local=True)))

    def _finish_without_us(self, where: str) -> list[Action]:
        text = f"the run has finished without {self.position.name}; the result is {where}"
        return [TellUser(text), *self._end(Ending("finished"))]

    def _act_on(self, finding: Ending | TellUser | None) -> list[Action]:
        """Turn what one of the machine's parts has found into actions."""
        if isinstance(finding, Ending):
            return self._end(finding)
        return [finding] if finding else []

    # These methods handle one input each.

    def _on_checkpoint(self, committed: CheckpointCommitted) -> None:
        self.saved = SavedProgress.after(committed)
        self._is_in_round = True
        self._timer.note_checkpoint(self._now, committed.seconds)
        self._links.note_checkpoint()
        if self._views and self.view:
            self._views.note_progress(committed.round, self.view.members)

    def _on_refusal(self, refusal: ResumeRefusal) -> list[Action]:
        cause = f"cannot resume: {refusal.cause}"
        if self.position.name in refusal.refused_nodes:
            return self._fail_locally(cause)
        if not refusal.refused_nodes:
            return self._end(Ending.failed(Failure(ErrorKind.INPUT, cause)))
        return [TellUser(f"waiting: {refusal.cause}", is_warning=True)]

    def _on_link_down(self, peer: str, silent_for: float) -> list[Action]:
        if self._views and self._run.absence:
            # `absence.after` counts from the neighbour's last sign of life.
            self._links.note_link_down(peer, since=self._now - silent_for)
            return self._act_on(self._views.handle_lost_link(peer, self._now))
        self._links.note_link_down(peer, since=self._now)
        if not self._views or self._views.are_members(peer, self.position.name):
            self._links.count_loss(peer)
        if self._outputs != "nowhere":
            return []
        return self._act_on(self._links.check_losses(peer))

    def _on_new_epoch(self) -> list[Action]:
        self._barrier = RoundBarrier(self.position)
        self._is_in_round = False
        actions = []
        if self._views:
            self._views.begin_epoch()
            if self.phase == Phase.LOADING:
                actions += self._views.protocol.report_presence(inventory=None)
        # A notice that was on its way is lost with the old epoch, and a neighbour may be new.
        return actions + self._stop.notify_neighbours()

    def _on_failed_handshake(self, handshake: inputs.HandshakeFailed) -> list[Action]:
        # A stray process must not end a run that is under way, so only the newcomer gives in.
        was_linked = handshake.peer in self._links.ever_linked
        is_under_way = was_linked or (self._views is not None and self.saved.has_started)
        if handshake.error == inputs.HandshakeFailureKind.SETTINGS_DIFFER and not is_under_way:
            cause = f"{handshake.cause}; give every node the same files and dsbo"
            return self._end(Ending.failed(Failure(ErrorKind.INPUT, cause)))
        if (
            handshake.error == inputs.HandshakeFailureKind.DUPLICATE_NODE
            and not self.saved.has_started
        ):
            return self._fail_locally(
                f"{self.position.name} is already running, and linked to {handshake.peer}; "
                "start each node once"
            )
        self._links.note_failed_handshake(handshake.peer, handshake.cause)
        return []

    def _on_message(self, peer: str, message: PeerMessage) -> list[Action]:
        if isinstance(message, StopNotice):
            return self._stop.request()
        if isinstance(message, PresenceReport | AbsenceReport):
            return self._views.protocol.receive(peer, message) if self._views else []
        return self._barrier.receive(peer, message)

    def _on_goodbye(self, peer: str, ending: Ending) -> list[Action]:
        if ending.failure and ending.failure.is_local:
            cause = ending.failure.cause
            self._links.note_local_failure(peer, cause)
            if self._run.absence:
                text = f"{peer} cannot take part: {cause}"
            else:
                text = f"{peer} was refused, and the run waits for it: {cause}"
            return [TellUser(text, is_warning=True)]
        if ending.status != "finished" or self._outputs != "nowhere":
            return self._end(ending)
        if self._views:
            holders = self.view.members if self.view and self.is_absent else [peer]
            return self._finish_without_us(f"at {join_limited(holders)}")
        return self._fail_locally(
            f"{peer} has finished the run, but the folder of {self.position.name} lacks its "
            "outputs; give the folder and the settings that were used before"
        )

    # These methods check the deadlines, at every tick.

    def _check_links(self) -> list[Action]:
        if self._views:
            self._views.readmit_neighbours(self._now)
            return self._act_on(self._views.check_deadlines(self._now, self._outputs))
        return self._act_on(self._links.check_deadlines(self._now, self._outputs))

    def _check_step(self, busy_for: float) -> list[Action]:
        limit = self._run.timeouts.step
        if busy_for <= limit:
            return []
        what = f"round {self._barrier.next_boundary}" if self.phase == Phase.RUNNING else "loading"
        cause = f"{what} has taken over {limit:g} s; raise timeouts.step if that is normal"
        return self._end(Ending.failed(Failure(ErrorKind.RUN, cause, origin=self.position.name)))

    def _check_stop(self) -> list[Action]:
        is_loading = self.phase == Phase.LOADING
        obstacle = self._stop.check_deadline(self._now, self.missing_neighbours, is_loading)
        if obstacle is None:
            return []
        warning = TellUser(f"stopping without a new checkpoint: {obstacle}", is_warning=True)
        return [warning, *self._end(Ending("stopped"))]

    # These methods run after every input.

    def _advance_view_change(self, views: ViewTracker) -> list[Action]:
        actions = views.report_absences(self._now)
        decision = views.take_decision()
        match decision:
            case ResumeRefusal():
                actions += self._on_refusal(decision)
            case Resumption() if self.is_absent:
                actions.append(TellUser(f"away after round {decision.round:,}"))
            case Resumption(view=View() as view):
                self.position = self.position.in_view(view, views.membership_schedule)
                self._barrier = RoundBarrier(self.position)
                self._has_newcomers = bool(decision.newcomers)
                actions.append(StartEngine(decision))
        return actions

    def _propose_barrier(self) -> list[Action]:
        """At the root, propose a barrier if a stop is wanted or a checkpoint is due."""
        if self.position.parent is not None or self.phase != Phase.RUNNING:
            return []
        if self._barrier.is_polling or self._barrier.is_stop_proposed or self.missing_neighbours:
            return []
        if self._stop.is_requested and self._may_stop:
            return self._barrier.propose(stop=True)
        if self._is_in_round and not self._barrier.is_scheduled and self._timer.is_due(self._now):
            return self._barrier.propose(stop=False)
        return []

    @property
    def _may_stop(self) -> bool:
        """Whether a stop would leave every member a checkpoint. Newcomers need one round first."""
        return self._is_in_round or not self._has_newcomers
