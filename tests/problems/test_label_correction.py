import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

from dsbo_node.engine.state.tensor_files import read_result
from dsbo_node.planning.plan import Plan
from dsbo_node.problems.builtin.confusion_estimation import estimate_confusion
from launcher.commands.check import check_run
from tests.support.files import plain, table
from tests.support.outputs import predictions, result_bytes
from tests.support.tables import (
    auc_of,
    private_table,
    rows_of,
    suspects_of,
    two_sites,
    write_table,
)

ROWS = 1200
IDS = np.arange(ROWS)
TRUSTED, AT_SOUTH = IDS % 10 == 0, IDS >= ROWS // 2
FROZEN = {"algorithm.eta_x": 0}


def chosen(share, seed=5):
    return (np.random.default_rng(seed).random(ROWS) < share) & ~TRUSTED


def pooled_auc(x, labels, is_wrong):
    chances = cross_val_predict(LogisticRegression(), x, labels, method="predict_proba")
    return roc_auc_score(is_wrong[~TRUSTED], -chances[IDS, labels][~TRUSTED])


def test_a_few_dozen_trusted_rows_do_not_make_a_site_with_sicker_patients_look_wrong(run):
    random = np.random.default_rng(0)
    weights, tables = random.normal(size=20) / 2, []
    for rows, trusted_rows, shift in [(170, 14, 0)] * 3 + [(90, 0, 4)]:
        x = random.normal(size=(rows, 20)).round(3)
        y = (x @ weights + shift + random.logistic(size=rows) > 0).astype(int)
        columns = {f"x{at}": x[:, at] for at in range(20)}
        tables.append(table(**columns, y=y, checked=(np.arange(rows) < trusted_rows).astype(int)))
    settings = plain(tables, trusted="checked", holdout_fraction=0) | {
        "problem": {"name": "label-correction"},
        "algorithm": {"name": "dsgda-local", "rounds": 30},
    }
    files = list(run(settings).path.glob("nodes/*/private/local.safetensors"))
    right = [read_result(file)[0]["x.confusion"].softmax(1).diag() for file in files]
    assert len(right) == 4 and torch.stack(right).min() > 0.8


@pytest.mark.slow
def test_a_site_learns_which_classes_it_confuses(run):
    x, truth = rows_of(ROWS, classes=3)
    wrong = chosen(0.7) & AT_SOUTH & (truth == 0)
    labels, test = np.where(wrong, 1, truth), rows_of(2000, seed=1, classes=3)
    settings = two_sites(x, labels, "label-correction", test=test, trusted=TRUSTED)
    result, frozen = run(settings), run(settings, overrides=FROZEN)

    north, south = (private_table(result, site, "confusion.csv") for site in ("north", "south"))
    assert float(south[0]["labelled 1"]) == pytest.approx(0.7, abs=0.12)
    assert min(float(row[f"labelled {row['true class']}"]) for row in north) > 0.9
    assert auc_of(result, wrong) > pooled_auc(x, labels, wrong) + 0.02
    ours, theirs = (each.summary["metrics"]["test_accuracy"] for each in (result, frozen))
    assert ours > theirs + 0.005

    rows = suspects_of(result)
    assert sorted(rows) == IDS[~TRUSTED].tolist()
    expected = sum(float(row["probability_wrong"]) for row in rows.values())
    assert expected == pytest.approx(wrong.sum(), rel=0.3)
    first = private_table(result, "south")[:20]
    assert sum((row["label"], row["suggested"]) == ("1", "0") for row in first) >= 18

    # The shared result predicts without any site's private matrix.
    guessed = [int(row["prediction"]) for row in predictions(result.path, "test.csv")]
    assert np.mean(guessed == test[1]) == pytest.approx(ours)


def test_a_reversed_site_without_trusted_rows_is_found(run, capsys):
    x, truth = rows_of(ROWS)
    wrong = (IDS >= ROWS * 3 // 4) | (chosen(0.05) & ~AT_SOUTH)
    settings = two_sites(x[:900], truth[:900], "label-correction")
    labels = np.where(wrong, 1 - truth, truth)
    write_table("north.csv", x[:900], labels[:900], id=IDS[:900])
    write_table("south.csv", x[900:], labels[900:], id=IDS[900:])
    checked = write_table("checked.csv", *rows_of(40, seed=2))
    settings["topology"]["nodes"]["north"]["data"]["val"] = checked
    result = run(settings)
    assert "no trusted rows" not in capsys.readouterr().err
    assert [result.metrics[-1][f"{split}_rows"] for split in ("val", "holdout")] == [30, 10]
    assert len(suspects_of(result)) == ROWS
    assert auc_of(result, wrong) > 0.97


@pytest.mark.parametrize("more", [{}, {"trusted": np.zeros(ROWS, int)}])
def test_without_trusted_rows_it_warns_and_ranks_every_row(run, capsys, more):
    (x, truth), wrong = rows_of(ROWS), chosen(0.1)
    labels = np.where(wrong, 1 - truth, truth)
    result = run(two_sites(x, labels, "label-correction", 15, data={"test_fraction": 0.1}, **more))
    assert "no trusted rows at north, south" in capsys.readouterr().err
    assert sorted(suspects_of(result)) == IDS.tolist()
    assert auc_of(result, wrong) > pooled_auc(x, labels, wrong) - 0.015


def test_wrong_numbers_are_found_and_do_not_bend_the_model(run):
    (x, truth), wrong = rows_of(ROWS, classes=0), chosen(0.2)
    labels, test = truth + 3 * truth.std() * wrong, rows_of(500, seed=1, classes=0)
    result = run(two_sites(x, labels, "label-correction", test=test, trusted=TRUSTED))
    assert auc_of(result, wrong) > 0.999
    assert result.summary["metrics"]["test_r2"] > 0.96  # least squares gets about 0.7
    rows = suspects_of(result)
    assert sum(float(row["probability_wrong"]) for row in rows.values()) < 1.3 * wrong.sum()
    for number, row in rows.items():
        assert float(row["probability_wrong"]) > 0.99 or not wrong[number]
        assert float(row["suggested"]) == pytest.approx(truth[number], abs=truth.std())


def test_data_cleaning_ranks_as_well_as_a_pooled_model(run):
    (x, truth), wrong = rows_of(ROWS), chosen(0.1)
    labels = np.where(wrong, 1 - truth, truth)
    result = run(two_sites(x, labels, "data-cleaning", trusted=TRUSTED))
    assert auc_of(result, wrong, "suspicion") > pooled_auc(x, labels, wrong) - 0.01


def test_the_printed_auc_is_that_of_the_ranking_on_a_built_in_set(run):
    data = {"name": "synthetic", "features": 5, "rows": 200, "label_noise": 0.3}
    settings = {"topology": {"kind": "ring", "nodes": 3}, "data": data}
    method = {"algorithm": {"name": "dsgda-local", "rounds": 10}}
    first, *_, last = run(settings | method | {"problem": {"name": "label-correction"}}).metrics
    assert last["suspect_auc"] > 0.95
    assert (first["val_rows"], last["holdout_rows"]) == (450, 150)


@pytest.mark.slow
def test_nodes_agree_with_the_simulator_and_resume_exactly(run):
    (x, truth), wrong = rows_of(ROWS), chosen(0.2)
    settings = two_sites(
        x, np.where(wrong, 1 - truth, truth), "label-correction", 10, trusted=TRUSTED
    )
    nodes, simulated = run(settings, "local"), run(settings)
    assert auc_of(nodes, wrong) == pytest.approx(auc_of(simulated, wrong), abs=0.003)
    assert nodes.metrics[-1]["holdout_loss"] == pytest.approx(
        simulated.metrics[-1]["holdout_loss"], rel=0.02
    )
    before = result_bytes(nodes.path)
    assert result_bytes(run(settings, "local", out=nodes.path, resume=True).path) == before


@pytest.mark.slow
def test_a_wide_model_also_learns_from_its_trusted_rows(run):
    x, truth = rows_of(400, features=60, signal=0.5)
    trusted = np.arange(400) % 4 == 0
    flipped = (np.random.default_rng(3).random(400) < 0.3) & ~trusted
    test = rows_of(2000, seed=1, features=60, signal=0.5)
    settings = two_sites(
        x, np.where(flipped, 1 - truth, truth), "label-correction", test=test, trusted=trusted
    )
    result = run(settings)
    without = run(settings, overrides={"algorithm.alpha": result.metrics[0]["alpha"]})
    first = result.metrics[0]
    assert result.metrics[-1]["alpha"] == 300 / first["val_rows"] < first["alpha"]
    assert result.metrics[-1]["test_accuracy"] > without.metrics[-1]["test_accuracy"] + 0.02


@pytest.mark.parametrize(("trusted_rows", "caution"), [(100, 1), (20, 16)])
def test_more_features_than_trusted_rows_start_under_a_stronger_penalty(run, trusted_rows, caution):
    x, labels = rows_of(400, features=60)
    trusted = np.arange(400) % (400 // trusted_rows) == 0
    settings = two_sites(x, labels, "label-correction", trusted=trusted)
    result = run(settings, overrides=FROZEN | {"algorithm.rounds": 1, "data.holdout_fraction": 0})
    usual = 60 / (4 * (400 - trusted_rows))
    assert float(result.x["log_l2"].exp()) == pytest.approx(caution * usual, rel=1e-4)


def test_check_does_not_blame_the_automatic_alpha_for_few_trusted_rows(capsys):
    x, truth = rows_of(ROWS)
    labels = np.where(chosen(0.3), 1 - truth, truth)
    check_run(Plan.read(two_sites(x, labels, "source-weighting", trusted=IDS % 60 == 0)))
    printed = capsys.readouterr()
    assert "and at α = " in printed.out and not printed.err


@pytest.mark.parametrize("partition", ["iid", "by-label", "dirichlet"])
def test_one_file_may_have_fewer_trusted_rows_than_there_are_agents(run, partition):
    train = write_table("all.csv", *rows_of(400), trusted=np.arange(400) < 6)
    data = {"name": "table", "train": train, "trusted": "trusted", "partition": partition}
    settings = {"topology": {"kind": "ring", "nodes": 8}, "problem": {"name": "label-correction"}}
    result = run(settings | {"data": data, "algorithm": {"name": "dsgda-local", "rounds": 10}})
    assert result.summary["metrics"]["val_rows"] == 6


def test_a_far_trusted_row_among_correlated_columns_does_not_diverge(run):
    x, truth = rows_of(ROWS * 4, classes=0)
    x = np.column_stack([x, x[:, 0] + 0.01 * np.random.default_rng(3).normal(size=len(x))])
    x[2, -1], trusted = 15, np.arange(len(x)) % 2 == 0
    result = run(two_sites(x, truth, "label-correction", 10, trusted=trusted) | {"seed": 3})
    assert result.summary["metrics"]["holdout_r2"] > 0.95


@pytest.mark.parametrize(("shift", "flips"), [(2.0, 0.08), (0.0, 0.45)])
def test_a_site_with_more_of_one_class_is_told_from_one_that_mislabels(shift, flips):
    random = np.random.default_rng(0)
    margins = 2.5 * random.normal(size=4000)
    truth = margins + shift + random.logistic(size=4000) > 0
    labels = truth ^ (random.random(4000) < np.where(truth, 0.08, flips))
    beliefs = torch.tensor(np.column_stack([0 * margins, margins])).log_softmax(1)
    start = torch.tensor([[0.9, 0.1], [0.1, 0.9]]).double()
    confusion = estimate_confusion(beliefs, torch.tensor(labels).long(), start).confusion
    assert [confusion[0, 1], confusion[1, 0]] == pytest.approx([flips, 0.08], abs=0.04)


@pytest.mark.parametrize(("model", "classes"), [("linear", 2), ("linear", 3), ("mlp", 3)])
def test_the_module_scores_as_predict_does_with_temperature_and_class_weights(run, model, classes):
    x, y = rows_of(300, classes=classes)
    settings = two_sites(x, y, "label-correction", rounds=8, data={"standardize": False})
    settings["problem"]["params"] = {"model": model, "class_weights": {"1": 4}}
    result = run(settings)
    assert model == "mlp" or result.x["log_temperature"].abs() > 0.01
    scores = result.module()(torch.tensor(x, dtype=torch.float32)).detach()
    chances = scores.sigmoid()[:, 0] if classes == 2 else scores.softmax(1)[:, 1]
    predicted = result.predict({f"x{number}": column for number, column in enumerate(x.T)})
    assert chances.tolist() == pytest.approx(predicted["p_1"].to_pylist(), abs=1e-5)
