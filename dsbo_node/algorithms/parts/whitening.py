"""Whitening evens out the curvature that its features and penalties give a linear model.

A linear model's Hessian is about κ Σ + D, where Σ is the features' second moment and D is the
problem's `stiffness`. The agents agree on the top directions of Σ once, and the preconditioner
is proportional to the inverse of that Hessian at the current x.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dsbo_node.algorithms.parts import low_rank
from dsbo_node.algorithms.parts.parameter_groups import ParameterGroup
from dsbo_node.algorithms.parts.preconditioner import Preconditioner, find_softening, read_stiffness
from dsbo_node.problems.oracles.base import Oracle


@dataclass
class WhiteningState:
    """Σ is about U diag(variances) Uᵀ + floor I, where U is `directions`."""

    directions: Tensor
    variances: Tensor
    floor: float

    @property
    def is_active(self) -> bool:
        """Whether Σ is known. It is not unless the block is a linear model."""
        return self.floor > 0

    @property
    def is_nearly_singular(self) -> bool:
        """Whether most directions of Σ have under a hundredth of the largest one's variance."""
        small = float(self.variances.max()) / 100 if self.floor else 0.0
        return self.floor < small / 5 and float(self.variances.median()) < small


@dataclass
class Whitening:
    """This part estimates the features' second moment Σ, and builds preconditioners from it.

    Attributes:
        rank: How many of Σ's directions are estimated.
        largest_sketch: The most values in the sketch. It lowers the rank for very many features.
        rows: How many training rows each agent uses.
        fewest_rows: An agent with fewer takes no part. A sketch of as many directions as it has
            rows would show which rows those are.
        loss_curvature: κ, the curvature of a loss in its scores. It is at most 1/4 for a logit.
        strongest_damping: No direction is shortened to less than this share of its length.
        has_deviations: Whether the block is a weight, and then each agent's own deviations from it.
        local_share: Those deviations take steps that are this much as long, so that the shared
            weight learns whatever the agents have in common.
    """

    oracle: Oracle
    block: ParameterGroup
    rank: int = 32
    largest_sketch: int = 2**22
    rows: int = 256
    fewest_rows: int = 0
    loss_curvature: float = 0.25
    strongest_damping: float = 1e-3
    has_deviations: bool = False
    local_share: float = 0.25

    def __post_init__(self) -> None:
        self._weight = self.block.find_linear_weight(self.oracle.feature_count)
        self._deviations: slice | None = None
        if self.has_deviations:
            self._weight, self._deviations = (span for _, span in self.block.model_entries)

    def measure(self) -> list[Tensor]:
        """Return each agent's sketch and trace of Σ, or nothing if the block is not linear."""
        if self._weight is None:
            return []
        sketches, traces = [], []
        for rows in self.oracle.features(self.rows, self.fewest_rows):
            cells = rows.values()[None, None] if rows.is_sparse else rows
            sketch = rows.mT @ (rows @ self._make_test_matrix(cells)) / self.rows
            sketches.append(sketch.view(len(cells), *sketch.shape[-2:]))
            traces.append(cells.square().sum((1, 2)) / self.rows)
        return [torch.cat(sketches), torch.cat(traces)]

    def start(self, means: Sequence[Tensor]) -> WhiteningState:
        """Estimate Σ from the agents' means of what `measure` gave."""
        if not means or not means[1] > 0:
            return WhiteningState(torch.zeros(0), torch.zeros(0), 0.0)
        sketch, trace = means
        directions, variances = low_rank.find_top_directions(sketch, self._make_test_matrix(sketch))
        remainder = float(trace - variances.sum()) / len(variances)
        floor = max(remainder, self.strongest_damping * float(variances[-1]))
        return WhiteningState(directions, variances, floor)

    def make_preconditioner(self, state: WhiteningState, x: Tensor) -> Preconditioner:
        """Return the preconditioner at this x. The state must be active."""
        assert self._weight is not None
        stiffness = read_stiffness(self.oracle, self.block, x)
        if stiffness is None:
            stiffness = x.new_zeros(len(x), self.block.size)
        weights = [self._weight, self._deviations] if self._deviations else [self._weight]
        for _, span in self.block.entries:
            if span not in weights:  # A bias is the weight of a feature that is always 1.
                stiffness[:, span].add_(self.loss_curvature)

        # With B = S U √(variances / floor), the inverse is proportional to S (I + B Bᵀ)⁻¹ S.
        # All outputs share one B, which takes each feature's S from its least stiff weight.
        reach = 1 / (self.loss_curvature * state.floor)
        spread = state.directions * (state.variances / state.floor).sqrt()
        if self._deviations:
            stiffness[:, self._deviations].add_((1 / self.local_share - 1) / reach)
        dampings = []
        for span in weights:
            by_output = stiffness[:, span].unflatten(1, (-1, len(state.directions)))
            softening = find_softening(by_output.amin(1), reach).unsqueeze(2)
            if span == self._deviations:
                softening = softening / math.sqrt(self.local_share)
            dampings.append((span, low_rank.invert_identity_plus(softening * spread)))
        return Preconditioner(stiffness, reach, dampings)

    def _make_test_matrix(self, like: Tensor) -> Tensor:
        features = self.oracle.feature_count
        rank = min(self.rank, max(self.largest_sketch // features, 1))
        return low_rank.make_test_matrix(features, rank, like)
