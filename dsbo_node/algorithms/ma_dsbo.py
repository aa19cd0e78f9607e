"""MA-DSBO (Chen et al., 2023)."""

import torch
from torch import Tensor

from dsbo_node.algorithms.algorithm import Algorithm, State
from dsbo_node.config.algorithms import MaDsboSettings


def descend_lower(method: Algorithm, s: State) -> None:
    """T times: y ← mix(y) − η_y ∇y g."""
    for _ in range(method.settings.inner_steps):
        mixing = method.mixer.send("y", y=[s.y])
        g_y = method.oracle.lower_gradient(s.x, s.y, method.oracle.draw())
        s.y = mixing.wait()[0].sub_(g_y, alpha=method.settings.eta_y)


class MaDsbo(Algorithm):
    """T + N + 1 exchanges a round. z, d and e persist from round to round.

    T times:  y ← mix(y) − η_y ∇y g
    N times:  z ← mix(z) − η_z d;   e⁺ = H z − ∇y f;   d ← mix(d) + e⁺ − e
    x ← mix(x) − η_x r;   r ← (1 − θ) r + θ (∇x f − J z)
    """

    settings: MaDsboSettings

    def start(self, x: Tensor, y: Tensor) -> State:
        zeros = torch.zeros_like
        return State(x=x, r=zeros(x), y=y, z=zeros(y), d=zeros(y), e=zeros(y))

    def step(self, s: State, done: int) -> None:
        given = self.settings
        descend_lower(self, s)
        for _ in range(given.linear_steps):
            z, d = self.mixer.send("z", y=[s.z, s.d]).wait()
            s.z = z.sub_(s.d, alpha=given.eta_z or given.eta_y)
            _, e, estimate = self.oracle.implicit_terms(s.x, s.y, s.z, self.oracle.draw())
            s.d, s.e = d.add_(e).sub_(s.e), e
        s.x = self.mixer.send("x", x=[s.x]).wait()[0].sub_(s.r, alpha=given.eta_x)
        s.r.lerp_(estimate, given.theta or min(given.eta_x, 1.0))

    def hypergradient(self, s: State) -> Tensor:
        r: Tensor = s.r
        return r
