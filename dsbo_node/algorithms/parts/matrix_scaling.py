"""A network's gradients are scaled by a few statistics of each weight matrix.

They are mean squares by row and by column, as in Adafactor, and a sketch of GᵀG, whose top
directions are damped. They are few, so that the agents can share them with every exchange.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from dsbo_node.algorithms.parts import low_rank
from dsbo_node.algorithms.parts.transforms import Active, move_towards
from dsbo_node.common.devices import scale_block_size

# A large matrix is worked on in pieces of so many values, so that it passes the cache only once.
_VALUES_AT_ONCE = 2**17
_FEWEST_ROWS_AT_ONCE = 16


class MatrixStatistics(NamedTuple):
    """These are the statistics of one entry of y. A vector counts as a matrix of one row."""

    sketch: Tensor  # Its shape is (agents, columns, rank), and a rank of 0 means no damping.
    row_squares: Tensor  # Its shape is (agents, rows).
    column_squares: Tensor  # Its shape is (agents, columns).


class MatrixScaling:
    """This part turns a matrix's gradient G into clamp(G P / √s), whose entries are about 1.

    P divides each top direction of the layer's inputs by its variance, as K-FAC does, and leaves
    the weakest of them as it is. s is the product of the mean squares of G P by row and by column.
    Gradients have the shape (agents, points, rows, columns).

    Args:
        statistics: The statistics in force.
        test_matrix: The matrix Ω with which the sketch was made.
        strongest_damping: No direction is shortened to less than this share of its length.
        largest_entry: The clamp of a damped matrix, where that of any other is 1. An agent's
            gradient is largest where its rows differ from the others', and a tight clamp would
            bias their mean.
    """

    def __init__(
        self,
        statistics: MatrixStatistics,
        test_matrix: Tensor,
        *,
        strongest_damping: float = 2e-3,
        largest_entry: float = 5.0,
    ) -> None:
        self._statistics = statistics
        self._test_matrix = test_matrix
        self.shape = (statistics.row_squares.shape[1], statistics.column_squares.shape[1])
        self._damping: low_rank.LowRankPreconditioner | None = None
        if test_matrix.numel():
            directions, variances = low_rank.find_top_directions(statistics.sketch, test_matrix)
            floor = torch.maximum(strongest_damping * variances[:, -1:], variances[:, :1])
            factors = (floor / variances).nan_to_num(1.0).clamp(max=1) - 1
            self._damping = low_rank.LowRankPreconditioner(directions, factors)
        self._largest_entry = largest_entry if self._damping else 1.0
        self.refresh_denominators()

    def refresh_denominators(self) -> None:
        """Read the mean squares again, after the statistics in force have changed."""
        _, rows, columns = self._statistics
        relative = (rows / rows.mean(1, keepdim=True)).nan_to_num(1.0)
        self._by_row = relative.add_(1e-4).rsqrt_()[:, None, :, None]
        self._by_column = columns.add(1e-16).rsqrt_()[:, None, None]

    def split_rows(self) -> Iterator[slice]:
        """Yield the ranges of rows that are best worked on at once."""
        rows, columns = self.shape
        agents = len(self._statistics.row_squares)
        at_once = scale_block_size(_VALUES_AT_ONCE, self._test_matrix.device)
        height = max(at_once // (agents * columns), _FEWEST_ROWS_AT_ONCE)
        for first in range(0, rows, height):
            yield slice(first, first + height)

    def damp(self, matrices: Tensor) -> None:
        """Multiply any rows of the matrix by P, in place."""
        if self._damping:
            self._damping.apply(matrices)

    def apply(self, gradients: Tensor, rows: slice) -> Tensor:
        """Scale the gradients of those rows of the matrix, in place, and return them."""
        self.damp(gradients)
        if self._damping or self.shape[0] > 1:  # A vector has no rows to scale.
            gradients.mul_(self._by_row[:, :, rows])
        return gradients.mul_(self._by_column).clamp_(-self._largest_entry, self._largest_entry)

    def observe(
        self, gradient: Tensor, into: MatrixStatistics, weight: float, active: Active
    ) -> None:
        """Move the statistics `into` by `weight` of the way to those of one gradient.

        The gradient has the shape (agents, rows, columns), and is 0 at agents that are not active.
        """
        kept = 1 - weight if active is None else 1 - weight * active[:, None, None]
        into.sketch.mul_(kept)
        into.column_squares[:, None].mul_(kept)
        for rows in self.split_rows():
            piece = gradient[:, rows]
            if self._damping:
                into.sketch.baddbmm_(piece.mT, piece @ self._test_matrix, alpha=weight)
                piece = piece.clone()
                self._damping.apply(piece[:, None])
            squares = piece.square()
            move_towards(into.row_squares[:, rows], squares.mean(2), weight, active)
            into.column_squares.add_(squares.sum(1), alpha=weight / self.shape[0])
