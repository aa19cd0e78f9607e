"""The lower problem's largest curvature, from differences of gradients alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dsbo_node.algorithms.base import Context, Ride, agree_on_all
from dsbo_node.problems.oracle import Batch, Oracle

FIRST_ITERATIONS, LATER_ITERATIONS = 6, 2
SHORTEST_INTERVAL, LONGEST_INTERVAL = 10, 40
SURGE = 4.0
JUMP = 1.5  # L grew by more since the last check, and may do so again before the next
TINY = 1e-30

Precondition = Callable[[Tensor], Tensor]


def _unchanged(gradients: Tensor) -> Tensor:
    return gradients


@dataclass(frozen=True)
class PenaltyPoint:
    """Where `Oracle.penalty_gradients` is evaluated."""

    x: Tensor
    theta: Tensor
    alpha: float


@dataclass
class CurvatureState:
    probe: Tensor  # each agent's direction of largest curvature so far
    ride: Ride  # a measurement on its way
    largest: float = 0.0  # L, the largest curvature of g + f/α at any agent
    gradient_norm: float = 0.0  # the largest at any agent, smoothed over the checks
    backoff: float = 1.0  # the share of the stable step that is safe to take
    interval: int = SHORTEST_INTERVAL
    next_check: int = SHORTEST_INTERVAL

    def is_due(self, done: int) -> bool:
        return self.ride.has_arrived or (done >= self.next_check and not self.rides)

    @property
    def rides(self) -> list[Ride]:
        return [self.ride] if self.ride.hops_left > 0 else []

    def clip_gradient(self, gradient: Tensor) -> None:
        """Cap a surging gradient in place, so an instability stays small until the next check."""
        excess = _norm(gradient[:, 0]) / max(2 * SURGE * self.gradient_norm, TINY)
        if self.gradient_norm and excess.max() > 1:
            gradient.div_(excess.clamp_(min=1).unsqueeze(2))


class Curvature:
    """Each agent runs power iteration on (G(y + εp) − G(y)) / ε, and all agree on the maximum.

    The backoff falls when L jumps or gradients surge, as before a divergence, and recovers slowly.
    """

    def __init__(self, context: Context) -> None:
        self._context, self._oracle, self._mixer = context, context.oracle, context.mixer
        self._ride_hops = ride_hops(context)

    def start(
        self, at: PenaltyPoint, precondition: Precondition = _unchanged, more: Sequence[Tensor] = ()
    ) -> tuple[CurvatureState, list[Tensor]]:
        """The maxima of `more` come from the same agreement."""
        state, measured = self._explore(at, FIRST_ITERATIONS, precondition)
        agreed, *maxima = agree_on_all(self._mixer, [measured, *more], "max")
        state.largest, state.gradient_norm = _read(agreed)
        return state, maxima

    def stiffest(self, at: PenaltyPoint) -> Tensor:
        """Each agent's own direction of largest curvature, roughly and without preconditioning."""
        return self._explore(at, FIRST_ITERATIONS // 2, _unchanged)[0].probe

    def update(
        self,
        state: CurvatureState,
        at: PenaltyPoint,
        done: int,
        batch: Batch,
        gradient: Tensor,
        precondition: Precondition = _unchanged,
    ) -> None:
        """Call it when a check is due, with G on `batch` at that point."""
        if state.ride.has_arrived:
            curvature, norm = _read(state.ride.values[0])
            state.ride.hops_left = -1
        else:
            measured = self._iterate(state, at, batch, gradient, LATER_ITERATIONS, precondition)
            if self._ride_hops:
                state.ride.set_out(measured, self._ride_hops)
                return
            curvature, norm = _read(self._mixer.agree(measured, "max"))
        usual = state.gradient_norm
        surged, jump = norm > SURGE * usual, curvature / state.largest
        state.backoff *= 0.5 if surged else 1.05
        state.backoff = min(1.0, state.backoff / min(max(jump / JUMP, 1.0), 4.0))
        state.gradient_norm = min(max(norm, 0.7 * usual), SURGE * usual) if usual else norm
        calm = not surged and 0.5 < jump < 1.1
        state.interval = min(2 * state.interval, LONGEST_INTERVAL) if calm else SHORTEST_INTERVAL
        state.next_check = done + state.interval
        state.largest = max(curvature, 0.7 * state.largest)  # one flat batch proves little

    def change_view(self, state: CurvatureState) -> None:
        """A maximum on its way might never reach some members, so it is measured again."""
        state.ride.hops_left = -1

    def _explore(
        self, at: PenaltyPoint, iterations: int, precondition: Precondition
    ) -> tuple[CurvatureState, Tensor]:
        state = CurvatureState(first_probe(at), Ride(at.x.new_zeros(len(at.x), 2)))
        if self._context.known_scales:
            return state, self._declared(at, precondition)
        batch = self._oracle.draw()
        gradient = self._oracle.penalty_gradients(at.x, at.theta, at.alpha, batch)[1]
        return state, self._iterate(state, at, batch, gradient, iterations, precondition)

    def _iterate(
        self,
        state: CurvatureState,
        at: PenaltyPoint,
        batch: Batch,
        gradient: Tensor,
        iterations: int,
        precondition: Precondition,
    ) -> Tensor:
        """Moves the probe on, and gives each agent's curvature and gradient norm."""
        if self._context.known_scales:
            return self._declared(at, precondition)
        guess = at.x.new_full((len(at.x), 1), state.largest)
        state.probe, curvature, norm = power_iteration(
            self._oracle, at, batch, gradient, state.probe, guess, iterations, precondition
        )
        return torch.cat([curvature, norm], dim=1)

    def _declared(self, at: PenaltyPoint, precondition: Precondition) -> Tensor:
        """In place of a measurement. Clipped gradients cannot surge, so their norm is left 0."""
        assert self._context.known_scales
        stiffness = precondition(stiffness_of_entries(self._context, at.x)[:, None]).amax(2)
        return torch.cat([self._context.known_scales.curvature + stiffness, 0 * stiffness], dim=1)


def stiffness_of_entries(context: Context, x: Tensor) -> Tensor:
    """The problem's `stiffness`, shaped like y."""
    stiffness = x.new_zeros(len(x), context.y_layout.size)
    views = context.y_layout.views(stiffness)
    for name, values in context.oracle.stiffness(x).items():
        views[name].copy_(values)
    return stiffness


def ride_hops(context: Context) -> int:
    """Where one agreement outlasts the rounds between two, maxima ride on the exchanges instead.

    Steps are short on such graphs, so the delay is safe. Lost exchanges would leave agents apart.
    """
    # They may ride on two channels in turn, each at its own phase of a changing graph.
    hops = context.hops * (1 if context.graph_schedule.is_static_undirected else 2)
    return hops if context.hops > LONGEST_INTERVAL and not context.is_lossy else 0


def first_probe(at: PenaltyPoint) -> Tensor:
    noise = torch.randn(at.theta.shape[2], generator=torch.Generator().manual_seed(0))
    return _unit(noise.to(at.theta.device).expand(len(at.theta), -1))


def power_iteration(
    oracle: Oracle,
    at: PenaltyPoint,
    batch: Batch,
    gradient: Tensor,
    probe: Tensor,
    guess: Tensor,
    iterations: int,
    precondition: Precondition,
    step_norm: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each agent's new probe, curvature and gradient norm. `guess` is L so far, or 0.

    Give `step_norm`, the norm of P G, where P is far from the identity.
    """
    base, y, z = gradient[:, 0], at.theta[:, 0], at.theta[:, 1]
    norm, curvature = _norm(base), guess
    # A direction that is turning unstable shows in the gradient before anywhere else.
    probe = _unit(probe + _unit(base) / 2)
    for _ in range(iterations):
        epsilon = _epsilon(
            y, norm if step_norm is None else step_norm, torch.maximum(curvature, guess)
        )
        nearby = torch.stack([y + epsilon * probe, z], dim=1)
        change = oracle.penalty_gradients(at.x, nearby, at.alpha, batch)[1][:, 0] - base
        change = precondition(change[:, None])[:, 0]
        curvature = _norm(change) / epsilon
        probe = torch.where(curvature > 0, _unit(change), probe)
    return probe, curvature, norm


def _read(agreed: Tensor) -> tuple[float, float]:
    curvature, norm = agreed.tolist()
    # Where g is flat there is nothing to measure yet; the next check will tell.
    return curvature or 1.0, norm


def _epsilon(y: Tensor, gradient_norm: Tensor, curvature: Tensor) -> Tensor:
    """A tenth of a gradient step, which has y's units, yet well above y's rounding."""
    is_known = (curvature > 0) & (gradient_norm > 0)
    step = torch.where(is_known, 0.1 * gradient_norm / curvature, 1e-2)
    return torch.maximum(step, 1e-4 * _norm(y)).clamp_min(1e-12)


def _norm(vectors: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(vectors, dim=1, keepdim=True)
    return norms


def _unit(vectors: Tensor) -> Tensor:
    return vectors / _norm(vectors).clamp_min(TINY)
