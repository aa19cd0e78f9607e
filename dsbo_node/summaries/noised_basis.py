"""From these noised sums, private sites agree on an additive model's knots and pairs."""

from dataclasses import dataclass

from dsbo_node.config.run import Run
from dsbo_node.summaries.base import Sum
from dsbo_node.summaries.disclosure import Disclosure, ReleaseKind, Topic
from dsbo_node.summaries.encoding import IntArray


def _has_curves(run: Run) -> bool:
    return run.problem.has_curves


@dataclass(frozen=True)
class NoisedBasisSums(Sum):
    """These are the columns' histograms, or sums of a shared fit's residuals, with noise.

    Attributes:
        rows: The number of training rows, which is public. It is 0 if a site releases nothing.
        sums: The noised sums, rounded to whole numbers.
        noise_variance: The variance of the noise on each of them.
    """

    disclosures = (
        Disclosure(
            Topic.MOMENTS,
            private="for curves, a noised histogram of each column",
            paid_by=(ReleaseKind.KNOTS,),
            applies_to=_has_curves,
        ),
        Disclosure(
            Topic.MOMENTS,
            private="for pairs, noised sums of a shared fit's clipped residuals times one or two "
            "columns",
            paid_by=(ReleaseKind.ROUGH_FIT, ReleaseKind.PAIRS),
            applies_to=_has_curves,
        ),
    )

    rows: int
    sums: IntArray
    noise_variance: float
