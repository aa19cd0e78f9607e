"""The life of a run at one node, or in the simulator: inputs in, decisions out, and no I/O.

    LOADING ──Loaded──▶ CONNECTING ──Started──▶ RUNNING ──Done──▶ ENDED
                            ▲                      │
                            └───────NewEpoch───────┘

Any phase can go to ENDED, with the first verdict that comes, and nothing changes after that:

    finished   All nodes hold their final outputs. The engine says so, or a neighbour's goodbye, or
               this node's own record, if it was restarted after its neighbours had left.
    stopped    A stop was asked for anywhere. It spreads to the root, which calls a meeting, where
               all write a checkpoint and a result. Rounds are waited for however slow they are.
               Only a missing neighbour, loading, or a second Ctrl-C ends a stop early.
    failed     An error here or at a neighbour, or a deadline: for a neighbour to appear or return,
               for a step, or for a link that never lasts until a checkpoint.

A process with the wrong folder, or a second copy of a node, fails alone. Its neighbours go on
waiting for the right one. Checkpoints by time are meetings too. `recovery.py` decides which
checkpoint an epoch starts from, `supervisor.py` what a launcher adds, and `times.py` the limits.

With `away` or `absence`, CONNECTING does not wait for every link. Each epoch begins with a roll
call (`roll_call.py`), from which `succession.py` picks the members. The other nodes stay in
CONNECTING: they pass signals on, and end when the members do. Under `absence`, a link that never
lasts is refused for a while (`backoff.py`), so that its node becomes absent.
"""

from collections import Counter
from dataclasses import replace
from enum import StrEnum, auto

from dsbo_node.config.run import Run
from dsbo_node.errors import InputError, RunError, some
from dsbo_node.events import Committed, ResultsWritten, Started
from dsbo_node.graph.timetable import Timetable, View
from dsbo_node.lifecycle import times
from dsbo_node.lifecycle.ending import Ending, Kept
from dsbo_node.lifecycle.meeting import Meetings, Place
from dsbo_node.lifecycle.members import Members
from dsbo_node.lifecycle.recovery import Refusal, Resumption
from dsbo_node.lifecycle.succession import Wait
from dsbo_node.lifecycle.vocabulary import (
    Arrived,
    Convene,
    Decision,
    Done,
    End,
    Failed,
    FinishedElsewhere,
    GaveUp,
    Heard,
    Input,
    Left,
    LinkDown,
    LinkUp,
    Loaded,
    NewEpoch,
    Note,
    NotLinked,
    Order,
    OutputsWritten,
    Present,
    Refused,
    Renew,
    RunIsNew,
    Send,
    StopAsked,
    StopWanted,
    Surveyed,
    Tick,
    Unfit,
    Written,
)

_NOT_DIALLED = "it has not dialled in"


class Phase(StrEnum):
    LOADING = auto()
    CONNECTING = auto()  # until every link is up, and all nodes have set up together
    RUNNING = auto()
    ENDED = auto()


class Lifecycle:
    """Owns every fact that bears on a run's end. `now` is in seconds, from 0 at its creation."""

    def __init__(
        self,
        place: Place,
        run: Run,
        written: Written = "nowhere",
        timetable: Timetable | None = None,
    ) -> None:
        """Give a `timetable` if the run may go on without some nodes."""
        self.place, self._run, self._timeouts, self._written = place, run, run.timeouts, written
        self._saves_by_time = not run.checkpoint_every
        self.phase, self.kept = Phase.LOADING, Kept()
        self._now, self._is_new_run = 0.0, False

        self.down_since = dict.fromkeys(place.neighbours, 0.0)
        self._ever_linked: set[str] = set()
        self._trouble = dict.fromkeys(place.neighbours, _NOT_DIALLED)
        self._losses: Counter[str] = Counter()  # of each link, since the last checkpoint

        self.is_stopping = False
        self._stop_blocked_since: float | None = None

        self._meetings = Meetings(place)
        self._stop_is_called = False
        self._is_in_round = False  # and so has something new to save at its end
        self._has_newcomers = False  # in this epoch
        self._saved_at, self._write_seconds = 0.0, 0.0
        self._hurried_interval: float | None = None

        self._members = Members(place, run, timetable, self.down_since) if timetable else None

    @property
    def view(self) -> View | None:
        """The latest that this node has heard of, where members may change."""
        return self._members.view if self._members else None

    @property
    def wait(self) -> Wait | None:
        return self._members.wait if self._members else None

    @property
    def is_root(self) -> bool:
        """Of the members, so far as this node knows."""
        if self._members:
            return bool(self.view and self.view.members[0] == self.place.name)
        return self.place.parent is None

    @property
    def is_absent(self) -> bool:
        return bool(self.view and self.place.name not in self.view.members)

    @property
    def missing(self) -> list[str]:
        """The neighbours that hold this node up."""
        return [] if self._members and not self.wait else list(self.down_since)

    @property
    def holds_engine(self) -> bool:
        return self._meetings.is_polling

    def refuses(self, peer: str) -> bool:
        """Whether this neighbour may neither be dialled nor let in just now."""
        return bool(self._members and peer in self._members.backoff.refused)

    def handle(self, heard: Input, now: float) -> list[Decision]:
        if self.phase == Phase.ENDED:
            return []
        self._now = now
        decisions = self._react(heard)
        if self._members and self.phase == Phase.CONNECTING:
            decisions += self._follow_roll_call(self._members)
        if not any(isinstance(decision, End) for decision in decisions):
            decisions += self._call_meeting()
            if proceed := self._meetings.release():
                self._is_in_round = proceed.order == Order.GO_ON
                decisions.append(proceed)
        return decisions

    def _react(self, heard: Input) -> list[Decision]:
        match heard:
            case Arrived(round=done):
                self._meetings.arrive(done)
            case Tick(busy_for=busy_for):
                return self._check_links() or self._check_step(busy_for) or self._check_stop()
            case Loaded():
                self.phase = Phase.CONNECTING
                return [Renew()] if self._members else []  # it has answered as still loading
            case Surveyed(inventory=inventory) if self._members:
                inventory = replace(inventory, is_new_run=self._is_new_run)
                return self._members.roll_call.announce(inventory)
            case RunIsNew():
                self._is_new_run = True
            case Heard(peer=peer, signal=Present() | GaveUp() as answer):
                return self._members.roll_call.hear(peer, answer) if self._members else []
            case Started():
                self.phase, self.kept = Phase.RUNNING, self.kept.after(heard)
                self._saved_at, self._meetings.next_boundary = self._now, heard.round
            case Committed():
                self._note_checkpoint(heard)
            case ResultsWritten():
                self.kept = self.kept.after(heard)
            case OutputsWritten(where=where):
                self._written = where
            case Done(status=status):
                return self._end(Ending(status))
            case FinishedElsewhere(folder=folder):
                return self._hear_of_finish(folder)
            case Failed(ending=ending):
                # A site that cannot even join must not end the run for those that can.
                is_newcomer = self._run.absence and self.kept.checkpoint is None
                return self._end(replace(ending, contained=True) if is_newcomer else ending)
            case StopAsked(at_once=True):
                return self._end(Ending("stopped"))
            case StopAsked() | Heard(signal=StopWanted()):
                return self._begin_stop()
            case Heard(peer=peer, signal=signal):
                return self._meetings.hear(peer, signal)
            case LinkUp(peer=peer):
                self.down_since.pop(peer, None)
                self._ever_linked.add(peer)
                self._trouble[peer] = "it has not dialled in again"
            case LinkDown(peer=peer, silent_for=silent_for):
                return self._lose_link(peer, silent_for)
            case NewEpoch():
                return self._begin_epoch()
            case NotLinked():
                return self._weigh_handshake(heard)
            case Left(peer=peer, ending=ending):
                return self._hear_goodbye(peer, ending)
            case Unfit(reason=reason) if self._members and self.view:
                self._members.wait = Wait(reason, self.view)
            case Refused(refusal=refusal):
                return self._refuse(refusal)
        return []

    def _end(self, ending: Ending) -> list[Decision]:
        self.phase = Phase.ENDED
        is_cut_off = self._run.absence and self.wait and not self.wait.is_brief
        kept = replace(self.kept, is_outdated=bool(self.is_absent or is_cut_off))
        return [End(replace(ending, kept=kept))]

    def _fail(self, cause: str) -> list[Decision]:
        return self._end(Ending.of(RunError(cause, public=True), self.place.name))

    def _turn_ourselves_away(self, cause: str) -> list[Decision]:
        return self._end(replace(Ending.of(InputError(cause, public=True)), contained=True))

    def _carry_out(self, found: Ending | Note | None) -> list[Decision]:
        if isinstance(found, Ending):
            return self._end(found)
        return [found] if found else []

    def _hear_of_finish(self, folder: str) -> list[Decision]:
        if not (self._members and self._members.is_left_out(self._now)):
            return []
        note = Note(f"the run has finished without {self.place.name}; the result is in {folder}")
        return [note, *self._end(Ending("finished"))]

    # Links.

    def _begin_epoch(self) -> list[Decision]:
        if self.phase == Phase.RUNNING:
            self.phase, self._hurried_interval = Phase.CONNECTING, times.CHECKPOINT_AFTER_SETBACK
        self._meetings = Meetings(self.place)
        self._stop_is_called = self._is_in_round = False
        answer: list[Decision] = []
        if self._members:
            self._members.begin_epoch()
            answer = self._members.roll_call.announce(None) if self.phase == Phase.LOADING else []
        # A stop that was on its way is lost, and a neighbour may be new.
        return [*answer, *self._spread_stop()]

    def _lose_link(self, peer: str, silent_for: float) -> list[Decision]:
        self.down_since[peer] = self._now - (silent_for if self._run.absence else 0)
        if self._members and self._run.absence:
            return self._carry_out(self._members.lose_link(peer, self._now))
        if not self._members or self._members.has(peer, self.place.name):
            self._losses[peer] += 1
        if self._losses[peer] < times.MOST_LOSSES or self._written != "nowhere":
            return []
        return self._fail(
            f"the link to {peer} broke {times.MOST_LOSSES} times before the run could reach its "
            f"next checkpoint; see whether {peer} keeps dying, or the network cuts connections"
        )

    def _check_links(self) -> list[Decision]:
        if self._members:
            self._members.readmit(self._now)
            found = self._members.check_wait(self._now, self._written, bool(self._ever_linked))
            return self._carry_out(found)
        for peer, since in self.down_since.items():
            key = "reconnect" if peer in self._ever_linked else "start"
            limit, waited = getattr(self._timeouts, key), self._now - since
            if (
                key == "start"
                and self._trouble[peer] == _NOT_DIALLED
                and self._written == "nowhere"
            ):
                waited -= times.FOR_DIALLER
            if waited > (times.FINISHED_GRACE if self._written == "everywhere" else limit):
                if self._written != "nowhere":
                    return self._end(Ending("finished"))
                state = "is frozen or unreachable" if key == "reconnect" else "did not appear"
                return self._fail(
                    f"{peer} {state} after {limit:g} s ({self._trouble[peer]}); "
                    f"start it, check its address, or raise timeouts.{key}"
                )
        return []

    def _weigh_handshake(self, attempt: NotLinked) -> list[Decision]:
        # A stray process must not end a run that is under way, so only the newcomer gives in.
        is_under_way = self._members and self.kept.checkpoint is not None
        is_known = attempt.peer in self._ever_linked or is_under_way
        if attempt.kind == "other settings" and not is_known:
            cause = f"{attempt.cause}; give every node the same files and dsbo"
            return self._end(Ending.of(InputError(cause, public=True), self.place.name))
        if attempt.kind == "we are a duplicate" and self.kept.checkpoint is None:
            return self._turn_ourselves_away(
                f"{self.place.name} is already running, and linked to {attempt.peer}; "
                "start each node once"
            )
        if not self._trouble[attempt.peer].startswith("it was refused"):
            self._trouble[attempt.peer] = attempt.cause
        return []

    def _hear_goodbye(self, peer: str, ending: Ending) -> list[Decision]:
        if ending.contained:
            self._trouble[peer] = f"it was refused: {ending.cause}"
            self._losses[peer] = -1  # the link is about to go, through no fault of its own
            what = (
                "cannot take part" if self._run.absence else "was refused, and the run waits for it"
            )
            return [Note(f"{peer} {what}: {ending.cause}", True)]
        if ending.status == "finished" and self._written == "nowhere":
            name = self.place.name
            if self._members:
                holders = self.view.members if self.view and self.is_absent else [peer]
                note = Note(
                    f"the run has finished without {name}; the result is at {some(holders)}"
                )
                return [note, *self._end(ending)]
            return self._turn_ourselves_away(
                f"{peer} has finished the run, but the folder of {name} lacks its outputs; "
                "give the folder and the settings that were used before"
            )
        return self._end(ending)

    def _refuse(self, refusal: Refusal) -> list[Decision]:
        cause = f"cannot resume: {refusal.cause}"
        if self.place.name in refusal.culprits:
            return self._turn_ourselves_away(cause)
        if not refusal.culprits:
            return self._end(Ending.of(InputError(cause, public=True)))
        return [Note(f"waiting: {refusal.cause}", True)]

    def _check_step(self, busy_for: float) -> list[Decision]:
        if busy_for <= self._timeouts.step:
            return []
        is_running = self.phase == Phase.RUNNING
        what = f"round {self._meetings.next_boundary}" if is_running else "loading"
        return self._fail(
            f"{what} has taken over {self._timeouts.step:g} s; "
            "raise timeouts.step if that is normal"
        )

    def _follow_roll_call(self, members: Members) -> list[Decision]:
        decisions = members.give_up(self._now)
        match verdict := members.take_verdict():
            case Refusal():
                decisions += self._refuse(verdict)
            case Resumption() if self.is_absent:
                decisions.append(Note(f"away after round {verdict.round:,}"))
            case Resumption(view=View() as view):
                self.place = self.place.within(view, members.timetable)
                self._meetings = Meetings(self.place)
                self._has_newcomers = bool(verdict.newcomers)
                decisions.append(Convene(verdict))
        return decisions

    # Stops and checkpoints.

    def _begin_stop(self) -> list[Decision]:
        if self.is_stopping:
            return []
        self.is_stopping = True
        return [Note("stopping"), *self._spread_stop()]

    def _spread_stop(self) -> list[Decision]:
        linked = (peer for peer in self.place.neighbours if peer not in self.down_since)
        return [Send(peer, StopWanted()) for peer in linked if self.is_stopping]

    def _check_stop(self) -> list[Decision]:
        if not (self.is_stopping and (self.missing or self.phase == Phase.LOADING)):
            self._stop_blocked_since = None
        elif self._stop_blocked_since is None:
            self._stop_blocked_since = self._now
        elif self._now - self._stop_blocked_since > times.STOP_GRACE:
            why = f"{', '.join(self.missing)} is missing" if self.missing else "still loading"
            return [
                Note(f"stopping without a new checkpoint: {why}", True),
                *self._end(Ending("stopped")),
            ]
        return []

    def _call_meeting(self) -> list[Decision]:
        is_free = self.phase == Phase.RUNNING and not (self._meetings.is_polling or self.missing)
        if self.place.parent is not None or not is_free or self._stop_is_called:
            return []
        if self.is_stopping and self._may_stop:
            self._stop_is_called = True
            return self._meetings.call(stop=True)
        if self._is_in_round and not self._meetings.has_appointment and self._checkpoint_is_due():
            return self._meetings.call(stop=False)
        return []

    @property
    def _may_stop(self) -> bool:
        """Members that have just joined lack a checkpoint, so all first do one more round."""
        return self._is_in_round or not self._has_newcomers

    def _checkpoint_is_due(self) -> bool:
        elapsed = self._now - self._saved_at
        if self._hurried_interval is not None:
            return elapsed >= self._hurried_interval
        usual = max(times.BETWEEN_CHECKPOINTS, times.CHECKPOINT_SPACING * self._write_seconds)
        return self._saves_by_time and elapsed >= usual

    def _note_checkpoint(self, committed: Committed) -> None:
        self.kept, self._is_in_round = self.kept.after(committed), True
        self._saved_at, self._write_seconds = self._now, committed.seconds
        self._losses.clear()
        if self._members and self.view:
            self._members.note_progress(committed.round, self.view.members)
        doubled = 2 * (self._hurried_interval or times.BETWEEN_CHECKPOINTS)
        self._hurried_interval = doubled if doubled < times.BETWEEN_CHECKPOINTS else None
