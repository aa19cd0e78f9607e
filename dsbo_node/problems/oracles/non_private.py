"""The exact oracle differentiates a problem's losses on minibatches, without clipping or noise."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import torch
from torch import Tensor

from dsbo_node.common.devices import to_device_non_blocking
from dsbo_node.data.agent_data import Rows
from dsbo_node.data.row_stores import MultiAgentRowBlock
from dsbo_node.data.stacked_split import StackedSplit
from dsbo_node.problems.builtin.linear_problem import LinearProblem
from dsbo_node.problems.builtin.weight_decay_tuning import WeightDecayTuning
from dsbo_node.problems.models.blended_network import BlendedVariable, draw_normal
from dsbo_node.problems.oracles.base import Batch, ObjectiveWeights, Oracle, require_scalar
from dsbo_node.problems.oracles.closed_form import ClosedFormGradientAdapter, has_closed_form
from dsbo_node.problems.oracles.per_agent_caller import PerAgentCaller
from dsbo_node.problems.oracles.second_order import (
    differentiate_along,
    require_twice_differentiable,
)
from dsbo_node.problems.priors import FlattenedPriors
from dsbo_node.problems.problem import NamedTensors, Problem, defines
from dsbo_node.problems.user_code import user_code
from dsbo_node.problems.variable_layout import VariableLayout


class NonPrivateOracle(Oracle):
    """This oracle offers every method. It uses a problem's closed forms, or else autograd.

    `batch_rows` has the sizes of the "train" and "val" batches, where None stands for all rows.
    """

    def __init__(
        self,
        *,
        problem: Problem,
        call: PerAgentCaller,
        val: StackedSplit,
        train: StackedSplit,
        batch_rows: Mapping[str, int | None],
        weights: ObjectiveWeights,
        priors: FlattenedPriors | None,
    ) -> None:
        super().__init__(problem, call, train.example, weights, priors)
        self._val = val
        self._train = train
        self._batch_rows = batch_rows
        self.samples_floats = any(batch_rows.values()) and train.example[-1].is_floating_point()
        # A user's closed forms are promised NumPy arrays, which cannot be sparse.
        takes_rows = isinstance(problem, LinearProblem) or not train.is_sparse
        self._closed_form = None
        if train.tensors[0].is_cpu and takes_rows and has_closed_form(problem):
            self._closed_form = ClosedFormGradientAdapter(problem, call.x, call.y)
        self._augments = defines(problem, "augment_training_batch")
        self._is_known_twice_differentiable = False

    def draw(self) -> Batch:
        self.state.draws += 1
        draw = self.state.draws
        val = _sample(self._val, draw, self._batch_rows["val"])
        train = _sample(self._train, draw, self._batch_rows["train"])
        if self._augments:
            augment = self._problem.augment_training_batch
            train = [self._call.augment_block(augment, block, draw) for block in train]
        return Batch(val, train, draw)

    def everything(self) -> Batch:
        """Return a batch of all rows, without using up a draw."""
        return Batch(list(self._val.blocks()), list(self._train.blocks()), 0)

    def features(self, rows: int, fewest_rows: int = 0) -> Iterator[Tensor]:
        for block in self._train.sample(0, rows):
            features = block.tensors[0]
            has_enough = self._train.counts[block.agents] >= fewest_rows
            if not has_enough.all():
                features = features * features.new_tensor(has_enough)[:, None, None]
            yield features

    def losses(self, level: str, x: Tensor, y: Tensor, batch: Batch) -> Tensor:
        """Return each agent's "upper" or "lower" loss, unweighted and differentiable."""
        parts = [
            self._compute_block_losses(level, own_x, self._call.y.views(own_y), block, batch.draw)
            for block, own_x, own_y in _split_by_block(_select_blocks(batch, level), x, y)
        ]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def lower_gradient(self, x: Tensor, y: Tensor, batch: Batch) -> Tensor:
        return self._compute_gradients("lower", x, y, batch)[1]

    def lower_gradients(self, x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        return self._compute_gradients("lower", x, y, batch)

    def upper_gradients(self, x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        f_x, f_y = self._compute_gradients("upper", x, y, batch)
        if self._weights.upper is not None:
            f_x = f_x * self._weights.upper[:, None]
            f_y = f_y * self._weights.upper[:, None]
        return self._add_prior_pull(f_x, x), f_y

    def network_gradient(
        self,
        level: Literal["upper", "lower"],
        x: Tensor,
        y: Tensor,
        batch: Batch,
        noise: tuple[int, float],
    ) -> Tensor:
        problem, layout = self._problem, self._call.y
        assert isinstance(problem, WeightDecayTuning)
        names = [e.name for e in layout.entries if isinstance(e.variable, BlendedVariable)]
        input_count, deviation = noise
        self._count_calls(1)
        if self._active is not None and not self._active.any():
            size = sum(span.stop - span.start for name, span, _ in layout.spans if name in names)
            return y.new_zeros(len(y), size)

        def compute_loss(x: Any, y: Any, rows: Rows) -> NamedTensors:
            return {level: problem.network_loss(x, y, rows, level, drawn)}

        parts = []
        for block in _select_blocks(batch, level):
            drawn = draw_normal(batch.draw, block.rows.shape[1], input_count)
            drawn = deviation * to_device_non_blocking(drawn.to(y.dtype), y.device)
            views = layout.views(y[block.agents])
            leaves = [views[name].requires_grad_() for name in names]
            x_views = self._call.x_views(x[block.agents], None)
            with torch.enable_grad():
                total = self._call(compute_loss, x_views, views, block, batch.draw)[level].sum()
            found = torch.autograd.grad(total, leaves, materialize_grads=True)
            parts.append(torch.cat([each.reshape(len(each), -1) for each in found], dim=1))
        gradient = torch.cat(parts)
        if level == "upper" and self._weights.upper is not None:
            gradient.mul_(self._weights.upper[:, None])
        return self._weigh_in_place(gradient, layout)

    def implicit_terms(
        self, x: Tensor, y: Tensor, z: Tensor, batch: Batch
    ) -> tuple[Tensor, Tensor, Tensor]:
        f_x, f_y = self.upper_gradients(x, y, batch)
        with user_code():
            if self._closed_form and self._closed_form.has_products:
                g_y, j_z, h_z = self._closed_form.products(x, y, z, batch.train)
            else:
                inputs, g_y = self._compute_differentiable_gradient(x, y, batch)
                j_z, h_z = differentiate_along(g_y, inputs, z)
        self._count_calls(2)
        return (
            self._weigh(g_y.detach(), self._call.y),
            self._weigh(h_z, self._call.y) - f_y,
            f_x - self._weigh(j_z, self._call.x),
        )

    def lower_matrices(self, x: Tensor, y: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        cross_columns = []
        hessian_columns = []
        with user_code():
            inputs, g_y = self._compute_differentiable_gradient(x, y, batch)
            for unit in torch.eye(y.shape[1], device=y.device):
                cross_column, hessian_column = differentiate_along(g_y, inputs, unit.expand_as(y))
                cross_columns.append(cross_column)
                hessian_columns.append(hessian_column)
        self._count_calls(1 + y.shape[1])
        return (
            self._weigh(g_y.detach(), self._call.y),
            self._weigh(torch.stack(hessian_columns, dim=2), self._call.y),
            self._weigh(torch.stack(cross_columns, dim=2), self._call.y),
        )

    def _compute_penalty_gradients(
        self, x: Tensor, theta: Tensor, alpha: float, batch: Batch, spare: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        if self._closed_form:
            return self._closed_form.penalty_gradients(
                x, theta, alpha, val=batch.val, train=batch.train, upper_weights=self._weights.upper
            )
        return self._backpropagate_penalty(x, theta, alpha, batch, spare)

    def _backpropagate_penalty(
        self, x: Tensor, theta: Tensor, alpha: float, batch: Batch, spare: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Differentiate one loss after another, so that only one graph is alive at a time."""
        gradient = torch.empty_like(theta) if spare is None else spare
        y, z = theta.unbind(1)
        in_y, in_z = gradient.unbind(1)
        delta = torch.zeros_like(x)

        def store_for_z(out: Tensor, new: Tensor) -> None:
            torch.div(new, -alpha, out=out)

        def add_for_y(out: Tensor, new: Tensor) -> None:
            out.add_(new).div_(alpha)

        upper = x.new_ones(len(x)) if self._weights.upper is None else self._weights.upper
        self._backpropagate("upper", x, y, batch, upper, delta, in_y, store=Tensor.copy_)

        lower = x.new_full((len(x),), alpha)
        in_x_at_z = torch.zeros_like(x) if self._priors else delta  # This gets −α ∇x g(z).
        self._backpropagate("lower", x, z, batch, -lower, in_x_at_z, in_z, store=store_for_z)
        if self._priors:
            delta.addcmul_(in_x_at_z, 1 - self._priors.likelihood / alpha)

        self._backpropagate("lower", x, y, batch, lower, delta, in_y, store=add_for_y)
        return delta, gradient

    def _backpropagate(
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
        """Differentiate each agent's factor times its loss.

        The gradient in x is added to `in_x`. `store` puts each part of that in y into `in_y`.
        """
        for block in _select_blocks(batch, level):
            agents = block.agents
            # Each entry is a leaf, since a flat one would have its gradient joined in a new copy.
            leaves = {
                name: view.detach().requires_grad_()
                for name, view in self._call.y.views(y[agents]).items()
            }
            with torch.enable_grad():
                at_x = x[agents].detach().requires_grad_()
                losses = self._compute_block_losses(level, at_x, leaves, block, batch.draw)
                # Given as `grad_outputs`, the factors would make torch import SymPy in each node.
                total = (losses * factors[agents]).sum()
            inputs = (at_x, *leaves.values())
            if total.requires_grad:
                found = torch.autograd.grad(total, inputs, materialize_grads=True)
            else:
                found = tuple(torch.zeros_like(each) for each in inputs)
            in_x[agents].add_(found[0])
            for out, new in zip(self._call.y.views(in_y[agents]).values(), found[1:], strict=True):
                store(out, new)

    def _compute_gradients(
        self, level: str, x: Tensor, y: Tensor, batch: Batch
    ) -> tuple[Tensor, Tensor]:
        with user_code(), torch.enable_grad():
            if self._closed_form:
                in_x, in_y = self._closed_form.gradients(level, x, y, _select_blocks(batch, level))
            else:
                inputs = (x.detach().requires_grad_(), y.detach().requires_grad_())
                total = self.losses(level, *inputs, batch).sum()
                in_x, in_y = torch.autograd.grad(total, inputs, materialize_grads=True)
        self._count_calls(1)
        return self._weigh(in_x, self._call.x), self._weigh(in_y, self._call.y)

    @torch.enable_grad()
    def _compute_differentiable_gradient(
        self, x: Tensor, y: Tensor, batch: Batch
    ) -> tuple[tuple[Tensor, Tensor], Tensor]:
        """Return leaves for x and y, and ∇y g with the graph that leads from them."""
        inputs = (x.detach().requires_grad_(), y.detach().requires_grad_())
        total = self.losses("lower", *inputs, batch).sum()
        if not self._is_known_twice_differentiable:
            require_twice_differentiable(total, inputs[1])
            self._is_known_twice_differentiable = True
        return inputs, torch.autograd.grad(total, inputs[1], create_graph=True)[0]

    def _compute_block_losses(
        self, level: str, x: Tensor, y: NamedTensors, block: MultiAgentRowBlock, draw: int
    ) -> Tensor:
        compute_loss: Callable[[Any, Any, Rows], Tensor] = getattr(self._problem, level)

        def compute_named_loss(x: Any, y: Any, rows: Rows) -> NamedTensors:
            return {level: require_scalar(compute_loss(x, y, self._call.form.batch(rows)), level)}

        is_lower = level == "lower"
        x_views = self._call.x_views(x, block.rows if is_lower else None)
        # The two levels of a draw get different random numbers, such as dropout's.
        random_number = 2 * draw + 1 if is_lower else 2 * draw
        return self._call(compute_named_loss, x_views, y, block, random_number)[level]

    def _weigh(self, gradients: Tensor, layout: VariableLayout) -> Tensor:
        """Return weighted gradients, and leave the given ones as they are."""
        if self._weights.agents is None:
            return gradients
        return self._weigh_in_place(gradients.clone(), layout)


def _sample(split: StackedSplit, draw: int, size: int | None) -> list[MultiAgentRowBlock]:
    if not size:
        return list(split.blocks())
    blocks = split.sample(draw, size)
    split.prefetch(draw + 1, size)
    return blocks


def _select_blocks(batch: Batch, level: str) -> list[MultiAgentRowBlock]:
    return batch.train if level == "lower" else batch.val


def _split_by_block(
    blocks: list[MultiAgentRowBlock], x: Tensor, y: Tensor
) -> Iterator[tuple[MultiAgentRowBlock, Tensor, Tensor]]:
    """Yield each block with the rows of x and y that belong to its agents."""
    if len(blocks) == 1:
        return iter([(blocks[0], x, y)])
    sizes = [len(block.rows) for block in blocks]
    return zip(blocks, x.split(sizes), y.split(sizes), strict=True)
