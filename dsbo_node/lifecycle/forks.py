"""This module detects forks, in which two folders hold work that does not lie on one line.

The rules of `view_decision.py` keep a run on one line so long as no node forgets without knowing
it. A folder that was restored from a backup does just that. It can complete a majority that goes on
from an old round, while an absent node holds later ones. When the two branches meet, neither may
replace the other, so the nodes of one are refused and a person chooses.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dsbo_node.common.errors import join_limited
from dsbo_node.lifecycle.recovery import ResumeRefusal, refuse_folders
from dsbo_node.summaries.inventory import CheckpointLineage, FolderInventory


@dataclass(frozen=True)
class CheckpointHistory:
    """A branch is a checkpoint, together with all rounds that led to it."""

    round: int
    lineage: CheckpointLineage

    def contains(self, other: "CheckpointHistory") -> bool:
        """Return whether the other branch's rounds are the first of this one's.

        The same views give the same bytes, so it is enough to compare the views. Those that are too
        old to be listed any more are taken to be equal.
        """
        if other.lineage.attempt != self.lineage.attempt or other.round > self.round:
            return False
        ours = self.lineage.checksum_at(other.round)
        return ours is None or ours == other.lineage.checksum_at(other.round)


def find_settled_branches(inventories: Sequence[FolderInventory]) -> dict[str, CheckpointHistory]:
    """Return, for each node that has some, its newest work that no group may undo."""
    return {
        each.name: CheckpointHistory(each.settled_round, each.lineages[each.settled_round])
        for each in inventories
        if each.settled_round in each.lineages
    }


def choose_branch(
    branches: Mapping[str, CheckpointHistory], inventories: Sequence[FolderInventory]
) -> CheckpointHistory | ResumeRefusal:
    """Return the branch that contains those of all nodes, or refuse the nodes that have left it.

    A stray process must not end a run that is under way, so the nodes that have been running count
    first, then all nodes, and only then the rounds.
    """
    running = {each.name for each in inventories if each.has_taken_part}

    def support(branch: CheckpointHistory) -> tuple[int, ...]:
        nodes = [name for name, own in branches.items() if branch.contains(own)]
        return len(running.intersection(nodes)), len(nodes), branch.round

    chosen = max(branches.values(), key=support)
    others = {name: own for name, own in branches.items() if not chosen.contains(own)}
    if not others:
        return chosen
    if all(own.lineage.attempt != chosen.lineage.attempt for own in others.values()):
        return refuse_folders(tuple(others), chosen.round)
    holders = [name for name, own in branches.items() if own.contains(chosen)]
    return ResumeRefusal(
        tuple(others),
        f"the run has forked, as it can after a folder is restored from a backup: one branch has "
        f"reached round {max(own.round for own in others.values()):,} at {join_limited(others)}, "
        f"and another round {chosen.round:,} at {join_limited(holders)}. Both are kept. To choose "
        "one, give the other branch's nodes new folders (--out), and start every node",
    )
