"""These functions find and damp the few directions along which a matrix's inputs vary most.

A loss is stiffest along those directions, so they limit every step. Under a skewed split they
are also where the agents disagree. Damping them is what lets local steps be long.
"""

import torch
from torch import Tensor


def make_test_matrix(size: int, rank: int, like: Tensor) -> Tensor:
    """Return the random matrix Ω, which is the same at every agent. M Ω is a sketch of M."""
    random = torch.Generator().manual_seed(0)
    return torch.randn(size, min(rank, size), generator=random).to(like)


def find_top_directions(sketch: Tensor, test_matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Estimate the top eigenvectors of a matrix M from its sketch, by Nyström's method.

    M must be positive semi-definite. The result is the eigenvectors, of shape (..., size, rank),
    and their eigenvalues in rising order. Where M's rank is lower than the sketch's, the surplus
    vectors and values are zero.
    """
    tiny = torch.finfo(torch.float64).tiny ** 0.5
    rounding = 10 * torch.finfo(sketch.dtype).eps

    def inverse_root(values: Tensor) -> Tensor:
        is_real = values > rounding * values[..., -1:] + tiny
        return values.clamp_min(tiny).rsqrt().mul_(is_real).unsqueeze(-2)

    precise = sketch.double()
    values, vectors = torch.linalg.eigh(test_matrix.double().mT @ precise)
    factor = precise @ (vectors * inverse_root(values))  # M is about factor factorᵀ.
    values, vectors = torch.linalg.eigh(factor.mT @ factor)
    directions = factor @ (vectors * inverse_root(values))
    return directions.to(sketch.dtype), values.clamp_min(0).to(sketch.dtype)


class LowRankPreconditioner:
    """A damping multiplies the rows of a matrix by I + U diag(d) Uᵀ, with a U for each agent.

    Args:
        directions: U, of shape (agents, size, rank).
        factors: d, of shape (agents, rank). Each lies between −1 and 0.
    """

    def __init__(self, directions: Tensor, factors: Tensor) -> None:
        self.size = directions.shape[1]
        self._directions = directions
        self._scaled = (factors.unsqueeze(2) * directions.mT).contiguous()

    def apply(self, rows: Tensor) -> None:
        """Damp `rows`, of shape (agents, points, rows, size), in place."""
        if len(rows) == 1:  # A node has one agent, so one product serves all of its points.
            points = rows[0]
            directions = self._directions.expand(len(points), -1, -1)
            scaled = self._scaled.expand(len(points), -1, -1)
            points.baddbmm_(torch.bmm(points, directions), scaled)
        else:
            for point in rows.unbind(1):
                point.baddbmm_(torch.bmm(point, self._directions), self._scaled)


def invert_identity_plus(factor: Tensor) -> LowRankPreconditioner:
    """Return (I + B Bᵀ)⁻¹ for B of shape (agents, size, rank), by Woodbury's identity."""
    inner = factor.mT @ factor
    inner.diagonal(dim1=1, dim2=2).add_(1)
    # This form raises no error, because the engine explains values that are not finite.
    root = torch.linalg.cholesky_ex(inner).L
    directions = torch.linalg.solve_triangular(root, factor.mT, upper=False).mT
    return LowRankPreconditioner(directions, torch.full_like(inner[:, 0], -1))
