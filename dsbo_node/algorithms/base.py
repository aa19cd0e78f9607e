"""The interface that every method is written against."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar, Generic, Literal, Protocol

import torch
from torch import Tensor
from typing_extensions import TypeVar

from dsbo_node.algorithms.known_scales import KnownScales
from dsbo_node.graph.schedule import GraphSchedule
from dsbo_node.graph.spectrum import Spectrum
from dsbo_node.problems.layout import VariableLayout
from dsbo_node.problems.oracle import Oracle

Reduction = Literal["sum", "max", "min"]
S = TypeVar("S", default=Any)


class State(SimpleNamespace):
    """All that a user's method carries from round to round, by name. Checkpoints save it whole.

    It may hold tensors, arrays, numbers and text, also inside lists, tuples, dicts and other
    states. The built-in methods use dataclasses instead, which are saved in the same way.
    """


@dataclass
class Ride:
    """A maximum that spreads with the exchanges, one hop in each, so that nobody waits for it."""

    values: Tensor  # (agents, size): the largest that each agent has heard of
    hops_left: int = -1  # below 0 while it is not under way

    @property
    def has_arrived(self) -> bool:
        """Unless an exchange was lost on the way, all agents now have the same values."""
        return self.hops_left == 0

    def set_out(self, values: Tensor, hops: int) -> None:
        self.values, self.hops_left = values, hops


@dataclass(frozen=True)
class Pushed:
    """Marks a tensor in `Mixer.send` whose sum over the agents must be kept, as a tracker's must.

    On a directed graph it mixes with column-stochastic weights, and the rest with row-stochastic
    ones. Doubly stochastic weights are both, so there it changes nothing.
    """

    values: Tensor


Sent = Tensor | Pushed


def unwrapped(sent: Sent) -> Tensor:
    return sent.values if isinstance(sent, Pushed) else sent


class Mixing(Protocol):
    """An exchange that is under way."""

    def wait(self) -> list[Tensor]:
        """mix(a) = Σ_j w_ij a_j for each tensor sent, in the order x, y, means."""


class Mixer(Protocol):
    """A method's only way to other agents. All must make the same calls in the same order."""

    def send(
        self,
        channel: str,
        x: Sequence[Sent] = (),
        y: Sequence[Sent] = (),
        gain: float = 1.0,
        *,
        means: Sequence[Sent] = (),
        rides: Sequence[Ride] = (),
    ) -> Mixing:
        """Start one mix with the neighbours, of tensors whose last axis is like x or like y.

        Local variables stay out of the message and come back unchanged. A `channel` always
        carries the same tensors. A `gain` below 1 mixes with I + gain (W − I).
        `means` are statistics of any shape, and are never compressed. Waiting moves `rides` on.
        """

    def agree(self, values: Tensor, reduction: Reduction) -> Tensor:
        """Reduce the agent axis over all agents. Every agent gets the same bits."""


class ViewChange(Protocol):
    """The members have changed. Both methods work in place, and leave local variables alone.

    An agent that joins has the tensors that it had when it left, or zeros if it has none.
    """

    joined: Tensor  # (agents,), true for those that did not take part in the last round

    def catch_up(
        self, x: Sequence[Tensor] = (), y: Sequence[Tensor] = (), means: Sequence[Tensor] = ()
    ) -> None:
        """Those that join take their neighbours' values. The arguments are as for `Mixer.send`.

        An agent that has nothing from before also gets the starting values of its local
        variables in each of `x` and `y`.
        """

    def restore_means(
        self,
        x: Sequence[tuple[Tensor, Tensor | float]] = (),
        y: Sequence[tuple[Tensor, Tensor | float]] = (),
    ) -> None:
        """Shift the first of each pair alike at all members, to the mean of the second."""


def agree_on_all(mixer: Mixer, tensors: Sequence[Tensor], reduction: Reduction) -> list[Tensor]:
    """Several tensors in one agreement, since each agreement crosses the graph twice."""
    if not tensors:
        return []
    flat = [tensor.reshape(len(tensor), tensor[0].numel()) for tensor in tensors]
    agreed = mixer.agree(torch.cat(flat, dim=1), reduction).split([part.shape[1] for part in flat])
    return [part.view(tensor.shape[1:]) for part, tensor in zip(agreed, tensors, strict=True)]


@dataclass(frozen=True)
class Context:
    """What the engine gives a method to work with."""

    oracle: Oracle
    mixer: Mixer
    x_layout: VariableLayout
    y_layout: VariableLayout
    agents: int
    graph_schedule: GraphSchedule  # the arcs and weights of each mix
    spectrum: Spectrum  # of one mix
    horizon: int  # the rounds planned at the first start; schedules keep it when a run is extended
    compressed: bool
    random: torch.Generator  # seeded anew for each round, so a repeated round repeats its draws
    hops: int  # enough for news to reach every agent; an agreement takes as many
    is_lossy: bool
    exchange_cost: float  # in first-order steps, by the link and device profiles
    alpha: float  # for a first-order method that is given none
    # Where validation rows are worth more than training rows: the α at which y counts them alike.
    pooling_alpha: float | None
    # (agents,): the share of a usual device's steps that each has time for. None if all take all.
    pace: Tensor | None
    known_scales: KnownScales | None = None  # None if the algorithm may measure the problem
    mixing_pace: float = 1.0  # below 1 where an exchange carries only some of a vector's entries


class Algorithm(Generic[S]):
    """A decentralized bilevel method. Every tensor has a leading agent axis.

    A user's subclass lists its settings in `defaults`. The run file's `algorithm.params` replace
    them, and they become the attributes of `self.settings`. Whatever changes from round to round
    belongs in the state, because a recovery builds the object afresh and calls `start` again.
    """

    defaults: ClassVar[Mapping[str, Any]] = {}
    # Local steps would fit each site's own batch statistics, which no mean model has.
    pins_batch_norms: ClassVar[bool] = False
    # For `change_view`: names in the state whose tensors are alike everywhere, with no agent axis.
    common_state: ClassVar[tuple[str, ...]] = ()

    def __init__(self, context: Context, settings: Any) -> None:
        self.context, self.oracle, self.mixer = context, context.oracle, context.mixer
        self.settings = settings

    def start(self, x: Tensor, y: Tensor) -> S:
        """The state before round 1."""
        raise NotImplementedError

    def step(self, s: S, done: int) -> None:
        """Advance the state by one round, after `done` earlier ones."""
        raise NotImplementedError

    def change_view(self, s: S, change: ViewChange) -> None:
        """Make the state right for other members. Without it, a method needs all its agents.

        It is called on a new object, whose context is the members', in place of `start`.
        """
        raise NotImplementedError

    def result(self, s: S) -> tuple[Tensor, Tensor]:
        """x and the model, which estimates y*(x): what is evaluated and exported."""
        named = vars(s)
        return named["x"], named["y"]

    def hypergradient(self, s: S) -> Tensor | None:
        """Each agent's estimate of the hypergradient, if the method keeps one."""
        return None

    def steps(self, s: S) -> dict[str, float]:
        """The step sizes in force, to be printed and saved."""
        return {}

    def variables(self, s: S) -> dict[str, Tensor]:
        """The state under the names that a message about divergence should use."""
        return {name: value for name, value in vars(s).items() if isinstance(value, Tensor)}

    def culprit(self, s: S) -> str:
        """The setting to lower after a divergence."""
        return "the algorithm's step sizes"


class AutomaticAlgorithm(Algorithm[S]):
    """A method that can choose its own steps. Its runs are then guarded against overfitting."""

    @property
    def is_automatic(self) -> bool:
        return True

    def hold_x(self, s: S, x: Tensor) -> None:
        """Put x back to these values, and keep it there for the rest of the run."""
        raise NotImplementedError

    def fits_validation_rows(self, s: S) -> bool:
        """Whether the model has been trained on them too, so that their loss says little."""
        return False
