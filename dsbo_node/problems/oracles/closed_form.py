"""This module runs a problem's closed-form gradients in place of autograd.

Closed forms work in NumPy, because a small model's gradient takes some fifty tiny operations, and
each costs several times as much to dispatch in torch.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from dsbo_node.common.errors import SettingError
from dsbo_node.data.row_stores import MultiAgentRowBlock
from dsbo_node.problems.problem import Array, ArrayRows, NamedArrays, Problem, defines
from dsbo_node.problems.variable_layout import VariableLayout

GradientFormula = Callable[[NamedArrays, NamedArrays, ArrayRows], tuple[NamedArrays, NamedArrays]]


def has_closed_form(problem: Problem) -> bool:
    return defines(problem, "upper_gradients") and defines(problem, "lower_gradients")


class ClosedFormGradientAdapter:
    """This turns flat vectors into the named arrays that a problem's formulas take, and back.

    NumPy's warnings are switched off, because the engine explains values that are not finite.
    """

    def __init__(self, problem: Problem, x: VariableLayout, y: VariableLayout) -> None:
        self._problem = problem
        self._x = x
        self._y = y
        self.has_products = defines(problem, "lower_products") and not x.per_row

    @np.errstate(all="ignore")
    def penalty_gradients(
        self,
        x: Tensor,
        theta: Tensor,
        alpha: float,
        *,
        val: list[MultiAgentRowBlock],
        train: list[MultiAgentRowBlock],
        upper_weights: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """Return δ and G, as `Oracle.penalty_gradients` defines them."""
        problem = self._problem
        flat_x = x.numpy()
        points = theta.numpy()
        f_x, f_y = self._apply(problem.upper_gradients, flat_x, points[:, :1], val, is_lower=False)
        g_x, g_theta = self._apply(problem.lower_gradients, flat_x, points, train, is_lower=True)
        # A formula may return its argument: the gradient of ½‖y‖² is y itself.
        if np.may_share_memory(g_theta, points):
            g_theta = g_theta.copy()
        if upper_weights is not None:
            factors = upper_weights.numpy()[:, None, None]
            f_x = f_x * factors
            f_y = f_y * factors
        g_theta[:, :1] += f_y / alpha
        delta = f_x[:, 0] + alpha * (g_x[:, 0] - g_x[:, 1])
        return torch.from_numpy(delta), torch.from_numpy(g_theta)

    @np.errstate(all="ignore")
    def gradients(
        self, level: str, x: Tensor, y: Tensor, blocks: list[MultiAgentRowBlock]
    ) -> tuple[Tensor, Tensor]:
        """Return the gradients in x and in y of the "upper" or the "lower" loss."""
        is_lower = level == "lower"
        formula = self._problem.lower_gradients if is_lower else self._problem.upper_gradients
        in_x, in_y = self._apply(formula, x.numpy(), y.numpy()[:, None], blocks, is_lower)
        return torch.tensor(in_x[:, 0]), torch.tensor(in_y[:, 0])

    @np.errstate(all="ignore")
    def products(
        self, x: Tensor, y: Tensor, z: Tensor, blocks: list[MultiAgentRowBlock]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return ∇y g, J z and H z, where J = ∇²xy g and H = ∇²yy g."""
        points = np.stack([y.numpy(), z.numpy()], axis=1)
        formula = self._problem.lower_products
        in_x, in_y = self._apply(formula, x.numpy(), points, blocks, is_lower=True)
        return (
            torch.from_numpy(in_y[:, 0]),
            torch.from_numpy(in_x[:, 1]),
            torch.from_numpy(in_y[:, 1]),
        )

    def _apply(
        self,
        formula: GradientFormula,
        x: Array,
        points: Array,
        blocks: list[MultiAgentRowBlock],
        is_lower: bool,
    ) -> tuple[Array, Array]:
        """Apply a formula to each block. Both results have the shape (agents, points, size)."""
        x_parts = []
        y_parts = []
        for block in blocks:
            block_points = points[block.agents]
            named_x = _unflatten(self._x, x[block.agents, None])
            # The lower level gets per-row variables for its batch's rows, and the upper gets none.
            per_row = {name: named_x.pop(name) for name in self._x.per_row}
            if is_lower:
                for name, all_rows in per_row.items():
                    named_x[name] = _select_batch_rows(all_rows, block)
            in_x, in_y = formula(named_x, _unflatten(self._y, block_points), block.arrays)
            for name, all_rows in per_row.items():
                if name in in_x:
                    point_count = block_points.shape[1]
                    in_x[name] = _scatter_batch_rows(in_x[name], all_rows, block, point_count)
            x_parts.append(_flatten(self._x, in_x, like=block_points))
            y_parts.append(_flatten(self._y, in_y, like=block_points))
        return _concatenate(x_parts, axis=0), _concatenate(y_parts, axis=0)


def _select_batch_rows(all_rows: Array, block: MultiAgentRowBlock) -> Array:
    """Narrow a per-row variable of the shape (agents, 1, rows, ...) to the block's rows."""
    agents = np.arange(len(all_rows))[:, None]
    selected: Array = all_rows[agents, 0, block.rows.numpy()][:, None]
    return selected


def _scatter_batch_rows(
    gradient: Array, all_rows: Array, block: MultiAgentRowBlock, point_count: int
) -> Array:
    """Turn a gradient in the block's rows of a per-row variable into one in all of its rows."""
    agents = np.arange(len(all_rows))[:, None]
    scattered = np.zeros((len(all_rows), point_count, *all_rows.shape[2:]), all_rows.dtype)
    # A batch may hold a row twice, so its gradients are added.
    np.add.at(scattered.swapaxes(1, 2), (agents, block.rows.numpy()), gradient.swapaxes(1, 2))
    return scattered


def _unflatten(layout: VariableLayout, flat: Array) -> NamedArrays:
    leading = flat.shape[:2]
    return {name: flat[:, :, span].reshape(leading + shape) for name, span, shape in layout.spans}


def _flatten(layout: VariableLayout, gradients: NamedArrays, like: Array) -> Array:
    """Join named gradients, with the leading axes and the type of `like`. Missing ones are zero."""
    leading = like.shape[:2]
    pieces = []
    for name, span, shape in layout.spans:
        if name not in gradients:
            pieces.append(np.zeros((*leading, span.stop - span.start), like.dtype))
        elif gradients[name].shape == leading + shape:
            pieces.append(gradients[name].reshape(*leading, -1).astype(like.dtype, copy=False))
        else:
            raise SettingError(
                "problem",
                f"the closed-form gradient in '{name}' has shape {gradients[name].shape}; "
                f"return (agents, points, ...), here {leading + shape}",
            )
    return _concatenate(pieces, axis=2)


def _concatenate(arrays: list[Array], axis: int) -> Array:
    """Concatenate arrays, but return a single one without a copy."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis)
