"""What a node knows of the members, over all its epochs, in a run where they may change."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

from dsbo_node.config.run import Run
from dsbo_node.errors import RunError
from dsbo_node.graph.timetable import Timetable, View
from dsbo_node.lifecycle import times
from dsbo_node.lifecycle.backoff import Backoff
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.meeting import Place
from dsbo_node.lifecycle.recovery import Refusal, Resumption
from dsbo_node.lifecycle.roll_call import RollCall
from dsbo_node.lifecycle.succession import Wait
from dsbo_node.lifecycle.vocabulary import Decision, Note, Written


class Members:
    """Owns the epoch's roll call, and the time that this node has waited for enough members.

    `down_since` is the lifecycle's, which keeps it up to date.
    """

    def __init__(
        self, place: Place, run: Run, timetable: Timetable, down_since: Mapping[str, float]
    ) -> None:
        self._place, self._run, self.timetable, self._down_since = place, run, timetable, down_since
        self.view: View | None = None  # the latest that this node has heard of
        self.wait: Wait | None = None
        self._waiting_since: float | None = None
        self._reason_given = ""
        self.backoff, self._round = Backoff(), 0  # of the latest checkpoint that it has heard of
        self.begin_epoch()

    def begin_epoch(self) -> None:
        linked = [peer for peer in self._place.neighbours if peer not in self._down_since]
        self.roll_call = RollCall(self._place.name, linked, self.timetable, bool(self._run.absence))
        self._is_decided = False

    def has(self, *names: str) -> bool:
        return bool(self.view and set(names) <= set(self.view.members))

    def give_up(self, now: float) -> list[Decision]:
        """On the neighbours that have been gone for long enough."""
        after = self._run.absence.after if self._run.absence else math.inf
        gone = [peer for peer, since in self._down_since.items() if now - since >= after]
        return (
            [] if self._is_decided else [d for peer in gone for d in self.roll_call.give_up(peer)]
        )

    def take_verdict(self) -> Resumption | Refusal | None:
        """The roll call's, once in an epoch."""
        if self._is_decided or not (verdict := self.roll_call.verdict):
            return None
        if isinstance(verdict, Wait):
            self.wait = verdict
            return None
        self._is_decided = True
        if isinstance(verdict, Refusal):
            self.wait = Wait(verdict.cause, View(()))
        else:
            self.view, self.wait = verdict.view, None
            self._waiting_since, self._reason_given = None, ""
            if verdict.round > self._round:  # an absent node learns of progress only here
                self.note_progress(verdict.round, verdict.holders)
        return verdict

    def note_progress(self, done: int, members: Collection[str]) -> None:
        self._round = done
        self.backoff.note_progress(members)

    def lose_link(self, peer: str, now: float) -> Ending | Note | None:
        """Under `absence`, refuse a link that keeps breaking, and give up if that does not help."""
        assert self._run.absence
        if not self.backoff.note_loss(peer, now):
            return None
        if self.backoff.stuck_for(peer, now) <= (limit := self._run.absence.patience):
            return Note(f"the link to {peer} keeps breaking, so it is refused for a while", True)
        cause = (
            f"the link to {peer} has kept breaking for {limit:g} s, and the run cannot go on "
            f"without it; see whether {peer} keeps dying, or the network cuts connections"
        )
        return replace(Ending.of(RunError(cause, public=True), self._place.name), contained=True)

    def readmit(self, now: float) -> None:
        can_go_on = self.wait.is_brief if self.wait else self.has(self._place.name)
        self.backoff.readmit(now, expects_progress=can_go_on)

    def is_left_out(self, now: float) -> bool:
        """Whether this node is absent, or has waited for others for longer than a start takes."""
        if not self.wait:
            return bool(self.view) and not self.has(self._place.name)
        waited = 0.0 if self._waiting_since is None else now - self._waiting_since
        return not self.wait.is_brief and waited > times.FINISHED_GRACE

    def check_wait(self, now: float, written: Written, has_run: bool) -> Ending | Note | None:
        if not self.wait:
            return None
        if self._waiting_since is None:
            self._waiting_since = now
        key, limit = times.for_members(self._run, has_run)
        name, waited, reason = self._place.name, now - self._waiting_since, self.wait.reason
        if written == "everywhere" and waited > times.FINISHED_GRACE:
            return Ending("finished")
        if self.wait.is_brief:
            return None
        if written != "nowhere" and waited > min(limit, self._run.timeouts.reconnect):
            return Ending("finished")
        if waited > limit:
            cause = f"{reason}, after {limit:g} s; mend that, or raise {key}"
            error = RunError(cause, public=True)
            # The others may be going on elsewhere.
            is_alone = bool(self._run.absence) or name not in self.wait.planned.members
            return replace(Ending.of(error, name), contained=is_alone)
        if waited <= times.BEFORE_SAYING_WHY or reason == self._reason_given:
            return None
        self._reason_given = reason
        return Note(f"waiting: {reason}", is_warning=True)
