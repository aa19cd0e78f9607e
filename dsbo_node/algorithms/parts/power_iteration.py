"""Each agent finds its lower problem's largest curvature, from differences of gradients alone."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from dsbo_node.algorithms.parts.parameter_groups import ParameterGroup
from dsbo_node.algorithms.parts.preconditioner import read_stiffness
from dsbo_node.algorithms.parts.transforms import Transform
from dsbo_node.problems.oracles.base import Batch, Oracle


@dataclass(frozen=True)
class PenaltyPoint:
    """These are the arguments at which `Oracle.penalty_gradients` is evaluated."""

    x: Tensor
    theta: Tensor
    alpha: float


class GradientSample(NamedTuple):
    """This is a batch, with the gradient G that it gives for all of θ at the current point."""

    batch: Batch
    gradient: Tensor


class CurvatureMeasurement(NamedTuple):
    """This is what each agent has found. The last two fields have the shape (agents, 1)."""

    probe: Tensor  # The direction of the largest curvature, of unit length.
    curvature: Tensor
    gradient_norm: Tensor


class CurvatureSource(Protocol):
    """A source gives each agent's largest curvature in a block of y, after preconditioning."""

    def measure(
        self,
        at: PenaltyPoint,
        precondition: Transform,
        *,
        iterations: int,
        sample: GradientSample | None = None,
        probe: Tensor | None = None,
        guess: Tensor | None = None,
    ) -> CurvatureMeasurement:
        """Measure at a point. `probe` and `guess` are the last direction and curvature, if any.

        A `sample` that the caller already has at that point saves one call of the oracle.
        """


@dataclass(frozen=True)
class PowerIteration:
    """This source runs power iteration on P (G(y + ε p) − G(y)) / ε, for a direction p.

    ε is a share of a gradient step, which has the units of y, but stays well above y's rounding.

    Attributes:
        preconditions_step: Whether that step is taken to be along P G rather than G. It matters
            where P is far from the identity.
        step_share: That share.
        first_distance: ε, while no curvature is known.
        least_distance: The lower limit of ε, as a share of y's norm.
        gradient_weight: The weight with which the gradient's direction is added to the probe. A
            direction that is turning unstable shows in the gradient before anywhere else.
    """

    oracle: Oracle
    block: ParameterGroup
    preconditions_step: bool = False
    step_share: float = 0.1
    first_distance: float = 1e-2
    least_distance: float = 1e-4
    gradient_weight: float = 0.5

    def measure(
        self,
        at: PenaltyPoint,
        precondition: Transform,
        *,
        iterations: int,
        sample: GradientSample | None = None,
        probe: Tensor | None = None,
        guess: Tensor | None = None,
    ) -> CurvatureMeasurement:
        if sample is None:
            sample = draw_sample(self.oracle, at)
        if probe is None:
            probe = _make_first_probe(self.block, at)
        if guess is None:
            guess = at.x.new_zeros(len(at.x), 1)
        span = self.block.span
        gradient = sample.gradient[:, 0, span]
        gradient_norm = step_norm = _norm(gradient)
        if self.preconditions_step:
            step_norm = precondition(gradient[:, None].clone()).norm(dim=2)

        probe = _normalize(probe + self.gradient_weight * _normalize(gradient))
        curvature = guess
        for _ in range(iterations):
            largest = torch.maximum(curvature, guess)
            distance = self._choose_distance(at.theta[:, 0, span], step_norm, largest)
            nearby = at.theta.clone()
            nearby[:, 0, span] += distance * probe
            _, moved = self.oracle.penalty_gradients(at.x, nearby, at.alpha, sample.batch)
            change = precondition((moved[:, 0, span] - gradient)[:, None])[:, 0]
            curvature = _norm(change) / distance
            probe = torch.where(curvature > 0, _normalize(change), probe)
        return CurvatureMeasurement(probe, curvature, gradient_norm)

    def _choose_distance(self, y: Tensor, step_norm: Tensor, curvature: Tensor) -> Tensor:
        is_known = (curvature > 0) & (step_norm > 0)
        share_of_step = self.step_share * step_norm / curvature
        distance = torch.where(is_known, share_of_step, self.first_distance)
        return torch.maximum(distance, self.least_distance * _norm(y)).clamp_min(1e-12)


@dataclass(frozen=True)
class KnownCurvature:
    """This source adds the problem's `stiffness` to a known curvature, and takes no gradient.

    It reports a gradient norm of 0, since gradients whose scales are known are bounded.
    """

    oracle: Oracle
    block: ParameterGroup
    curvature: float

    def measure(
        self,
        at: PenaltyPoint,
        precondition: Transform,
        *,
        iterations: int,
        sample: GradientSample | None = None,
        probe: Tensor | None = None,
        guess: Tensor | None = None,
    ) -> CurvatureMeasurement:
        zeros = at.x.new_zeros(len(at.x), 1)
        stiffness = read_stiffness(self.oracle, self.block, at.x)
        stiffest = zeros if stiffness is None else precondition(stiffness[:, None]).amax(2)
        if probe is None:
            probe = _make_first_probe(self.block, at)
        return CurvatureMeasurement(probe, self.curvature + stiffest, zeros)


def draw_sample(oracle: Oracle, at: PenaltyPoint) -> GradientSample:
    """Draw the next batch, and evaluate G on it."""
    batch = oracle.draw()
    _, gradient = oracle.penalty_gradients(at.x, at.theta, at.alpha, batch)
    return GradientSample(batch, gradient)


def _make_first_probe(block: ParameterGroup, at: PenaltyPoint) -> Tensor:
    noise = torch.randn(block.size, generator=torch.Generator().manual_seed(0))
    return _normalize(noise.to(at.theta.device).expand(len(at.theta), -1))


def _norm(vectors: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(vectors, dim=1, keepdim=True)
    return norms


def _normalize(vectors: Tensor) -> Tensor:
    return vectors / _norm(vectors).clamp_min(1e-30)
