"""This is MA-DSBO (Chen et al., 2023)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dsbo_node.algorithms.base import Algorithm
from dsbo_node.config.algorithms import MaDsboSettings


def descend_lower(method: Algorithm[Any], x: Tensor, y: Tensor) -> Tensor:
    """Return y after T steps of y ← mix(y) − η_y ∇y g."""
    for _ in range(method.settings.inner_steps):
        mixing = method.mixer.send("y", y=[y])
        g_y = method.oracle.lower_gradient(x, y, method.oracle.draw())
        y = mixing.wait()[0].sub_(g_y, alpha=method.settings.eta_y)
    return y


@dataclass
class MaDsboState:
    """This state holds the variables of `MaDsbo`, under the letters of its formulas."""

    x: Tensor
    r: Tensor  # This is a moving average of the hypergradient.
    y: Tensor
    z: Tensor
    d: Tensor  # This tracks the agents' mean of e.
    e: Tensor  # This is the residual of H z = ∇y f.


class MaDsbo(Algorithm[MaDsboState]):
    """This method makes T + N + 1 exchanges a round. z, d and e last across rounds.

    T times:  y ← mix(y) − η_y ∇y g
    N times:  z ← mix(z) − η_z d;   e⁺ = H z − ∇y f;   d ← mix(d) + e⁺ − e
    x ← mix(x) − η_x r;   r ← (1 − θ) r + θ (∇x f − J z)
    """

    settings: MaDsboSettings

    def start(self, x: Tensor, y: Tensor) -> MaDsboState:
        zeros = torch.zeros_like
        return MaDsboState(x=x, r=zeros(x), y=y, z=zeros(y), d=zeros(y), e=zeros(y))

    def step(self, s: MaDsboState, done: int) -> None:
        settings = self.settings
        s.y = descend_lower(self, s.x, s.y)
        for _ in range(settings.linear_steps):
            z, d = self.mixer.send("z", y=[s.z, s.d]).wait()
            s.z = z.sub_(s.d, alpha=settings.eta_z or settings.eta_y)
            _, e, estimate = self.oracle.implicit_terms(s.x, s.y, s.z, self.oracle.draw())
            s.d = d.add_(e).sub_(s.e)
            s.e = e
        s.x = self.mixer.send("x", x=[s.x]).wait()[0].sub_(s.r, alpha=settings.eta_x)
        s.r.lerp_(estimate, settings.theta or min(settings.eta_x, 1.0))

    def hypergradient(self, s: MaDsboState) -> Tensor:
        return s.r
