"""A slow device takes fewer local steps, and if even one takes too long, it sits rounds out.

It then takes part in every k-th round only, with the one step that it has computed meanwhile. In
the other rounds its edges carry nothing, as if they had lost the message, so nobody waits for it.
All of this follows from the devices' profiles and never from a clock, so both ends of an edge know.
"""

from dataclasses import dataclass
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
    """

    steps: Tensor | None = None
    sitting_out: BoolArray | None = None


@dataclass(frozen=True)
class Stragglers:
    """This part shares out the work of a round, where some members are slower than the median one.

    Attributes:
        speeds: For each member, the share of the median device's steps that it has time for.
        held: The members that this process holds.
        exchange_cost: The time of one mix, in the median device's steps.
        may_sit_out: Whether the run can do without some edges in some rounds.
        tolerated_delay: A device takes part if it stretches its rounds by at most this factor.
        fewest_turns: A device takes part in at least about so many of a run's rounds.
    """

    speeds: FloatArray
    held: IntArray
    exchange_cost: float
    may_sit_out: bool
    tolerated_delay: float = 1.25
    fewest_turns: int = 8

    def get_own_speeds(self, like: Tensor) -> Tensor:
        return like.new_tensor(self.speeds[self.held])

    def share_out(self, local_steps: int, done: int, horizon: int, like: Tensor) -> RoundShares:
        steps = (self.get_own_speeds(like) * local_steps).round().clamp_min(1)
        if not self.may_sit_out:
            return RoundShares(steps)
        is_out = (done + 1) % self._find_periods(local_steps, horizon) != 0
        if not is_out.any():
            return RoundShares(steps)
        return RoundShares(steps * ~torch.from_numpy(is_out[self.held]).to(like.device), is_out)

    def _find_periods(self, local_steps: int, horizon: int) -> FloatArray:
        """Return each member's k. These are powers of two, so that all meet in some rounds."""
        usual_round = local_steps + self.exchange_cost
        needed = (1 / self.speeds + self.exchange_cost) / usual_round / self.tolerated_delay
        longest = max(np.floor(np.log2(horizon / self.fewest_turns)), 0)
        return np.asarray(2 ** np.ceil(np.log2(needed)).clip(0, longest))
