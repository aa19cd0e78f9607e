"""An oracle gives an algorithm stochastic gradients of f and g, over flat variables."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.common.errors import RunError, SettingError
from dsbo_node.data.agent_data import Rows
from dsbo_node.data.row_stores import MultiAgentRowBlock
from dsbo_node.problems.oracles.per_agent_caller import PerAgentCaller
from dsbo_node.problems.priors import FlattenedPriors
from dsbo_node.problems.problem import NamedTensors, Problem
from dsbo_node.problems.user_code import user_code
from dsbo_node.problems.variable_layout import VariableLayout

# Work is measured in first-order steps. It is one number for all agents, or one for each.
Work = float | NDArray[np.float64]
GRADIENTS_IN_A_STEP = 3  # A first-order step differentiates f at y, and g at y and at z.


@dataclass(frozen=True)
class Batch:
    """A batch holds validation rows ξ and training rows ψ for every agent. `draw` numbers it."""

    val: list[MultiAgentRowBlock]
    train: list[MultiAgentRowBlock]
    draw: int


@dataclass
class OracleState:
    """This counts the batches drawn and the gradients taken. A batch's number decides its rows."""

    draws: int = 0
    calls: int = 0


@dataclass(frozen=True)
class ObjectiveWeights:
    """These say how much each held agent's losses count. None stands for 1 at every agent.

    Attributes:
        agents: The factor of each agent's f and g.
        heaviest: The largest such factor at any agent, held or not.
        upper: A further factor of each agent's f, which is 0 where it has no validation rows.
    """

    agents: Tensor | None = None
    heaviest: float = 1.0
    upper: Tensor | None = None


def require_scalar(loss: Any, name: str) -> Tensor:
    """Return what the problem's function `name` gave as a scalar, or refuse it."""
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        found = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
        raise SettingError(
            "problem", f"`{name}` returned {found}; return a scalar tensor, such as losses.mean()"
        )
    return loss.reshape(())


class Oracle(ABC):
    """An oracle is an algorithm's only way to the problem and its rows.

    x has the shape (agents, p), and y and z have the shape (agents, q). Gradients come weighted
    by `weighting`.

    Every oracle gives `penalty_gradients`. This class holds no rows, so it refuses the other ways
    of reading them, unless a subclass offers them as `NonPrivateOracle` does.

    Attributes:
        state: What a checkpoint stores of the oracle.
        on_work: It is told of all work that is done, for the simulator's clock.
        feature_count: The width of a row's first tensor, or 0 unless that is a vector of floats.
        samples_floats: Whether batches are samples of unclipped rows whose targets are floats.
    """

    def __init__(
        self,
        problem: Problem,
        call: PerAgentCaller,
        example: Rows,
        weights: ObjectiveWeights,
        priors: FlattenedPriors | None,
    ) -> None:
        self._problem = problem
        self._call = call
        self._weights = weights
        self._priors = priors
        self._active: Tensor | None = None
        self.state = OracleState()
        self.on_work: Callable[[Work], None] = lambda steps: None
        features = example[0]
        is_float_vector = features.dim() == 2 and features.is_floating_point()
        self.feature_count = features.shape[1] if is_float_vector else 0
        self.samples_floats = False

    @abstractmethod
    def draw(self) -> Batch:
        """Return the next batch."""

    def penalty_gradients(
        self, x: Tensor, theta: Tensor, alpha: float, batch: Batch, spare: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Differentiate f(x, y) + α (g(x, y) − g(x, z)), for θ = (y, z) on axis 1.

        The result is δ, the gradient in x, and G = (∇y g(y) + ∇y f(y) / α, ∇y g(z)), shaped like
        θ. G may be written into `spare`, which saves a large model the fresh memory.
        """
        active = self._active
        if active is not None and not active.any():
            self._count_calls(GRADIENTS_IN_A_STEP)
            return torch.zeros_like(x), torch.zeros_like(theta) if spare is None else spare.zero_()
        with user_code():
            delta, gradient = self._compute_penalty_gradients(x, theta, alpha, batch, spare)
        self._count_calls(GRADIENTS_IN_A_STEP)
        delta = self._add_prior_pull(self._weigh_in_place(delta, self._call.x), x)
        gradient = self._weigh_in_place(gradient, self._call.y)
        if active is None:
            return delta, gradient
        return delta * active[:, None], gradient.mul_(active[:, None, None])

    @abstractmethod
    def _compute_penalty_gradients(
        self, x: Tensor, theta: Tensor, alpha: float, batch: Batch, spare: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return δ and G, still without the agents' weights and the priors' pull."""

    @contextmanager
    def only_for(self, active: Tensor | None) -> Iterator[None]:
        """Let the agents where `active` is 0 leave out a step, which then costs them nothing.

        They get zeros from `penalty_gradients`, and must ignore what `network_gradient` gives them.
        """
        self._active = active
        try:
            yield
        finally:
            self._active = None

    def stiffness(self, x: Tensor) -> NamedTensors:
        """Return `Problem.stiffness` as it would be at the heaviest agent. It reads no rows."""
        with user_code():
            found = self._problem.stiffness(self._call.x_views(x, None))
        if unknown := found.keys() - {entry.name for entry in self._call.y.entries}:
            raise SettingError(
                "problem",
                f"`stiffness` names '{min(unknown)}', which is not in y; use the names of y's "
                "tensors, or of its module's parameters",
            )
        if self._weights.agents is None:
            return found
        return {name: values * self._weights.heaviest for name, values in found.items()}

    def penalty_hypergradient(self, x: Tensor, theta: Tensor, alpha: float) -> Tensor:
        """Return the part of δ that comes from `Problem.penalty`, with the priors' pull.

        It reads no rows.
        """
        penalty = torch.func.vmap(self._call.wrap_for_flat_vectors(self._problem.penalty))
        at_x = x.detach().requires_grad_()
        with user_code(), torch.enable_grad():
            gaps = penalty(at_x, theta[:, 0]) - penalty(at_x, theta[:, 1])
            (in_x,) = torch.autograd.grad(gaps.sum(), at_x)
        return self._add_prior_pull(self._weigh_in_place(in_x * alpha, self._call.x), x)

    @property
    def prior_pull(self) -> Tensor | None:
        """This is the curvature of the priors in each entry of x, if the problem has any."""
        return self._priors.pull if self._priors else None

    def features(self, rows: int, fewest_rows: int = 0) -> Iterator[Tensor]:
        """Yield the first tensor of so many training rows, block by block. It uses no draw.

        An agent that has under `fewest_rows` dense rows gives zeros.
        """
        raise self._refuse("features")

    def network_gradient(
        self,
        level: Literal["upper", "lower"],
        x: Tensor,
        y: Tensor,
        batch: Batch,
        noise: tuple[int, float],
    ) -> Tensor:
        """Return the gradient of a blended network's loss in its own entries of y, which are first.

        `noise` has the number of the network's inputs, and the deviation of the noise on them.
        """
        raise self._refuse("network_gradient")

    def lower_gradient(self, x: Tensor, y: Tensor, batch: Batch) -> Tensor:
        """Return ∇y g."""
        raise self._refuse("lower_gradient")

    def lower_gradients(self, x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return ∇x g and ∇y g."""
        raise self._refuse("lower_gradients")

    def upper_gradients(self, x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return ∇x f and ∇y f."""
        raise self._refuse("upper_gradients")

    def implicit_terms(
        self, x: Tensor, y: Tensor, z: Tensor, batch: Batch
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return ∇y g, H z − ∇y f and ∇x f − J z, without forming H = ∇²yy g or J = ∇²xy g."""
        raise self._refuse("implicit_terms")

    def lower_matrices(self, x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Return ∇y g, H as (agents, q, q) and J as (agents, p, q), at the cost of q products."""
        raise self._refuse("lower_matrices")

    def _refuse(self, method: str) -> RunError:
        return RunError(
            f"the algorithm has called `{method}`, which {type(self).__name__} does not offer; "
            "use `penalty_gradients`",
            public=True,
        )

    def _count_calls(self, calls: int) -> None:
        self.state.calls += calls
        steps = calls / GRADIENTS_IN_A_STEP
        if self._active is None:
            self.on_work(steps)
        else:
            self.on_work(steps * self._active.double().cpu().numpy())

    def _add_prior_pull(self, in_x: Tensor, x: Tensor) -> Tensor:
        return self._priors.add_pull(in_x, x) if self._priors else in_x

    def _weigh_in_place(self, gradients: Tensor, layout: VariableLayout) -> Tensor:
        """Multiply each agent's gradient in the shared variables by the agent's weight.

        Local variables follow their own agent's gradient, however little the agent counts.
        """
        weights = self._weights.agents
        if weights is not None:
            other_axes = [1] * (gradients.dim() - 1)
            gradients[..., : layout.shared].mul_(weights.view(-1, *other_axes))
        return gradients
