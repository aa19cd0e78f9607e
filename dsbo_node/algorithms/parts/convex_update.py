"""Local steps for a y with at most one weight matrix: Nesterov's method, preconditioned."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dsbo_node.algorithms.base import Context, Ride, agree_on_all
from dsbo_node.algorithms.parts.blocks import Block
from dsbo_node.algorithms.parts.curvature import (
    PenaltyPoint,
    Precondition,
    first_probe,
    power_iteration,
)
from dsbo_node.algorithms.parts.lower_update import (
    Active,
    LocalStep,
    Shareable,
    move_towards,
    stretched,
)
from dsbo_node.algorithms.parts.preconditioner import Preconditioner, read_stiffness
from dsbo_node.algorithms.parts.whitening import Whitening, WhiteningState
from dsbo_node.problems.oracle import Batch

BETA = 0.85
STEP = 7.5  # η L; momentum is stable below 2(1 + β) / ((1 − β)(1 + 2β)) = 9.1
# A regression's gradient has no bound, so a batch with an outlier needs room to be stiffer than L.
REGRESSION_SHARE = 1 / 3
SURGE, BETA_NORM = 3.0, 0.9  # such a step is also cut to 3 times the usual one
OWN_MARGIN = 1.15  # by which an agent's own L may pass the agreed one, and still be stable
STEPS_BETWEEN_CHECKS, WHEN_WHITENED = 8, 64  # of L; P then follows x, so L changes little
AVERAGING = 5  # step t weighs about t^4 in the model
MOST_STEPS, FEWEST_STEPS = 16, 3  # for agents that are alike, and that are not


@dataclass
class ConvexState:
    m: Tensor  # momentum, of steps rather than gradients
    mean_x: Tensor
    mean_z: Tensor
    whitening: WhiteningState
    probe: Tensor
    # Each agent's view of L, the largest curvature at any agent. Steps must be equal everywhere,
    # or the answer would lean towards some agents, so L spreads in waves that reach all.
    own: Tensor  # the largest that this agent measured since the last wave set out
    wave: Ride
    agreed: Tensor  # what the earlier waves brought
    usual_norm: Tensor  # a moving average of ‖P G‖, for a regression on batches
    checked_at: int = 0
    model_is_y: bool = False  # `mean_z` then goes on with y

    @property
    def curvature(self) -> Tensor:
        return torch.maximum(torch.maximum(self.agreed, self.wave.values), self.own / OWN_MARGIN)


class ConvexUpdate:
    """u = η P G + c;   m ← β m + (1 − β) u;   θ ← θ − r (β m + (1 − β) u),   with η = 7.5 / L.

    The result is a running average of x and z, which removes most of the long steps' noise.
    """

    correction, decay_power = 1.0, 2.0

    def __init__(self, context: Context, eta: float | None, connectivity: float) -> None:
        self._context, self._oracle = context, context.oracle
        self._block = Block.from_layout(context.y_layout)
        self._whitening = Whitening(context.oracle, self._block)
        self._given_eta, self._connectivity = eta, connectivity
        self._step = STEP * connectivity * (REGRESSION_SHARE if self._oracle.samples_floats else 1)

    def start(self, at: PenaltyPoint) -> tuple[ConvexState, int]:
        context, batches = self._context, [self._oracle.draw() for _ in range(2)]
        first, second = (
            self._oracle.penalty_gradients(at.x, at.theta, at.alpha, b)[1] for b in batches
        )
        a, b = (gradient[:, 1, : context.y_layout.shared] for gradient in (first, second))
        # Products of two batches' gradients leave the batches' noise out.
        own = [a, b, (a * b).sum(1), a.new_full((len(a),), context.exchange_cost)]
        sums = agree_on_all(context.mixer, [*own, *self._whitening.measure()], "sum")
        mean_a, mean_b, square, cost, *moments = (total / context.agents for total in sums)
        whitening = self._whitening.start(moments)

        zero = at.x.new_zeros(len(at.x), 1)
        precondition = self._preconditioner(whitening, at.x, zero)
        probe, curvature = self._measure(
            at, batches[1], second, first_probe(at), zero, 3, precondition
        )
        # Where g is flat there is nothing to measure yet; the next check will tell.
        agreed = zero + (float(context.mixer.agree(curvature, "max")) or 1.0)
        wave = Ride(zero.clone(), context.hops)
        mean_x, mean_z = at.x.clone(), at.theta[:, 1].clone()
        m, norm = torch.zeros_like(at.theta), precondition(second.clone())[:, 1].norm(dim=1)
        state = ConvexState(m, mean_x, mean_z, whitening, probe, zero, wave, agreed, norm)
        # 1 where all agents' gradients are the same, and up to their number where none is alike.
        skew = float(square / (mean_a @ mean_b).clamp_min(torch.finfo(a.dtype).tiny))
        usual = max(MOST_STEPS * self._connectivity / max(skew, 1.0) ** 0.75, FEWEST_STEPS)
        return state, stretched(usual, 2 * usual, float(cost))

    def begin_round(self, state: ConvexState, at: PenaltyPoint, local_steps: int) -> LocalStep:
        precondition = self._preconditioner(state.whitening, at.x, state.curvature)
        model, eta = at.theta[:, 0 if state.model_is_y else 1], self._eta(state)
        interval = WHEN_WHITENED if state.whitening.floor else STEPS_BETWEEN_CHECKS

        def step(
            gradient: Tensor, batch: Batch, c: Tensor, rate: float, steps_done: int, active: Active
        ) -> None:
            nonlocal eta
            is_first = steps_done % local_steps == 0  # only here can a shared x have moved
            if is_first and steps_done - state.checked_at >= interval:
                self._check(state, at, batch, gradient, precondition, steps_done // interval)
                state.checked_at = steps_done
                eta = self._eta(state)
            gradient = precondition(gradient)
            if self._oracle.samples_floats:
                _cut_surge(state, gradient, active)
            update = torch.addcmul(c, gradient, eta, out=gradient)
            update.lerp_(move_towards(state.m, update, 1 - BETA, active), BETA)
            at.theta.sub_(update if active is None else update * active[:, None, None], alpha=rate)
            state.mean_z.lerp_(model, AVERAGING / (steps_done + AVERAGING))
            state.mean_x.lerp_(at.x, AVERAGING / (steps_done + AVERAGING))

        return step

    def _preconditioner(
        self, whitening: WhiteningState, x: Tensor, curvature: Tensor
    ) -> Preconditioner:
        if whitening.is_active:
            return self._whitening.make_preconditioner(whitening, x)
        reach = torch.where(curvature > 0, 1 / (0.5 * curvature), 0.0)
        return Preconditioner(read_stiffness(self._oracle, self._block, x), reach)

    def _check(
        self,
        state: ConvexState,
        at: PenaltyPoint,
        batch: Batch,
        gradient: Tensor,
        precondition: Precondition,
        number: int,
    ) -> None:
        """Of L. A slow agent takes part only as often as its own steps call for."""
        pace = self._context.pace
        is_due = None if pace is None else number % pace.reciprocal().round() == 0
        with self._oracle.only_for(None if is_due is None else is_due.to(gradient)):
            probe, curvature = self._measure(
                at, batch, gradient, state.probe, state.curvature, 2, precondition
            )
        if is_due is not None:
            probe, curvature = (
                probe.where(is_due[:, None], state.probe),
                curvature * is_due[:, None],
            )
        state.probe, state.own = probe, torch.maximum(state.own, curvature)

    def _measure(
        self,
        at: PenaltyPoint,
        batch: Batch,
        gradient: Tensor,
        probe: Tensor,
        guess: Tensor,
        iterations: int,
        precondition: Precondition,
    ) -> tuple[Tensor, Tensor]:
        norm = precondition(gradient[:, :1].clone()).norm(dim=2)
        return power_iteration(
            self._oracle, at, batch, gradient, probe, guess, iterations, precondition, norm
        )[:2]

    def _eta(self, state: ConvexState) -> Tensor:
        curvature = state.curvature.unsqueeze(2)
        return (
            torch.full_like(curvature, self._given_eta)
            if self._given_eta
            else self._step / curvature
        )

    def statistics(self, state: ConvexState) -> tuple[Sequence[Tensor], Sequence[Ride]]:
        return [], [state.wave]

    def after_exchange(self, state: ConvexState, theta: Tensor, means: Sequence[Tensor]) -> None:
        if state.wave.has_arrived:
            # One flat batch proves little, so L falls slowly. A whitened model's does not fall:
            # P follows x by itself, and a logit that looks flat is steep again a long step away.
            kept = 1.0 if state.whitening.floor else 0.8
            state.agreed = torch.maximum(state.wave.values, kept * state.agreed)
            state.wave.set_out(state.own, self._context.hops)
            pace = self._context.pace  # a slow agent may not measure again before the next wave
            state.own = state.own * (0 if pace is None else pace[:, None] < 1)

    def change_view(self, state: ConvexState, joined: Tensor) -> Shareable:
        state.m[joined] = 0
        # A wave that is on its way might never reach some members, whose steps would then differ.
        largest = self._context.mixer.agree(torch.maximum(state.curvature, state.own), "max")
        state.agreed.copy_(largest)
        state.wave.values.zero_()
        return [state.mean_x], [state.mean_z], []

    def result(self, state: ConvexState, x: Tensor) -> tuple[Tensor, Tensor]:
        return state.mean_x, state.mean_z

    def steps(self, state: ConvexState) -> dict[str, float]:
        """At the first agent held; others may not have heard of a new L yet."""
        return {"eta_z": float(self._eta(state)[0]), "curvature": float(state.curvature[0])}


def _cut_surge(state: ConvexState, gradient: Tensor, active: Active) -> None:
    """In place, and alike for y and z. One far row can make a batch a hundred times stiffer.

    If it is a validation row, only y feels it.
    """
    norm = gradient.norm(dim=2).amax(1)
    allowed = torch.where(state.usual_norm > 0, torch.minimum(norm, SURGE * state.usual_norm), norm)
    gradient.mul_((allowed / norm).nan_to_num_(1.0).view(-1, 1, 1))
    move_towards(state.usual_norm, allowed, 1 - BETA_NORM, active)
