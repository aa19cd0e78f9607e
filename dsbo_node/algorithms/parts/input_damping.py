"""`dsgda-fast` preconditions any model by damping its inputs' dominant direction.

Inputs that are not centred, such as pixels or ReLU outputs, make a weight matrix many times
stiffer along their mean. So each matrix is damped along its one dominant input direction. Where
a linear model's features are nearly copies of each other, that is too little, and the model is
whitened instead.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from dsbo_node.algorithms.base import Context, agree_on_all
from dsbo_node.algorithms.parts.low_rank import LowRankPreconditioner
from dsbo_node.algorithms.parts.parameter_groups import ParameterGroup
from dsbo_node.algorithms.parts.power_iteration import PenaltyPoint, PowerIteration
from dsbo_node.algorithms.parts.preconditioner import Preconditioner, read_stiffness
from dsbo_node.algorithms.parts.transforms import identity
from dsbo_node.algorithms.parts.whitening import Whitening, WhiteningState


@dataclass
class InputDampingState:
    """This state holds the directions that are damped, or else the whitening."""

    directions: dict[str, Tensor]  # Each weight matrix's dominant input direction, by agent.
    whitening: WhiteningState | None  # It is None unless the model is whitened instead.


@dataclass
class InputDamping:
    """This part agrees on each weight matrix's dominant input direction, and damps it.

    Attributes:
        share: The share of a gradient's length that is left along that direction.
        iterations: The power iterations by which each agent finds its stiffest direction in y.
        sketch_rank: The columns of the sketch from which the agents' common direction is found.
        stiffest_share: No entry's penalty stays stiffer than this share of the largest curvature.
    """

    context: Context
    share: float = 1 / 8
    iterations: int = 3
    sketch_rank: int = 4
    stiffest_share: float = 0.5

    def __post_init__(self) -> None:
        self._block = ParameterGroup.from_layout(self.context.y_layout)
        self._whitening = Whitening(self.context.oracle, self._block)

    def start(self, at: PenaltyPoint) -> InputDampingState:
        """Agree on the directions. There are none where the problem may not be measured."""
        if self.context.preset_steps:
            return InputDampingState({}, None)
        power_iteration = PowerIteration(self.context.oracle, self._block)
        stiffest = power_iteration.measure(at, identity, iterations=self.iterations).probe
        sketches = {}
        for entry, span in self._block.entries:
            if len(entry.shape) > 1 and span.start < span.stop and not entry.local:
                matrix = stiffest[:, span].unflatten(1, (entry.shape[0], -1))
                random = torch.Generator().manual_seed(0)
                test_matrix = torch.randn(matrix.shape[-1], self.sketch_rank, generator=random)
                sketches[entry.name] = matrix.mT @ (matrix @ test_matrix.to(matrix.device))
        own = [*sketches.values(), *self._whitening.measure()]
        sums = agree_on_all(self.context.mixer, own, "sum")

        directions = {}
        for name, total in zip(sketches, sums, strict=False):
            direction = torch.linalg.svd(total, full_matrices=False).U[:, 0].contiguous()
            directions[name] = direction.expand(len(stiffest), -1)
        moments = [total / self.context.agents for total in sums[len(sketches) :]]
        whitening = self._whitening.start(moments)
        return InputDampingState(directions, whitening if whitening.is_nearly_singular else None)

    def follows_curvature(self, state: InputDampingState, x: Tensor) -> bool:
        """Return whether the preconditioner changes when the largest curvature does."""
        return not state.whitening and bool(self.context.oracle.stiffness(x))

    def make_preconditioner(
        self, state: InputDampingState, x: Tensor, curvature: float
    ) -> Preconditioner:
        """Return the preconditioner at this x. `curvature` is L, or 0 before that is known."""
        if state.whitening:
            return self._whitening.make_preconditioner(state.whitening, x)
        factors = x.new_full((len(x), 1), self.share - 1)
        dampings = [
            (span, LowRankPreconditioner(state.directions[entry.name].unsqueeze(2), factors))
            for entry, span in self._block.entries
            if entry.name in state.directions
        ]
        if not curvature:
            return Preconditioner(None, 0.0, dampings)
        stiffness = read_stiffness(self.context.oracle, self._block, x)
        return Preconditioner(stiffness, 1 / (self.stiffest_share * curvature), dampings)
