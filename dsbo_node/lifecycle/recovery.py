"""Where a run goes on from, given what its nodes hold, and which files may be deleted.

The rule: nothing that a run has achieved is deleted, or replaced by something older.

Every node marks round 0 before it takes part, and a checkpoint is deleted only after all nodes
hold a newer one. So the nodes of one run always have files of some round in common. If they do
not, a node has the wrong folder, and is refused. If those files are damaged, the run goes back to
older ones and repeats the rounds between, which gives the same bytes. It keeps everything newer
until it has caught up.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dsbo_node.errors import some


@dataclass(frozen=True)
class Inventory:
    """What one node finds in its folder."""

    name: str
    # By round, a stamp of what all nodes' checkpoints must share, or None for a damaged file.
    checkpoints: dict[int, int | None]
    result: int = 0  # the round of the newest one there
    is_format_1: bool = False  # those runs marked no round 0

    @property
    def newest(self) -> int:
        return max([*self.checkpoints, self.result])

    @property
    def proves_a_start(self) -> bool:
        """Whether every node must hold something. In format 1 a lone file may be the first."""
        return bool(self.newest) and not (self.is_format_1 and len(self.checkpoints) == 1)

    @property
    def known_committed(self) -> int:
        """Round 0 has been pruned only if the two oldest files were both committed."""
        rounds = sorted(self.checkpoints)
        return rounds[1] if len(rounds) > 1 and rounds[0] and not self.is_format_1 else 0


@dataclass(frozen=True)
class Resumption:
    """All nodes go on from `round`."""

    round: int
    achieved: int  # the newest round that was ever committed
    result: int  # the newest result's round; no earlier one may be written

    def keeps_result(self, done: int) -> bool:
        return done < self.result


@dataclass(frozen=True)
class Refusal:
    """The run cannot go on with the `culprits`' folders."""

    culprits: tuple[str, ...]
    cause: str


def plan_recovery(inventories: Sequence[Inventory]) -> Resumption | Refusal:
    """Every node works this out from the same list, and so comes to the same answer."""
    leader = max(inventories, key=lambda each: (max(each.checkpoints, default=-1), each.name))
    result = max(each.result for each in inventories)
    committed = [done for done in leader.checkpoints if _all_have(inventories, done)]
    if committed:
        intact = (
            done
            for done in committed
            if all(each.checkpoints[done] is not None for each in inventories)
        )
        achieved = max(*committed, result, *(each.known_committed for each in inventories))
        return Resumption(max(intact, default=0), achieved, result)
    if not result and not any(each.proves_a_start for each in inventories):
        return Resumption(0, leader.newest, 0)
    if not leader.checkpoints:
        return Refusal((), "it has a result but no checkpoints; start a new run with init_from")
    return _refuse(inventories, leader)


def _all_have(inventories: Iterable[Inventory], done: int) -> bool:
    """Whether all wrote this round's checkpoint in one run, whatever befell the files since."""
    stamps = {each.checkpoints.get(done, "absent") for each in inventories}
    return "absent" not in stamps and len(stamps - {None}) <= 1


def _refuse(inventories: Sequence[Inventory], leader: Inventory) -> Refusal:
    def lacking(rounds: Iterable[int]) -> tuple[str, ...]:
        return tuple(
            each.name
            for each in inventories
            if not any(_all_have([leader, each], done) for done in rounds)
        )

    newest = max(leader.checkpoints)
    culprits = lacking(leader.checkpoints) or lacking([newest]) or (leader.name,)
    reached = max(each.newest for each in inventories)
    return Refusal(
        culprits,
        f"the run has reached round {reached:,}, but the folder of {some(culprits)} holds none of "
        "its latest checkpoints; give the folder that was used before (--out), or start a new run "
        "with init_from",
    )


def obsolete(rounds: Iterable[int], previous: int, committed: int) -> list[int]:
    """The checkpoints to delete, once all nodes hold `committed`.

    The `previous` common one stays in case of damage, and later ones until the run passes them.
    """
    return [done for done in rounds if done < committed and done != previous]
