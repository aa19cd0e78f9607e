"""This module carries a run's state over to other members.

The new state is a function of the state before and of the new view. So real nodes, which begin the
transition from a checkpoint, and the simulator, which makes it between two rounds, get one result.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from dsbo_node.common.errors import SettingError
from dsbo_node.engine.active_view import ActiveView
from dsbo_node.engine.membership.agent_state_slices import AgentStateSlices
from dsbo_node.engine.membership.agreement_schedule import AgreementSchedule
from dsbo_node.engine.membership.carried_costs import carry_costs_over
from dsbo_node.engine.membership.common_state import set_seconds, share_common_state
from dsbo_node.engine.membership.state_transfer import StateTransfer
from dsbo_node.engine.start.setup import BilevelIterate
from dsbo_node.engine.state.state_registry import Snapshot, StateRegistry
from dsbo_node.engine.state.view_history import ViewHistory
from dsbo_node.engine.stepping.algorithm_runner import AlgorithmRunner
from dsbo_node.engine.trainer import Trainer
from dsbo_node.graph.membership_schedule import View
from dsbo_node.planning.plan import Plan
from dsbo_node.summaries.membership import MemberStatus, TensorSpec

_ABSENT_AGENTS = "absent_agents"
# Each agent's own x and model go by these paths. The paths in the state all start with "state.".
_OWN_X = "x"
_OWN_MODEL = "model"


class ViewTransition:
    """This class moves the state from one view to the next, and keeps that of absent agents.

    Only a process that holds several agents has any absent ones to keep.
    """

    def __init__(self, history: ViewHistory, saved: Snapshot | None, plan: Plan) -> None:
        self._agreements = AgreementSchedule.of(plan)
        self._history = history
        self._absent = AgentStateSlices()
        if saved and _ABSENT_AGENTS in saved.parts:
            saved.get(_ABSENT_AGENTS, self._absent, plan.run.device)

    def register_state(
        self, runner: AlgorithmRunner, registry: StateRegistry, keeps_absent_agents: bool
    ) -> None:
        """Register the absent agents, and the models of those that may be absent after a resume."""
        registry.register_provider(_ABSENT_AGENTS, lambda: self._absent)
        registry.register_provider(_OWN_X, lambda: runner.point.x if keeps_absent_agents else None)
        registry.register_provider(
            _OWN_MODEL, lambda: runner.point.y if keeps_absent_agents else None
        )

    def get_absent_models(self) -> tuple[list[str], BilevelIterate] | None:
        """Return the absent agents' names, and their x and models from when they left."""
        tensors = self._absent.tensors
        if _OWN_X not in tensors:
            return None
        return self._absent.names, BilevelIterate(tensors[_OWN_X], tensors[_OWN_MODEL])

    def carry_live_state_over(self, trainer: Trainer, view: View, active_view: ActiveView) -> None:
        """Move a trainer that has the earlier members' state into the new view."""
        saved = trainer.take_snapshot()
        point = trainer.runner.point
        saved.tensors |= {_OWN_X: point.x, _OWN_MODEL: point.y}
        self._carry_over(
            trainer,
            view,
            active_view,
            saved=saved,
            saved_agents=trainer.runner.active_view.held_names,
            holds_checkpoint=True,
            started_tensors={},
        )

    def carry_checkpoint_over(
        self,
        trainer: Trainer,
        view: View,
        *,
        saved: Snapshot | None,
        saved_agents: Sequence[str],
        holds_checkpoint: bool,
    ) -> None:
        """Give a trainer that has just started in the new view the state of a checkpoint.

        `saved` has rows for the `saved_agents`; `StartingPoint` says which checkpoint it is.
        """
        self._carry_over(
            trainer,
            view,
            trainer.runner.active_view,
            saved=saved,
            saved_agents=saved_agents if saved else [],
            holds_checkpoint=holds_checkpoint,
            started_tensors=trainer.take_snapshot().tensors,
        )

    def _carry_over(
        self,
        trainer: Trainer,
        view: View,
        active_view: ActiveView,
        *,
        saved: Snapshot | None,
        saved_agents: Sequence[str],
        holds_checkpoint: bool,
        started_tensors: Mapping[str, Tensor],
    ) -> None:
        """Assemble the new members' state, and let the algorithm make it right for them."""
        own = AgentStateSlices(list(saved_agents))
        if saved:
            common_names = trainer.runner.algorithm.common_state
            own.tensors |= _find_agent_tensors(saved, common_names, len(saved_agents))
        stayed, without_state = self._agree_on_status(view, active_view, own, holds_checkpoint)
        carried, specs = share_common_state(
            active_view,
            current=saved if holds_checkpoint else None,
            common_parts=trainer.common_parts,
            agent_tensors=own.tensors,
            stayed=stayed,
        )
        if not active_view.sends_times:  # Each node then goes on with its own clock.
            set_seconds(carried, saved.get("progress").seconds if saved else 0.0)

        rows = _allocate_rows(active_view, specs, like=own.tensors | dict(started_tensors))
        for source in (self._absent, own):
            rows.copy_from(source.without(view.fresh) if view.fresh else source)
        carried.tensors |= rows.tensors
        members = set(active_view.graph.names)
        self._absent = self._absent.without(members).concatenate(own.without(members))

        self._record_view(carried.get("progress").round, view, active_view, without_state)
        trainer.enter_view(active_view, carried)
        may_agree = self._agreements.agrees_at_change(self._history, trainer.runner.done)
        _adapt_to_members(trainer.runner, saved, stayed, without_state, may_agree)

    def make_owed_agreement(self, runner: AlgorithmRunner) -> None:
        """Let the algorithm adapt with an agreement, if recent changes have gone without one."""
        if self._history.members and self._agreements.is_owed(self._history, runner.done):
            nobody = np.zeros(len(runner.active_view.graph), bool)
            view, mixer = runner.active_view, runner.mixer
            runner.adapt_state(StateTransfer(view, mixer, ~nobody, nobody, nobody, may_agree=True))

    def _agree_on_status(
        self, view: View, active_view: ActiveView, own: AgentStateSlices, holds_checkpoint: bool
    ) -> tuple[set[str], set[str]]:
        """Return the agents whose state is current, and the members that have no state at all."""
        fresh = set(view.fresh)
        with_state = {*own.names, *self._absent.names} - fresh
        current = own.names if holds_checkpoint else []
        status = active_view.transport.merge(
            MemberStatus(
                stayed=tuple(name for name in current if name not in fresh),
                without_state=tuple(
                    name for name in active_view.held_names if name not in with_state
                ),
            )
        )
        return set(status.stayed), set(status.without_state)

    def _record_view(
        self, done: int, view: View, active_view: ActiveView, without_state: set[str]
    ) -> None:
        history = self._history
        # A node that takes part for the first time has lost nothing, so it is not called fresh.
        fresh = without_state.intersection(history.members)
        fresh |= {name for name in without_state if history.last_round_of(name)}
        history.record_view(done, view, fresh)
        history.record_active_graph(active_view.graph)


def _find_agent_tensors(
    saved: Snapshot, common_names: Collection[str], agents: int
) -> dict[str, Tensor]:
    """Return the tensors that have a row for each of the snapshot's agents, by their paths."""
    found = {}
    for path, tensor in saved.tensors.items():
        steps = path.split(".")
        if path in (_OWN_X, _OWN_MODEL):
            found[path] = tensor
        elif steps[0] == "state" and tensor.dim() and set(common_names).isdisjoint(steps):
            if len(tensor) != agents:
                raise SettingError(
                    "algorithm",
                    f"{path} has no agent axis, so it cannot pass to other members; give it one, "
                    "or name it in the class's `common_state`",
                )
            found[path] = tensor
    return found


def _allocate_rows(
    active_view: ActiveView, specs: Mapping[str, TensorSpec], like: Mapping[str, Tensor]
) -> AgentStateSlices:
    """Return zeros for the held members.

    Local variables differ in size between agents, so a tensor in `like` overrides the donor's size.
    """
    rows = AgentStateSlices(active_view.held_names)
    for path, spec in specs.items():
        shape = like[path].shape[1:] if path in like else spec.shape
        rows.tensors[path] = active_view.setup.start.x.new_zeros(
            len(rows.names), *shape, dtype=getattr(torch, spec.dtype)
        )
    return rows


def _adapt_to_members(
    runner: AlgorithmRunner,
    saved: Snapshot | None,
    stayed: set[str],
    without_state: set[str],
    may_agree: bool,
) -> None:
    """Carry the costs over, and bring the members that join up to date."""
    members = runner.active_view.graph.names
    joined = np.array([name not in stayed for name in members])
    blank = np.array([name in without_state for name in members])
    carry_costs_over(saved, runner, joined)
    # Where nobody has stayed, those that return go on from what they had.
    informed = ~blank if joined.all() else ~joined
    if informed.any():
        view, mixer = runner.active_view, runner.mixer
        runner.adapt_state(StateTransfer(view, mixer, informed, joined, blank, may_agree))
    else:
        runner.start_algorithm()
