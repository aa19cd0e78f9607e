"""DSGDA-GT's first-order directions with a faster update. The paper's theorem does not cover it."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dsbo_node.algorithms.base import AutomaticAlgorithm, Context, ViewChange
from dsbo_node.algorithms.parts.curvature import Curvature, CurvatureState, PenaltyPoint
from dsbo_node.algorithms.parts.drift import safe_gain
from dsbo_node.algorithms.parts.input_damping import InputDamping, InputDampingState
from dsbo_node.algorithms.parts.preconditioner import Preconditioner
from dsbo_node.algorithms.parts.schedule import X_STEP, Schedule, connectivity
from dsbo_node.config.algorithms import DsgdaFastSettings
from dsbo_node.problems.oracle import Batch

BETA = 0.9
BETA_SQUARES = 0.99
STEP = 12.0  # η L; momentum is stable below 2(1 + β) / ((1 − β)(1 + 2β)) = 13.6
STRIDE = 0.1  # of the starting weights' norm
AVERAGING = 5  # round t weighs about t^4 in the model


@dataclass
class DsgdaFastState:
    x: Tensor
    v: Tensor  # tracks the agents' mean of d
    d: Tensor  # a moving average of δ
    squares: Tensor  # a moving average of v²
    theta: Tensor  # y and z, on axis 1
    m: Tensor  # momentum
    c: Tensor  # exact diffusion's correction
    mean_x: Tensor
    mean_z: Tensor
    preconditioner: InputDampingState
    curvature: CurvatureState
    alpha: float
    stride: float  # the longest step that θ may take, or 0 for no limit
    eta_z: float = 0.0
    eta_x: float = 0.0
    x_is_held: bool = False


class DsgdaFast(AutomaticAlgorithm[DsgdaFastState]):
    """Nesterov momentum with exact diffusion for θ = (y, z), and tracked Adam for x.

        G = P (∇y g(y) + ∇y f(y) / α, ∇y g(z))           P: see Preconditioner
        m ← β m + (1 − β) G;   p = θ − η (β m + (1 − β) G)
        θ ← mix(p + c);   c ← θ − p
        d⁺ = β d + (1 − β) δ⁺;   v ← mix(v) + d⁺ − d;   s ← 0.99 s + 0.01 v²
        x ← clip(mix(x) − η_x v / √ŝ)

    The result is a running average, which removes most of the noise of the long steps. x is
    averaged with z, because a model fits only the x that it was trained under.
    """

    settings: DsgdaFastSettings
    common_state = ("whitening",)

    def __init__(self, context: Context, settings: Any) -> None:
        super().__init__(context, settings)
        self._schedule, self._preconditioner = Schedule(context), InputDamping(context)
        self._curvature = Curvature(context)
        self._gain = safe_gain(context, context.spectrum.smallest)
        self._connectivity = connectivity(self._gain * (1 - context.spectrum.second))

    def start(self, x: Tensor, y: Tensor) -> DsgdaFastState:
        theta, zeros = torch.stack([y, y], dim=1), torch.zeros_like
        at = PenaltyPoint(x, theta, self.settings.alpha or self.context.alpha)
        preconditioner = InputDampingState({}, None)
        if not self.context.known_scales:
            preconditioner = self._preconditioner.start(self._curvature.stiffest(at))
        precondition = self._preconditioner.make_preconditioner(preconditioner, x, 0.0)
        # Stacked layers' curvature changes as much as their weights do, so also limit each stride.
        sizes = [y.norm(dim=1)] if self.context.y_layout.is_network else []
        curvature, largest_size = self._curvature.start(at, precondition, sizes)
        stride = STRIDE * float(largest_size[0]) if sizes else 0.0
        s = DsgdaFastState(
            x=x,
            v=zeros(x),
            d=zeros(x),
            squares=zeros(x),
            theta=theta,
            m=zeros(theta),
            c=zeros(theta),
            mean_x=x.clone(),
            mean_z=y,
            preconditioner=preconditioner,
            curvature=curvature,
            alpha=at.alpha,
            stride=stride,
        )
        s.eta_z, s.eta_x = self._peak_steps(s, curvature.largest)
        return s

    def step(self, s: DsgdaFastState, done: int) -> None:
        batch = self.oracle.draw()
        delta, gradient = self.oracle.penalty_gradients(s.x, s.theta, s.alpha, batch)
        if s.curvature.is_due(done):
            self._check_curvature(s, done, batch, gradient)
        self._set_steps(s, done)

        gradient = self._precondition(s)(gradient)
        s.curvature.clip_gradient(gradient)
        s.m.lerp_(gradient, 1 - BETA)
        p = torch.sub(s.theta, gradient.lerp_(s.m, BETA), alpha=s.eta_z)
        mixing = self.mixer.send(
            "all", x=[s.x, s.v], y=[s.c.add_(p)], gain=self._gain, rides=s.curvature.rides
        )
        x, v, s.theta = mixing.wait()
        s.c = s.theta - p
        s.mean_x.lerp_(s.x, AVERAGING / (done + AVERAGING))
        s.mean_z.lerp_(s.theta[:, 1], AVERAGING / (done + AVERAGING))

        change = (delta - s.d).mul_(1 - BETA)
        s.d.add_(change)
        s.v = v.add_(change)
        s.squares.lerp_(s.v.square(), 1 - BETA_SQUARES)
        unbiased = math.sqrt(1 - BETA_SQUARES ** (done + 1))
        direction = (s.v / s.squares.sqrt().add_(1e-13)).mul_(unbiased)
        s.x = self._schedule.clamp(x.addcmul_(direction, self._schedule.scale, value=-s.eta_x))

    def change_view(self, s: DsgdaFastState, change: ViewChange) -> None:
        of_x = [each[:, : self.context.x_layout.shared] for each in (s.v, s.squares)]
        directions = s.preconditioner.directions.values()
        change.catch_up(x=[s.x, s.mean_x], y=[s.theta, s.mean_z], means=[*of_x, *directions])
        # At rest c is η m, and the m that an agent left with still knows what sets it apart.
        s.c[change.joined] = s.eta_z * s.m[change.joined]
        s.c[change.joined, :, self.context.y_layout.shared :] = 0
        change.restore_means(x=[(s.v, s.d)], y=[(s.c, 0.0)])
        self._curvature.change_view(s.curvature)

    def _precondition(self, s: DsgdaFastState) -> Preconditioner:
        return self._preconditioner.make_preconditioner(s.preconditioner, s.x, s.curvature.largest)

    def _check_curvature(
        self, s: DsgdaFastState, done: int, batch: Batch, gradient: Tensor
    ) -> None:
        at, precondition = PenaltyPoint(s.x, s.theta, s.alpha), self._precondition(s)
        before = s.curvature.largest
        self._curvature.update(s.curvature, at, done, batch, gradient, precondition)
        if self._preconditioner.follows_curvature(s.preconditioner, s.x):
            # On a stiff entry P shrinks with L, so η P stays as it was, and a c that grew with η
            # would push the agents apart. This undoes what `_set_steps` is about to do for L. It
            # does so on all entries, since a factor from each agent's own x would shift c's mean.
            s.c.mul_(self._peak_steps(s, before)[0] / self._peak_steps(s, s.curvature.largest)[0])

    def _peak_steps(self, s: DsgdaFastState, curvature: float) -> tuple[float, float]:
        given, share = self.settings, s.curvature.backoff * self._connectivity
        norm = s.curvature.gradient_norm
        longest = s.stride / norm if s.stride and norm else math.inf
        eta_x = X_STEP * share if given.eta_x is None else given.eta_x
        eta_z = share * min(STEP / curvature, longest)
        if self.context.known_scales:
            eta_z = min(eta_z, self.context.known_scales.longest_step)
        eta_z = given.eta_z or eta_z
        return eta_z, 0.0 if s.x_is_held else eta_x

    def _set_steps(self, s: DsgdaFastState, done: int) -> None:
        schedule = self._schedule.warm_up(done) * self._schedule.decay(done)
        eta_z, s.eta_x = (schedule * peak for peak in self._peak_steps(s, s.curvature.largest))
        s.c.mul_(eta_z / s.eta_z)  # c is proportional to η, so rescale it when η changes
        s.eta_z = eta_z

    def hold_x(self, s: DsgdaFastState, x: Tensor) -> None:
        s.x, s.x_is_held = x.clone(), True

    def result(self, s: DsgdaFastState) -> tuple[Tensor, Tensor]:
        return s.mean_x, s.mean_z

    def hypergradient(self, s: DsgdaFastState) -> Tensor:
        return s.v

    def steps(self, s: DsgdaFastState) -> dict[str, float]:
        curvature = s.curvature.largest
        return {"alpha": s.alpha, "eta_x": s.eta_x, "eta_z": s.eta_z, "curvature": curvature}

    def variables(self, s: DsgdaFastState) -> dict[str, Tensor]:
        return {"z": s.theta[:, 1], "y": s.theta[:, 0], "x": s.x, "v": s.v}

    def culprit(self, s: DsgdaFastState) -> str:
        return f"algorithm.eta_z (it was {s.eta_z:.3g}) or algorithm.eta_x ({s.eta_x:.3g})"
