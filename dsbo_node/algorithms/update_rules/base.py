"""This is the interface between `dsgda-local` and the update rule of each block of y.

In a round, the method calls `UpdateRule.begin_round`. At each local step it evaluates the gradient
once, lets every block's `RoundUpdater` observe it, and only then lets each move its block. After
the exchange it calls `RoundUpdater.finish`.

A rule makes agreements only at the start and at a change of members. Whatever else the agents
must share travels with the round's exchange.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from torch import Tensor

from dsbo_node.algorithms.base import MaxGossip, ViewChangeStateAdapter
from dsbo_node.algorithms.parts.parameter_groups import ParameterGroup
from dsbo_node.algorithms.parts.power_iteration import GradientSample, PenaltyPoint
from dsbo_node.algorithms.parts.transforms import Active

S = TypeVar("S")


@dataclass(frozen=True)
class RoundTensors:
    """These are the tensors of a round. They span all of y, and a rule changes only its block."""

    point: PenaltyPoint
    drift_correction: Tensor  # c, which is shaped like θ.
    model: Tensor  # The method's estimate of y*(x), which is shaped like y.
    local_steps: int
    done: int = 0  # The earlier rounds.
    graph_correction: float = 1.0  # The factor by which the graph lowers a `correction_gain`.


@dataclass(frozen=True)
class LocalStep:
    """This describes one local step."""

    sample: GradientSample
    steps_done: int  # The earlier local steps of the whole run.
    rate: float  # The schedule's factor r.
    active: Active
    warm_up: float = 1.0  # The part of r that only the run's first steps have.


class RoundUpdater:
    """This is an update rule at work during one round."""

    def observe(self, step: LocalStep) -> None:
        """Learn from a gradient, while θ is still where the gradient was taken."""

    def apply(self, step: LocalStep) -> None:
        """Move the block of θ by −r (update(G) + c). It may overwrite the block's gradient."""
        raise NotImplementedError

    def means(self) -> list[Tensor]:
        """Return the statistics that the round's exchange is to mix."""
        return []

    def maxima(self) -> list[MaxGossip]:
        """Return the maxima that the round's exchange is to spread."""
        return []

    def finish(self, means: Sequence[Tensor]) -> None:
        """End the round, after θ was mixed. `means` are this rule's statistics, mixed."""


class UpdateRule(Protocol[S]):
    """A rule turns the gradients of its block into steps. S is the type of its state.

    Attributes:
        correction_gain: γ, the share of the observed drift that the correction c takes up.
        decay_power: The power of the cosine on which the rate should fall.
        is_averaged: Whether the block's model is the running average of its steps. If it is not,
            the rule itself writes the block of `RoundTensors.model`.
    """

    block: ParameterGroup
    correction_gain: float
    decay_power: float
    is_averaged: bool

    def start(self, at: PenaltyPoint) -> tuple[S, int]:
        """Return the state, and the number of local steps that suits it, alike at all agents."""

    def begin_round(self, state: S, round_: RoundTensors) -> RoundUpdater: ...

    def change_view(self, state: S, change: ViewChangeStateAdapter) -> list[Tensor]:
        """Adapt to new members, and return the statistics that they take from their neighbours."""

    def steps(self, state: S) -> dict[str, float]:
        """Return the step sizes in force."""


def stretch_local_steps(usual: float, exchange_cost: float, *, most: float = 2.0) -> int:
    """Return the local steps of a round whose exchange takes as long as `exchange_cost` of them.

    More steps than the `usual` number are nearly free until they take as long as the exchange.
    They are limited to `most` times that number.
    """
    return round(min(max(usual, exchange_cost), most * usual))
