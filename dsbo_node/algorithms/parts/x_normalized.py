"""`dsgda-gt` moves x by plain descent, at a step that its steepest entry sets."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dsbo_node.algorithms.base import Context, MaxGossip
from dsbo_node.algorithms.parts.global_maximum import GlobalMaximum
from dsbo_node.algorithms.parts.schedules import cosine_decay
from dsbo_node.algorithms.parts.x_scales_and_bounds import X_STEP, XScalesAndBounds


@dataclass
class XNormalizedState:
    """This state holds the steepest entry of x's gradient, which sets the step."""

    gossip: MaxGossip  # This holds the steepest entry while it spreads.
    steepest: float = 0.0  # The largest entry of v at any agent, in units of its scale.


@dataclass
class XNormalizedDescent:
    """This part gives all entries of x one step size, at which the steepest moves by `X_STEP`.

    Attributes:
        connectivity: The factor by which a graph that mixes badly shortens the steps.
        interval: The rounds between two agreements on the steepest entry.
    """

    context: Context
    connectivity: float
    interval: int = 20

    def __post_init__(self) -> None:
        self._space = XScalesAndBounds(self.context.x_layout)
        self._maximum = GlobalMaximum(self.context)

    def start(self, x: Tensor) -> XNormalizedState:
        return XNormalizedState(MaxGossip(x.new_zeros(len(x), 1)))

    def move(self, state: XNormalizedState, x: Tensor, v: Tensor, done: int) -> float:
        """Move x against the hypergradient estimate v, in place, and return the step size."""
        scaled = v * self._space.scale
        longest = X_STEP * self.connectivity * cosine_decay(done, self.context.horizon)
        self._update_steepest(state, scaled, done)
        if state.steepest or not self._maximum.uses_gossip:
            step_size = longest / max(state.steepest, 1e-30) if state.steepest else 0.0
            scaled.mul_(step_size)
        else:
            # Until a first maximum has arrived, each agent goes by the largest that it knows of.
            known = torch.maximum(scaled.abs().amax(1, keepdim=True), state.gossip.values)
            step_sizes = torch.where(known > 0, longest / known, 0.0)
            scaled.mul_(step_sizes)
            step_size = float(step_sizes[0])
        # v may have grown since the last maximum.
        self._space.descend(x, scaled.clamp_(-longest, longest), 1.0)
        return step_size

    def _update_steepest(self, state: XNormalizedState, scaled: Tensor, done: int) -> None:
        self._receive_steepest(state)
        if self._maximum.uses_gossip:  # It costs no time, so one follows upon the other.
            is_due = not state.gossip.is_spreading
        else:
            # y and z start equal, so the first v is often zero.
            is_due = done % self.interval == 0 or (done < self.interval and not state.steepest)
        if is_due:
            self._maximum.submit(state.gossip, scaled.abs().amax(1, keepdim=True))
            self._receive_steepest(state)

    def _receive_steepest(self, state: XNormalizedState) -> None:
        if arrived := self._maximum.receive(state.gossip):
            state.steepest = arrived[0]
