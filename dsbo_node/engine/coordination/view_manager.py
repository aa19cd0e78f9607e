"""This module enters the views that a `Membership` chooses, and keeps their history."""

from dsbo_node.engine.active_view import ActiveView
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.coordination.run_starter import StartingPoint
from dsbo_node.engine.hooks.base import Hook
from dsbo_node.engine.membership.base import Membership
from dsbo_node.engine.membership.view_transition import ViewTransition
from dsbo_node.engine.state.state_registry import StateRegistry
from dsbo_node.engine.state.view_history import ViewHistory
from dsbo_node.engine.stepping.algorithm_runner import AlgorithmRunner
from dsbo_node.engine.trainer import Trainer
from dsbo_node.graph.membership_schedule import View
from dsbo_node.lifecycle.engine_events import EventSink, ViewChanged
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.metrics_file import Metrics


class ViewManager(Hook):
    """A view manager moves a trainer from view to view, between one start and the next.

    As a hook, it adds the history to checkpoints and the number of members to the metrics.

    Attributes:
        history: Who has taken part so far.
        held_setup: The set-up of all agents that this process holds, including absent ones.
    """

    def __init__(
        self,
        plan: Plan,
        membership: Membership,
        transport: Transport,
        start: StartingPoint,
        emit: EventSink,
    ) -> None:
        self._plan = plan
        self._membership = membership
        self._transport = transport
        self._emit = emit
        self.history = start.history
        self.held_setup = start.held_setup
        self._transition = ViewTransition(self.history, start.saved, plan)
        # A start has chosen the view that follows its round, which must not be chosen again.
        self._first_round: int | None = None

    def register_state(self, runner: AlgorithmRunner, registry: StateRegistry) -> None:
        registry.register_provider(ViewHistory.PART, lambda: self.history)
        self._transition.register_state(runner, registry, self._membership.keeps_absent_agents)

    def on_round_start(self, runner: AlgorithmRunner) -> None:
        self._transition.make_owed_agreement(runner)

    def compute_metrics(self, runner: AlgorithmRunner) -> Metrics:
        if self._plan.is_elastic or self.history.views:
            return {"members": len(self.history.members)}
        return {}

    def enter_first_view(self, trainer: Trainer, start: StartingPoint, term: int) -> None:
        """Complete a start. If the members have changed, this gives the trainer its state."""
        runner, history = trainer.runner, self.history
        if start.is_view_changed:
            self._transition.carry_checkpoint_over(
                trainer,
                start.view,
                saved=start.saved,
                saved_agents=self._membership.list_agents_in_checkpoint(history),
                holds_checkpoint=start.holds_checkpoint,
            )
        else:
            history.record_view(runner.done, start.view)
            history.record_active_graph(runner.active_view.graph)
        history.record_term(term)
        self._first_round = runner.done
        self._wait_for_members(runner, start.view)
        self._start_view(trainer)

    def has_recorded_view_after(self, done: int) -> bool:
        """Return whether `topology.views` has a view that follows `done` rounds."""
        return self._plan.membership_schedule.has_recorded_view_after(done)

    def ends_epoch(self, done: int) -> bool:
        """Return whether the engine must start again with other members, after `done` rounds."""
        return done != self._first_round and self._membership.ends_epoch(done)

    def change_view_if_due(self, trainer: Trainer) -> None:
        """Enter the view of the next round, where this process can do so by itself."""
        runner = trainer.runner
        if runner.done == self._first_round:
            return
        view = self._membership.choose_next_view(runner, self.held_setup)
        if view is None:
            return
        # While nobody is there, the run keeps the last members' state.
        if not view.members or self.history.fits_state(view):
            self.history.record_view(runner.done, view)
            self._wait_for_members(runner, view)
        else:
            self._transition.carry_live_state_over(trainer, view, self._activate(view, runner))
            self._wait_for_members(runner, view)
            self._start_view(trainer)
        self.announce_new_view(runner.done)

    def announce_new_view(self, done: int) -> None:
        """Emit an event if the round after `done` has another view than the one before."""
        if not self.history.views or self.history.views[-1]["from"] != done + 1:
            return
        entry = self.history.views[-1]
        joined = list(dict.fromkeys([*entry.get("joined", ()), *entry.get("fresh", ())]))
        self._emit(ViewChanged(done, len(self.history.members), entry.get("left", []), joined))

    def score_own_models(self, runner: AlgorithmRunner) -> dict[str, float]:
        """Return the accuracy of each held agent's own model, as it was when it last took part."""
        score = self._membership.score_own_models
        accuracies: dict[str, float] = {}
        if absent := self._transition.get_absent_models():
            accuracies |= score(self.held_setup, *absent)
        return accuracies | score(self.held_setup, runner.active_view.held_names, runner.point)

    def _activate(self, view: View, runner: AlgorithmRunner) -> ActiveView:
        graph = self._plan.graph.subgraph(view)
        return ActiveView.build(
            self._plan,
            graph,
            held_setup=self.held_setup,
            transport=self._membership.connect(graph, self._transport),
            release=runner.active_view.release,
            step_cost=runner.active_view.step_cost,
        )

    def _wait_for_members(self, runner: AlgorithmRunner, view: View) -> None:
        runner.set_idle(not view.members)
        self._membership.wait_for_members(runner, view)

    def _start_view(self, trainer: Trainer) -> None:
        for hook in trainer.hooks:
            hook.on_view_start(trainer.runner, self.history)
