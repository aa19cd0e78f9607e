"""The few directions along which a weight matrix's inputs vary most.

A loss is as many times stiffer along them, so they limit every step. Under a skewed split they
are also where agents disagree. Damping them is what lets local steps be long.
"""

import torch
from torch import Tensor


def probing_vectors(size: int, rank: int, like: Tensor) -> Tensor:
    """Ω, the same at every agent. A sketch of a matrix M is M Ω."""
    random = torch.Generator().manual_seed(0)
    return torch.randn(size, min(rank, size), generator=random).to(like)


def top_directions(sketch: Tensor, omega: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvectors (..., size, rank) and rising eigenvalues (..., rank), by Nyström's method.

    M must be positive semi-definite. Where its rank is lower, both are zero.
    """
    tiny, noise = torch.finfo(torch.float64).tiny ** 0.5, 10 * torch.finfo(sketch.dtype).eps

    def inverse_root(values: Tensor) -> Tensor:
        is_real = values > noise * values[..., -1:] + tiny
        return values.clamp_min(tiny).rsqrt().mul_(is_real).unsqueeze(-2)

    wide = sketch.double()
    values, vectors = torch.linalg.eigh(omega.double().mT @ wide)
    factor = wide @ (vectors * inverse_root(values))  # M is about factor factorᵀ
    values, vectors = torch.linalg.eigh(factor.mT @ factor)
    return (factor @ (vectors * inverse_root(values))).to(sketch.dtype), values.clamp_min(0).to(
        sketch.dtype
    )


class Damping:
    """I + U diag(d) Uᵀ for each agent, with d between −1 and 0, applied to rows in place."""

    def __init__(self, directions: Tensor, factors: Tensor) -> None:
        """U is (agents, size, rank), and d (agents, rank)."""
        self._directions = directions
        self._scaled = (factors.unsqueeze(2) * directions.mT).contiguous()

    def apply(self, rows: Tensor) -> None:
        """`rows` is (agents, points, rows, size)."""
        if len(rows) == 1:  # one product for all points, as in a node
            points = rows[0]
            directions, scaled = (
                m.expand(len(points), -1, -1) for m in (self._directions, self._scaled)
            )
            points.baddbmm_(torch.bmm(points, directions), scaled)
        else:
            for point in rows.unbind(1):
                point.baddbmm_(torch.bmm(point, self._directions), self._scaled)


def inverse_of_identity_plus(factor: Tensor) -> Damping:
    """(I + B Bᵀ)⁻¹ for B of shape (agents, columns, rank), by Woodbury's identity."""
    inner = factor.mT @ factor
    inner.diagonal(dim1=1, dim2=2).add_(1)
    root = torch.linalg.cholesky_ex(inner).L  # the engine explains values that are not finite
    directions = torch.linalg.solve_triangular(root, factor.mT, upper=False).mT
    return Damping(directions, torch.full_like(inner[:, 0], -1))
