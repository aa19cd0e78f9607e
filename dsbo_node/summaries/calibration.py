"""These sums compare the final model's predictions with what was observed, from low to high.

Sites first pool their `ScoreMoments`, which give all of them the same bins. They then send their
`CalibrationSums` in those bins. See `engine.evaluation.calibration`.
"""

import math
from dataclasses import dataclass

from dsbo_node.summaries.base import MalformedSummary, Sum
from dsbo_node.summaries.disclosure import Disclosure, Topic

CALIBRATION = Disclosure(
    Topic.SCORES,
    plain=(
        "the sums of the final model's predictions and of the outcomes, in bins of which none has "
        "only a few rows"
    ),
)


@dataclass(frozen=True)
class ScoreMoments(Sum):
    """These sums give the mean and the standard deviation of a model's raw scores."""

    disclosures = (CALIBRATION,)

    count: int
    total: float
    squares: float

    @property
    def mean(self) -> float:
        return self.total / self.count

    @property
    def deviation(self) -> float:
        return math.sqrt(max(self.squares / self.count - self.mean**2, 0))


@dataclass(frozen=True)
class CalibrationSums(Sum):
    """Each field has a sum for each bin of the model's score, from the lowest bin upwards.

    `squared_residuals` is None for classes, whose spread follows from their shares.
    """

    disclosures = (CALIBRATION,)

    rows: tuple[int, ...]
    predicted: tuple[float, ...]
    observed: tuple[float, ...]
    squared_residuals: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if len({len(sums) for sums in vars(self).values() if sums is not None}) != 1:
            raise MalformedSummary("its fields have different numbers of bins")
