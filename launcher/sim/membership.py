"""This module chooses the simulator's views, from the run file and the devices' availability."""

import math
from collections.abc import Callable, Collection, Sequence
from itertools import compress

from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.evaluation.scorer import Scorer
from dsbo_node.engine.hooks.catalog import is_final_checkpoint
from dsbo_node.engine.start.setup import BilevelIterate, Setup
from dsbo_node.engine.state.state_registry import Snapshot
from dsbo_node.engine.state.view_history import ViewHistory
from dsbo_node.engine.stepping.algorithm_runner import AlgorithmRunner
from dsbo_node.graph.graph import Graph
from dsbo_node.graph.membership_schedule import View
from dsbo_node.lifecycle.recovery import Resumption
from dsbo_node.planning.plan import Plan
from launcher.sim.availability import DeviceAvailability
from launcher.sim.transport import SimTransport

_NOBODY = View(())


class SimulatedMembership:
    """This `Membership` holds all agents, so it can change the view between any two rounds.

    A view needs a member with validation rows. If the run file plans none, or none will ever be
    there again, the view has no members, and its rounds pass without work.
    """

    refuses_small_sites = False

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._availability = DeviceAvailability(plan)
        self.held = range(len(plan.graph))
        self.keeps_absent_agents = plan.is_elastic
        self._validating_agents: set[str] | None = None
        self._view_begins_at = 0.0  # This is the virtual time of the view that was chosen last.

    def choose_first_view(
        self, resumption: Resumption, saved: Snapshot | None, set_up: Callable[[], Setup]
    ) -> View:
        plan = self._plan
        if not plan.is_elastic:
            return View(plan.graph.names)
        if saved is None:
            # It is not known yet who has validation rows, so any device will do.
            return self._choose_view(done=0, now=0.0, needed=plan.graph.names)
        done = resumption.round
        now = float(saved.get("meter").clock.max())
        is_final = is_final_checkpoint(saved, plan.run)
        if is_final and not plan.membership_schedule.has_recorded_view_after(done):
            # No round follows, so the result must stay that of the last members.
            history = ViewHistory.from_snapshot(saved, plan.first_roster)
            self._view_begins_at = now
            return plan.membership_schedule.largest_connected_view(
                history.members, history.cut_edges
            )
        return self._choose_view(done, now, needed=self._find_validating_agents(set_up()))

    def ends_epoch(self, done: int) -> bool:
        return False

    def choose_next_view(self, runner: AlgorithmRunner, held_setup: Setup) -> View | None:
        if not self._plan.is_elastic:
            return None
        now = runner.transport.meter.virtual_time
        return self._choose_view(runner.done, now, needed=self._find_validating_agents(held_setup))

    def _choose_view(self, done: int, now: float, needed: Collection[str]) -> View:
        """Return the view after `done` rounds. It begins once one of the `needed` is there."""
        membership_schedule, names = self._plan.membership_schedule, self._plan.graph.names
        self._view_begins_at = now
        planned = membership_schedule.view_after(done)
        awaited = set(needed).intersection(planned.members)
        if not awaited:
            return _NOBODY
        if not self._plan.graph.fleet.has_availability_patterns:
            return planned
        next_times = self._availability.find_next_times(now)
        soonest = float(next_times[[name in awaited for name in names]].min())
        if math.isinf(soonest):
            return _NOBODY
        self._view_begins_at = soonest
        present = set(planned.members).difference(compress(names, next_times > soonest))
        return membership_schedule.largest_connected_view(present, planned.cut, awaited)

    def _find_validating_agents(self, setup: Setup) -> set[str]:
        """Return the agents whose validation rows count. They are the same throughout the run."""
        if self._validating_agents is None:
            weighted_rows = setup.masses * setup.without_small_splits().val.counts
            names = (agent.name for agent in setup.agents)
            self._validating_agents = set(compress(names, weighted_rows))
        return self._validating_agents

    def connect(self, graph: Graph, transport: Transport) -> Transport:
        among_members = SimTransport(graph, self._plan.run.seed)
        among_members.meter.set_virtual_time(self._view_begins_at)
        return among_members

    def wait_for_members(self, runner: AlgorithmRunner, view: View) -> None:
        if not view.members and not runner.done:
            runner.forget_costs()
        else:
            runner.skip_virtual_time(until=self._view_begins_at)

    def list_agents_in_checkpoint(self, history: ViewHistory) -> Sequence[str]:
        return history.active

    def score_own_models(
        self, held_setup: Setup, names: Sequence[str], point: BilevelIterate
    ) -> dict[str, float]:
        """Score each model on its device's test rows. Some may have been removed from the run."""
        held_names = {agent.name for agent in held_setup.agents}
        rows = [row for row, name in enumerate(names) if name in held_names]
        if not rows or not held_setup.input_spec["classifies"]:
            return {}
        setup = held_setup.select_agents([names[row] for row in rows])
        scorer = Scorer(setup, for_sending=False)
        own = BilevelIterate(point.x[rows], point.y[rows])
        by_agent = scorer.score_each_agent(own, "test", with_ranking=False)
        accuracies = {}
        for agent, scores in zip(setup.agents, by_agent, strict=True):
            if (accuracy := scores.metrics().get("accuracy")) is not None:
                accuracies[agent.name] = accuracy
        return accuracies
