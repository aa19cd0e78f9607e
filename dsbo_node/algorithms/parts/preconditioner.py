"""A preconditioner shortens the steps of y along the directions in which its loss is stiffest.

A few stiff directions would otherwise limit every step. They come from two sources. A penalty
that x drives up makes single entries stiff, and the problem reports that as its `stiffness`.
Features that are correlated, or not centred, make whole directions of a weight matrix stiff.

Every preconditioner here is symmetric and positive definite, and agents that agree on x use the
same one. It therefore changes how fast y converges, but not where.
"""

from collections.abc import Sequence

from torch import Tensor

from dsbo_node.algorithms.parts.low_rank import LowRankPreconditioner
from dsbo_node.algorithms.parts.parameter_groups import ParameterGroup
from dsbo_node.problems.oracles.base import Oracle


class Preconditioner:
    """This transform multiplies gradients by P = S D S, without forming that matrix.

    S is diagonal, with the entries (1 + reach × stiffness)^(−1/2). D damps some input directions
    of the weight matrices.

    Args:
        stiffness: The curvature that penalties give each entry, of shape (agents, size), or None.
        reach: Under S, no entry's stiffness is larger than 1 / reach. It is one number, or a
            column with one for each agent.
        dampings: The span of each damped weight matrix, with the damping of its rows.
    """

    def __init__(
        self,
        stiffness: Tensor | None,
        reach: Tensor | float,
        dampings: Sequence[tuple[slice, LowRankPreconditioner]] = (),
    ) -> None:
        self._dampings = dampings
        self._softening = None
        if stiffness is not None:
            self._softening = find_softening(stiffness, reach).unsqueeze(1)

    def __call__(self, gradients: Tensor) -> Tensor:
        if self._softening is not None:
            gradients.mul_(self._softening)
        for span, damping in self._dampings:
            damping.apply(gradients[:, :, span].unflatten(2, (-1, damping.size)))
        if self._softening is not None:
            gradients.mul_(self._softening)
        return gradients


def find_softening(stiffness: Tensor, reach: Tensor | float) -> Tensor:
    """Return the diagonal of a `Preconditioner`'s S."""
    return (stiffness * reach).add_(1).rsqrt_()


def read_stiffness(oracle: Oracle, block: ParameterGroup, x: Tensor) -> Tensor | None:
    """Return the problem's `stiffness` for each entry of a block, or None if it reports none."""
    reported = oracle.stiffness(x)
    if not reported:
        return None
    stiffness = x.new_zeros(len(x), block.size)
    for entry, span in block.entries:
        if entry.name in reported:
            stiffness[:, span].view(len(x), *entry.shape).copy_(reported[entry.name])
    return stiffness
