from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import RidgeCV

import dsbo
from launcher.commands.init import write_starter
from launcher.compare.runner import run_comparison
from tests.support.builders import small, write
from tests.support.outputs import predictions, result_bytes, schema_of
from tests.support.tables import rows_of, two_sites, write_table

FAST = {"name": "dsgda-fast", "rounds": 300}
TEST = rows_of(1000, seed=1, features=30, signal=0.1)


def overfitting(algorithm):
    rows = rows_of(1600, features=30, signal=0.1)
    settings = two_sites(*rows, "hyper-representation", test=TEST, data={"val_fraction": 0.05})
    return settings | {"algorithm": algorithm, "eval_every": algorithm["rounds"] // 15}


def chances(result):
    return np.array([float(row["p_1"]) for row in predictions(result.path, "test.csv")])


def log_loss(result):
    return -np.log(np.where(TEST[1], chances(result), 1 - chances(result)) + 1e-9).mean()


@pytest.mark.parametrize(
    "algorithm",
    [FAST, pytest.param({"name": "dsgda-local", "rounds": 90}, marks=pytest.mark.slow)],
)
def test_x_is_held_back_when_it_overfits(run, algorithm):
    guarded, free = run(overfitting(algorithm)), run(overfitting(algorithm) | {"guard": False})
    held = guarded.summary["x_held_from"]
    assert {line["eta_x"] for line in guarded.metrics if line["round"] > held} == {0}
    assert "overfitted" in guarded.summary["warnings"][-1]
    assert free.metrics[-1]["val_loss"] < guarded.metrics[-1]["val_loss"]
    assert log_loss(guarded) < 0.9 * log_loss(free)
    assert "best_round" not in free.summary


def test_x_is_held_back_although_every_device_is_away_just_then(run):
    settings = overfitting(FAST)
    held = run(settings).summary["x_held_from"]
    for node in settings["topology"]["nodes"].values():
        node["away"] = {"from": held + 1, "to": held + 1}
    result = run(settings)
    assert result.summary["x_held_from"] == held
    assert {line["eta_x"] for line in result.metrics if line["round"] > held} == {0}


def test_the_best_model_is_the_one_written(run):
    settings = overfitting(FAST) | {"stop": {"metric": "test_auc", "patience": 100}}
    result = run(settings)
    best = max(result.metrics[1:], key=lambda line: line["test_auc"])
    assert result.summary["best_round"] == best["round"] < result.summary["rounds"]
    assert result.summary["metrics"] == best
    assert schema_of(result)["best_round"] == best["round"]
    assert np.mean((chances(result) > 0.5) == TEST[1]) == pytest.approx(best["test_accuracy"])
    assert "x_held_from" not in result.summary  # test rows never steer x

    # Another metric judges the stored best anew, and does not forget it.
    changes = {"stop.metric": "holdout_loss", "algorithm.rounds": result.summary["rounds"]}
    resumed = run(settings, overrides=changes, out=result.path, resume=True)
    assert resumed.summary["metrics"]["holdout_loss"] <= best["holdout_loss"]


def test_a_single_held_out_row_does_not_blind_the_guard(run):
    settings = two_sites(*rows_of(61, features=40), data={"holdout_fraction": 0.0205})
    changes = {"algorithm": FAST | {"eta_x": 0}, "problem.params.log_l2": -20, "eval_every": 10}
    summary = run(settings, overrides=changes).summary
    assert summary["metrics"]["holdout_rows"] == 1 and summary["best_round"] < 300


def test_without_held_out_rows_the_validation_loss_decides(run):
    problem = {"name": "l2-tuning", "params": {"log_l2": -20}}
    settings = small(problem=problem, algorithm=FAST | {"eta_x": 0}, eval_every=10)
    result = run(settings, overrides={"data.features": 40})
    losses = {line["round"]: line["val_loss"] for line in result.metrics[1:]}
    assert losses[300] > 1.5 * min(losses.values())
    assert result.summary["best_round"] == min(losses, key=losses.get)


def test_the_guard_goes_on_exactly_from_a_checkpoint(run):
    settings = overfitting(FAST)
    whole = run(settings)
    held = whole.summary["x_held_from"]
    # Both runs plan the same rounds, and the second pauses just as x is about to go back.
    pause = {"stop": {"metric": "round", "target": held, "better": "higher"}}
    paused = run(settings | pause)
    assert paused.summary["rounds"] == held
    resumed = run(settings, out=paused.path, resume=True)
    assert result_bytes(resumed.path) == result_bytes(whole.path)
    assert resumed.summary["x_held_from"] == held


def test_alpha_grows_with_the_features_for_each_validation_row(run):
    wide = two_sites(*rows_of(200, features=100), rounds=1)
    assert run(wide).metrics[0]["alpha"] == 100
    assert run(wide | {"guard": False}).metrics[0]["alpha"] == 100
    assert run(two_sites(*rows_of(200), rounds=1)).metrics[0]["alpha"] == 10


def correlated(count, seed):
    random = np.random.default_rng(seed)
    own = random.normal(size=(count, 20))
    x = random.normal(size=(count, 1)) + 0.02 * own
    return x, x[:, 0] + 0.3 * own @ np.linspace(-1, 1, 20) + 0.1 * random.normal(size=count)


def test_nearly_equal_columns_are_told_apart(run):
    train, test = correlated(700, 0), correlated(300, 1)
    settings = two_sites(*train, test=test) | {"algorithm": {"name": "dsgda-fast"}}
    result = run(settings)
    pooled = RidgeCV(np.logspace(-6, 2, 9)).fit(*train).score(*test)
    assert result.summary["metrics"]["test_r2"] > pooled - 0.005
    assert "warnings" not in result.summary
    # A method that does not whiten is far from that, so the columns really are hard.
    assert run(settings | {"algorithm": {"name": "dsgda-gt"}}).metrics[-1]["test_r2"] < pooled - 0.1


def test_a_run_that_is_cut_short_says_so(run):
    settings = two_sites(*rows_of(600, classes=0)) | {"algorithm": FAST | {"rounds": 6}}
    assert "far from converged" in run(settings).summary["warnings"][0]


@pytest.mark.parametrize("column", ["x2", "y"])
def test_a_wild_cell_is_named_and_does_no_harm(run, capsys, column):
    (x, y), (val_x, val_y) = rows_of(400, classes=0), rows_of(60, seed=2, classes=0)
    (val_y if column == "y" else val_x[:, 2])[7] = 9999
    settings = two_sites(x, y, test=rows_of(300, seed=1, classes=0)) | {"algorithm": FAST}
    settings["topology"]["nodes"]["south"]["data"]["val"] = write_table("val.csv", val_x, val_y)
    assert run(settings).summary["metrics"]["test_r2"] > 0.95
    assert f"val.csv, row 9, column '{column}' is far outside" in capsys.readouterr().err


def test_one_far_row_does_not_make_a_regression_diverge(run):
    x, y = correlated(6000, 0)
    x[np.arange(5) * 1000, np.arange(5)] = 3  # ordinary values, but far from the other columns'
    result = run(two_sites(x, y, "data-cleaning", 40))
    assert result.summary["best_round"] == 40
    assert result.summary["metrics"]["holdout_r2"] > 0.6


@pytest.mark.slow
def test_the_starter_and_comparisons_select_on_held_out_rows(run, capsys):
    write_starter(Path())
    assert run("run.yaml").metrics[-1]["holdout_rows"] == 1000
    design = {
        "run": str(
            write(Path(), overfitting(FAST | {"rounds": 150}) | {"guard": False}, "job.yaml")
        ),
        "methods": {"dsgda-fast": {"eta_x": [0, 0.05]}},
        "seeds": [0],
    }
    for select, winner in (
        (None, "eta_x=0 "),
        ("holdout_loss", "eta_x=0 "),
        ("val_loss", "eta_x=0.05"),
    ):
        chosen = {"select": select} if select else {}
        run_comparison(write(Path(), design | chosen, "c.yaml"), Path("out"), None)
        printed = capsys.readouterr()
        assert winner in Path("out/results.csv").read_text()
        assert ("use select: holdout_loss" in printed.err) == (select == "val_loss")
    design |= {"run": str(write(Path(), small(), "job.yaml")), "select": "holdout_loss"}
    with pytest.raises(dsbo.InputError, match="holds out no rows"):
        run_comparison(write(Path(), design, "c.yaml"), Path("other"), None)


def test_a_frozen_x_is_never_blamed(run):
    """North validates on nearly its training rows, so that loss falls while the model overfits."""
    x, y = rows_of(160, features=100, signal=0.01)
    settings = two_sites(x, y, data={"val_fraction": 0.01})
    north = settings["topology"]["nodes"]["north"]["data"]
    north["val"] = write_table("val.csv", x[:80] + 0.001, y[:80])
    changes = {"algorithm": FAST | {"rounds": 40, "eta_x": 0}, "problem.params.log_l2": -20}
    changes |= {"weighting": {"north": 20}, "data.holdout_fraction": 0.4, "eval_every": 2}
    summary = run(settings, overrides=changes).summary
    assert summary["best_round"] < 40 and "x_held_from" not in summary
