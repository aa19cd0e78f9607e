"""What a run's pages say."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, confusion_matrix, roc_auc_score

from dsbo import RunError
from launcher.report.writer import write_reports
from tests.support.builders import NORTH, ROOT, SOUTH, awkward, sites, small
from tests.support.pages import HOSTILE, Report

REPORT = {"report": True}


def test_it_is_in_reading_order_and_keeps_names_as_text(run):
    cell = HOSTILE.replace('"', '""')
    table = NORTH.replace("age", f'"{cell}"')
    result = run(sites([table] * 2), overrides=REPORT)
    text = Report(result.path).text
    order = ["What was learned", "Did tuning help?", "Did joining help?", "Coefficients", HOSTILE]
    order += ["Mistakes on all sites'", "Who took part", "What left", "Diagnostics", "Settings"]
    assert sorted(order, key=text.index) == order
    intercept, *_ = result.coefficients()["coefficient"].to_pylist()
    assert f"(intercept) {intercept:.4g}" in text
    assert "ssh" not in text and "timeouts" not in text  # they do nothing in the simulator
    for name in ("progress", "agreement", "network", "x"):
        assert (result.path / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
        assert (result.path / f"figures/{name}.png").read_bytes().startswith(b"\x89PNG")


def test_the_matrix_and_the_curves_are_scikit_learns(run):
    settings = sites([NORTH, SOUTH], rounds=40)
    for name, table in (("a", SOUTH), ("b", NORTH)):
        Path(f"{name}-test.csv").write_text(table)
        settings["topology"]["nodes"][name]["data"] = {
            "train": f"{name}.csv",
            "test": f"{name}-test.csv",
        }
    result = run(settings)
    write_reports(result.path / "nodes/a")
    true, guessed, chances = {}, {}, {}
    for name, table in (("a", SOUTH), ("b", NORTH)):
        Path("rows.csv").write_text(table)
        found, rows = result.predict("rows.csv"), [r.split(",") for r in table.splitlines()]
        true[name] = [result.classes.index(row[rows[0].index("state")]) for row in rows[1:]]
        guessed[name] = [*map(result.classes.index, found["prediction"].to_pylist())]
        chances[name] = found[f"p_{result.classes[1]}"].to_pylist()
    for folder, names in (("", "ab"), ("nodes/a/private", "a")):
        labels, guesses = ([v for n in names for v in each[n]] for each in (true, guessed))
        stored = json.loads((result.path / folder / "classification.json").read_text())
        assert stored["confusion"] == confusion_matrix(labels, guesses).tolist()
    charts = Report(result.path / "nodes/a/private").charts
    roc, by_recall = charts["ROC curve"], charts["precision against recall"]
    area = np.trapezoid(roc["series"]["true positives"], roc["x"])
    assert area == pytest.approx(roc_auc_score(true["a"], chances["a"]), abs=0.003)
    mean_precision = np.diff(by_recall["x"]) @ by_recall["series"]["precision"][1:]
    assert mean_precision == pytest.approx(
        average_precision_score(true["a"], chances["a"]), abs=0.005
    )


def test_suspects_are_only_in_their_own_sites_page(run):
    result = run(ROOT / "docs/examples/cleaning/run.yaml", overrides=REPORT)
    first = {name: result.suspects(name)["id"][0].as_py() for name in ("north", "south")}
    for folder, expected in (("", []), *((f"nodes/{n}/private", [n]) for n in first)):
        text = Report(result.path / folder).text
        assert [name for name in first if f" {first[name]} " in text] == expected


@pytest.mark.parametrize(("fault", "has_curves"), [("step", True), ("load", False)])
def test_a_failed_run_has_its_cause(run, fault, has_curves):
    with pytest.raises(RunError):
        run(awkward(1, fault=fault) | {"eval_every": 2}, out="out")
    write_reports(Path("out"))
    shared, own = Report("out"), Report("out/private")
    assert ("Traceback" in own.text, bool(own.charts)) == (True, has_curves)
    assert "code raised an exception" in shared.text and "Traceback" not in shared.text


def test_a_killed_run_does_not_show_the_model_of_an_earlier_stop(run):
    result = run(sites([NORTH, SOUTH]))
    (result.path / "summary.json").unlink()
    write_reports(result.path / "nodes/a")
    text = Report(result.path / "nodes/a/private").text
    assert "as far as round 10 of 10" in text
    assert "Coefficients" not in text and "own rows" not in text


@pytest.mark.slow
def test_a_long_run_is_thinned_but_keeps_its_last_evaluation(run):
    result = run(small(1, rounds=451, eval_every=1))
    write_reports(result.path / "nodes/node-0")
    chart = Report(result.path / "nodes/node-0").charts["val loss"]
    assert len(chart["x"]) < 300
    assert chart["series"]["this run"][-1] == result.metrics[-1]["val_loss"]
