"""This is gossip-based DSBO (Yang, Zhang and Wang, 2022)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dsbo_node.algorithms.base import Algorithm
from dsbo_node.algorithms.baselines.matrix_size_check import require_matrices_fit
from dsbo_node.config.algorithms import GbdsboSettings


@dataclass
class GbdsboState:
    """This state holds the variables of `Gbdsbo`, under the letters of its formulas."""

    x: Tensor
    y: Tensor
    s: Tensor  # This is a running average of ∇x f.
    h: Tensor  # This is a running average of ∇y f.
    U: Tensor  # This is a running average of J.
    V: Tensor  # Axis 1 holds K running averages of H.


class Gbdsbo(Algorithm[GbdsboState]):
    """This method exchanges x, y and running averages that include K Hessians, once a round.

    x ← mix(x) − η_x (s − U Q h);   y ← mix(y) − η_y ∇y g
    for (A, sample) in (s, ∇x f), (h, ∇y f), (U, J), (V_k, H_k):  A ← (1 − θ) mix(A) + θ sample
    P = I;  for k = 1..K:  P ← I + (I − V_k / L) P;   Q = P / L
    """

    settings: GbdsboSettings

    def start(self, x: Tensor, y: Tensor) -> GbdsboState:
        agents, p = x.shape
        q = y.shape[1]
        terms = self.settings.terms
        require_matrices_fit("gbdsbo", self.context, terms * q * q + p * q, x[:, 0].nbytes)
        return GbdsboState(
            x=x,
            y=y,
            s=torch.zeros_like(x),
            h=torch.zeros_like(y),
            U=x.new_zeros(agents, p, q),
            V=x.new_zeros(agents, terms, q, q),
        )

    def step(self, s: GbdsboState, done: int) -> None:
        settings = self.settings
        oracle = self.oracle
        mixing = self.mixer.send("all", x=[s.x, s.s], y=[s.y, s.h, s.U, s.V])
        estimate = self.hypergradient(s)
        batch = oracle.draw()
        f_x, f_y = oracle.upper_gradients(s.x, s.y, batch)
        g_y, hessian, cross = oracle.lower_matrices(s.x, s.y, batch)
        # The K Hessians are independent samples, unless every batch is all rows.
        hessians = [hessian]
        if settings.batch_size != "full":
            for _ in range(settings.terms - 1):
                hessians.append(oracle.lower_matrices(s.x, s.y, oracle.draw())[1])
        x, s.s, y, s.h, s.U, s.V = mixing.wait()
        s.x = x.sub_(estimate, alpha=settings.eta_x)
        s.y = y.sub_(g_y, alpha=settings.eta_y)
        for average, sample in (
            (s.s, f_x),
            (s.h, f_y),
            (s.U, cross),
            (s.V, torch.stack(hessians, 1)),
        ):
            average.lerp_(sample, settings.theta or min(settings.eta_y, 1.0))

    def hypergradient(self, s: GbdsboState) -> Tensor:
        """Return s − U Q h. P is only ever applied to h, so it is never formed."""
        series = h = s.h.unsqueeze(2)
        for hessian in s.V.unbind(1):
            series = h + series - hessian @ series / self.settings.curvature
        estimate: Tensor = s.s - (s.U @ series)[:, :, 0] / self.settings.curvature
        return estimate
