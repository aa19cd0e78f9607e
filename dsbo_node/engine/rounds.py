"""The run's moving parts between one start or recovery and the next."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from typing import Any

import numpy as np
import torch

from dsbo_node.algorithms.base import Algorithm, AutomaticAlgorithm, ViewChange
from dsbo_node.algorithms.catalog import Method
from dsbo_node.config.algorithms import OwnAlgorithmSettings
from dsbo_node.data.hashing import Purpose, hashed
from dsbo_node.data.seeding import seed_torch
from dsbo_node.engine.comm.costs import CostCounter, Costs
from dsbo_node.engine.comm.mixer import NotFinite
from dsbo_node.engine.comm.mixer_stack import MixerStack
from dsbo_node.engine.context import context_for
from dsbo_node.engine.evaluation import metrics_line
from dsbo_node.engine.evaluation.averaging import ModelAverager
from dsbo_node.engine.evaluation.evaluator import Evaluation, EvaluationRequest, ExactEvaluator
from dsbo_node.engine.evaluation.guard import Guard, late_round
from dsbo_node.engine.evaluation.stopping import StopTracker
from dsbo_node.engine.numerics import is_finite
from dsbo_node.engine.progress import Progress
from dsbo_node.engine.saving.state import Snapshot, StateRegistry
from dsbo_node.engine.start.setup import Point
from dsbo_node.engine.views.stage import Stage
from dsbo_node.errors import Divergence
from dsbo_node.history import Metrics
from dsbo_node.problems.user_code import user_code
from dsbo_node.run_warnings import RunWarning, Warn, WarningKind


class RoundRunner:
    """Owns the algorithm, its oracle and its mixer, and the registry of all their state.

    It always starts as for round 0, and a checkpoint then replaces what is registered. So the
    first start and every later one take one path.
    """

    def __init__(
        self,
        stage: Stage,
        method: Method,
        warn: Warn,
        saved: Snapshot | None = None,
        horizon: int = 0,
    ) -> None:
        run, meter = stage.setup.run, stage.transport.meter
        self._method, self._warn = method, warn
        self._is_users = isinstance(run.algorithm, OwnAlgorithmSettings)
        self.progress = Progress(
            saved.get("progress").horizon if saved else horizon or run.algorithm.rounds
        )
        self.stop_tracker = StopTracker()
        self.state: Any = None
        self.is_idle = False  # nobody is there, so rounds pass and nothing changes
        self.undefined_metrics: list[str] = []  # in the last evaluation
        self.kept: Metrics = {}  # of the model to write if the run ends at the last evaluation
        self._take(stage)

        self._origin, meter.state.waited[:] = time.perf_counter(), 0
        # The agreements before the clock starts wait for nodes that are still loading.
        meter.state.agreements, meter.state.agreement_seconds = 0, 0.0
        if method.kind.pins_batch_norms and self._averager.pin_batch_norms_if_skewed():
            message = "the sites' rows differ much, so BatchNorm keeps the statistics of the start"
            warn(RunWarning(WarningKind.BATCH_NORM_PINNED, message))
        self.start_over()
        if saved:
            self._restore(saved)
        else:
            self._registry().check_round_trip()

    def _take(self, stage: Stage) -> None:
        """Builds all that depends on who the members are."""
        self.stage, setup, transport = stage, stage.setup, stage.transport
        self._setup, self._transport, run = setup, transport, setup.run
        transport.link_times.set_work(stage.work)
        self.cost_counter = CostCounter.of(stage.numbers, stage.held, transport.meter.arcs)
        mixers = MixerStack(stage)
        self.mixer, self.compressor = mixers.fused_mixer, mixers.compressor
        self._oracle = stage.release.build_oracle(setup)
        self._oracle.on_work = transport.compute
        self._evaluated_here = -1
        self._averager = averager = ModelAverager(setup, mixers.matrices.all_links, transport)
        self.evaluator = stage.release.build_evaluator(setup, averager, transport)
        self._random = torch.Generator(run.device)
        self._first_seed = int(hashed(run.seed, Purpose.ALGORITHM, setup.agents[0].index)[0])
        context = context_for(stage, mixers, self._oracle, self.progress.horizon, self._random)
        self._seed_generators(0)
        with self._explaining_divergence():
            self.algorithm: Algorithm[Any] = self._method.kind(context, self._method.settings)
        is_automatic = (
            isinstance(self.algorithm, AutomaticAlgorithm) and self.algorithm.is_automatic
        )
        self.guard = (
            Guard(setup) if run.guard and is_automatic and stage.release.allows_guard else None
        )

    def start_over(self) -> None:
        start = self._setup.start
        with self._explaining_divergence():
            self.state = self.algorithm.start(start.x.clone(), start.y.clone())

    def _registry(self) -> StateRegistry:
        registry = StateRegistry(self._setup.run.device)
        registry.register("state", self.state)
        registry.register("progress", self.progress)
        registry.register("stop", self.stop_tracker)
        registry.register("oracle", self._oracle.state)
        registry.register("mixer", self.mixer.state)
        registry.register("meter", self._transport.meter.state)
        registry.register("ledger", self.cost_counter)
        if self.compressor:
            registry.register("compression", self.compressor.state)
        if self.guard:
            registry.register("guard", self.guard.state)
        return registry

    def _restore(self, saved: Snapshot) -> None:
        self._registry().restore(saved)
        self._origin = time.perf_counter() - self.progress.seconds

    def enter(self, stage: Stage, carried: Snapshot, x_held_from: int | None) -> None:
        """Go on with other members. What `carried` lacks starts afresh; call `change_view` next.

        Scores of other members' rows say nothing of a model, so the guard forgets its best one,
        and `stop` its best value.
        """
        self._take(stage)
        self._restore(carried)
        if not self.is_complete:
            self.stop_tracker.metric = ""
        if self.guard and x_held_from != self.done:  # else it was still to go back to that one
            self.guard.state.x_held_from = x_held_from

    def change_view(self, change: ViewChange) -> None:
        with self._explaining_divergence():
            self.algorithm.change_view(self.state, change)

    def wait_until(self, now: float) -> None:
        """On the simulator's clock. The members have all been away, and are back."""
        clock = self._transport.meter.state.clock
        if now > clock.max():
            self.cost_counter.began = self.cost_counter.began + now - clock
            clock[:] = now

    def forget_the_start(self) -> None:
        """Where nobody was there to make it, it has cost nothing."""
        counted = self._transport.meter.state
        counted.sent[:], counted.waited[:], counted.clock[:] = 0, 0, 0
        counted.agreements, counted.agreement_seconds, self._oracle.state.calls = 0, 0.0, 0

    @property
    def costs(self) -> Costs:
        """Of the agents that this process holds or has held."""
        return self.cost_counter.total(self._transport.meter.state, self.seconds, self.done)

    @property
    def done(self) -> int:
        return self.progress.round

    @property
    def draws(self) -> int:
        return self._oracle.state.draws

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._origin

    @property
    def point(self) -> Point:
        with user_code("algorithm"):
            return Point(*self.algorithm.result(self.state))

    @property
    def steps(self) -> dict[str, float]:
        with user_code("algorithm"):
            steps = self.algorithm.steps(self.state).items()
            return {name: v if type(v) is int else float(v) for name, v in steps}

    @property
    def reason_to_stop(self) -> str | None:
        budget_hook = self.stage.release.budget_hook
        if budget_hook and (reason := budget_hook.find_reason_to_stop(self.done)):
            return reason
        return self.stop_tracker.reason_to_stop(self._setup.run.stop, self.done)

    @property
    def is_complete(self) -> bool:
        return self.done == self._setup.run.algorithm.rounds or bool(self.reason_to_stop)

    @property
    def fits_validation_rows(self) -> bool:
        """Whether the last fit has begun, which trains the model on the validation rows too."""
        method = self.algorithm
        return isinstance(method, AutomaticAlgorithm) and method.fits_validation_rows(self.state)

    @property
    def is_evaluated(self) -> bool:
        """This round, and by this runner: an earlier one's line of metrics may be lost."""
        return self._evaluated_here == self.done

    @property
    def message_bytes(self) -> int:
        """The mean size of an exchange's message on the busiest arc."""
        graph, sent = self.stage.graph, self._transport.meter.state.sent
        phases = graph.schedule.phases
        phases_using = np.bincount(np.concatenate([*map(graph.arc_indices, phases)]), None, 1)
        most = int(sent.max(initial=0)) * len(phases) // max(int(phases_using.max()), 1)
        return most // max(self.mixer.state.exchanges, 1)

    def step(self) -> None:
        # This comes first, so that it also happens in a round in which every device is away.
        if self.guard and self.guard.state.x_held_from == self.done:
            assert isinstance(self.algorithm, AutomaticAlgorithm)
            self.algorithm.hold_x(self.state, self.guard.best_point.x)
        if self.is_idle:
            self.progress.round += 1
            self.cost_counter.first_round += 1
            return
        if self._is_users:  # ours draw nothing
            self._seed_generators(self.done + 1)
        with self._explaining_divergence():
            self.algorithm.step(self.state, self.done)
        self.progress.round += 1
        if self.done == 1:  # lists that began empty now show what they will hold
            self._registry().save()

    def _seed_generators(self, number: int) -> None:
        """From the round's number, so that they have no state to save."""
        seed = (self._first_seed + 2 * number) % 2**63
        self._random.manual_seed(seed)
        seed_torch(seed + 1, self._setup.start.x.device)

    def snapshot(self) -> Snapshot:
        """Never of a state that has diverged, which would replace a checkpoint worth having."""
        self._require_finite()
        self.progress.seconds = self.seconds
        return self._registry().save()

    def _require_finite(self) -> None:
        with self._explaining_divergence():
            tensors = [*_tensors_of(self.state, self._is_users), self.point.x, self.point.y]
            if not all(map(is_finite, tensors)):
                raise NotFinite

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        meter = self._transport.meter
        waited, began, meter.paused = meter.state.waited.copy(), time.perf_counter(), True
        yield
        meter.state.waited[:], meter.paused = waited, False
        self._origin += time.perf_counter() - began

    def kept_point(self) -> Point:
        """The mean model that `kept` describes."""
        is_earlier = self.guard and self.kept["round"] != self.done
        return self._averager.average(
            self.guard.best_point if self.guard and is_earlier else self.point
        )

    def note_late_loss(self) -> None:
        """Two thirds of the way through, whether or not an evaluation falls there."""
        is_due = self.done == late_round(self._setup.run.algorithm.rounds)
        if self.guard and is_due and not self.fits_validation_rows:
            self._require_finite()
            evaluator = ExactEvaluator(self._setup, self._averager, self._transport)
            with self.off_the_clock():
                loss = evaluator.compute_validation_loss(self.point)
            self.guard.state.late_val_loss = self.done, loss

    def evaluate(self, is_regular: bool = False) -> Metrics:
        metrics, evaluation = self._evaluate()
        self.kept = metrics
        if self.guard:
            with self.off_the_clock():
                if self.guard.prefers_best_to(metrics, evaluation):
                    self.kept = self.guard.state.metrics
                if is_regular:
                    self.guard.note(metrics, evaluation)
        return dict(metrics)

    def _evaluate(self) -> tuple[Metrics, Evaluation]:
        self._require_finite()
        seconds, meter, progress = self.seconds, self._transport.meter.state, self.progress
        members = len(self.stage.graph)
        costs = metrics_line.sum_costs(self.costs, self.cost_counter.nodes, members)
        simulated = {"simulated_seconds": float(meter.clock.max())} if meter.is_simulated else {}
        with self.off_the_clock():
            with user_code("algorithm"):
                hypergradient = self.algorithm.hypergradient(self.state)
            earlier = self.guard.state.held_out_losses if self.guard else None
            evaluation = self.evaluator.evaluate(
                EvaluationRequest(
                    point=self.point,
                    hypergradient=hypergradient,
                    round=self.done,
                    is_last=self.is_complete,
                    costs=costs,
                    seconds=seconds,
                    earlier_losses=earlier,
                )
            )
            found = self._without_undefined(evaluation.metrics)
        if self.fits_validation_rows:
            found = metrics_line.drop_validation_scores(found)
        progress.evaluations += progress.evaluated != self.done
        progress.evaluated = self._evaluated_here = self.done
        sent = round(found.pop("bytes_sent") * members)
        return {
            "round": self.done,
            "seconds": found.pop("seconds"),
            **simulated,
            "bytes_sent": progress.all_bytes(sent, self.cost_counter.first_round),
            "exchanges": self.mixer.state.exchanges,
            "oracle_calls": self._oracle.state.calls,
            **metrics_line.sort_scores(found),
            **self.steps,
        }, evaluation

    def _without_undefined(self, metrics: dict[str, float]) -> dict[str, float]:
        undefined = [name for name, value in metrics.items() if not math.isfinite(value)]
        if vital := [name for name in metrics_line.MUST_BE_FINITE if name in undefined]:
            raise Divergence.of(vital[0], self.done, self._advice())
        self.undefined_metrics = undefined
        for name in undefined:
            if warning := self.stage.release.explain_undefined_metric(name):
                self._warn(warning)
        return {name: value for name, value in metrics.items() if name not in undefined}

    @contextmanager
    def _explaining_divergence(self) -> Iterator[None]:
        try:
            with user_code("algorithm"):
                yield
        except NotFinite:
            variables = self.algorithm.variables(self.state) if self.state else {}
            for name, value in variables.items():
                for agent, own in zip(self._setup.agents, torch.atleast_1d(value), strict=False):
                    if not is_finite(own):
                        raise Divergence.of(name, self.done, self._advice(), agent.name) from None
            raise Divergence.of("a gradient", self.done, self._advice()) from None

    def _advice(self) -> str:
        if not self.done and not self.progress.evaluations:  # it has failed at the very start
            return "so early, the cause is usually a NaN in the data or in the problem's losses"
        advice = f"lower {self.algorithm.culprit(self.state)}"
        if self.done <= 1:
            return f"{advice}; if the steps are small already, the problem's gradients have a NaN"
        return advice


def _tensors_of(state: Any, is_users: bool) -> Iterator[torch.Tensor]:
    """Our states' parts too. A user's may hold an infinity on purpose, as a best value so far."""
    for value in vars(state).values():
        if torch.is_tensor(value):
            yield value
        elif is_dataclass(value) and not is_users:
            yield from _tensors_of(value, is_users)
