"""Metrics and their standard errors come from these exact sums, so sites need not share rows.

Each kind of prediction has one `Sum` with a `metrics` method, and `SplitScores` holds those that
apply to a split. A metric that the rows leave undefined is left out. To add a score, see
`engine.evaluation`.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dsbo_node.summaries.auc_errors import describe_auc_error
from dsbo_node.summaries.base import MalformedSummary, Sum
from dsbo_node.summaries.disclosure import Disclosure, Topic
from dsbo_node.summaries.event_scores import DevianceMoments, SurvivalHistogram

Scores = dict[str, float]

EXACT_SCORES = Disclosure(
    Topic.SCORES,
    plain=(
        "sums of losses and metrics, counts by true and predicted class at a few thresholds, and "
        "smoothed scores; for grouped rows, sums that show how alike a group's ranks are"
    ),
)


def add_prefix(prefix: str, scores: Scores) -> Scores:
    """Name the metrics after their split, as in `test_accuracy`."""
    return {f"{prefix}_{name}": value for name, value in scores.items()}


@dataclass(frozen=True)
class Mean(Sum):
    """A weighted mean is sent as its numerator and its denominator."""

    total: float
    weight: float


def compute_means(means: dict[str, Mean | None]) -> Scores:
    """Return the value of each mean that is there and has some weight."""
    return {name: mean.total / mean.weight for name, mean in means.items() if mean and mean.weight}


@dataclass(frozen=True)
class ClassCounts(Sum):
    """For each true class, these count its rows and those that were predicted correctly."""

    correct: tuple[int, ...]
    rows: tuple[int, ...]

    def __post_init__(self) -> None:
        if len(self.correct) != len(self.rows):
            raise MalformedSummary("`correct` and `rows` have different numbers of classes")

    def metrics(self) -> Scores:
        return compute_accuracies(self.correct, self.rows)


def compute_accuracies(correct_by_class: ArrayLike, rows_by_class: ArrayLike) -> Scores:
    """Return the accuracies, their standard errors, and those of always guessing one class."""
    correct = np.array(correct_by_class, dtype=np.float64)
    rows = np.array(rows_by_class, dtype=np.float64)
    found = {}
    if len(rows) == 2 and rows[1]:
        found["recall"] = correct[1] / rows[1]
    correct = correct[rows > 0]
    rows = rows[rows > 0]
    found |= {
        "accuracy": correct.sum() / rows.sum(),
        "accuracy_se": math.sqrt(_variance_of_share(correct.sum(), rows.sum())),
        "trivial_accuracy": rows.max() / rows.sum(),
        "balanced_accuracy": (correct / rows).mean(),
        "balanced_accuracy_se": math.sqrt(_variance_of_share(correct, rows).sum()) / len(rows),
        "trivial_balanced_accuracy": 1 / len(rows),
    }
    return {name: float(value) for name, value in found.items()}


def _variance_of_share(correct: Any, rows: Any) -> NDArray[np.float64]:
    """Return Agresti and Coull's variance, which is not 0 when a few rows are all correct."""
    share = (correct + 1) / (rows + 2)
    return np.asarray(share * (1 - share) / (rows + 2))


@dataclass(frozen=True)
class GroupedPlacements(Sum):
    """These sums show how much groups of rows add to an AUC's variance, as in Obuchowski's method.

    A row's placement is the share of the other class at its site that it is in order with, minus
    the mean of those shares. A group has one sum of them for each class.

    Attributes:
        size_squares: The sum over groups of the square of their number of rows.
        row_squares: The sums of the squared placements of the negative rows, and the positive ones.
        group_products: The sums over groups of the products of their two sums, as a flat matrix.
    """

    rows: int
    size_squares: int
    row_squares: tuple[float, ...]
    group_products: tuple[float, ...]

    def compute_design_effect(self, negatives: float, positives: float) -> float:
        """Return the variance of the AUC over what it would be if all rows were independent."""
        weights = 1 / np.array([negatives, positives])
        largest = self.size_squares / self.rows  # This holds if a group's rows are all the same.
        independent = np.square(weights) @ self.row_squares
        if independent <= 0:
            return largest
        return max(float(np.outer(weights, weights).ravel() @ self.group_products / independent), 1)


@dataclass(frozen=True)
class ScoreHistogram(Sum):
    """These count the rows of two classes by the model's score, from the lowest bin upwards."""

    negative: tuple[int, ...]
    positive: tuple[int, ...]
    groups: GroupedPlacements | None = None

    def __post_init__(self) -> None:
        if len(self.negative) != len(self.positive):
            raise MalformedSummary("`negative` and `positive` have different numbers of bins")

    def auc(self) -> float | None:
        """Return the area under the ROC curve, or None unless both classes have rows."""
        negative, positive = np.array([self.negative, self.positive], dtype=np.float64)
        pairs = negative.sum() * positive.sum()
        if pairs <= 0:
            return None
        # Two rows in one bin count as a tie, which is half a correctly ordered pair.
        return float((positive * (negative.cumsum() - negative / 2)).sum() / pairs)

    def metrics(self) -> Scores:
        auc = self.auc()
        if auc is None:
            return {}
        negative, positive = np.array([self.negative, self.positive], dtype=np.float64)[:, ::-1]
        precision = positive.cumsum() / np.maximum((negative + positive).cumsum(), 1)
        design_effect = 1.0
        if self.groups:
            design_effect = self.groups.compute_design_effect(negative.sum(), positive.sum())
        return {
            "auc": auc,
            **describe_auc_error(auc, negative[::-1], positive[::-1], design_effect),
            "average_precision": float(precision @ positive / positive.sum()),
            "trivial_average_precision": float(precision[-1]),
        }


@dataclass(frozen=True)
class RegressionMoments(Sum):
    """These sums give R² with its standard error, and the errors in the target's units.

    Each field is the sum of the product that it names, where `t` is a target and `e` its squared
    error. So `et2` is Σ e t². `absolute_errors` is Σ √e.
    """

    count: float
    t: float
    t2: float
    t3: float
    t4: float
    e: float
    et: float
    et2: float
    e2: float
    absolute_errors: float

    def metrics(self) -> Scores:
        """Return the metrics. The trivial prediction is the mean of these targets."""
        return self._compute_r2() | {
            "rmse": math.sqrt(self.e / self.count),
            "trivial_rmse": math.sqrt(max(self.t2 - self.t * self.t / self.count, 0) / self.count),
            "mae": self.absolute_errors / self.count,
        }

    def _compute_r2(self) -> Scores:
        """Return R² = 1 − Σ e / Σ d, where d is a target's squared deviation from their mean."""
        deviations = self.t2 - self.t * self.t / self.count
        if not deviations > 0:  # This also holds for NaN.
            return {}
        mean = self.t / self.count
        ratio = self.e / deviations
        # By the delta method, the ratio's error is that of Σ (e − ratio d), divided by Σ d.
        ed = self.et2 - 2 * mean * self.et + mean * mean * self.e
        d2 = self.t4 - mean * (4 * self.t3 - mean * (6 * self.t2 - 3 * mean * self.t))
        variance = max(self.e2 - 2 * ratio * ed + ratio * ratio * d2, 0)
        return {"r2": 1 - ratio, "r2_se": math.sqrt(variance) / deviations}


@dataclass(frozen=True)
class MultiLabelCounts(Sum):
    """Several float targets in a row may be yes/no labels, which only all rows together can tell.

    `as_labels` scores them as if they were.
    """

    values_not_binary: int
    rows_not_one_hot: int
    as_labels: ClassCounts

    @property
    def are_labels(self) -> bool:
        return self.rows_not_one_hot > 0 and self.values_not_binary == 0


@dataclass(frozen=True)
class LossMoments(Sum):
    """These sums over one loss for each row give the mean loss and its standard error.

    A user's problem gives only the mean loss of a group of rows, which then stands for each of
    them. `groups` counts the losses that are independent.
    """

    total: float
    squares: float
    rows: int
    groups: int

    @property
    def mean(self) -> float:
        return self.total / self.rows

    @property
    def standard_error(self) -> float:
        """The standard error is infinite where there is only one group."""
        if self.groups <= 1:
            return math.inf
        deviations = max(self.squares - self.total * self.total / self.rows, 0)
        return math.sqrt(deviations / (self.groups - 1) / self.rows)

    def metrics(self) -> Scores:
        if self.groups <= 1:
            return {"loss": self.mean}
        return {"loss": self.mean, "loss_se": self.standard_error}


@dataclass(frozen=True)
class SplitScores(Sum):
    """These are all the sums about one model on one split. Those that do not apply are None.

    Attributes:
        rows: The number of rows that were scored.
        rows_withheld: The rows of sites whose split is too small for its scores to be sent.
        loss: The problem's loss, in which agents count as they do in the objective.
        row_losses: The loss of each row, which only the held-out split has.
        user_metrics: What the problem's `metrics` method returns. They replace built-in metrics
            of the same name.
    """

    disclosures = (EXACT_SCORES,)

    rows: int = 0
    rows_withheld: int = 0
    classes: ClassCounts | None = None
    ranking: ScoreHistogram | None = None
    regression: RegressionMoments | None = None
    multi_label: MultiLabelCounts | None = None
    deviance: DevianceMoments | None = None
    survival: SurvivalHistogram | None = None
    loss: Mean | None = None
    row_losses: LossMoments | None = None
    user_metrics: dict[str, Mean] = field(default_factory=dict)

    def metrics(self) -> Scores:
        """Return the metrics by their names without the split, such as `accuracy`."""
        found: Scores = {}
        if self.rows:
            found["rows"] = self.rows
        if self.rows_withheld:
            found["rows_withheld"] = self.rows_withheld
        if self.multi_label and self.multi_label.are_labels:
            found |= self.multi_label.as_labels.metrics()
        elif self.regression:
            found |= self.regression.metrics()
        for part in (self.classes, self.ranking, self.deviance, self.survival, self.row_losses):
            if part:
                found |= part.metrics()
        return found | self.problem_metrics()

    def problem_metrics(self) -> Scores:
        """Return only the means of what the problem itself computes: its loss and its metrics."""
        return compute_means({"loss": self.loss, **self.user_metrics})


@dataclass(frozen=True)
class ConfusionCounts(Sum):
    """These say which classes the final model confuses, and how well it ranks two.

    `matrix` holds a row for each true class, one after the other, with a count for each predicted
    class. It is None where no row was classified. For two classes, `between_thresholds` gives such
    a matrix at each of a few fixed probabilities.
    """

    disclosures = (EXACT_SCORES,)

    matrix: tuple[int, ...] | None = None
    ranking: ScoreHistogram | None = None
    between_thresholds: ScoreHistogram | None = None

    def __post_init__(self) -> None:
        if self.matrix and math.isqrt(len(self.matrix)) ** 2 != len(self.matrix):
            raise MalformedSummary("`matrix` is not square")
