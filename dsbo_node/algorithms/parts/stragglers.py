"""A slow device takes fewer local steps, and if even one takes too long, it sits rounds out.

It then takes part in every k-th round only, with the one step that it has computed meanwhile. In
the other rounds its edges carry nothing, as if they had lost the message, so nobody waits for it.
All of this follows from the devices' profiles and never from a clock, so both ends of an edge know.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dsbo_node.graph.array_types import BoolArray, FloatArray, IntArray


class RoundShares(NamedTuple):
    """These say who does how much in a round. None stands for all agents doing all of it.

    Attributes:
        steps: The local steps of each held agent.
        sitting_out: Which of all members neither step nor mix.
        longest_gap: The rounds since the last mix, on the edge for which that is longest.
    """

    steps: Tensor | None = None
    sitting_out: BoolArray | None = None
    longest_gap: float = 1.0


@dataclass(frozen=True)
class Stragglers:
    """This part shares out the work of a round, where some members are slower than the median one.

    Attributes:
        speeds: For each member, the share of the median device's steps that it has time for.
        held: The members that this process holds.
        exchange_cost: The time of one mix, in the median device's steps.
        allows_idle_edges: Whether the run can do without some edges in some rounds.
        very_slow: Only a device with at most this speed sits out.
        largest_share: None does if more than this share of the members is that slow. The rows of
            those that sit out take k times as long to have their full weight in the answer.
        tolerated_delay: A device takes part if it stretches its rounds by at most this factor.
        fewest_turns: A device takes part in at least about so many of a run's rounds.
    """

    speeds: FloatArray
    held: IntArray
    exchange_cost: float
    allows_idle_edges: bool
    very_slow: float = 1 / 5
    largest_share: float = 0.15
    tolerated_delay: float = 1.25
    fewest_turns: int = 8

    @cached_property
    def may_sit_out(self) -> BoolArray:
        """Which members nobody waits for. They also leave out the gradients of the start."""
        is_very_slow = self.speeds <= self.very_slow
        return is_very_slow & (self.allows_idle_edges and is_very_slow.mean() <= self.largest_share)

    def select_own(self, by_member: FloatArray | BoolArray, like: Tensor) -> Tensor:
        """Return the held agents' entries, with the type and the device of `like`."""
        return torch.from_numpy(by_member[self.held]).to(like)

    def share_out(self, local_steps: int, done: int, horizon: int, like: Tensor) -> RoundShares:
        steps = (self.select_own(self.speeds, like) * local_steps).round().clamp_min(1)
        periods = self._find_periods(local_steps, horizon)
        is_out = (done + 1) % periods != 0
        return RoundShares(
            steps=steps * self.select_own(~is_out, like),
            sitting_out=is_out if is_out.any() else None,
            longest_gap=float(periods[~is_out].max()),
        )

    def _find_periods(self, local_steps: int, horizon: int) -> FloatArray:
        """Return each member's k. These are powers of two, so that all meet in some rounds."""
        usual_round = local_steps + self.exchange_cost
        needed = (1 / self.speeds + self.exchange_cost) / usual_round / self.tolerated_delay
        longest = max(np.floor(np.log2(horizon / self.fewest_turns)), 0)
        return np.where(self.may_sit_out, 2 ** np.ceil(np.log2(needed)).clip(0, longest), 1)
