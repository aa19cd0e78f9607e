"""What the command refuses, which code it runs, and nodes that are started by hand."""

import shutil
import subprocess
from pathlib import Path

import pytest

import dsbo
from dsbo_node.summaries.encoding import decode_summary, encode_summary
from dsbo_node.summaries.stored_models import EVALUATION_SUMMARIES, ModelChecksums
from launcher.report.writer import write_reports
from launcher.sim.transport import SimTransport
from tests.launcher.evaluation.patients import draw_patients, sites_with
from tests.support.builders import addressed, write
from tests.support.pages import Report
from tests.support.processes import cli

STORED = Path(__file__).parents[2] / "compatibility"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"privacy": {"epsilon": 1}}, "privacy: it does not cover `dsbo evaluate`"),
        ({"data": {"target": "age"}}, "data.target: the target here is 'age'"),
        ({"data": {"task": "regression"}}, "data.task: the model in .* is one for classification"),
        ({"data": {"labels": {"ill": "dead"}}}, "is none of the model's classes"),
        ({"data": {"rename": {"age": "years"}}}, "has no column 'age'"),
        ({"topology": {"kind": "path", "nodes": 2}}, "has no file to score"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_no_folder(study, evaluate, changes, message):
    with pytest.raises(dsbo.InputError, match=message):
        evaluate(sites_with(a=draw_patients(30, 5)) | changes, study[1], out="out")
    assert not Path("out").exists()


def test_wrong_arguments_are_refused(study, evaluate):
    settings, full, _ = study
    for models, options, message in [
        ([full] * 3, {}, "expected one model, or two"),
        ("nowhere", {}, "nowhere holds no result"),
        (7, {}, "models: expected a run directory"),
        (full, {"backend": "ssh"}, "the backend ssh does not carry models"),
        (full, {"out": full.path}, "is not empty; choose a new folder$"),
    ]:
        with pytest.raises(dsbo.InputError, match=message):
            evaluate(settings, models, **options)


def test_an_evaluations_folder_is_not_taken_for_a_run(study, evaluate, run):
    settings, full, _ = study
    folder = evaluate(settings, full).path
    for attempt in (
        lambda: run(settings, out=folder, resume=True),
        lambda: dsbo.run(folder / "run.json"),
        lambda: write_reports(folder, alone=True),
    ):
        with pytest.raises(dsbo.InputError, match="an evaluation"):
            attempt()
    assert "holds an evaluation" in dsbo.Result(folder)._repr_html_()


def test_a_site_with_few_rows_sends_nothing_but_their_number(study, evaluate, monkeypatch):
    _, full, weak = study
    sent = []

    def record(transport, summary):
        assert isinstance(summary, EVALUATION_SUMMARIES)
        sent.append(encode_summary(summary))
        return decode_summary(type(summary), sent[-1])

    monkeypatch.setattr(SimTransport, "merge", record)
    for seed in (6, 7):
        evaluate(sites_with(a=draw_patients(30, 5), b=draw_patients(9, seed)), [weak, full])
    assert sent[: len(sent) // 2] == sent[len(sent) // 2 :]


def test_models_in_another_order_are_named_as_such():
    with pytest.raises(dsbo.InputError, match="b has the models in another order than a"):
        ModelChecksums("a", ("1", "2")).join(ModelChecksums("b", ("2", "1")))


def test_a_models_own_code_runs_only_once_it_is_trusted(evaluate, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    shutil.copytree(STORED / "stored" / "6bba264" / "own-network", "model")
    source = STORED / "inputs" / "own-network.yaml"
    with pytest.raises(dsbo.InputError, match="code that you have not run before"):
        evaluate(source, "model")
    assert evaluate(source, "model", trust_code=True).models[0]["metrics"]["test_rows"] > 0


@pytest.mark.slow
def test_nodes_that_are_started_by_hand(study, evaluate, spawn):
    _, full, weak = study
    settings = sites_with(a=draw_patients(100, 5), b=draw_patients(50, 6))
    for name, node in addressed("ab")["nodes"].items():
        settings["topology"]["nodes"][name] |= node
    write(Path(), settings)
    shutil.copytree(full.path, "copy", ignore=shutil.ignore_patterns("private"))

    def start(models):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        nodes = [
            spawn("node", "run.yaml", "--name", name, "--model", model, "--out", name, **options)
            for name, model in zip("ab", models, strict=True)
        ]
        return [(node.communicate(timeout=120)[0], node.returncode) for node in nodes]

    for output, code in start([full.path, weak.path]):
        assert code == 2 and "b has other models than a" in output
    for output, code in start([full.path, "copy"]):
        assert code == 0 and "Scored 150 rows" in output
    expected = pytest.approx(evaluate(settings, full).models[0]["metrics"])
    assert all(dsbo.Evaluation(name).models[0]["metrics"] == expected for name in "ab")
    assert "On this site's rows" in Report("b/nodes/b/private").text
    assert "Scored 150 rows" in cli("gather", "a", "b", "--out", "all").stdout
    assert cli("report", "all").returncode == 0 and "Scored 150 rows" in Report("all").text
    again = cli("node", "run.yaml", "--name", "a", "--model", "copy", "--out", "a")
    assert "holds a finished evaluation" in again.stderr
