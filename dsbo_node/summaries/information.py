"""From these sums, sites agree on the intervals of the final model's coefficients or curves.

Vectors and matrices have the order of `engine.intervals.site_loss.SiteLoss`, and a matrix is sent
row after row.
"""

from dataclasses import dataclass
from typing import Self

from dsbo_node.config.run import Run
from dsbo_node.summaries.base import Sum, Summary
from dsbo_node.summaries.disclosure import Disclosure, Topic
from dsbo_node.summaries.encoding import FloatArray, IntArray


def _has_intervals(run: Run) -> bool:
    return bool(run.intervals) and run.problem.may_have_intervals


INFORMATION = Disclosure(
    Topic.INTERVALS,
    plain=(
        "of all rows but the test rows, counts by level, by outcome and on each side of a number's "
        "mean, and the summed loss and gradient near the final model; sums of products of "
        "each two features, weighted by the loss's curvature and by the squared residual, without "
        "small sites and the rows of a site's rare levels"
    ),
    applies_to=_has_intervals,
)


@dataclass(frozen=True)
class FittedRowCounts(Sum):
    """These count the rows of the exact fit, and those that go into `InformationSums`.

    Attributes:
        weights: The sum of the rows' weights, which differ if sites do not count by their rows.
        squared_weights: The sum of their squares.
        by_level: The rows with each level of each column, and then with each kind of outcome.
        sent_groups: The groups that have a sent row. A row that belongs with no other is a group.
    """

    disclosures = (INFORMATION,)

    by_level: IntArray | None
    sent_by_level: IntArray | None
    rows: int = 0
    weights: float = 0.0
    squared_weights: float = 0.0
    sent_rows: int = 0
    sent_groups: int = 0


@dataclass(frozen=True)
class LossAndGradient(Sum):
    """These are the sums over the fitted rows of the loss and of its gradient."""

    disclosures = (INFORMATION,)

    loss: float
    gradient: FloatArray


@dataclass(frozen=True)
class InformationSums(Sum):
    """These matrices give the covariance of the estimated weights.

    Attributes:
        weights: The sum of the weights of the rows in the matrices.
        hessian: The Hessian of the summed loss.
        gradient_products: The sum over groups of the outer product of the group's gradient, which
            is the middle of the sandwich. It is sent only where the Hessian cannot stand for it.
    """

    disclosures = (INFORMATION,)

    weights: float
    hessian: FloatArray
    gradient_products: FloatArray | None


@dataclass(frozen=True)
class EstimatesOfRoot(Summary):
    """These are the flat arrays that the root has computed from the sums, or none if it has failed.

    Machines round differently, so all sites store these, and their results have the same bytes.
    """

    disclosures = (INFORMATION,)

    arrays: dict[str, FloatArray]

    def join(self, other: Self) -> Self:
        return self if self.arrays else other
