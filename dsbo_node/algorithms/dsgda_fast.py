"""DSGDA-GT's first-order directions with a faster update. The paper's theorem does not cover it."""

import math
from typing import Any

import torch
from torch import Tensor

from dsbo_node.algorithms.algorithm import Algorithm, Context, State
from dsbo_node.algorithms.curvature import Curvature
from dsbo_node.algorithms.pace import ALPHA, X_STEP, Pace, connectivity
from dsbo_node.algorithms.preconditioner import Preconditioner
from dsbo_node.config.algorithms import DsgdaFastSettings

BETA = 0.9
BETA_SQUARES = 0.99
STEP = 12.0  # η L; momentum is stable below 2(1 + β) / ((1 − β)(1 + 2β)) = 13.6
STRIDE = 0.1  # of the starting weights' norm
AVERAGING = 5  # round t weighs about t^4 in the model


class DsgdaFast(Algorithm):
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

    def __init__(self, context: Context, settings: Any) -> None:
        super().__init__(context, settings)
        self._pace, self._preconditioner = Pace(context), Preconditioner(context)
        self._curvature = Curvature(context, self._preconditioner.apply)
        # Exact diffusion needs W's eigenvalues clear of −1/3, so make them all non-negative.
        self._gain = min(1.0, 1 / (1 - context.spectrum.smallest))
        self._gain *= 0.75 if context.compressed else 1  # leaves room for rounding's noise
        self._connectivity = connectivity(self._gain * (1 - context.spectrum.second))

    def start(self, x: Tensor, y: Tensor) -> State:
        theta, zeros = torch.stack([y, y], dim=1), torch.zeros_like
        s = State(x=x, v=zeros(x), d=zeros(x), squares=zeros(x), mean_x=x.clone(), mean_z=y)
        s.theta, s.m, s.c = theta, zeros(theta), zeros(theta)
        s.alpha = self.settings.alpha or ALPHA
        self._preconditioner.start(s, self._curvature.stiffest(s))
        self._curvature.start(s)
        # Stacked layers' curvature changes as much as their weights do, so also limit each stride.
        is_deep = sum(len(shape) > 1 for *_, shape in self.context.y_space.spans) > 1
        s.stride = STRIDE * float(self.mixer.agree(y.norm(dim=1), "max")) if is_deep else 0.0
        s.eta_z, s.eta_x = self._peak_steps(s)
        return s

    def step(self, s: State, done: int) -> None:
        batch = self.oracle.draw()
        delta, gradient = self.oracle.penalty_gradients(s.x, s.theta, s.alpha, batch)
        self._curvature.watch(s, done, batch, gradient)
        self._set_steps(s, done)

        gradient = self._preconditioner.apply(s, gradient)
        self._curvature.restrain(s, gradient)
        s.m.lerp_(gradient, 1 - BETA)
        p = torch.sub(s.theta, gradient.lerp_(s.m, BETA), alpha=s.eta_z)
        mixing = self.mixer.send("all", x=[s.x, s.v], y=[s.c.add_(p)], gain=self._gain)
        x, v, s.theta = mixing.wait()
        s.c = s.theta - p
        s.mean_x.lerp_(s.x, AVERAGING / (done + AVERAGING))
        s.mean_z.lerp_(s.theta[:, 1], AVERAGING / (done + AVERAGING))

        change = (delta - s.d).mul_(1 - BETA)
        s.d.add_(change)
        s.v = v.add_(change)
        s.squares.lerp_(s.v.square(), 1 - BETA_SQUARES)
        unbiased = s.eta_x * (1 - BETA_SQUARES ** (done + 1)) ** 0.5
        direction = s.v / s.squares.sqrt().add_(1e-13)
        s.x = self._pace.confine(x.addcmul_(direction, self._pace.scale, value=-unbiased))

    def _peak_steps(self, s: State) -> tuple[float, float]:
        given, share = self.settings, s.caution * self._connectivity
        longest = s.stride / s.slope if s.stride and s.slope else math.inf
        return (
            given.eta_z or share * min(STEP / s.curvature, longest),
            X_STEP * share if given.eta_x is None else given.eta_x,
        )

    def _set_steps(self, s: State, done: int) -> None:
        schedule = self._pace.warm_up(done) * self._pace.decay(done)
        eta_z, s.eta_x = (schedule * peak for peak in self._peak_steps(s))
        s.c.mul_(eta_z / s.eta_z)  # c holds η times this agent's own pull
        s.eta_z = eta_z

    def result(self, s: State) -> tuple[Tensor, Tensor]:
        return s.mean_x, s.mean_z

    def hypergradient(self, s: State) -> Tensor:
        v: Tensor = s.v
        return v

    def steps(self, s: State) -> dict[str, float]:
        return {name: getattr(s, name) for name in ("alpha", "eta_x", "eta_z", "curvature")}

    def variables(self, s: State) -> dict[str, Tensor]:
        return {"z": s.theta[:, 1], "y": s.theta[:, 0], "x": s.x, "v": s.v}

    def culprit(self, s: State) -> str:
        return f"algorithm.eta_z (it was {s.eta_z:.3g}) or algorithm.eta_x ({s.eta_x:.3g})"
