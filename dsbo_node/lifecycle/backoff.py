"""A backoff keeps out a neighbour whose link keeps breaking, in a run with `absence`.

Every change of a link sends the members back to their last checkpoint. So a site that crashes and
restarts in a loop would stop all progress, and would never be gone for long enough to be absent.
Its neighbours therefore refuse its link for a time that doubles with each further loss, much as
Kubernetes delays a pod that keeps crashing.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from dsbo_node.lifecycle.link_monitor import MAX_LINK_LOSSES

INITIAL_BACKOFF = 10.0  # seconds
MAX_BACKOFF = 300.0  # seconds


@dataclass
class _BackoffPeriod:
    """This is the latest period for which one link was refused.

    `stalled_since` is when the link was first refused after the run last advanced. It is None if
    the run has advanced since the period began.
    """

    seconds: float
    until: float
    stalled_since: float | None


class LinkBackoff:
    """A backoff counts a node's lost links over all epochs, and says which are `refused` now."""

    def __init__(self) -> None:
        self.refused: set[str] = set()
        self._losses: Counter[str] = Counter()  # These count from when the run last advanced.
        self._periods: dict[str, _BackoffPeriod] = {}

    def note_loss(self, peer: str, now: float) -> bool:
        """Count a lost link, and return whether a new period of refusing it begins."""
        self._losses[peer] += 1
        if peer in self.refused:
            return False
        if earlier := self._periods.get(peer):
            seconds = min(2 * earlier.seconds, MAX_BACKOFF)
            stalled_since = now if earlier.stalled_since is None else earlier.stalled_since
        elif self._losses[peer] >= MAX_LINK_LOSSES:
            seconds = INITIAL_BACKOFF
            stalled_since = now
        else:
            return False
        self._periods[peer] = _BackoffPeriod(seconds, now + seconds, stalled_since)
        self.refused.add(peer)
        return True

    def stalled_for(self, peer: str, now: float) -> float:
        """Return the seconds for which the run has not advanced, although this link was refused."""
        period = self._periods.get(peer)
        if period is None or period.stalled_since is None:
            return 0.0
        return now - period.stalled_since

    def note_progress(self, members: Collection[str]) -> None:
        """Count afresh after a new checkpoint, and reset the backoff of those that wrote it."""
        self._losses.clear()
        for peer, period in list(self._periods.items()):
            period.stalled_since = None
            if peer in members and peer not in self.refused:
                del self._periods[peer]

    def readmit(self, now: float, expects_progress: bool) -> None:
        """Admit the neighbours again whose periods are over.

        If the members can go on without such a neighbour, they first get to reach a checkpoint.
        """
        for peer, period in self._periods.items():
            has_advanced = period.stalled_since is None
            if now >= period.until and (has_advanced or not expects_progress):
                self.refused.discard(peer)
