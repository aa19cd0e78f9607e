"""How x moves under `dsgda-local`: by Adam, in units of each variable's scale."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dsbo_node.algorithms.base import Context
from dsbo_node.algorithms.parts.schedule import X_STEP, Schedule

LONGEST_STEP = 0.25  # of a shared variable's scale, in one round
BETA_SHARED, BETA_LOCAL = 0.5, 0.9
BETA_SQUARES_SHARED, BETA_SQUARES_LOCAL = 0.9, 0.99
BETA_TREND, MOST_HASTE = 0.8, 1.5  # an entry that keeps its direction goes 1 + 1.5 times as far
LOCAL_DELAY = 1 / 20  # of the run; before that, the model knows too little to judge a row


@dataclass
class UpperState:
    d: Tensor  # a moving average of δ
    v: Tensor  # tracks the agents' mean of d; for local entries it is d
    squares: Tensor  # a moving average of v²
    trend: Tensor  # a moving average of the shared entries' signs
    local_steps_done: int = 0


class UpperUpdate:
    """Shared entries move once a round, along the tracked mean of δ. Local ones at every step."""

    def __init__(self, context: Context, eta: float | None, connectivity: float) -> None:
        self._schedule, self._given_eta, self._connectivity = Schedule(context), eta, connectivity
        layout = context.x_layout
        self._shared, self._local = slice(0, layout.shared), slice(layout.shared, None)
        self._has_local = layout.shared < layout.size
        self._first_local_round = math.ceil(LOCAL_DELAY * context.horizon)

    def start(self, x: Tensor) -> UpperState:
        d, v, squares = (torch.zeros_like(x) for _ in range(3))
        return UpperState(d, v, squares, torch.zeros_like(x[:, self._shared]))

    def peak_step(self, local_steps: int) -> float:
        """For shared entries. The mean of H gradients is √H times surer than one."""
        usual = min(X_STEP * math.sqrt(local_steps), LONGEST_STEP) * self._connectivity
        return usual if self._given_eta is None else self._given_eta

    def local_step(self, state: UpperState, x: Tensor, delta: Tensor, done: int) -> None:
        """In place."""
        if not self._has_local or done < self._first_local_round:
            return
        part, state.local_steps_done = self._local, state.local_steps_done + 1
        state.v[:, part].lerp_(delta[:, part], 1 - BETA_LOCAL)
        eta = X_STEP if self._given_eta is None else self._given_eta
        self._descend(
            state,
            x,
            part,
            self._schedule.decay(done) * eta,
            BETA_SQUARES_LOCAL,
            state.local_steps_done,
        )

    def outgoing(self, state: UpperState, x: Tensor, mean_delta: Tensor) -> list[Tensor]:
        part = self._shared
        change = (mean_delta[:, part] - state.d[:, part]).mul_(1 - BETA_SHARED)
        state.d[:, part].add_(change)
        state.v[:, part].add_(change)
        return [x, state.v]

    def after_exchange(
        self, state: UpperState, x: Tensor, v: Tensor, done: int, local_steps: int
    ) -> Tensor:
        """Takes x and v mixed, and gives the new x."""
        x, state.v = x.clone(), v.clone()  # views would keep the whole message alive
        step = self._schedule.decay(done) * self.peak_step(local_steps)
        signs = state.v[:, self._shared].sign()
        haste = (state.trend * signs).clamp_min_(0).square_().mul_(MOST_HASTE).add_(1)
        state.trend.lerp_(signs, 1 - BETA_TREND)
        self._descend(state, x, self._shared, haste.mul_(step), BETA_SQUARES_SHARED, done + 1)
        return x

    def _descend(
        self,
        state: UpperState,
        x: Tensor,
        part: slice,
        step: Tensor | float,
        beta: float,
        count: int,
    ) -> None:
        v, squares = state.v[:, part], state.squares[:, part]
        squares.lerp_(v.square(), 1 - beta)
        direction = (v / squares.sqrt().add_(1e-13)).mul_(step)
        x[:, part].addcmul_(
            direction, self._schedule.scale[part], value=-math.sqrt(1 - beta**count)
        )
        x.copy_(self._schedule.clamp(x))
