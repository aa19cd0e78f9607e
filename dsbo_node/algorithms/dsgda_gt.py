"""DSGDA-GT: Algorithms 1 and 2 of Wang, Chen, Ma and Zhang."""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from dsbo_node.algorithms.algorithm import Algorithm, Context, State
from dsbo_node.algorithms.gt_steps import GtSteps
from dsbo_node.config.algorithms import DsgdaGtSettings


@lru_cache(maxsize=4)
def _column(for_y: float, for_z: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor([[for_y], [for_z]], dtype=dtype, device=device)


class DsgdaGt(Algorithm):
    """Gradient descent ascent with gradient tracking on f(x, y) + α (g(x, y) − g(x, z)).

    δ⁺ = ∇x f(x, y) + α (∇x g(x, y) − ∇x g(x, z))
    T times, for θ = (y, z):
        h⁺ = (∇y f(x, y) + α ∇y g(x, y), ∇y g(x, z))
        u ← mix(u) + h⁺ − h;   θ ← mix(θ) − (η_y, η_z) u
    v ← mix(v) + δ⁺ − δ;   x ← mix(x) − η_x v
    """

    settings: DsgdaGtSettings

    def __init__(self, context: Context, settings: Any) -> None:
        super().__init__(context, settings)
        self._steps = GtSteps(context, settings)

    def start(self, x: Tensor, y: Tensor) -> State:
        theta, zeros = torch.stack([y, y], dim=1), torch.zeros_like
        s = State(x=x, v=zeros(x), delta=zeros(x), theta=theta, u=zeros(theta), h=zeros(theta))
        self._steps.start(s)
        return s

    def step(self, s: State, done: int) -> None:
        for inner in range(self.settings.inner_steps):
            first = inner == 0
            mixing = self.mixer.send(
                "first" if first else "inner", x=[s.x, s.v] if first else [], y=[s.theta, s.u]
            )
            batch = self.oracle.draw()
            in_x, h = self.oracle.penalty_gradients(s.x, s.theta, s.alpha, batch)
            *upper, theta, u = mixing.wait()
            if first:
                delta, (x, v) = in_x, upper
                self._steps.watch(s, done, batch, h)
            h.mul_(_column(s.alpha, 1.0, h.dtype, h.device))
            s.u = u.add_(h).sub_(s.h)
            s.theta = theta.addcmul_(_column(s.eta_y, s.eta_z, h.dtype, h.device), s.u, value=-1)
            s.h = h
        s.v = v.add_(delta).sub_(s.delta)
        s.delta = delta
        if done >= self.settings.warm_start:
            s.x = self._steps.move_x(s, x, done)

    def result(self, s: State) -> tuple[Tensor, Tensor]:
        return s.x, s.theta[:, 1]

    def hypergradient(self, s: State) -> Tensor:
        v: Tensor = s.v
        return v

    def steps(self, s: State) -> dict[str, float]:
        names = ("alpha", "eta_x", "eta_y", "eta_z", "curvature")
        return {name: value for name in names if (value := vars(s).get(name)) is not None}

    def variables(self, s: State) -> dict[str, Tensor]:
        return {"z": s.theta[:, 1], "y": s.theta[:, 0], "x": s.x, "v": s.v, "u": s.u}

    def culprit(self, s: State) -> str:
        # A runaway y or z overflows δ, and so x, first. A runaway x takes both y and z with it.
        y, z = s.theta.nan_to_num(math.inf).abs().amax(dim=(0, 2)).double().tolist()
        if max(y, z) < 1e4 and self.settings.eta_x != 0:
            return "algorithm.eta_x"
        if max(y, z) > 100 * min(y, z):
            return "algorithm.eta_y" if y > z else "algorithm.eta_z"
        both = "algorithm.eta_y and algorithm.eta_z"
        return f"{both}, or else algorithm.eta_x" if self.settings.eta_x != 0 else both
