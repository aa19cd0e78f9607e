"""The lower problem's largest curvature, from differences of gradients alone."""

from collections.abc import Callable

import torch
from torch import Tensor

from dsbo_node.algorithms.algorithm import Context, State
from dsbo_node.problems.oracle import Batch

FIRST_ITERATIONS, LATER_ITERATIONS = 6, 2
SHORTEST_INTERVAL, LONGEST_INTERVAL = 10, 40
SURGE = 4.0
JUMP = 1.5  # L grew by more since the last check, and may do so again before the next
TINY = 1e-30

Precondition = Callable[[State, Tensor], Tensor]


def _unchanged(s: State, gradients: Tensor) -> Tensor:
    return gradients


class Curvature:
    """Keeps `s.curvature`, the largest curvature L of g + f/α at any agent, and `s.caution`.

    Each agent runs power iteration on (G(y + εp) − G(y)) / ε, and all agree on the maximum.
    Caution falls when L jumps or gradients surge, as before a divergence, and recovers slowly.
    The state must hold x, theta and alpha.
    """

    def __init__(self, context: Context, precondition: Precondition = _unchanged) -> None:
        self._oracle, self._mixer = context.oracle, context.mixer
        self._precondition = precondition

    def start(self, s: State) -> None:
        s.curvature, s.caution = 0.0, 1.0
        s.curvature, s.slope = self._agree(self._explore(s, FIRST_ITERATIONS, self._precondition))
        s.interval = s.next_check = SHORTEST_INTERVAL

    def stiffest(self, s: State) -> Tensor:
        """Each agent's own direction of largest curvature, roughly and without preconditioning."""
        s.curvature = 0.0
        self._explore(s, FIRST_ITERATIONS // 2, _unchanged)
        probe: Tensor = s.probe
        return probe

    def watch(self, s: State, done: int, batch: Batch, gradient: Tensor) -> None:
        """Call every round, with G on `batch` at the current x and θ."""
        if done < s.next_check:
            return
        measured = self._iterate(s, batch, gradient, LATER_ITERATIONS, self._precondition)
        found, slope = self._agree(measured)
        surged, jump = slope > SURGE * s.slope, found / s.curvature
        s.caution *= 0.5 if surged else 1.05
        s.caution = min(1.0, s.caution / min(max(jump / JUMP, 1.0), 4.0))
        s.slope = min(max(slope, 0.7 * s.slope), SURGE * s.slope) if s.slope else slope
        calm = not surged and 0.5 < jump < 1.1
        s.interval = min(2 * s.interval, LONGEST_INTERVAL) if calm else SHORTEST_INTERVAL
        s.next_check = done + s.interval
        s.curvature = max(found, 0.7 * s.curvature)  # one flat batch proves little

    def restrain(self, s: State, gradient: Tensor) -> None:
        """Cap a surging gradient in place, so an instability stays small until the next check."""
        excess = _norm(gradient[:, 0]) / max(2 * SURGE * s.slope, TINY)
        if s.slope and excess.max() > 1:
            gradient.div_(excess.clamp_(min=1).unsqueeze(2))

    def _explore(self, s: State, iterations: int, precondition: Precondition) -> Tensor:
        noise = torch.randn(s.theta.shape[2], generator=torch.Generator().manual_seed(0))
        s.probe = _unit(noise.to(s.theta.device).expand(len(s.theta), -1))
        batch = self._oracle.draw()
        gradient = self._oracle.penalty_gradients(s.x, s.theta, s.alpha, batch)[1]
        return self._iterate(s, batch, gradient, iterations, precondition)

    def _iterate(
        self, s: State, batch: Batch, gradient: Tensor, iterations: int, precondition: Precondition
    ) -> Tensor:
        """Each agent's curvature and gradient norm."""
        base, y, z = gradient[:, 0], s.theta[:, 0], s.theta[:, 1]
        slope = _norm(base)
        # A direction that is turning unstable shows in the gradient before anywhere else.
        probe = _unit(s.probe + _unit(base) / 2)
        found = torch.full_like(slope, s.curvature)
        for _ in range(iterations):
            reach = _reach(y, slope, found.clamp_min(s.curvature))
            nearby = torch.stack([y + reach * probe, z], dim=1)
            moved = self._oracle.penalty_gradients(s.x, nearby, s.alpha, batch)[1][:, 0] - base
            moved = precondition(s, moved[:, None])[:, 0]
            found = _norm(moved) / reach
            probe = torch.where(found > 0, _unit(moved), probe)
        s.probe = probe
        return torch.cat([found, slope], dim=1)

    def _agree(self, measured: Tensor) -> tuple[float, float]:
        curvature, slope = self._mixer.agree(measured, "max").tolist()
        # Where g is flat there is nothing to measure yet; the next check will tell.
        return curvature or 1.0, slope


def _reach(y: Tensor, slope: Tensor, curvature: Tensor) -> Tensor:
    """ε: a tenth of a gradient step, which has y's units, yet well above y's rounding."""
    step = torch.where((curvature > 0) & (slope > 0), 0.1 * slope / curvature, 1e-2)
    return torch.maximum(step, 1e-4 * _norm(y)).clamp_min(1e-12)


def _norm(vectors: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(vectors, dim=1, keepdim=True)
    return norms


def _unit(vectors: Tensor) -> Tensor:
    return vectors / _norm(vectors).clamp_min(TINY)
