"""This module tracks the members over all of a node's epochs, in a run where they may change."""

from collections.abc import Collection

from dsbo_node.common.errors import ErrorKind
from dsbo_node.config.run import Run
from dsbo_node.graph.membership_schedule import MembershipSchedule, View
from dsbo_node.lifecycle import time_limits
from dsbo_node.lifecycle.actions import Action, TellUser
from dsbo_node.lifecycle.backoff import LinkBackoff
from dsbo_node.lifecycle.ending import Ending
from dsbo_node.lifecycle.failure import Failure
from dsbo_node.lifecycle.inputs import OutputStatus
from dsbo_node.lifecycle.link_monitor import LinkMonitor
from dsbo_node.lifecycle.recovery import ResumeRefusal, Resumption
from dsbo_node.lifecycle.view_change import ViewChangeProtocol
from dsbo_node.lifecycle.view_decision import WaitForMembers


class ViewTracker:
    """This runs each epoch's view change, keeps the latest view, and limits the wait for members.

    Attributes:
        view: The latest view that this node has heard of. It need not be a member.
        wait: Why its group cannot go on, or None if it can.
        protocol: The view change of the current epoch.
        backoff: The neighbours that are kept out because their links keep breaking.
    """

    def __init__(
        self, name: str, run: Run, membership_schedule: MembershipSchedule, links: LinkMonitor
    ) -> None:
        self._name = name
        self._run = run
        self._links = links
        self.membership_schedule = membership_schedule
        self.view: View | None = None
        self.wait: WaitForMembers | None = None
        self.backoff = LinkBackoff()
        self._waiting_since: float | None = None
        self._last_logged_reason = ""
        self._newest_checkpoint = 0
        self.begin_epoch()

    def begin_epoch(self) -> None:
        self.protocol = ViewChangeProtocol(
            self._name,
            self._links.linked,
            self.membership_schedule,
            has_absence=bool(self._run.absence),
        )
        self._is_decided = False

    def are_members(self, *names: str) -> bool:
        return self.view is not None and set(names) <= set(self.view.members)

    def report_absences(self, now: float) -> list[Action]:
        """Report the neighbours that have been gone for `absence.after`."""
        if self._is_decided or not self._run.absence:
            return []
        actions = []
        for peer, since in self._links.down_since.items():
            if now - since >= self._run.absence.after:
                actions += self.protocol.report_absence(peer)
        return actions

    def take_decision(self) -> Resumption | ResumeRefusal | None:
        """Return the final outcome of this epoch's view change, once, and update the view by it."""
        outcome = None if self._is_decided else self.protocol.outcome
        if outcome is None:
            return None
        if isinstance(outcome, WaitForMembers):
            self.wait = outcome
            return None
        self._is_decided = True
        if isinstance(outcome, ResumeRefusal):
            self.wait = WaitForMembers(outcome.cause, planned=View(members=()))
            return outcome
        self.view = outcome.view
        self.wait = None
        self._waiting_since = None
        self._last_logged_reason = ""
        if outcome.round > self._newest_checkpoint:  # An absent node learns of progress only here.
            self.note_progress(outcome.round, outcome.holders)
        return outcome

    def note_progress(self, done: int, members: Collection[str]) -> None:
        """Note that these members have committed round `done`."""
        self._newest_checkpoint = done
        self.backoff.note_progress(members)

    def handle_lost_link(self, peer: str, now: float) -> Ending | TellUser | None:
        """Under `absence`, refuse a link that keeps breaking, and give up if that does not help."""
        assert self._run.absence
        if not self.backoff.note_loss(peer, now):
            return None
        limit = self._run.absence.patience
        if self.backoff.stalled_for(peer, now) <= limit:
            text = f"the link to {peer} keeps breaking, so it is refused for a while"
            return TellUser(text, is_warning=True)
        cause = (
            f"the link to {peer} has kept breaking for {limit:g} s, and the run cannot go on "
            f"without it; see whether {peer} keeps dying, or the network cuts connections"
        )
        return Ending.failed(Failure(ErrorKind.RUN, cause, origin=self._name, is_local=True))

    def readmit_neighbours(self, now: float) -> None:
        can_go_on = self.wait.is_brief if self.wait else self.are_members(self._name)
        self.backoff.readmit(now, expects_progress=can_go_on)

    def is_left_out(self, now: float) -> bool:
        """Return whether this node is absent, or has waited for longer than a start takes."""
        if not self.wait:
            return self.view is not None and not self.are_members(self._name)
        if self.wait.is_brief or self._waiting_since is None:
            return False
        return now - self._waiting_since > time_limits.FINISHED_GRACE

    def check_deadlines(self, now: float, outputs: OutputStatus) -> Ending | TellUser | None:
        """Tell the user why the group is waiting, and end the run if it has waited for too long.

        Once this node holds its final outputs, the missing members have most likely finished and
        left, so the run ends as finished.
        """
        if not self.wait:
            return None
        if self._waiting_since is None:
            self._waiting_since = now
        waited = now - self._waiting_since
        setting, limit = time_limits.members_timeout(self._run, bool(self._links.ever_linked))
        if outputs == "everywhere" and waited > time_limits.FINISHED_GRACE:
            return Ending("finished")
        if self.wait.is_brief:
            return None
        if outputs != "nowhere" and waited > min(limit, self._run.timeouts.reconnect):
            return Ending("finished")
        reason = self.wait.reason
        if waited > limit:
            cause = f"{reason}, after {limit:g} s; mend that, or raise {setting}"
            # Unless the others need this node, they may be going on elsewhere.
            is_local = bool(self._run.absence) or self._name not in self.wait.planned.members
            failure = Failure(ErrorKind.RUN, cause, origin=self._name, is_local=is_local)
            return Ending.failed(failure)
        if waited <= time_limits.WAIT_BEFORE_WARNING or reason == self._last_logged_reason:
            return None
        self._last_logged_reason = reason
        return TellUser(f"waiting: {reason}", is_warning=True)
