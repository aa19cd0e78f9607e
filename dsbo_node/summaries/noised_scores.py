"""Under `privacy`, metrics come from these noised sums, to which each row adds a bounded amount."""

import math
from dataclasses import dataclass

import numpy as np

from dsbo_node.summaries.auc_errors import compute_delong_variance, compute_influences
from dsbo_node.summaries.base import Sum
from dsbo_node.summaries.disclosure import Disclosure, ReleaseKind, Topic
from dsbo_node.summaries.event_scores import estimate_concordance
from dsbo_node.summaries.scores import ScoreHistogram, Scores, compute_accuracies

# A row's loss and the size of its standardised target are clipped to these.
LARGEST_LOSS = 5.0
LARGEST_TARGET = 4.0
LARGEST_COUNT = 8.0  # This is over `EventRates.scale`.
RISK_BINS = 16  # The histogram of survival has so many for each bin of time.
# An AUC is reported as NaN if the noise could move it by more than this.
LARGEST_AUC_ERROR = 0.02
# An RMSE is left out if the noise in its square is more than this share of that.
LARGEST_MSE_NOISE = 0.25
# A concordance is NaN unless the number of events is so many times the noise in it.
CLEAR_EVENTS = 3.0

NOISED_SCORES = Disclosure(
    Topic.SCORES,
    private=(
        "noised sums of bounded losses, right answers and histograms, but none of training rows"
    ),
    paid_by=(ReleaseKind.SCORES, ReleaseKind.LAST_SCORES),
)


@dataclass(frozen=True)
class NoisedRegressionSums(Sum):
    """These are the sums of a regression's squared errors, targets and squared targets."""

    squared_errors: int
    targets: int
    squared_targets: int


@dataclass(frozen=True)
class NoisedDevianceSums(Sum):
    """These sum the losses of a model of counts and of the usual rate, and the rows' counts.

    `usual_counts` are those that the usual rate gives the rows.
    """

    losses: int
    usual_losses: int
    counts: int
    usual_counts: int


@dataclass(frozen=True)
class NoisedClassCounts(Sum):
    """These count the correct and the wrong predictions, in all and for each true class."""

    correct_minus_wrong: int
    correct: tuple[int, ...]
    wrong: tuple[int, ...]


@dataclass(frozen=True)
class NoisedSplitScores(Sum):
    """These are all the noised sums about one split. Those that do not apply are None.

    Before it is added, each row's loss, error or target is mapped linearly from its bounds onto
    −1 to 1. The sums are whole numbers, so that their last digits tell nothing. `rows` is exact,
    and `noise_variance` is the variance of the noise in each of the other numbers.
    """

    disclosures = (NOISED_SCORES,)

    rows: int
    noise_variance: float
    losses: int | None = None
    regression: NoisedRegressionSums | None = None
    classes: NoisedClassCounts | None = None
    ranking: ScoreHistogram | None = None
    deviance: NoisedDevianceSums | None = None
    survival: tuple[int, ...] | None = None  # The censored rows and the events, by time and risk.

    def metrics(self, target_scale: float) -> Scores:
        """Return the metrics. Standard errors include the noise, and what it swamps is NaN.

        `target_scale` is what a regression's target was divided by.
        """
        found: Scores = {"rows": self.rows}
        if self.losses is not None:
            found |= self._estimate_loss(self.losses)
        if self.regression:
            found |= self._estimate_r2(self.regression)
            found |= self._estimate_rmse(self.regression, target_scale)
        if self.classes:
            found |= self._estimate_accuracies(self.classes)
        if self.ranking:
            found |= self._estimate_auc(self.ranking)
        if self.deviance:
            found |= self._estimate_deviance_explained(self.deviance)
        if self.survival:
            found |= self._estimate_concordance(self.survival)
        return found

    @property
    def _noise_deviation(self) -> float:
        return math.sqrt(self.noise_variance)

    @property
    def _noise_in_share(self) -> float:
        """This is the standard deviation that the noise gives a result of `_mean_share`."""
        return self._noise_deviation / self.rows / 2

    def _mean_share(self, total: int) -> float:
        """Turn a sum of values from −1 to 1 into their mean on a scale from 0 to 1."""
        return min(max((total / self.rows + 1) / 2, 0.0), 1.0)

    def _estimate_loss(self, losses: int) -> Scores:
        loss = LARGEST_LOSS * self._mean_share(losses)
        # The rows' spread is not sent. A loss is usually about as spread out as it is large.
        by_chance = loss / math.sqrt(self.rows)
        return {"loss": loss, "loss_se": math.hypot(by_chance, LARGEST_LOSS * self._noise_in_share)}

    def _estimate_r2(self, sums: NoisedRegressionSums) -> Scores:
        variance = self._mean_share(sums.squared_targets) - (sums.targets / self.rows) ** 2
        if variance <= 0:
            return {"r2": math.nan}
        ratio = self._mean_share(sums.squared_errors) / variance
        by_chance = 2 * ratio / math.sqrt(self.rows)  # This holds for normal errors and targets.
        by_noise = self._noise_in_share * math.hypot(1, ratio) / variance
        return {"r2": 1 - ratio, "r2_se": math.hypot(by_chance, by_noise)}

    def _estimate_rmse(self, sums: NoisedRegressionSums, target_scale: float) -> Scores:
        share = self._mean_share(sums.squared_errors)
        if self._noise_in_share >= LARGEST_MSE_NOISE * share:
            return {}
        rmse = target_scale * LARGEST_TARGET * math.sqrt(share)
        by_chance = math.sqrt(2 / self.rows)  # This holds for the squares of normal errors.
        by_noise = self._noise_in_share / share
        return {"rmse": rmse, "rmse_se": rmse * math.hypot(by_chance, by_noise) / 2}

    def _estimate_deviance_explained(self, sums: NoisedDevianceSums) -> Scores:
        count = LARGEST_COUNT * self._mean_share(sums.counts)
        usual_count = LARGEST_COUNT * self._mean_share(sums.usual_counts)
        if not (count and usual_count):
            return {"deviance_explained": math.nan}
        # The usual rate is only a rough one. The trivial prediction is these rows' own rate.
        gain = count * math.log(count / usual_count) - count + usual_count
        trivial = self._mean_share(sums.usual_losses) - gain / LARGEST_LOSS
        if trivial <= self._noise_in_share:
            return {"deviance_explained": math.nan}
        ratio = self._mean_share(sums.losses) / trivial
        by_chance = 2 * ratio * math.sqrt(abs(1 - ratio) / self.rows)  # This is as for an R².
        by_noise = self._noise_in_share * math.hypot(1, ratio) / trivial
        error = math.hypot(by_chance, by_noise)
        return {"deviance_explained": 1 - ratio, "deviance_explained_se": error}

    def _estimate_concordance(self, cells: tuple[int, ...]) -> Scores:
        counts = np.reshape(cells, (2, -1, RISK_BINS)).astype(np.float64)
        found = estimate_concordance(counts, noise_variance=self.noise_variance)
        noise_in_events = self._noise_deviation * math.sqrt(counts[1].size)
        if not found or counts[1].sum() < CLEAR_EVENTS * noise_in_events:
            return {"concordance": math.nan}
        return found

    def _estimate_accuracies(self, counts: NoisedClassCounts) -> Scores:
        correct = np.maximum(counts.correct, 0.5)
        rows = correct + np.maximum(counts.wrong, 0.5)
        found = compute_accuracies(correct, rows)
        noise_in_recalls = self._noise_deviation * float(np.linalg.norm(1 / rows)) / len(rows)
        return found | {
            "accuracy": self._mean_share(counts.correct_minus_wrong),
            "accuracy_se": math.hypot(found["accuracy_se"], self._noise_in_share),
            "balanced_accuracy_se": math.hypot(found["balanced_accuracy_se"], noise_in_recalls),
        }

    def _estimate_auc(self, ranking: ScoreHistogram) -> Scores:
        rarer_class_rows = min(sum(ranking.negative), sum(ranking.positive))
        # A bin's noise moves the AUC by its count over the class's, times at most about a half.
        noise = self._noise_deviation * math.sqrt(len(ranking.positive)) / 2
        auc = ranking.auc()
        if auc is None or noise >= LARGEST_AUC_ERROR * rarer_class_rows:
            return {"auc": math.nan}
        negative, positive = np.array([ranking.negative, ranking.positive], dtype=np.float64)
        by_noise = self.noise_variance * np.square(compute_influences(negative, positive)).sum()
        variance = compute_delong_variance(negative, positive) + by_noise
        return {"auc": min(max(auc, 0.0), 1.0), "auc_se": math.sqrt(variance)}
