"""This module has the one path by which a run starts: at round 0, after a crash, or on a resume."""

import secrets
from dataclasses import dataclass, replace
from pathlib import Path

from dsbo_node.algorithms.catalog import find_algorithm
from dsbo_node.common.errors import SettingError, join_limited
from dsbo_node.common.run_warnings import Warn
from dsbo_node.engine.active_view import ActiveView
from dsbo_node.engine.checkpoints.checkpoint_manager import CheckpointManager
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.data_release.policy import ReleasePolicy
from dsbo_node.engine.membership.base import Membership
from dsbo_node.engine.start.setup import Setup
from dsbo_node.engine.start.setup_builder import SetupBuilder
from dsbo_node.engine.start.shared_metadata import SharedMetadata
from dsbo_node.engine.state.state_registry import Snapshot
from dsbo_node.engine.state.view_history import ViewHistory
from dsbo_node.engine.stepping.algorithm_runner import AlgorithmRunner
from dsbo_node.engine.stepping.step_cost import estimate_step_cost
from dsbo_node.graph.graph import Graph
from dsbo_node.graph.membership_schedule import View
from dsbo_node.lifecycle.recovery import Resumption
from dsbo_node.planning.plan import Plan
from dsbo_node.summaries.mask_keys import FEWEST_MASKED_SITES
from dsbo_node.summaries.membership import RunRecordOffer, StoredRunRecord
from dsbo_node.summaries.setup import require_same


class InsufficientMembersError(SettingError):
    """These members cannot go on by themselves, although they could with absent nodes."""

    def __init__(self, reason: str, fix: str) -> None:
        self.reason = reason
        super().__init__("topology", f"{reason}; {fix}")


@dataclass(frozen=True)
class StartingPoint:
    """This is an algorithm that has started as for round 0, and the state that it should take.

    Attributes:
        runner: The algorithm, among the members of the first view.
        view: The first view. In the simulator it may have no members.
        held_setup: The set-up of all agents that this process holds, including absent ones.
        history: Who has taken part up to the checkpoint.
        metadata: What the members of the run's first round agreed on.
        saved: The checkpoint that the run goes on from, if this process `holds_checkpoint`. For a
            node that returns, it is the one at which the node left. Otherwise there is none.
        is_view_changed: Whether the checkpoint is of other members, or some member lacks it.
    """

    runner: AlgorithmRunner
    view: View
    held_setup: Setup
    history: ViewHistory
    metadata: SharedMetadata
    saved: Snapshot | None
    holds_checkpoint: bool
    is_view_changed: bool


class RunStarter:
    """A starter reads a process's rows once, and sets the run up again at every start."""

    def __init__(
        self,
        plan: Plan,
        membership: Membership,
        release: ReleasePolicy,
        checkpoints: CheckpointManager,
        warn: Warn,
        private_folder: Path,
    ) -> None:
        self._plan = plan
        self._membership = membership
        self._release = release
        self._checkpoints = checkpoints
        self._warn = warn
        self._name = plan.graph.names[membership.held[0]]
        self._method = find_algorithm(plan.run.algorithm)
        if plan.is_elastic:
            self._method.require_change_of_view()
        self._setup_builder = SetupBuilder(
            plan,
            membership.held,
            release.setup,
            warn,
            is_real_node=membership.refuses_small_sites,
            cache_folder=private_folder,
        )

    def start(self, transport: Transport, resumption: Resumption) -> StartingPoint:
        """Open the checkpoint, agree on the set-up with all members, and start the algorithm.

        On a node, `transport` connects the members that `resumption` names. Every member makes the
        same calls on it, whether it holds the checkpoint or not.
        """
        plan, checkpoints, done = self._plan, self._checkpoints, resumption.round
        members = resumption.view.members if resumption.view else plan.graph.names
        if plan.run.secure_aggregation and len(members) < FEWEST_MASKED_SITES:
            raise InsufficientMembersError(
                f"only {join_limited(members)} are together, and secure_aggregation needs "
                f"{FEWEST_MASKED_SITES} sites",
                "start another",
            )
        guarded = self._release.wrap_transport(transport)
        # The term must be on disk before any agreement can lead a member to a checkpoint of it.
        checkpoints.record_term(resumption.term, done)
        holds_checkpoint = resumption.view is None or self._name in resumption.holders
        saved = checkpoints.open(done) if holds_checkpoint else None
        history, stored_metadata = self._agree_on_past(saved, guarded)

        def set_up_everyone() -> Setup:
            assert stored_metadata, "only a run with a checkpoint is set up before it has a view"
            return self._setup_builder.build(guarded, stored_metadata, plan.graph.names)

        view = self._membership.choose_first_view(resumption, saved, set_up_everyone)
        graph = plan.graph.subgraph(view if view.members else self._choose_idle_agents(history))
        is_view_changed = _is_view_changed(resumption, view, graph, history)
        if is_view_changed:
            self._method.require_change_of_view()
        if not holds_checkpoint:  # Only the others' history can tell at which round it has left.
            saved = checkpoints.open_checkpoint_of_leaving(history)
        # This comes before the set-up, which may release statistics already.
        last_round = done if self._name in history.members else history.last_round_of(self._name)
        self._release.require_resumable(saved, self._name, min(last_round, done), transport)

        metadata = stored_metadata or SharedMetadata(graph.digest())
        held_setup = self._setup_builder.build(guarded, metadata, graph.names)
        step_cost = estimate_step_cost(held_setup, plan.graph.fleet)
        checkpoints.require_same_inputs(held_setup, saved)
        active_view = ActiveView.build(
            plan,
            graph,
            held_setup=held_setup,
            transport=self._membership.connect(graph, transport),
            release=self._release,
            step_cost=step_cost,
        )
        if len(graph) < len(plan.graph) and not active_view.setup.split_totals.validating_mass:
            raise InsufficientMembersError(
                f"none of the members of round {done + 1:,} has validation rows that count",
                "keep a node there that has some",
            )

        horizon = resumption.horizon
        if saved and not is_view_changed:
            horizon = saved.get("progress").horizon
        runner = AlgorithmRunner(
            active_view, self._method, self._warn, horizon, will_be_restored=done > 0
        )
        # The first members decide whether to pin BatchNorm while they start the algorithm.
        metadata.pinned_norms = held_setup.batch_norms.pinned_statistics()
        return StartingPoint(
            runner=runner,
            view=view,
            held_setup=held_setup,
            history=history,
            metadata=metadata,
            saved=saved,
            holds_checkpoint=holds_checkpoint,
            is_view_changed=is_view_changed,
        )

    def _agree_on_past(
        self, saved: Snapshot | None, transport: Transport
    ) -> tuple[ViewHistory, SharedMetadata | None]:
        """Take the history and the metadata from the first member that holds the checkpoint.

        At round 0 there is no metadata yet.
        """
        settings = self._plan.shared_settings()
        own_record = None
        if saved:
            parts = {name: saved.parts[name] for name in (ViewHistory.PART, SharedMetadata.PART)}
            own_record = StoredRunRecord(site=self._name, settings=settings, stored_parts=parts)
        agreed = transport.merge(RunRecordOffer(own_record, attempt=secrets.randbits(31)))
        record = agreed.record
        if record is None:
            history = ViewHistory.from_snapshot(None, self._plan.graph.names)
            return replace(history, attempt=agreed.attempt), None
        require_same(record.settings, f"at {record.site}", settings, f"at {self._name}")
        past = Snapshot(record.stored_parts)
        history = ViewHistory.from_snapshot(past, self._plan.first_roster)
        return history, SharedMetadata.from_snapshot(past)

    def _choose_idle_agents(self, history: ViewHistory) -> View:
        """Return the agents whose models the run shows while it has no members."""
        membership_schedule = self._plan.membership_schedule
        last_active = membership_schedule.largest_connected_view(history.active, history.cut_edges)
        return last_active if last_active.members else View(membership_schedule.roster)


def _is_view_changed(
    resumption: Resumption, view: View, graph: Graph, history: ViewHistory
) -> bool:
    """Return whether the saved state must be carried over, instead of being restored as it is."""
    if not resumption.round:
        return False
    return bool(view.fresh or resumption.newcomers) or not history.is_state_of(graph)
