"""Thresholds, calibration and residuals, against what the model predicts for the test rows."""

import json
import re

import numpy as np
import pytest
import torch
from sklearn import metrics as sklearn

from dsbo_node.data.minimum_row_counts import MIN_ROWS
from dsbo_node.engine.evaluation.prediction_checks import (
    check_own_predictions,
    check_pooled_predictions,
)
from dsbo_node.engine.evaluation.row_predictions import RowPredictions
from dsbo_node.summaries.calibration import CalibrationSums
from launcher.report.blocks import ReportPage
from launcher.report.html_renderer import write_page
from launcher.report.sections.predictions import show_predictions
from tests.support.pages import Report, page_of
from tests.support.tables import rows_of, two_sites, write_table

CLASSES = {"classifies": True, "schema": None}
QUANTITY = {"classifies": False, "schema": None}


def pool(sites, spec):
    """Return the files, and the calibration sums that were sent."""
    sent = []
    predictions = [RowPredictions.from_outputs(*map(torch.tensor, site), spec) for site in sites]
    files = check_pooled_predictions(
        predictions, spec, "test", min_rows=MIN_ROWS, merge=lambda sums: sent.append(sums) or sums
    )
    return files, [sums for sums in sent if isinstance(sums, CalibrationSums)]


def test_the_thresholds_are_scikit_learns(run):
    x, y = rows_of(300, seed=5, signal=0.7)
    result = run(two_sites(*rows_of(200, signal=0.7), rounds=4, test=(x, y)))
    chances = np.array(result.predict("test.csv")["p_1"])
    for site in (None, "north"):
        report = page_of(result.path, site)
        for threshold in (0.3, 0.5, 0.6):
            flags = chances > threshold
            shares = (
                sklearn.recall_score(y, flags),
                sklearn.recall_score(y, flags, pos_label=0),
                sklearn.precision_score(y, flags),
                flags.mean(),
            )
            assert f" {threshold:.0%} " + " ".join(f"{s:.1%}" for s in shares) in report.text
        assert (
            f"expects {chances.mean():.1%} of these rows to be '1', and {y.mean():.1%}"
            in report.text
        )
        assert len(report.charts["calibration curve"]["x"]) == 10


def test_a_regressions_errors_are_in_the_targets_units(run):
    (x, y), (test_x, test_y) = rows_of(200, classes=0), rows_of(150, seed=5, classes=0)
    y, test_y = 1e6 + 1e5 * y, 1e6 + 1e5 * test_y
    result = run(two_sites(x, y, rounds=4, test=(test_x, test_y)))
    residuals = test_y - np.array(result.predict("test.csv")["prediction"])
    found = result.summary["metrics"]
    assert found["test_rmse"] == pytest.approx(np.sqrt(np.mean(residuals**2)), rel=1e-4)
    assert found["test_mae"] == pytest.approx(np.abs(residuals).mean(), rel=1e-4)
    assert found["test_trivial_rmse"] == pytest.approx(test_y.std(), rel=1e-4)

    shared = page_of(result.path)
    assert shared.charts["residuals"]["dots"] == []
    assert not re.search(r"\de\+\d", shared.text)
    assert "The grey dots are single rows" in page_of(result.path, "north").text
    own = json.loads((result.path / "nodes/north/private/calibration.json").read_text())
    assert sorted(point[1] for point in own["points"]) == pytest.approx(sorted(residuals), abs=1)


@pytest.mark.parametrize("slope", [1, 3])
def test_a_calibration_curve_shows_a_model_that_is_too_sure(slope):
    random = np.random.default_rng(0)
    log_odds = random.normal(size=(4, 5000))
    labels = (random.random(log_odds.shape) < 1 / (1 + np.exp(-log_odds))).astype(int)
    files, _ = pool(zip(slope * log_odds, labels, strict=True), CLASSES)
    for group in files["calibration.json"]["groups"]:
        odds = (group["predicted"] / (1 - group["predicted"])) ** (1 / slope)
        assert group["observed"] == pytest.approx(odds / (1 + odds), abs=0.04)
        assert group["rows"] == pytest.approx(2000, rel=0.2)


@pytest.mark.parametrize("rows", [9, 10, 19, 35, 400])
def test_no_bin_that_is_sent_has_only_a_few_rows(rows):
    random = np.random.default_rng(rows)
    predictions = np.append(random.normal(size=rows - 1), 50.0)
    files, sent = pool([(predictions, predictions + random.normal(size=rows))], QUANTITY)
    if rows < MIN_ROWS:
        assert files == {} and not any(any(sums.rows) for sums in sent)
        return
    (sums,) = sent
    assert sum(sums.rows) == rows and all(n == 0 or n >= MIN_ROWS for n in sums.rows)
    assert "points" not in files["calibration.json"]


def test_many_classes_get_their_confidence_and_a_count_of_the_mistakes(tmp_path):
    random = np.random.default_rng(0)
    scores, labels = torch.tensor(random.normal(size=(500, 25))), random.integers(25, size=500)
    own = RowPredictions.from_outputs(scores, torch.tensor(labels), CLASSES)
    blocks = show_predictions(check_own_predictions(own, CLASSES, "test"), [], "this site's")
    write_page(ReportPage("", list(blocks)), tmp_path)
    text, guesses = Report(tmp_path).text, scores.argmax(1).numpy()
    kinds = len({pair for pair in zip(labels, guesses, strict=True) if pair[0] != pair[1]})
    assert f"the 20 commonest of its {kinds} kinds of mistake" in text
    confidence, accuracy = scores.softmax(1).amax(1).mean(), (guesses == labels).mean()
    assert f"expects {confidence:.1%} of its answers to be right, and {accuracy:.1%} are" in text


@pytest.mark.parametrize("task", ["counts", "survival"])
def test_observed_and_expected_events_are_those_of_the_predictions(run, task):
    random = np.random.default_rng(0)
    x, followed = random.normal(size=(900, 2)), random.integers(1, 4, size=900).astype(float)
    rates = 0.4 * np.exp(x[:, 0])
    events = random.poisson(rates * followed)
    if task == "survival":
        times = np.ceil(10 * random.exponential(1 / rates)) / 10
        events, followed = (times <= followed).astype(int), np.minimum(times, followed)
    settings = two_sites(x[:600], events[:600], rounds=10, duration=followed[:600])
    settings["data"] |= {"task": task, "target": "y"}
    test = write_table("test.csv", x[600:], events[600:], duration=followed[600:])
    settings["topology"]["nodes"]["north"]["data"]["test"] = test
    result = run(settings)

    found = result.predict(test, at=np.unique(followed) if task == "survival" else None)
    if task == "survival":
        survival = [found[f"survival_{t:.15g}"][k].as_py() for k, t in enumerate(followed[600:])]
        expected, risks = -np.log(survival), found["prediction"].to_numpy()
    else:
        expected, risks = found["prediction"].to_numpy(), found["rate"].to_numpy()
    own = json.loads((result.path / "nodes/north/private/calibration.json").read_text())
    groups = np.split(risks.argsort(), np.cumsum([group["rows"] for group in own["groups"]])[:-1])
    chart = page_of(result.path, "north").charts["observed against expected"]
    assert chart["x"] == list(range(1, 11))
    assert chart["reference"] == pytest.approx([expected[g].mean() for g in groups], rel=1e-3)
    assert chart["y"] == pytest.approx([events[600:][g].mean() for g in groups])

    shared = page_of(result.path).text
    assert f"against {events[600:].sum()} observed" in shared
    assert ("Poisson deviance" if task == "counts" else "Its concordance is") in shared
    assert f"the log of the {'rate' if task == 'counts' else 'hazard'}" in shared
