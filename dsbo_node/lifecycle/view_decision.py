"""These rules say who goes on, and from which checkpoint, in a run whose members change.

A view is the set of members that work together. It is a function of the checkpoint that it starts
from, and it is committed with the next checkpoint, which lists all views so far. So agreeing on
views is agreeing on checkpoints, and the rules are those of Paxos (Lamport, "The part-time
parliament", 1998), with Raft's word "term" for a ballot:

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

There is no leader. `view_change.py` gives all connected nodes the same inventories, and each of
them calls `decide_view`.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from dsbo_node.common.errors import join_limited
from dsbo_node.graph.membership_schedule import MembershipSchedule, NamedEdge, View
from dsbo_node.lifecycle.forks import CheckpointHistory, choose_branch, find_settled_branches
from dsbo_node.lifecycle.recovery import ResumeRefusal, Resumption, plan_recovery, refuse_folders
from dsbo_node.summaries.inventory import CheckpointLineage, FolderInventory


@dataclass(frozen=True)
class ViewDecision:
    """The connected nodes can go on, as `resumption` says.

    They would leave out the `lost_links`, which were in use before. So they first wait until the
    first node of each such pair has reported the second as absent.
    """

    resumption: Resumption
    lost_links: tuple[NamedEdge, ...] = ()


@dataclass(frozen=True)
class WaitForMembers:
    """The connected nodes cannot go on yet.

    Attributes:
        reason: The explanation for the user.
        planned: The view that they expect, by what they know.
        is_brief: Whether they will go on after `absence.after`, even if nobody comes.
    """

    reason: str
    planned: View
    is_brief: bool = False


@dataclass(frozen=True)
class _Candidate:
    """The run may go on from this checkpoint. It `is_committed` if a node here knows that."""

    round: int
    lineage: CheckpointLineage
    holders: tuple[str, ...]
    is_committed: bool

    @property
    def branch(self) -> CheckpointHistory:
        return CheckpointHistory(self.round, self.lineage)


_ROUND_ZERO = _Candidate(0, CheckpointLineage(term=0, members=()), holders=(), is_committed=True)


def decide_view(
    inventories: Sequence[FolderInventory],
    membership_schedule: MembershipSchedule,
    has_absence: bool,
    down_links: Collection[NamedEdge] = (),
    loading: Collection[str] = (),
) -> ViewDecision | WaitForMembers | ResumeRefusal:
    """Decide whether a group of connected nodes goes on, with which members, and from where.

    Args:
        inventories: The folders of the group's nodes that have loaded their data.
        membership_schedule: The views that the run file plans.
        has_absence: Whether a majority may go on without members that are planned.
        down_links: The links that the group lacks, each named from the end that is in it.
        loading: The group's nodes that are still loading, and so have no inventory yet.
    """
    start = _choose_checkpoint(inventories, membership_schedule, has_absence)
    if isinstance(start, ResumeRefusal):
        return start

    planned = membership_schedule.view_after(start.round)
    if has_absence and start.lineage.is_last:  # Nobody joins a run that is over.
        planned = membership_schedule.largest_connected_view(
            start.lineage.members, start.lineage.cut
        )
    present = {each.name for each in inventories}
    view = membership_schedule.largest_connected_view(
        present.intersection(planned.members), [*planned.cut, *down_links]
    )
    view = replace(view, fresh=tuple(name for name in planned.fresh if name in view.members))
    previous = View(start.lineage.members, start.lineage.cut) if start.round else planned
    staying = set(previous.members).intersection(planned.members)

    if late := [name for name in planned.members if name in staying and name in loading]:
        return WaitForMembers(f"{join_limited(late)} is still loading", planned)
    if has_absence:
        reason = _check_majority(view, membership_schedule.roster, inventories, start)
    else:
        reason = _check_all_present(view, planned, present, start, membership_schedule.roster)
    if reason := reason or _check_state_available(view, start):
        return WaitForMembers(reason, planned)
    if refusal := _refuse_lost_rounds(inventories, start, has_absence):
        return refusal

    resumption = _build_resumption(inventories, start, view, has_absence)
    if not has_absence:
        return ViewDecision(resumption)
    unused = {frozenset(edge) for edge in (*previous.cut, *planned.cut)}
    lost = [
        link for link in down_links if staying.issuperset(link) and frozenset(link) not in unused
    ]
    return ViewDecision(resumption, tuple(lost))


def decide_with_all_nodes(
    inventories: Sequence[FolderInventory], membership_schedule: MembershipSchedule
) -> Resumption | ResumeRefusal:
    """Decide where a run goes on from that needs all its nodes, but may have had others before."""
    if not any(each.lineages for each in inventories):
        return plan_recovery(inventories)
    decision = decide_view(inventories, membership_schedule, has_absence=False)
    if isinstance(decision, WaitForMembers):
        return ResumeRefusal(refused_nodes=(), cause=decision.reason)
    if isinstance(decision, ViewDecision):
        return decision.resumption
    return decision


def _build_resumption(
    inventories: Sequence[FolderInventory], start: _Candidate, view: View, has_absence: bool
) -> Resumption:
    result_round = max(each.result_round for each in inventories)
    achieved = start.round
    # Rounds that were lost to damage are repeated. Under `absence` they may have other members
    # this time, so there the run just goes on from the older checkpoint.
    if not (has_absence and start.round):
        achieved = max(achieved, result_round, *(each.committed_round for each in inventories))
    return Resumption(
        round=start.round,
        achieved=achieved,
        result_round=result_round,
        horizon=max(each.horizon for each in inventories) if achieved else 0,
        view=view,
        holders=start.holders,
        term=1 + max(each.term for each in inventories),
    )


# These functions choose the checkpoint.


def _choose_checkpoint(
    inventories: Sequence[FolderInventory],
    membership_schedule: MembershipSchedule,
    has_absence: bool,
) -> _Candidate | ResumeRefusal:
    """Choose the checkpoint to go on from. That of round 0 is always there."""
    candidates = list(_find_candidates(inventories, membership_schedule, has_absence))
    latest = candidates[0] if candidates else _ROUND_ZERO
    if isinstance(latest, ResumeRefusal) or not (has_absence and latest.round):
        return latest
    branches = find_settled_branches(inventories) | dict.fromkeys(latest.holders, latest.branch)
    chosen = choose_branch(branches, inventories)
    if isinstance(chosen, ResumeRefusal):
        return chosen
    # The chosen branch reaches beyond the latest term's if restored folders have only repeated
    # some of its rounds, with the same views.
    for candidate in candidates:
        if isinstance(candidate, _Candidate) and candidate.branch == chosen:
            return candidate
    return latest


def _find_candidates(
    inventories: Sequence[FolderInventory],
    membership_schedule: MembershipSchedule,
    has_absence: bool,
) -> Iterator[_Candidate | ResumeRefusal]:
    """Yield the checkpoints that these nodes could go on from, the latest first."""
    is_everyone_present = len(inventories) == len(membership_schedule.roster)
    for done, stamp, lineage in _list_checkpoints(inventories):
        writers = [each for each in inventories if each.name in lineage.members]
        holders = [each for each in writers if each.checkpoints.get(done) == stamp]
        is_committed = any(_knows_of_commit(each, done) for each in holders)
        lacking = tuple(each.name for each in writers if each.lacks(done, stamp))
        if has_absence:
            is_usable = is_committed or len(holders) == len(lineage.members)
            if is_everyone_present and not lineage.is_last:
                staying = set(membership_schedule.view_after(done).members).intersection(
                    lineage.members
                )
                # If all that stay have lost it, no wait brings it back, so its rounds are repeated.
                if staying and not any(each.name in staying for each in holders):
                    is_usable = False
        elif is_committed and lacking:
            yield refuse_folders(lacking, done)
            return
        else:
            is_usable = len(holders) == len(writers)
        if is_usable and holders:
            yield _Candidate(done, lineage, tuple(each.name for each in holders), is_committed)


def _list_checkpoints(
    inventories: Sequence[FolderInventory],
) -> list[tuple[int, int, CheckpointLineage]]:
    """List the round, stamp and lineage of each distinct checkpoint, the latest first.

    The last term that wrote or committed a checkpoint counts first, and then its round.
    """
    terms_and_checkpoints = []
    for inventory in inventories:
        for done, lineage in inventory.lineages.items():
            term = lineage.term
            if done == inventory.committed_round:
                term = max(term, inventory.commit_term)
            terms_and_checkpoints.append((term, done, inventory.checkpoints[done] or 0, lineage))
    terms_and_checkpoints.sort(key=lambda entry: entry[:3], reverse=True)
    checkpoints = [(done, stamp, lineage) for _, done, stamp, lineage in terms_and_checkpoints]
    return list(dict.fromkeys(checkpoints))


def _knows_of_commit(inventory: FolderInventory, done: int) -> bool:
    """Return whether a node's folder shows that its checkpoint of round `done` was committed.

    The node may lack its note of that. But a result follows only a commit, and so does the same
    group's next checkpoint.
    """
    if done in (inventory.committed_round, inventory.result_round):
        return True
    term = inventory.lineages[done].term
    return any(later > done and each.term == term for later, each in inventory.lineages.items())


# Each of these checks returns the reason why the group must wait, or None if it need not.


def _check_majority(
    view: View, roster: Sequence[str], inventories: Sequence[FolderInventory], start: _Candidate
) -> str | None:
    """Check that the members are a majority, and that they cannot have missed a commit."""
    if 2 * len(view.members) <= len(roster):
        missing = [name for name in roster if name not in view.members]
        return (
            f"only {len(view.members)} of {len(roster)} nodes are together, and going on takes "
            f"more than half; missing: {join_limited(missing)}"
        )
    present = {each.name for each in inventories}
    missing = [name for name in roster if name not in present]
    if not missing:
        return None
    # A commit that has not settled may have been given up, but only for an intact checkpoint.
    commits = [each.settled_round if start.round else each.committed_round for each in inventories]
    reached = max(*commits, *(each.result_round for each in inventories))
    if reached > start.round:
        return (
            f"the run has reached round {reached:,}, but no node here has an intact checkpoint of "
            f"it; missing: {join_limited(missing)}"
        )
    members = [each for each in inventories if each.name in view.members]
    forgetful = [each.name for each in members if not each.remembers(start.lineage.term)]
    if 2 * (len(members) - len(forgetful)) >= len(roster):
        return None
    if not start.round:
        return (
            f"round 0 needs every node, since the run may have begun elsewhere; start "
            f"{join_limited(missing)}, or if the run is new, start {join_limited(forgetful)} with "
            "--new-run"
        )
    return (
        f"the folder of {join_limited(forgetful)} is new or damaged, and the others are too few to "
        f"know that round {start.round:,} is the latest; start more nodes"
    )


def _check_all_present(
    view: View, planned: View, present: Collection[str], start: _Candidate, roster: Sequence[str]
) -> str | None:
    """Check that every planned member is there, with all its links."""
    needed = set(planned.members)
    if not start.is_committed:  # A node that leaves may be the only one that has not saved it.
        needed.update(start.lineage.members)
    if missing := [name for name in roster if name in needed and name not in present]:
        return f"{join_limited(missing)} is missing"
    if view != planned:
        return "a link among the members is down"
    return None


def _check_state_available(view: View, start: _Candidate) -> str | None:
    """Check that some member holds the checkpoint, and may pass it on to the others."""
    sources = set(start.holders).intersection(view.members).difference(view.fresh)
    if start.round and not sources:
        return f"only {join_limited(start.holders)} can pass round {start.round:,} on"
    return None


def _refuse_lost_rounds(
    inventories: Sequence[FolderInventory], start: _Candidate, has_absence: bool
) -> ResumeRefusal | None:
    """Refuse nodes that could go on, if their folders lack what a result shows to have existed."""
    if not any(each.lineages for each in inventories):
        recovery = plan_recovery(inventories)
        if isinstance(recovery, ResumeRefusal) and not recovery.refused_nodes:
            return recovery
    result_round = max(each.result_round for each in inventories)
    reached = max(start.round, *(each.own_result_round for each in inventories))
    if not has_absence or result_round <= reached:
        return None
    cause = (
        f"its result is of round {result_round:,}, but the nodes' folders hold only round "
        f"{reached:,}, as after restoring a backup; put the newer folders back, or to give those "
        "rounds up, move result.safetensors out of the run directory"
    )
    return ResumeRefusal(refused_nodes=(), cause=cause)
