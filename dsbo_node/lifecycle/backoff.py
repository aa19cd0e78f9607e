"""Keeps out a neighbour whose link keeps breaking, in a run with `absence`.

Every change of a link sends the members back to their last checkpoint. So a site that crashes and
restarts in a loop would stop all progress, and would never be gone for long enough to be absent.
Its neighbours therefore refuse its link for a time that doubles with each further loss, much as
Kubernetes delays a pod that keeps crashing.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from dsbo_node.lifecycle import times


@dataclass
class _Penalty:
    seconds: float
    until: float
    stuck_since: float | None  # None once the run has advanced since the link was last refused


class Backoff:
    """One node's count of its links' losses, over all epochs."""

    def __init__(self) -> None:
        self.refused: set[str] = set()
        self._losses: Counter[str] = Counter()  # since the run last advanced
        self._penalties: dict[str, _Penalty] = {}

    def note_loss(self, peer: str, now: float) -> bool:
        """Count a lost link, and give whether it is refused from now on."""
        self._losses[peer] += 1
        earlier = self._penalties.get(peer)
        if peer in self.refused or not (earlier or self._losses[peer] >= times.MOST_LOSSES):
            return False
        seconds = min(2 * earlier.seconds, times.LONGEST_BACKOFF) if earlier else times.BACKOFF
        stuck_since = now if not earlier or earlier.stuck_since is None else earlier.stuck_since
        self._penalties[peer] = _Penalty(seconds, now + seconds, stuck_since)
        self.refused.add(peer)
        return True

    def stuck_for(self, peer: str, now: float) -> float:
        """Give the seconds for which the run has not advanced, though this link was refused."""
        penalty = self._penalties.get(peer)
        return now - penalty.stuck_since if penalty and penalty.stuck_since is not None else 0.0

    def note_progress(self, members: Collection[str]) -> None:
        """Count afresh after a new checkpoint, and forgive the neighbours that helped to it."""
        self._losses.clear()
        for peer, penalty in list(self._penalties.items()):
            penalty.stuck_since = None
            if peer in members and peer not in self.refused:
                del self._penalties[peer]

    def readmit(self, now: float, expects_progress: bool) -> None:
        """End the refusals that are over. Members that can go on first reach a checkpoint."""
        for peer, penalty in self._penalties.items():
            if now >= penalty.until and (penalty.stuck_since is None or not expects_progress):
                self.refused.discard(peer)
