"""This is the interface that every algorithm is written against.

An algorithm gets gradients from an oracle and reaches other agents through a mixer. Every tensor
has a leading agent axis, which holds one agent on a node and all of them in the simulator, so the
same code runs on both.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, ClassVar, Generic, Literal, Protocol

import torch
from torch import Tensor
from typing_extensions import TypeVar

from dsbo_node.algorithms.parts.stragglers import Stragglers
from dsbo_node.algorithms.preset_step_parameters import PresetStepParameters
from dsbo_node.graph.array_types import BoolArray
from dsbo_node.graph.schedule import GraphSchedule
from dsbo_node.graph.spectrum import Spectrum
from dsbo_node.problems.models.tuned_model import StepHints
from dsbo_node.problems.oracles.base import Oracle
from dsbo_node.problems.variable_layout import VariableLayout
from dsbo_node.summaries.rows import RowCounts

Reduction = Literal["sum", "max", "min"]
S = TypeVar("S", default=Any)


class State(SimpleNamespace):
    """A state holds, by name, all that a user's method carries from round to round.

    Checkpoints save it whole. It may hold tensors, arrays, numbers and text, also inside lists,
    tuples, dicts and other states. The built-in methods use dataclasses instead, which are saved
    in the same way.
    """


@dataclass
class MaxGossip:
    """This is a maximum that spreads by one hop with each exchange, so that nobody waits for it.

    Attributes:
        values: The largest values that each agent has heard of, of shape (agents, size).
        hops_left: The exchanges until they have reached every agent, or −1 if it has stopped.
    """

    values: Tensor
    hops_left: int = -1

    @property
    def is_spreading(self) -> bool:
        return self.hops_left > 0

    @property
    def has_arrived(self) -> bool:
        """Whether all agents have the same values, unless an exchange was lost on the way."""
        return self.hops_left == 0

    def start(self, values: Tensor, hops: int) -> None:
        self.values = values
        self.hops_left = hops

    def stop(self) -> None:
        self.hops_left = -1


@dataclass(frozen=True)
class Pushed:
    """This marks a tensor in `Mixer.send` whose sum over the agents must be kept, like a tracker.

    On a directed graph it mixes with column-stochastic weights, and the rest with row-stochastic
    ones. Doubly stochastic weights are both, so there it changes nothing.
    """

    values: Tensor


Sent = Tensor | Pushed


def unwrap_pushed(sent: Sent) -> Tensor:
    return sent.values if isinstance(sent, Pushed) else sent


class PendingMix(Protocol):
    """This is an exchange that is under way."""

    def wait(self) -> list[Tensor]:
        """Return mix(a) = Σ_j w_ij a_j for each tensor sent, in the order x, y, means."""


class Mixer(Protocol):
    """A mixer is a method's only way to other agents.

    All agents must make the same calls in the same order.
    """

    def send(
        self,
        channel: str,
        x: Sequence[Sent] = (),
        y: Sequence[Sent] = (),
        gain: float = 1.0,
        *,
        means: Sequence[Sent] = (),
        maxima: Sequence[MaxGossip] = (),
        sitting_out: BoolArray | None = None,
    ) -> PendingMix:
        """Start one mix with the neighbours.

        Args:
            channel: A name for this kind of message, which always carries the same tensors.
            x: Tensors whose last axis is like that of x. Local variables stay out of the message
                and come back unchanged.
            y: The same for tensors that are like y.
            gain: A gain below 1 mixes with I + gain (W − I).
            means: Statistics of any shape, which are never compressed.
            maxima: Each of these spreads by one hop, in place, when the mix is waited for.
            sitting_out: The members whose edges carry nothing this time. It then counts as no hop.
        """

    def agree(self, values: Tensor, reduction: Reduction) -> Tensor:
        """Reduce the agent axis over all agents. Every agent gets the same bits."""


class ViewChangeStateAdapter(Protocol):
    """This helps a method to adapt its state after the members have changed.

    Both methods work in place, and leave local variables alone. An agent that joins has the
    tensors that it had when it left, or zeros if it has none.

    Attributes:
        joined: By agent, whether it did not take part in the last round.
        may_agree: Whether all members may stop for an agreement now. Where a large fleet changes
            in quick succession they do not, and `restore_means` does nothing. Within some rounds,
            the method then adapts once more, with an agreement and with nobody who joins.
    """

    joined: Tensor
    may_agree: bool

    def catch_up(
        self, x: Sequence[Tensor] = (), y: Sequence[Tensor] = (), means: Sequence[Tensor] = ()
    ) -> None:
        """Give the agents that join their neighbours' values. The arguments are as for `send`.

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
    """Reduce several tensors in one agreement, since each agreement crosses the graph twice."""
    if not tensors:
        return []
    flat = [tensor.reshape(len(tensor), tensor[0].numel()) for tensor in tensors]
    agreed = mixer.agree(torch.cat(flat, dim=1), reduction).split([part.shape[1] for part in flat])
    return [part.view(tensor.shape[1:]) for part, tensor in zip(agreed, tensors, strict=True)]


@dataclass(frozen=True)
class Context:
    """A context holds all that the engine gives a method to work with.

    Attributes:
        agents: The number of all agents, also of those in other processes.
        graph_schedule: The arcs and the weights of each mix.
        spectrum: The eigenvalues of one mix.
        horizon: The rounds planned at the first start. Schedules keep it when a run is extended.
        random: It is seeded anew for each round, so a repeated round repeats its draws.
        hops: So many exchanges carry a value to every agent, and an agreement takes as many.
        is_compressed: Whether the messages are compressed.
        is_lossy: Whether an exchange may be lost on some links.
        exchange_cost: The time of one mix, in first-order steps, by the link and device profiles.
        alpha: The α for a first-order method that is given none.
        pooling_alpha: The α at which y counts validation and training rows alike. It is None
            unless the validation rows are worth more than the training rows.
        stragglers: What slow devices leave out. It is None if all agents take all steps.
        preset_steps: What the method must assume where it may not measure the problem, or None.
        relative_mixing_rate: It is below 1 where an exchange carries only some of the entries.
        step_hints: What a built-in problem knows about its model.
        row_counts: The first members' rows, if the run file has a `data` section.
    """

    oracle: Oracle
    mixer: Mixer
    x_layout: VariableLayout
    y_layout: VariableLayout
    agents: int
    graph_schedule: GraphSchedule
    spectrum: Spectrum
    horizon: int
    random: torch.Generator
    hops: int
    is_compressed: bool
    is_lossy: bool
    exchange_cost: float
    alpha: float
    pooling_alpha: float | None
    stragglers: Stragglers | None
    preset_steps: PresetStepParameters | None = None
    relative_mixing_rate: float = 1.0
    step_hints: StepHints = field(default_factory=StepHints)
    row_counts: RowCounts = field(default_factory=RowCounts)

    @property
    def longest_step(self) -> float:
        """The limit of an automatic step of y and z, which is infinite unless it is known."""
        return self.preset_steps.longest_step if self.preset_steps else math.inf


class Algorithm(Generic[S]):
    """An algorithm is a decentralized bilevel method. S is the type of its state.

    Whatever changes from round to round belongs in the state, because a recovery builds the
    object afresh and calls `start` again.

    Attributes:
        defaults: A user's subclass lists its settings here. The run file's `algorithm.params`
            replace them, and they become the attributes of `self.settings`.
        pins_batch_norms: Whether BatchNorm keeps its first statistics under skew. Local steps
            would otherwise fit each site's own batch statistics, which no mean model has.
        common_state: The names in the state whose tensors have no agent axis, because they are
            alike at all agents. Only a method with `change_view` needs them.
    """

    defaults: ClassVar[Mapping[str, Any]] = {}
    pins_batch_norms: ClassVar[bool] = False
    common_state: ClassVar[tuple[str, ...]] = ()

    def __init__(self, context: Context, settings: Any) -> None:
        self.context = context
        self.oracle = context.oracle
        self.mixer = context.mixer
        self.settings = settings

    def start(self, x: Tensor, y: Tensor) -> S:
        """Return the state before round 1."""
        raise NotImplementedError

    def step(self, s: S, done: int) -> None:
        """Advance the state by one round, after `done` earlier ones."""
        raise NotImplementedError

    def change_view(self, s: S, change: ViewChangeStateAdapter) -> None:
        """Make the state right for other members. Without it, a method needs all its agents.

        It is called on a new object, whose context is the members', in place of `start`.
        """
        raise NotImplementedError

    def result(self, s: S) -> tuple[Tensor, Tensor]:
        """Return x and the model, which estimates y*(x). They are evaluated and exported."""
        named = vars(s)
        return named["x"], named["y"]

    def hypergradient(self, s: S) -> Tensor | None:
        """Return each agent's estimate of the hypergradient, if the method keeps one."""
        return None

    def steps(self, s: S) -> dict[str, float]:
        """Return the step sizes in force, which are printed and saved."""
        return {}

    def variables(self, s: S) -> dict[str, Tensor]:
        """Return the state's tensors under the names that a message about divergence should use."""
        return {name: value for name, value in vars(s).items() if isinstance(value, Tensor)}

    def culprit(self, s: S) -> str:
        """Name the setting that the user should lower after a divergence."""
        return "the algorithm's step sizes"


class AutoStepSizeAlgorithm(Algorithm[S]):
    """This is a method that can choose its own steps. Its runs are guarded against overfitting."""

    @property
    def is_automatic(self) -> bool:
        """Whether it does choose them in this run."""
        return True

    def hold_x(self, s: S, x: Tensor) -> None:
        """Put x back to these values, and keep it there for the rest of the run."""
        raise NotImplementedError

    def fits_validation_rows(self, s: S) -> bool:
        """Return whether the model has been trained on them too, so that their loss says little."""
        return False

    def is_in_last_fit(self, s: S) -> bool:
        """Return whether x is done with, and validation rows now train the model that it tuned."""
        return False
