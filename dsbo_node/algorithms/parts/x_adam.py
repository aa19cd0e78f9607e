"""`dsgda-local` moves x by Adam, along the agents' mean of the hypergradient estimate δ."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dsbo_node.algorithms.base import Context
from dsbo_node.algorithms.parts.averages import update_tracked_average
from dsbo_node.algorithms.parts.schedules import cosine_decay
from dsbo_node.algorithms.parts.transforms import (
    Active,
    chain,
    favour_means,
    moving_average,
    scale_by_rms,
)
from dsbo_node.algorithms.parts.x_scales_and_bounds import X_STEP, XScalesAndBounds


@dataclass
class XAdamState:
    """This state holds Adam's moments for x, and whether x is held."""

    d: Tensor  # This is a moving average of δ, for the shared entries.
    v: Tensor  # It tracks the agents' mean of d. For local entries it is a moving average of δ.
    squares: Tensor  # This is a moving average of v².
    trend: Tensor  # See `favour_means`.
    local_steps_done: int = 0
    is_held: bool = False


@dataclass
class XAdam:
    """This part moves the shared entries of x once a round, and the local ones at every step.

    Attributes:
        step_size: The run file's `eta_x`, or None for an automatic one.
        connectivity: The factor by which a graph that mixes badly shortens the shared steps.
        has_network: Whether y holds a network. A network's hypergradient sees only a few steps
            ahead and may mislead for long, so means get no boost and differences always move
            slowly.
        longest_step: The limit of a shared entry's automatic step, in units of its scale.
        shared_decays: Adam's two decays for the shared entries.
        local_decays: Adam's two decays for the local entries.
        local_delay: The share of the run for which local entries wait. Before that, the model
            knows too little to judge a row.
        prior_reach: One of the `StepHints.penalty_variables` takes whole steps only where δ is
            larger than its prior's pull at this distance. With few validation rows, whole steps
            would swing far around a shallow optimum.
    """

    context: Context
    step_size: float | None
    connectivity: float
    has_network: bool
    longest_step: float = 0.25
    shared_decays: tuple[float, float] = (0.5, 0.9)
    local_decays: tuple[float, float] = (0.9, 0.99)
    local_delay: float = 1 / 20
    prior_reach: float = 3.0

    def __post_init__(self) -> None:
        layout = self.context.x_layout
        self._space = XScalesAndBounds(layout)
        self._shared = slice(0, layout.shared)
        self._local = slice(layout.shared, None)
        self._epsilon = torch.full((layout.shared,), 1e-13, device=self._space.scale.device)
        penalty_variables = self.context.step_hints.penalty_variables
        self.is_penalty_entry = layout.fill_by_entry(lambda entry: entry.name in penalty_variables)
        if (pull := self.context.oracle.prior_pull) is not None:
            self._epsilon += (self.prior_reach * pull * self.is_penalty_entry)[self._shared]
        self._shared_tensors = [
            span
            for entry, (_, span, _) in zip(layout.entries, layout.spans, strict=True)
            if not entry.local and isinstance(entry.variable.value, Tensor)
            if entry.name not in penalty_variables
        ]

    def start(self, x: Tensor) -> XAdamState:
        return XAdamState(
            d=torch.zeros_like(x),
            v=torch.zeros_like(x),
            squares=torch.zeros_like(x),
            trend=x.new_zeros(len(x), len(self._shared_tensors)),
        )

    def peak_step(self, state: XAdamState, local_steps: int) -> float:
        """Return the shared entries' step. The mean of H gradients is √H times surer than one."""
        if state.is_held:
            return 0.0
        if self.step_size is not None:
            return self.step_size
        return min(X_STEP * math.sqrt(local_steps), self.longest_step) * self.connectivity

    def move_local_entries(
        self, state: XAdamState, x: Tensor, delta: Tensor, done: int, active: Active
    ) -> None:
        """Take one step of the local entries of x, in place."""
        horizon, local = self.context.horizon, self._local
        if not self.context.x_layout.has_local or state.is_held:
            return
        if done < self.local_delay * horizon:
            return
        state.local_steps_done += 1
        first_decay, second_decay = self.local_decays
        adam = chain(
            moving_average(state.v[:, local], decay=first_decay, active=active),
            scale_by_rms(state.squares[:, local], state.local_steps_done, decay=second_decay),
        )
        direction = adam(delta[:, local])
        if active is not None:
            direction.mul_(active[:, None])
        peak = X_STEP if self.step_size is None else self.step_size
        self._space.descend(x, direction, cosine_decay(done, horizon) * peak, local)

    def track(self, state: XAdamState, mean_delta: Tensor) -> None:
        """Add a round's mean δ to the tracker v, which must then be mixed."""
        shared = self._shared
        update_tracked_average(
            state.v[:, shared], state.d[:, shared], mean_delta[:, shared], self.shared_decays[0]
        )

    def move_shared_entries(
        self, state: XAdamState, x: Tensor, done: int, local_steps: int
    ) -> None:
        """Take the round's step of the shared entries of x, in place, after x and v were mixed."""
        shared = self._shared
        if self.has_network:
            favour = favour_means(state.trend, self._shared_tensors, boost=0.0, few_entries=0)
        else:
            favour = favour_means(state.trend, self._shared_tensors)
        rms = scale_by_rms(
            state.squares[:, shared], done + 1, decay=self.shared_decays[1], epsilon=self._epsilon
        )
        direction = chain(rms, favour)(state.v[:, shared])
        step_size = cosine_decay(done, self.context.horizon) * self.peak_step(state, local_steps)
        self._space.descend(x, direction, step_size, shared)

    def shared_statistics(self, state: XAdamState) -> list[Tensor]:
        """Return views of the statistics that are about the same at all agents."""
        return [state.v[:, self._shared], state.squares[:, self._shared], state.trend]
