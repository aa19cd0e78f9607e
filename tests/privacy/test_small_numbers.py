"""Without `privacy`, no statistic of only a few rows leaves a real node."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from dsbo import InputError
from dsbo_node.engine.evaluation.ranking import ScoreHistogramBuilder, space_evenly
from dsbo_node.net.gen.mixing_pb2 import Frame
from dsbo_node.planning.plan import Plan
from launcher.commands.check import check_run
from launcher.commands.check_site_readiness import check_site
from tests.privacy.test_wire import frames, read_document
from tests.support.builders import SITES, sites, small
from tests.support.outputs import schema_of
from tests.support.proxy import Proxy
from tests.support.tables import rows_of, write_table


def two_tables(task, **files_of_b):
    settings = sites([None, None], rounds=2, target="y", id=None, task=task)
    settings["topology"]["nodes"]["b"]["data"] = {"train": "b.csv", **files_of_b}
    return settings | {"algorithm": {"name": "dsgda-local", "rounds": 2}, "eval_every": 1}


def without_times(frame):
    """A JSON document as it is read, and tensors as their bytes."""
    document = read_document(frame)
    match frame.chunk.channel:
        case "NonPrivateEvaluationSummary":
            del document["seconds"], document["costs"]  # The times' digits count among the bytes.
        case "RunRecordOffer":
            del document["attempt"]  # It is drawn for each try at a run.
        case "Traffic":
            return None
    return frame.data if document is None else document


def run_recorded(run, settings):
    """Run on real nodes, and return the result with the messages of each direction."""
    with Proxy() as proxy:
        proxy.record = True
        settings["topology"]["nodes"]["b"] |= proxy.node
        result = run(settings, "local")
    streams = [[*map(Frame.FromString, frames(stream))] for stream in proxy.streams]
    by_sender = {own[0].hello.sender: own for own in streams if own}
    return result, {
        sender: [without_times(frame) for frame in own if frame.HasField("chunk")]
        for sender, own in by_sender.items()
    }


def entries(document, ending):
    """The values of all keys that end so, at any depth."""
    if isinstance(document, dict):
        yield from (value for name, value in document.items() if name.endswith(ending))
        document = list(document.values())
    for item in document if isinstance(document, list) else ():
        yield from entries(item, ending)


def own_scores(result, site):
    return json.loads((result.path / "nodes" / site / "private" / "scores.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("task", ["regression", "classification"])
def test_nothing_that_is_sent_depends_on_a_few_rows(run, task):
    """They are four test rows, three validation rows, a lone filled cell and a level of six."""

    def run_with(secret):
        classes = 2 * (task == "classification")
        doses = np.random.default_rng(0).normal(size=200)
        write_table("a.csv", *rows_of(200, 1, classes=classes), dose=doses, ward=["east"] * 200)
        dose, ward = [secret + 0.5] + [""] * 39, [f"w{secret}x"] * 6 + ["east"] * 34
        write_table("b.csv", *rows_of(40, 2, classes=classes), dose=dose, ward=ward)
        for split, count in (("val", 3), ("test", 4)):
            rows = rows_of(count, secret + count, classes=classes)
            write_table(f"{split}.csv", *rows, dose=[secret] * count, ward=["east"] * count)
        return run_recorded(run, two_tables(task, val="val.csv", test="test.csv"))

    (result, sent), (other, sent_by_other) = run_with(10), run_with(20)
    assert len(sent["b"]) > 20
    for name in "ba":
        for message, others in zip(sent[name], sent_by_other[name], strict=True):
            assert message == others
    metrics = result.summary["metrics"]
    assert (metrics["holdout_rows"], metrics["val_rows"]) == (20, 40)
    assert [metrics[f"{split}_rows_withheld"] for split in ("val", "holdout", "test")] == [2, 1, 4]
    assert "test_rows" not in metrics
    assert own_scores(result, "b")["test_rows"] == 4
    assert own_scores(result, "b") != own_scores(other, "b")
    simulated = run(two_tables(task, val="val.csv", test="test.csv"))
    torch.testing.assert_close(simulated.model, other.model, rtol=0, atol=1e-4)
    for name, value in other.summary["metrics"].items():
        if name.startswith(("val_", "holdout_", "test_")):
            assert simulated.summary["metrics"][name] == pytest.approx(value, abs=1e-3)


def test_a_site_of_forty_rows_sends_sums_of_at_least_ten(run):
    write_table("a.csv", *rows_of(200, 1, classes=0))
    write_table("b.csv", *rows_of(40, 2, classes=0))
    result, sent = run_recorded(run, two_tables("regression"))
    by_column = [each for each in entries(sent["b"], "numbers") if isinstance(each, dict)]
    numbers = [each for columns in by_column for each in columns.values()]
    assert {sums["count"] for sums in entries(sent["b"], "regression")} == {10}
    assert {sums["count"] for sums in numbers if "count" in sums} == {20}
    assert min(1 / sums["inverse_rows"] for sums in numbers if "count" not in sums) >= 10
    assert result.summary["metrics"]["holdout_rows"] == 30


@pytest.mark.slow
def test_the_indices_and_values_of_a_few_sparse_rows_are_not_named(run):
    def set_up_with(secret):
        for name in "ab":
            lines = [f"{row % 2} {1 + row % 2}:{1 + row % 3} 900:1" for row in range(100)]
            for row in range(0, 8 * (name == "b")):
                lines[row] += f" {secret}:{secret}"
            Path(f"{name}.svm").write_text("\n".join(lines))
        settings = sites([None, None], ".svm", 1, target="y", id=None, sparse=True)
        result, sent = run_recorded(run, settings)
        arrays = [*entries(sent["b"], "indices"), *entries(sent["b"], "totals")]
        return schema_of(result)["schema"], [each for each in arrays if isinstance(each, str)]

    first, second = set_up_with(123), set_up_with(456)
    assert len(first[1]) == 3  # the indices, their counts and their sizes
    assert first == second


@pytest.mark.parametrize(("rows", "features"), [(2, 4), (5, 4), (30, 30)])
def test_a_site_with_too_few_rows_is_refused_before_it_sends_any(run, capsys, rows, features):
    write_table("a.csv", *rows_of(200, 1, features, classes=0))
    write_table("b.csv", *rows_of(rows, 2, features, classes=0))
    settings = two_tables("regression")
    with pytest.raises(InputError, match="b is not ready: data"):
        check_site(Plan.read(settings), "b")
    assert "b has too few training rows" in capsys.readouterr().out
    if rows == 5:
        with Proxy() as proxy, pytest.raises(InputError, match="b has too few training rows"):
            proxy.record = True
            settings["topology"]["nodes"]["b"] |= proxy.node
            run(settings, "local")
        assert not any(b"squared_deviations" in stream for stream in proxy.streams)


def test_the_simulator_takes_tiny_devices_and_check_says_that_nodes_would_not(run, capsys):
    settings = small(20, data={"name": "synthetic", "features": 8, "rows": 3})
    assert run(settings).summary["metrics"]["test_rows"] == 60
    check_run(Plan.read(settings))
    assert "real nodes would refuse this run" in capsys.readouterr().err


def test_scores_of_a_few_rows_cannot_be_asked_for(capsys):
    plan = Plan.read(small(1, eval_rows=2))
    with pytest.raises(InputError, match="is not ready: data"):
        check_site(plan, plan.graph.names[0])
    assert "eval_rows: scores of fewer than 10 rows" in capsys.readouterr().out


def test_the_tutorials_smallest_site_counts_in_the_pooled_scores(run):
    result = run(SITES / "run.yaml")
    metrics = result.summary["metrics"]
    assert metrics["holdout_rows"] == 32 and "holdout_rows_withheld" not in metrics
    assert metrics["holdout_accuracy"] > 0.8
    assert [own_scores(result, "west")[f"{s}_rows"] for s in ("val", "holdout")] == [10, 2]


def test_a_column_that_no_site_fills_gives_no_feature(run):
    for seed, name in enumerate("ab"):
        write_table(f"{name}.csv", *rows_of(100, seed), dose=[7e8] * 3 + [""] * 97)
    result = run(two_tables("classification"))
    assert schema_of(result)["features"] == ["x0", "x1", "x2", "x3"]
    assert result.predict("a.csv").num_rows == 100
    assert run(two_tables("classification") | {"init_from": str(result.path)}).metrics


def test_histograms_show_no_rows_score_but_keep_the_auc():
    random, errors = np.random.default_rng(0), []
    for _ in range(50):
        labels = random.integers(2, size=(4, 20))
        margins, ranking = 2 * labels - 1 + random.normal(size=(4, 20)), ScoreHistogramBuilder(10)
        ranking.add(slice(0, 4), torch.tensor(margins.ravel()), torch.tensor(labels.ravel()))
        auc = ranking.build().auc()
        errors.append(auc - roc_auc_score(labels.ravel(), margins.ravel()))
    assert abs(np.mean(errors)) < 0.005
    assert np.max(np.abs(errors)) < 0.025  # about half the standard error of such an AUC
    # Any ten scores in this order, with this mean and deviation, give the same histogram.
    first, second = np.sort(random.normal(size=10)), np.sort(random.exponential(size=10))
    second = first.mean() + (second - second.mean()) / second.std() * first.std()
    np.testing.assert_allclose(space_evenly(first, 10), space_evenly(second, 10))
    assert not space_evenly(np.zeros(25), 10).any()
