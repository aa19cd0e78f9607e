"""`dsgda-local` follows the largest curvature L without waiting for any agreement.

Steps must be equal at all agents, or the answer would lean towards some of them. So the largest
measurement spreads by gossip, and a new gossip starts as soon as one has reached every agent.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from dsbo_node.algorithms.base import Context, MaxGossip
from dsbo_node.algorithms.parts.parameter_groups import ParameterGroup
from dsbo_node.algorithms.parts.power_iteration import GradientSample, PenaltyPoint, PowerIteration
from dsbo_node.algorithms.parts.transforms import Active, Transform


@dataclass
class GossipedCurvatureState:
    """The curvatures have the shape (agents, 1), since each agent has its own view of them."""

    probe: Tensor  # This is each agent's direction of largest curvature so far.
    own: Tensor  # The largest that the agent has measured since the current gossip started.
    gossip: MaxGossip
    agreed: Tensor  # The largest that the earlier gossip brought.
    checked_at: int = 0  # The number of the local step at which it was last measured.


@dataclass
class GossipedCurvature:
    """This part measures the largest curvature of a block at each agent, and spreads the maximum.

    Attributes:
        interval: The least number of local steps between two measurements.
        memory: L keeps at least this share of its value when a gossip arrives.
        own_margin: An agent's own L may pass the shared one by this factor and still be stable.
            Beyond that, the agent shortens its own steps at once.
        first_iterations: The power iterations at the start.
        later_iterations: Those of each later measurement, which goes on from the last direction.
    """

    context: Context
    block: ParameterGroup
    interval: int = 8
    memory: float = 0.8
    own_margin: float = 1.15
    first_iterations: int = 3
    later_iterations: int = 2

    def __post_init__(self) -> None:
        self._source = PowerIteration(self.context.oracle, self.block, preconditions_step=True)

    def start(
        self, at: PenaltyPoint, sample: GradientSample, precondition: Transform
    ) -> GossipedCurvatureState:
        found = self._source.measure(
            at, precondition, iterations=self.first_iterations, sample=sample
        )
        # Where g is flat there is nothing to measure yet, and the next measurement will tell.
        largest = float(self.context.mixer.agree(found.curvature, "max")) or 1.0
        return GossipedCurvatureState(
            probe=found.probe,
            own=torch.zeros_like(found.curvature),
            gossip=MaxGossip(torch.zeros_like(found.curvature), self.context.hops),
            agreed=torch.full_like(found.curvature, largest),
        )

    def largest(self, state: GossipedCurvatureState) -> Tensor:
        """Return L as each agent knows it."""
        shared = torch.maximum(state.agreed, state.gossip.values)
        return torch.maximum(shared, state.own / self.own_margin)

    def measure_if_due(
        self,
        state: GossipedCurvatureState,
        at: PenaltyPoint,
        sample: GradientSample,
        precondition: Transform,
        steps_done: int,
        sampled: Active = None,
    ) -> None:
        """Measure the largest curvature again if it is time to, and keep the larger value.

        Only agents that have `sampled` a gradient in this step can. A slow one measures only as
        often as its steps call for, and before its first step if it has left out the start.
        """
        is_due = steps_done - state.checked_at >= self.interval
        if is_due:
            state.checked_at = steps_done
        active = None
        if (stragglers := self.context.stragglers) and sampled is not None:
            # An odd period cannot keep falling on the rounds that the agent sits out.
            period = stragglers.select_own(1 / stragglers.speeds, sampled).round().long() | 1
            has_turn = (steps_done // self.interval % period == 0) & is_due
            is_new = stragglers.select_own(stragglers.may_sit_out, sampled) * (state.own[:, 0] == 0)
            active = sampled * torch.maximum(has_turn, is_new)
            is_due = bool(active.any())
        if not is_due:
            return
        with self.context.oracle.only_for(active):
            probe, curvature, _ = self._source.measure(
                at,
                precondition,
                iterations=self.later_iterations,
                sample=sample,
                probe=state.probe,
                guess=self.largest(state),
            )
        if active is not None:
            probe = torch.where(active[:, None] > 0, probe, state.probe)
            curvature = curvature * active[:, None]
        state.probe = probe
        state.own = torch.maximum(state.own, curvature)

    def after_exchange(self, state: GossipedCurvatureState) -> None:
        """Take in a gossip that has arrived, and start the next."""
        if not state.gossip.has_arrived:
            return
        state.agreed = torch.maximum(state.gossip.values, self.memory * state.agreed)
        state.gossip.start(state.own, self.context.hops)
        stragglers = self.context.stragglers
        if not stragglers:
            state.own = torch.zeros_like(state.own)
        else:  # A slow agent keeps its value, since it may not measure before the next gossip.
            speed = stragglers.select_own(stragglers.speeds, like=state.own)
            state.own = torch.where(speed[:, None] < 1, state.own, 0.0)

    def change_view(self, state: GossipedCurvatureState, may_agree: bool) -> list[Tensor]:
        """Agree on L, because a gossip under way might never reach some members.

        Without an agreement, this returns what those who join must take from their neighbours.
        """
        if not may_agree:
            return [state.agreed, state.gossip.values]
        own = torch.maximum(self.largest(state), state.own)
        state.agreed.copy_(self.context.mixer.agree(own, "max"))
        state.gossip.values.zero_()
        return []
