"""Damps the few directions of y whose curvature would otherwise limit every step.

Two kinds. Inputs that are not centred, such as pixels or ReLU outputs, make a weight matrix many
times stiffer along their mean. And a penalty that x drives up makes single entries stiff. Agents
that agree on x damp alike, so the solution does not move.

Where a linear model's features are nearly copies of each other, that is too little, and
`Whitening` takes over.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from dsbo_node.algorithms.base import Context, agree_on_all
from dsbo_node.algorithms.parts.whitening import Whitening, WhiteningState

DAMPING = 1 / 8
SKETCHES = 4


@dataclass
class PreconditionerState:
    directions: dict[str, Tensor]  # by weight matrix, the dominant direction of its inputs
    whitening: WhiteningState | None


class Preconditioner:
    """P, a symmetric positive matrix that is applied to gradients in y and never formed."""

    def __init__(self, context: Context) -> None:
        self._mixer, self._oracle, self._layout = context.mixer, context.oracle, context.y_layout
        self._whitening, self._context = Whitening(context), context

    def start(self, stiffest: Tensor) -> PreconditionerState:
        """`stiffest` is each agent's direction of largest curvature, shaped like y."""
        if self._context.known_scales:
            return PreconditionerState({}, None)
        views, sketches = self._layout.views(stiffest[:, None]), {}
        for name, span, shape in self._layout.spans:
            if len(shape) > 1 and span.start < span.stop <= self._layout.shared:
                matrix, random = views[name].flatten(3), torch.Generator().manual_seed(0)
                sketch = torch.randn(matrix.shape[-1], SKETCHES, generator=random).to(matrix.device)
                sketches[name] = (matrix.mT @ (matrix @ sketch))[:, 0]
        moments = self._whitening.measure()
        agreed = agree_on_all(self._mixer, [*sketches.values(), *moments], "sum")
        sums, moments = agreed[: len(sketches)], agreed[len(sketches) :]
        whitening = self._whitening.start([total / self._context.agents for total in moments])
        directions = (
            torch.linalg.svd(total, full_matrices=False).U[:, 0].contiguous() for total in sums
        )
        expanded = (direction.expand(len(stiffest), -1) for direction in directions)
        return PreconditionerState(
            dict(zip(sketches, expanded, strict=True)),
            whitening if whitening.is_nearly_singular else None,
        )

    def follows_curvature(self, state: PreconditionerState, x: Tensor) -> bool:
        """Whether P changes when L does."""
        return not state.whitening and bool(self._oracle.stiffness(x))

    def apply(
        self, state: PreconditionerState, x: Tensor, curvature: float, gradients: Tensor
    ) -> Tensor:
        """In place, on (agents, points, q). `curvature` is L, or 0 before it is known."""
        if state.whitening:
            return self._whitening.at(state.whitening, x, x.new_tensor(curvature))(gradients)
        views, softening = self._layout.views(gradients), {}
        if curvature:  # no entry stays stiffer than half of L
            for name, stiffness in self._oracle.stiffness(x).items():
                softening[name] = stiffness.mul(2 / curvature).add_(1).rsqrt_().unsqueeze(1)
        # Half before and half after keeps the whole symmetric, and so positive.
        for name, factor in softening.items():
            views[name].mul_(factor)
        for name, directions in state.directions.items():
            matrix, direction = views[name].flatten(3), directions[0]
            matrix.addcmul_((matrix @ direction).unsqueeze(-1), direction, value=DAMPING - 1)
        for name, factor in softening.items():
            views[name].mul_(factor)
        return gradients
