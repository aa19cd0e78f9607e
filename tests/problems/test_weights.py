"""Weights for sources, which are learned, and for classes and sites, which are given."""

import json
import re

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import dsbo
from dsbo_node.planning.plan import Plan
from launcher.commands.check import check_run
from tests.support.outputs import predictions, schema_of
from tests.support.tables import rows_of, two_sites, write_table

ROWS = 1000
IDS = np.arange(ROWS)
TEST = rows_of(2000, seed=1)


def accuracy(result):
    return result.summary["metrics"]["test_accuracy"]


def test_a_site_learns_that_its_partner_misleads(run):
    x, truth = rows_of(ROWS)
    labels, trusted = (
        np.where((IDS >= 500) & (x[:, 1] + x[:, 2] > -0.5), 1 - truth, truth),
        IDS < 80,
    )
    settings = two_sites(x, labels, "source-weighting", test=TEST, trusted=trusted)
    result, frozen = run(settings), run(settings, overrides={"algorithm.eta_x": 0})
    assert result.summary["source_weights"] == {"north": 1, "south": pytest.approx(0, abs=0.15)}
    by_hand = LogisticRegression().fit(x[:500], truth[:500]).score(*TEST)
    assert accuracy(result) > by_hand - 0.01 > accuracy(frozen)


def test_sources_may_be_the_values_of_a_column(run):
    (x, truth), lab = rows_of(ROWS), np.array(["=A", "b", "C"])[IDS % 3]
    trusted = IDS % 8 == 0
    labels = np.where((lab == "b") & ~trusted, 1 - truth, truth)
    result = run(two_sites(x, labels, "source-weighting", test=TEST, trusted=trusted, source=lab))
    weights = result.summary["source_weights"]
    assert weights["b"] < 0.15 and min(weights["=A"], weights["C"]) > 0.6
    assert schema_of(result)["features"] == ["x0", "x1", "x2", "x3"]
    assert len(predictions(result.path, "test.csv")) == 2000


def test_a_source_must_be_named_and_used(run):
    x, y = rows_of(40)
    lab = np.array(["a"] * 20 + [""] * 20)
    with pytest.raises(dsbo.InputError, match=r"south\.csv, row \d+, column 'source': name a"):
        run(two_sites(x, y, "source-weighting", source=lab))
    with pytest.raises(dsbo.InputError, match="only source-weighting uses it"):
        run(two_sites(x, y, source=lab))


def rare(count, seed):
    x = np.random.default_rng(seed).normal(size=(count, 3))
    noise = np.random.default_rng([seed, 1]).logistic(size=count)
    return x, (1.5 * x[:, 0] - 4.5 + noise > 0).astype(int)


@pytest.mark.parametrize(
    ("problem", "weights"),
    [("l2-tuning", "balanced"), ("label-correction", "balanced"), ("data-cleaning", {1: 40})],
)
def test_class_weights_find_the_rare_class(run, problem, weights):
    (x, y), test = rare(4000, 0), rare(4000, 1)
    settings = two_sites(x, y, problem, 20, test=test)
    result = run(settings, overrides={"problem.params.class_weights": weights})
    theirs = LogisticRegression(class_weight="balanced").fit(x, y).predict(test[0])
    recall = result.summary["metrics"]["test_recall"]
    assert recall == pytest.approx(theirs[test[1] == 1].mean(), abs=0.15)
    guessed = np.array([int(row["prediction"]) for row in predictions(result.path, "test.csv")])
    assert guessed[test[1] == 1].mean() == pytest.approx(recall)
    assert not any("trivial" in text for text in result.summary.get("warnings", ()))


def test_without_class_weights_a_rare_class_brings_the_advice(run):
    result = run(two_sites(*rare(4000, 0), rounds=20, test=rare(2000, 1)))
    assert "try class_weights: balanced" in result.summary["warnings"][0]


def test_class_weights_that_are_set_are_not_advised(run):
    settings = two_sites(*rare(4000, 0), rounds=20, test=rare(2000, 1))
    result = run(settings, overrides={"problem.params.class_weights": {1: 1.01}})
    assert result.summary["warnings"][0].endswith("check the labels and the features")


@pytest.mark.parametrize("problem", ["l2-tuning", "data-cleaning"])
def test_weighted_closed_forms_match_autograd(problem, capsys):
    settings = two_sites(*rows_of(120, classes=3), problem)
    changes = {"problem.params.class_weights": {"0": 5}, "algorithm.alpha": 1000}
    check_run(Plan.read(settings, changes))
    assert float(re.search(r"within (\S+)%", capsys.readouterr().out)[1]) < 2


def test_a_site_weight_counts_like_repeated_rows(run):
    (x, y), other = rows_of(200, classes=0), rows_of(100, seed=3, classes=0)
    y[100:] *= -0.5
    settings = two_sites(x, y, rounds=60, data={"standardize": False, "holdout_fraction": 0})
    for node in settings["topology"]["nodes"].values():
        node["data"]["val"] = write_table("val.csv", *other)
    fixed = {"algorithm.eta_x": 0, "algorithm.batch_size": "full", "problem.params.log_l2": -20}
    result = run(settings | {"weighting": {"north": 3}, "guard": False}, overrides=fixed)
    repeated = np.r_[np.tile(np.arange(100), 3), 100:200]
    exact = np.linalg.lstsq(np.c_[x, np.ones(200)][repeated], y[repeated] / y.std())[0]
    assert result.model["weight"][0].tolist() == pytest.approx(exact[:4], abs=5e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weighting": {"nrth": 2}}, "weighting.nrth: no such node; did you mean 'north'"),
        ({"weighting": {"north": 0, "south": 0}}, "every node has the weight 0"),
        ({"weighting": {"north": -1}}, "weights by node that are not negative"),
        ({"problem.params.class_weights": {"two": 2}}, "class_weights.two: no such class"),
        ({"problem.params.class_weights": [1, 2]}, "expected balanced, or weights above 0"),
    ],
)
def test_bad_weights_are_named(run, changes, message):
    with pytest.raises(dsbo.InputError, match=message):
        run(two_sites(*rows_of(40)), overrides=changes)


def test_a_new_run_inherits_weights_by_name(run):
    x, truth = rows_of(ROWS)
    settings = two_sites(
        x, np.where(IDS < 500, truth, 1 - truth), "source-weighting", 30, trusted=IDS < 80
    )
    first = run(settings)
    north, south = settings["topology"]["nodes"].values()
    settings["topology"]["nodes"] = {"west": north, "south": south, "north": north}
    second = run(
        settings | {"init_from": first.path},
        overrides={"algorithm.eta_x": 0, "algorithm.rounds": 1},
    )
    assert second.x["source_logits"].tolist() == pytest.approx(
        [2, *first.x["source_logits"].flip(0).tolist()], abs=1e-4
    )
    assert second.metrics[0]["holdout_rows"] == 2 * first.metrics[0]["holdout_rows"]
    own = json.loads((first.path / "nodes/south/private/scores.json").read_text())
    assert own["train_accuracy"] < 0.2


def test_a_site_of_weight_zero_does_not_steer_the_guard(run):
    x, truth = rows_of(600)
    settings = two_sites(x, np.where(np.arange(600) < 300, truth, 1 - truth))
    summary = run(settings | {"weighting": {"south": 0}}).summary
    assert summary["metrics"]["holdout_accuracy"] > 0.8 and "x_held_from" not in summary
