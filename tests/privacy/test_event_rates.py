"""Private models of counts and of survival."""

import numpy as np
import pytest

from dsbo import InputError
from tests.privacy.support import BUDGET, exact_scores
from tests.support.event_tables import draw_rows, event_sites, write_sites

PRIVACY = BUDGET | {"ranges": {"age": [40, 80], "dose": [-2, 2]}}


@pytest.mark.parametrize("task", ["counts", "survival"])
def test_clipping_does_not_erase_rare_events(run, known_key, task):
    """About 6% of the rows have one. A bound at the size of a usual gradient would drop those."""
    tables = [draw_rows(task, 4000, seed, shift=-3.8) for seed in (0, 1)]
    result = run(write_sites(task, tables, rounds=15) | {"privacy": PRIVACY})
    rows = draw_rows(task, 4000, seed=2, shift=-3.8)
    true_log_ratios = 0.04 * (rows["age"] - 60) - 0.5 * rows["dose"] + 0.6 * (rows["ward"] == "b")
    true_ratios = np.exp(true_log_ratios - 3.8)
    if task == "counts":
        truth = 0.8 * true_ratios * rows["time"]
        expected = result.predict(rows)["prediction"].to_numpy()
    else:
        truth = true_ratios * (500 / 400) ** 2
        expected = -np.log(result.predict(rows, at=500)["survival_500"].to_numpy())
    assert expected.mean() == pytest.approx(truth.mean(), rel=0.25)
    assert np.corrcoef(np.log(expected), np.log(truth))[0, 1] > 0.9
    assert result.summary["privacy"]["epsilon"] <= 4


@pytest.mark.parametrize(
    ("task", "name"), [("counts", "deviance_explained"), ("survival", "concordance")]
)
def test_a_noised_score_is_near_the_exact_one(run, known_key, task, name):
    settings = write_sites(task, [draw_rows(task, 4000, seed=0)], rounds=5) | {"privacy": PRIVACY}
    result = run(settings)
    noised, exact = result.summary["metrics"], exact_scores(result.path, "a")
    error = noised[f"holdout_{name}_se"]
    assert noised[f"holdout_{name}"] == pytest.approx(exact[f"holdout_{name}"], abs=2 * error)
    assert error < 0.15


def test_durations_that_the_noise_hides_need_a_range(run, known_key):
    settings = event_sites("survival", rows=60, rounds=1) | {"privacy": PRIVACY | {"epsilon": 1}}
    with pytest.raises(InputError, match="the noise hides the size of 'time'"):
        run(settings)
    result = run(settings, overrides={"privacy.ranges.time": [0, 900]})
    assert result.summary["status"] == "finished"
