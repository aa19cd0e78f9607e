"""Rows that a model was fitted on are left out or counted, and are never called new."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.launcher.evaluation.patients import (
    draw_patients,
    join_rows,
    sites_with,
    take_rows,
    training_settings,
    write_rows,
)

STORED = Path(__file__).parents[2] / "compatibility"


def test_the_training_runs_own_file_gives_its_held_out_scores(study, evaluate):
    settings, full, _ = study
    evaluation = evaluate(settings, full)
    (record,) = evaluation.models
    for name in ("rows", "accuracy", "balanced_accuracy"):
        assert record["metrics"][f"test_{name}"] == full.summary["metrics"][f"holdout_{name}"]
    assert evaluation.summary["rows"]["fitted_left_out"] == sum(full.summary["rows"].values())
    assert "not fitted on" in str(evaluation) and "warnings" not in evaluation.summary


@pytest.mark.parametrize("is_divided", [False, True])
@pytest.mark.parametrize("has_few_kinds", [False, True])
def test_or_the_test_rows_that_it_has_drawn(run, evaluate, is_divided, has_few_kinds):
    # Training hashes the column that it then finds to be an id, although no model reads that.
    rows = draw_patients(400, 0) | {"record_id": np.arange(400)}
    if has_few_kinds:
        rows = {"sex": rows["sex"], "is_old": (rows["age"] > 60).astype(int), "y": rows["y"]}
    settings = training_settings({"a": write_rows("a.csv", rows)}, 3, test_fraction=0.25)
    if is_divided:
        settings["data"]["train"] = "a.csv"
        settings["topology"] = {"kind": "ring", "nodes": 3}
    model = run(settings)
    (record,) = evaluate(settings, model).models
    for name in ("test_rows", "test_accuracy"):
        assert record["metrics"][name] == model.summary["metrics"][name]


def test_a_test_file_of_training_rows_is_scored_whole_and_gets_no_verdict(study, evaluate, capsys):
    _, full, weak = study
    north_shuffled = take_rows(draw_patients(400, 0), slice(None, None, -1))
    evaluation = evaluate(sites_with(elsewhere=north_shuffled), [weak, full])
    assert [each["fitted_rows"] for each in evaluation.models] == [360, 360]
    assert evaluation.models[0]["metrics"]["test_rows"] == 400
    assert evaluation.comparison["verdict"] is None
    assert "'full' was fitted on 360 of the 400 scored rows" in capsys.readouterr().err
    assert "cannot tell" in str(evaluation)


def test_a_few_training_rows_among_many_new_ones_are_found(study, evaluate):
    _, full, _ = study
    rows = join_rows(draw_patients(1000, 5), take_rows(draw_patients(400, 0), slice(5)))
    evaluation = evaluate(sites_with(north=rows), full)
    assert 3 <= evaluation.models[0]["fitted_rows"] <= 5
    assert "not fitted" not in str(evaluation)


def test_new_visits_of_fitted_patients_count_as_fitted(run, evaluate):
    rows = draw_patients(400, 0) | {"patient": np.arange(400) // 2}
    model = run(training_settings({"a": write_rows("a.csv", rows)}, 3, group="patient"))
    later = draw_patients(300, 5) | {"patient": np.arange(300)}
    (record,) = evaluate(sites_with(a=later), model).models
    assert record["fitted_rows"] == sum(model.summary["rows"].values()) // 2


def test_a_copy_without_the_sites_records_leaves_training_files_in_doubt(study, evaluate):
    settings, full, _ = study
    shutil.copytree(full.path, "copy", ignore=shutil.ignore_patterns("private"))
    evaluation = evaluate(settings, "copy")
    assert evaluation.models[0]["possibly_fitted_rows"] == 800
    assert "may have been fitted" in evaluation.summary["warnings"][0]
    assert "not fitted" not in str(evaluation)
    same_name = {"north": {"data": {"test": write_rows("north.csv", draw_patients(50, 5))}}}
    for model in (full, "copy"):
        new_rows = {"topology": {"kind": "path", "nodes": same_name}}
        assert "warnings" not in evaluate(new_rows, model).summary


@pytest.mark.parametrize("name", ["table-on-nodes", "regression", "label-correction", "sparse"])
def test_a_model_of_the_release_is_scored_with_its_own_run_file(evaluate, name):
    shutil.copytree(STORED / "stored" / "6bba264" / name, "model")
    evaluation = evaluate(STORED / "inputs" / f"{name}.yaml", "model")
    (record,) = evaluation.models
    assert record["possibly_fitted_rows"] == record["metrics"]["test_rows"] > 0
