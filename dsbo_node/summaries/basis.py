"""From these sums, sites agree on an additive model's basis, and on the share of its network."""

from dataclasses import dataclass

from dsbo_node.config.run import Run
from dsbo_node.summaries.base import Sum
from dsbo_node.summaries.disclosure import Disclosure, Topic
from dsbo_node.summaries.encoding import Float32Array, IntArray


def _has_curves(run: Run) -> bool:
    return run.problem.has_curves


@dataclass(frozen=True)
class FeatureHistograms(Sum):
    """These count the training rows at the points of each number's grid, and with each level."""

    disclosures = (
        Disclosure(
            Topic.MOMENTS,
            plain="for curves, each column's histogram, in which no bin has only a few rows",
            applies_to=_has_curves,
        ),
    )

    rows: int
    counts: IntArray


@dataclass(frozen=True)
class ResidualProducts(Sum):
    """These sums show what curves alone miss; see `data.basis.pairs`.

    Attributes:
        sums: For each two factors of different columns, the sum of their product times the
            residual, without the part that only repeats a column's curve.
        variances: The variance of each sum, if curves are all that there is.
        residual_squares: The sum of the squared residuals. For a regression, it is raised to what
            new rows would have.
        target_squares: What they are compared with; see `data.basis.residuals`.
    """

    disclosures = (
        Disclosure(
            Topic.MOMENTS,
            plain="for pairs, sums of the residuals of the site's own curves times two columns",
            applies_to=_has_curves,
        ),
    )

    sums: Float32Array
    variances: Float32Array
    residual_squares: float
    target_squares: float


@dataclass(frozen=True)
class CurveDetailSums(Sum):
    """These show how fine a curve must be, by number and band; see `data.basis.fine_detail`.

    Attributes:
        sums: The sum, over pairs of rows from different groups, of their residuals times their
            cosines' products.
        variances: The variance of that sum, if the curve has no detail in the band.
        expected: Its mean, if the weight of each of the band's cosines has a variance of 1.
    """

    disclosures = (
        Disclosure(
            Topic.MOMENTS,
            plain="for curves, how alike the residuals of rows with nearly equal values are",
            applies_to=_has_curves,
        ),
    )

    sums: Float32Array
    variances: Float32Array
    expected: Float32Array


@dataclass(frozen=True)
class PairAndDetailSums(Sum):
    """This carries all that a site tells about the residuals of its own curves."""

    pairs: ResidualProducts
    detail: CurveDetailSums


@dataclass(frozen=True)
class BlendLosses(Sum):
    """These are the held-out rows' summed losses under each candidate share of the network.

    `trivial` is their summed loss under a prediction that ignores the features.
    """

    disclosures = (
        Disclosure(
            Topic.SCORES,
            plain="the held-out loss of each blend of the curves and the network",
            applies_to=lambda run: run.may_have_network,
        ),
    )

    by_share: tuple[float, ...]
    trivial: float


@dataclass(frozen=True)
class BlendedScoreSums(Sum):
    """These sums over rows give the R² of the additive model's scores for the blended ones.

    Attributes:
        totals: The sum of the blended scores, for each output.
        squares: The sum of their squares.
        residual_squares: The sum of their squared differences from the additive model's.
    """

    disclosures = (
        Disclosure(
            Topic.SCORES,
            plain="sums that show how much of the blend's scores the curves explain",
            applies_to=lambda run: run.may_have_network,
        ),
    )

    rows: int
    totals: tuple[float, ...]
    squares: float
    residual_squares: float
