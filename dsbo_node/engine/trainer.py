"""This module has the round loop, which real nodes, the simulator and all dry runs share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal

from torch import Tensor

from dsbo_node.engine.active_view import ActiveView
from dsbo_node.engine.hooks.base import Hook, SelectedModel
from dsbo_node.engine.state.state_registry import Snapshot, StateRegistry
from dsbo_node.engine.stepping.algorithm_runner import AlgorithmRunner
from dsbo_node.run_directory.metrics_file import Metrics

# After "view_ended" the run goes on, but with other members and in a new epoch.
Outcome = Literal["finished", "stopped", "view_ended"]


class Trainer:
    """A trainer runs an algorithm's rounds, and calls its hooks between them.

    It writes no file and knows no other node's folder. The runner has always started as for round
    0, and `saved` then replaces all that the runner and the hooks register. So a first start, a
    recovery and a resume take one path.
    """

    def __init__(
        self, runner: AlgorithmRunner, hooks: Sequence[Hook] = (), saved: Snapshot | None = None
    ) -> None:
        self.runner = runner
        self.hooks = tuple(hooks)
        self._last_metrics: Metrics = {}
        if saved:
            self._restore(saved)
        else:
            self._build_registry().check_round_trip()

    def run_rounds(
        self, cross_boundary: Callable[[], Outcome | None] | None = None, *, evaluates: bool = True
    ) -> Outcome:
        """Run rounds until `cross_boundary` returns an outcome, or by default until complete.

        `cross_boundary` is called before each round and after the last. That is where the engine
        obeys commands, writes checkpoints and changes the view.
        """
        runner = self.runner
        eval_every = runner.setup.run.eval_every
        cross_boundary = cross_boundary or self._finish_if_complete
        if evaluates and runner.done == 0:
            self._evaluate(is_regular=True)
        while (outcome := cross_boundary()) is None:
            for hook in self.hooks:
                hook.on_round_start(runner)
            runner.step()
            for hook in self.hooks:
                hook.on_round_end(runner)
            if evaluates and runner.done % eval_every == 0:
                self._evaluate(is_regular=True)
        if evaluates and outcome != "view_ended":
            self.evaluate_last_round()
        return outcome

    @property
    def reason_to_stop(self) -> str | None:
        """The first reason that any hook has to end the run here."""
        for hook in self.hooks:
            if reason := hook.reason_to_stop(self.runner):
                return reason
        return None

    @property
    def is_complete(self) -> bool:
        """Whether all rounds are done, or a hook ends the run here."""
        runner = self.runner
        return runner.done == runner.setup.run.algorithm.rounds or bool(self.reason_to_stop)

    def _finish_if_complete(self) -> Outcome | None:
        return "finished" if self.is_complete else None

    def evaluate_last_round(self) -> None:
        """Evaluate the round at which the run ends, unless these members have done so already."""
        if not self.runner.is_evaluated:
            self._evaluate(is_regular=False)

    def _evaluate(self, is_regular: bool) -> None:
        was_complete = self.is_complete
        metrics = self._evaluate_with_hooks(is_regular)
        has_ended_the_run = self.is_complete and not was_complete
        if has_ended_the_run and self.runner.active_view.release.repeats_last_evaluation:
            # Only now is this round known to be the last, whose scores are more precise.
            metrics = self._evaluate_with_hooks(is_regular=False)
        self._last_metrics = dict(metrics)
        with self.runner.off_the_clock():
            for hook in self.hooks:
                hook.on_metrics(metrics)

    def _evaluate_with_hooks(self, is_regular: bool) -> Metrics:
        runner = self.runner
        result = runner.evaluate(
            is_regular=is_regular,
            is_last=self.is_complete,
            reference_losses=self._find_reference_losses(),
        )
        with runner.off_the_clock():
            for hook in self.hooks:
                result.metrics.update(hook.compute_metrics(runner))
            for hook in self.hooks:
                hook.on_evaluation(runner, result)
        return result.metrics

    def _find_reference_losses(self) -> Tensor | None:
        for hook in self.hooks:
            if (losses := hook.get_reference_losses()) is not None:
                return losses
        return None

    def select_model(self) -> SelectedModel:
        """Return the members' mean model: the last one, unless a hook prefers another."""
        runner = self.runner
        for hook in self.hooks:
            if selected := hook.select_model(runner):
                return replace(selected, point=runner.average(selected.point))
        return SelectedModel(runner.average(runner.point), self._last_metrics)

    @cached_property
    def common_parts(self) -> list[str]:
        """The names of the snapshot's parts that a member which joins takes from the others."""
        return self._build_registry().common_parts

    def take_snapshot(self) -> Snapshot:
        """Return the state of the runner and the hooks. It is valid until the next round."""
        self.runner.prepare_snapshot()
        return self._build_registry().save()

    def take_checkpoint(self) -> Snapshot:
        """Return a snapshot with all that a new process needs in order to go on from here."""
        for hook in self.hooks:
            hook.on_checkpoint(self.runner)
        self.runner.prepare_snapshot()
        return self._build_registry().save_with_provided_parts()

    def enter_view(self, active_view: ActiveView, carried: Snapshot) -> None:
        """Go on with other members, from the state that is `carried` over to them."""
        self.runner.enter_view(active_view)
        self._restore(carried)
        is_complete = self.is_complete
        for hook in self.hooks:
            hook.on_view_change(self.runner, is_complete)

    def _restore(self, saved: Snapshot) -> None:
        self._build_registry().restore(saved)
        self.runner.resume_clock()

    def _build_registry(self) -> StateRegistry:
        """Collect the records anew, because a change of view replaces some of them."""
        registry = StateRegistry(self.runner.setup.run.device)
        self.runner.register_state(registry)
        for hook in self.hooks:
            hook.register_state(self.runner, registry)
        return registry
