"""Finds folders whose work does not lie on one line.

The rules of `succession.py` keep a run on one line so long as no node forgets without knowing it.
A folder that was restored from a backup does just that. It can complete a majority that goes on
from an old round, while an absent node holds later ones. When the two branches meet, neither may
replace the other, so the nodes of one are refused and a person chooses.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dsbo_node.errors import some
from dsbo_node.lifecycle.recovery import Inventory, Lineage, Refusal, refuse_folders


@dataclass(frozen=True)
class Branch:
    """A checkpoint, with all rounds that led to it."""

    round: int
    lineage: Lineage

    def contains(self, other: "Branch") -> bool:
        """Whether the other's rounds are the first of ours. The same views give the same bytes."""
        return (
            other.lineage.attempt == self.lineage.attempt
            and other.round <= self.round
            and self.lineage.digest_at(other.round) in (other.lineage.digest_at(other.round), None)
        )


def settled_branches(inventories: Sequence[Inventory]) -> dict[str, Branch]:
    """Give each node's newest work that no group may undo."""
    return {
        each.name: Branch(each.settled, each.lineages[each.settled])
        for each in inventories
        if each.settled in each.lineages
    }


def choose_branch(
    branches: Mapping[str, Branch], inventories: Sequence[Inventory]
) -> Branch | Refusal:
    """Give the branch that contains those of all nodes, or refuse the nodes that have left it.

    A stray process must not end a run that is under way, so the nodes that have been running count
    first, then all nodes, and only then the rounds.
    """
    running = {each.name for each in inventories if each.has_run}

    def nodes_on(branch: Branch) -> list[str]:
        return [name for name, own in branches.items() if branch.contains(own)]

    def support(branch: Branch) -> tuple[int, ...]:
        names = nodes_on(branch)
        return len(running.intersection(names)), len(names), branch.round

    chosen = max(branches.values(), key=support)
    others = {name: own for name, own in branches.items() if not chosen.contains(own)}
    if not others:
        return chosen
    if all(own.lineage.attempt != chosen.lineage.attempt for own in others.values()):
        return refuse_folders(tuple(others), chosen.round)
    holders = [name for name, own in branches.items() if own.contains(chosen)]
    return Refusal(
        tuple(others),
        f"the run has forked, as it can after a folder is restored from a backup: one branch has "
        f"reached round {max(own.round for own in others.values()):,} at {some(others)}, and "
        f"another round {chosen.round:,} at {some(holders)}. Both are kept. To choose one, give "
        "the other branch's nodes new folders (--out), and start every node",
    )
