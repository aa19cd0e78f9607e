"""The protocol by which nodes find out who is there, in a run that may go on without some of them.

It runs at the beginning of each epoch, within which no link changes. Each node sends a
`PresenceReport` with the links that it holds and the inventory of its folder, and all nodes pass
every report on. Once a node has a report from everyone that those links lead to, it knows its whole
group. All its nodes then apply `view_decision.py` to the same reports, and so decide alike.

A neighbour that is missing may only be restarting. So a group that could go on without it first
waits until each node that misses it has sent an `AbsenceReport`.
"""

from collections.abc import Collection

from dsbo_node.graph.membership_schedule import MembershipSchedule, NamedEdge
from dsbo_node.lifecycle.actions import Action, SendMessage
from dsbo_node.lifecycle.peer_messages import AbsenceReport, PresenceReport
from dsbo_node.lifecycle.recovery import ResumeRefusal, Resumption
from dsbo_node.lifecycle.view_decision import ViewDecision, WaitForMembers, decide_view
from dsbo_node.summaries.inventory import FolderInventory


class ViewChangeProtocol:
    """This class plays one node's part in finding the members of one epoch."""

    def __init__(
        self,
        name: str,
        linked: Collection[str],
        membership_schedule: MembershipSchedule,
        has_absence: bool,
    ) -> None:
        self._name = name
        self._linked = tuple(linked)
        self._membership_schedule = membership_schedule
        self._has_absence = has_absence
        self._reports: dict[str, PresenceReport] = {}
        self._timed_out_links: set[NamedEdge] = set()
        self._decision: ViewDecision | WaitForMembers | ResumeRefusal | None = None

    @property
    def outcome(self) -> Resumption | WaitForMembers | ResumeRefusal | None:
        """What the group does, or None until it is known. Only a wait can still change."""
        if not isinstance(self._decision, ViewDecision):
            return self._decision
        resumption = self._decision.resumption
        pending = set(self._decision.lost_links) - self._timed_out_links
        if not pending:
            return resumption
        assert resumption.view
        awaited = ", ".join(sorted({peer for _, peer in pending}))
        return WaitForMembers(f"{awaited} may still come", resumption.view, is_brief=True)

    def report_presence(self, inventory: FolderInventory | None) -> list[Action]:
        """Tell the group of this node. It has no inventory while it is still loading."""
        return self.receive(self._name, PresenceReport(self._name, self._linked, inventory))

    def report_absence(self, peer: str) -> list[Action]:
        """Tell the group that this node has waited for a neighbour for long enough."""
        if peer in self._linked:
            return []
        return self.receive(self._name, AbsenceReport(self._name, peer))

    def receive(self, sender: str, report: PresenceReport | AbsenceReport) -> list[Action]:
        """Record a report and pass it on to the other neighbours, unless it is known already."""
        if isinstance(report, AbsenceReport):
            if (report.name, report.peer) in self._timed_out_links:
                return []
            self._timed_out_links.add((report.name, report.peer))
        else:
            if (
                report.name in self._reports
                or report.name not in self._membership_schedule.neighbours
            ):
                return []
            self._reports[report.name] = report
            if self._decision is None and self._is_group_known():
                self._decision = self._decide()
        return [SendMessage(peer, report) for peer in self._linked if peer != sender]

    def _is_group_known(self) -> bool:
        """Return whether every reported link has been reported from its other end too.

        If the other end has reported without it, a new epoch is about to begin.
        """
        if self._name not in self._reports:
            return False
        return all(
            peer in self._reports and report.name in self._reports[peer].links
            for report in self._reports.values()
            for peer in report.links
        )

    def _decide(self) -> ViewDecision | WaitForMembers | ResumeRefusal:
        group = [
            self._reports[name]
            for name in self._membership_schedule.roster
            if name in self._reports
        ]
        down_links = [
            (report.name, peer)
            for report in group
            for peer in self._membership_schedule.neighbours[report.name]
            if peer not in report.links
        ]
        return decide_view(
            inventories=[report.inventory for report in group if report.inventory],
            membership_schedule=self._membership_schedule,
            has_absence=self._has_absence,
            down_links=down_links,
            loading=[report.name for report in group if not report.inventory],
        )
