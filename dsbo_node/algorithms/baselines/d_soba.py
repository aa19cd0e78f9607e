"""This is D-SOBA (Kong et al., 2024), with options to correct drift and to avoid Hessians."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dsbo_node.algorithms.base import Algorithm, Context
from dsbo_node.algorithms.parts.drift import DESCENTS
from dsbo_node.config.algorithms import DSobaSettings
from dsbo_node.problems.oracles.base import Batch


@dataclass
class DSobaState:
    """This state holds the variables of `DSoba`, under the letters of its formulas."""

    x: Tensor
    y: Tensor
    z: Tensor
    h: Tensor  # This is a moving average of the hypergradient.
    corrections: list[Tensor]  # These correct the drift of x, y and z.


class DSoba(Algorithm[DSobaState]):
    """This method makes one exchange a round, while z solves H z = ∇y f.

    Every gradient is taken at the old x, y and z.

    x ← mix(x − η_x h);   y ← mix(y − η_y ∇y g);   z ← mix(z − η_z (H z − ∇y f))
    h ← (1 − θ) h + θ (∇x f − J z)
    """

    settings: DSobaSettings

    def __init__(self, context: Context, settings: Any) -> None:
        super().__init__(context, settings)
        self._descent = DESCENTS[settings.correction](context)

    def start(self, x: Tensor, y: Tensor) -> DSobaState:
        z = torch.zeros_like(y)
        corrections = self._descent.start([x, y, z])
        return DSobaState(x=x, y=y, z=z, h=torch.zeros_like(x), corrections=corrections)

    def step(self, s: DSobaState, done: int) -> None:
        settings = self.settings
        batch = self.oracle.draw()
        if settings.products == "exact":
            g_y, residual, estimate = self.oracle.implicit_terms(s.x, s.y, s.z, batch)
        else:
            g_y, residual, estimate = self._estimate_terms(s.x, s.y, s.z, batch)
        steps = settings.eta_x, settings.eta_y, settings.eta_z or settings.eta_y
        finish = self._descent.step([s.x, s.y, s.z], [s.h, g_y, residual], steps, s.corrections)
        s.h = s.h.lerp(estimate, settings.theta)
        s.x, s.y, s.z = finish()

    def _estimate_terms(
        self, x: Tensor, y: Tensor, z: Tensor, batch: Batch
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return what `Oracle.implicit_terms` does, from the gradients of g at y ± ε z."""
        precision = torch.finfo(y.dtype).eps
        # A central difference's rounding and its truncation are equal at about this distance.
        distance = precision ** (1 / 3) * (1 + y.norm(dim=1, keepdim=True))
        epsilon = distance / z.norm(dim=1, keepdim=True).clamp_min(precision)
        ahead_x, ahead_y = self.oracle.lower_gradients(x, y + epsilon * z, batch)
        behind_x, behind_y = self.oracle.lower_gradients(x, y - epsilon * z, batch)
        j_z = (ahead_x - behind_x) / (2 * epsilon)
        h_z = (ahead_y - behind_y) / (2 * epsilon)
        f_x, f_y = self.oracle.upper_gradients(x, y, batch)
        return (ahead_y + behind_y) / 2, h_z - f_y, f_x - j_z

    def hypergradient(self, s: DSobaState) -> Tensor:
        return s.h
