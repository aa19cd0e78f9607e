"""Local steps under `privacy`: Nesterov's method at a fixed step, which measures nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dsbo_node.algorithms.base import Context, Ride
from dsbo_node.algorithms.parts.blocks import Block
from dsbo_node.algorithms.parts.convex_update import AVERAGING, BETA, STEP
from dsbo_node.algorithms.parts.curvature import PenaltyPoint
from dsbo_node.algorithms.parts.lower_update import Active, LocalStep, Shareable, move_towards
from dsbo_node.algorithms.parts.preconditioner import Preconditioner, read_stiffness
from dsbo_node.problems.oracle import Batch


@dataclass
class PrivateState:
    m: Tensor  # momentum, of steps rather than gradients
    mean_x: Tensor
    mean_z: Tensor


class PrivateUpdate:
    """As `ConvexUpdate`, for any model. P only shortens the steps of entries with a penalty."""

    correction, decay_power = 1.0, 1.0

    def __init__(self, context: Context, eta: float | None, connectivity: float) -> None:
        assert context.known_scales
        self._local_steps = context.known_scales.local_steps
        stable = connectivity * STEP / context.known_scales.curvature
        self._context, self._eta = context, eta or min(stable, context.known_scales.longest_step)

    def start(self, at: PenaltyPoint) -> tuple[PrivateState, int]:
        state = PrivateState(torch.zeros_like(at.theta), at.x.clone(), at.theta[:, 1].clone())
        return state, self._local_steps

    def begin_round(self, state: PrivateState, at: PenaltyPoint, local_steps: int) -> LocalStep:
        block = Block.from_layout(self._context.y_layout)
        stiffness = read_stiffness(self._context.oracle, block, at.x)
        precondition = Preconditioner(stiffness, self._eta)
        eta = at.x.new_tensor(self._eta)

        def step(
            gradient: Tensor, batch: Batch, c: Tensor, rate: float, steps_done: int, active: Active
        ) -> None:
            update = torch.addcmul(c, precondition(gradient), eta, out=gradient)
            update.lerp_(move_towards(state.m, update, 1 - BETA, active), BETA)
            at.theta.sub_(update if active is None else update * active[:, None, None], alpha=rate)
            state.mean_z.lerp_(at.theta[:, 1], AVERAGING / (steps_done + AVERAGING))
            state.mean_x.lerp_(at.x, AVERAGING / (steps_done + AVERAGING))

        return step

    def statistics(self, state: PrivateState) -> tuple[Sequence[Tensor], Sequence[Ride]]:
        return [], []

    def after_exchange(self, state: PrivateState, theta: Tensor, means: Sequence[Tensor]) -> None:
        pass

    def change_view(self, state: PrivateState, joined: Tensor) -> Shareable:
        state.m[joined] = 0
        return [state.mean_x], [state.mean_z], []

    def result(self, state: PrivateState, x: Tensor) -> tuple[Tensor, Tensor]:
        return state.mean_x, state.mean_z

    def steps(self, state: PrivateState) -> dict[str, float]:
        return {"eta_z": self._eta}
