"""An AUC's standard error and interval, against the pairs themselves and against repeated draws."""

from statistics import NormalDist

import numpy as np
import pytest

from dsbo_node.summaries.noised_scores import NoisedSplitScores
from dsbo_node.summaries.scores import ScoreHistogram


def draw_counts(random, auc, negatives, positives, bins=256):
    distance = 2**0.5 * NormalDist().inv_cdf(auc)
    scores = random.normal(size=negatives), distance + random.normal(size=positives)
    return [np.histogram(each.clip(-4, 8), bins, (-4, 8))[0] for each in scores]


def metrics_of(negative, positive):
    return ScoreHistogram(tuple(negative), tuple(positive)).metrics()


def test_the_standard_error_is_delongs():
    random = np.random.default_rng(0)
    negative, positive = random.integers(0, 8, 60), random.integers(3, 10, 25)
    pairs = (np.sign(positive[:, None] - negative) + 1) / 2
    variance = pairs.mean(1).var(ddof=1) / 25 + pairs.mean(0).var(ddof=1) / 60
    found = metrics_of(np.bincount(negative, minlength=10), np.bincount(positive, minlength=10))
    assert (found["auc"], found["auc_se"]) == pytest.approx((pairs.mean(), variance**0.5))


@pytest.mark.parametrize(
    ("auc", "negatives", "positives"), [(0.7, 200, 200), (0.88, 90, 10), (0.97, 12, 8)]
)
def test_the_interval_covers_also_near_1_and_with_few_rows(auc, negatives, positives):
    random = np.random.default_rng(0)
    found = [metrics_of(*draw_counts(random, auc, negatives, positives)) for _ in range(500)]
    assert 0.92 <= np.mean([each["auc_low"] <= auc <= each["auc_high"] for each in found]) <= 0.98


@pytest.mark.parametrize(("negative", "positive"), [((9, 0), (0, 9)), ((5, 4), (0, 1))])
def test_a_perfect_ranking_or_a_single_row_is_not_sure(negative, positive):
    found = metrics_of(negative, positive)
    assert found["auc_se"] > 0.03 and found["auc_low"] < 0.9


def test_a_noised_standard_error_includes_the_noise():
    random, found = np.random.default_rng(0), []
    for _ in range(400):
        counts = np.array(draw_counts(random, 0.9, 4000, 4000, bins=24))
        noised = (counts + random.normal(0, 25, counts.shape)).round().astype(int)
        ranking = ScoreHistogram(*map(tuple, noised))
        found.append(NoisedSplitScores(8000, noise_variance=25**2, ranking=ranking).metrics(1.0))
    spread = np.std([each["auc"] for each in found])
    assert spread > 2 * metrics_of(*counts)["auc_se"]
    assert np.mean([each["auc_se"] for each in found]) == pytest.approx(spread, rel=0.12)
