"""A node tells the others what its folder holds, so that all can choose where to go on from."""

import json
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from dsbo_node.summaries.base import Summary
from dsbo_node.summaries.control_message_disclosures import PROGRESS

# A lineage lists no more views than this, so that a `PresenceReport` fits into one frame.
MAX_VIEW_DIGESTS = 2000


@dataclass(frozen=True)
class ViewDigest:
    """A checksum of the view that begins with `first_round`, and of all views before it."""

    first_round: int
    checksum: int


_BEFORE_ANY_VIEW = ViewDigest(first_round=0, checksum=0)


def digest_views(views: Iterable[Mapping[str, Any]]) -> tuple[ViewDigest, ...]:
    """Return the digests of the latest of a run's recorded views."""
    digests = [_BEFORE_ANY_VIEW]
    for view in views:
        text = json.dumps(view, sort_keys=True).encode()
        digests.append(ViewDigest(view["from"], zlib.crc32(text, digests[-1].checksum)))
    return tuple(digests[-MAX_VIEW_DIGESTS:])


@dataclass(frozen=True)
class CheckpointLineage:
    """A lineage says who wrote a checkpoint, and after which views; see `lifecycle.view_decision`.

    Attributes:
        term: The term of the members that wrote it.
        members: Their names.
        cut: The edges among them that they did not use.
        attempt: A number that is drawn at round 0, and tells two tries at a run apart.
        is_last: Whether the run has no round left after it.
        view_digests: The history of its views, from `digest_views`.
    """

    term: int
    members: tuple[str, ...]
    cut: tuple[tuple[str, str], ...] = ()
    attempt: int = 0
    is_last: bool = False
    view_digests: tuple[ViewDigest, ...] = (_BEFORE_ANY_VIEW,)

    def checksum_at(self, done: int) -> int | None:
        """Return the checksum of the views of the first `done` rounds, if it is still listed."""
        for digest in reversed(self.view_digests):
            if digest.first_round <= done:
                return digest.checksum
        return None


@dataclass(frozen=True)
class FolderInventory:
    """This class lists what one node finds in its folder. A round of 0 stands for none.

    Attributes:
        name: The node's name.
        checkpoints: For each round, a stamp of what all nodes' checkpoints of it must share. The
            stamp of a damaged file is None.
        result_round: The round of the newest result. In a shared run directory, that may be a
            result that another node has written at the top.
        committed_round: The newest round that this node knows all members to have held.
        horizon: The number of rounds that were planned at the first start, if it knows that.
        has_taken_part: Whether this very process has run, so that its folder is the right one.

    These matter only where the members may change:
        lineages: The lineage of each intact checkpoint, by round.
        term: The highest term that the node has taken part in.
        first_term: The first term of this folder, which is 0 if it took part in round 0. It is
            None if the folder has never taken part.
        commit_term: The term in which the node noted `committed_round`.
        settled_round: The newest round whose commit it knows all members to have noted.
        own_result_round: The round of the result that this node has written itself.
        is_new_run: Whether the operator says that no earlier round exists anywhere.
    """

    name: str
    checkpoints: dict[int, int | None]
    result_round: int = 0
    committed_round: int = 0
    horizon: int = 0
    has_taken_part: bool = False
    lineages: dict[int, CheckpointLineage] = field(default_factory=dict)
    term: int = 0
    first_term: int | None = None
    commit_term: int = 0
    settled_round: int = 0
    own_result_round: int = 0
    is_new_run: bool = False

    @property
    def newest_round(self) -> int:
        """The newest round of which the folder has any trace."""
        return max([*self.checkpoints, self.result_round, self.committed_round])

    @property
    def proves_a_start(self) -> bool:
        """Whether this folder shows that the run has started, so that no folder may be empty."""
        return self.newest_round > 0

    def remembers(self, term: int) -> bool:
        """Return whether the node still has all that it saved in this term and in later ones."""
        if self.is_new_run and not term and not self.newest_round:
            return True
        if self.first_term is None or self.first_term > term:
            return False
        return None not in self.checkpoints.values()

    def lacks(self, done: int, stamp: int) -> bool:
        """Return whether the node has never written this checkpoint. A damaged file may be it."""
        return done not in self.checkpoints or self.checkpoints[done] not in (stamp, None)


@dataclass(frozen=True)
class FolderInventories(Summary):
    """This lists all nodes' inventories. Where members may change, signals carry them instead."""

    disclosures = (PROGRESS,)

    inventories: tuple[FolderInventory, ...]

    def join(self, other: Self) -> "FolderInventories":
        return FolderInventories(self.inventories + other.inventories)
