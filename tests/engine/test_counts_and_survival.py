"""Whole runs of `task: counts` and `task: survival`, against pooled fits and the known truth."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from scipy.optimize import minimize
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance

from dsbo import InputError
from launcher.cli.preparing import describe, init
from launcher.cli.results import export, predict
from tests.engine.test_additive_models import interrupt_after
from tests.support.builders import ROOT
from tests.support.event_tables import (
    AGE,
    DOSE,
    WARD,
    compute_concordance,
    draw_rows,
    event_sites,
    write_sites,
)
from tests.support.outputs import result_bytes

TASKS = ["counts", "survival"]
LEADING_SCORE = {"counts": "deviance_explained", "survival": "concordance"}
OWN_NETWORK = """
from torch import nn

def build(features, outputs):
    return nn.Sequential(nn.Linear(features, 8), nn.Tanh(), nn.Linear(8, outputs))
"""


def add_rows(settings, split, rows):
    """Give site a these rows as a file of its own for that split."""
    rows.to_csv(f"{split}.csv", index=False)
    settings["topology"]["nodes"]["a"]["data"][split] = f"{split}.csv"
    return settings


def as_design(rows):
    return np.column_stack([rows["age"] - 60, rows["dose"], rows["ward"] == "b"]).astype(float)


def fit_cox(rows):
    """Return the coefficients that maximise Breslow's partial likelihood."""
    design, times, has_event = as_design(rows), rows["time"].to_numpy(), rows["events"] > 0
    is_at_risk = (times >= times[has_event][:, None]).astype(float)

    def compute_loss(weights):
        scores = design @ weights
        return np.mean(np.log(is_at_risk @ np.exp(scores)) - scores[has_event])

    return minimize(compute_loss, np.zeros(3)).x


def fit_poisson(rows):
    model = PoissonRegressor(alpha=0, solver="newton-cholesky")
    return model.fit(as_design(rows), rows["events"] / rows["time"], sample_weight=rows["time"])


def fit_without_penalty(run, task):
    """Return the result of a linear model of all rows, and those rows."""
    tables = [draw_rows(task, 600, seed) for seed in (0, 1)]
    settings = write_sites(task, tables, rounds=30, log_l2=-12)
    for number, site in enumerate(settings["topology"]["nodes"].values()):
        site["data"]["val"] = draw_rows(task, 50, seed=2 + number)
    changes = {"algorithm.eta_x": 0, "algorithm.batch_size": "full", "data.holdout_fraction": 0}
    return run(settings, overrides=changes | {"guard": False}), pd.concat(tables)


def measure_log_ratios(result):
    """Return the logarithms of the ratios for a year of age, a unit of dose, and ward b."""
    rows = {"age": [60, 61, 60, 60], "dose": [0, 0, 1, 0], "ward": list("aaab"), "time": [1] * 4}
    reference, *others = np.log(result.predict(pd.DataFrame(rows))["prediction"].to_numpy())
    return others - reference


def test_a_linear_model_of_counts_is_the_pooled_poisson_regression(run, capsys):
    result, rows = fit_without_penalty(run, "counts")
    pooled, found = fit_poisson(rows), result.predict(rows).to_pandas()
    assert found["rate"].to_numpy() == pytest.approx(pooled.predict(as_design(rows)), rel=2e-3)
    assert found["prediction"].to_numpy() == pytest.approx(found["rate"] * rows["time"].to_numpy())

    coefficients = result.coefficients().to_pandas().set_index("feature")["coefficient"]
    assert coefficients[["age", "dose"]].tolist() == pytest.approx(pooled.coef_[:2], rel=2e-3)
    at_zero = result.predict({"age": [0], "dose": [0], "ward": ["a"]})["prediction"][0].as_py()
    assert np.log(at_zero) == pytest.approx(
        coefficients["(intercept)"] + coefficients.get("ward=a", 0), abs=1e-4
    )
    assert "has no 'time' for any row" in capsys.readouterr().err


def test_a_linear_model_of_survival_has_coxs_ratios_and_the_true_survival(run, capsys):
    result, rows = fit_without_penalty(run, "survival")
    assert measure_log_ratios(result) == pytest.approx(fit_cox(rows), rel=0.02)

    new = draw_rows("survival", 100, seed=9)
    true_ratios = np.exp(as_design(new) @ [AGE, DOSE, WARD])
    found = result.predict(new.drop(columns=["time", "events"]), at=[0, 150, 400.5]).to_pandas()
    for time in (0, 150, 400.5):
        truth = np.exp(-true_ratios * (time / 400) ** 2)
        assert np.abs(found[f"survival_{time}"] - truth).mean() < 0.02

    capsys.readouterr()
    result.predict(new, at=5000)
    assert "were followed beyond" in capsys.readouterr().err
    for wrong in (-1, "a year", float("nan")):
        with pytest.raises(InputError, match="at: expected times of 0 or more"):
            result.predict(new, at=wrong)


@pytest.mark.parametrize("task", TASKS)
def test_curves_and_site_effects_find_the_truth(run, task):
    tables = [draw_rows(task, 1500, seed, shift=0.7 * seed, bend=0.7) for seed in (0, 1)]
    test = draw_rows(task, 500, seed=2, bend=0.7)
    settings = write_sites(task, tables, model="additive", site_effects=True)
    result = run(add_rows(settings, "test", test))

    assert result.importance()["term"].to_pylist()[:3] == ["dose", "age", "ward"]
    curve = result.curves().to_pandas().query("term == 'dose' and -1.5 < value < 1.5")
    truth = DOSE * curve["value"] + 0.7 * np.cos(2 * curve["value"])
    assert np.std(curve["effect"] - truth) < truth.std() / 5
    at_a, at_b = (result.predict(test, node)["prediction"].to_numpy() for node in "ab")
    assert np.log(at_b / at_a).mean() == pytest.approx(0.7, abs=0.1)

    metrics = result.summary["metrics"]
    if task == "counts":
        deviance = mean_poisson_deviance(test["events"], at_a)
        assert metrics["test_poisson_deviance"] == pytest.approx(deviance, rel=1e-5)
    else:
        concordance = compute_concordance(test, at_a)
        assert metrics["test_concordance"] == pytest.approx(concordance, abs=0.002)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    "changes",
    [
        {"problem.params": {"model": "auto"}, "data.holdout_fraction": 0.3},
        {"problem.params": {"model": "mlp", "widths": [8]}},
        {"problem.params": {"model": "net.py:build"}},
        {"problem": {"name": "source-weighting"}},
        {"problem": {"name": "hyper-representation", "params": {"widths": [8]}}},
        {"algorithm": {"name": "dsgda-fast", "rounds": 40}},
        {"data.sparse": True},
    ],
    ids=["auto", "mlp", "own module", "sources", "representation", "fast", "sparse"],
)
def test_every_kind_of_model_learns_the_true_ratios(run, task, changes):
    Path("net.py").write_text(OWN_NETWORK)
    settings = event_sites(task, rounds=8)
    settings["algorithm"]["local_steps"] = 8
    new = draw_rows(task, 200, seed=9)
    predicted = run(settings, overrides=changes).predict(new.assign(time=1))["prediction"]
    truth = as_design(new) @ [AGE, DOSE, WARD]
    assert np.corrcoef(np.log(predicted), truth)[0, 1] > 0.8


@pytest.mark.parametrize("task", TASKS)
def test_a_run_resumes_exactly_and_starts_another_of_the_same_task(run, task):
    settings = event_sites(task, rounds=10, model="additive") | {"checkpoint_every": 5}
    whole = run(settings)

    with pytest.raises(KeyboardInterrupt):
        run(settings, out="stopped", callback=interrupt_after(5))
    assert result_bytes(run(settings, out="stopped", resume=True).path) == result_bytes(whole.path)

    settings["init_from"], name = str(whole.path), f"holdout_{LEADING_SCORE[task]}"
    first = run(settings, overrides={"algorithm.rounds": 1}).metrics[0]
    assert first[name] == pytest.approx(whole.summary["metrics"][name], abs=1e-3)
    with pytest.raises(InputError, match=f"the earlier run had task: {task} with duration: time"):
        run(settings, overrides={"data.task": "regression", "data.duration": None})


def test_described_sites_learn_survival_on_real_nodes_as_in_the_simulator(run):
    event_sites("survival")
    keys = ["task=survival", "duration=time"]
    for site in "ab":
        describe(Path(f"{site}.csv"), target="events", out=Path(f"{site}.json"), assignments=keys)
    init(Path(), sites=[Path("a.json"), Path("b.json")])
    changes = {"algorithm.rounds": 10, "dtype": "float64"}
    real, simulated = (run("run.yaml", each, overrides=changes) for each in ("local", "sim"))
    torch.testing.assert_close(real.model, simulated.model)
    assert real.summary["task"] == "survival"
    concordances = [each.summary["metrics"]["holdout_concordance"] for each in (real, simulated)]
    assert concordances[0] == pytest.approx(concordances[1])
    assert concordances[0] > 0.6


def test_the_example_predicts_from_the_command_line(run):
    example = ROOT / "docs" / "examples" / "survival"
    result = run(example / "run.yaml", overrides={"algorithm.rounds": 10})
    predict(result.path, example / "south.csv", Path("out.csv"), node="south", at=[365, 730])
    found = pd.read_csv("out.csv")
    assert list(found) == ["id", "prediction", "survival_365", "survival_730"]
    assert (found["survival_365"] > found["survival_730"]).all()
    assert found["prediction"].corr(found["survival_365"], method="spearman") == pytest.approx(-1)


def test_rare_events_are_not_held_back_by_the_first_penalty(run):
    """Where 2% of the rows have an event, a penalty of 1 is fifty times the loss's curvature."""
    tables = [draw_rows("counts", 8000, seed, shift=-4.8) for seed in (0, 1)]
    found = measure_log_ratios(run(write_sites("counts", tables, rounds=10)))
    assert found == pytest.approx(fit_poisson(pd.concat(tables)).coef_, rel=0.25)


def test_only_survival_predicts_for_a_time(run):
    with pytest.raises(InputError, match="at: only a model of task: survival"):
        run(event_sites("counts", rounds=1)).predict("a.csv", at=1)


@pytest.mark.slow
@pytest.mark.parametrize(("task", "at"), [("counts", None), ("survival", [100, 2000])])
def test_onnxruntime_gives_what_predict_does(run, task, at):
    result = run(event_sites(task, rounds=5, site_effects=True))
    rows = draw_rows(task, 20, seed=9)
    rows.loc[0, ["age", "time"]] = np.nan
    expected = result.predict(rows, "b", at=at).to_pandas().drop(columns="row")

    export(result.path, Path("model.onnx"), "b", at)
    session = onnxruntime.InferenceSession("model.onnx")
    found = session.run(None, {x.name: rows[x.name].to_numpy() for x in session.get_inputs()})
    assert [output.name for output in session.get_outputs()] == list(expected)
    np.testing.assert_allclose(np.hstack(found), expected, rtol=1e-4, atol=1e-7)
