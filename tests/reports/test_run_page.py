"""What a run's pages say."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, confusion_matrix, roc_auc_score

from dsbo import RunError
from dsbo_node.run_directory.layout import RUN_FIGURES
from launcher.report.writer import write_reports
from launcher.terminal.formatting import format_number
from tests.support.builders import NORTH, ROOT, SOUTH, awkward, sites, small
from tests.support.pages import HOSTILE, Report, page_of
from tests.support.tables import private_table, rows_of, two_sites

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
    assert re.search(rf"\(intercept\) [^a-z]*(to [^a-z]*)?{intercept:.4g} ", text)
    assert "ssh" not in text and "timeouts" not in text  # they do nothing in the simulator
    assert not (result.path / "figures").exists()
    write_reports(result.path, figures=True)
    drawn = {path.stem for path in (result.path / "figures").iterdir()}
    assert drawn == set(RUN_FIGURES) == {"progress", "agreement", "network", "x"}
    for name in drawn:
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
    chances = np.array([float(row["probability_wrong"]) for row in private_table(result, "south")])
    assert f"wrong than right: {(chances > 0.5).sum()} of its {len(chances)} ranked rows" in text


@pytest.mark.parametrize(("fault", "has_curves"), [("step", True), ("load", False)])
def test_a_failed_run_has_its_cause(run, fault, has_curves):
    with pytest.raises(RunError):
        run(awkward(1, fault=fault) | {"eval_every": 2}, out="out")
    write_reports(Path("out"))
    shared, own = Report("out"), Report("out/private")
    assert ("Traceback" in own.text, bool(own.charts)) == (True, has_curves)
    assert ("a", {"href": "private/report.html"}) in shared.tags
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


def test_no_page_or_figure_of_an_earlier_ending_outlasts_a_resume_and_a_stop(run):
    result = run(small(2, rounds=20), out="out", overrides=REPORT)
    Path("out/figures").mkdir()
    for name in ("progress.png", "x.pdf", "mine.png"):
        Path("out/figures", name).touch()

    def report_and_stop(metrics):
        write_reports(Path("out"))  # This page would say that the run is still going.
        raise StopIteration

    for callback, error in ((lambda _: 1 / 0, ZeroDivisionError), (report_and_stop, StopIteration)):
        with pytest.raises(error):
            run(small(2, rounds=1000), out="out", resume=True, callback=callback)
        assert json.loads((result.path / "summary.json").read_text())["status"] == "stopped"
        assert list(Path("out").rglob("report.html")) == []
        assert [path.name for path in Path("out/figures").iterdir()] == ["mine.png"]


def test_charts_know_the_kept_round(run):
    result = run(small(1, rounds=60))
    summary = result.summary | {"best_round": 20, "metrics": result.metrics[1]}
    (result.path / "summary.json").write_text(json.dumps(summary))
    page = page_of(result.path)
    assert "model kept of round 20" in page.text
    assert {page.charts[name]["kept_round"] for name in ("test accuracy", "train loss")} == {20}


def test_a_table_that_leaves_out_features_or_classes_says_so(run):
    x, _ = rows_of(600, features=25)
    result = run(two_sites(x, np.arange(600) % 22, rounds=2) | {"intervals": False})
    text = page_of(result.path).text
    assert "the 20 of 25 features" in text and "the first 20 of 22 classes" in text
    assert "the 10 lowest and the 10 highest of 25. Result.x has all" in text


@pytest.mark.parametrize(
    ("value", "text"), [(10590.4, "10,590"), (-0.00001234, "-0.00001234"), (1e-9, "1e-09")]
)
def test_numbers_are_written_out(value, text):
    assert format_number(value, 4) == text
