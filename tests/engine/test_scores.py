"""Scores against scikit-learn's, and their standard errors against repeated draws."""

import json

import numpy as np
import pytest
import torch
from sklearn import metrics as sklearn
from torch import nn
from torch.nn import functional

import dsbo
from dsbo_node.data.minimum_row_counts import MIN_ROWS
from dsbo_node.engine.evaluation.prediction_sums import sum_predictions
from dsbo_node.engine.evaluation.ranking import ScoreHistogramBuilder
from dsbo_node.planning.plan import Plan
from dsbo_node.summaries.scores import SplitScores
from launcher.results.summary_text import describe_result
from tests.support.builders import small
from tests.support.outputs import predictions
from tests.support.tables import rows_of, two_sites, write_table


def scored(outputs, targets, classifies=True):
    """In two parts, as two agents would."""
    sums = SplitScores()
    for rows in (slice(0, 70), slice(70, None)):
        own = torch.tensor(outputs[rows]), torch.tensor(targets[rows])
        ranking = ScoreHistogramBuilder(MIN_ROWS)
        sums = sums.join(sum_predictions(*own, classifies))
        if classifies:
            ranking.add(slice(0, 1), *own)
        sums = sums.join(SplitScores(ranking=ranking.build()))
    return sums.metrics()


def test_scores_of_a_rare_class():
    random = np.random.default_rng(0)
    truth = (random.random(5000) < 0.05).astype(int)
    margins = 2 * truth - 2 + random.normal(size=5000)
    found, guessed = scored(margins[:, None], truth), margins > 0
    assert found["recall"] == pytest.approx(sklearn.recall_score(truth, guessed))
    assert found["balanced_accuracy"] == pytest.approx(
        sklearn.balanced_accuracy_score(truth, guessed)
    )
    assert found["average_precision"] == pytest.approx(
        sklearn.average_precision_score(truth, margins), abs=0.005
    )
    assert found["trivial_accuracy"] == pytest.approx(1 - truth.mean())
    assert found["trivial_average_precision"] == pytest.approx(truth.mean())


@pytest.mark.parametrize("name", ["accuracy", "balanced_accuracy", "r2"])
def test_a_standard_error_is_the_spread_over_fresh_rows(name):
    random, found = np.random.default_rng(0), []
    for _ in range(300):
        truth = 5 + random.normal(size=400) if name == "r2" else (random.random(400) < 0.3) * 1
        outputs = truth - (name != "r2") / 2 + 0.6 * random.normal(size=400)
        found.append(scored(outputs[:, None], truth, name != "r2"))
    spread = np.std([each[name] for each in found])
    assert np.mean([each[f"{name}_se"] for each in found]) == pytest.approx(spread, rel=0.12)


def test_several_labels_in_a_row_all_count():
    random = np.random.default_rng(0)
    logits = random.normal(size=(200, 3))
    tags = (logits + random.normal(size=(200, 3)) > 0).astype(int)
    for targets in (tags, tags.astype(float)):
        found = scored(logits, targets, targets is tags)
        assert found["accuracy"] == pytest.approx(((logits > 0) == tags).mean())
        assert "r2" not in found
    assert "r2" in scored(logits, logits + 0.1, False)
    by_position, labels = random.normal(size=(200, 3, 5)), random.integers(3, size=(200, 5))
    right = pytest.approx((by_position.argmax(1) == labels).mean())
    assert scored(by_position, labels)["accuracy"] == right
    assert scored(by_position.swapaxes(1, 2), labels)["accuracy"] == right
    with pytest.raises(dsbo.InputError, match="give one score for each label"):
        scored(logits, labels)


class Tags(dsbo.Problem):
    def load(self, agent):
        splits = (torch.randn(100, 3) for _ in range(3))
        return dsbo.Data(*((rows, (rows > 0).long()) for rows in splits))

    def init(self, data):
        return {"log_l2": torch.full((1,), -6.0)}, nn.Linear(3, 3)

    def predict(self, x, y, features):
        return y(features)

    def upper(self, x, y, batch):
        return functional.binary_cross_entropy_with_logits(y(batch[0]), batch[1].float())

    def lower(self, x, y, batch):
        return self.upper(x, y, batch) + x["log_l2"][0].exp() * y.weight.square().sum()


def test_a_problem_with_several_labels_is_scored_and_predicts(run):
    method = {"name": "dsgda-local", "rounds": 5}
    result = run(small(problem={"name": Tags}, data=None, algorithm=method))
    assert result.metrics[-1]["test_accuracy"] > 0.95
    assert "holdout_loss" not in result.metrics[-1]  # a user's own rows are all used
    np.savez("new.npz", x=np.array([[1.0, -1, 1]]))
    assert list(predictions(result.path, "new.npz")[0].values()) == ["1", "1", "0", "1"]


def test_coin_flips_score_about_half_however_well_they_are_fitted(run):
    x, y = rows_of(800, features=30, signal=0)
    settings = two_sites(x, y, "hyper-representation") | {"guard": False}
    result = run(settings, overrides={"algorithm": {"name": "dsgda-fast", "rounds": 300}})
    last = result.summary["metrics"]
    assert last["val_accuracy"] > 0.75
    assert last["holdout_rows"] == 80
    assert abs(last["holdout_accuracy"] - 0.5) < 2 * last["holdout_accuracy_se"]
    trivial, overfitted = result.summary["warnings"]
    assert "not clearly better than the trivial" in trivial and "overfitted" in overfitted
    lines = describe_result(result, Plan.read(result.path / "run.json")).splitlines()
    first = next(line for line in lines if line.startswith("  "))
    assert first.split()[:2] == ["holdout", "accuracy"] and "80 held-out rows" in first
    assert "That is not clearly better than always answering" in " ".join(lines)
    assert any("val accuracy" in line and "guided the tuning" in line for line in lines)


class OwnLoss(dsbo.Problem):
    def init(self, data):
        return {"unused": torch.zeros(1)}, {"w": torch.zeros(4)}

    def upper(self, x, y, batch):
        return (batch[0] @ y["w"] - batch[1]).abs().mean()

    def lower(self, x, y, batch):
        return (batch[0] @ y["w"] - batch[1]).square().mean()


def test_a_users_problem_on_a_table_has_a_held_out_loss(run):
    x, y = rows_of(4000, classes=0)
    last = run(two_sites(x, y, OwnLoss, 10)).metrics[-1]
    noise = 0.3 / y.std()  # the mean and the deviation of its size follow
    assert last["holdout_loss"] == pytest.approx(0.8 * noise, rel=0.15)
    assert last["holdout_loss_se"] == pytest.approx(0.6 * noise / 400**0.5, rel=0.35)


def test_each_site_sees_its_own_scores(run, capsys):
    x, y = rows_of(1000)
    settings = two_sites(x, y, data={"test_fraction": 0.25})
    write_table("south.csv", x[:120], 1 - y[:120], id=np.arange(120))
    result = run(settings)
    north, south = (
        json.loads((result.path / "nodes" / site / "private" / "scores.json").read_text())
        for site in ("north", "south")
    )
    assert north["test_accuracy"] > 0.8 and south["test_accuracy"] < 0.25
    right = sum(site["test_accuracy"] * site["test_rows"] for site in (north, south))
    assert right / 155 == pytest.approx(result.summary["metrics"]["test_accuracy"])
    assert "at south the model does worse than chance" in capsys.readouterr().err


def test_a_personal_head_is_also_scored_on_its_own_classes(run):
    problem = {"name": "hyper-representation", "params": {"head": "personal", "widths": [8]}}
    method = {"name": "dsgda-local", "rounds": 3}
    settings = small(4, problem=problem, algorithm=method)
    last = run(settings, overrides={"data.partition": "by-label"}).metrics[-1]
    assert last["local_test_accuracy"] < 0.7 and last["own_test_accuracy"] > 0.9


class Squeezed(OwnLoss):
    def upper(self, x, y, batch):
        return (
            functional.mse_loss((batch[0] @ y["w"][:, None]).squeeze(), batch[1]) + batch[1].std()
        )

    def metrics(self, x, y, batch):
        return {"recall": batch[1].mean()}


def test_a_users_loss_gets_several_rows_and_their_metric_is_shown(run):
    result = run(two_sites(*rows_of(300, classes=0), Squeezed, 5))
    assert result.metrics[-1]["holdout_loss_se"] > 0
    assert "val recall" in describe_result(result, Plan.read(result.path / "run.json"))
