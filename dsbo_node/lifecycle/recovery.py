"""Where a run goes on from, given what its nodes hold, and which files may be deleted.

The rule: nothing that a run has achieved is deleted, or replaced by something older.

Every node marks round 0 before it takes part, and a checkpoint is deleted only after all nodes
hold a newer one. So the nodes of one run always have files of some round in common. If they do
not, a node has the wrong folder, and is refused. If those files are damaged, the run goes back to
older ones and repeats the rounds between, which gives the same bytes. It keeps everything newer
until it has caught up.
"""

import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dsbo_node.errors import some
from dsbo_node.graph.timetable import Pair, View

MOST_DIGESTS = 2000  # in a lineage, so that an answer to the roll call fits one frame


@dataclass(frozen=True)
class Lineage:
    """Who wrote a checkpoint; see `succession.py`."""

    term: int
    members: tuple[str, ...]
    cut: tuple[Pair, ...] = ()
    attempt: int = 0  # the same throughout one try at a run
    is_last: bool = False  # no round is left after it
    digests: tuple[tuple[int, int], ...] = ((0, 0),)  # from `digests_of`

    def digest_at(self, done: int) -> int | None:
        """Give the checksum of the views of the first `done` rounds, if it is still listed."""
        return next((digest for first, digest in reversed(self.digests) if first <= done), None)


def digests_of(views: Iterable[Mapping[str, Any]]) -> tuple[tuple[int, int], ...]:
    """Give each of the latest views' first round, with a checksum of it and all views before it."""
    digests = [(0, 0)]
    for view in views:
        text = json.dumps(view, sort_keys=True).encode()
        digests.append((view["from"], zlib.crc32(text, digests[-1][1])))
    return tuple(digests[-MOST_DIGESTS:])


@dataclass(frozen=True)
class Inventory:
    """What one node finds in its folder."""

    name: str
    # By round, a stamp of what all nodes' checkpoints must share, or None for a damaged file.
    checkpoints: dict[int, int | None]
    result: int = 0  # the round of the newest one there
    committed: int = 0  # the newest round that this node knows all to have held
    horizon: int = 0  # the rounds planned at the first start, if it knows them
    has_run: bool = False  # this very process has taken part, so its folder is the right one
    is_format_1: bool = False  # those runs marked no round 0
    lineages: dict[int, Lineage] = field(default_factory=dict)  # only where members may change
    term: int = 0  # the highest that it has taken part in
    since: int | None = None  # the first term of this folder, or 0 if it took part from round 0
    committed_in: int = 0  # the term in which it noted `committed`
    settled: int = 0  # the newest round whose commit it knows all members to have noted
    own_result: int = 0  # `result` may be another node's, at the top of a shared directory
    is_new_run: bool = False  # the operator says that no earlier round exists anywhere

    def remembers(self, term: int) -> bool:
        """Whether it still has all that it saved in this term and in later ones."""
        if self.is_new_run and not term and not self.newest:
            return True
        return (
            self.since is not None and self.since <= term and None not in self.checkpoints.values()
        )

    @property
    def newest(self) -> int:
        return max([*self.checkpoints, self.result, self.committed])

    @property
    def proves_a_start(self) -> bool:
        """Whether every node must hold something. In format 1 a lone file may be the first."""
        return bool(self.newest) and not (self.is_format_1 and len(self.checkpoints) == 1)


@dataclass(frozen=True)
class Resumption:
    """All nodes go on from `round`."""

    round: int
    achieved: int  # the newest round that was ever committed
    result: int  # the newest result's round; no earlier one may be written
    horizon: int = 0  # for a run that must repeat its rounds from 0, and plan them as before
    view: View | None = None  # None where all nodes go on, each from its own checkpoint
    holders: tuple[str, ...] = ()  # of the checkpoint; the other members catch up
    term: int = 0

    @property
    def newcomers(self) -> tuple[str, ...]:
        """The members that lack the checkpoint."""
        members = self.view.members if self.view and self.round else ()
        return tuple(name for name in members if name not in self.holders)

    def keeps_result(self, done: int) -> bool:
        return done < self.result


@dataclass(frozen=True)
class Refusal:
    """The run cannot go on with the `culprits`' folders."""

    culprits: tuple[str, ...]
    cause: str


def plan_recovery(inventories: Sequence[Inventory]) -> Resumption | Refusal:
    """Every node works this out from the same list, and so comes to the same answer."""
    result = max(each.result for each in inventories)
    committed = max(each.committed for each in inventories)
    common = [done for done in inventories[0].checkpoints if _all_have(inventories, done)]
    # Any try at this run leaves a mark of round 0, so that alone proves nothing after a commit.
    if any(common) or (common and all(_saw(each, committed) for each in inventories)):
        intact = (d for d in common if all(each.checkpoints[d] is not None for each in inventories))
        achieved = max(*common, result, committed)
        horizon = max(each.horizon for each in inventories) if achieved else 0
        return Resumption(max(intact, default=0), achieved, result, horizon)
    if not result and not any(each.proves_a_start for each in inventories):
        return Resumption(0, max(each.newest for each in inventories), 0)
    if not any(each.checkpoints for each in inventories):
        what = "a result" if result else f"reached round {committed:,}"
        return Refusal((), f"it has {what} but no checkpoints; start a new run with init_from")
    return _refuse(inventories)


def _saw(inventory: Inventory, done: int) -> bool:
    return done in inventory.checkpoints or inventory.committed == done


def _all_have(inventories: Iterable[Inventory], done: int) -> bool:
    """Whether all wrote this round's checkpoint in one run, whatever befell the files since."""
    stamps = {each.checkpoints.get(done, "absent") for each in inventories}
    return "absent" not in stamps and len(stamps - {None}) <= 1


def _refuse(inventories: Sequence[Inventory]) -> Refusal:
    def strangers_to(node: Inventory) -> tuple[str, ...]:
        rounds = [done for done in node.checkpoints if done or not node.committed]
        return tuple(
            each.name
            for each in inventories
            if not any(_all_have([node, each], done) for done in rounds)
        )

    def trust(node: Inventory) -> tuple[object, ...]:
        """A wrong folder may well be further along, so that counts last."""
        has_work = any(node.checkpoints)
        return has_work, node.has_run, -len(strangers_to(node)), node.newest, node.name

    leader = max(inventories, key=trust)
    newest = max(leader.checkpoints, default=0)
    behind = tuple(each.name for each in inventories if not _all_have([leader, each], newest))
    return refuse_folders(strangers_to(leader) or behind or (leader.name,), leader.newest)


def refuse_folders(culprits: tuple[str, ...], reached: int) -> Refusal:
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
