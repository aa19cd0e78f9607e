"""The paired comparison of two models' losses."""

import math

import numpy as np
import pytest
from scipy import stats

from dsbo_node.summaries.paired_losses import PairedLosses, Verdict


def test_joined_sites_give_the_paired_t_test_of_the_pooled_rows():
    losses, reference = np.random.default_rng(0).exponential(size=(2, 50))
    joined = PairedLosses.of(losses[:20], reference[:20])
    joined = joined.join(PairedLosses.of([], [])).join(PairedLosses.of(losses[20:], reference[20:]))
    expected = stats.ttest_rel(reference, losses).confidence_interval()
    assert joined.interval == pytest.approx(tuple(expected))
    assert (joined.loss, joined.reference_loss) == pytest.approx((losses.mean(), reference.mean()))


def test_copies_of_a_row_in_one_group_add_no_certainty():
    losses, reference = np.random.default_rng(1).exponential(size=(2, 12))
    copied = PairedLosses.of(np.tile(losses, 5), np.tile(reference, 5), np.tile(np.arange(12), 5))
    assert copied.interval == pytest.approx(PairedLosses.of(losses, reference).interval)


def test_groups_of_unequal_size_get_the_cluster_robust_error():
    generator = np.random.default_rng(2)
    gains, groups = generator.normal(size=40), 7 * generator.integers(6, size=40)
    residuals = [(gains - gains.mean())[groups == group].sum() for group in set(groups)]
    expected = math.sqrt(np.square(residuals).sum() * 6 / 5) / 40
    assert PairedLosses.of(np.zeros(40), gains, groups).standard_error == pytest.approx(expected)


@pytest.mark.parametrize(
    ("gains", "margin", "verdict"),
    [
        ([1.0, 1.1, 0.9], 0, Verdict.BETTER),
        ([-1.0, -1.1, -0.9], 0.5, Verdict.WORSE),
        ([1.0, 1.1, 0.9], 1.1, Verdict.NEGLIGIBLE),
        ([0.0, 0.1, -0.1], 0.5, Verdict.NEGLIGIBLE),
        ([0.0, 0.0, 0.0], 0, Verdict.NEGLIGIBLE),
        ([0.0, 1.0, -1.0], 0.5, Verdict.UNCLEAR),
        ([5.0], 0, Verdict.UNCLEAR),
    ],
)
def test_a_verdict_needs_a_gain_that_is_certain_and_matters(gains, margin, verdict):
    assert PairedLosses.of(np.zeros(len(gains)), gains).judge(margin) is verdict


def test_an_average_counts_each_part_equally():
    random = np.random.default_rng(3)
    gains = [random.normal(0.1, 1, rows) for rows in (300, 3000)]
    parts = [PairedLosses.of(np.zeros(len(own)), own) for own in gains]
    average = PairedLosses.average(parts)
    assert average.rows == 3300
    assert average.gain == pytest.approx(np.mean([own.mean() for own in gains]))
    expected = np.hypot(*(part.standard_error for part in parts)) / 2
    assert average.standard_error == pytest.approx(expected, rel=0.01)
