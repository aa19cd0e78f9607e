"""This module runs one step or one evaluation of an algorithm, and counts what they cost."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dsbo_node.algorithms.base import Algorithm, AutoStepSizeAlgorithm, ViewChangeStateAdapter
from dsbo_node.algorithms.catalog import Method
from dsbo_node.common.errors import DivergenceError
from dsbo_node.common.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.common.tensor_checks import is_finite
from dsbo_node.config.algorithms import OwnAlgorithmSettings
from dsbo_node.data.counter_rng import RandomStreamId, hash_counters
from dsbo_node.data.global_rng_seeding import seed_torch
from dsbo_node.engine.active_view import ActiveView
from dsbo_node.engine.comm.costs import CostCounter, Costs
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.evaluation import metrics_line
from dsbo_node.engine.evaluation.averaging import ModelAverager
from dsbo_node.engine.evaluation.evaluator import Evaluation, EvaluationInputs, NonPrivateEvaluator
from dsbo_node.engine.mixers.mixer import NotFiniteError
from dsbo_node.engine.mixers.mixer_stack import MixerStack
from dsbo_node.engine.start.setup import BilevelIterate, Setup
from dsbo_node.engine.state.progress import Progress
from dsbo_node.engine.state.state_registry import Snapshot, StateRegistry
from dsbo_node.engine.stepping.algorithm_context import build_context
from dsbo_node.engine.stepping.divergence import (
    ADVICE_AT_START,
    advise_on_divergence,
    explain_divergence,
    find_tensors,
)
from dsbo_node.problems.user_code import user_code
from dsbo_node.run_directory.metrics_file import Metrics
from dsbo_node.summaries.scores import Scores


@dataclass(frozen=True)
class EvaluationResult:
    """This is one evaluation as hooks see it.

    Attributes:
        metrics: The line for metrics.jsonl.
        undefined_metrics: The names that it leaves out, because their values are not finite.
        is_regular: Whether `eval_every` called for it, rather than the end of the run.
        details: The mean model, and its losses on the held-out rows.
    """

    metrics: Metrics
    undefined_metrics: list[str]
    is_regular: bool
    details: Evaluation


class AlgorithmRunner:
    """A runner owns an algorithm and its state, and the oracle and the mixer that it works with.

    Building one starts the algorithm as for round 0, which all members must do together. Its
    schedules are planned for `horizon` rounds, and by default for those of the run file.

    If the state `will_be_restored`, the start only gives it its form, and agrees on nothing. Sums
    that were repeated among other members would show the share of each that has come or gone.
    """

    def __init__(
        self,
        active_view: ActiveView,
        method: Method,
        warn: Warn,
        horizon: int = 0,
        will_be_restored: bool = False,
    ) -> None:
        settings = active_view.setup.run.algorithm
        self._method = method
        self._warn = warn
        self._is_users_algorithm = isinstance(settings, OwnAlgorithmSettings)
        self._is_idle = False
        self.progress = Progress(horizon or settings.rounds)
        self.state: Any = None
        self.enter_view(active_view)

        self._clock_origin = time.perf_counter()
        # The agreements before the clock starts have waited for nodes that were still loading.
        self.transport.meter.forget_waiting()
        if method.kind.pins_batch_norms and self._averager.pin_batch_norms_if_skewed():
            message = "the sites' rows differ much, so BatchNorm keeps the statistics of the start"
            warn(RunWarning(WarningKind.BATCH_NORM_PINNED, message))
        with self.mixer.agreeing_alone() if will_be_restored else nullcontext():
            self.start_algorithm()

    def enter_view(self, active_view: ActiveView) -> None:
        """Build all that depends on who the members are. The algorithm's state stays as it is."""
        self.active_view = active_view
        setup, transport, release = active_view.setup, active_view.transport, active_view.release
        transport.timing_model.set_work(active_view.step_cost)
        self.cost_counter = CostCounter.for_view(
            active_view.numbers, active_view.held, transport.meter.arcs
        )
        mixers = MixerStack(active_view)
        self.mixer = mixers.fused_mixer
        self.compressor = mixers.compressor
        self._oracle = release.build_oracle(setup)
        self._oracle.on_work = transport.compute

        self._averager = ModelAverager(setup, mixers.matrices.all_links, transport)
        self._evaluator = release.build_evaluator(setup, self._averager, transport)
        self._round_evaluated_in_view: int | None = None

        self._random = torch.Generator(setup.run.device)
        self._first_seed = int(
            hash_counters(setup.run.seed, RandomStreamId.ALGORITHM, setup.agents[0].index)[0]
        )
        context = build_context(
            active_view, mixers, self._oracle, self.progress.horizon, self._random
        )
        self._seed_generators(round_number=0)
        with self._explaining_divergence():
            self.algorithm: Algorithm[Any] = self._method.kind(context, self._method.settings)

    def start_algorithm(self) -> None:
        """Give the algorithm the state that it has before round 1."""
        start = self.setup.start
        with self._explaining_divergence():
            self.state = self.algorithm.start(start.x.clone(), start.y.clone())

    def adapt_state(self, change: ViewChangeStateAdapter) -> None:
        """Let the algorithm make its state right for the view that has just been entered."""
        with self._explaining_divergence():
            self.algorithm.change_view(self.state, change)

    @property
    def setup(self) -> Setup:
        return self.active_view.setup

    @property
    def transport(self) -> Transport:
        return self.active_view.transport

    @property
    def done(self) -> int:
        """The number of rounds that are complete."""
        return self.progress.round

    @property
    def draws(self) -> int:
        """The number of batches that the oracle has drawn."""
        return self._oracle.state.draws

    @property
    def point(self) -> BilevelIterate:
        """The held agents' current x and model."""
        with user_code("algorithm"):
            return BilevelIterate(*self.algorithm.result(self.state))

    @property
    def step_sizes(self) -> dict[str, float]:
        with user_code("algorithm"):
            steps = self.algorithm.steps(self.state)
            return {name: v if type(v) is int else float(v) for name, v in steps.items()}

    @property
    def has_automatic_steps(self) -> bool:
        return isinstance(self.algorithm, AutoStepSizeAlgorithm) and self.algorithm.is_automatic

    @property
    def fits_validation_rows(self) -> bool:
        """Whether the last fit has begun, which trains the model on the validation rows too."""
        if not isinstance(self.algorithm, AutoStepSizeAlgorithm):
            return False
        return self.algorithm.fits_validation_rows(self.state)

    # Rounds

    def step(self) -> None:
        """Run one round."""
        if self._is_idle:
            self.progress.round += 1
            self.cost_counter.skip_round()
            return
        if self._is_users_algorithm:  # The built-in ones draw nothing.
            self._seed_generators(round_number=self.done + 1)
        with self._explaining_divergence():
            self.algorithm.step(self.state, self.done)
        self.progress.round += 1
        if self.done == 1:  # Lists that began empty now show whether their items can be saved.
            Snapshot().put("state", self.state)

    def set_idle(self, is_idle: bool) -> None:
        """Say whether every device is away. Rounds then pass, and nothing changes."""
        self._is_idle = is_idle

    def _seed_generators(self, round_number: int) -> None:
        """Seed the generators from the round's number, so that they have no state to save."""
        seed = (self._first_seed + 2 * round_number) % 2**63
        self._random.manual_seed(seed)
        seed_torch(seed + 1, self.setup.start.x.device)

    # Evaluation

    @property
    def is_evaluated(self) -> bool:
        """Whether this runner has evaluated the current round, with the current members.

        An evaluation before a recovery does not count, since its line of metrics may be lost.
        """
        return self._round_evaluated_in_view == self.done

    def evaluate(
        self,
        *,
        is_regular: bool = False,
        is_last: bool = False,
        reference_losses: Tensor | None = None,
    ) -> EvaluationResult:
        """Score the current model, together with all members and off the clock."""
        self._require_finite()
        seconds, meter = self.seconds, self.transport.meter
        members = len(self.active_view.graph)
        costs = metrics_line.sum_costs(self.costs, self.cost_counter.nodes, members)
        virtual_times = meter.describe_virtual_time()
        with self.off_the_clock():
            with user_code("algorithm"):
                hypergradient = self.algorithm.hypergradient(self.state)
            request = EvaluationInputs(
                point=self.point,
                hypergradient=hypergradient,
                round=self.done,
                is_last=is_last,
                costs=costs,
                seconds=seconds,
                earlier_losses=reference_losses,
            )
            details = self._evaluator.evaluate(request)
            scores, undefined = self._split_off_undefined(details.metrics)
        if self.fits_validation_rows:
            scores = metrics_line.drop_validation_scores(scores)
        self.progress.count_evaluation()
        self._round_evaluated_in_view = self.done

        sent_by_members = round(scores.pop("bytes_sent") * members)
        metrics = {
            "round": self.done,
            "seconds": scores.pop("seconds"),
            **virtual_times,
            "bytes_sent": self.progress.count_bytes(sent_by_members, self.cost_counter.first_round),
            "exchanges": self.mixer.state.exchanges,
            "oracle_calls": self._oracle.state.calls,
            **metrics_line.sort_scores(scores),
            **self.step_sizes,
        }
        return EvaluationResult(metrics, undefined, is_regular, details)

    def _split_off_undefined(self, scores: Scores) -> tuple[Scores, list[str]]:
        """Return the finite scores and the names of the others, unless the run has diverged."""
        undefined = [name for name, value in scores.items() if not math.isfinite(value)]
        for name in metrics_line.MUST_BE_FINITE:
            if name in undefined:
                advice = advise_on_divergence(self.algorithm, self.state, self.progress)
                raise DivergenceError.of(name, self.done, advice)
        for name in undefined:
            if warning := self.active_view.release.explain_undefined_metric(name):
                self._warn(warning)
        finite = {name: value for name, value in scores.items() if name not in undefined}
        return finite, undefined

    def compute_validation_loss(self) -> float:
        """Return the mean model's exact validation loss, together with all members."""
        self._require_finite()
        with self.off_the_clock():
            evaluator = NonPrivateEvaluator(self.setup, self._averager, self.transport)
            return evaluator.compute_validation_loss(self.point)

    def average(self, point: BilevelIterate) -> BilevelIterate:
        """Return the mean over all members of the shared variables. Local ones stay as they are."""
        return self._averager.average(point)

    # Time and costs

    @property
    def seconds(self) -> float:
        """The real time that the rounds have taken, also before earlier recoveries."""
        return time.perf_counter() - self._clock_origin

    @property
    def costs(self) -> Costs:
        """The costs of the agents that this process holds or has held."""
        return self.cost_counter.total(self.transport.meter.state, self.seconds, self.done)

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """Let a block count towards neither the run's real time nor its virtual time."""
        began = time.perf_counter()
        with self.transport.meter.pause():
            yield
        self._clock_origin += time.perf_counter() - began

    def skip_virtual_time(self, until: float) -> None:
        """Move the virtual clock on, over a time in which all members were away."""
        meter = self.transport.meter
        if until > meter.virtual_time:
            self.cost_counter.skip_time(meter.state.clock, until)
            meter.set_virtual_time(until)

    def forget_costs(self) -> None:
        """Count the algorithm's start as free, because no device was there to make it."""
        self.transport.meter.forget_costs()
        self._oracle.state.calls = 0

    # State

    def register_state(self, registry: StateRegistry) -> None:
        registry.register("state", self.state, is_common=True)
        registry.register("progress", self.progress, is_common=True)
        registry.register("oracle", self._oracle.state, is_common=True)
        registry.register("mixer", self.mixer.state, is_common=True)
        registry.register("meter", self.transport.meter.state)
        registry.register("costs", self.cost_counter)
        if self.compressor:
            registry.register("compression", self.compressor.state)

    def prepare_snapshot(self) -> None:
        """Record the time, and refuse a state that has diverged.

        A checkpoint of such a state would replace one that is worth having.
        """
        self._require_finite()
        self.progress.seconds = self.seconds

    def resume_clock(self) -> None:
        """Let the clock go on from the time that the restored state has recorded."""
        self._clock_origin = time.perf_counter() - self.progress.seconds

    def _require_finite(self) -> None:
        with self._explaining_divergence():
            point = self.point
            # A part of a user's state may hold an infinity on purpose, as a best value so far.
            tensors = find_tensors(self.state, searches_parts=not self._is_users_algorithm)
            if not all(map(is_finite, [*tensors, point.x, point.y])):
                raise NotFiniteError

    @contextmanager
    def _explaining_divergence(self) -> Iterator[None]:
        """Run the algorithm's code, and name the variable if one is no longer finite."""
        try:
            with user_code("algorithm"):
                yield
        except NotFiniteError:
            if self.state is None:
                raise DivergenceError.of("a gradient", self.done, ADVICE_AT_START) from None
            raise explain_divergence(
                self.algorithm, self.state, self.setup.agents, self.progress
            ) from None
