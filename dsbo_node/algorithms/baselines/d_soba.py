"""D-SOBA (Kong et al., 2024)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dsbo_node.algorithms.base import Algorithm
from dsbo_node.config.algorithms import DSobaSettings


@dataclass
class DSobaState:
    x: Tensor
    y: Tensor
    z: Tensor
    h: Tensor  # a moving average of the hypergradient


class DSoba(Algorithm[DSobaState]):
    """One exchange a round. z solves H z = ∇y f, and every oracle reads the old x, y and z.

    x ← mix(x − η_x h);   y ← mix(y − η_y ∇y g);   z ← mix(z − η_z (H z − ∇y f))
    h ← (1 − θ) h + θ (∇x f − J z)
    """

    settings: DSobaSettings

    def start(self, x: Tensor, y: Tensor) -> DSobaState:
        return DSobaState(x=x, y=y, z=torch.zeros_like(y), h=torch.zeros_like(x))

    def step(self, s: DSobaState, done: int) -> None:
        given = self.settings
        g_y, residual, estimate = self.oracle.implicit_terms(s.x, s.y, s.z, self.oracle.draw())
        x = torch.sub(s.x, s.h, alpha=given.eta_x)
        y = torch.sub(s.y, g_y, alpha=given.eta_y)
        z = torch.sub(s.z, residual, alpha=given.eta_z or given.eta_y)
        mixing = self.mixer.send("all", x=[x], y=[y, z])
        s.h.lerp_(estimate, given.theta)
        s.x, s.y, s.z = mixing.wait()

    def hypergradient(self, s: DSobaState) -> Tensor:
        return s.h
