"""`--baselines`: the run without tuning, and each site alone. See also test_verdicts.py."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from dsbo import InputError
from dsbo_node.run_directory.layout import RunFolder
from launcher.baselines.sites_alone import train_sites_alone
from launcher.report.report_inputs import ReportInputs
from launcher.report.writer import write_reports
from launcher.terminal.console import Console
from tests.support.builders import NORTH, PROBLEMS, ROOT, SOUTH, clinics, sites, small
from tests.support.outputs import result_bytes
from tests.support.pages import Report, page_of

LOCAL = {"name": "dsgda-local", "rounds": 15}


def private(result, name, file):
    return json.loads((result.path / "nodes" / name / "private" / file).read_text())


def train_alone(result, name="a"):
    """Without `--baselines` there are no folds, which makes this quick."""
    train_sites_alone(RunFolder(result.path), [name], Console(quiet=True))
    return private(result, name, "alone.json")


def test_frozen_is_the_run_without_tuning_and_a_small_site_gains_by_joining(run):
    data = {"name": "synthetic", "features": 60, "rows": 100}
    settings = small(6, algorithm=LOCAL, data=data)
    result = run(settings, baselines=True)
    untuned = run(settings, overrides={"algorithm.eta_x": 0, "problem.params.log_l2": "standard"})
    assert result_bytes(result.path / "baselines/frozen") == result_bytes(untuned.path)
    shared = page_of(result.path)
    assert "scikit-learn's default penalty" in shared.text
    assert list(shared.charts["test accuracy"]["series"]) == ["this run", "not tuned"]
    assert "this site" not in shared.text.partition("Did tuning")[2].partition("The model")[0]
    own = page_of(result.path, "node-4").text
    assert "At this site?" in own and "Did joining help? Yes: log loss" in own


def test_alone_is_what_a_run_of_that_one_site_gives(run):
    """Two sites with one file agree on the preprocessing that either would choose."""
    settings = sites([NORTH, NORTH], test_fraction=0.25) | {"algorithm": LOCAL}
    alone = train_alone(run(settings))["scores"]
    settings["topology"] = {"nodes": {"a": {"data": "a.csv"}}}
    expected = private(run(settings), "a", "scores.json")
    assert alone["test_rows"] == expected["test_rows"]
    assert alone["val_loss"] == pytest.approx(expected["val_loss"], rel=0.02)


def test_alone_takes_no_knots_or_pairs_from_the_others_and_together_has_site_effects(run):
    """Shuffling b's costs leaves the preprocessing as it is, but hides the pair that b shows."""
    settings = clinics(Path(), "additive", rounds=8)
    header, *rows = Path("a.csv").read_text().splitlines()
    files = {"train": rows[:60], "val": rows[60:90], "test": rows[90:]}
    for split, own in files.items():
        Path(f"{split}.csv").write_text("\n".join([header, *own]))
    nodes = settings["topology"]["nodes"]
    nodes["a"]["data"] = {split: f"{split}.csv" for split in files}
    nodes["b"]["data"] = {"train": "b.csv", "val": "val.csv"}
    settings["data"]["holdout_fraction"] = 0

    result = run(settings)
    alone = train_alone(result)["scores"]["test_r2"]
    rows = [row.rpartition(",") for row in Path("b.csv").read_text().splitlines()[1:]]
    shuffled = [f"{row[0]},{other[2]}" for row, other in zip(rows, rows[::-1], strict=True)]
    Path("b.csv").write_text("\n".join([header, *shuffled]))
    assert train_alone(run(settings))["scores"]["test_r2"] == pytest.approx(alone, abs=1e-3)

    costs = np.array([float(row.rpartition(",")[2]) for row in files["test"]])
    errors = costs - result.predict("test.csv", node="a")["prediction"].to_numpy()
    together = private(result, "a", "scores.json")["test_r2"]
    assert together == pytest.approx(1 - np.mean(errors**2) / costs.var(), abs=1e-3)


def test_a_site_without_trusted_rows_or_with_one_class_is_still_compared(run):
    folder = ROOT / "docs/examples/cleaning"
    header, *rows = (folder / "south.csv").read_text().splitlines()
    at = {name: header.split(",").index(name) for name in ("checked", "state")}
    cells = [row.split(",") for row in rows]
    for row in cells:
        row[at["checked"]], row[at["state"]] = "no", cells[0][at["state"]]
    Path("south.csv").write_text("\n".join([header, *map(",".join, cells)]))
    changes = {"topology.nodes.south.data": "south.csv", "data.test_fraction": 0.2}
    result = run(folder / "run.yaml", baselines=True, overrides=changes | {"algorithm.rounds": 5})
    alone, together = (
        private(result, "south", "alone.json"),
        private(result, "south", "scores.json"),
    )
    assert alone["scores"]["test_rows"] == together["test_rows"]
    assert alone["scores"]["test_accuracy"] == 1


@pytest.mark.slow
def test_they_can_be_added_later_and_are_not_shown_beside_a_longer_run(run):
    settings = sites([NORTH, SOUTH])
    out = run(settings).path
    run(settings, out=out, resume=True, baselines=True)
    write_reports(out / "nodes/a")
    assert "Not measured" not in Report(out / "nodes/a/private").text
    run(settings, out=out, resume=True, overrides={"algorithm.rounds": 20})
    write_reports(out / "nodes/a")
    assert Report(out / "nodes/a/private").text.count("Not measured") == 2


def test_under_privacy_no_second_budget_is_spent(run):
    pytest.importorskip("dp_accounting")
    data = {"name": "synthetic", "features": 8, "rows": 500}
    result = run(small(2, algorithm=LOCAL, data=data, privacy={"epsilon": 4}), baselines=True)
    assert not (result.path / "baselines").exists()
    assert not (result.path / "classification.json").exists()
    alone = private(result, "node-1", "alone.json")
    assert alone["scores"]["test_accuracy"] > 0.8
    assert alone["sums"]["rows"] == alone["scores"]["test_rows"]


def test_an_algorithm_that_cannot_freeze_x_is_refused_before_the_run(run):
    method = {"name": f"{PROBLEMS / 'algorithms.py'}:Descent"}
    with pytest.raises(InputError, match="give an eta_x"):
        run(small(algorithm=method), baselines=True, out="out")
    assert not Path("out").exists()


def test_a_frozen_run_on_other_data_is_no_baseline(run):
    out = run(small(2)).path
    for features, is_shown in ((7, False), (small()["data"]["features"], True)):
        shutil.rmtree(out / "baselines", ignore_errors=True)
        changes = {"algorithm.eta_x": 0, "data.features": features}
        run(small(2), overrides=changes, out=out / "baselines/frozen")
        assert bool(ReportInputs.read(RunFolder(out)).frozen_x_run) == is_shown


def test_a_baseline_that_fails_costs_only_a_warning(run, capsys):
    out = run(small(2)).path
    run(small(2, seed=5), out=out / "baselines/frozen")
    assert run(small(2), out=out, resume=True, baselines=True).summary["status"] == "finished"
    assert "warning: the run without tuning has failed" in capsys.readouterr().err


def test_a_resumed_run_that_was_killed_draws_nothing_from_its_earlier_end(run):
    out = run(sites([NORTH, SOUTH])).path
    (out / "summary.json").unlink()
    (out / "links.csv").write_text((out / "links.csv").read_text().replace("\na,", "\ngone,"))
    write_reports(out, figures=True)
    assert {file.stem for file in (out / "figures").iterdir()} == {"progress", "agreement"}


def test_alone_counts_patience_from_round_0_as_a_run_does(run):
    stop = {"eval_every": 5, "stop": {"patience": 5, "tolerance": 0.9}}
    settings = sites([NORTH, NORTH], rounds=40) | stop
    settings["algorithm"] = {"name": "dsgda-gt", "eta_x": 0.01, "eta_y": 0.0005, "eta_z": 0.005}
    alone = train_alone(run(settings))["scores"]
    settings["topology"] = {"nodes": {"a": {"data": "a.csv"}}}
    expected = private(run(settings), "a", "scores.json")
    assert alone["val_loss"] == pytest.approx(expected["val_loss"], rel=1e-3)
