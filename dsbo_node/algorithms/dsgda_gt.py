"""DSGDA-GT is the method of Algorithms 1 and 2 of Wang, Chen, Ma and Zhang."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from dsbo_node.algorithms.base import AutoStepSizeAlgorithm, Context, Pushed, ViewChangeStateAdapter
from dsbo_node.algorithms.parts.gt_step_sizes import GtStepSizes, GtStepSizesState
from dsbo_node.algorithms.parts.power_iteration import GradientSample
from dsbo_node.config.algorithms import DsgdaGtSettings


@lru_cache(maxsize=4)
def _column(for_y: float, for_z: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return two factors in the shape that multiplies y and z in θ."""
    return torch.tensor([[for_y], [for_z]], dtype=dtype, device=device)


@dataclass
class DsgdaGtState:
    """This state holds the variables of `dsgda-gt`, and the states of its parts."""

    x: Tensor
    v: Tensor  # This tracks the agents' mean of δ.
    delta: Tensor
    theta: Tensor  # Axis 1 holds y and z.
    u: Tensor  # This tracks the agents' mean of h.
    h: Tensor
    steps: GtStepSizesState
    x_is_held: bool = False


class DsgdaGt(AutoStepSizeAlgorithm[DsgdaGtState]):
    """This method is gradient descent ascent, with gradient tracking, on a penalised problem.

    Its objective is f(x, y) + α (g(x, y) − g(x, z)).

    δ⁺ = ∇x f(x, y) + α (∇x g(x, y) − ∇x g(x, z))
    T times, for θ = (y, z):
        h⁺ = (∇y f(x, y) + α ∇y g(x, y), ∇y g(x, z))
        u ← mix(u) + h⁺ − h;   θ ← mix(θ) − (η_y, η_z) u
    v ← mix(v) + δ⁺ − δ;   x ← mix(x) − η_x v

    The trackers u and v are pushed, which on a directed graph makes this a push-pull method.
    """

    settings: DsgdaGtSettings

    def __init__(self, context: Context, settings: Any) -> None:
        super().__init__(context, settings)
        self._step_sizes = GtStepSizes(context, settings)

    def start(self, x: Tensor, y: Tensor) -> DsgdaGtState:
        theta = torch.stack([y, y], dim=1)
        return DsgdaGtState(
            x=x,
            v=torch.zeros_like(x),
            delta=torch.zeros_like(x),
            theta=theta,
            u=torch.zeros_like(theta),
            h=torch.zeros_like(theta),
            steps=self._step_sizes.start(x, theta),
        )

    def step(self, s: DsgdaGtState, done: int) -> None:
        steps = s.steps
        for inner in range(self.settings.inner_steps):
            first = inner == 0
            mixing = self.mixer.send(
                "first" if first else "inner",
                x=[s.x, Pushed(s.v)] if first else [],
                y=[s.theta, Pushed(s.u)],
                maxima=steps.maxima(),
            )
            batch = self.oracle.draw()
            in_x, h = self.oracle.penalty_gradients(s.x, s.theta, steps.alpha, batch)
            if self.settings.independent_batches:  # δ keeps its batch, as in Algorithm 1.
                h[:, 1] = self.oracle.lower_gradient(s.x, s.theta[:, 1], self.oracle.draw())
            *mixed_like_x, theta, u = mixing.wait()
            if first:
                delta = in_x
                x, v = mixed_like_x
                self._step_sizes.update(steps, s.x, s.theta, GradientSample(batch, h), done)
            h.mul_(_column(steps.alpha, 1.0, h.dtype, h.device))
            s.u = u.add_(h).sub_(s.h)
            s.theta = theta.addcmul_(
                _column(steps.eta_y, steps.eta_z, h.dtype, h.device), s.u, value=-1
            )
            s.h = h
        s.v = v.add_(delta).sub_(s.delta)
        s.delta = delta
        if done >= self.settings.warm_start and not s.x_is_held:
            self._step_sizes.move_x(steps, x, s.v, done)
            s.x = x

    def change_view(self, s: DsgdaGtState, change: ViewChangeStateAdapter) -> None:
        # An agent that returns keeps its last h and δ, so only their change since then disturbs
        # the trackers, and not all that sets its rows apart.
        trackers = [
            s.v[:, : self.context.x_layout.shared],
            s.u[..., : self.context.y_layout.shared],
        ]
        change.catch_up(x=[s.x], y=[s.theta], means=trackers)
        change.restore_means(x=[(s.v, s.delta)], y=[(s.u, s.h)])
        self._step_sizes.change_view(s.steps)

    @property
    def is_automatic(self) -> bool:
        return not (self.settings.eta_y or self.settings.eta_z)

    def hold_x(self, s: DsgdaGtState, x: Tensor) -> None:
        s.x = x.clone()
        s.x_is_held = True
        s.steps.eta_x = 0.0

    def result(self, s: DsgdaGtState) -> tuple[Tensor, Tensor]:
        return s.x, s.theta[:, 1]

    def hypergradient(self, s: DsgdaGtState) -> Tensor:
        return s.v

    def steps(self, s: DsgdaGtState) -> dict[str, float]:
        return s.steps.in_force()

    def variables(self, s: DsgdaGtState) -> dict[str, Tensor]:
        return {"z": s.theta[:, 1], "y": s.theta[:, 0], "x": s.x, "v": s.v, "u": s.u}

    def culprit(self, s: DsgdaGtState) -> str:
        # A runaway y or z overflows δ, and so x, first. A runaway x takes both y and z with it.
        y, z = s.theta.nan_to_num(math.inf).abs().amax(dim=(0, 2)).double().tolist()
        if max(y, z) < 1e4 and self.settings.eta_x != 0:
            return "algorithm.eta_x"
        if max(y, z) > 100 * min(y, z):
            return "algorithm.eta_y" if y > z else "algorithm.eta_z"
        both = "algorithm.eta_y and algorithm.eta_z"
        return f"{both}, or else algorithm.eta_x" if self.settings.eta_x != 0 else both
