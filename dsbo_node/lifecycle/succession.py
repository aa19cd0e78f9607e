"""Who goes on, and from which checkpoint, in a run whose members change.

A view is a function of the checkpoint that it starts from, and it is committed with the next
checkpoint, which lists all views so far. So agreeing on views is agreeing on checkpoints, and the
rules are those of Paxos (Lamport, "The part-time parliament", 1998):

  * Under `absence`, only more than half of the roster may go on, so any two groups share a node.
  * Each group takes a term above all that its members know of, and they store it before they work.
  * It goes on from the checkpoint of the highest term and round that all its writers are known to
    hold. A checkpoint is committed once all have noted that, so no later group can miss it. And a
    node that returns finds its local variables in the checkpoint that the others went on from.
  * The members then agree once more, and note the round as settled. Only such a round gets a
    result. A group that goes on from a checkpoint and ends there commits it again, in its own term.

A node with an empty or damaged folder may have forgotten a commit. It takes part, but the others
must be at least half of the roster, unless everyone is there. This holds for round 0 too, because
empty folders cannot tell a new run from one that they have lost. Only the operator can.
`forks.py` deals with folders that have forgotten without knowing it.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from dsbo_node.errors import some
from dsbo_node.graph.timetable import Pair, Timetable, View
from dsbo_node.lifecycle.forks import Branch, choose_branch, settled_branches
from dsbo_node.lifecycle.recovery import (
    Inventory,
    Lineage,
    Refusal,
    Resumption,
    plan_recovery,
    refuse_folders,
)


@dataclass(frozen=True)
class Wait:
    """These nodes cannot go on yet."""

    reason: str
    planned: View  # by what they know
    is_brief: bool = False  # they go on after `absence.after`, whoever comes


@dataclass(frozen=True)
class Succession:
    """They go on, once the first node of each of the `lost` edges has given up on the second."""

    resumption: Resumption
    lost: tuple[Pair, ...] = ()


@dataclass(frozen=True)
class _Candidate:
    round: int
    lineage: Lineage
    holders: tuple[str, ...]
    is_committed: bool  # so far as they know

    @property
    def branch(self) -> Branch:
        return Branch(self.round, self.lineage)


def plan_succession(
    inventories: Sequence[Inventory],
    timetable: Timetable,
    has_absence: bool,
    down: Collection[Pair] = (),
    loading: Collection[str] = (),
) -> Succession | Wait | Refusal:
    """For nodes that are connected. `down` are the links that they lack, each from their end."""
    source = _source(inventories, timetable, has_absence)
    if isinstance(source, Refusal):
        return source
    planned, there = timetable.view_after(source.round), {each.name for each in inventories}
    if has_absence and source.lineage.is_last:  # nobody joins a run that is over
        planned = timetable.among(source.lineage.members, source.lineage.cut)
    view = timetable.among(there.intersection(planned.members), [*planned.cut, *down])
    view = replace(view, fresh=tuple(name for name in planned.fresh if name in view.members))
    before = source.lineage if source.round else Lineage(0, planned.members, planned.cut)
    staying = set(before.members).intersection(planned.members)
    if late := [name for name in planned.members if name in staying and name in loading]:
        return Wait(f"{some(late)} is still loading", planned)
    if has_absence:
        reason = _lacks_majority(view, timetable.roster, inventories, source)
    else:
        reason = _lacks_someone(view, planned, there, source, timetable.roster)
    if not reason and source.round and not {*source.holders} & {*view.members} - {*view.fresh}:
        reason = f"only {some(source.holders)} can pass round {source.round:,} on"
    if reason:
        return Wait(reason, planned)
    if refusal := _refuse_lost_rounds(inventories, source, has_absence):
        return refusal
    known_cuts = {frozenset(edge) for edge in (*before.cut, *planned.cut)}
    lost = tuple(e for e in down if staying.issuperset(e) and frozenset(e) not in known_cuts)
    # After damage the lost rounds are repeated. Under `absence` they may have other members.
    is_repeated = not (has_absence and source.round)
    committed = max(max(each.committed, each.result) for each in inventories) if is_repeated else 0
    achieved = max(source.round, committed)
    resumption = Resumption(
        source.round,
        achieved,
        max(each.result for each in inventories),
        max(each.horizon for each in inventories) if achieved else 0,
        view,
        source.holders,
        1 + max(each.term for each in inventories),
    )
    return Succession(resumption, lost if has_absence else ())


def plan_among_all(inventories: Sequence[Inventory], timetable: Timetable) -> Resumption | Refusal:
    """For a run that needs all its nodes, though it may have had others before."""
    if not any(each.lineages for each in inventories):
        return plan_recovery(inventories)
    found = plan_succession(inventories, timetable, has_absence=False)
    if isinstance(found, Wait):
        return Refusal((), found.reason)
    return found.resumption if isinstance(found, Succession) else found


def _refuse_lost_rounds(
    inventories: Sequence[Inventory], source: _Candidate, has_absence: bool
) -> Refusal | None:
    """Refuse nodes that could go on, if their folders lack what a result shows to have existed."""
    if not any(each.lineages for each in inventories):
        found = plan_recovery(inventories)
        if isinstance(found, Refusal) and not found.culprits:
            return found
    result = max(each.result for each in inventories)
    reached = max(source.round, *(each.own_result for each in inventories))
    if not has_absence or result <= reached:
        return None
    return Refusal(
        (),
        f"its result is of round {result:,}, but the nodes' folders hold only round {reached:,}, "
        "as after restoring a backup; put the newer folders back, or to give those rounds up, move "
        "result.safetensors out of the run directory",
    )


def _knows_of_commit(inventory: Inventory, done: int) -> bool:
    """Format 1 had no marker. But a result, or the same group's next checkpoint, follows one."""
    term = inventory.lineages[done].term
    has_next = any(later > done and each.term == term for later, each in inventory.lineages.items())
    return done in (inventory.committed, inventory.result) or has_next


def _source(
    inventories: Sequence[Inventory], timetable: Timetable, has_absence: bool
) -> _Candidate | Refusal:
    """Choose the checkpoint to go on from. That of round 0 is always there."""
    candidates = list(_candidates(inventories, timetable, has_absence))
    latest = candidates[0] if candidates else _Candidate(0, Lineage(0, ()), (), True)
    if isinstance(latest, Refusal) or not (has_absence and latest.round):
        return latest
    branches = settled_branches(inventories) | dict.fromkeys(latest.holders, latest.branch)
    if isinstance(chosen := choose_branch(branches, inventories), Refusal):
        return chosen
    # It lies beyond the latest one if restored folders have repeated rounds, with the same views.
    on_it = (each for each in candidates if isinstance(each, _Candidate) and each.branch == chosen)
    return next(on_it, latest)


def _latest_first(inventories: Sequence[Inventory]) -> list[tuple[int, int, Lineage]]:
    """Give each checkpoint's round, stamp and lineage, by the last term that wrote or noted it."""
    ranked = [
        (
            max(lineage.term, each.committed_in if done == each.committed else 0),
            (done, each.checkpoints[done] or 0, lineage),
        )
        for each in inventories
        for done, lineage in each.lineages.items()
    ]
    ranked.sort(key=lambda entry: (entry[0], *entry[1][:2]), reverse=True)
    return list(dict.fromkeys(checkpoint for _, checkpoint in ranked))


def _candidates(
    inventories: Sequence[Inventory], timetable: Timetable, has_absence: bool
) -> Iterator[_Candidate | Refusal]:
    """Yield the checkpoints that these nodes could go on from, the latest first."""
    for done, stamp, lineage in _latest_first(inventories):
        members = [each for each in inventories if each.name in lineage.members]
        holders = [each for each in members if each.checkpoints.get(done) == stamp]
        is_committed = any(_knows_of_commit(each, done) for each in holders)
        lacking = [e for e in members if e.checkpoints.get(done, "absent") not in (stamp, None)]
        if has_absence:
            is_usable = is_committed or len(holders) == len(lineage.members)
            is_everyone = len(inventories) == len(timetable.roster)
            if is_everyone and not lineage.is_last:
                staying = set(timetable.view_after(done).members).intersection(lineage.members)
                # If all that stay have lost it, no wait brings it back. So its rounds are repeated.
                is_usable &= not staying or any(each.name in staying for each in holders)
        elif is_committed and lacking:
            yield refuse_folders(tuple(each.name for each in lacking), done)
            return
        else:
            is_usable = len(holders) == len(members)
        if is_usable and holders:
            yield _Candidate(done, lineage, tuple(each.name for each in holders), is_committed)


def _lacks_majority(
    view: View, roster: Sequence[str], inventories: Sequence[Inventory], source: _Candidate
) -> str | None:
    if 2 * len(view.members) <= len(roster):
        missing = [name for name in roster if name not in view.members]
        return (
            f"only {len(view.members)} of {len(roster)} nodes are together, and going on takes "
            f"more than half; missing: {some(missing)}"
        )
    there = {each.name for each in inventories}
    if not (missing := [name for name in roster if name not in there]):
        return None
    # A commit that has not settled may have been given up, but then for an intact checkpoint.
    commits = (each.settled if source.round else each.committed for each in inventories)
    reached = max(*commits, *(each.result for each in inventories))
    if reached > source.round:
        return (
            f"the run has reached round {reached:,}, but no node here has an intact checkpoint of "
            f"it; missing: {some(missing)}"
        )
    members = [each for each in inventories if each.name in view.members]
    unsure = [each.name for each in members if not each.remembers(source.lineage.term)]
    if 2 * (len(members) - len(unsure)) >= len(roster):
        return None
    if not source.round:
        return (
            f"round 0 needs every node, since the run may have begun elsewhere; start "
            f"{some(missing)}, or if the run is new, start {some(unsure)} with --new-run"
        )
    return (
        f"the folder of {some(unsure)} is new or damaged, and the others are too few to know "
        f"that round {source.round:,} is the latest; start more nodes"
    )


def _lacks_someone(
    view: View, planned: View, there: Collection[str], source: _Candidate, roster: Sequence[str]
) -> str | None:
    # One that leaves may be the only one that has not saved the round yet.
    leaving = () if source.is_committed else set(source.lineage.members).intersection(roster)
    if missing := [n for n in roster if (n in planned.members or n in leaving) and n not in there]:
        return f"{some(missing)} is missing"
    if view != planned:
        return "a link among the members is down"
    return None
