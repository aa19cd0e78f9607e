"""`--cross-validate` scores the whole recipe on rows that it has never seen."""

import math
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.metrics import roc_auc_score

import dsbo
from dsbo_node.run_directory.layout import RunFolder
from launcher.cross_validation.pooling import pool_metrics
from launcher.monitoring.control_client import ControlClient
from launcher.runner import cross_validation
from tests.support.builders import small
from tests.support.folds import get_rows, make_patients, split_folds, write_sites
from tests.support.pages import page_of


def open_fold(result, name):
    return dsbo.Result(result.path / "folds" / name)


def require_same_model(one, other):
    assert one.features == other.features
    torch.testing.assert_close(one.model | one.x, other.model | other.x, rtol=0, atol=0)


def test_the_scores_are_those_of_each_folds_predictions_and_the_model_is_the_usual_one(run, capsys):
    frames = [make_patients(200, seed) for seed in range(2)]
    settings = write_sites(frames)
    result = dsbo.run(settings | {"report": False}, backend="sim", cross_validate=3)
    require_same_model(result, run(settings))

    record, are_right = result.summary["cross_validation"], []
    for fold, sites in zip(record["folds"], split_folds(settings, 3), strict=True):
        model = open_fold(result, f"{fold['fold']}-of-3")
        scores, is_ill = [], []
        for frame, site in zip(frames, sites, strict=True):
            rows = frame.iloc[get_rows(site, "test")]
            scores += model.predict(rows)["p_yes"].to_pylist()
            is_ill += list(rows["y"] == "yes")
        scores, is_ill = np.array(scores), np.array(is_ill)
        auc = roc_auc_score(is_ill, scores)
        assert fold["metrics"]["test_auc"] == pytest.approx(auc, abs=0.005)
        are_right += list((scores > 0.5) == is_ill)
    assert record["metrics"]["test_rows"] == 400
    assert record["metrics"]["test_accuracy"] == pytest.approx(np.mean(are_right))
    printed = capsys.readouterr().out
    assert "--cross-validate" not in printed
    for text in (printed, page_of(result.path).text):
        assert f"{np.mean(are_right):.2%}" in text.partition("Cross-validated in 3 folds")[2]


def test_nothing_of_a_folds_test_rows_reaches_its_model(run):
    frames = [make_patients(200, seed, "regression") for seed in range(2)]
    settings = write_sites(frames, model="additive", task="regression")
    settings["problem"]["params"]["site_effects"] = True
    fold = {"fold": {"number": 2, "count": 3}}
    before = run(settings | fold)
    for frame, site in zip(frames, split_folds(settings, 3)[1], strict=True):
        rows = get_rows(site, "test")
        frame.loc[rows, ["age", "y"]] += 3
        frame.loc[rows, "dose"] = np.nan
        frame.loc[rows, "ward"] = "new"
    write_sites(frames)
    after = run(settings | fold)
    require_same_model(before, after)
    assert before.curves().equals(after.curves())
    assert after.summary["metrics"]["test_r2"] < before.summary["metrics"]["test_r2"] - 0.1


@pytest.mark.parametrize(
    ("task", "score", "trivial"),
    [
        ("regression", "r2", 0),
        ("counts", "deviance_explained", 0),
        ("survival", "concordance", 0.5),
    ],
)
@pytest.mark.parametrize("folds", [2, "sites"])
def test_every_task_has_a_pooled_score_with_an_interval(run, task, score, trivial, folds):
    settings = write_sites([make_patients(200, seed, task) for seed in range(2)], task=task)
    pooled = run(settings, cross_validate=folds).summary["cross_validation"]["metrics"]
    assert pooled["test_rows"] == 400
    assert pooled[f"test_{score}"] > trivial + 3 * pooled[f"test_{score}_se"] > trivial
    assert pooled[f"test_{score}_low"] < pooled[f"test_{score}"] < pooled[f"test_{score}_high"]


@pytest.mark.parametrize("is_one_file", [False, True])
def test_a_left_out_site_is_scored_as_a_new_one(run, is_one_file):
    frames = [make_patients(150, seed) for seed in range(3)]
    frames[2]["y"] = frames[2]["y"].map({"yes": "no", "no": "yes"})
    settings = write_sites(frames)
    if is_one_file:
        named = [frame.assign(clinic=name) for frame, name in zip(frames, "abc", strict=True)]
        settings = write_sites(
            [pd.concat(named)], train="a.csv", site="clinic", partition="by-column"
        )
        settings["topology"]["nodes"] = list("abc")
    settings["problem"]["params"]["site_effects"] = True
    result = run(settings, cross_validate="sites")
    fold = result.summary["cross_validation"]["folds"][2]
    model = open_fold(result, "without-c")
    assert (fold["site"], model.summary["members"]) == ("c", ["a", "b"])
    accuracy = np.mean(model.predict(frames[2])["prediction"].to_numpy() == frames[2]["y"])
    assert fold["metrics"]["test_accuracy"] == pytest.approx(accuracy)
    assert accuracy < 0.4


def test_a_stopped_cross_validation_goes_on_with_the_fold_that_it_was_in(run, monkeypatch):
    settings = write_sites([make_patients(150, seed) for seed in range(2)]) | {"eval_every": 5}
    expected = run(settings, cross_validate=3).summary["cross_validation"]
    run_plan, begun = cross_validation.run_plan, []

    def stop_in_second_fold(plan, backend, folder, **options):
        def press_ctrl_c(metrics):
            if metrics["round"] == 5 and begun == [1, 2]:
                assert ControlClient.from_path(Path("out"), {}).folder == folder
                signal.raise_signal(signal.SIGINT)

        begun.append(plan.run.fold.number)
        return run_plan(plan, backend, folder, callback=press_ctrl_c, **options)

    monkeypatch.setattr(cross_validation, "run_plan", stop_in_second_fold)
    with pytest.raises(KeyboardInterrupt):
        run(settings, cross_validate=3, out="out")
    assert RunFolder(Path("out/folds/2-of-3")).status == "stopped"
    assert "cross_validation" not in dsbo.Result("out").summary
    resumed = run(settings, cross_validate=3, out="out", resume=True)
    assert begun == [1, 2, 2, 3]
    assert resumed.summary["cross_validation"] == expected


@pytest.mark.slow
def test_real_nodes_agree_with_the_simulator_and_each_gets_the_scores(run):
    settings = write_sites([make_patients(count, seed=count) for count in (70, 150)])
    expected = run(settings, cross_validate=2).summary["cross_validation"]["metrics"]
    result = run(settings, "local", cross_validate=2)
    found = dsbo.Result(result.path / "nodes" / "b").summary["cross_validation"]["metrics"]
    assert found == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize(
    ("folds", "changes", "reason"),
    [
        (1, {}, "from 2 to 100, or sites"),
        (True, {}, "from 2 to 100, or sites"),
        ("site", {}, "from 2 to 100, or sites"),
        (3, {"privacy": {"epsilon": 1}}, "spend each site's budget again"),
        (3, {"init_from": "."}, "may have seen a fold's test rows"),
        (3, {"stop": {"metric": "test_auc", "patience": 5}}, "choose its model"),
        (3, {"data.time": "age", "data.trusted": "ward"}, "may be later"),
        (3, {"fold": {"number": 1, "count": 2}}, "a fold itself"),
        ("sites", {"topology.kind": "path"}, "without b, no path joins a and c"),
        ("sites", {"topology.kind": "ring", "topology.directed": True}, "directed"),
        ("sites", {"problem": {"name": "label-correction"}}, "doubts the labels"),
    ],
)
def test_what_would_mislead_is_refused_before_anything_runs(run, folds, changes, reason):
    settings = write_sites([make_patients(50, seed) for seed in range(3)])
    with pytest.raises(dsbo.InputError, match=f"--cross-validate: .*{reason}"):
        run(settings, cross_validate=folds, overrides=changes, out="out")
    assert not Path("out").exists()


def test_rows_that_come_from_no_file_are_refused(run):
    with pytest.raises(dsbo.InputError, match=r"not from data.name: synthetic"):
        run(small(), cross_validate=3)


def test_the_variance_is_twice_the_larger_of_the_rows_own_and_that_between_folds():
    def pool(scores):
        sites = [{"test_rows": 50, "test_r2": x, "test_r2_se": 0.02} for x in scores]
        return pool_metrics(sites, are_random=False)

    assert pool([0.5] * 4)["test_r2_se"] == pytest.approx(math.sqrt(2 * 0.02**2 / 4))
    scores = [0.3, 0.5, 0.6, 0.45]
    pooled = pool(scores)
    assert pooled["test_r2_se"] == pytest.approx(math.sqrt(2) * stats.sem(scores))
    interval = stats.ttest_1samp(scores, 0).confidence_interval()
    assert (pooled["test_r2_low"], pooled["test_r2_high"]) == pytest.approx(interval)
