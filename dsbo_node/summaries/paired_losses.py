"""Two models are compared by the difference of their losses on each of the same rows.

Most of a loss's spread comes from rows that are hard for any model, and that cancels in the
difference. So a paired comparison finds gains that two scores with their own errors would hide.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from dsbo_node.summaries.base import Sum, join_all
from dsbo_node.summaries.scores import EXACT_SCORES

CONFIDENCE = 0.95


class Verdict(StrEnum):
    """A verdict says how a model compares with a reference. Files hold its value."""

    BETTER = "better"
    WORSE = "worse"
    NEGLIGIBLE = "negligible"
    UNCLEAR = "unclear"


@dataclass(frozen=True)
class PairedLosses(Sum):
    """These sums give a model's mean gain over a reference model, and the error of that gain.

    A row's gain is the reference's loss minus the model's, so a positive gain favours the model.
    The rows of one group, such as a patient's visits, are not independent. The standard error is
    therefore the cluster-robust one, in which each group counts once with the sum of its gains.

    Attributes:
        rows: The number of rows.
        groups: The number of groups. A row that belongs with no other is a group.
        loss_total: The sum of the model's losses.
        reference_total: The sum of the reference's losses.
        gain_squares: The sum over groups of the square of the group's gain.
        gains_times_sizes: The sum over groups of the group's gain times its number of rows.
        size_squares: The sum over groups of the square of the number of rows.
    """

    disclosures = (EXACT_SCORES,)

    rows: int = 0
    groups: int = 0
    loss_total: float = 0.0
    reference_total: float = 0.0
    gain_squares: float = 0.0
    gains_times_sizes: float = 0.0
    size_squares: float = 0.0

    @classmethod
    def of(
        cls, losses: ArrayLike, reference_losses: ArrayLike, groups: ArrayLike | None = None
    ) -> Self:
        """Sum up two losses for each row. Rows with equal numbers in `groups` belong together."""
        own = np.asarray(losses, dtype=np.float64)
        reference = np.asarray(reference_losses, dtype=np.float64)
        positions = np.arange(len(own))
        if groups is not None:
            positions = np.unique(groups, return_inverse=True)[1]
        gains = np.bincount(positions, weights=reference - own)
        sizes = np.bincount(positions)
        return cls(
            rows=len(own),
            groups=len(sizes),
            loss_total=float(own.sum()),
            reference_total=float(reference.sum()),
            gain_squares=float(gains @ gains),
            gains_times_sizes=float(gains @ sizes),
            size_squares=float(sizes @ sizes),
        )

    @classmethod
    def average(cls, parts: Sequence[Self]) -> Self:
        """Join sums so that each part counts equally, however many rows it has."""
        mean_rows = sum(part.rows for part in parts) / len(parts)
        return join_all(part._weigh(mean_rows / part.rows) for part in parts)

    def _weigh(self, weight: float) -> Self:
        """Let each row count so many times in the means. The number of rows stays as it is."""
        return replace(
            self,
            loss_total=weight * self.loss_total,
            reference_total=weight * self.reference_total,
            gain_squares=weight**2 * self.gain_squares,
            gains_times_sizes=weight**2 * self.gains_times_sizes,
            size_squares=weight**2 * self.size_squares,
        )

    @property
    def loss(self) -> float:
        return self.loss_total / self.rows

    @property
    def reference_loss(self) -> float:
        return self.reference_total / self.rows

    @property
    def gain(self) -> float:
        return self.reference_loss - self.loss

    @property
    def standard_error(self) -> float:
        """This is the standard error of `gain`. It is infinite unless there are two groups."""
        if self.groups <= 1:
            return math.inf
        gain = self.gain
        deviations = (
            self.gain_squares - 2 * gain * self.gains_times_sizes + gain * gain * self.size_squares
        )
        return math.sqrt(max(deviations, 0) * self.groups / (self.groups - 1)) / self.rows

    @property
    def interval(self) -> tuple[float, float]:
        """This is Student's 95% confidence interval for `gain`."""
        return self.compute_interval(CONFIDENCE)

    def compute_interval(self, confidence: float) -> tuple[float, float]:
        """Return Student's confidence interval for `gain` at any level."""
        from scipy.special import stdtrit  # A node that compares nothing is spared this import.

        quantile = float(stdtrit(max(self.groups - 1, 1), (1 + confidence) / 2))
        half_width = quantile * self.standard_error
        return self.gain - half_width, self.gain + half_width

    def judge(self, margin: float = 0.0) -> Verdict:
        """Say whether the model is better or worse than the reference.

        It is either if the interval leaves out zero and the gain is larger in size than `margin`,
        the largest difference in mean loss that does not matter. The difference is negligible if
        the whole interval lies within the margin, or if it is certain but no larger than that.
        """
        low, high = self.interval
        is_certain = low > 0 or high < 0
        if is_certain and abs(self.gain) > margin:
            return Verdict.BETTER if self.gain > 0 else Verdict.WORSE
        if is_certain or (-margin <= low and high <= margin):
            return Verdict.NEGLIGIBLE
        return Verdict.UNCLEAR
