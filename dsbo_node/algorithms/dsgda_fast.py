"""`dsgda-fast` follows the first-order directions of DSGDA-GT with a faster update.

It is not the paper's method, and the paper's theorem does not cover it.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dsbo_node.algorithms.base import AutoStepSizeAlgorithm, Context, ViewChangeStateAdapter
from dsbo_node.algorithms.parts.agreed_curvature import AgreedCurvature, AgreedCurvatureState
from dsbo_node.algorithms.parts.averages import update_running_average, update_tracked_average
from dsbo_node.algorithms.parts.drift import find_safe_gain
from dsbo_node.algorithms.parts.global_maximum import select_spreading
from dsbo_node.algorithms.parts.input_damping import InputDamping, InputDampingState
from dsbo_node.algorithms.parts.power_iteration import GradientSample, PenaltyPoint
from dsbo_node.algorithms.parts.preconditioner import Preconditioner
from dsbo_node.algorithms.parts.schedules import connectivity_factor, cosine_decay, linear_warm_up
from dsbo_node.algorithms.parts.transforms import chain, nesterov, scale_by_rms
from dsbo_node.algorithms.parts.x_scales_and_bounds import X_STEP, XScalesAndBounds
from dsbo_node.config.algorithms import DsgdaFastSettings


@dataclass
class DsgdaFastState:
    """This state holds the variables of `dsgda-fast`, and the states of its parts."""

    x: Tensor
    v: Tensor  # This tracks the agents' mean of d.
    d: Tensor  # This is a moving average of δ.
    squares: Tensor  # This is a moving average of v².
    theta: Tensor  # Axis 1 holds y and z.
    m: Tensor  # This is the momentum of θ.
    c: Tensor  # This is the drift correction of exact diffusion.
    mean_x: Tensor
    mean_z: Tensor
    preconditioner: InputDampingState
    curvature: AgreedCurvatureState
    alpha: float
    longest_move: float  # The longest distance that θ may go in one step, or 0 for no limit.
    eta_z: float = 0.0
    eta_x: float = 0.0
    x_is_held: bool = False


class DsgdaFast(AutoStepSizeAlgorithm[DsgdaFastState]):
    """This method moves θ = (y, z) by Nesterov's momentum and exact diffusion, and x by Adam.

        G = P (∇y g(y) + ∇y f(y) / α, ∇y g(z))           P: see `InputDamping`
        m ← β m + (1 − β) G;   p = θ − η (β m + (1 − β) G)
        θ ← mix(p + c);   c ← θ − p
        d⁺ = β d + (1 − β) δ⁺;   v ← mix(v) + d⁺ − d;   s ← 0.99 s + 0.01 v²
        x ← clip(mix(x) − η_x v / √ŝ)

    The result is a running average. x is averaged along with z, because a model fits only the x
    that it was trained under.

    Args:
        momentum: β.
        step_times_curvature: η L. With the default β, it is stable below 13.6.
        longest_move_share: A step moves a network by at most this share of its starting weights'
            norm, because the curvature of stacked layers changes as much as their weights do.
    """

    settings: DsgdaFastSettings
    common_state = ("whitening",)

    def __init__(
        self,
        context: Context,
        settings: Any,
        *,
        momentum: float = 0.9,
        step_times_curvature: float = 12.0,
        longest_move_share: float = 0.1,
    ) -> None:
        super().__init__(context, settings)
        self._momentum = momentum
        self._step_times_curvature = step_times_curvature
        self._longest_move_share = longest_move_share
        self._damping = InputDamping(context)
        self._curvature = AgreedCurvature(context)
        self._x_space = XScalesAndBounds(context.x_layout)
        self._gain = find_safe_gain(context, context.spectrum.smallest)
        self._connectivity = connectivity_factor(self._gain * (1 - context.spectrum.second))

    def start(self, x: Tensor, y: Tensor) -> DsgdaFastState:
        theta = torch.stack([y, y], dim=1)
        at = PenaltyPoint(x, theta, self.settings.alpha or self.context.alpha)
        damping = self._damping.start(at)
        precondition = self._damping.make_preconditioner(damping, x, curvature=0.0)
        norms = [y.norm(dim=1)] if self.context.y_layout.is_network else []
        curvature, largest_norms = self._curvature.start(at, precondition, norms)
        s = DsgdaFastState(
            x=x,
            v=torch.zeros_like(x),
            d=torch.zeros_like(x),
            squares=torch.zeros_like(x),
            theta=theta,
            m=torch.zeros_like(theta),
            c=torch.zeros_like(theta),
            mean_x=x.clone(),
            mean_z=y,
            preconditioner=damping,
            curvature=curvature,
            alpha=at.alpha,
            longest_move=self._longest_move_share * float(largest_norms[0]) if norms else 0.0,
        )
        s.eta_z = self._peak_eta_z(s, curvature.largest)
        s.eta_x = self._peak_eta_x(s)
        return s

    def step(self, s: DsgdaFastState, done: int) -> None:
        batch = self.oracle.draw()
        delta, gradient = self.oracle.penalty_gradients(s.x, s.theta, s.alpha, batch)
        if s.curvature.is_due(done):
            self._check_curvature(s, GradientSample(batch, gradient), done)
        self._set_step_sizes(s, done)

        transform = chain(self._make_preconditioner(s), nesterov(s.m, decay=self._momentum))
        moved = torch.sub(s.theta, transform(gradient), alpha=s.eta_z)
        maxima = select_spreading(s.curvature.gossip)
        mixing = self.mixer.send(
            "all", x=[s.x, s.v], y=[s.c.add_(moved)], gain=self._gain, maxima=maxima
        )
        x, s.v, s.theta = mixing.wait()
        s.c = s.theta - moved
        update_running_average(s.mean_x, s.x, done)
        update_running_average(s.mean_z, s.theta[:, 1], done)

        update_tracked_average(s.v, s.d, delta, self._momentum)
        direction = scale_by_rms(s.squares, count=done + 1)(s.v)
        s.x = self._x_space.descend(x, direction, s.eta_x)

    def _make_preconditioner(self, s: DsgdaFastState) -> Preconditioner:
        return self._damping.make_preconditioner(s.preconditioner, s.x, s.curvature.largest)

    def _check_curvature(self, s: DsgdaFastState, sample: GradientSample, done: int) -> None:
        at = PenaltyPoint(s.x, s.theta, s.alpha)
        before = s.curvature.largest
        self._curvature.update(s.curvature, at, sample, done, self._make_preconditioner(s))
        if self._damping.follows_curvature(s.preconditioner, s.x):
            # On a stiff entry P shrinks with L, so η P stays as it was, and a c that grew with η
            # would push the agents apart. This undoes what `_set_step_sizes` is about to do for L.
            # It does so on all entries, since a factor from each agent's x would shift c's mean.
            s.c.mul_(self._peak_eta_z(s, before) / self._peak_eta_z(s, s.curvature.largest))

    def _set_step_sizes(self, s: DsgdaFastState, done: int) -> None:
        rate = linear_warm_up(done) * cosine_decay(done, self.context.horizon)
        eta_z = rate * self._peak_eta_z(s, s.curvature.largest)
        s.c.mul_(eta_z / s.eta_z)  # c is proportional to η, so it is rescaled when η changes.
        s.eta_z = eta_z
        s.eta_x = rate * self._peak_eta_x(s)

    def _peak_eta_z(self, s: DsgdaFastState, curvature: float) -> float:
        if self.settings.eta_z:
            return self.settings.eta_z
        stable = self._step_times_curvature / curvature
        if s.longest_move and s.curvature.gradient_norm:
            stable = min(stable, s.longest_move / s.curvature.gradient_norm)
        return min(s.curvature.backoff * self._connectivity * stable, self.context.longest_step)

    def _peak_eta_x(self, s: DsgdaFastState) -> float:
        if s.x_is_held:
            return 0.0
        if self.settings.eta_x is not None:
            return self.settings.eta_x
        return X_STEP * (s.curvature.backoff * self._connectivity)

    def change_view(self, s: DsgdaFastState, change: ViewChangeStateAdapter) -> None:
        shared = self.context.x_layout.shared
        means = [s.v[:, :shared], s.squares[:, :shared], *s.preconditioner.directions.values()]
        change.catch_up(x=[s.x, s.mean_x], y=[s.theta, s.mean_z], means=means)
        # At rest c is η m, and the m that an agent left with still knows what sets it apart.
        s.c[change.joined] = s.eta_z * s.m[change.joined]
        s.c[change.joined, :, self.context.y_layout.shared :] = 0
        change.restore_means(x=[(s.v, s.d)], y=[(s.c, 0.0)])
        s.curvature.gossip.stop()  # It might never reach some members, so L is measured again.

    def hold_x(self, s: DsgdaFastState, x: Tensor) -> None:
        s.x = x.clone()
        s.x_is_held = True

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
