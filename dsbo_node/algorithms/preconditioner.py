"""Damps the few directions of y whose curvature would otherwise limit every step.

Two kinds. Inputs that are not centred, such as pixels or ReLU outputs, make a weight matrix many
times stiffer along their mean. And a penalty that x drives up makes single entries stiff. Agents
that agree on x damp alike, so the solution does not move.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from dsbo_node.algorithms.algorithm import Context, State

DAMPING = 1 / 8
SKETCHES = 4


class Preconditioner:
    def __init__(self, context: Context) -> None:
        self._mixer, self._oracle, self._space = context.mixer, context.oracle, context.y_space
        self._matrices = [
            name
            for name, span, shape in self._space.spans
            if len(shape) > 1 and span.start < span.stop <= self._space.shared
        ]

    def start(self, s: State, stiffest: Tensor) -> None:
        """`stiffest` is each agent's direction of largest curvature, shaped like y."""
        for key, matrix in self._inputs(self._space.views(stiffest[:, None])):
            random = torch.Generator().manual_seed(0)
            sketch = torch.randn(matrix.shape[-1], SKETCHES, generator=random).to(matrix.device)
            shared = self._mixer.agree((matrix.mT @ (matrix @ sketch))[:, 0], "sum")
            direction = torch.linalg.svd(shared, full_matrices=False).U[:, 0].contiguous()
            setattr(s, key, direction.expand(len(matrix), -1))

    def apply(self, s: State, gradients: Tensor) -> Tensor:
        """In place, on (agents, points, q)."""
        views, softening = self._space.views(gradients), {}
        if s.curvature:  # no entry stays stiffer than half of L
            for name, stiffness in self._oracle.stiffness(s.x).items():
                softening[name] = stiffness.mul(2 / s.curvature).add_(1).rsqrt_().unsqueeze(1)
        # Half before and half after keeps the whole symmetric, and so positive.
        for name, factor in softening.items():
            views[name].mul_(factor)
        for key, matrix in self._inputs(views):
            direction = getattr(s, key)[0]
            matrix.addcmul_((matrix @ direction).unsqueeze(-1), direction, value=DAMPING - 1)
        for name, factor in softening.items():
            views[name].mul_(factor)
        return gradients

    def _inputs(self, views: dict[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
        return ((f"damped.{name}", views[name].flatten(3)) for name in self._matrices)
