"""These rules say which checkpoint a run with fixed members goes on from, and which to delete.

They keep one promise: nothing that a run has achieved is deleted, or replaced by something older.

Every node marks round 0 before it takes part, and a checkpoint is deleted only after all nodes
hold a newer one. So the nodes of one run always have files of some round in common. If they do
not, a node has the wrong folder, and is refused. If those files are damaged, the run goes back to
older ones and repeats the rounds between, which gives the same bytes. It keeps everything newer
until it has caught up.

`view_decision.py` has the rules for runs whose members change.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dsbo_node.common.errors import join_limited
from dsbo_node.graph.membership_schedule import View
from dsbo_node.summaries.inventory import FolderInventory


@dataclass(frozen=True)
class Resumption:
    """This says where the nodes go on from, and who takes part. A first start is at round 0.

    Attributes:
        round: The round of the checkpoint that they load.
        achieved: The newest round that was ever committed.
        result_round: The round of the newest result. No earlier one may be written.
        horizon: The rounds planned at the first start, for a run that must repeat them from 0.
        view: The members, or None if all nodes go on, each from its own checkpoint.
        holders: The members that hold the checkpoint. The others get their state from these.
        term: The term that the members work in.
    """

    round: int
    achieved: int
    result_round: int
    horizon: int = 0
    view: View | None = None
    holders: tuple[str, ...] = ()
    term: int = 0

    @property
    def newcomers(self) -> tuple[str, ...]:
        """The members that lack the checkpoint."""
        if not self.view or not self.round:
            return ()
        return tuple(name for name in self.view.members if name not in self.holders)

    def keeps_result(self, done: int) -> bool:
        """Return whether the stored result is newer than one of round `done` would be."""
        return done < self.result_round


@dataclass(frozen=True)
class ResumeRefusal:
    """This class says why the run cannot go on from these folders.

    `refused_nodes` have the wrong folders, and the others can wait for them to come back with the
    right ones. If no node is named, waiting would not help.
    """

    refused_nodes: tuple[str, ...]
    cause: str


def plan_recovery(inventories: Sequence[FolderInventory]) -> Resumption | ResumeRefusal:
    """Choose the round that all nodes go on from, or refuse their folders.

    Every node calls this with the same list, and so comes to the same answer.
    """
    result_round = max(each.result_round for each in inventories)
    committed = max(each.committed_round for each in inventories)
    common = [done for done in inventories[0].checkpoints if _all_wrote(inventories, done)]
    # Any try at this run leaves a mark of round 0, so that alone proves nothing after a commit.
    all_saw_commit = all(
        committed in each.checkpoints or each.committed_round == committed for each in inventories
    )
    if any(common) or (common and all_saw_commit):
        intact = [
            done
            for done in common
            if all(each.checkpoints[done] is not None for each in inventories)
        ]
        achieved = max(*common, result_round, committed)
        horizon = max(each.horizon for each in inventories) if achieved else 0
        return Resumption(max(intact, default=0), achieved, result_round, horizon)
    if not result_round and not any(each.proves_a_start for each in inventories):
        return Resumption(round=0, achieved=0, result_round=0)
    if not any(each.checkpoints for each in inventories):
        what = "a result" if result_round else f"reached round {committed:,}"
        cause = f"it has {what} but no checkpoints; start a new run with init_from"
        return ResumeRefusal(refused_nodes=(), cause=cause)
    return _refuse_mismatched_folders(inventories)


def refuse_folders(nodes: tuple[str, ...], reached: int) -> ResumeRefusal:
    """Refuse nodes whose folders do not belong to a run that has `reached` this round."""
    return ResumeRefusal(
        nodes,
        f"the run has reached round {reached:,}, but the folder of {join_limited(nodes)} holds "
        "none of its latest checkpoints; give the folder that was used before (--out), or start a "
        "new run with init_from",
    )


def find_obsolete_rounds(rounds: Iterable[int], previous: int, committed: int) -> list[int]:
    """Return the rounds whose checkpoints may be deleted, now that all nodes hold `committed`.

    The `previous` common one stays in case of damage, and later ones until the run passes them.
    """
    return [done for done in rounds if done < committed and done != previous]


def _all_wrote(inventories: Sequence[FolderInventory], done: int) -> bool:
    """Return whether all wrote this round's checkpoint in one run, even if it is damaged now."""
    if any(done not in each.checkpoints for each in inventories):
        return False
    stamps = {each.checkpoints[done] for each in inventories}
    return len(stamps - {None}) <= 1


def _refuse_mismatched_folders(inventories: Sequence[FolderInventory]) -> ResumeRefusal:
    """Find the folder that is most likely the right one, and refuse those that do not match it."""

    def find_unrelated(node: FolderInventory) -> tuple[str, ...]:
        """Name the nodes that have no checkpoint in common with this one."""
        rounds = [done for done in node.checkpoints if done or not node.committed_round]
        return tuple(
            each.name
            for each in inventories
            if not any(_all_wrote([node, each], done) for done in rounds)
        )

    def credibility(node: FolderInventory) -> tuple[object, ...]:
        # A wrong folder may well be further along, so its round counts last.
        has_work = any(node.checkpoints)
        unrelated = len(find_unrelated(node))
        return has_work, node.has_taken_part, -unrelated, node.newest_round, node.name

    reference = max(inventories, key=credibility)
    newest = max(reference.checkpoints, default=0)
    behind = tuple(each.name for each in inventories if not _all_wrote([reference, each], newest))
    refused = find_unrelated(reference) or behind or (reference.name,)
    return refuse_folders(refused, reference.newest_round)
