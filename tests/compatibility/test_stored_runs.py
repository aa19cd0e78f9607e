"""Today's code opens the runs that earlier commits stored. Their own predictions are the truth."""

import csv
import shutil
from pathlib import Path

import pytest

import dsbo
from dsbo_node.common.errors import InputError
from launcher.report.writer import write_reports
from tests.compatibility.store import INPUTS, STORED, backend_of, model_folder, new_rows
from tests.support.outputs import metrics_of, predictions, result_bytes, summary_of

RUNS = [
    (folder.parent.parent.name, folder.parent.name)
    for folder in sorted(STORED.glob("*/*/run.json"))
]
SIMULATED = [(commit, name) for commit, name in RUNS if backend_of(name) == "sim"]
COMPARISONS = [folder.parent.name for folder in sorted(STORED.glob("*/comparison"))]


def with_nodes_marked_slow(runs):
    return [pytest.param(*run, marks=[] if run in SIMULATED else pytest.mark.slow) for run in runs]


def unpack(commit, name):
    """Copy a stored run and its inputs to the test's folder, as after a move to a new machine."""
    shutil.copytree(INPUTS, ".", dirs_exist_ok=True)
    return Path(shutil.copytree(STORED / commit / name, name))


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def assert_predicts_as_stored(commit, name):
    stored = read_rows(STORED / commit / f"{name}.csv")
    found = predictions(model_folder(name), new_rows(name), trust_code=True)
    assert len(found) == len(stored) > 0
    for ours, theirs in zip(found, stored, strict=True):
        assert ours.keys() == theirs.keys()
        for column, cell in theirs.items():
            try:
                assert float(ours[column]) == pytest.approx(float(cell), rel=1e-5, abs=1e-6)
            except ValueError:
                assert ours[column] == cell


def resume(name, **overrides):
    overrides["report"] = False
    file, backend = f"{name}.yaml", backend_of(name)
    return dsbo.run(file, backend=backend, out=name, resume=True, overrides=overrides)


@pytest.mark.parametrize(("commit", "name"), RUNS)
def test_a_stored_run_opens_and_predicts_as_its_commit_did(commit, name):
    result = dsbo.Result(unpack(commit, name))
    assert result.metrics == metrics_of(STORED / commit / name)
    assert result.summary["rounds"] == result.metrics[-1]["round"]
    assert result.x or result.model
    assert_predicts_as_stored(commit, name)


@pytest.mark.slow
@pytest.mark.parametrize(("commit", "name"), RUNS)
def test_a_stored_run_gets_its_report(commit, name):
    folder = unpack(commit, name)
    summary = summary_of(folder)
    page = write_reports(folder)[0].read_text()
    assert f"{summary['status'].capitalize()} after {summary['rounds']} rounds" in page


@pytest.mark.parametrize(("commit", "name"), with_nodes_marked_slow(RUNS))
def test_a_stored_run_goes_on_from_its_checkpoint(commit, name, capsys):
    earlier = metrics_of(unpack(commit, name))
    done = earlier[-1]["round"]
    # A private run's noise was planned for its rounds, and it was stopped before their end.
    is_private = name.startswith("private-")
    result = resume(name) if is_private else resume(name, **{"algorithm.rounds": done + 6})

    assert f"Going on from round {done}\n" in capsys.readouterr().out
    assert result.summary["status"] == "finished"
    assert result.summary["rounds"] > done
    assert result.metrics[: len(earlier)] == earlier
    assert result.metrics[-1]["exchanges"] > earlier[-1]["exchanges"]
    if is_private:
        spent_before = summary_of(STORED / commit / name)["privacy"]["epsilon"]
        assert spent_before < result.summary["privacy"]["epsilon"] <= 8


@pytest.mark.parametrize(("commit", "name"), [r for r in SIMULATED if "private-" not in r[1]])
def test_a_stored_checkpoint_restores_the_model_of_the_stored_result(commit, name):
    folder = unpack(commit, name)
    for file in [folder / "result.safetensors", *folder.rglob("local.safetensors")]:
        file.unlink()
    resume(name)
    assert_predicts_as_stored(commit, name)


@pytest.mark.parametrize("commit", [commit for commit, name in RUNS if name == "regression"])
def test_a_stored_run_notices_that_a_file_has_changed(commit):
    unpack(commit, "regression")
    header, first, second, *others = Path("north.csv").read_text().splitlines()
    Path("north.csv").write_text("\n".join([header, second, first, *others]))
    with pytest.raises(InputError, match="has changed since the checkpoint"):
        resume("regression")


@pytest.mark.parametrize("commit", [commit for commit, name in RUNS if name == "regression"])
def test_a_stored_run_takes_a_new_site_and_keeps_its_features(commit):
    features = dsbo.Result(unpack(commit, "regression")).features
    changes = {"topology.nodes.west": {"data": "west.csv"}, "algorithm.rounds": 14}
    result = resume("regression", **changes)
    assert result.summary["members"] == ["north", "south", "west"]
    assert (result.summary["rounds"], result.features) == (14, features)


@pytest.mark.parametrize("commit", [commit for commit, name in RUNS if name == "table-on-nodes"])
def test_a_new_run_starts_from_a_stored_one(run, commit):
    stored = dsbo.Result(unpack(commit, "table-on-nodes"))
    settings = {"init_from": "table-on-nodes", "algorithm.rounds": 1}
    heir = run("table-on-nodes.yaml", overrides=settings)
    assert heir.metrics[0]["train_loss"] == pytest.approx(
        stored.metrics[-1]["train_loss"], rel=0.05
    )


@pytest.mark.slow
@pytest.mark.parametrize("commit", COMPARISONS)
def test_a_stored_comparison_reports_and_runs_its_trials_again(commit, capsys):
    folder = unpack(commit, "comparison")
    (before,) = read_rows(folder / "results.csv")
    assert "dsgda-gt" in write_reports(folder)[0].read_text()
    assert {line["seed"] for line in read_rows(folder / "curves.csv")} == {"0"}

    file = Path("comparison.yaml")
    file.write_text(file.read_text().replace("seeds: [0]", "seeds: [0, 1]\nfigures: []"))
    (now,) = dsbo.compare(file, out=folder).rows
    said = capsys.readouterr().out
    assert (now["status"], said.count(", seed 1")) == ("finished", 2)
    stored_trial = STORED / commit / "comparison" / "trials" / before["trial"]
    assert result_bytes(folder / "trials" / before["trial"]) == result_bytes(stored_trial)
    # Another release's trials do not compare with today's.
    assert now["trial"] != before["trial"]
    assert said.count(", seed 0") == 2
