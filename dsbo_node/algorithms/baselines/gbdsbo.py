"""Gossip-based DSBO (Yang, Zhang and Wang, 2022)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dsbo_node.algorithms.base import Algorithm
from dsbo_node.algorithms.baselines.matrices import require_matrices_fit
from dsbo_node.config.algorithms import GbdsboSettings


@dataclass
class GbdsboState:
    x: Tensor
    y: Tensor
    s: Tensor  # this and the rest are the running averages
    h: Tensor
    U: Tensor
    V: Tensor


class Gbdsbo(Algorithm[GbdsboState]):
    """One exchange a round, of x, y and running averages that include K Hessians.

    x ← mix(x) − η_x (s − U Q h);   y ← mix(y) − η_y ∇y g
    for (A, sample) in (s, ∇x f), (h, ∇y f), (U, J), (V_k, H_k):  A ← (1 − θ) mix(A) + θ sample
    P = I;  for k = 1..K:  P ← I + (I − V_k / L) P;   Q = P / L
    """

    settings: GbdsboSettings

    def start(self, x: Tensor, y: Tensor) -> GbdsboState:
        (agents, p), q, terms = x.shape, y.shape[1], self.settings.terms
        require_matrices_fit("gbdsbo", self.context, terms * q * q + p * q, x[:, 0].nbytes)
        zeros = torch.zeros_like
        cross, hessians = x.new_zeros(agents, p, q), x.new_zeros(agents, terms, q, q)
        return GbdsboState(x=x, y=y, s=zeros(x), h=zeros(y), U=cross, V=hessians)

    def step(self, s: GbdsboState, done: int) -> None:
        given, oracle = self.settings, self.oracle
        mixing = self.mixer.send("all", x=[s.x, s.s], y=[s.y, s.h, s.U, s.V])
        estimate, batch = self.hypergradient(s), oracle.draw()
        f_x, f_y = oracle.upper_gradients(s.x, s.y, batch)
        g_y, hessian, cross = oracle.lower_matrices(s.x, s.y, batch)
        # The K Hessians are independent samples, unless every batch is all rows.
        others = range(0 if given.batch_size == "full" else given.terms - 1)
        hessians = [hessian, *(oracle.lower_matrices(s.x, s.y, oracle.draw())[1] for _ in others)]
        x, s.s, y, s.h, s.U, s.V = mixing.wait()
        s.x, s.y = x.sub_(estimate, alpha=given.eta_x), y.sub_(g_y, alpha=given.eta_y)
        for average, sample in (
            (s.s, f_x),
            (s.h, f_y),
            (s.U, cross),
            (s.V, torch.stack(hessians, 1)),
        ):
            average.lerp_(sample, given.theta or min(given.eta_y, 1.0))

    def hypergradient(self, s: GbdsboState) -> Tensor:
        """P is only ever applied to h, so it is never formed."""
        series = h = s.h.unsqueeze(2)
        for hessian in s.V.unbind(1):
            series = h + series - hessian @ series / self.settings.curvature
        estimate: Tensor = s.s - (s.U @ series)[:, :, 0] / self.settings.curvature
        return estimate
