"""These rules take preconditioned steps with Nesterov's momentum, which suits a convex block.

    u = η P G + c;   m ← β m + (1 − β) u;   θ ← θ − r (β m + (1 − β) u)

The momentum is one of steps rather than of gradients, so it stays valid when η changes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dsbo_node.algorithms.base import Context, MaxGossip, ViewChangeStateAdapter, agree_on_all
from dsbo_node.algorithms.parts.gossiped_curvature import GossipedCurvature, GossipedCurvatureState
from dsbo_node.algorithms.parts.parameter_groups import ParameterGroup
from dsbo_node.algorithms.parts.power_iteration import PenaltyPoint, draw_sample
from dsbo_node.algorithms.parts.preconditioner import Preconditioner, read_stiffness
from dsbo_node.algorithms.parts.transforms import (
    Transform,
    chain,
    clip_by_usual_norm,
    nesterov,
    scale_and_add,
)
from dsbo_node.algorithms.parts.whitening import Whitening, WhiteningState
from dsbo_node.algorithms.preset_step_parameters import PresetStepParameters
from dsbo_node.algorithms.update_rules.base import (
    LocalStep,
    RoundTensors,
    RoundUpdater,
    stretch_local_steps,
)

MOMENTUM = 0.85
STEP_TIMES_CURVATURE = 7.5  # With that momentum, η L is stable below 9.1.


class _NesterovRound(RoundUpdater):
    """This takes the steps of one round, with a given preconditioner and step size."""

    def __init__(
        self,
        round_: RoundTensors,
        block: ParameterGroup,
        *,
        precondition: Transform,
        step_size: Tensor,
        m: Tensor,
        momentum: float,
        usual_norm: Tensor | None = None,
    ) -> None:
        self._start = block.span.start
        self._size = block.size
        self._theta = round_.point.theta[:, :, block.span]
        self._drift_correction = round_.drift_correction[:, :, block.span]
        self._precondition = precondition
        self._step_size = step_size
        self._m = m
        self._momentum = momentum
        self._usual_norm = usual_norm

    def apply(self, step: LocalStep) -> None:
        transforms = [self._precondition]
        if self._usual_norm is not None:
            transforms.append(clip_by_usual_norm(self._usual_norm, active=step.active))
        transforms.append(scale_and_add(self._step_size, self._drift_correction))
        transforms.append(nesterov(self._m, decay=self._momentum, active=step.active))
        update = chain(*transforms)(step.sample.gradient.narrow(2, self._start, self._size))
        if step.active is not None:
            update.mul_(step.active[:, None, None])
        self._theta.sub_(update, alpha=step.rate)


@dataclass
class NesterovState:
    """This state holds a block's momentum `m`, and what its steps are scaled by."""

    m: Tensor
    whitening: WhiteningState
    curvature: GossipedCurvatureState
    usual_norm: Tensor  # This is a moving average of ‖P G‖, for a regression on batches.


@dataclass
class NesterovRule:
    """This rule measures the block's curvature L, and takes the step η that L allows.

    P whitens a linear model. For any other block it only softens the entries that are stiff.

    A regression's gradient has no bound, so a batch with an outlier can be far stiffer than L.
    On batches, a regression therefore takes shorter steps, and its unusually long ones are cut.

    Attributes:
        step_size: The run file's `eta_z`, or None for an automatic one.
        connectivity: The factor by which a graph that mixes badly shortens steps and rounds.
        momentum: β.
        step_times_curvature: η L.
        regression_share: The share of that step that a regression on batches takes.
        stiffest_share: Without whitening, no penalty stays stiffer than this share of L.
        whitened_interval: The local steps between two measurements of a whitened model's L.
        whitening_rows_of_all: In a large fleet, each agent needs only its share of so many rows.
        most_local_steps: The local steps of a round where all agents' gradients are alike.
        skew_power: They fall with this power of how much the agents' gradients differ.
    """

    context: Context
    block: ParameterGroup
    step_size: float | None
    connectivity: float
    momentum: float = MOMENTUM
    step_times_curvature: float = STEP_TIMES_CURVATURE
    regression_share: float = 1 / 3
    stiffest_share: float = 0.5
    whitened_interval: int = 64
    whitening_rows_of_all: int = 2**16
    most_local_steps: int = 16
    skew_power: float = 0.75
    correction_gain: float = 1.0
    decay_power: float = 2.0
    is_averaged = True

    def __post_init__(self) -> None:
        hints = self.context.step_hints
        rows_of_an_agent = self.whitening_rows_of_all // self.context.agents
        self._whitening = Whitening(
            self.context.oracle,
            self.block,
            rank=hints.whitening_rank,
            rows=min(hints.whitening_rows, max(rows_of_an_agent, Whitening.rows)),
            fewest_rows=hints.fewest_whitening_rows,
            loss_curvature=hints.loss_curvature,
            has_deviations=hints.has_site_effects,
        )
        self._unwhitened_curvature = GossipedCurvature(self.context, self.block)
        # Whitening follows x by itself, so L changes little. It must not fall either, because a
        # logit that looks flat is steep again a long step away.
        self._whitened_curvature = replace(
            self._unwhitened_curvature, interval=self.whitened_interval, memory=1.0
        )

    def start(self, at: PenaltyPoint) -> tuple[NesterovState, int]:
        active, active_share = None, 1.0
        if (stragglers := self.context.stragglers) and stragglers.may_sit_out.any():
            active = stragglers.select_own(~stragglers.may_sit_out, like=at.x)
            active_share = 1 - float(stragglers.may_sit_out.mean())
        with self.context.oracle.only_for(active):
            return self._measure_start(at, active_share)

    def _measure_start(self, at: PenaltyPoint, active_share: float) -> tuple[NesterovState, int]:
        """The agents beyond the `active_share` of all give zeros for their gradients."""
        context, span = self.context, self.block.span
        samples = [draw_sample(context.oracle, at) for _ in range(2)]
        shared = slice(span.start, span.start + self.block.shared_size)
        first, second = (sample.gradient[:, 1, shared] for sample in samples)
        # The product of two batches' gradients estimates a square without the batches' noise.
        square = (first * second).sum(1)
        cost = first.new_full((len(first),), context.exchange_cost)
        own = [first, second, square, cost, *self._whitening.measure()]
        means = [total / context.agents for total in agree_on_all(context.mixer, own, "sum")]
        mean_first, mean_second, mean_square, mean_cost, *moments = means

        whitening = self._whitening.start(moments)
        precondition = self.make_preconditioner(whitening, at.x, at.x.new_zeros(len(at.x), 1))
        gradient = samples[1].gradient[:, :, span]
        state = NesterovState(
            m=torch.zeros_like(gradient),
            whitening=whitening,
            curvature=self.choose_curvature(whitening).start(at, samples[1], precondition),
            usual_norm=precondition(gradient.clone())[:, 1].norm(dim=1),
        )

        # The skew is 1 where all agents' gradients are equal, and up to their number otherwise.
        square_of_mean = (mean_first @ mean_second).clamp_min(torch.finfo(first.dtype).tiny)
        skew = max(active_share * float(mean_square / square_of_mean), 1.0)
        usual = self.most_local_steps * self.connectivity / skew**self.skew_power
        fewest = context.step_hints.fewest_local_steps
        return state, stretch_local_steps(max(usual, fewest), float(mean_cost))

    def begin_round(self, state: NesterovState, round_: RoundTensors) -> RoundUpdater:
        return _MeasuringNesterovRound(self, state, round_)

    def choose_curvature(self, whitening: WhiteningState) -> GossipedCurvature:
        return self._whitened_curvature if whitening.is_active else self._unwhitened_curvature

    def make_preconditioner(
        self, whitening: WhiteningState, x: Tensor, curvature: Tensor
    ) -> Preconditioner:
        """Return P at this x. `curvature` is each agent's L, or 0 before that is known."""
        if whitening.is_active:
            return self._whitening.make_preconditioner(whitening, x)
        reach = torch.where(curvature > 0, 1 / (self.stiffest_share * curvature), 0.0)
        return Preconditioner(read_stiffness(self.context.oracle, self.block, x), reach)

    def find_step_size(self, curvature: Tensor) -> Tensor:
        """Return each agent's η for its L, in the shape (agents, 1, 1)."""
        curvature = curvature.unsqueeze(2)
        if self.step_size:
            return torch.full_like(curvature, self.step_size)
        product = self.step_times_curvature * self.connectivity
        if self.context.oracle.samples_floats:
            product *= self.regression_share
        return product / curvature

    def change_view(self, state: NesterovState, change: ViewChangeStateAdapter) -> list[Tensor]:
        state.m[change.joined] = 0
        return self.choose_curvature(state.whitening).change_view(state.curvature, change.may_agree)

    def steps(self, state: NesterovState) -> dict[str, float]:
        """Return those of the first agent in this process. Others may not know of a new L yet."""
        curvature = self.choose_curvature(state.whitening).largest(state.curvature)
        return {"eta_z": float(self.find_step_size(curvature)[0]), "curvature": float(curvature[0])}


class _MeasuringNesterovRound(_NesterovRound):
    """This is a round of a `NesterovRule`, which also keeps the curvature up to date."""

    def __init__(self, rule: NesterovRule, state: NesterovState, round_: RoundTensors) -> None:
        self._rule = rule
        self._state = state.curvature
        self._round = round_
        self._curvature = rule.choose_curvature(state.whitening)
        largest = self._curvature.largest(state.curvature)
        super().__init__(
            round_,
            rule.block,
            precondition=rule.make_preconditioner(state.whitening, round_.point.x, largest),
            step_size=rule.find_step_size(largest),
            m=state.m,
            momentum=rule.momentum,
            usual_norm=state.usual_norm if rule.context.oracle.samples_floats else None,
        )

    def observe(self, step: LocalStep) -> None:
        # A shared x moves only between rounds, so only a round's first step can find a new L.
        if step.steps_done % self._round.local_steps == 0:
            self._curvature.measure_if_due(
                self._state,
                self._round.point,
                step.sample,
                self._precondition,
                step.steps_done,
                sampled=step.active,
            )
            self._step_size = self._rule.find_step_size(self._curvature.largest(self._state))

    def maxima(self) -> list[MaxGossip]:
        return [self._state.gossip]

    def finish(self, means: Sequence[Tensor]) -> None:
        self._curvature.after_exchange(self._state)


@dataclass
class FixedStepNesterovState:
    """This state holds a block's momentum `m`."""

    m: Tensor


@dataclass
class FixedStepNesterovRule:
    """This rule takes its step from the preset values and measures nothing, for any kind of block.

    P only shortens the steps of the entries that a penalty makes stiff.

    Attributes:
        step_size: The run file's `eta_z`, or None for an automatic one.
        connectivity: The factor by which a graph that mixes badly shortens the stable step.
        momentum: β.
        step_times_curvature: η L, unless the gradients' noise calls for a shorter step.
    """

    context: Context
    block: ParameterGroup
    step_size: float | None
    connectivity: float
    scales: PresetStepParameters
    momentum: float = MOMENTUM
    step_times_curvature: float = STEP_TIMES_CURVATURE
    correction_gain: float = 1.0
    decay_power: float = 1.0
    is_averaged = True

    def __post_init__(self) -> None:
        stable = self.connectivity * self.step_times_curvature / self.scales.curvature
        self._eta = self.step_size or min(stable, self.scales.longest_step)

    def start(self, at: PenaltyPoint) -> tuple[FixedStepNesterovState, int]:
        m = torch.zeros_like(at.theta[:, :, self.block.span])
        return FixedStepNesterovState(m), self.scales.local_steps

    def begin_round(self, state: FixedStepNesterovState, round_: RoundTensors) -> RoundUpdater:
        x = round_.point.x
        stiffness = read_stiffness(self.context.oracle, self.block, x)
        return _NesterovRound(
            round_,
            self.block,
            precondition=Preconditioner(stiffness, reach=self._eta),
            step_size=x.new_tensor(self._eta),
            m=state.m,
            momentum=self.momentum,
        )

    def change_view(
        self, state: FixedStepNesterovState, change: ViewChangeStateAdapter
    ) -> list[Tensor]:
        state.m[change.joined] = 0
        return []

    def steps(self, state: FixedStepNesterovState) -> dict[str, float]:
        return {"eta_z": self._eta}
