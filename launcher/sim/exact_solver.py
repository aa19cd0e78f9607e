"""This module solves the bilevel problem exactly on all agents' rows, to judge the methods by."""

from collections.abc import Callable

import torch
from torch import Tensor

from dsbo_node.engine.start.oracles import build_exact_oracle
from dsbo_node.engine.start.setup import Setup
from dsbo_node.problems.oracles.second_order import (
    differentiate_along,
    require_twice_differentiable,
)
from dsbo_node.problems.user_code import user_code
from dsbo_node.problems.variable_layout import VariableLayout

MAX_ROWS_TIMES_VARIABLES = 5_000_000
MAX_NEWTON_STEPS = 60
MAX_CONJUGATE_GRADIENT_STEPS = 500
NEWTON_STEP_TOLERANCE = 1e-2  # A rough step is enough, since the next one corrects it.


class NotSolvedError(Exception):
    """The lower problem has no unique minimum that Newton's method could find."""


def is_quick_to_solve(setup: Setup) -> bool:
    rows = int(setup.train.counts.sum() + setup.val.counts.sum())
    variables = setup.x.shared + setup.y.size
    return not setup.train.is_lazy and rows * variables <= MAX_ROWS_TIMES_VARIABLES


class ExactSolver:
    """An exact solver treats all agents as one, and uses second derivatives.

    Its methods take x and y with an agent axis. Inside, and in its results, a pooled vector holds
    the shared variables once, and then every agent's local ones.
    """

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._oracle = build_exact_oracle(setup, priors=None)
        self._batch = self._oracle.everything()
        self._agents = len(setup.agents)
        self._shares = setup.start.x.new_tensor(setup.weights / self._agents)
        self._tolerance = torch.finfo(self._shares.dtype).eps ** 0.6

    @torch.enable_grad()
    def compute_hypergradient(self, x: Tensor, y: Tensor) -> Tensor:
        """Return ∇x f − ∇²xy g (∇²yy g)⁻¹ ∇y f at y*(x), the search for which starts at y."""
        x = _pool(x, self._setup.x)
        y = _pool(y, self._setup.y)
        require_twice_differentiable(self._compute_loss("lower", x, y.requires_grad_()), y)
        y = _minimise(lambda y: self._compute_loss("lower", x, y), y).requires_grad_()
        x.requires_grad_()
        upper_loss = self._compute_loss("upper", x, y)
        f_x, f_y = torch.autograd.grad(upper_loss, (x, y), materialize_grads=True)
        (g_y,) = torch.autograd.grad(self._compute_loss("lower", x, y), y, create_graph=True)
        return (
            f_x
            - differentiate_along(g_y, (x,), _solve_with_hessian(g_y, y, f_y, self._tolerance))[0]
        )

    @torch.enable_grad()
    def compute_penalty_estimate(self, x: Tensor, y: Tensor, alpha: float) -> Tensor:
        """Return what the first-order methods' oracle gives for it, once y and z have settled."""
        x_layout, y_layout = self._setup.x, self._setup.y
        pooled_x = _pool(x, x_layout)

        def lower_loss(y: Tensor) -> Tensor:
            return self._compute_loss("lower", pooled_x, y)

        def penalised_loss(y: Tensor) -> Tensor:
            return lower_loss(y) + self._compute_loss("upper", pooled_x, y) / alpha

        z = _minimise(lower_loss, _pool(y, y_layout))
        y = _minimise(penalised_loss, z)
        theta = torch.stack([self._unpool(y, y_layout), self._unpool(z, y_layout)], dim=1)
        with x_layout.evaluating(), y_layout.evaluating():
            delta = self._oracle.penalty_gradients(x, theta, alpha, self._batch)[0]
        local = delta[:, x_layout.shared :] * self._shares[:, None]
        return torch.cat([delta[:, : x_layout.shared].mean(0), local.flatten()])

    def _compute_loss(self, level: str, x: Tensor, y: Tensor) -> Tensor:
        """Return the weighted mean over the agents. The upper one needs validation rows."""
        setup = self._setup
        with setup.x.evaluating(), setup.y.evaluating(), user_code():
            by_agent = self._oracle.losses(
                level, self._unpool(x, setup.x), self._unpool(y, setup.y), self._batch
            )
        validates = by_agent.new_tensor(setup.val.counts >= setup.min_rows)
        if level == "upper" and not validates.all():
            return by_agent @ (self._shares * validates) / (self._shares @ validates)
        return by_agent @ self._shares

    def _unpool(self, pooled: Tensor, layout: VariableLayout) -> Tensor:
        """Give each agent the shared variables and its own local ones."""
        local = pooled[layout.shared :].view(self._agents, layout.size - layout.shared)
        return torch.cat([pooled[: layout.shared].expand(self._agents, -1), local], dim=1)


def _pool(by_agent: Tensor, layout: VariableLayout) -> Tensor:
    shared = by_agent[:, : layout.shared].mean(0)
    return torch.cat([shared, by_agent[:, layout.shared :].flatten()]).detach()


def _minimise(loss: Callable[[Tensor], Tensor], y: Tensor) -> Tensor:
    """Minimise the loss by Newton's method, halving each step until the loss does not rise."""
    for _ in range(MAX_NEWTON_STEPS):
        y = y.detach().requires_grad_()
        value = loss(y)
        (gradient,) = torch.autograd.grad(value, y, create_graph=True)
        step = _solve_with_hessian(gradient, y, gradient.detach(), NEWTON_STEP_TOLERANCE)
        with torch.no_grad():
            rounding = 4 * torch.finfo(y.dtype).eps * value.abs()
            if gradient @ step <= rounding:
                return y - step
            while not loss(y - step) <= value + rounding and step.any():  # A NaN counts as a rise.
                step = step.nan_to_num() / 2
            y = y - step
    raise NotSolvedError("the lower problem did not converge; is it strongly convex in y?")


def _solve_with_hessian(gradient: Tensor, y: Tensor, vector: Tensor, tolerance: float) -> Tensor:
    """Return H⁻¹ vector by conjugate gradients, where H is the derivative of `gradient` by y."""
    solution = torch.zeros_like(vector)
    residual = direction = vector
    for _ in range(MAX_CONJUGATE_GRADIENT_STEPS):
        squared_residual = residual @ residual
        if squared_residual <= tolerance**2 * (vector @ vector):
            break
        (product,) = differentiate_along(gradient, (y,), direction)
        if not direction @ product > 0:
            raise NotSolvedError("the lower problem is not strongly convex in y")
        length = squared_residual / (direction @ product)
        solution = solution + length * direction
        residual = residual - length * product
        direction = residual + (residual @ residual) / squared_residual * direction
    return solution
