"""This module defines the part of a release policy that limits how long a run may go on."""

from collections.abc import Sequence
from typing import Any, Protocol

from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.saving.state import Snapshot
from dsbo_node.engine.start.setup import Setup
from dsbo_node.folders import RunFolder
from dsbo_node.run_warnings import RunWarning


class BudgetHook(Protocol):
    """A budget hook keeps a run within what its sites may release.

    The methods stand in the order of their first call.
    """

    @property
    def repeats_last_evaluation(self) -> bool:
        """This says whether an evaluation that turns out to end the run is made again as such."""

    def require_whole_ledger(self, saved: Snapshot | None, site: str, last_round: int) -> None:
        """Begin a start, and refuse it if the site has lost the record of what it has spent.

        `last_round` is the last round that the run remembers the site computing in, or 0.
        """

    def limit_rounds(
        self,
        setup: Setup,
        transport: Transport,
        graph_digest: str,
        views: Sequence[object],
        done: int,
        draws: int,
    ) -> RunWarning | None:
        """Agree on the last round that every member can pay for. Call it whenever a view begins.

        Args:
            setup: The set-up of the members that this process holds.
            transport: The transport among the members.
            graph_digest: The digest of the members' graph.
            views: All changes of view so far.
            done: The number of rounds so far.
            draws: The number of batches that the oracle has drawn so far.
        """

    def find_reason_to_stop(self, done: int) -> str | None:
        """Return the reason why the run must end after this round, if it must."""

    def save_into(self, snapshot: Snapshot) -> None:
        """Add the hook's part to a checkpoint that is about to be written."""

    def report_spending(
        self, transport: Transport, folder: RunFolder, are_all_sites_present: bool
    ) -> dict[str, Any]:
        """Agree on what the run has spent, and return that for the summary."""
