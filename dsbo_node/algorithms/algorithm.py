"""The interface that every method is written against."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar, Literal, Protocol

from torch import Tensor

from dsbo_node.graph.spectrum import Spectrum
from dsbo_node.problems.oracle import Oracle
from dsbo_node.problems.space import Space

Reduction = Literal["sum", "max", "min"]


class State(SimpleNamespace):
    """All that a method carries from round to round: tensors and plain numbers, by name.

    Each tensor has the agent axis. Checkpoints save it whole.
    """


class Mixing(Protocol):
    def wait(self) -> list[Tensor]:
        """mix(a) = Σ_j w_ij a_j for each tensor sent, those like x first."""


class Mixer(Protocol):
    def send(
        self, channel: str, x: Sequence[Tensor] = (), y: Sequence[Tensor] = (), gain: float = 1.0
    ) -> Mixing:
        """Start one exchange with the neighbours, of tensors whose last axis is like x or like y.

        Local variables stay out of the message and come back unchanged. A `channel` always
        carries the same tensors. A `gain` below 1 mixes with I + gain (W − I).
        """

    def agree(self, values: Tensor, reduction: Reduction) -> Tensor:
        """Reduce the agent axis over all agents. Every agent gets the same bits."""


@dataclass(frozen=True)
class Context:
    oracle: Oracle
    mixer: Mixer
    x_space: Space
    y_space: Space
    agents: int
    spectrum: Spectrum
    horizon: int  # the rounds planned at the first start; schedules keep it when a run is extended
    compressed: bool


class Algorithm:
    """A decentralized bilevel method. Every tensor has a leading agent axis.

    A user's subclass lists its settings in `defaults`. The run file's `algorithm.params` replace
    them, and they become the attributes of `self.settings`.
    """

    defaults: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, context: Context, settings: Any) -> None:
        self.context, self.oracle, self.mixer = context, context.oracle, context.mixer
        self.settings = settings

    def start(self, x: Tensor, y: Tensor) -> State:
        """The state before round 1."""
        raise NotImplementedError

    def step(self, s: State, done: int) -> None:
        """Advance the state by one round, after `done` earlier ones."""
        raise NotImplementedError

    def result(self, s: State) -> tuple[Tensor, Tensor]:
        """x and the model, which estimates y*(x): what is evaluated and exported."""
        return s.x, s.y

    def hypergradient(self, s: State) -> Tensor | None:
        """Each agent's estimate of the hypergradient, if the method keeps one."""
        return None

    def steps(self, s: State) -> dict[str, float]:
        """The step sizes in force, to be printed and saved."""
        return {}

    def variables(self, s: State) -> dict[str, Tensor]:
        """The state under the names that a message about divergence should use."""
        return {name: value for name, value in vars(s).items() if isinstance(value, Tensor)}

    def culprit(self, s: State) -> str:
        """The setting to lower after a divergence."""
        return "the algorithm's step sizes"
