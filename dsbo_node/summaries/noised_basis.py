"""From these noised sums, private sites agree on an additive model's knots and pairs."""

from dataclasses import dataclass

from dsbo_node.config.run import Run
from dsbo_node.summaries.base import Sum
from dsbo_node.summaries.disclosure import Disclosure, ReleaseKind, Topic
from dsbo_node.summaries.encoding import IntArray


def _has_curves(run: Run) -> bool:
    return run.problem.has_curves


@dataclass(frozen=True)
class NoisedRowSums(Sum):
    """These are sums over training rows, with noise, rounded to whole numbers.

    Attributes:
        rows: The number of rows, which is public. It is 0 at a site that releases nothing.
        sums: The noised sums.
        noise_variance: The variance of the noise on each of them.
    """

    rows: int
    sums: IntArray
    noise_variance: float


@dataclass(frozen=True)
class NoisedFeatureHistograms(NoisedRowSums):
    """These count the rows at the points of each number's grid, and with each level."""

    disclosures = (
        Disclosure(
            Topic.MOMENTS,
            private="for curves, a noised histogram of each column",
            paid_by=(ReleaseKind.KNOTS,),
            applies_to=_has_curves,
        ),
    )


@dataclass(frozen=True)
class NoisedResidualSums(NoisedRowSums):
    """These add up the residuals of a shared fit, times functions of one column or of two."""

    disclosures = (
        Disclosure(
            Topic.MOMENTS,
            private="for pairs, noised sums of a shared fit's clipped residuals times one or two "
            "columns",
            paid_by=(ReleaseKind.ROUGH_FIT, ReleaseKind.PAIRS),
            applies_to=_has_curves,
        ),
    )
