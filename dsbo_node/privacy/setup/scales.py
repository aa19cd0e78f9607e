"""A private run derives its clipping bound and its step sizes, so that users need not set them.

The constants were chosen on validation rows.
"""

import math
from dataclasses import dataclass

from dsbo_node.common.errors import RunError

# The clipping bound is a share of a usual row's norm. That share is this constant over the norm
# of the noise, within the limits that follow.
NOISE_NORM_AT_SHARE_ONE = 0.003
LOWEST_SHARE = 0.1
LOWEST_SHARE_WITH_CLASS_WEIGHTS = 0.75
HIGHEST_SHARE = 1.5
# Counts and survival always have this share, which is one and a half times an event's gradient.
SHARE_FOR_RATES = 3.0
# All the noise of a run together may add this much to a row's score.
SCORE_NOISE = 2.0
# This is the curvature of a clipped loss, over the product of the usual norm and the bound.
RELATIVE_CURVATURE = 0.04


@dataclass(frozen=True)
class PrivateScales:
    """The sites agree on these numbers before round 1. Checkpoints store them by name.

    Attributes:
        norm: The norm of a usual row's gradient at the start.
        noise: The deviation of the noise on the mean gradient over all sites and steps, for a
            clipping bound of 1.
        steps: The number of steps that the run has planned.
        size: The number of entries of y.
        has_class_weights: Whether the lower loss weighs rows by their class.
        models_rates: Whether the task is counts or survival.
    """

    norm: float
    noise: float
    steps: int
    size: int
    has_class_weights: bool = False
    models_rates: bool = False

    def __post_init__(self) -> None:
        """Check the numbers, since other sites' word must not decide the guarantee.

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
    def clipping_bound(self) -> float:
        """This is the largest norm that a row's gradient keeps.

        Clipping biases the answer, so it is only as hard as the noise makes worth while. Hard
        clipping makes the loss nearly linear, and then a small error in the class weights tips all
        predictions towards one class. In a model of rates it would shorten only the gradients of
        the rows with events, and so make all predicted rates too low.
        """
        if self.models_rates:
            return self.norm * SHARE_FOR_RATES
        lowest = LOWEST_SHARE_WITH_CLASS_WEIGHTS if self.has_class_weights else LOWEST_SHARE
        share = NOISE_NORM_AT_SHARE_ONE / (self.noise * math.sqrt(self.size))
        return self.norm * min(max(share, lowest), HIGHEST_SHARE)

    @property
    def longest_step(self) -> float:
        """This is the longest step of y and z. A score moves about `norm` times as far as they."""
        return SCORE_NOISE / (self.norm * self.clipping_bound * self.noise * self.steps)

    @property
    def curvature(self) -> float:
        """This is the largest curvature L of the clipped losses, without the penalties."""
        return RELATIVE_CURVATURE * self.norm * self.clipping_bound
