"""`dsgda-gt` and `dsgda-fast` follow one largest curvature L, which all agents share exactly."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dsbo_node.algorithms.base import Context, MaxGossip, agree_on_all
from dsbo_node.algorithms.parts.global_maximum import GlobalMaximum
from dsbo_node.algorithms.parts.parameter_groups import ParameterGroup
from dsbo_node.algorithms.parts.power_iteration import (
    CurvatureSource,
    GradientSample,
    KnownCurvature,
    PenaltyPoint,
    PowerIteration,
)
from dsbo_node.algorithms.parts.transforms import Transform, identity


@dataclass
class AgreedCurvatureState:
    """This state holds the curvature that all agents share, and when it is measured next."""

    probe: Tensor  # This is each agent's direction of largest curvature so far.
    gossip: MaxGossip  # This holds a measurement while it spreads.
    largest: float  # L is the largest curvature of g + f / α at any agent.
    gradient_norm: float  # This is the largest at any agent, smoothed over the checks.
    interval: int  # The rounds from the last check to the next.
    next_check: int
    backoff: float = 1.0  # The share of the stable step that is safe to take.

    def is_due(self, done: int) -> bool:
        """Return whether `AgreedCurvature.update` has something to do in this round."""
        if self.gossip.is_spreading:
            return False
        return self.gossip.has_arrived or done >= self.next_check


@dataclass
class AgreedCurvature:
    """This part measures each agent's largest curvature now and then, and takes the maximum.

    It also keeps a backoff, which falls at the signs of a coming divergence and recovers slowly.

    Attributes:
        first_iterations: The power iterations at the start.
        later_iterations: Those of each later check, which goes on from the last direction.
        shortest_interval: The rounds between two checks while L changes.
        longest_interval: The limit to which that doubles while L is steady.
        steady: L is steady while its ratio to the last one lies between these.
        memory: L and the gradient norm keep at least this share of their last values, because one
            flat batch proves little.
        surge: The backoff halves when the gradient norm has grown by this factor.
        jump: When L has grown by more than this factor, the backoff is divided by the excess.
        largest_excess: The limit of that excess.
        recovery: The factor by which the backoff grows at any other check, up to 1.
    """

    context: Context
    first_iterations: int = 6
    later_iterations: int = 2
    shortest_interval: int = 10
    longest_interval: int = 40
    steady: tuple[float, float] = (0.5, 1.1)
    memory: float = 0.7
    surge: float = 4.0
    jump: float = 1.5
    largest_excess: float = 4.0
    recovery: float = 1.05

    def __post_init__(self) -> None:
        self._maximum = GlobalMaximum(self.context)
        self._source = _choose_source(self.context)

    def start(
        self, at: PenaltyPoint, precondition: Transform = identity, more: Sequence[Tensor] = ()
    ) -> tuple[AgreedCurvatureState, list[Tensor]]:
        """Return the first state, and the maxima of `more`, which share the one agreement."""
        probe, *own = self._source.measure(at, precondition, iterations=self.first_iterations)
        measured = torch.cat(own, dim=1)
        agreed, *maxima = agree_on_all(self.context.mixer, [measured, *more], "max")
        curvature, gradient_norm = agreed.tolist()
        state = AgreedCurvatureState(
            probe=probe,
            gossip=MaxGossip(torch.zeros_like(measured)),
            largest=_or_one_if_flat(curvature),
            gradient_norm=gradient_norm,
            interval=self.shortest_interval,
            next_check=self.shortest_interval,
        )
        return state, maxima

    def update(
        self,
        state: AgreedCurvatureState,
        at: PenaltyPoint,
        sample: GradientSample,
        done: int,
        precondition: Transform = identity,
    ) -> None:
        """Measure again, or take in a measurement that has arrived. Call it when it is due."""
        if not state.gossip.has_arrived:
            state.probe, *own = self._source.measure(
                at,
                precondition,
                iterations=self.later_iterations,
                sample=sample,
                probe=state.probe,
                guess=at.x.new_full((len(at.x), 1), state.largest),
            )
            self._maximum.submit(state.gossip, torch.cat(own, dim=1))
        if arrived := self._maximum.receive(state.gossip):
            curvature, gradient_norm = arrived
            self.record(state, _or_one_if_flat(curvature), gradient_norm)
            state.next_check = done + state.interval

    def record(self, state: AgreedCurvatureState, curvature: float, gradient_norm: float) -> None:
        """Update L, the backoff and the interval from the agents' maxima at a check."""
        usual_norm = state.gradient_norm
        has_surged = gradient_norm > self.surge * usual_norm
        growth = curvature / state.largest

        state.backoff *= 0.5 if has_surged else self.recovery
        excess = min(max(growth / self.jump, 1.0), self.largest_excess)
        state.backoff = min(1.0, state.backoff / excess)

        if self.steady[0] < growth < self.steady[1] and not has_surged:
            state.interval = min(2 * state.interval, self.longest_interval)
        else:
            state.interval = self.shortest_interval

        state.largest = max(curvature, self.memory * state.largest)
        state.gradient_norm = max(gradient_norm, self.memory * usual_norm)
        if usual_norm:
            state.gradient_norm = min(state.gradient_norm, self.surge * usual_norm)


def _choose_source(context: Context) -> CurvatureSource:
    block = ParameterGroup.from_layout(context.y_layout)
    if context.preset_steps:
        return KnownCurvature(context.oracle, block, context.preset_steps.curvature)
    return PowerIteration(context.oracle, block)


def _or_one_if_flat(curvature: float) -> float:
    """Return 1 in place of a flat g's curvature, which the next check will measure again."""
    return curvature or 1.0
