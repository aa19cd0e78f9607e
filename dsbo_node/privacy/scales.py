"""The clipping bound and the steps of a private run, which users need not set.

The constants were chosen on validation rows.
"""

import math
from dataclasses import dataclass

from dsbo_node.errors import RunError

CLIPPING, HARDEST, MILDEST = 0.003, 0.1, 1.5
HARDEST_WITH_CLASS_WEIGHTS = 0.75
SCORE_NOISE = 2.0  # that all the noise together may add to a row's score
CURVATURE = 0.04  # of a clipped loss, over the product of the usual norm and the bound


@dataclass(frozen=True)
class PrivateScales:
    norm: float  # of a usual row's gradient at the start
    noise: float  # on the mean gradient over all sites and steps, for a bound of 1
    steps: int
    size: int  # of y
    has_class_weights: bool = False

    def __post_init__(self) -> None:
        """They are agreed with other sites, whose word must not decide the guarantee.

        Within this range, the squares of clipped gradients neither overflow nor vanish.
        """
        others = (self.noise, self.steps, self.size)
        if not (1e-9 < self.norm < 1e9 and all(0 < each < math.inf for each in others)):
            raise RunError(
                "the clipping bound or the noise that the sites have agreed on is not a usable "
                "positive number; check that all sites run an unchanged dsbo",
                public=True,
            )

    @property
    def bound(self) -> float:
        """Clipping biases the answer, so it is only as hard as the noise makes worth while.

        Hard clipping makes the loss nearly linear, and then a small error in the class weights
        tips all predictions towards one class.
        """
        hardest = HARDEST_WITH_CLASS_WEIGHTS if self.has_class_weights else HARDEST
        share = CLIPPING / (self.noise * math.sqrt(self.size))
        return self.norm * min(max(share, hardest), MILDEST)

    @property
    def step(self) -> float:
        """The longest for y and z. A score moves about `norm` times as much as an entry of y."""
        return SCORE_NOISE / (self.norm * self.bound * self.noise * self.steps)

    @property
    def curvature(self) -> float:
        """L of the clipped losses, without the penalties."""
        return CURVATURE * self.norm * self.bound
