"""What a private run learns, says and refuses, and what any run lists as sent."""

import math
from pathlib import Path

import pytest

from dsbo import DsboError, InputError
from dsbo_node.planning.plan import Plan
from dsbo_node.privacy.transport import PrivateTransport
from dsbo_node.summaries.catalog import describe_disclosures, find_disclosures
from dsbo_node.summaries.disclosure import Topic
from launcher.commands.check_site_readiness import check_site
from tests.privacy.support import exact_scores, own, private, private_sites, statement, table
from tests.support.builders import ROOT, needs_mnist, write
from tests.support.outputs import schema_of, summary_of
from tests.support.processes import cli

pytestmark = pytest.mark.usefixtures("known_key")


def fields(result):
    return {field["name"]: field for field in schema_of(result)["schema"]["fields"]}


@pytest.mark.parametrize(
    ("method", "rounds"), [("dsgda-local", 20), ("dsgda-fast", 200), ("dsgda-gt", 200)]
)
def test_each_method_learns_and_its_scores_are_within_their_errors(run, method, rounds):
    result = run(private(rounds=rounds, method=method))
    exact = sum(exact_scores(result.path, f"node-{n}")["test_accuracy"] for n in range(3)) / 3
    noised = result.summary["metrics"]
    assert exact > 0.9
    assert 0 < abs(noised["test_accuracy"] - exact) < 2 * noised["test_accuracy_se"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["label-correction", "source-weighting"])
def test_tuning_overcomes_a_site_with_reversed_labels(run, name):
    settings = private_sites([table(0, 3000), table(1, 3300, flipped=True)], 25)
    tuned, frozen = (
        exact_scores(run(settings | {"problem": {"name": name}}, overrides=more).path, "a")
        for more in ({}, {"algorithm.eta_x": 0})
    )
    assert tuned["val_accuracy"] > 0.8 > 0.72 > frozen["val_accuracy"]


@pytest.mark.slow
@needs_mnist
def test_mnist_recovers_from_a_bad_penalty(run):
    changes = {"privacy.epsilon": 4, "problem.params.log_l2": 6, "eval_every": 60}
    assert (
        run(ROOT / "configs/mnist-local.yaml", overrides=changes).metrics[-1]["test_accuracy"]
        > 0.89
    )


def test_a_table_gets_its_scales_and_common_levels_from_noised_counts(run):
    rare = "".join(f"x{number},2000,0,cellar,worn,0\n" for number in range(6))
    result = run(private_sites([table(0, 3000) + rare, table(1, 3000)]))
    found = fields(result)
    assert found["hall"]["levels"] == ["east", "middle", "west"]
    assert found["year"]["shift"] == pytest.approx(2000, abs=32)
    assert found["year"]["scale"] < 32
    assert 0.3 < found["load"]["scale"] / 4000 < 2
    # Only a widely spread column may have a real tail that counts as wild, and so must be marked.
    assert found["load"]["has_indicator"] and not found["year"]["has_indicator"]
    assert result.classes == ["fine", "worn"]
    assert len(result.predict("a.csv")) == 3006


def test_a_regression_gets_a_noised_r2(run):
    settings = private_sites([table(0, 6000), table(1, 6000)], 20, target="year", task="regression")
    result = run(settings | {"privacy": {"epsilon": 4, "ranges": {"year": [1984, 2016]}}})
    noised = result.summary["metrics"]
    exact = sum(exact_scores(result.path, site)["val_r2"] for site in "ab") / 2
    assert exact > 0.3
    assert noised["val_r2"] == pytest.approx(exact, abs=3 * noised["val_r2_se"])


def test_few_rows_need_declared_ranges(run, capsys):
    contents = [table(0, 40), table(1, 40)]
    with pytest.raises(InputError, match=r"scale of 'load', 'year' takes 1\d\d training rows"):
        run(private_sites(contents), out="out")
    assert not list(Path().rglob("ledger.jsonl"))
    settings = private_sites(
        contents, levels={"state": ["fine", "worn"], "hall": ["east", "middle", "west"]}
    )
    ranges = {"year": [1980, 2020], "Load": [0, 20_000]}
    found = fields(run(settings, overrides={"privacy.ranges": ranges}))
    assert (found["year"]["shift"], found["year"]["scale"], len(found["hall"]["levels"])) == (
        2000,
        10,
        3,
    )
    assert "under privacy" not in capsys.readouterr().err
    with pytest.raises(InputError, match=r"privacy.ranges.yaer: .* did you mean 'year'"):
        run(settings, overrides={"privacy.ranges": {"yaer": [0, 1]}})


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"algorithm": {"name": "d-soba", "eta_x": 1, "eta_y": 1}}, "the method d-soba"),
        ({"problem": {"name": "data-cleaning"}}, "data-cleaning"),
        ({"problem": {"name": "hyper-representation"}}, "hyper-representation"),
        ({"init_from": "earlier"}, "init_from"),
        ({"true_hypergradient": True}, "true_hypergradient"),
        ({"data": {"name": "table", "train": "a.csv", "sparse": True}}, "data.sparse"),
        ({"data": {"name": "images", "train": "pictures"}}, "text or image files"),
        ({"data": {"name": "table", "train": "a.svm"}}, "LIBSVM files"),
        ({"problem": own("Uncovered", how="norm"), "data": None}, "BatchNorm1d"),
        ({"problem": own("Uncovered", how="per_row"), "data": None}, "the per_row variable"),
        ({"problem": own("Uncovered", how="lazy"), "data": None}, "a Dataset"),
        ({"problem": own("Uncovered", how="sparse"), "data": None}, "sparse rows"),
        ({"problem": own("Augmenting", how=""), "data": None}, "`augment_training_batch`"),
    ],
)
def test_what_is_not_covered_is_refused_by_name(run, changes, name):
    Path("a.svm").write_text("0 1:1\n1 2:1\n" * 20)
    with pytest.raises(InputError, match=f"privacy: it does not cover {name}"):
        run(private(**changes), out="out")
    assert not Path("out").exists()


def test_stop_skips_a_score_that_noise_swamps(run, capsys):
    settings = private_sites([table(0), table(1)]) | {"eval_every": 1}
    result = run(settings | {"stop": {"metric": "val_auc", "patience": 1}})
    assert result.summary["rounds"] == 3
    assert "noise swamps val_auc" in capsys.readouterr().err


def test_a_run_that_stop_ends_gets_the_last_evaluations_lower_noise(run):
    settings = private(rounds=40, eval_every=1, stop={"metric": "val_accuracy", "target": 0.6})
    result = run(settings)
    *earlier, last = result.metrics
    assert last["round"] == len(earlier) < 40
    assert statement(result.path, "node-0")["releases"]["val"]["last scores"]["count"] == 1
    assert last["val_accuracy_se"] < earlier[-1]["val_accuracy_se"]


def test_a_penalty_may_be_constant(run):
    assert run(private(rounds=2, problem=own("Unpenalised"))).summary["status"] == "finished"


def test_a_loss_that_fails_on_one_row_is_told_why(run):
    with pytest.raises(DsboError, match="a batch has one row"):
        run(private(problem=own("Squeezing")))


def test_an_empty_source_is_refused(run):
    contents = [table(0).replace("east", "", 40), table(1)]
    settings = private_sites(contents, source="hall", levels={"hall": ["east", "middle", "west"]})
    with pytest.raises(InputError, match="column 'hall': name a source"):
        run(settings | {"problem": {"name": "source-weighting"}})


@pytest.mark.slow
def test_the_summary_and_the_report_say_what_was_spent():
    file = write(Path(), private(report=True))
    done = cli("run", file, "--backend", "sim", "--out", "out")
    spent = f"ε = {math.ceil(1000 * summary_of('out')['privacy']['epsilon']) / 1000:g} spent"
    assert spent in done.stdout
    assert spent in Path("out/report.html").read_text()


def test_check_lists_what_a_private_site_really_sends(run, monkeypatch, capsys):
    settings, sent = private_sites([table(0), table(1)]), []
    prepare = PrivateTransport._prepare_to_send

    def record(transport, disclosures):
        sent.extend(disclosures)
        prepare(transport, disclosures)

    monkeypatch.setattr(PrivateTransport, "_prepare_to_send", record)
    run(settings)
    check_site(Plan.read(settings), "a")
    printed = capsys.readouterr().out
    topics = {each.topic for each in sent if each.private}
    assert {topic for topic in Topic if f"\n  {topic} " in printed} == topics | {Topic.ERRORS}
    assert all(each.private[1:] in " ".join(printed.split()) for each in sent if each.private)
    assert "year, load, hall, state" in printed
    assert "ε = 4, δ = 1e-05" in printed


def test_without_privacy_levels_of_few_rows_stay_at_their_site(run, capsys):
    def rows(level, count):
        return f"x,2000,0,{level},worn,0\n" * count

    contents = [
        table(0, 90) + rows("attic", 9) + rows("roof", 1),
        table(1, 90) + rows("Roof", 10) + rows("attic", 9),
    ]
    settings = private_sites(contents) | {"privacy": None}
    for backend in ("sim", "local"):
        assert fields(run(settings, backend))["hall"]["levels"] == [
            "east",
            "middle",
            "Roof",
            "west",
        ]
        assert "levels of 'hall' that fewer than 10 rows hold" in capsys.readouterr().err
    for fewest, levels in ((1, 4), (11, 3)):  # the setting can only be stricter
        found = fields(run(settings, overrides={"data.min_level_rows": fewest}))
        assert len(found["hall"]["levels"]) == levels
    check_site(Plan.read(settings), "a")
    assert "hall: east, middle, west\n" in capsys.readouterr().out


def test_the_manual_has_the_codes_list():
    manual = (ROOT / "docs" / "contributing" / "privacy-mechanism.md").read_text()
    table_in_manual = manual.partition("| With `privacy` |\n|---|---|---|\n")[2].partition("\n\n")[
        0
    ]
    plain, noised = (
        {each.topic: each.text for each in describe_disclosures(find_disclosures(), is_private)}
        for is_private in (False, True)
    )
    assert table_in_manual.splitlines() == [
        f"| {topic} | {plain[topic]} | {noised.get(topic, 'Nothing')} |" for topic in Topic
    ]
