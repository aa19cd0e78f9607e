"""What a private run finds out before its first round, and what it refuses before it spends."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from dsbo import InputError, RunError, State
from dsbo_node.common.run_warnings import WarningKind
from dsbo_node.engine.start.setup_builder import SetupBuilder
from dsbo_node.engine.start.shared_metadata import SharedMetadata
from dsbo_node.engine.state.state_registry import Snapshot
from dsbo_node.planning.plan import Plan
from dsbo_node.privacy.factory import choose_release_policy
from launcher.commands.check_site_readiness import check_site
from launcher.runner.execution import _raise_errors_of_all_tables
from launcher.sim.transport import SimTransport
from tests.privacy.support import BUDGET, own, private, private_sites, statement, table
from tests.support.builders import sites
from tests.support.outputs import schema_of

pytestmark = pytest.mark.usefixtures("known_key")


def two_sites(rows, privacy, rounds=60, **data):
    contents = [rows[start::2].to_csv(index=False) for start in (0, 1)]
    algorithm = {"name": "dsgda-local", "rounds": rounds}
    return sites(contents, id=None, **data) | {"algorithm": algorithm, "privacy": privacy}


def with_states(**columns):
    rows = pd.DataFrame(columns)
    return rows.assign(state=np.where(np.arange(len(rows)) % 4 < 2, "fine", "worn"))


def starter(plan):
    """Return a function that starts the same sites again, under what it is told was agreed."""
    release = choose_release_policy(plan, ledger_path=None)
    builder = SetupBuilder(plan, range(2), release.setup, print, is_real_node=False)
    return lambda told: builder.build(SimTransport(plan.graph, 0), told, plan.graph.names)


CLASSES = {"state": ["fine", "worn"]}


def test_the_classes_must_be_listed_and_then_a_rare_one_is_predicted(run, capsys):
    random = np.random.default_rng(0)
    kinds = random.choice(3, 2000, p=[0.48, 0.47, 0.05])
    features = np.array([[0, 0], [4, 0], [0, 5]])[kinds] + random.normal(size=(2000, 2))
    names = np.array(["fine", "worn", "broken"])
    rows = pd.DataFrame({"a": features[:, 0], "b": features[:, 1], "state": names[kinds]})
    unlisted = two_sites(rows, {"epsilon": 2})
    with pytest.raises(InputError, match=r"data\.levels: .* list all that 'state' has"):
        run(unlisted, out="out")
    assert not list(Path().rglob("ledger.jsonl"))
    with pytest.raises(InputError, match="a is not ready"):
        check_site(Plan.read(unlisted), "a")
    assert "list all that 'state' has" in capsys.readouterr().out

    result = run(two_sites(rows, {"epsilon": 2}, levels={"state": names.tolist()}))
    predicted = np.array(result.predict(rows)["prediction"])
    assert (predicted[kinds == 2] == "broken").mean() > 0.8


def test_unlisted_sources_are_refused_before_anything_is_spent(run):
    settings = private_sites([table(0), table(1)], source="hall")
    with pytest.raises(InputError, match="list all that 'hall' has"):
        run(settings | {"problem": {"name": "source-weighting"}}, out="out")
    assert not list(Path().rglob("ledger.jsonl"))


def test_too_few_rows_for_the_scales_are_refused_before_anything_is_spent(run):
    random = np.random.default_rng(0)
    income = random.lognormal(10.4, 0.5, 800)
    rows = pd.DataFrame({"income": income, "state": 3 * income + random.normal(0, 3000, 800)})
    with pytest.raises(InputError, match=r"privacy\.ranges: .* takes 6\d\d training rows at one"):
        run(two_sites(rows, {"epsilon": 1}, task="regression"), out="out")
    assert not list(Path().rglob("ledger.jsonl"))

    result = run(two_sites(rows, {"epsilon": 3}, task="regression"))
    assert not any("no better than" in each for each in result.summary.get("warnings", ()))
    predicted = result.predict(rows)["prediction"]
    assert np.var(rows.state - np.array(predicted)) < 0.03 * np.var(rows.state)


@pytest.mark.parametrize("seed", range(3))
def test_with_barely_enough_rows_every_kind_of_column_gets_a_usable_scale(run, seed):
    random, count = np.random.default_rng(seed), 4000
    columns = {
        "normal": random.normal(size=count),
        "tiny": random.normal(0, 1e-6, count),
        "negative": -random.exponential(300, count),
        "year": random.normal(2000, 8, count).round(),
        "latitude": random.normal(37.7, 0.05, count),
        "income": random.lognormal(10, 0.7, count),
        "often_zero": random.exponential(5000, count) * (random.random(count) < 0.6),
        "flag": 1.0 * (random.random(count) < 0.4),
        "one_or_two": 1.0 + (random.random(count) < 0.5),
        "seconds": random.uniform(1.6e9, 1.63e9, count),
    }
    result = run(two_sites(with_states(**columns), {"epsilon": 1}, 1, levels=CLASSES))
    fields = {field["name"]: field for field in schema_of(result)["schema"]["fields"]}
    for name, values in columns.items():
        assert 1 / 3 < fields[name]["scale"] / values.std() < 3, name
        assert abs(fields[name]["shift"] - values.mean()) < values.std(), name


def test_a_column_whose_scale_stays_hidden_is_left_out_also_after_a_resume(run, capsys):
    random = np.random.default_rng(0)
    rows = with_states(load=random.normal(size=2000), gain=99999.0 * (np.arange(2000) < 8))
    settings = two_sites(rows, BUDGET, 4, levels=CLASSES) | {"checkpoint_every": 2}
    run(settings, out="out")
    assert "too few rows differ in 'gain'" in capsys.readouterr().err
    Path("out/private/checkpoint-4.safetensors").unlink()
    assert schema_of(run(settings, out="out", resume=True))["features"] == [
        "load",
        "load is missing",
    ]

    with pytest.raises(InputError, match="the noise hides its scale"):
        run(two_sites(rows.drop(columns="state"), BUDGET, 1, target="gain", task="regression"))


def test_one_more_level_does_not_make_a_site_fail(run):
    names = map(chr, range(0x4E00, 0x4E60))
    rare = "".join(f"x{name},2000,0,room {name},worn,0\n" for name in names)
    result = run(private_sites([table(0) + rare, table(1)]))
    assert [name for name in schema_of(result)["features"] if name.startswith("hall")] == [
        "hall=east",
        "hall=middle",
        "hall=west",
    ]


def test_the_launcher_reports_no_limit_on_levels_that_private_sites_do_not_have():
    rare = "".join(f"x,2000,0,room {number}a,worn,0\n" for number in range(100))
    settings = private_sites([table(0, rows=50) + rare, table(1, rows=50)])
    _raise_errors_of_all_tables(Plan.read(settings))
    with pytest.raises(InputError, match="column 'hall' has more than"):
        _raise_errors_of_all_tables(Plan.read(settings | {"privacy": None}))


def test_a_later_start_warns_of_unseen_levels_only_if_a_site_is_new():
    contents = [table(seed) + "x,2000,0,cellar,worn,0\n" for seed in range(2)]
    plan = Plan.read(private_sites(contents))
    warnings = []
    release = choose_release_policy(plan, ledger_path=None)
    builder = SetupBuilder(plan, range(2), release.setup, warnings.append, is_real_node=False)
    metadata = SharedMetadata()

    def count_unseen_at_start():
        warnings.clear()
        builder.build(SimTransport(plan.graph, 0), metadata, plan.graph.names)
        return sum(warning.kind == WarningKind.UNSEEN_LEVELS for warning in warnings)

    assert count_unseen_at_start() == 0
    assert count_unseen_at_start() == 0
    metadata.checked_sites = ["a"]
    assert count_unseen_at_start() > 0


def test_clipping_does_not_cancel_class_weights(run):
    random = np.random.default_rng(0)
    features = random.normal(size=(4000, 2))
    is_worn = features.sum(1) * 0.7 + random.logistic(size=4000) > 2.9
    rows = pd.DataFrame(features, columns=["a", "b"]).assign(
        state=np.where(is_worn, "worn", "fine")
    )
    privacy = {"epsilon": 1, "ranges": {"a": [-2, 2], "b": [-2, 2]}}
    settings = two_sites(rows, privacy, levels=CLASSES)
    results = [
        run(settings, overrides={"problem.params.class_weights": "balanced", "seed": seed})
        for seed in range(4)
    ]
    says_worn = np.array([result.predict(rows)["prediction"] for result in results]) == "worn"
    assert says_worn[:, is_worn].mean() > 0.5 > says_worn[:, ~is_worn].mean()
    # A penalty that the noise keeps strong leaves no slopes, and then one class takes all rows.
    assert (says_worn[:, is_worn].mean(1) - says_worn[:, ~is_worn].mean(1)).min() > 0.15


@pytest.mark.parametrize("norm", [0.0, -1.0, 1e-40, float("inf"), float("nan")])
def test_a_clipping_bound_from_other_sites_cannot_turn_privacy_off(norm):
    plan = Plan.read(private(2))
    stored = Snapshot()
    stored.put(
        SharedMetadata.PART, State(private_scales=State(norm=norm, noise=0.01, steps=60, size=9))
    )
    with pytest.raises(RunError, match="not a usable positive number"):
        told = SharedMetadata.from_snapshot(stored)
        starter(plan)(told)


def test_other_sites_cannot_move_rows_between_the_splits():
    settings = private_sites([table(0), table(1)]) | {"problem": {"name": "label-correction"}}
    plan = Plan.read(settings)
    start = starter(plan)
    start(agreed := SharedMetadata())
    with pytest.raises(InputError, match="or the splits that they lie in, have changed"):
        start(replace(agreed, some_are_trusted=False))


def test_other_sites_cannot_make_a_column_depend_on_its_number_of_filled_cells():
    plan = Plan.read(private_sites([table(0), table(1)]))
    usual = starter(plan)(SharedMetadata())
    misled = starter(plan)(SharedMetadata(min_rows=5000))
    assert torch.equal(misled.train.tensors[0], usual.train.tensors[0])


def test_delta_falls_with_the_number_of_rows(run):
    data = {"name": "synthetic", "features": 2, "rows": 30_000}
    result = run(private(2, 1, data=data, privacy={"epsilon": 4}))
    assert result.summary["privacy"]["delta"] == 1e-6
    assert statement(result.path, "node-0")["budget"] == {"epsilon": 4, "delta": 1e-6}


@pytest.mark.parametrize(
    ("how", "name"),
    [
        ("buffer", "Remembering, which keeps something of its inputs in `seen`"),
        ("attribute", "Remembering, which keeps something of its inputs in `last`"),
        ("observer", "MinMaxObserver, which keeps something of its inputs in `max_val`"),
    ],
)
def test_a_module_that_stores_its_inputs_is_refused_by_name(run, how, name):
    with pytest.raises(InputError, match=f"privacy: it does not cover {name}"):
        run(private(problem=own("Storing", how=how)))
