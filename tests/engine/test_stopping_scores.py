"""Which scores a run reports and stops by, once its model has seen the validation rows."""

import json
from pathlib import Path

import numpy as np
import pytest

import dsbo
from dsbo import InputError
from dsbo_node.config.early_stopping import EarlyStoppingSettings
from dsbo_node.engine.evaluation.model_quality_warnings import compute_error_margin
from dsbo_node.engine.hooks.early_stopping import StopTracker
from tests.support.tables import rows_of, two_sites


def coin_flips(rounds=30, **data):
    """There are so many features for each trusted row that the run ends with the last fit."""
    x, y = rows_of(200, features=40, signal=0)
    trusted = np.arange(200) % 2 == 0
    return two_sites(x, y, "label-correction", rounds, data=data, trusted=trusted)


def validation_scores(metrics):
    return [name for name in metrics if name.startswith("val_")]


@pytest.mark.parametrize("holdout_fraction", [0.25, 0])
def test_no_validation_score_is_reported_after_the_last_fit(run, holdout_fraction):
    result = run(coin_flips(holdout_fraction=holdout_fraction) | {"eval_every": 30})
    first, last = result.metrics
    assert last["alpha"] < first["alpha"]
    assert "val_accuracy" in first
    own = json.loads((result.path / "nodes/north/private/scores.json").read_text())
    assert [validation_scores(each) for each in (last, result.summary["metrics"], own)] == [[]] * 3
    splits = {json.loads(p.read_text())["split"] for p in result.path.rglob("classification.json")}
    assert splits == ({"holdout"} if holdout_fraction else set())


def test_stop_goes_by_the_held_out_loss_unless_it_names_another_metric(run):
    assert "reason" not in run(coin_flips() | {"stop": {"target": 0.6}}).summary
    easy = two_sites(*rows_of(400))
    assert run(easy | {"stop": {"target": 0.6}}).summary["reason"] == "holdout_loss reached 0.6"
    named = easy | {"stop": {"metric": "val_loss", "target": 0.6}}
    assert run(named).summary["reason"] == "val_loss reached 0.6"
    easy["data"]["holdout_fraction"] = 0
    assert run(easy | {"stop": {"target": 0.6}}).summary["reason"] == "val_loss reached 0.6"


def test_a_stop_that_names_a_validation_score_lets_the_last_fit_finish(run):
    stop = {"metric": "val_accuracy", "target": 0.9}
    summary = run(coin_flips(rounds=10) | {"stop": stop}).summary
    assert (summary["rounds"], summary.get("reason")) == (10, None)


@pytest.mark.slow
def test_a_comparison_chooses_by_held_out_rows_after_the_last_fit():
    settings = coin_flips(rounds=10) | {"eval_every": 10}
    design = {"run": settings, "methods": {"dsgda-local": {}}, "seeds": [0]}
    with pytest.raises(InputError, match="have no val_loss; use holdout_loss"):
        dsbo.compare(design | {"select": "val_loss"}, out="compared", quiet=True)
    dsbo.compare(design, out="compared", quiet=True)
    stored = json.loads(Path("compared/comparison.json").read_text())
    assert stored["design"]["select"] == "holdout_loss"


def stopping_round(stop, losses, noise):
    tracker, stop = StopTracker(), EarlyStoppingSettings(**stop)
    for done, loss in enumerate(losses):
        line = {"round": done, "holdout_loss": loss, "holdout_loss_se": noise}
        tracker.update(stop, line, compute_error_margin("holdout_loss", line))
        if tracker.reason_to_stop(stop, done):
            return done
    return None


def test_noise_alone_seldom_ends_a_private_run():
    noises = np.random.default_rng(0).normal(0, 0.05, (100, 20))
    flat, falling, rising = (np.linspace(0.7, end, 20) for end in (0.7, 0.5, 1.7))

    def stopped(stop, losses):
        return sum(stopping_round(stop, losses + each, 0.05) is not None for each in noises)

    assert stopped({"target": 0.65}, flat) <= 5
    assert stopped({"patience": 3}, falling) <= 5
    assert stopped({"target": 0.65}, falling - 0.1) == 100
    assert stopped({"patience": 3}, rising) == 100
