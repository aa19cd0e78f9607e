"""The bilevel problem on all agents' rows at once, solved exactly: a yardstick for the methods."""

from collections.abc import Callable

import torch
from torch import Tensor

from dsbo_node.engine.start.oracles import build_exact_oracle
from dsbo_node.engine.start.setup import Setup
from dsbo_node.problems.layout import VariableLayout
from dsbo_node.problems.second_order import products, require_twice_differentiable
from dsbo_node.problems.user_code import user_code

SMALL = 5_000_000  # rows × variables
NEWTON_STEPS = 60
CG_STEPS = 500


class CannotSolve(Exception):
    pass


def is_small(setup: Setup) -> bool:
    rows = int(setup.train.counts.sum() + setup.val.counts.sum())
    return not setup.train.is_lazy and rows * (setup.x.shared + setup.y.size) <= SMALL


class Pooled:
    """Its vectors hold the shared variables once, then every agent's local ones."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._oracle = setup, build_exact_oracle(setup, priors=None)
        self._batch, self._agents = self._oracle.everything(), len(setup.agents)
        self._shares = setup.start.x.new_tensor(setup.weights / self._agents)
        self._precision = torch.finfo(self._shares.dtype).eps ** 0.6

    @torch.enable_grad()
    def hypergradient(self, x: Tensor, y: Tensor) -> Tensor:
        """∇x f − ∇²xy g (∇²yy g)⁻¹ ∇y f at y*(x), which is sought from y."""
        x, y = _pool(x, self._setup.x), _pool(y, self._setup.y)
        require_twice_differentiable(self._loss("lower", x, y.requires_grad_()), y)
        y = self._minimise(lambda y: self._loss("lower", x, y), y).requires_grad_()
        x.requires_grad_()
        f_x, f_y = torch.autograd.grad(self._loss("upper", x, y), (x, y), materialize_grads=True)
        (g_y,) = torch.autograd.grad(self._loss("lower", x, y), y, create_graph=True)
        return f_x - products(g_y, (x,), self._solve(g_y, y, f_y, self._precision))[0]

    @torch.enable_grad()
    def penalty_estimate(self, x: Tensor, y: Tensor, alpha: float) -> Tensor:
        """What the first-order methods follow once y and z have settled, from their own oracle."""
        at, layout = _pool(x, self._setup.x), self._setup.y
        z = self._minimise(lambda y: self._loss("lower", at, y), _pool(y, layout))
        y = self._minimise(
            lambda y: self._loss("lower", at, y) + self._loss("upper", at, y) / alpha, z
        )
        theta = torch.stack([self._spread(y, layout), self._spread(z, layout)], dim=1)
        with self._setup.x.evaluating(), layout.evaluating():
            delta = self._oracle.penalty_gradients(x, theta, alpha, self._batch)[0]
        shared = self._setup.x.shared
        local = delta[:, shared:] * self._shares[:, None]
        return torch.cat([delta[:, :shared].mean(0), local.flatten()])

    def _loss(self, level: str, x: Tensor, y: Tensor) -> Tensor:
        setup = self._setup
        with setup.x.evaluating(), setup.y.evaluating(), user_code():
            each = self._oracle.losses(
                level, self._spread(x, setup.x), self._spread(y, setup.y), self._batch
            )
        validates = each.new_tensor(setup.val.counts >= setup.min_rows)
        if level == "upper" and not validates.all():
            return each @ (self._shares * validates) / (self._shares @ validates)
        return each @ self._shares

    def _spread(self, pooled: Tensor, layout: VariableLayout) -> Tensor:
        local = pooled[layout.shared :].view(self._agents, layout.size - layout.shared)
        return torch.cat([pooled[: layout.shared].expand(self._agents, -1), local], dim=1)

    def _minimise(self, loss: Callable[[Tensor], Tensor], y: Tensor) -> Tensor:
        """Newton's method with halved steps."""
        for _ in range(NEWTON_STEPS):
            y = y.detach().requires_grad_()
            value = loss(y)
            (slope,) = torch.autograd.grad(value, y, create_graph=True)
            step = self._solve(slope, y, slope.detach(), 1e-2)
            with torch.no_grad():
                rounding = 4 * torch.finfo(y.dtype).eps * value.abs()
                if slope @ step <= rounding:
                    return y - step
                while not loss(y - step) <= value + rounding and step.any():
                    step = step.nan_to_num() / 2
                y = y - step
        raise CannotSolve("the lower problem did not converge; is it strongly convex in y?")

    def _solve(self, gradient: Tensor, y: Tensor, right: Tensor, tolerance: float) -> Tensor:
        """Conjugate gradients for H⁻¹ right, where H is the derivative of `gradient`."""
        solution, residual, direction = torch.zeros_like(right), right, right
        for _ in range(CG_STEPS):
            if (size := residual @ residual) <= tolerance**2 * (right @ right):
                break
            (product,) = products(gradient, (y,), direction)
            if not direction @ product > 0:
                raise CannotSolve("the lower problem is not strongly convex in y")
            length = size / (direction @ product)
            solution, residual = solution + length * direction, residual - length * product
            direction = residual + (residual @ residual) / size * direction
        return solution


def _pool(flat: Tensor, layout: VariableLayout) -> Tensor:
    return torch.cat(
        [flat[:, : layout.shared].mean(0), flat[:, layout.shared :].flatten()]
    ).detach()
