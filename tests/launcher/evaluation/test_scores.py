"""An evaluation's scores are those of independent code on the pooled predictions."""

import json
from pathlib import Path

import numpy as np
import pytest

import dsbo
from tests.launcher.evaluation.patients import (
    draw_patients,
    join_rows,
    sites_with,
    take_rows,
    training_settings,
    write_rows,
)
from tests.support.builders import small
from tests.support.pages import Report

sklearn_metrics = pytest.importorskip("sklearn.metrics")


def predict(model, rows, node=None):
    columns = model.predict(write_rows("pooled.csv", rows), node).to_pydict()
    return {name: np.array(values) for name, values in columns.items()}


def train(run, task, params=None, **more):
    files = {
        name: write_rows(f"{name}.csv", draw_patients(300, seed, task, **more))
        for seed, name in enumerate(("north", "south"))
    }
    duration = {"duration": "days"} if task in ("counts", "survival") else {}
    return run(training_settings(files, 8, params, task=task, **duration))


def assert_metrics(model_record, expected, tolerance=1e-6):
    found = {name: model_record["metrics"][f"test_{name}"] for name in expected}
    assert found == pytest.approx(expected, rel=tolerance)


def compute_placements(scores, is_ill):
    """DeLong's components, from every pair of an ill and a healthy row."""
    in_order = (1 + np.sign(scores[is_ill, None] - scores[~is_ill])) / 2
    return in_order.mean(1), in_order.mean(0)


def test_real_nodes_give_the_scores_of_scikit_learn(study, evaluate):
    _, full, weak = study
    north, east, west = (draw_patients(count, count) for count in (500, 300, 40))
    tiny = draw_patients(9, 9)
    settings = sites_with(north=north, east=east, west=west, tiny=tiny)
    # This site has another name, unit and coding, and three rows without a label.
    own = join_rows(east, take_rows(east, slice(3)) | {"y": np.array([""] * 3)})
    own |= {"gluc": own.pop("glucose") / 16, "sex": np.where(own["sex"] == "male", "M", "F")}
    settings["topology"]["nodes"]["east"]["data"] = {
        "test": write_rows("east.csv", own),
        "rename": {"gluc": "glucose"},
        "scale": {"glucose": 16},
        "values": {"sex": {"M": "male", "F": "female"}},
    }
    evaluation = evaluate(settings, [weak, full], "local", out="out", overrides={"report": True})

    pooled = join_rows(north, east, west, tiny)
    is_ill = pooled["y"] == "ill"
    risks = [predict(model, pooled)["p_ill"] for model in (weak, full)]
    summary = json.loads(Path("out/summary.json").read_text())
    for record, risk in zip(summary["models"], risks, strict=True):
        is_flagged = risk > 0.5
        expected = {
            "rows": 849,
            "accuracy": sklearn_metrics.accuracy_score(is_ill, is_flagged),
            "balanced_accuracy": sklearn_metrics.balanced_accuracy_score(is_ill, is_flagged),
            "precision": sklearn_metrics.precision_score(is_ill, is_flagged),
            "recall": sklearn_metrics.recall_score(is_ill, is_flagged),
            "specificity": sklearn_metrics.recall_score(~is_ill, ~is_flagged),
            "f1": sklearn_metrics.f1_score(is_ill, is_flagged),
            "log_loss": sklearn_metrics.log_loss(is_ill, risk),
            "brier_score": sklearn_metrics.brier_score_loss(is_ill, risk),
        }
        assert_metrics(record, expected)
        assert_metrics(record, {"auc": sklearn_metrics.roc_auc_score(is_ill, risk)}, 2e-4)
        precision = sklearn_metrics.average_precision_score(is_ill, risk)
        assert_metrics(record, {"average_precision": precision}, 3e-3)
        assert all(name.startswith("test_") for name in record["metrics"])
    assert summary["rows"] == {
        "scored": 849,
        "groups": 849,
        "withheld": 0,
        "unlabelled": 3,
        "fitted_left_out": 0,
    }

    differences = summary["comparison"]["differences"]
    changes = np.diff([-np.log(np.where(is_ill, risk, 1 - risk)) for risk in risks], axis=0)[0]
    found = differences["test_log_loss"]
    assert found["difference"] == pytest.approx(changes.mean(), rel=1e-5)
    assert found["se"] == pytest.approx(changes.std(ddof=1) / np.sqrt(849), rel=1e-5)
    assert found["high"] < 0 and summary["comparison"]["verdict"] == "better"
    by_class = zip(*(compute_placements(risk, is_ill) for risk in risks), strict=True)
    delong = np.sqrt(sum(np.var(after - before, ddof=1) / len(after) for before, after in by_class))
    assert differences["test_auc"]["se"] == pytest.approx(delong, rel=0.01)

    # A site knows its own scores exactly, however few its rows are.
    own_auc = sklearn_metrics.roc_auc_score(is_ill[:500], risks[1][:500])
    assert_metrics(evaluation.at_site("north")["models"][1], {"auc": own_auc})
    assert evaluation.at_site("tiny")["rows"]["scored"] == 9
    assert "'full' is better than 'weak'" in Report("out").text
    assert "On this site's rows" in Report("out/nodes/north/private").text

    simulated = evaluate(settings, [weak, full])
    for on_nodes, in_one_process in zip(evaluation.models, simulated.models, strict=True):
        assert in_one_process["metrics"] == pytest.approx(on_nodes["metrics"], rel=1e-9)


def test_real_nodes_score_a_regression_with_each_sites_own_effects(run, evaluate):
    model = train(run, "regression", {"site_effects": True})
    rows = {
        name: draw_patients(200, 5 + n, "regression") for n, name in enumerate(["south", "new"])
    }
    (record,) = evaluate(sites_with(**rows), model, "local").models

    observed = join_rows(*rows.values())["y"]
    at_south, at_new = predict(model, rows["south"], "south"), predict(model, rows["new"])
    predicted = join_rows(at_south, at_new)["prediction"]
    expected = {
        "r2": sklearn_metrics.r2_score(observed, predicted),
        "mse": sklearn_metrics.mean_squared_error(observed, predicted),
        "rmse": sklearn_metrics.mean_squared_error(observed, predicted) ** 0.5,
        "mae": sklearn_metrics.mean_absolute_error(observed, predicted),
    }
    assert_metrics(record, expected)
    assert record["sites_with_effects"] == 1
    assert not np.allclose(at_south["prediction"], predict(model, rows["south"])["prediction"])

    # Random shares of one file are no site's rows.
    divided = {"topology": {"kind": "path", "nodes": ["north", "south"]}}
    (record,) = evaluate(divided | {"data": {"test": "new-test.csv"}}, model).models
    assert record["sites_with_effects"] == 0
    assert_metrics(record, {"mae": np.abs(at_new["prediction"] - rows["new"]["y"]).mean()})


def test_equal_predictions_at_different_sites_are_ties(study, evaluate):
    _, full, _ = study
    north, south = (
        draw_patients(count, count) | {"age": np.full(count, 60), "glucose": np.full(count, 100)}
        for count in (47, 83)
    )
    (record,) = evaluate(sites_with(north=north, south=south), full).models
    pooled = join_rows(north, south)
    auc = sklearn_metrics.roc_auc_score(pooled["y"] == "ill", pooled["sex"] == "male")
    assert_metrics(record, {"auc": auc})


def test_several_classes(run, evaluate):
    classes = ("a", "b", "c")
    model = train(run, "classification", classes=classes)
    north, south = (draw_patients(200, seed, classes=classes) for seed in (5, 6))
    south = take_rows(south, south["y"] != "a")
    (record,) = evaluate(sites_with(north=north, south=south), model).models
    pooled = join_rows(north, south)
    found = predict(model, pooled)
    chances = np.column_stack([found[f"p_{name}"] for name in classes])
    expected = {
        "accuracy": sklearn_metrics.accuracy_score(pooled["y"], found["prediction"]),
        "macro_f1": sklearn_metrics.f1_score(pooled["y"], found["prediction"], average="macro"),
        "log_loss": sklearn_metrics.log_loss(pooled["y"], chances / chances.sum(1, keepdims=True)),
    }
    assert_metrics(record, expected)


def test_counts(run, evaluate):
    model = train(run, "counts")
    north, south = (draw_patients(200, seed, "counts") for seed in (5, 6))
    evaluation = evaluate(sites_with(north=north, south=south), [model, model])
    pooled = join_rows(north, south)
    predicted = predict(model, pooled)["prediction"]
    deviance = sklearn_metrics.mean_poisson_deviance(pooled["y"], predicted)
    assert_metrics(evaluation.models[0], {"poisson_deviance": deviance})
    assert evaluation.comparison["verdict"] == "negligible"


def test_survival(run, evaluate):
    model = train(run, "survival")
    north, south = (draw_patients(400, seed, "survival") for seed in (5, 6))
    (record,) = evaluate(sites_with(north=north, south=south), model).models
    pooled = join_rows(north, south)
    risk, days = predict(model, pooled)["prediction"], pooled["days"]
    is_comparable = (days[:, None] < days) & (pooled["y"][:, None] == 1)
    harrell = (risk[:, None] > risk)[is_comparable].mean()
    assert_metrics(record, {"concordance": harrell}, 3e-3)
    assert record["metrics"]["test_events"] == pooled["y"].sum()


def test_repeating_each_patients_row_makes_nothing_surer(study, evaluate):
    _, full, weak = study
    rows = draw_patients(300, 5) | {"patient": np.arange(300)}
    by_visits = [
        evaluate(sites_with(a=visits) | {"data": {"group": "patient"}}, [weak, full])
        for visits in (rows, join_rows(*[rows] * 4))
    ]
    for name in ("test_log_loss", "test_accuracy", "test_balanced_accuracy", "test_auc"):
        once, repeated = (each.comparison["differences"][name] for each in by_visits)
        assert repeated == pytest.approx(once, rel=1e-6)
        once, repeated = (each.models[1]["metrics"][f"{name}_se"] for each in by_visits)
        assert repeated == pytest.approx(once, rel=0.03)
    assert "300 groups" in str(by_visits[1])


@pytest.mark.parametrize(("task", "name"), [("regression", "r2"), ("counts", "deviance_explained")])
def test_nor_does_it_for_an_explained_share(run, evaluate, task, name):
    model = train(run, task)
    rows = draw_patients(300, 5, task) | {"patient": np.arange(300)}
    once, repeated = (
        evaluate(sites_with(a=visits) | {"data": {"group": "patient"}}, model).models[0]["metrics"]
        for visits in (rows, join_rows(rows, rows))
    )
    assert repeated[f"test_{name}_se"] == pytest.approx(once[f"test_{name}_se"], rel=0.01)


def test_a_wild_target_is_left_out_unless_the_run_file_keeps_it(run, evaluate, capsys):
    model = train(run, "regression")
    rows = draw_patients(50, 5, "regression")
    rows["y"][0] = 1e9
    left_out = evaluate(sites_with(a=rows), model)
    assert (left_out.summary["rows"]["scored"], left_out.summary["rows"]["unlabelled"]) == (49, 1)
    assert "row 2, column 'y' is far outside" in capsys.readouterr().err
    (kept,) = evaluate(sites_with(a=rows) | {"data": {"wild_cells": "keep"}}, model).models
    assert_metrics(kept, {"mae": np.abs(predict(model, rows)["prediction"] - rows["y"]).mean()})


def test_built_in_rows_are_the_runs_own_test_rows(run, evaluate):
    model = run(small(rounds=5))
    (record,) = evaluate(small(), model).models
    assert_metrics(record, {"accuracy": model.summary["metrics"]["test_accuracy"], "rows": 150})
    with pytest.raises(dsbo.InputError, match="does not take the rows of data"):
        evaluate(small(), model, overrides={"data.features": 5})


def test_folders_of_images(run, evaluate):
    image = pytest.importorskip("PIL.Image")
    random = np.random.default_rng(0)
    for folder, count in (("train", 50), ("test", 10)):
        for label, lowest in (("dark", 0), ("light", 20)):
            Path(folder, label).mkdir(parents=True)
            for number in range(count):
                pixels = random.integers(lowest, lowest + 230, (4, 4, 3), np.uint8)
                image.fromarray(pixels).save(f"{folder}/{label}/{number}.png")
    settings = training_settings({"a": {"train": "train", "test": "test"}}, 3, {"model": "mlp"})
    model = run(settings | {"data": {"name": "images", "size": 4}})
    (record,) = evaluate({"topology": settings["topology"]}, model).models
    assert_metrics(record, {"accuracy": model.summary["metrics"]["test_accuracy"], "rows": 20})
    settings["topology"]["nodes"]["a"]["data"] = {"test": "train"}
    (record,) = evaluate({"topology": settings["topology"]}, model).models
    assert record["fitted_rows"] == sum(model.summary["rows"].values())
