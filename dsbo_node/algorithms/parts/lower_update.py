"""What `dsgda-local` needs of a rule for the local steps of θ = (y, z)."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from torch import Tensor

from dsbo_node.algorithms.base import Ride
from dsbo_node.algorithms.parts.curvature import PenaltyPoint
from dsbo_node.problems.oracle import Batch

S = TypeVar("S")

# Moves θ in place. It gets G, which it may overwrite, G's batch, c, the rate and the steps so far.
LocalStep = Callable[[Tensor, Batch, Tensor, float, int], None]


class LowerUpdate(Protocol[S]):
    """It makes agreements only at the start. Whatever agents share later rides on exchanges."""

    correction: float  # γ
    decay_power: float  # of the cosine schedule

    def start(self, at: PenaltyPoint) -> tuple[S, int]:
        """The state, and the local steps that suit this run. All agents get the same number."""

    def begin_round(self, state: S, at: PenaltyPoint, local_steps: int) -> LocalStep: ...

    def statistics(self, state: S) -> tuple[Sequence[Tensor], Sequence[Ride]]:
        """What goes with the exchange: tensors to be mixed, and maxima to be spread."""

    def after_exchange(self, state: S, theta: Tensor, means: Sequence[Tensor]) -> None: ...

    def result(self, state: S, x: Tensor) -> tuple[Tensor, Tensor]: ...

    def steps(self, state: S) -> dict[str, float]: ...


def stretched(usual: float, most: float, exchange_cost: float) -> int:
    """Local steps are nearly free until they take as long as the exchange, which costs so many."""
    return round(min(max(usual, exchange_cost), most))
