"""This is DSBO with the Jacobian-Hessian-inverse product (Chen, Huang and Ma, 2024)."""

from dataclasses import dataclass

from torch import Tensor

from dsbo_node.algorithms.base import Algorithm
from dsbo_node.algorithms.baselines.ma_dsbo import descend_lower
from dsbo_node.algorithms.baselines.matrix_size_check import require_matrices_fit
from dsbo_node.config.algorithms import DoubleLoopSettings


@dataclass
class DsboJhipState:
    """This state holds the variables of `DsboJhip`, under the letters of its formulas."""

    x: Tensor
    y: Tensor
    estimate: Tensor  # This estimates the hypergradient.
    Z: Tensor
    Y: Tensor  # This tracks the agents' mean of E.
    E: Tensor  # This is the residual of H Z = Jᵀ.


class DsboJhip(Algorithm[DsboJhipState]):
    """This method sends q × p matrices. Z solves H Z = Jᵀ, and Z, Y and E last across rounds.

    T times:  y ← mix(y) − η_y ∇y g
    N times:  Z ← mix(Z) − η_z Y;   E⁺ = H Z − Jᵀ;   Y ← mix(Y) + E⁺ − E
    x ← mix(x) − η_x (∇x f − Zᵀ ∇y f)
    """

    settings: DoubleLoopSettings

    def start(self, x: Tensor, y: Tensor) -> DsboJhipState:
        agents, p = x.shape
        q = y.shape[1]
        require_matrices_fit("dsbo-jhip", self.context, q * q + 4 * q * p, x[:, 0].nbytes)
        matrices = {name: x.new_zeros(agents, q, p) for name in "ZYE"}
        return DsboJhipState(x=x, y=y, estimate=x * 0, **matrices)

    def step(self, s: DsboJhipState, done: int) -> None:
        settings = self.settings
        s.y = descend_lower(self, s.x, s.y)
        for _ in range(settings.linear_steps):
            mixing = self.mixer.send("Z", x=[s.Z, s.Y])
            _, hessian, cross = self.oracle.lower_matrices(s.x, s.y, self.oracle.draw())
            solution, tracker = mixing.wait()
            s.Z = solution.sub_(s.Y, alpha=settings.eta_z or settings.eta_y)
            residual = hessian @ s.Z - cross.mT
            s.Y = tracker.add_(residual).sub_(s.E)
            s.E = residual
        mixing = self.mixer.send("x", x=[s.x])
        f_x, f_y = self.oracle.upper_gradients(s.x, s.y, self.oracle.draw())
        s.estimate = f_x - (f_y[:, None] @ s.Z)[:, 0]
        s.x = mixing.wait()[0].sub_(s.estimate, alpha=settings.eta_x)

    def hypergradient(self, s: DsboJhipState) -> Tensor:
        return s.estimate
