"""The verdicts of `--baselines`, against losses that are computed from the models' predictions."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mean_poisson_deviance

from dsbo import InputError, Result
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.summaries.paired_losses import PairedLosses, Verdict
from launcher.baselines.baseline_comparison import BaselineComparison, compare_with_sites_alone
from launcher.baselines.sites_alone import train_sites_alone
from launcher.terminal.console import Console
from tests.support.builders import network
from tests.support.pages import page_of

SLOPES = np.array([1.0, -1.0, 0.5])


def write_rows(file, rows, seed, task="classification", sign=1, visits=1):
    """Return the features and the targets. With several `visits`, each row is repeated."""
    random = np.random.default_rng(seed)
    features = random.normal(size=(rows, 3))
    scores = sign * features @ SLOPES
    times = random.exponential(np.exp(-scores))
    targets = {
        "classification": (scores + random.logistic(size=rows) > 0).astype(int),
        "regression": 500 + 100 * (scores + random.normal(size=rows)),
        "counts": random.poisson(3 * np.exp(scores / 2)),
        "survival": (times < 2).astype(int),
    }[task]
    columns = {"a": features[:, 0], "b": features[:, 1], "c": features[:, 2], "y": targets}
    if task == "survival":
        columns["time"] = times.clip(max=2)
    if visits > 1:
        columns["patient"] = [f"{file}-{row}" for row in range(rows)]
    with Path(file).open("w", newline="") as opened:
        csv.writer(opened).writerows([columns, *list(zip(*columns.values(), strict=True)) * visits])
    return features, targets


def study(data_by_site, rounds=15, params=None, **data):
    return {
        "topology": {"kind": "path", "nodes": {s: {"data": d} for s, d in data_by_site.items()}},
        "problem": {"name": "l2-tuning", "params": params or {}},
        "data": {"name": "table", "target": "y", **data},
        "algorithm": {"name": "dsgda-local", "rounds": rounds},
    }


def train_alone(result, *names):
    train_sites_alone(RunFolder(result.path), names, Console(quiet=True))
    return compare_with_sites_alone(RunFolder(result.path))


def compute_log_losses(result, file, targets):
    probabilities = result.predict(file)["p_1"].to_numpy()
    return -np.log(np.where(targets, probabilities, 1 - probabilities))


@pytest.mark.parametrize("params", [{}, {"site_effects": True}])
def test_the_standard_penalty_is_scikit_learns_default(run, params):
    features, targets = write_rows("train.csv", 40, 0)
    write_rows("val.csv", 40, 1)
    files = {"a": {"train": "train.csv", "val": "val.csv"}}
    settings = study(files, 40, params | {"log_l2": "standard"}, holdout_fraction=0)
    # A given α leaves the validation rows out of the last fit.
    settings["algorithm"] |= {"eta_x": 0, "alpha": 1000, "batch_size": "full"}
    standardised = (features - features.mean(0)) / features.std(0)
    expected = LogisticRegression().fit(standardised, targets).predict_proba(standardised)[:, 1]
    found = run(settings).predict("train.csv", node="a")["p_1"].to_numpy()
    assert found == pytest.approx(expected, abs=0.02)


def test_another_word_is_no_penalty(run):
    write_rows("a.csv", 100, 0)
    with pytest.raises(InputError, match="log_l2: expected a number, or standard"):
        run(study({"a": "a.csv"}, params={"log_l2": "usual"}))


def test_nodes_pair_the_losses_and_keep_a_few_rows_to_themselves(run):
    """Site b's six test rows are too few to leave it. Site c has its labels reversed."""
    targets = {}
    for seed, (site, rows, sign) in enumerate([("a", 400, 1), ("b", 6, 1), ("c", 400, -1)]):
        write_rows(f"{site}.csv", 300, seed, sign=sign)
        _, targets[site] = write_rows(f"{site}-test.csv", rows, 10 + seed, sign=sign)
    settings = study({s: {"train": f"{s}.csv", "test": f"{s}-test.csv"} for s in "abc"})
    result = run(settings, "local", baselines=True)
    frozen = Result(result.path / "baselines/frozen")

    def compute_losses(model, sites):
        by_site = [compute_log_losses(model, f"{s}-test.csv", targets[s]) for s in sites]
        return np.concatenate(by_site)

    own = json.loads((frozen.path / "nodes/b/private/tuning.json").read_text())
    for sums, sites in ((frozen.summary["tuning"]["sums"], "ac"), (own["sums"], "b")):
        test = stats.ttest_rel(compute_losses(frozen, sites), compute_losses(result, sites))
        assert PairedLosses(**sums).interval == pytest.approx(test.confidence_interval(), abs=1e-5)

    joining = compare_with_sites_alone(RunFolder(result.path))
    assert joining["c"].losses.loss == pytest.approx(compute_losses(result, "c").mean(), rel=1e-5)
    assert {comparison.verdict for comparison in joining.values()} == {Verdict.WORSE}
    # Only b's test rows leave its verdict open, so only b is compared in the folds.
    assert [each.losses.rows for each in joining.values()] == [400, 300, 400]
    assert "No, it did harm" in page_of(result.path, "b").text.partition("Did joining")[2]
    assert "harm" not in page_of(result.path).text.partition("Did joining")[2]


def test_the_folds_of_a_cross_validation_are_used_again(run):
    for seed, site in enumerate("ab"):
        write_rows(f"{site}.csv", 150, seed)
    result = run(study({"a": "a.csv", "b": "b.csv"}, rounds=5), baselines=True, cross_validate=2)
    assert [folder.name for folder in (result.path / "baselines").iterdir()] == ["frozen"]
    joining = compare_with_sites_alone(RunFolder(result.path)).values()
    assert {each.folds for each in joining} == {2}
    scored = result.summary["cross_validation"]["metrics"]["test_rows"]
    assert sum(each.losses.rows for each in joining) == scored > 200


@pytest.mark.parametrize("task", ["regression", "counts", "survival"])
def test_harm_is_found_in_every_task_and_told_in_its_usual_unit(run, task):
    for seed, (site, sign) in enumerate([("a", 1), ("b", -1)]):
        write_rows(f"{site}.csv", 300, seed, task, sign)
    _, targets = write_rows("test.csv", 300, 5, task)
    files = {"a": {"train": "a.csv", "test": "test.csv"}, "b": "b.csv"}
    result = run(study(files, task=task, **{"duration": "time"} if task == "survival" else {}))
    comparison = train_alone(result, "a")["a"]
    assert comparison.verdict is Verdict.WORSE
    predictions = result.predict("test.csv")["prediction"].to_numpy()
    if task == "regression":
        assert comparison.losses.loss == pytest.approx(np.mean((predictions - targets) ** 2), 1e-4)
    elif task == "counts":
        expected = mean_poisson_deviance(targets, predictions)
        assert comparison.losses.loss == pytest.approx(expected, 1e-4)


def test_a_patients_visits_count_once(run):
    for seed, site in enumerate("ab"):
        write_rows(f"{site}.csv", 100, seed, visits=4)
    result = run(study({"a": "a.csv", "b": "b.csv"}, 5, group="patient", test_fraction=0.2))
    losses = train_alone(result, "a")["a"].losses
    assert (losses.rows, losses.groups) == (80, 20)


def test_a_users_problem_is_paired_by_groups_of_rows(run):
    """It gives only mean losses, and the simulator's blocks are smaller than those of one site."""
    data = {"name": "synthetic", "features": 8, "rows": 1500}
    settings = network() | {"data": data, "algorithm": {"name": "dsgda-fast", "rounds": 2}}
    result = run(settings)
    losses = train_alone(result, "node-1")["node-1"].losses
    scores = json.loads((result.path / "nodes/node-1/private/scores.json").read_text())
    assert (losses.rows, losses.groups) == (scores["test_rows"], 32)


def test_both_models_are_scored_with_the_runs_class_weights(run):
    """Site a has few positive rows, so weights of its own would make its loss look another size."""
    _, targets = write_rows("b.csv", 600, 0)
    header, *rows = Path("b.csv").read_text().splitlines()
    rare = [row for number, row in enumerate(rows) if not targets[number] or number % 5 == 0]
    Path("a.csv").write_text("\n".join([header, *rare]))
    write_rows("b.csv", 3000, 1)
    write_rows("test.csv", 2000, 2)
    files = {"a": {"train": "a.csv", "test": "test.csv"}, "b": "b.csv"}
    by_weights = [
        train_alone(run(study(files, params=params)), "a")["a"]
        for params in ({}, {"class_weights": "balanced"})
    ]
    # All sites' rows together are nearly balanced, so those weights change little.
    plain, weighted = (each.losses.reference_loss for each in by_weights)
    assert by_weights[1].loss_name == "weighted log loss"
    assert weighted == pytest.approx(plain, rel=0.1)


@pytest.mark.parametrize(
    ("gain", "noise", "rows", "start"),
    [
        (
            0.05,
            0.1,
            100,
            "Yes: log loss is 0.45, against 0.5 alone (lower by 0.05 ± 0.01, on 100",
        ),
        (-0.05, 0.1, 100, "No, it did harm: log loss is 0.55, against 0.5 alone (higher by"),
        (0.015, 0.1, 100, "No clear difference"),
        (0.004, 0.01, 100, "No difference that matters"),
        (0.05, 0.0, 1, "Unknown"),
    ],
)
def test_a_verdict_says_what_its_figures_say(gain, noise, rows, start):
    reference = np.full(rows, 0.5)
    losses = PairedLosses.of(reference - gain + np.resize([noise, -noise], rows), reference)
    assert BaselineComparison(losses, "log loss", "alone").describe().startswith(start)
