"""Stochastic gradients of f and g over flat variables with a leading agent axis."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dsbo_node.data.rows import Rows
from dsbo_node.data.shards import Block, Shards
from dsbo_node.errors import SettingError
from dsbo_node.problems.calls import Caller
from dsbo_node.problems.problem import Problem, defines
from dsbo_node.problems.user_code import user_code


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


class Oracle:
    """x has shape (agents, p), and y and z (agents, q)."""

    def __init__(
        self,
        problem: Problem,
        caller: Caller,
        val: Shards,
        train: Shards,
        batch_size: int | None,
    ) -> None:
        self._problem, self._caller = problem, caller
        self._val, self._train, self._batch_size = val, train, batch_size
        self._closed_form = defines(problem, "upper_gradients") and defines(
            problem, "lower_gradients"
        )
        self.draws = 0
        self.calls = 0

    def draw(self) -> Batch:
        """The next batch."""
        self.draws += 1
        size = self._batch_size
        val, train = (
            [split.sample(self.draws, size)] if size else list(split.blocks())
            for split in (self._val, self._train)
        )
        return Batch(val, train, self.draws)

    def penalty_gradients(
        self, x: Tensor, theta: Tensor, alpha: float, batch: Batch
    ) -> tuple[Tensor, Tensor]:
        """The gradients of f(x, y) + α (g(x, y) − g(x, z)), for θ = (y, z) on axis 1.

        Returns δ, the gradient in x, and G = (∇y g(y) + ∇y f(y) / α, ∇y g(z)), shaped like θ.
        """
        self.calls += 3
        with user_code():
            if self._closed_form:
                f_x, f_y = self._closed("upper", x, theta[:, :1], batch.val)
                g_x, g_theta = self._closed("lower", x, theta, batch.train)
                g_theta[:, :1].add_(f_y, alpha=1 / alpha)
                return torch.add(f_x[:, 0], g_x[:, 0] - g_x[:, 1], alpha=alpha), g_theta
            with torch.enable_grad():
                x, y, z = (value.detach().requires_grad_() for value in (x, *theta.unbind(1)))
                gap = self._loss("lower", x, y, batch) - self._loss("lower", x, z, batch)
                total = self._loss("upper", x, y, batch) + alpha * gap
                delta, h_y, h_z = torch.autograd.grad(total, (x, y, z), materialize_grads=True)
            return delta, torch.stack([h_y.div_(alpha), h_z.div_(-alpha)], dim=1)

    def _loss(self, level: str, x: Tensor, y: Tensor, batch: Batch) -> Tensor:
        """Summed over agents, so that one backward pass gives each its own gradient."""
        loss: Callable[[Any, Any, Rows], Tensor] = getattr(self._problem, level)
        lower = level == "lower"
        sums = [
            self._caller(
                lambda x, y, rows: {level: scalar(loss(x, y, rows), level)},
                self._caller.x_views(xs, block.rows if lower else None),
                self._caller.y.views(ys),
                block,
                2 * batch.draw + lower,
            )[level].sum()
            for block, xs, ys in _by_block(batch.train if lower else batch.val, x, y)
        ]
        return sums[0] if len(sums) == 1 else torch.stack(sums).sum()

    def _closed(
        self, level: str, x: Tensor, points: Tensor, blocks: list[Block]
    ) -> tuple[Tensor, Tensor]:
        """Both gradients at each of several points y, which lie on axis 1."""
        gradients, caller = getattr(self._problem, f"{level}_gradients"), self._caller
        in_x, in_y = [], []
        for block, xs, ys in _by_block(blocks, x, points):
            views = caller.x_views(xs, block.rows if level == "lower" else None)
            at_x = {name: view.unsqueeze(1) for name, view in views.items()}
            dx, dy = gradients(at_x, caller.y.views(ys), block.tensors)
            for name in dx.keys() & caller.x.per_row:
                dx[name] = _scatter(dx[name], block.rows, caller.x.views(xs)[name].shape[1])
            in_x.append(caller.x.flatten(dx, like=ys))
            in_y.append(caller.y.flatten(dy, like=ys))
        return (in_x[0], in_y[0]) if len(blocks) == 1 else (torch.cat(in_x), torch.cat(in_y))


def _by_block(blocks: list[Block], x: Tensor, y: Tensor) -> Iterator[tuple[Block, Tensor, Tensor]]:
    if len(blocks) == 1:
        return iter([(blocks[0], x, y)])
    sizes = [len(block.rows) for block in blocks]
    return zip(blocks, x.split(sizes), y.split(sizes), strict=True)


def _scatter(values: Tensor, rows: Tensor, count: int) -> Tensor:
    """From (agents, points, batch, ...) to (agents, points, count, ...), adding repeated rows."""
    index = rows.view(len(rows), 1, -1, *[1] * (values.dim() - 3)).expand_as(values)
    spread = values.new_zeros(*values.shape[:2], count, *values.shape[3:])
    return spread.scatter_add_(2, index, values)
