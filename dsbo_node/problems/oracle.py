"""Stochastic gradients of f and g over flat variables with a leading agent axis."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dsbo_node.data.rows import Rows
from dsbo_node.data.shards import Block, Shards
from dsbo_node.errors import SettingError
from dsbo_node.problems.anchors import Anchors
from dsbo_node.problems.batched_call import BatchedCall
from dsbo_node.problems.closed_form import ClosedForm, has_closed_form
from dsbo_node.problems.layout import VariableLayout
from dsbo_node.problems.linear import LinearProblem
from dsbo_node.problems.problem import Named, Problem, defines
from dsbo_node.problems.second_order import products, require_twice_differentiable
from dsbo_node.problems.user_code import user_code

Work = float | NDArray[np.float64]  # in first-order steps, of all agents or of each


@dataclass(frozen=True)
class Batch:
    """A validation batch ξ and a training batch ψ for every agent."""

    val: list[Block]
    train: list[Block]
    draw: int


def scalar(loss: Any, name: str) -> Tensor:
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        found = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
        raise SettingError(
            "problem", f"`{name}` returned {found}; return a scalar tensor, such as losses.mean()"
        )
    return loss.reshape(())


@dataclass
class OracleState:
    draws: int = 0  # the number of a batch decides its rows
    calls: int = 0


class Oracle:
    """A method's only way to the problem and its rows.

    x has shape (agents, p), and y and z (agents, q). Gradients come weighted by `weighting`.
    """

    def __init__(
        self,
        problem: Problem,
        call: BatchedCall,
        val: Shards,
        train: Shards,
        batch_rows: Mapping[str, int | None],
    ) -> None:
        self._problem, self._call = problem, call
        self._val, self._train, self._batch_rows = val, train, batch_rows
        # A user's closed forms are promised NumPy arrays, which cannot be sparse.
        has_arrays = train.tensors[0].is_cpu and (
            isinstance(problem, LinearProblem) or not train.is_sparse
        )
        self._closed_form = (
            ClosedForm(problem, call.x, call.y) if has_arrays and has_closed_form(problem) else None
        )
        self._augments = defines(problem, "augment_training_batch")
        self._weights: tuple[Tensor, float] | None = None
        self._upper_weights: Tensor | None = None
        self._twice_differentiable = False
        self._anchors: Anchors | None = None
        self.state = OracleState()
        self.on_work: Callable[[Work], None] = lambda steps: None
        self._active: Tensor | None = None

    def everything(self) -> Batch:
        """All rows, without using up a draw."""
        return Batch(list(self._val.blocks()), list(self._train.blocks()), 0)

    def weigh(self, weights: Tensor, heaviest: float) -> None:
        """Multiply each agent's f and g by its weight. `heaviest` is the largest at any agent."""
        self._weights = weights, heaviest

    def weigh_upper(self, weights: Tensor) -> None:
        """Multiply each agent's f by its weight, which is 0 where it has no validation rows."""
        self._upper_weights = weights

    def anchor(self, anchors: Anchors) -> None:
        """Add their terms to the gradients in x."""
        self._anchors = anchors

    @property
    def feature_count(self) -> int:
        """The width of a row's first tensor, or 0 unless that is a vector of floats."""
        features = self._train.example[0]
        return features.shape[1] if features.dim() == 2 and features.is_floating_point() else 0

    @property
    def samples_floats(self) -> bool:
        """Whether batches are samples, and their targets floats."""
        return any(self._batch_rows.values()) and self._train.example[-1].is_floating_point()

    def features(self, rows: int) -> Iterator[Tensor]:
        """That many training rows' first tensor, as `Block.tensors` has it. It uses no draw."""
        return (block.tensors[0] for block in self._train.sample(0, rows))

    def draw(self) -> Batch:
        """The next batch."""
        self.state.draws += 1
        val, train = (
            split.sample(self.state.draws, size) if size else list(split.blocks())
            for split, size in (
                (self._val, self._batch_rows.get("val")),
                (self._train, self._batch_rows.get("train")),
            )
        )
        if self._augments:
            train = [
                self._call.augmented(self._problem.augment_training_batch, b, self.state.draws)
                for b in train
            ]
        return Batch(val, train, self.state.draws)

    @contextmanager
    def only_for(self, active: Tensor | None) -> Iterator[None]:
        """Within it, `penalty_gradients` gives zeros, at no cost, to agents where this is 0."""
        self._active = active
        try:
            yield
        finally:
            self._active = None

    def penalty_gradients(
        self, x: Tensor, theta: Tensor, alpha: float, batch: Batch, spare: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The gradients of f(x, y) + α (g(x, y) − g(x, z)), for θ = (y, z) on axis 1.

        Returns δ, the gradient in x, and G = (∇y g(y) + ∇y f(y) / α, ∇y g(z)), shaped like θ.
        G may be written into `spare`, which saves a large model the fresh memory.
        """
        active = self._active
        if active is not None and not active.any():
            self._count(3)
            return torch.zeros_like(x), torch.zeros_like(theta) if spare is None else spare.zero_()
        with user_code():
            delta, g = self._own_penalty_gradients(x, theta, alpha, batch, spare)
        self._count(3)
        delta, g = self._pulled(self._weigh(delta, self._call.x), x), self._weigh(g, self._call.y)
        if active is None:
            return delta, g
        return delta * active[:, None], g.mul_(active[:, None, None])

    def _own_penalty_gradients(
        self, x: Tensor, theta: Tensor, alpha: float, batch: Batch, spare: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Before the agents' weights and the anchors' pull."""
        if self._closed_form:
            return self._closed_form.penalty_gradients(
                x, theta, alpha, batch.val, batch.train, self._upper_weights
            )
        return self._by_autograd(x, theta, alpha, batch, spare)

    def lower_gradient(self, x: Tensor, y: Tensor, batch: Batch) -> Tensor:
        """∇y g."""
        return self._gradients("lower", x, y, batch)[1]

    def lower_gradients(self, x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """∇x g and ∇y g."""
        return self._gradients("lower", x, y, batch)

    def upper_gradients(self, x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """∇x f and ∇y f."""
        f_x, f_y = self._gradients("upper", x, y, batch)
        if self._upper_weights is not None:
            f_x, f_y = f_x * self._upper_weights[:, None], f_y * self._upper_weights[:, None]
        return self._pulled(f_x, x), f_y

    def _pulled(self, in_x: Tensor, x: Tensor) -> Tensor:
        return self._anchors.pulled(in_x, x) if self._anchors else in_x

    def implicit_terms(
        self, x: Tensor, y: Tensor, z: Tensor, batch: Batch
    ) -> tuple[Tensor, Tensor, Tensor]:
        """∇y g, H z − ∇y f and ∇x f − J z, for H = ∇²yy g and J = ∇²xy g. No matrix is formed."""
        f_x, f_y = self.upper_gradients(x, y, batch)
        with user_code():
            if self._closed_form and self._closed_form.has_products:
                g_y, j_z, h_z = self._closed_form.products(x, y, z, batch.train)
            else:
                inputs, g_y = self._differentiable_gradient(x, y, batch)
                j_z, h_z = products(g_y, inputs, z)
        self._count(2)
        xs, ys = self._call.x, self._call.y
        return (
            self._weighed(g_y.detach(), ys),
            self._weighed(h_z, ys) - f_y,
            f_x - self._weighed(j_z, xs),
        )

    def lower_matrices(self, x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """∇y g, H of shape (agents, q, q) and J of shape (agents, p, q), at q products' cost."""
        with user_code():
            inputs, g_y = self._differentiable_gradient(x, y, batch)
            units = torch.eye(y.shape[1], device=y.device)
            cross, hessian = zip(
                *(products(g_y, inputs, unit.expand_as(y)) for unit in units), strict=True
            )
        self._count(1 + y.shape[1])
        found = (g_y.detach(), torch.stack(hessian, dim=2), torch.stack(cross, dim=2))
        g_y, hessians, crosses = (self._weighed(each, self._call.y) for each in found)
        return g_y, hessians, crosses

    def _gradients(self, level: str, x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        with user_code(), torch.enable_grad():
            if self._closed_form:
                blocks = batch.train if level == "lower" else batch.val
                in_x, in_y = self._closed_form.gradients(level, x, y, blocks)
            else:
                inputs = x.detach().requires_grad_(), y.detach().requires_grad_()
                total = self.losses(level, *inputs, batch).sum()
                in_x, in_y = torch.autograd.grad(total, inputs, materialize_grads=True)
        self._count(1)
        return self._weighed(in_x, self._call.x), self._weighed(in_y, self._call.y)

    @torch.enable_grad()
    def _differentiable_gradient(
        self, x: Tensor, y: Tensor, batch: Batch
    ) -> tuple[tuple[Tensor, Tensor], Tensor]:
        inputs = x.detach().requires_grad_(), y.detach().requires_grad_()
        total = self.losses("lower", *inputs, batch).sum()
        if not self._twice_differentiable:
            require_twice_differentiable(total, inputs[1])
            self._twice_differentiable = True
        return inputs, torch.autograd.grad(total, inputs[1], create_graph=True)[0]

    def stiffness(self, x: Tensor) -> Named:
        """See `Problem.stiffness`; here as it would be at the heaviest agent."""
        with user_code():
            found = self._problem.stiffness(self._call.x_views(x, None))
        if unknown := found.keys() - {entry.name for entry in self._call.y.entries}:
            raise SettingError(
                "problem",
                f"`stiffness` names '{min(unknown)}', which is not in y; use the names of y's "
                "tensors, or of its module's parameters",
            )
        return {name: v * self._weights[1] for name, v in found.items()} if self._weights else found

    def _by_autograd(
        self, x: Tensor, theta: Tensor, alpha: float, batch: Batch, spare: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """One loss after another, so that only one graph is alive at a time."""
        gradient = torch.empty_like(theta) if spare is None else spare
        (y, z), (in_y, in_z) = theta.unbind(1), gradient.unbind(1)
        delta = torch.zeros_like(x)
        upper = x.new_ones(len(x)) if self._upper_weights is None else self._upper_weights
        self._backward("upper", x, y, batch, upper, delta, in_y, Tensor.copy_)
        lower = x.new_full((len(x),), alpha)
        at_z = torch.zeros_like(x) if self._anchors else delta
        self._backward(
            "lower", x, z, batch, -lower, at_z, in_z, lambda to, new: torch.div(new, -alpha, out=to)
        )
        if self._anchors:  # `at_z` is −α ∇x g(z)
            delta.addcmul_(at_z, 1 - self._anchors.likelihood / alpha)
        self._backward(
            "lower", x, y, batch, lower, delta, in_y, lambda out, new: out.add_(new).div_(alpha)
        )
        return delta, gradient

    def _backward(
        self,
        level: str,
        x: Tensor,
        y: Tensor,
        batch: Batch,
        factors: Tensor,
        in_x: Tensor,
        in_y: Tensor,
        store: Callable[[Tensor, Tensor], object],
    ) -> None:
        """The gradients of each agent's factor times its loss. That in x is added to `in_x`."""
        for block in batch.train if level == "lower" else batch.val:
            own = block.agents
            # Each entry is a leaf, since a flat one would have its gradient joined in a new copy.
            leaves = {
                name: view.detach().requires_grad_()
                for name, view in self._call.y.views(y[own]).items()
            }
            with torch.enable_grad():
                at_x = x[own].detach().requires_grad_()
                losses = self._block_losses(level, at_x, leaves, block, batch.draw)
                # Given as `grad_outputs`, the factors would make torch import SymPy in each node.
                total = (losses * factors[own]).sum()
            inputs = at_x, *leaves.values()
            found = (
                torch.autograd.grad(total, inputs, materialize_grads=True)
                if total.requires_grad
                else tuple(map(torch.zeros_like, inputs))
            )
            in_x[own].add_(found[0])
            for out, new in zip(self._call.y.views(in_y[own]).values(), found[1:], strict=True):
                store(out, new)

    def _count(self, calls: int) -> None:
        """A device's step time is that of the three gradients of a first-order step."""
        self.state.calls += calls
        self.on_work(
            calls / 3 * (1 if self._active is None else self._active.double().cpu().numpy())
        )

    def _weighed(self, gradients: Tensor, layout: VariableLayout) -> Tensor:
        return self._weigh(gradients.clone(), layout) if self._weights else gradients

    def _weigh(self, gradients: Tensor, layout: VariableLayout) -> Tensor:
        """Local variables follow their own agent's gradient, however little the agent counts."""
        if not self._weights:
            return gradients
        gradients[..., : layout.shared].mul_(
            self._weights[0].view(-1, *[1] * (gradients.dim() - 1))
        )
        return gradients

    def losses(self, level: str, x: Tensor, y: Tensor, batch: Batch) -> Tensor:
        """Each agent's "upper" or "lower" loss, unweighted and differentiable."""
        parts = [
            self._block_losses(level, xs, self._call.y.views(ys), block, batch.draw)
            for block, xs, ys in _by_block(batch.train if level == "lower" else batch.val, x, y)
        ]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def _block_losses(self, level: str, x: Tensor, y: Named, block: Block, draw: int) -> Tensor:
        loss: Callable[[Any, Any, Rows], Tensor] = getattr(self._problem, level)
        lower = level == "lower"
        return self._call(
            lambda x, y, rows: {level: scalar(loss(x, y, self._call.form.batch(rows)), level)},
            self._call.x_views(x, block.rows if lower else None),
            y,
            block,
            2 * draw + lower,
        )[level]


def _by_block(blocks: list[Block], x: Tensor, y: Tensor) -> Iterator[tuple[Block, Tensor, Tensor]]:
    if len(blocks) == 1:
        return iter([(blocks[0], x, y)])
    sizes = [len(block.rows) for block in blocks]
    return zip(blocks, x.split(sizes), y.split(sizes), strict=True)
